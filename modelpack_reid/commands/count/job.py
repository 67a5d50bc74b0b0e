"""The steps of `count`: validate, count, assign people, write the results, and finally commit `--memory`."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from modelpack_reid.commands.count.crops import count_people_in_crops
from modelpack_reid.commands.count.gallery_transaction import open_gallery_transaction
from modelpack_reid.commands.count.inputs import open_inputs, stop_inputs
from modelpack_reid.commands.count.models import load_count_models, load_embedder
from modelpack_reid.commands.count.people import assign_visits_to_people
from modelpack_reid.commands.count.preview import write_previews
from modelpack_reid.commands.count.scheduler import InputScheduler
from modelpack_reid.commands.count.scores import read_input_ground_truth
from modelpack_reid.commands.count.settings import CountSettings
from modelpack_reid.commands.count.summary import CountSummary, summarize_count
from modelpack_reid.counting.camera import SECONDS_DECIMALS
from modelpack_reid.counting.paths import PathReservoir
from modelpack_reid.counting.results import Sink
from modelpack_reid.counting.sinks.crops import VisitCropWriter
from modelpack_reid.counting.sinks.tables import open_event_writer, write_visits_csv
from modelpack_reid.counting.visit_log import VisitLog
from modelpack_reid.data.inputs import find_images
from modelpack_reid.io.outputs import REPORT_FILE, SUMMARY_FILE, lock_output_directory, require_empty_directory
from modelpack_reid.io.writers import write_json
from modelpack_reid.reports.count import PathMap, write_count_report
from modelpack_reid.signals import defer_stop_signals

FORMAT_VERSION = 2
EVENTS_FILE = "events.csv"
VISITS_FILE = "visits.csv"
PEOPLE_DIRECTORY = "people"


def run_count_job(settings: CountSettings) -> CountSummary:
    """Run a count, and return the content of summary.json with the output directory as `output`."""
    if settings.preview:
        return write_previews(settings)

    settings.check_start_times()
    require_empty_directory(settings.output_directory, hint="Choose another --output.")
    if settings.save_dataset:
        require_empty_directory(settings.save_dataset, hint="Choose another --save-dataset.")

    run_count = _run_crop_count if settings.has_crop_inputs else _run_video_count
    with ExitStack() as stack:
        summary = run_count(settings, stack)
    return summary | {"output": str(settings.output_directory)}


def _run_video_count(settings: CountSettings, stack: ExitStack) -> CountSummary:
    """Count videos, image sequences and streams. Their locks and threads are released when `stack` closes."""
    inputs = open_inputs(settings)
    stack.callback(stop_inputs, inputs)

    # Everything that can be rejected is loaded before the output directory is created.
    models = load_count_models(settings, inputs)
    ground_truths = {count_input.name: read_input_ground_truth(count_input) for count_input in inputs}

    _lock_output_directories(settings, stack)
    transaction = None
    if models.embedder:
        transaction = stack.enter_context(open_gallery_transaction(settings, models.embedder.card))
    is_stopped = stack.enter_context(defer_stop_signals()).is_set

    clocks = {count_input.name: count_input.clock for count_input in inputs}
    visit_log = VisitLog(models.embedding_encoder)
    path_reservoir = PathReservoir()
    shared_sinks: list[Sink] = [visit_log, path_reservoir]
    crop_writer = None
    if settings.save_people:
        crop_writer = VisitCropWriter(settings.output_directory / PEOPLE_DIRECTORY)
        shared_sinks.append(crop_writer)

    start_time = time.perf_counter()
    with open_event_writer(settings.output_directory / EVENTS_FILE, clocks) as event_writer:
        scheduler = InputScheduler(settings, models, [event_writer, *shared_sinks], is_stopped)
        scheduler.run(inputs)
    processing_seconds = time.perf_counter() - start_time

    records = visit_log.get_records()
    assignment = assign_visits_to_people(records, scheduler.runs, transaction)
    write_visits_csv(settings.output_directory / VISITS_FILE, records, assignment.person_ids, clocks)
    if crop_writer:
        crop_writer.group_by_person(records, assignment.person_ids)

    summary = summarize_count(
        inputs,
        runs=scheduler.runs,
        ground_truths=ground_truths,
        records=records,
        assignment=assignment,
        embedded_crop_count=models.embedding_encoder.encoded_count if models.embedding_encoder else 0,
    )
    summary["detector"] = models.detector_factory.name
    summary["processing_seconds"] = round(processing_seconds, SECONDS_DECIMALS)
    path_maps = [
        PathMap(run.count_input.camera, run.background, path_reservoir.get_paths(name))
        for name, run in scheduler.runs.items()
    ]

    # A stop signal is the normal end of a live count, and not an interruption.
    is_live = all(count_input.source.is_live for count_input in inputs)
    summary = _write_summary(settings.output_directory, summary, path_maps, is_interrupted=is_stopped() and not is_live)
    if transaction:
        transaction.commit()
    return summary


def _run_crop_count(settings: CountSettings, stack: ExitStack) -> CountSummary:
    """Count the people in crop files. The locks are released when `stack` closes."""
    crop_files = find_images(settings.input, "input")
    embedder = load_embedder(settings)

    _lock_output_directories(settings, stack)
    transaction = stack.enter_context(open_gallery_transaction(settings, embedder.card))
    is_stopped = stack.enter_context(defer_stop_signals()).is_set

    summary = count_people_in_crops(
        crop_files,
        embedder,
        transaction,
        visits_path=settings.output_directory / VISITS_FILE,
        people_directory=settings.output_directory / PEOPLE_DIRECTORY if settings.save_people else None,
        is_stopped=is_stopped,
    )
    summary = _write_summary(settings.output_directory, summary, path_maps=[], is_interrupted=is_stopped())
    transaction.commit()
    return summary


def _lock_output_directories(settings: CountSettings, stack: ExitStack) -> None:
    """Create and lock `--output` and `--save-dataset`. They may be equal or nested, so a parent is locked first."""
    directories = {directory.resolve() for directory in (settings.output, settings.save_dataset) if directory}
    for directory in sorted(directories):
        stack.enter_context(lock_output_directory(directory))


def _write_summary(
    output_directory: Path, summary: CountSummary, path_maps: Sequence[PathMap], *, is_interrupted: bool
) -> CountSummary:
    """Add the version and the status to `summary`, write it as summary.json and report.html, and return it."""
    is_partial = is_interrupted or any(input_summary["partial"] for input_summary in summary["inputs"].values())
    summary = {"format_version": FORMAT_VERSION, **summary, "partial": is_partial, "interrupted": is_interrupted}
    write_json(output_directory / SUMMARY_FILE, summary)
    write_count_report(output_directory / REPORT_FILE, summary, path_maps)
    return summary
