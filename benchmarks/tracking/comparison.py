"""This package's tracker against those of the `trackers` package, on the same detections.

steps:
  detect  Cache the boxes of `--detectors`. It needs the package's dependencies.
  tune    Search each tracker's parameters. A later search continues from the stored result.
  report  Score the tuned peers, and this package's tracker with its defaults.

For the peers, run `tune` and `report` in the peer environment. A peer gets the same search as this package's tracker,
over its own parameters and those of the score threshold, the track confirmation and the interpolation.
"""

import json
import warnings
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.datasets import MOT_REPORT_SEQUENCES, MOT_TUNING_LAST_FRAMES
from benchmarks.harness.parameter_search import Parameters, search_parameters
from benchmarks.harness.results import print_result
from benchmarks.tracking.peer_trackers import (
    PEER_PARAMETERS,
    SHARED_PEER_PARAMETERS,
    TWO_STAGE_PARAMETERS,
    run_peer_tracker,
)
from benchmarks.tracking.sequences import (
    SCORE_THRESHOLDS,
    DetectedSequence,
    count_ground_truth_matches,
    load_detected_sequence,
)
from modelpack_reid.evaluation.tracking import TracksByFrame
from modelpack_reid.tracking.config import TrackerConfig

OUR_TRACKER = "ours"

FIXED_PARAMETER_NAMES = (
    # It bounds the tracker's latency.
    "max_gap_seconds",
    # They matter for doorways, short clips and long dwell times, which the tuning sequences lack.
    "min_evidence",
    "min_truncated_evidence",
    "established_evidence",
    "max_color_distance_ratio",
    # No embedding model is used.
    "embedding_weight",
    "embedding_neutral_ratio",
)
OUR_PARAMETERS = {name: value for name, value in asdict(TrackerConfig()).items() if name not in FIXED_PARAMETER_NAMES}

POSTPROCESSING_PARAMETER_NAMES = (
    "stationary_extra_evidence",
    "min_stationary_evidence_rate",
    "min_moving_evidence_rate",
    "position_smoothing_seconds",
    "size_smoothing_seconds",
)
"""The fields of `TrackerConfig` that also apply to a peer's tracks."""

FRACTION_PARAMETER_NAMES = {
    *SCORE_THRESHOLDS,
    *TWO_STAGE_PARAMETERS,
    "minimum_iou_threshold",
    "min_iou",
    "min_low_score_iou",
    "max_containment_ratio",
    "color_neutral_ratio",
}

OBJECTIVE_WEIGHTS = {"idf1": 0.6, "hota": 0.25, "mota": 0.15}
VISIT_ERROR_WEIGHT = 0.15

MOT16_ANALYSIS_STRIDE = 3
"""From 30 frames per second to 10."""


class TrackingCase(NamedTuple):
    """A sequence with raw scores, and the key of `SCORE_THRESHOLDS` that its detections come from."""

    detector_name: str
    sequence: DetectedSequence


def get_initial_parameters(tracker_name: str) -> Parameters:
    """Return the initial values of the search, with one score threshold per detector, under the detector's name."""
    if tracker_name == OUR_TRACKER:
        return SCORE_THRESHOLDS | OUR_PARAMETERS
    postprocessing_parameters = {name: OUR_PARAMETERS[name] for name in POSTPROCESSING_PARAMETER_NAMES}
    return SCORE_THRESHOLDS | postprocessing_parameters | SHARED_PEER_PARAMETERS | PEER_PARAMETERS[tracker_name]


def run_tracker(tracker_name: str, parameters: Parameters, case: TrackingCase) -> TracksByFrame:
    """Return the tracks of this package's tracker or of a peer."""
    sequence = case.sequence.apply_score_threshold(parameters[case.detector_name])
    config = TrackerConfig(**{name: value for name, value in parameters.items() if name in OUR_PARAMETERS})
    if tracker_name == OUR_TRACKER:
        return sequence.run_tracker(config)
    return run_peer_tracker(tracker_name, parameters, sequence, config)


def compute_tracking_score(sequence: DetectedSequence, tracks: TracksByFrame) -> float:
    """Return a weighted sum of IDF1, HOTA and MOTA, minus a penalty for missed people and for extra tracks.

    The two errors are counted separately, because they would cancel in the difference of the visit counts.
    """
    metrics = sequence.score_tracks(tracks)
    match_counts = count_ground_truth_matches(tracks, sequence.ground_truth)
    matched_ids = {max(counts, key=counts.get) for counts in match_counts.values()} - {None}

    missed_person_count = metrics["true_visits"] - len(matched_ids)
    extra_track_count = len(match_counts) - len(matched_ids)
    visit_error_rate = (missed_person_count + extra_track_count) / metrics["true_visits"]

    accuracy = sum(weight * metrics[name] for name, weight in OBJECTIVE_WEIGHTS.items())
    return accuracy - VISIT_ERROR_WEIGHT * visit_error_rate


