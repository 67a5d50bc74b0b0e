"""Test scores of a run and of each of its exports. Completed exports and evaluations are reused."""

from pathlib import Path

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.processes import run_command
from benchmarks.harness.results import run_and_print_metrics

EXPORT_NAMES = (
    "openvino",
    "openvino-int8",
    "onnx",
    "onnx-int8",
    "litert",
    "litert-float16",
    "litert-int8",
    "savedmodel",
)


def export_run(run_directory: Path, export_name: str, output_directory: Path) -> Path:
    """Export a run as `FORMAT` or `FORMAT-QUANTIZATION`, unless that export exists, and return its path."""
    export_path = output_directory / export_name
    if not export_path.exists():
        format_name, _, quantization = export_name.partition("-")
        flags = [f"--model={run_directory}", f"--format={format_name}", f"--output={export_path}"]
        if quantization:
            flags.append(f"--quantize={quantization}")
        run_command("export", *flags)
    return export_path


def main(arguments: list[str]) -> None:
    """Evaluate the run in float32, and each export in its default precision."""
    model_names = ["run", *EXPORT_NAMES]
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "run_directory", "a finished run")
    add_path_argument(parser, "dataset", "a dataset with a test split")
    add_path_argument(parser, "output_directory", "a directory for the exports and their scores")
    parser.add_argument("--only", nargs="+", default=model_names, help=f"any of {', '.join(model_names)}")
    options = parser.parse_args(arguments)

    for name in options.only:
        if name == "run":
            model_path = options.run_directory
            precision = "float32"
        else:
            model_path = export_run(options.run_directory, name, options.output_directory)
            precision = "auto"

        run_and_print_metrics(
            options.output_directory / f"{name} scores",
            "evaluate",
            f"--model={model_path}",
            f"--dataset={options.dataset}",
            f"--precision={precision}",
        )
