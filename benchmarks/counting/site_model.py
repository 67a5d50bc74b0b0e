"""Train a small joint model on the tracks of the first half of PETS09-S2L1, and count the second half with it.

No labels are used for training. Completed steps are reused. Any further flags are passed to `train`.
"""

from pathlib import Path

from benchmarks.counting.accuracy import measure_count
from benchmarks.counting.clips import Clip, encode_video
from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.datasets import MOT_TUNING_LAST_FRAMES
from benchmarks.harness.processes import run_command
from benchmarks.harness.results import print_result

FIRST_HALF_FRAME_COUNT = MOT_TUNING_LAST_FRAMES["PETS09-S2L1"]
FRAME_RATE = 7

# Paths in the output directory.
FIRST_HALF_VIDEO = "first.mp4"
SECOND_HALF_VIDEO = "second.mp4"
GROUND_TRUTH_FILE = "gt.txt"
DATASET_DIRECTORY = "dataset"
EXPORT_DIRECTORY = "int8"


def write_halves(sequence_directory: Path, directory: Path) -> None:
    """Write each half of the sequence as a video, and the ground truth of the second half, renumbered from 1."""
    image_paths = sorted(sequence_directory.glob("img1/*.jpg"))
    encode_video(image_paths[:FIRST_HALF_FRAME_COUNT], FRAME_RATE, directory / FIRST_HALF_VIDEO)
    encode_video(image_paths[FIRST_HALF_FRAME_COUNT:], FRAME_RATE, directory / SECOND_HALF_VIDEO)

    rows = []
    for row in (sequence_directory / "gt" / "gt.txt").read_text().splitlines():
        frame_number, _, other_columns = row.partition(",")
        if int(frame_number) > FIRST_HALF_FRAME_COUNT:
            rows.append(f"{int(frame_number) - FIRST_HALF_FRAME_COUNT},{other_columns}\n")
    (directory / GROUND_TRUTH_FILE).write_text("".join(rows))


def train_site_model(directory: Path, train_flags: list[str]) -> None:
    """Count the first half with the default detector, train on its tracks, and export to OpenVINO int8."""
    dataset = directory / DATASET_DIRECTORY
    commands_by_output = {
        "first half": ("count", f"--input={directory / FIRST_HALF_VIDEO}", f"--save-dataset={dataset}"),
        "run": ("train", "--flagfile=flags/footage.flags", f"--dataset={dataset}", *train_flags),
        EXPORT_DIRECTORY: ("export", f"--model={directory / 'run'}", "--format=openvino", "--quantize=int8"),
    }
    for output_name, (command, *flags) in commands_by_output.items():
        if not (directory / output_name).exists():
            process = run_command(command, *flags, f"--output={directory / output_name}")
            print_result(command, seconds=process.seconds)


def main(arguments: list[str]) -> None:
    """Train the model, and count the second half with it and with the default detector."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "sequence_directory", "the PETS09-S2L1 directory")
    add_path_argument(parser, "output_directory", "a directory for the videos, the model and the results")
    options, train_flags = parser.parse_known_args(arguments)

    directory = options.output_directory
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / GROUND_TRUTH_FILE).exists():
        write_halves(options.sequence_directory, directory)
    train_site_model(directory, train_flags)

    clip = Clip("second", directory / SECOND_HALF_VIDEO, lines=(), ground_truth=directory / GROUND_TRUTH_FILE)
    for count_flags in ([f"--model={directory / EXPORT_DIRECTORY}"], []):
        measure_count(clip, directory / "second half", count_flags)
