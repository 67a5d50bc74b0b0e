"""Precision and recall of `clean` against Market-1501's junk and distractor labels, and its effect on mAP.

The gallery is split into two halves by a hash of the file name. Without an output directory, it prints the grid of
thresholds on the tuning half; with one, it reports on the other half.
"""

import csv
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.datasets import (
    MARKET_DISTRACTOR_IDENTITY,
    MARKET_GALLERY_DIRECTORY,
    MARKET_JUNK_IDENTITY,
    MARKET_LIGHT_RECIPE_FLAG,
    get_market_identity,
    write_manifest,
)
from benchmarks.harness.processes import run_command
from benchmarks.harness.results import print_result, read_summary, run_and_print_metrics

CATEGORIES_BY_IDENTITY = {MARKET_JUNK_IDENTITY: "junk", MARKET_DISTRACTOR_IDENTITY: "distractor"}
VALID_CATEGORY = "valid"

TUNING_HALF = 0
REPORT_HALF = 1
TUNING_CROP_COUNT = 4000
SCORE_THRESHOLDS = (0.9, 0.95, 0.97, 0.98, 0.99)
MIN_RELATIVE_AREAS = (0.5, 0.6, 0.7, 0.8)

F_SCORE_BETA = 0.5
"""Weights precision above recall, because dropping a valid crop costs more than keeping an invalid one."""


def select_gallery_half(dataset: Path, half_index: int) -> list[Path]:
    """Return the gallery files whose name hash has the parity `half_index`, in the pseudo-random order of the hash."""
    hashes = {file: zlib.crc32(file.name.encode()) for file in dataset.glob(f"{MARKET_GALLERY_DIRECTORY}/*.jpg")}
    return sorted((file for file, name_hash in hashes.items() if name_hash % 2 == half_index), key=hashes.get)


def score_decisions(files: list[Path], drop_decisions: list[bool]) -> dict[str, float]:
    """Return precision, recall and F0.5 of dropping invalid crops, and the dropped fraction of each category."""
    categories = np.array([CATEGORIES_BY_IDENTITY.get(get_market_identity(file), VALID_CATEGORY) for file in files])
    is_invalid = categories != VALID_CATEGORY
    is_dropped = np.array(drop_decisions)

    precision = is_invalid[is_dropped].mean()
    recall = is_dropped[is_invalid].mean()
    f_score = (1 + F_SCORE_BETA**2) / (F_SCORE_BETA**2 / recall + 1 / precision)

    scores = {"precision": precision, "recall": recall, "f_half": f_score}
    for category in np.unique(categories):
        scores[f"{category}_dropped"] = is_dropped[categories == category].mean()
    return scores


def print_threshold_grid(dataset: Path) -> None:
    """Run the detector once at the lowest score threshold, and score each combination of the two thresholds."""
    # These imports would add to the peak memory that `measure_training_effect` reports.
    from modelpack_reid.curation.crop_detection import create_crop_detector, detect_people_in_crops
    from modelpack_reid.curation.crop_filter import CropAction, classify_crops
    from modelpack_reid.vision.detections import CONFIDENT_SCORE
    from modelpack_reid.vision.images import ImageFile

    files = select_gallery_half(dataset, TUNING_HALF)[:TUNING_CROP_COUNT]
    lowest_threshold = min(SCORE_THRESHOLDS)
    detector = create_crop_detector(score_threshold=lowest_threshold)
    crops = list(detect_people_in_crops([ImageFile(str(file)) for file in files], detector))

    for threshold in SCORE_THRESHOLDS:
        # The detector has rescaled its scores, so that `lowest_threshold` maps to `CONFIDENT_SCORE`.
        min_score = np.interp(threshold, (lowest_threshold, 1), (CONFIDENT_SCORE, 1))
        filtered_crops = [
            replace(crop, detections=crop.detections[crop.detections.scores >= min_score]) for crop in crops
        ]
        for min_area in MIN_RELATIVE_AREAS:
            decisions = classify_crops(filtered_crops, min_relative_area=min_area, allow_cropping=False)
            scores = score_decisions(files, [decision.action == CropAction.DROP for decision in decisions])
            print_result(f"threshold {threshold}, area {min_area}", **scores)


def measure_report_half(dataset: Path, output_directory: Path) -> None:
    """Run `clean` with its defaults on the half of the gallery that was not used for tuning."""
    files = select_gallery_half(dataset, REPORT_HALF)
    manifest_path = output_directory / "half.csv"
    cleaned_directory = output_directory / "half"
    write_manifest(manifest_path, ("path", "identity"), [(file, "anyone") for file in files])
    process = run_command("clean", f"--dataset={manifest_path}", f"--output={cleaned_directory}")

    with (cleaned_directory / "review" / "decisions.csv").open() as decisions_file:
        # A name that starts with "-" is written after an apostrophe, so that a spreadsheet does not evaluate it.
        reasons = {row["path"].lstrip("'"): row["reason"] for row in csv.DictReader(decisions_file)}

    scores = score_decisions(files, [bool(reasons[file.name]) for file in files])
    print_result("report half", crop_count=len(files), seconds=process.seconds, **scores, **Counter(reasons.values()))


def measure_training_effect(dataset: Path, output_directory: Path) -> None:
    """Train the light recipe on the original and on the cleaned training split."""
    cleaned_dataset = output_directory / "cleaned"
    run_command("clean", f"--dataset={dataset}", f"--output={cleaned_dataset}")
    print_result("training split", **read_summary(cleaned_dataset))

    for run_name, training_dataset in (("original run", dataset), ("cleaned run", cleaned_dataset)):
        run_and_print_metrics(
            output_directory / run_name, "train", MARKET_LIGHT_RECIPE_FLAG, f"--dataset={training_dataset}"
        )


def main(arguments: list[str]) -> None:
    """Print the tuning grid, or measure the defaults."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "dataset", "the Market-1501 directory")
    add_path_argument(parser, "output_directory", "a new directory", is_optional=True)
    options = parser.parse_args(arguments)

    if options.output_directory is None:
        print_threshold_grid(options.dataset)
        return

    options.output_directory.mkdir(parents=True, exist_ok=True)
    measure_report_half(options.dataset, options.output_directory)
    measure_training_effect(options.dataset, options.output_directory)
