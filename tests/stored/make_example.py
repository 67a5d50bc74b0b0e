"""Writes tests/stored/VERSION.tar.xz: a tiny run, its exports, a gallery and a `--memory` file from this release.

Run it for each release that changes a stored format. The backbone's weights are a frozen, repeating pattern, so that
the archive compresses well.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from modelpack_reid import __version__
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import Network
from modelpack_reid.models.types import ForwardOptions
from modelpack_reid.models.weights import read_safetensors

TRAIN_COMMAND = (
    "train --dataset=people --weights=start.safetensors --backbone=resnet18 --embedding-dim=512 --crop-shape=32x32 "
    "--last-stride=2 --freeze=4 --epochs=1 --batch-size=4 --precision=float32 --output=run"
)
ARCHIVED_PATHS = ("people", "run", "expected.npz", "gallery.npz", "memory.npz")
IDENTITY_COUNT = 4
IMAGES_PER_IDENTITY = 3


def run_command(directory, command):
    subprocess.run([sys.executable, "-m", "modelpack_reid", *command.split()], cwd=directory, check=True)


def write_dataset(directory, rng):
    images = rng.integers(0, 256, (IDENTITY_COUNT * IMAGES_PER_IDENTITY, 4, 4, 3), np.uint8)
    for index, image in enumerate(images):
        identity_directory = directory / str(index // IMAGES_PER_IDENTITY)
        identity_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(identity_directory / f"{index}.bmp")


def write_patterned_weights(path, network, rng):
    pattern = rng.normal(size=251).astype(np.float32)
    arrays = {}
    for name, variable in network.get_named_variables().items():
        array = np.asarray(variable.numpy())
        if name.endswith("kernel"):
            fan_in = array[..., 0].size
            array = np.resize(pattern, array.shape) / np.float32(fan_in**0.5)
        arrays[name] = array
    save_file(arrays, path)


def write_expected_embeddings(directory, network, rng):
    trained_weights = read_safetensors(directory / "run/checkpoints/best.safetensors")
    for name, variable in network.get_named_variables().items():
        variable.assign(trained_weights[name])
    images = rng.integers(0, 256, (2, 32, 32, 3), np.uint8)
    np.savez(directory / "expected.npz", images=images, embeddings=network.embed(images, ForwardOptions()))


def write_example(directory):
    """Write the files of `ARCHIVED_PATHS`, with relative paths inside them."""
    rng = np.random.default_rng(0)
    network = Network(Architecture("resnet18", crop_shape=(32, 32), embedding_dim=512, last_stride=2))
    write_dataset(directory / "people", rng)
    write_patterned_weights(directory / "start.safetensors", network, rng)

    run_command(directory, TRAIN_COMMAND)
    flags_path = directory / "run/flags.txt"
    flags_path.write_text(flags_path.read_text().replace(f"{directory}/", ""))
    write_expected_embeddings(directory, network, rng)

    run_command(directory, "export --model=run --format=onnx")
    run_command(directory, "count --model=run/model.onnx --input=people --detector=none --memory=memory.npz")
    run_command(directory, "predict --model=run/model.onnx --input=people --output=gallery")
    gallery = dict(np.load(directory / "gallery/embeddings.npz"))
    gallery["paths"] = np.char.replace(gallery["paths"], f"{directory}/", "")
    np.savez(directory / "gallery.npz", **gallery)


def main():
    archive_path = Path(__file__).with_name(f"{__version__}.tar.xz")
    with tempfile.TemporaryDirectory() as directory:
        write_example(Path(directory))
        with tarfile.open(archive_path, "w:xz") as archive:
            for name in ARCHIVED_PATHS:
                archive.add(Path(directory, name), name)


if __name__ == "__main__":
    main()
