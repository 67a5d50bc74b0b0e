"""The content of summary.json for video inputs."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from modelpack_reid.commands.count.inputs import CountInput
from modelpack_reid.commands.count.scheduler import InputRun
from modelpack_reid.commands.count.scores import score_input
from modelpack_reid.counting.flows import compute_flows, count_shared_people
from modelpack_reid.counting.statistics import make_null_counts
from modelpack_reid.counting.visit_log import VisitRecord
from modelpack_reid.detectors.mot_file import MotFileDetector
from modelpack_reid.evaluation.tracking import TrackingGroundTruth
from modelpack_reid.identities.assignment import IdentityAssignment
from modelpack_reid.video.coverage import FRAME_COUNTERS

logger = logging.getLogger(__name__)

CountSummary = dict[str, Any]

FRAME_RATE_DECIMALS = 3
NO_START_TIMES_REASON = "Without a --start for every input, the order in which people passed them is unknown."


def summarize_count(
    inputs: Sequence[CountInput],
    *,
    runs: Mapping[str, InputRun],
    ground_truths: Mapping[str, TrackingGroundTruth | None],
    records: Sequence[VisitRecord],
    assignment: IdentityAssignment,
    embedded_crop_count: int,
) -> CountSummary:
    """Return the totals and the per-input summaries.

    Args:
        inputs: All inputs, in the order of their flags.
        runs: By input name. A stream that was never ready has none.
        ground_truths: By input name.
        records: The visits of all inputs.
        assignment: The person of each record.
        embedded_crop_count: The number of crops that the embedder processed.
    """
    person_ids_by_input = defaultdict(set)
    for record, person_id in zip(records, assignment.person_ids, strict=True):
        person_ids_by_input[record.input_name].add(person_id)

    input_summaries = {}
    for count_input in inputs:
        name = count_input.name
        run = runs.get(name)
        summary: CountSummary = {"source": str(count_input.source), "start": count_input.clock.format_wall_time(0)}
        summary |= _summarize_run(run) if run else _summarize_unavailable_input(count_input)

        has_people_count = assignment.summary["people"] is not None and summary["visits"] is not None
        summary["people"] = len(person_ids_by_input[name]) if has_people_count else None

        ground_truth = ground_truths[name]
        if run and ground_truth and summary["frames"]:
            summary["scores"] = score_input(run, ground_truth)
        input_summaries[name] = summary

    # `people` and `threshold` are listed first to fix the order of the keys; the assignment's summary sets them.
    return {
        "people": None,
        "visits": len(records),
        "threshold": None,
        **{
            key: {name: counts for summary in input_summaries.values() for name, counts in summary[key].items()}
            for key in ("lines", "net_occupancy", "zones")
        },
        **assignment.summary,
        **_summarize_flows(inputs, records, assignment.person_ids),
        "shared_people": count_shared_people(records, assignment.person_ids),
        "embedded_crops": embedded_crop_count,
        "inputs": input_summaries,
    }


def _summarize_flows(
    inputs: Sequence[CountInput], records: Sequence[VisitRecord], person_ids: Sequence[int | None]
) -> CountSummary:
    if len(inputs) == 1:
        return {"flows": []}
    if not all(count_input.start_datetime for count_input in inputs):
        return {"flows": [], "flows_unknown_because": NO_START_TIMES_REASON}

    clocks = {count_input.name: count_input.clock for count_input in inputs}
    return {"flows": compute_flows(records, person_ids, clocks)}


def _summarize_run(run: InputRun) -> CountSummary:
    source = run.count_input.source
    clock = run.count_input.clock
    coverage = run.runner.coverage
    pipeline = run.runner.pipeline

    statistics = run.statistics.summarize(coverage)
    problems = [problem for problem in (source.failure_reason, coverage.describe_loss()) if problem]

    warnings = list(source.warnings)
    diagnosis = run.format_disagreement_warning()
    if not diagnosis and statistics["visits"] == 0:
        diagnosis = pipeline.diagnosis.explain_no_visits()
    if diagnosis:
        logger.warning(f"{run.count_input.name}: {diagnosis}")
        warnings.append(diagnosis)

    gaps = [
        {
            "from": clock.round_seconds(gap.start_time),
            "to": clock.round_seconds(gap.end_time),
            "clock": clock.format_wall_time(gap.start_time),
            "cause": gap.cause,
        }
        for gap in coverage.gaps
    ]
    return {
        "problem": "; ".join(problems) or None,
        "warnings": warnings,
        "frame_rate": round(source.frame_rate, FRAME_RATE_DECIMALS) if source.has_timestamps else None,
        "frame_shape": list(source.shape),
        "stored_frame_shape": list(source.stored_shape),
        "skipped_boxes": pipeline.detector.skipped_box_count if isinstance(pipeline.detector, MotFileDetector) else 0,
        "gaps": gaps,
        **statistics,
        "partial": bool(problems),
    }


def _summarize_unavailable_input(count_input: CountInput) -> CountSummary:
    """Return the keys of `_summarize_run` for a stream that was down from start to end."""
    clock = count_input.clock
    missing_seconds = clock.round_seconds(count_input.source.get_end_time())
    return {
        "problem": count_input.source.failure_reason or "it was down for the whole count",
        "warnings": [],
        "frame_rate": None,
        "frame_shape": None,
        "stored_frame_shape": None,
        "skipped_boxes": 0,
        "gaps": [{"from": 0.0, "to": missing_seconds, "clock": clock.format_wall_time(0), "cause": "missing"}],
        "seconds": 0.0,
        "missing_seconds": missing_seconds,
        "partial": True,
        **dict.fromkeys(FRAME_COUNTERS, 0),
        **make_null_counts(count_input.boundaries),
        "intervals": [],
    }
