"""Images per second of the whole training loop after warm-up: ResNet50 on Market-1501, with every layer trained."""

import csv
import tempfile
from pathlib import Path

from benchmarks.harness.arguments import add_path_argument, add_peer_python_argument, create_parser
from benchmarks.harness.datasets import MARKET_TRAIN_DIRECTORY, get_market_identity, write_manifest
from benchmarks.harness.processes import run_command
from benchmarks.harness.results import print_result
from benchmarks.training.time_to_accuracy import run_baseline

BATCH_SIZE = 64
MARKET_TRAIN_IMAGE_COUNT = 12_936

CPU_STEP_COUNTS = {128: 16, 256: 5}
"""The number of timed steps at each crop height."""

BASELINE_PRECISIONS = {128: ("bfloat16", "float32"), 256: ("bfloat16",)}
"""By crop height."""

BASELINE_EXTRA_STEPS = 2.5
"""The baseline's two warm-up steps, and half a step so that rounding down loses none."""


def measure_our_rate(dataset: Path, height: int, step_count: int) -> float:
    """Return the images per second of the second epoch, on a subset whose epoch has `step_count` steps."""
    files = sorted(dataset.glob(f"{MARKET_TRAIN_DIRECTORY}/*.jpg"))[: (step_count - 1) * BATCH_SIZE]
    with tempfile.TemporaryDirectory() as directory:
        manifest_path = Path(directory, "subset.csv")
        run_directory = Path(directory, "run")
        write_manifest(manifest_path, ("path", "identity"), [(file, get_market_identity(file)) for file in files])

        run_command(
            "train",
            f"--dataset={manifest_path}",
            f"--crop-shape={height}x{height // 2}",
            f"--batch-size={BATCH_SIZE}",
            "--freeze=0",
            "--epochs=2",
            "--validation-split=0",
            f"--output={run_directory}",
        )
        *_, last_epoch = csv.DictReader((run_directory / "history.csv").read_text().splitlines())
    return float(last_epoch["images_a_second"])


def measure_baseline_rate(python: str, dataset: Path, height: int, step_count: int, precision: str) -> float:
    """Return the baseline's images per second over `step_count` steps."""
    epochs = (step_count + BASELINE_EXTRA_STEPS) * BATCH_SIZE / MARKET_TRAIN_IMAGE_COUNT
    flags = [f"--height={height}", f"--epochs={epochs}"]
    if precision == "float32":
        flags.append("--float32")
    return run_baseline(python, dataset, *flags)["images_per_second"]


def main(arguments: list[str]) -> None:
    """Measure both implementations at each crop height."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "dataset", "the Market-1501 directory")
    parser.add_argument("--steps", type=int, help="timed steps at both heights, up to 200; a GPU needs about 200")
    add_peer_python_argument(parser)
    options = parser.parse_args(arguments)

    for height, cpu_step_count in CPU_STEP_COUNTS.items():
        step_count = options.steps or cpu_step_count
        our_rate = measure_our_rate(options.dataset, height, step_count)
        print_result(f"ours, {height}", images_per_second=our_rate)

        for precision in BASELINE_PRECISIONS[height]:
            peer_rate = measure_baseline_rate(options.peer_python, options.dataset, height, step_count, precision)
            print_result(
                f"PyTorch {precision}, {height}", images_per_second=peer_rate, ours_over_peer=our_rate / peer_rate
            )
