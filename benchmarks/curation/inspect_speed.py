"""Time and peak memory of `inspect` on Market-1501, and the time that report.html adds to an evaluation."""

import tempfile
import time
from pathlib import Path

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.processes import run_command
from benchmarks.harness.results import print_result


def measure_report(dataset: Path, run_directory: Path, output_directory: Path) -> dict[str, float]:
    """Evaluate the run, and return the time to write its report and the report's size."""
    # These imports would add to the peak memory that is measured for `inspect`.
    from modelpack_reid import load
    from modelpack_reid.evaluation.loading import open_evaluation_datasets
    from modelpack_reid.evaluation.selection import create_evaluation_suite

    model = load(run_directory)
    datasets = open_evaluation_datasets(model.card, [str(dataset)])
    results = create_evaluation_suite(model.card, datasets).evaluate(model)

    start_time = time.perf_counter()
    from modelpack_reid.reports.run import write_run_report  # Importing matplotlib is part of the cost.

    write_run_report(output_directory, str(dataset), run_directory=run_directory, results=results)
    seconds = time.perf_counter() - start_time
    return {"seconds": seconds, "size_mb": (output_directory / "report.html").stat().st_size / 1e6}


def main(arguments: list[str]) -> None:
    """Measure `inspect`, and then the report."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "dataset", "the Market-1501 directory")
    add_path_argument(parser, "run_directory", "a run that was trained on it")
    options = parser.parse_args(arguments)

    with tempfile.TemporaryDirectory() as directory:
        process = run_command("inspect", f"--dataset={options.dataset}", f"--output={Path(directory, 'inspect')}")
        print_result("inspect", seconds=process.seconds, peak_gb=process.peak_gb)
        print_result("report", **measure_report(options.dataset, options.run_directory, Path(directory)))
