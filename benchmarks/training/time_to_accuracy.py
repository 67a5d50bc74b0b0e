"""Training time and test scores of a Market-1501 recipe and of the PyTorch baseline in bfloat16.

Both use a GPU if there is one.
"""

from pathlib import Path

from benchmarks.harness.arguments import add_path_argument, add_peer_python_argument, create_parser
from benchmarks.harness.processes import run_command, run_process
from benchmarks.harness.results import get_headline_metrics, print_result, read_metrics

BASELINE_FLAGS_BY_RECIPE = {
    "market1501-quick": ("--epochs=4", "--height=128"),
    "market1501": ("--epochs=120", "--height=256"),  # The settings of the baseline's published 85.9 mAP.
}


def run_baseline(python: str, dataset: Path, *flags: str) -> dict[str, float]:
    """Train the PyTorch baseline with `python`, and return its `train_seconds` and `images_per_second`."""
    return run_process(python, "-m", "benchmarks", "training", "pytorch-baseline", dataset, *flags).parse_result()


def main(arguments: list[str]) -> None:
    """Train and evaluate the recipe, and then the baseline."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "dataset", "the Market-1501 directory")
    add_path_argument(parser, "output_directory", "a new directory for the run and the baseline's embeddings")
    parser.add_argument("--recipe", choices=BASELINE_FLAGS_BY_RECIPE, default="market1501-quick")
    add_peer_python_argument(parser)
    options = parser.parse_args(arguments)
    options.output_directory.mkdir(parents=True)

    run_directory = options.output_directory / "run"
    process = run_command(
        "train", f"--flagfile=flags/{options.recipe}.flags", f"--dataset={options.dataset}", f"--output={run_directory}"
    )
    metrics = read_metrics(run_directory)
    print_result(
        "ours",
        train_seconds=metrics["train_seconds"],
        **get_headline_metrics(metrics),
        peak_gb=process.peak_gb,
        process_seconds=process.seconds,
    )

    embeddings_path = options.output_directory / "baseline.npz"
    baseline_directory = options.output_directory / "baseline"
    baseline_flags = BASELINE_FLAGS_BY_RECIPE[options.recipe]
    baseline = run_baseline(options.peer_python, options.dataset, *baseline_flags, f"--output={embeddings_path}")
    run_command("evaluate", f"--embeddings={embeddings_path}", f"--output={baseline_directory}")
    print_result(
        "PyTorch",
        train_seconds=baseline["train_seconds"],
        **get_headline_metrics(read_metrics(baseline_directory)),
        ours_over_peer=metrics["train_seconds"] / baseline["train_seconds"],
    )
