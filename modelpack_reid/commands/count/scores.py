"""Scoring one input against its ground truth. Track files and ground truth are both in stored pixels."""

from typing import Any

from modelpack_reid.commands.count.inputs import CountInput
from modelpack_reid.commands.count.scheduler import InputRun
from modelpack_reid.counting.geometry import Line
from modelpack_reid.counting.scoring import score_count
from modelpack_reid.evaluation.tracking import TrackingGroundTruth, read_ground_truth, read_tracks
from modelpack_reid.io.files import File


def read_input_ground_truth(count_input: CountInput) -> TrackingGroundTruth | None:
    """Return the ground truth within the input's region of interest; None if it has none, or is not ready."""
    source = count_input.source
    if source.ground_truth_file is None or not source.is_ready:
        return None

    region = count_input.camera.crop_region
    stored_region = tuple(region / source.box_scale) if region else None
    return read_ground_truth(source.ground_truth_file, stored_region)


def score_input(run: InputRun, ground_truth: TrackingGroundTruth) -> dict[str, Any]:
    """Return the `scores` of the track file that `run` wrote, over the frames that it read."""
    camera = run.count_input.camera
    box_scale = run.count_input.source.box_scale
    x_scale, y_scale = box_scale[:2]

    stored_lines = []
    for line in camera.lines:
        start, end = ((x / x_scale, y / y_scale) for x, y in line.points)
        stored_lines.append(Line(line.name, start, end))

    return score_count(
        tracks=read_tracks(File(str(run.tracks_path))),
        ground_truth=ground_truth.select_frames(*run.runner.frame_range),
        lines=stored_lines,
        view=tuple(camera.view / box_scale),
        frame_rate=camera.frame_rate,
        anchor=camera.anchor,
    )
