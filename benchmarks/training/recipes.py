"""Score, time and peak memory of the detection, classification and joint recipes. Completed runs are reused."""

from pathlib import Path

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.datasets import MOT_REPORT_SEQUENCES
from benchmarks.harness.results import run_and_print_metrics

DATASETS_BY_RECIPE = {"pennfudan": "pennfudan", "bccd": "bccd", "classify": "hymenoptera"}
PEDESTRIAN_DATASETS = ("market1501", "pennfudan", "mot/MOT16-11")

PEDESTRIAN_FLAGS_BY_TASK = {
    "joint": (),
    "detect": ("--task=detect", "--batch-size=2"),
    "reid": ("--task=reid", "--epochs=6"),
}
"""Each single-task run has the batch size of its task in the joint run, and at least as many steps."""


def run_pedestrian_recipe(task: str, dataset_root: Path, output_directory: Path) -> None:
    """Train pedestrians.flags for `task`, and evaluate its detector, if it has one, on the report sequences."""
    run_directory = output_directory / task
    dataset_flags = [f"--dataset={dataset_root / dataset}" for dataset in PEDESTRIAN_DATASETS]
    run_and_print_metrics(
        run_directory, "train", "--flagfile=flags/pedestrians.flags", *dataset_flags, *PEDESTRIAN_FLAGS_BY_TASK[task]
    )
    if task == "reid":
        return

    for sequence in MOT_REPORT_SEQUENCES:
        run_and_print_metrics(
            output_directory / f"{task} on {sequence}",
            "evaluate",
            f"--model={run_directory}",
            f"--dataset={dataset_root / 'mot' / sequence}",
        )


def main(arguments: list[str]) -> None:
    """Run the selected recipes."""
    dataset_names = dict.fromkeys((*DATASETS_BY_RECIPE.values(), *PEDESTRIAN_DATASETS))
    run_names = [*DATASETS_BY_RECIPE, *PEDESTRIAN_FLAGS_BY_TASK]

    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "dataset_root", f"a directory with {', '.join(dataset_names)} and the report sequences")
    add_path_argument(parser, "output_directory", "a directory for the runs")
    parser.add_argument("--only", nargs="+", choices=run_names, default=run_names)
    options = parser.parse_args(arguments)

    for name in options.only:
        if name in DATASETS_BY_RECIPE:
            dataset = options.dataset_root / DATASETS_BY_RECIPE[name]
            run_and_print_metrics(
                options.output_directory / name, "train", f"--flagfile=flags/{name}.flags", f"--dataset={dataset}"
            )
        else:
            run_pedestrian_recipe(name, options.dataset_root, options.output_directory)
