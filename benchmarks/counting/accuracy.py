"""Accuracy and speed of `count` on the report clips, and of Ultralytics if `--peer-weights` is given.

Any further flags are passed to `count`. A speed is in seconds of footage per second, without loading the model.
"""

import math
import shutil
from pathlib import Path
from typing import Any

from benchmarks.counting.clips import Clip, prepare_clips
from benchmarks.harness.arguments import add_path_argument, add_peer_python_argument, create_parser
from benchmarks.harness.processes import run_command, run_function
from benchmarks.harness.results import print_result, read_summary
from modelpack_reid.counting.runner import CANVAS_ANALYSIS_FPS, FrameSampling
from modelpack_reid.counting.scoring import score_count
from modelpack_reid.evaluation.tracking import read_ground_truth, read_tracks
from modelpack_reid.io.files import File

PEER_TIMING_SECONDS = 15
"""The peer is timed on this much of a clip that has no ground-truth tracks, and not scored."""


def measure_count(clip: Clip, output_directory: Path, flags: list[str]) -> dict[str, Any]:
    """Count `clip`, print its scores and its speed, and return its summary."""
    shutil.rmtree(output_directory, ignore_errors=True)
    process = run_command("count", *clip.format_flags(), *flags, f"--output={output_directory}")
    summary = read_summary(output_directory)
    input_summary = summary["inputs"][clip.name]
    print_result(
        f"{clip.name}, {Path(summary['detector']).name}",
        visits=input_summary["visits"],
        **input_summary.get("scores") or {"lines": input_summary["lines"], "true": clip.true_crossings},
        speed=input_summary["seconds"] / summary["processing_seconds"],
        process_seconds=process.seconds,
        peak_gb=process.peak_gb,
    )
    return input_summary


def measure_peer(clip: Clip, input_summary: dict[str, Any], fps: float, tracks_path: Path, **peer: Any) -> None:
    """Track `clip` with Ultralytics at `fps` frames per second, and print its speed and any scores."""
    frame_rate = input_summary["frame_rate"]
    frame_count = input_summary["frames"] if clip.ground_truth else round(PEER_TIMING_SECONDS * frame_rate)
    sampling = FrameSampling(fps)
    numbers_by_slot = {sampling.get_slot(index / frame_rate): index + 1 for index in reversed(range(frame_count))}

    process = run_function(
        "benchmarks.counting.ultralytics_baseline",
        "track_video",
        video_path=clip.path,
        frame_numbers=sorted(numbers_by_slot.values()),
        tracks_path=tracks_path,
        **peer,
    )

    scores = {}
    if clip.ground_truth and fps == math.inf:
        tracks = read_tracks(File(str(tracks_path)))
        height, width = input_summary["frame_shape"]
        ground_truth = read_ground_truth(File(str(clip.ground_truth)))
        scores = score_count(tracks, ground_truth, clip.lines, (0, 0, width, height), frame_rate)
    print_result(
        f"{clip.name}, Ultralytics, {'every frame' if fps == math.inf else 'the same frames'}",
        **scores,
        speed=frame_count / frame_rate / process.parse_result()["processing_seconds"],
        process_seconds=process.seconds,
    )


def main(arguments: list[str]) -> None:
    """Measure each clip, one side after the other."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "dataset_root", "the directory with mot, zara01, overhead and doorway")
    add_path_argument(parser, "output_directory", "a directory for the videos, which are reused, and the results")
    parser.add_argument("--clips", nargs="*", help="the names of the clips; by default all")
    parser.add_argument("--peer-weights", type=Path, help="yolo11n.pt")
    add_peer_python_argument(parser)
    options, count_flags = parser.parse_known_args(arguments)

    for clip in prepare_clips(options.dataset_root, options.output_directory):
        if options.clips is not None and clip.name not in options.clips:
            continue
        input_summary = measure_count(clip, options.output_directory / clip.name, count_flags)
        if options.peer_weights:
            tracks_path = options.output_directory / f"{clip.name}-peer.txt"
            for fps in (math.inf, CANVAS_ANALYSIS_FPS):
                measure_peer(
                    clip, input_summary, fps, tracks_path, python=options.peer_python, weights=options.peer_weights
                )
