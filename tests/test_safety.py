"""Malicious files execute no code and are rejected within resource limits, and a full disk corrupts no output."""

import os
import pickle
import resource
import struct
import subprocess
import sys
import zlib
from pathlib import Path
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import numpy as np
import pytest
from PIL import Image

MAX_MEMORY_BYTES = 2**30
TIMEOUT_SECONDS = 60
COMPRESSED_ZEROS_PATH = Path(__file__).parent / "fixtures/zeros.bz2"
"""768 MiB of zero bytes, which take over 10 s to compress."""

PNG_SIZE_BYTES = slice(16, 24)
PNG_HEADER_CHUNK_BYTES = slice(12, 29)
PNG_HEADER_CRC_BYTES = slice(29, 33)


class MaliciousPickle:
    """Creates `marker_path` when it is unpickled."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return Path.touch, (self.marker_path,)


def run_with_resource_limit(*arguments, resource_type, limit):
    """Run a command in a new process, assert that it fails without a traceback, and return its standard error."""
    result = subprocess.run(
        [sys.executable, "-m", "modelpack_reid", *map(str, arguments)],
        preexec_fn=lambda: resource.setrlimit(resource_type, (limit, limit)),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def write_oversized_image(root):
    path = root / "ann/a.png"
    Image.new("1", (1, 1)).save(path)
    content = bytearray(path.read_bytes())
    content[PNG_SIZE_BYTES] = struct.pack(">II", 10_000, 10_000)
    content[PNG_HEADER_CRC_BYTES] = struct.pack(">I", zlib.crc32(content[PNG_HEADER_CHUNK_BYTES]))
    path.write_bytes(content)
    return root


def create_named_pipe(root):
    os.mkfifo(root / "ann/a.png")
    return root


def write_excess_boxes(root):
    Image.new("RGB", (9, 9)).save(root / "ann/a.png")
    (root / "ann/a.txt").write_text("0 0.5 0.5 0.1 0.1\n" * 10**6)
    return root


def write_zip_bomb(root):
    path = root / "a.zip"
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("ann/a.png", "w") as file:
            for _ in range(513):
                file.write(bytes(2**20))
        archive.writestr("bob/empty.png", "")
    return path


def write_zip_with_false_size(root):
    path = root / "a.zip"
    with ZipFile(path, "w") as archive:
        archive.writestr("bob/empty.png", "")
        archive.writestr("ann/a.png", COMPRESSED_ZEROS_PATH.read_bytes())
        member = archive.getinfo("ann/a.png")
        member.compress_type = ZIP_BZIP2
        member.file_size = 2**20
    return path


def write_yaml_bomb(root):
    levels = [f"l{level + 1}: &l{level + 1} [{f'*l{level},' * 9}]" for level in range(12)]
    (root / "a.yaml").write_text("\n".join(["l0: &l0 x", *levels, "names: [a]", "train: {images: no, more: *l12}"]))
    return root


def write_xml_entities(root):
    (root / "a.xml").write_text('<!DOCTYPE a [<!ENTITY a "aaaa">]><annotation>&a;</annotation>')
    return root


@pytest.mark.parametrize(
    ("write_dataset", "expected_message"),
    [
        (write_oversized_image, "more than 80,000,000 pixels"),
        (create_named_pipe, "not a regular file"),
        (write_excess_boxes, "more than 20,000 boxes"),
        (write_zip_bomb, "512 MiB"),
        (write_zip_with_false_size, "Bad CRC"),
        (write_yaml_bomb, "there are no images at"),
        (write_xml_entities, "entity declarations"),
    ],
)
def test_oversized_input_is_rejected_within_memory_and_time_limits(write_dataset, expected_message, tmp_path):
    root = tmp_path / "dataset"
    for identity in ("ann", "bob"):
        (root / identity).mkdir(parents=True)
    (root / "bob/empty.png").touch()
    command = ("clean", f"--dataset={write_dataset(root)}", f"--output={tmp_path / 'output'}")

    message = run_with_resource_limit(*command, resource_type=resource.RLIMIT_DATA, limit=MAX_MEMORY_BYTES)

    assert expected_message in message
    assert len(message) < 1000


def test_pickles_and_yaml_tags_are_never_executed(tmp_path, run_cli_expecting_error, reid_run_directory):
    payload = MaliciousPickle(tmp_path / "executed")
    output_flag = f"--output={tmp_path / 'output'}"

    np.savez(tmp_path / "a.npz", **dict.fromkeys(("query", "embeddings"), np.array([payload])))
    assert "cannot be read" in run_cli_expecting_error("evaluate", f"--embeddings={tmp_path / 'a.npz'}", output_flag)

    (tmp_path / "run/checkpoints").mkdir(parents=True)
    (tmp_path / "run/model.json").write_bytes((reid_run_directory / "model.json").read_bytes())
    (tmp_path / "run/checkpoints/best.safetensors").write_bytes(pickle.dumps(payload))
    assert "not a readable safetensors" in run_cli_expecting_error("export", f"--model={tmp_path / 'run'}", output_flag)

    (tmp_path / "a.yaml").write_text(f"names: [a]\ntrain: !!python/object/apply:os.mkdir ['{payload.marker_path}']")
    assert "no images" in run_cli_expecting_error("inspect", f"--dataset={tmp_path / 'a.yaml'}", output_flag)

    assert not payload.marker_path.exists()


def test_archive_member_cannot_escape_output_directory(tmp_path, reid_dataset, run_cli):
    with ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../../escaped.png", min(reid_dataset.glob("*/*.png")).read_bytes())
        archive.writestr("list.csv", "path,identity\n../../escaped.png,../../ann\n")
    (tmp_path / "decisions.csv").write_text("path,decision\n")
    output_directory = tmp_path / "a/b/output"

    run_cli(
        "clean",
        f"--dataset={tmp_path / 'a.zip'}",
        "--detector=none",
        f"--decisions={tmp_path / 'decisions.csv'}",
        f"--output={output_directory}",
    )

    assert [path.parent for path in tmp_path.rglob("*.png")] == [output_directory / "images/train"]


def test_inspect_on_full_disk_leaves_no_output_and_can_be_rerun(reid_dataset, tmp_path, run_cli):
    command = ("inspect", f"--dataset={reid_dataset}", f"--output={tmp_path}")

    message = run_with_resource_limit(*command, resource_type=resource.RLIMIT_FSIZE, limit=50_000)

    assert "too large" in message
    assert not list(tmp_path.glob("[!.]*"))
    run_cli(*command)


def test_export_on_full_disk_names_output_and_leaves_none(reid_run_directory, tmp_path):
    command = ("export", f"--model={reid_run_directory}", f"--output={tmp_path / 'output'}")

    message = run_with_resource_limit(*command, resource_type=resource.RLIMIT_FSIZE, limit=6000)

    assert "disk may be full" in message
    assert str(tmp_path / "output") in message
    assert not list(tmp_path.glob("output/[!.]*"))


def test_search_on_full_disk_names_output_and_leaves_none(reid_run_directory, export_run, reid_dataset, tmp_path):
    command = (
        "search",
        f"--model={export_run(reid_run_directory, 'onnx')}",
        f"--query={min(reid_dataset.glob('*/*.png'))}",
        f"--gallery={reid_dataset / '0005'}",
        "--nocache",
        f"--output={tmp_path / 'output'}",
    )

    message = run_with_resource_limit(*command, resource_type=resource.RLIMIT_FSIZE, limit=6000)

    assert "too large" in message
    assert str(tmp_path / "output") in message
    assert not list(tmp_path.glob("output/[!.]*"))
