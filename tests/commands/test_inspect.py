"""Tests of the `inspect` command."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from modelpack_reid.curation import audit
from modelpack_reid.data.augmentation.core import CORE_AUGMENTATIONS
from modelpack_reid.data.findings import UNREADABLE_LABELS
from modelpack_reid.data.verification import DARK_IMAGES, EMPTY_BOXES


def read_findings(output_directory):
    """Return the kind and the file name of each row of findings.csv."""
    with (output_directory / "findings.csv").open(encoding="utf-8") as file:
        return {(row["finding"], Path(row["file"]).name) for row in csv.DictReader(file)}


def test_inspect_reports_each_problem_of_a_crop_dataset_with_its_file(reid_dataset, tmp_path, run_cli):
    dataset = tmp_path / "dataset"
    identity_directories = sorted(shutil.copytree(reid_dataset, dataset / "train").iterdir())
    first_crop, second_crop, third_crop = (min(directory.iterdir()) for directory in identity_directories[:3])
    leaked_identity = identity_directories[3].name

    noise_images = np.random.default_rng(0).integers(0, 256, (3, 40, 20, 3), np.uint8)
    noise_paths = ["train/single/single.png", "test/new/new.png", f"test/{leaked_identity}/leaked.png"]
    for image, relative_path in zip(noise_images, noise_paths, strict=True):
        (dataset / relative_path).parent.mkdir(parents=True)
        Image.fromarray(image).save(dataset / relative_path)

    shutil.copy(first_crop, first_crop.with_name("z copy.png"))
    shutil.copy(second_crop, identity_directories[-1] / "mislabelled.png")
    Image.open(third_crop).save(dataset / "test/new/re-encoded.jpg", quality=95, subsampling=0)
    Image.new("RGB", (9, 9), "gray").save(first_crop.with_name("uniform.png"))
    Image.fromarray(noise_images[0, ..., 0].astype(np.uint16) * 16).save(first_crop.with_name("12 bit.png"))
    first_crop.with_name("truncated.png").write_bytes(first_crop.read_bytes()[:200])

    output = run_cli("inspect", f"--dataset={dataset}", "--task=reid", f"--output={tmp_path / 'audit'}")

    assert read_findings(tmp_path / "audit") == {
        (audit.DUPLICATE_IMAGES, "z copy.png"),
        (audit.CONFLICTING_DUPLICATES, "mislabelled.png"),
        (audit.LEAKED_IMAGES, "re-encoded.jpg"),
        (audit.LEAKED_IDENTITIES, "leaked.png"),
        (audit.SINGLE_IMAGE_IDENTITIES, "single.png"),
        (audit.UNIFORM_IMAGES, "uniform.png"),
        (DARK_IMAGES, "12 bit.png"),
        (audit.UNREADABLE_IMAGES, "truncated.png"),
    }
    assert "test: 3 images, 2 identities" in output.out


def test_inspect_reports_invalid_labels_and_continues(jde_dataset, tmp_path, run_cli):
    dataset = shutil.copytree(jde_dataset, tmp_path / "dataset")
    (dataset / "000.txt").write_text("car -1 0.5 0.5 0 0.2")
    (dataset / "001.txt").write_text("car -1 1.05 0.5 0.2 0.2")
    (dataset / "002.txt").write_text("car -1 0.5 0.5 0.005 0.2")
    (dataset / "003.txt").write_text("car -1 0.5 0.5 0.2 0.2\ncar -1 0.501 0.5 0.2 0.2")
    (dataset / "004.txt").write_text("car -1 0.5 invalid")

    run_cli("inspect", f"--dataset={dataset}", f"--output={tmp_path / 'audit'}")

    assert read_findings(tmp_path / "audit") == {
        (EMPTY_BOXES, "000.png"),
        (audit.OUT_OF_BOUNDS_BOXES, "001.png"),
        (audit.THIN_BOXES, "002.png"),
        (audit.DUPLICATE_BOXES, "003.png"),
        (UNREADABLE_LABELS, "004.txt"),
    }


def test_inspect_previews_every_augmentation_without_importing_a_framework(jde_dataset, tmp_path, run_python):
    program = "import sys; from modelpack_reid.cli.main import main; main(); print(*sys.modules)"

    output = run_python(program, "inspect", f"--dataset={jde_dataset}", "--ToGray=0.7", f"--output={tmp_path}")

    assert {"keras", "tensorflow", "jax"}.isdisjoint(output.split())
    assert read_findings(tmp_path) == set()
    report = (tmp_path / "report.html").read_text()
    assert all(f"--{spec.name}=" in report for spec in CORE_AUGMENTATIONS)
    assert "--ToGray=0.7" in report
    assert "A training batch" in report


def test_inspect_records_the_error_that_would_stop_training(reid_dataset, tmp_path, run_cli):
    run_cli("inspect", f"--dataset={reid_dataset}", "--task=detect", f"--output={tmp_path}")

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert "requires boxes" in summary["refusal"]
