"""Time and peak memory of each command on generated data, and on ten times as much.

The models are tiny, so that the time of the surrounding work is measurable.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.processes import run_command
from benchmarks.harness.results import print_result

SCALE_FACTORS = (1, 10)
BASE_CROP_COUNT = 4000
IMAGES_PER_IDENTITY = 10
BASE_FRAME_COUNT = 300
BOXES_PER_FRAME = 8

CROP_DIRECTORY = "crops"
FRAME_DIRECTORY = "frames"
PATH_FLAGS = ("--dataset", "--model", "--input", "--query", "--gallery")

TINY_MODEL_FLAGS = "--backbone=resnet18 --weights=none --freeze=4 --epochs=1 --embedding-dim=128 --crop-shape=32x32"
COMMANDS = {
    "train": f"train --dataset=crops {TINY_MODEL_FLAGS} --batch-size=256",
    "sweep": f"sweep --dataset=crops {TINY_MODEL_FLAGS} --batch-size=256 --over=seed=0,1",
    "inspect": "inspect --dataset=crops",
    "export": "export --model=train --format=openvino --quantize=int8 --max-loss=1",
    "evaluate": "evaluate --model=export --dataset=crops --rerank",
    "predict": "predict --model=export --input=crops",
    "search": "search --model=export --query=predict/embeddings.npz --gallery=predict/embeddings.npz --strips=10",
    "count": "count --model=export --input=crops --detector=none",
    "clean": "clean --model=export --dataset=crops --detector=none",
    "synthesize": f"synthesize --dataset=crops --steps=1 --crop-shape=32x32 --per-identity={IMAGES_PER_IDENTITY + 1}",
    "train-frames": f"train --dataset=frames {TINY_MODEL_FLAGS} --frame-shape=64x64 --batch-size=32",
    "inspect-frames": "inspect --dataset=frames",
    "predict-frames": "predict --model=train-frames --input=frames",
}
"""Command lines by output directory. The values of `PATH_FLAGS` name the generated data or an earlier output."""


def write_crops(directory: Path, crop_count: int, generator: np.random.Generator) -> None:
    """Write one directory per identity, whose crops are noisy copies of one random colour pattern."""
    for identity in range(crop_count // IMAGES_PER_IDENTITY):
        identity_directory = directory / str(identity)
        identity_directory.mkdir(parents=True)

        mean_pattern = generator.uniform(0, 255, (4, 2, 3))
        patterns = generator.normal(mean_pattern, 20, (IMAGES_PER_IDENTITY, *mean_pattern.shape))
        for index, pattern in enumerate(patterns):
            image = Image.fromarray(pattern.clip(0, 255).astype(np.uint8))
            image.resize((16, 32)).save(identity_directory / f"{index}.jpg")


def write_frames(directory: Path, frame_count: int, generator: np.random.Generator) -> None:
    """Write noise images with random boxes, in YOLO format."""
    directory.mkdir(parents=True)
    for index in range(frame_count):
        image = Image.fromarray(generator.integers(0, 256, (8, 8, 3), np.uint8))
        image.resize((64, 64)).save(directory / f"{index}.jpg")

        centers = generator.uniform(0.1, 0.9, (BOXES_PER_FRAME, 2))
        (directory / f"{index}.txt").write_text("".join(f"0 {x} {y} 0.2 0.2\n" for x, y in centers))


def resolve_path_flag(argument: str, directory: Path) -> str:
    """Return `argument`, with its value made relative to `directory` if it is one of `PATH_FLAGS`."""
    flag, _, value = argument.partition("=")
    return f"{flag}={directory / value}" if flag in PATH_FLAGS else argument


def main(arguments: list[str]) -> None:
    """Run every command at each scale factor."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(
        parser, "output_directory", "a directory for the data and results; completed commands are skipped"
    )
    options = parser.parse_args(arguments)

    for scale_factor in SCALE_FACTORS:
        directory = options.output_directory / str(scale_factor)
        if not directory.exists():
            generator = np.random.default_rng(0)
            write_crops(directory / CROP_DIRECTORY, scale_factor * BASE_CROP_COUNT, generator)
            write_frames(directory / FRAME_DIRECTORY, scale_factor * BASE_FRAME_COUNT, generator)

        for name, command_line in COMMANDS.items():
            if (directory / name).exists():
                continue
            command_arguments = [resolve_path_flag(argument, directory) for argument in command_line.split()]
            process = run_command(*command_arguments, f"--output={directory / name}")
            print_result(name, scale_factor=scale_factor, seconds=process.seconds, peak_gb=process.peak_gb)
