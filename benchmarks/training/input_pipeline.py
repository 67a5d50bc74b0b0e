"""Images per second of the input pipeline alone at 256x128, against torchreid's loader.

With --million, it measures the start-up time of `train` on a million images instead.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from benchmarks.harness.arguments import (
    add_path_argument,
    add_peer_python_argument,
    create_parser,
    parse_absolute_path,
)
from benchmarks.harness.datasets import MARKET_TRAIN_DIRECTORY, get_market_camera, get_market_identity
from benchmarks.harness.processes import REPOSITORY_ROOT, get_peak_gb, run_function
from benchmarks.harness.results import print_result

CROP_SHAPE = (256, 128)
BATCH_SIZE = 64

TIMED_BATCH_COUNT = 190
"""Slightly less than one epoch of Market-1501."""

LARGE_IMAGE_COUNT = 10**6
LARGE_IMAGES_PER_IDENTITY = 20


def measure_image_rate(batches: Iterable[object]) -> float:
    """Return the images per second of `batches`, excluding the first batch, which includes start-up."""
    iterator = iter(batches)
    next(iterator)

    start_time = time.perf_counter()
    batch_count = sum(1 for _ in islice(iterator, TIMED_BATCH_COUNT))
    return BATCH_SIZE * batch_count / (time.perf_counter() - start_time)


def restrict_to_cores(core_count: int) -> None:
    """Restrict this process and its children to the first `core_count` available cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])


def measure_our_rates(image_directory: str, core_count: int) -> dict[str, float]:
    """Return the rate of the first epoch, which decodes the images, and of the second, which reads the cache."""
    restrict_to_cores(core_count)  # The package reads the core count when it is imported.

    from modelpack_reid.commands.train.plan import create_plan, open_datasets
    from modelpack_reid.commands.train.settings import TrainSettings
    from modelpack_reid.data.tf_data import prefetch_tensor_batches

    settings = TrainSettings(
        dataset=(image_directory,), crop_shape=CROP_SHAPE, batch_size=BATCH_SIZE, validation_split=0
    )
    plan = create_plan(settings, open_datasets(settings))

    rates = {}
    for epoch, name in enumerate(("first_epoch", "later_epochs")):
        steps = range(epoch * plan.steps_per_epoch, (epoch + 1) * plan.steps_per_epoch)
        with prefetch_tensor_batches(plan.loader.build_batch, steps, core_count) as batches:
            rates[name] = measure_image_rate(batches)
    return rates


def measure_torchreid_rate(image_directory: str, core_count: int) -> float:
    """Return the rate of torchreid's loader with its default augmentation, which is only a flip."""
    restrict_to_cores(core_count)

    from torch.utils.data import DataLoader
    from torchreid.reid.data.datasets.dataset import ImageDataset
    from torchreid.reid.data.transforms import build_transforms

    files = sorted(Path(image_directory).glob("*.jpg"))
    samples = [(str(file), int(get_market_identity(file)), get_market_camera(file)) for file in files]
    train_transform, _ = build_transforms(*CROP_SHAPE)
    dataset = ImageDataset(samples, samples[:1], samples[:1], transform=train_transform, verbose=False)
    return measure_image_rate(DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=core_count))


def compare_loaders(image_directory: Path, peer_python: str) -> None:
    """Measure both loaders in separate processes, on one core and on all cores."""
    for core_count in sorted({1, len(os.sched_getaffinity(0))}):
        arguments = {"image_directory": image_directory, "core_count": core_count}
        our_rates = run_function(__name__, "measure_our_rates", **arguments).parse_result()
        peer_rate = run_function(__name__, "measure_torchreid_rate", python=peer_python, **arguments).parse_result()
        print_result(
            f"{core_count} cores",
            **our_rates,
            torchreid=peer_rate,
            ours_over_peer=our_rates["later_epochs"] / peer_rate,
        )


def write_large_dataset(image_directory: Path, dataset: Path) -> None:
    """Create one directory per identity in `dataset`, with symbolic links that cycle through `image_directory`."""
    files = sorted(image_directory.glob("*.jpg"))
    for image_index in range(LARGE_IMAGE_COUNT):
        identity, index_in_identity = divmod(image_index, LARGE_IMAGES_PER_IDENTITY)
        identity_directory = dataset / str(identity)
        if index_in_identity == 0:
            identity_directory.mkdir(parents=True)
        (identity_directory / f"{index_in_identity}.jpg").symlink_to(files[image_index % len(files)])


def measure_startup(dataset: Path, run_directory: Path) -> dict[str, float]:
    """Return the seconds until the training loop starts and until its first step is saved, and the peak memory."""
    command = [sys.executable, "-m", "modelpack_reid", "train", f"--dataset={dataset}", f"--output={run_directory}"]
    start_time = time.perf_counter()
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT) as process:
        # The TensorBoard directory is created immediately before the first step.
        while not (run_directory / "tensorboard").exists():
            if process.poll() is not None:
                raise SystemExit(f"`train` exited with status {process.returncode} before its first step.")
            time.sleep(0.1)
        loop_start_seconds = time.perf_counter() - start_time

        time.sleep(1)
        process.send_signal(signal.SIGTERM)  # The trainer finishes the step, and saves a checkpoint.
        _, _, usage = os.wait4(process.pid, 0)

    return {
        "loop_start_seconds": loop_start_seconds,
        "first_checkpoint_seconds": time.perf_counter() - start_time,
        "peak_gb": get_peak_gb(usage),
    }


def measure_large_dataset(image_directory: Path, output_directory: Path) -> None:
    """Measure the first start-up, which verifies and indexes every image, and a second that reads the index."""
    dataset = output_directory / "dataset"
    if not dataset.exists():
        write_large_dataset(image_directory, dataset)

    is_indexed = any(output_directory.glob("indexed-*"))
    for name in ["indexed"] if is_indexed else ["unindexed", "indexed"]:
        print_result(name, **measure_startup(dataset, output_directory / f"{name}-{time.time_ns()}"))


def main(arguments: list[str]) -> None:
    """Compare the loaders, or measure start-up with --million."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "dataset", "the Market-1501 directory")
    parser.add_argument("--million", type=parse_absolute_path, help="a directory for a million symbolic links")
    add_peer_python_argument(parser)
    options = parser.parse_args(arguments)

    image_directory = options.dataset / MARKET_TRAIN_DIRECTORY
    if options.million:
        measure_large_dataset(image_directory, options.million)
    else:
        compare_loaders(image_directory, options.peer_python)
