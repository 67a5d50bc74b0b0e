"""Training time and test AP of a detector, and of Ultralytics fine-tuning YOLO11n, on the same files and cores.

Both times include start-up and validation. One evaluator scores both sides.
"""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.arguments import add_path_argument, add_peer_python_argument, create_parser
from benchmarks.harness.processes import run_function
from benchmarks.harness.results import print_result, run_and_print_metrics
from benchmarks.training.detection_data import write_dataset
from modelpack_reid.data.classes import list_classes
from modelpack_reid.data.datasets import open_dataset
from modelpack_reid.data.samples import Split
from modelpack_reid.data.splits import filter_by_split
from modelpack_reid.evaluation.detection import evaluate_detections
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.config import Architecture
from modelpack_reid.vision.detections import Detections

PEER_EPOCH_COUNT = 10
PEER_MIN_SCORE = 0.001
"""That of Ultralytics' own validation."""


def score_peer_detections(dataset: Path, rows_by_image: dict[str, list[list[float]]]) -> dict[str, Any]:
    """Return the `ap` and `ap50` of the peer's detections on the test split."""
    samples = open_dataset(str(dataset))
    frames = filter_by_split(samples, Split.TEST)
    detections = []
    for frame in frames:
        rows = np.array(rows_by_image[Path(str(frame.image_source)).name], np.float32).reshape(-1, 6)
        detections.append(Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int32)))

    card = ModelCard(Architecture("peer", classes=list_classes(samples)), "cosine")
    metrics = evaluate_detections(frames, detections, card).compute_average_precision()
    return {name: metrics[name] for name in ("ap", "ap50")}


def main(arguments: list[str]) -> None:
    """Train the peer at each image size, and then each of our trials."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "dataset_root", "the directory with bccd, pennfudan and mot")
    add_path_argument(parser, "output_directory", "a directory for the datasets and the runs; existing ones are reused")
    parser.add_argument("dataset", choices=("bccd", "pennfudan", "small-people"))
    parser.add_argument("trials", nargs="*", help="the flags of one run, such as backbone=yolox_nano,epochs=4")
    parser.add_argument("--peer-weights", type=Path, default="yolo11n.pt")
    parser.add_argument("--peer-sizes", type=int, nargs="*", default=(), help="the values of the peer's imgsz")
    add_peer_python_argument(parser)
    options = parser.parse_args(arguments)

    output_directory = options.output_directory.absolute() / options.dataset
    dataset = output_directory / "data"
    if not dataset.exists():
        write_dataset(options.dataset, options.dataset_root, dataset)

    for image_size in options.peer_sizes:
        result = run_function(
            "benchmarks.training.ultralytics_training",
            "train_and_detect",
            python=options.peer_python,
            weights=options.peer_weights,
            dataset=dataset,
            output_directory=output_directory / f"peer-{image_size}",
            epoch_count=PEER_EPOCH_COUNT,
            image_size=image_size,
            min_score=PEER_MIN_SCORE,
        ).parse_result()
        for checkpoint, detections in result["detections"].items():
            scores = score_peer_detections(dataset, detections)
            print_result(f"YOLO11n at {image_size}, {checkpoint}", **scores, train_seconds=result["train_seconds"])

    for trial in options.trials:
        flags = [f"--{flag}" for flag in trial.split(",")]
        run_and_print_metrics(output_directory / trial.replace("/", "_"), "train", f"--dataset={dataset}", *flags)