def compute_objective(tracker_name: str, cases: list[TrackingCase], parameters: Parameters) -> float:
    """Return the mean tracking score over `cases`."""
    return fmean(compute_tracking_score(case.sequence, run_tracker(tracker_name, parameters, case)) for case in cases)


def load_tuning_cases(
    tracker_name: str, detector_names: list[str], mot_directory: Path, cache_directory: Path
) -> list[TrackingCase]:
    """Return the tuning sequences with each detector. The only one with a fixed camera is also played in reverse."""

    def load_sequence(name: str, detector_name: str) -> DetectedSequence:
        sequence = load_detected_sequence(mot_directory / name, detector_name, cache_directory)
        return sequence.truncate(MOT_TUNING_LAST_FRAMES[name])

    cases = []
    for detector_name in detector_names:
        moving_camera = load_sequence("MOT16-11", detector_name)
        fixed_camera = load_sequence("PETS09-S2L1", detector_name)
        if tracker_name == OUR_TRACKER and detector_name != "public":
            moving_camera = moving_camera.subsample(MOT16_ANALYSIS_STRIDE)

        for sequence in (moving_camera, fixed_camera, fixed_camera.reverse()):
            cases.append(TrackingCase(detector_name, sequence))
    return cases


def read_parameters(tracker_name: str, output_directory: Path) -> Parameters:
    """Return the result of the tracker's last search, or else its initial parameters."""
    path = output_directory / f"{tracker_name}.json"
    return json.loads(path.read_text()) if path.exists() else get_initial_parameters(tracker_name)


def tune_tracker(
    tracker_name: str, detector_names: list[str], mot_directory: Path, output_directory: Path, trial_count: int
) -> None:
    """Search the tracker's parameters, and store the best in `output_directory`."""
    cases = load_tuning_cases(tracker_name, detector_names, mot_directory, output_directory)
    objective = partial(compute_objective, tracker_name, cases)
    initial_parameters = read_parameters(tracker_name, output_directory)

    result = search_parameters(objective, initial_parameters, FRACTION_PARAMETER_NAMES, trial_count)
    (output_directory / f"{tracker_name}.json").write_text(json.dumps(result.parameters))
    print_result(tracker_name, objective=result.score, **result.parameters)


def report_tracker(tracker_name: str, detector_names: list[str], mot_directory: Path, output_directory: Path) -> None:
    """Print IDF1 and the visit error on the report sequences, per detector."""
    if tracker_name == OUR_TRACKER:
        parameters = get_initial_parameters(tracker_name)
    else:
        parameters = read_parameters(tracker_name, output_directory)

    for detector_name in detector_names:
        idf1_scores = []
        visit_errors = []
        for sequence_name in MOT_REPORT_SEQUENCES:
            sequence = load_detected_sequence(mot_directory / sequence_name, detector_name, output_directory)
            tracks = run_tracker(tracker_name, parameters, TrackingCase(detector_name, sequence))
            metrics = sequence.score_tracks(tracks)
            idf1_scores.append(round(metrics["idf1"], 3))
            visit_errors.append(metrics["visit_error"])

        print_result(
            f"{tracker_name} on {detector_name}",
            mean_idf1=fmean(idf1_scores),
            idf1=idf1_scores,
            visit_error=sum(abs(error) for error in visit_errors),
            visit_errors=visit_errors,
        )


def main(arguments: list[str]) -> None:
    """Run the `detect`, `tune` or `report` step."""
    sequence_names = dict.fromkeys((*MOT_TUNING_LAST_FRAMES, *MOT_REPORT_SEQUENCES))
    tracker_names = [OUR_TRACKER, *PEER_PARAMETERS]

    parser = create_parser(__name__, __doc__)
    parser.add_argument("step", choices=("detect", "tune", "report"))
    add_path_argument(parser, "mot_directory", f"a directory with {', '.join(sequence_names)}")
    add_path_argument(parser, "output_directory", "a directory for the cached detections and the tuned parameters")
    parser.add_argument("--only", nargs="+", choices=tracker_names, default=tracker_names)
    parser.add_argument("--detectors", nargs="+", choices=SCORE_THRESHOLDS, default=["yolox"])
    parser.add_argument("--trials", type=int, default=320, help="per tracker")
    options = parser.parse_args(arguments)

    options.output_directory.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")

    if options.step == "detect":
        for name, detector_name in product(sequence_names, options.detectors):
            load_detected_sequence(options.mot_directory / name, detector_name, options.output_directory)
        return

    for tracker_name in options.only:
        if options.step == "tune":
            tune_tracker(
                tracker_name, options.detectors, options.mot_directory, options.output_directory, options.trials
            )
        else:
            report_tracker(tracker_name, options.detectors, options.mot_directory, options.output_directory)
