"""The effect of `synthesize` on Market-1501 mAP, with 4 real images per identity and an equal number of steps."""

import random
from itertools import groupby
from pathlib import Path

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.datasets import (
    MARKET_DISTRACTOR_IDENTITY,
    MARKET_GALLERY_DIRECTORY,
    MARKET_LIGHT_RECIPE_FLAG,
    MARKET_QUERY_DIRECTORY,
    MARKET_TRAIN_DIRECTORY,
    get_market_camera,
    get_market_identity,
    write_manifest,
)
from benchmarks.harness.processes import run_command
from benchmarks.harness.results import print_result, run_and_print_metrics

REAL_IMAGES_PER_IDENTITY = 4
EPOCH_COUNT = 12
DIRECTORIES_BY_SPLIT = {
    "train": MARKET_TRAIN_DIRECTORY,
    "query": MARKET_QUERY_DIRECTORY,
    "gallery": MARKET_GALLERY_DIRECTORY,
}


def write_reduced_manifest(dataset: Path, path: Path) -> None:
    """Write a manifest with the full test split, and a random subset of each training identity's images."""
    generator = random.Random(0)
    rows = []
    for split, directory_name in DIRECTORIES_BY_SPLIT.items():
        non_junk_files = sorted(dataset.glob(f"{directory_name}/[0-9]*.jpg"))
        for identity, identity_files in groupby(non_junk_files, get_market_identity):
            files = list(identity_files)
            if split == "train":
                files = generator.sample(files, min(REAL_IMAGES_PER_IDENTITY, len(files)))

            manifest_identity = "" if identity == MARKET_DISTRACTOR_IDENTITY else identity
            rows += [(file, manifest_identity, get_market_camera(file), split) for file in files]

    write_manifest(path, ("path", "identity", "camera", "split"), rows)


def main(arguments: list[str]) -> None:
    """Generate images, and train with and without them."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "dataset", "the Market-1501 directory")
    add_path_argument(parser, "output_directory", "a directory for the results; completed steps are reused")
    options = parser.parse_args(arguments)

    options.output_directory.mkdir(parents=True, exist_ok=True)
    real_dataset = options.output_directory / "real.csv"
    write_reduced_manifest(options.dataset, real_dataset)

    mixed_dataset = options.output_directory / "synthesized"
    if not (mixed_dataset / "dataset.csv").exists():
        process = run_command("synthesize", f"--dataset={real_dataset}", f"--output={mixed_dataset}", "--resume")
        print_result("synthesize", seconds=process.seconds, peak_gb=process.peak_gb)

    for run_name, dataset in (("real only", real_dataset), ("real and generated", mixed_dataset)):
        run_and_print_metrics(
            options.output_directory / run_name,
            "train",
            MARKET_LIGHT_RECIPE_FLAG,
            f"--epochs={EPOCH_COUNT}",
            "--validation-split=0.1",
            f"--dataset={dataset}",
        )
