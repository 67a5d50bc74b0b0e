"""The effect of augmentations on unseen cameras: train on Market-1501, and score on CUHK03.

Each trial is a one-epoch DINOv2 run on small crops, with a few flags changed. Settings are selected on a third of
CUHK03's training identities, which no model trains on. Its test split is scored only with `--test`.
"""

import shutil
from pathlib import Path

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.datasets import (
    MARKET_GALLERY_DIRECTORY,
    MARKET_QUERY_DIRECTORY,
    MARKET_TRAIN_DIRECTORY,
    get_market_camera,
    get_market_identity,
)
from benchmarks.harness.processes import run_function
from benchmarks.harness.results import run_and_print_metrics

SHARED_FLAGS = (
    "--flagfile=flags/market1501-dinov2-short.flags",
    "--crop-shape=84x33",
    "--epochs=1",
    "--validation-split=0.2",
)
SELECTION_IDENTITY_STEP = 3


def write_selection_set(dataset: Path, directory: Path) -> None:
    """Copy every third training identity. Its first image from each camera is a query, and the rest are the gallery."""
    files = sorted((dataset / MARKET_TRAIN_DIRECTORY).glob("*.jpg"))
    identities = set(sorted({get_market_identity(file) for file in files})[::SELECTION_IDENTITY_STEP])
    queried_views = set()
    for file in files:
        identity = get_market_identity(file)
        view = (identity, get_market_camera(file))
        if identity in identities:
            role_directory = directory / (MARKET_GALLERY_DIRECTORY if view in queried_views else MARKET_QUERY_DIRECTORY)
            role_directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, role_directory)
            queried_views.add(view)


def train_without_test(flags: list[str]) -> None:
    """Train and validate, without scoring Market-1501's test split."""
    from modelpack_reid.commands import train
    from modelpack_reid.commands.flags import parse_flags

    train.run(parse_flags(train.SETTINGS, flags), evaluate_and_export=False)


def main(arguments: list[str]) -> None:
    """Train and score each trial."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "market", "the Market-1501 directory")
    add_path_argument(parser, "cuhk03", "CUHK03 in the layout of Market-1501")
    add_path_argument(parser, "output_directory", "a directory for the runs; existing ones are reused")
    parser.add_argument("trials", nargs="+", help="the flags of one trial, such as ColorJitter=0.5,Blur=0.1")
    parser.add_argument("--test", action="store_true", help="score the test split instead of the selection set")
    options = parser.parse_args(arguments)

    selection_directory = options.output_directory / "selection"
    if not selection_directory.exists():
        write_selection_set(options.cuhk03, selection_directory)
    dataset = options.cuhk03 if options.test else selection_directory

    for trial in options.trials:
        run_directory = options.output_directory / trial
        if not run_directory.exists():
            flags = [*SHARED_FLAGS, *(f"--{flag}" for flag in trial.split(",")), f"--dataset={options.market}"]
            run_function(__name__, "train_without_test", flags=[*flags, f"--output={run_directory}"])
        scores_directory = run_directory / f"{trial} on {dataset.name}"
        run_and_print_metrics(scores_directory, "evaluate", f"--model={run_directory}", f"--dataset={dataset}")
