"""Tests of the `clean` command."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from modelpack_reid.curation.crop_detection import DEFAULT_MONTAGE_SHAPE, CropDetector
from modelpack_reid.curation.dataset_writer import open_crops
from modelpack_reid.vision.detections import Detections

HIGH_SCORE_COLOR = (255, 0, 0)
LOW_SCORE_COLOR = (128, 0, 0)
RECTANGLES_BY_CROP = {
    "empty": [],
    "low_score": [(LOW_SCORE_COLOR, (8, 8, 56, 120))],
    "small": [(HIGH_SCORE_COLOR, (20, 60, 40, 100))],
    "very_small": [(HIGH_SCORE_COLOR, (20, 60, 30, 76))],
    "two_people": [(HIGH_SCORE_COLOR, (2, 8, 28, 120)), (HIGH_SCORE_COLOR, (36, 8, 62, 120))],
    "background_person": [(HIGH_SCORE_COLOR, (2, 2, 52, 126)), (HIGH_SCORE_COLOR, (57, 20, 63, 50))],
    **{f"good{index}": [(HIGH_SCORE_COLOR, (4, 4 + index, 60, 124))] for index in range(9)},
}

TRAINING_IDENTITY = "=Zoë"
"""Contains a non-ASCII letter, and starts with the prefix of a spreadsheet formula."""


class RedRectangleDetector:
    """A fake detector that reports each red region as a person, with a score that grows with its brightness."""

    batch_size = 1

    def preprocess(self, image):
        return image

    def detect(self, images):
        [image] = images
        red, green, _ = image.transpose(2, 0, 1)
        components, _ = ndimage.label((red > 100) & (green < 30))
        regions = ndimage.find_objects(components)

        boxes = [(columns.start, rows.start, columns.stop, rows.stop) for rows, columns in regions]
        scores = np.array([(red[region].max() / 255) ** 2 for region in regions])
        return [Detections(np.array(boxes, np.float32).reshape(-1, 4), scores, np.zeros(len(boxes), np.int32))]


@pytest.fixture
def rectangle_dataset(tmp_path, monkeypatch):
    """The crops of `RECTANGLES_BY_CROP` and one empty test crop. `clean` uses `RedRectangleDetector` on them."""
    crop_detector = CropDetector(RedRectangleDetector(), DEFAULT_MONTAGE_SHAPE)
    monkeypatch.setattr("modelpack_reid.commands.clean.job.create_crop_detector", lambda *_, **__: crop_detector)

    dataset = tmp_path / "dataset"
    for name, rectangles in RECTANGLES_BY_CROP.items():
        write_crop(dataset / "train" / TRAINING_IDENTITY / f"{name}.png", rectangles)
    write_crop(dataset / "test/other/empty.png", rectangles=[])
    return dataset


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


def write_crop(path, rectangles, background_color=(0, 90, 10), size=(64, 128)):
    image = Image.new("RGB", size, background_color)
    for color, box in rectangles:
        image.paste(color, box)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def read_decision_rows(output_directory):
    """Return the decision and reason of each crop that is dropped or re-cropped, by path without its suffix."""
    with (output_directory / "review/decisions.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["reason"]]
    return {row["path"].removesuffix(".png"): (row["decision"], row["reason"]) for row in rows}


def read_output_crops(output_directory, split):
    """Return the crops of `split`, by the stem of their source file."""
    crops_by_name = {}
    for crop in open_crops(str(output_directory)):
        _, _, source_stem = Path(crop.image_source.path).stem.partition("-")
        if crop.split == split:
            crops_by_name[source_stem] = crop
    return crops_by_name


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_clean_drops_bad_training_crops_and_changes_nothing_else(rectangle_dataset, output_directory, run_cli):
    source_files = read_all_files(rectangle_dataset)
    expected_reasons = {
        "empty": "no person",
        "low_score": "a hidden person",
        "two_people": "several people",
        "small": "a tiny person",
        "very_small": "a tiny person",
    }

    run_cli("clean", f"--dataset={rectangle_dataset}", f"--output={output_directory}")

    assert read_decision_rows(output_directory) == {name: ("drop", reason) for name, reason in expected_reasons.items()}
    training_crops = read_output_crops(output_directory, "train")
    assert training_crops.keys() == RECTANGLES_BY_CROP.keys() - expected_reasons.keys()
    assert read_output_crops(output_directory, "test").keys() == {"empty"}

    source_path = rectangle_dataset / "train" / TRAINING_IDENTITY / "good0.png"
    assert training_crops["good0"].image_source.read_bytes() == source_files[source_path]
    assert read_all_files(rectangle_dataset) == source_files

    report = (output_directory / "report.html").read_text()
    assert all(f"Dropped: {reason}" in report for reason in expected_reasons.values())


def test_clean_recrops_a_single_person_who_is_tall_enough(rectangle_dataset, output_directory, run_cli):
    run_cli("clean", f"--dataset={rectangle_dataset}", "--crop", f"--output={output_directory}")

    decisions = read_decision_rows(output_directory)
    assert decisions["small"] == ("crop", "a loose crop")
    assert decisions["very_small"] == ("drop", "a tiny person")
    assert decisions["two_people"] == ("drop", "several people")

    [recropped_path] = (output_directory / "images/train").glob("*_Zoë.png")
    margin = 0.1 * 128
    assert Image.open(recropped_path).size == pytest.approx((20 + 2 * margin, 40 + 2 * margin), abs=2)


def test_clean_applies_decisions_in_a_spreadsheet_dialect(rectangle_dataset, tmp_path, output_directory, run_cli):
    decisions_path = tmp_path / "edited.csv"
    content = "\ufeffMy review\r\nPath;Decision\r\ntwo_people.png; KEEP\r\n;\r\ngood1.png;Drop\r\n"
    decisions_path.write_bytes(content.encode())
    moved_dataset = shutil.move(rectangle_dataset, tmp_path / "moved")

    run_cli("clean", f"--dataset={moved_dataset}", f"--decisions={decisions_path}", f"--output={output_directory}")

    training_crops = read_output_crops(output_directory, "train")
    assert "two_people" in training_crops
    assert "good1" not in training_crops
    assert "empty" not in training_crops


@pytest.mark.parametrize(
    ("row", "expected_text"),
    [("good1.png,maybe", "keep, drop or crop"), ("unknown.png,keep", "unknown.png"), ("small.png,crop", "a box")],
)
def test_clean_rejects_an_invalid_decision(
    rectangle_dataset, tmp_path, output_directory, run_cli_expecting_error, row, expected_text
):
    decisions_path = tmp_path / "edited.csv"
    decisions_path.write_text(f"path,decision\n{row}\n")

    message = run_cli_expecting_error(
        "clean", f"--dataset={rectangle_dataset}", f"--decisions={decisions_path}", f"--output={output_directory}"
    )

    assert "line 2" in message
    assert expected_text in message
    assert not output_directory.exists()


def test_clean_rejects_an_output_inside_the_dataset(rectangle_dataset, run_cli_expecting_error):
    message = run_cli_expecting_error(
        "clean", f"--dataset={rectangle_dataset}", f"--output={rectangle_dataset / 'clean'}"
    )

    assert "inside the dataset" in message


def test_clean_drops_an_identity_outlier(tmp_path, output_directory, run_cli, write_mean_color_embedder):
    dataset = tmp_path / "dataset"
    red, blue = (200, 10, 10), (10, 10, 200)
    colors_by_identity = {
        "anna": [red, (190, 20, 10), (210, 10, 20), (220, 0, 0), blue],
        "Anna": [red, blue],  # Too few images to identify an outlier.
    }
    for identity, colors in colors_by_identity.items():
        for index, color in enumerate(colors):
            write_crop(dataset / identity / f"{index}.png", rectangles=[], background_color=color, size=(8, 16))
    model_path = write_mean_color_embedder(tmp_path / "embedder.onnx", [1, 3, 16, 8])

    run_cli(
        "clean",
        f"--dataset={dataset}",
        "--detector=none",
        f"--model={model_path}",
        "--normalization=imagenet",
        "--threshold=0.5",
        f"--output={output_directory}",
    )

    assert read_decision_rows(output_directory) == {"anna/4": ("drop", "unlike its identity")}
    assert len({crop.identity for crop in open_crops(str(output_directory))}) == 2


def test_clean_with_a_trained_detector_keeps_people_and_drops_empty_crops(
    joint_run_directory, reid_dataset, tmp_path, output_directory, run_cli
):
    dataset = shutil.copytree(reid_dataset, tmp_path / "dataset")
    for index in range(4):
        gray = (100 + 10 * index,) * 3
        write_crop(dataset / f"empty/{index}.png", rectangles=[], background_color=gray, size=(32, 64))

    # The detector is trained only briefly, and its calibrated threshold of about 0.35 admits many false positives.
    detector_flags = [f"--detector={joint_run_directory}", "--score-threshold=0.55"]

    output = run_cli("clean", f"--dataset={dataset}", *detector_flags, f"--output={output_directory}")

    decisions = read_decision_rows(output_directory)
    for index in range(4):
        assert decisions[f"empty/{index}"] in {("drop", "no person"), ("drop", "a hidden person")}

    # The detector reports exactly one person in about a fifth of the other crops.
    kept_count = 196 - len(decisions)
    assert kept_count >= 8
    assert f"Kept {kept_count} of 196 training crops" in output.out
    assert len(open_crops(str(output_directory))) == kept_count
    assert output.err.count("Running the detector and embedder on") == 1
