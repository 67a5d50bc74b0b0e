"""The tracking metrics in the results of `counting accuracy`, against TrackEval's. Run it in the peer environment."""

from pathlib import Path

import trackeval

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.results import print_result, read_summary

QUIET_CONFIG = {"PRINT_CONFIG": False}


def compute_reference_metrics(
    sequence_name: str, frame_count: int, mot_directory: Path, results_directory: Path
) -> dict[str, float]:
    """Return TrackEval's HOTA, IDF1 and MOTA for `results_directory`/NAME/tracks/NAME.txt."""
    config = {
        "GT_FOLDER": str(mot_directory),
        "TRACKERS_FOLDER": str(results_directory),
        "TRACKERS_TO_EVAL": [sequence_name],
        "TRACKER_SUB_FOLDER": "tracks",
        "SEQ_INFO": {sequence_name: frame_count},
        "BENCHMARK": "MOT16" if sequence_name.startswith("MOT16") else "MOT15",
        "SKIP_SPLIT_FOL": True,
    }
    dataset = trackeval.datasets.MotChallenge2DBox(config | QUIET_CONFIG)
    raw_data = dataset.get_raw_seq_data(sequence_name, sequence_name)  # Each sequence is also a "tracker" directory.
    data = dataset.get_preprocessed_seq_data(raw_data, "pedestrian")
    return {
        "hota": trackeval.metrics.HOTA().eval_sequence(data)["HOTA"].mean(),
        "idf1": trackeval.metrics.Identity(QUIET_CONFIG).eval_sequence(data)["IDF1"],
        "mota": trackeval.metrics.CLEAR(QUIET_CONFIG).eval_sequence(data)["MOTA"],
    }


def main(arguments: list[str]) -> None:
    """Print each stored metric minus TrackEval's, per sequence."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "mot_directory", "the directory of the sequences")
    add_path_argument(parser, "results_directory", "the output directory of `counting accuracy`")
    options = parser.parse_args(arguments)

    for directory in sorted(options.results_directory.iterdir()):
        summary = read_summary(directory)["inputs"][directory.name]
        expected_metrics = compute_reference_metrics(
            directory.name, summary["frames"], options.mot_directory, options.results_directory
        )
        differences = {
            f"{name}_difference": float(summary["scores"][name] - expected_value)
            for name, expected_value in expected_metrics.items()
        }
        print_result(directory.name, **differences)
