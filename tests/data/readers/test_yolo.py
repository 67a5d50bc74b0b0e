"""Darknet, YOLO and JDE label files."""

import pytest

from modelpack_reid.data.datasets import open_dataset
from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.data.verification import verify_samples
from modelpack_reid.errors import UserError
from tests.data.readers.annotation_examples import BOX, YOLO_BOX, get_labelled_boxes, read_labelled_boxes

YOLO_POLYGON = "0.1 0.2 0.3 0.2 0.2 0.8"
"""A triangle whose bounding box is `BOX`."""


@pytest.fixture
def write_labels(write_dataset):
    """Return a function that writes a dataset of one frame and two classes, with the given label file."""

    def write(label_text):
        return write_dataset("images/a.jpg", texts={"labels/a.txt": label_text, "classes.txt": "car\nold man"})

    return write


@pytest.mark.parametrize(
    "label_text",
    [
        f"\ufeff1 {YOLO_BOX}\r\n\r\n",
        "1,0.2,0.5,0.2,0.6",
        "1;0,2;0,5;0,2;0,6",
        "1.0\t.2\t.5\t2e-1\t.6",
        f"Old Man {YOLO_BOX}",
        f"1 {YOLO_POLYGON}",
        f"1 7 {YOLO_BOX}",
    ],
)
def test_label_row_variants_give_the_same_box(write_labels, label_text):
    [frame] = open_dataset(str(write_labels(label_text)))

    assert frame.split is None
    assert get_labelled_boxes(frame) == [("old man", BOX)]


@pytest.mark.parametrize(
    ("invalid_row", "expected_message"),
    [
        ("1 20 25 20 30", "looks like pixels"),
        (f"2 {YOLO_BOX}", "not one of the 2 classes"),
        ("1 0.2 0.5 0.2", "3 numbers"),
        (f"1 {YOLO_BOX} 0.9", "5 numbers"),
        ("1,7,,0.5,0.2,0.6", "missing"),
        ("1 0.2 nan 0.2 0.6", "finite"),
    ],
)
def test_invalid_row_error_gives_file_line_and_syntax(write_labels, invalid_row, expected_message):
    root = write_labels(f"1 {YOLO_BOX}\n{invalid_row}")

    with pytest.raises(UserError, match=rf"a\.txt, line 2: .*{expected_message}.*X_CENTRE"):
        read_samples(root)


def test_boxes_are_clipped_and_empty_boxes_and_missing_labels_are_reported(write_labels, write_dataset, caplog):
    root = write_labels("0 0.9 0.5 0.21 1.001\n0 0.5 0.5 0 0.2")
    write_dataset("images/b.jpg", "images/c.jpg", texts={"labels/b.txt": ""})

    assert read_labelled_boxes(root) == [[("car", (79.5, 0, 100, 50))], [], []]
    assert "1 boxes have no area" in caplog.text
    assert "1 images have no label file" in caplog.text


def test_jde_rows_give_identities(write_dataset):
    root = write_dataset("images/a.jpg", texts={"labels_with_ids/a.txt": f"0 7 {YOLO_BOX}\n0 -1 0.7 0.5 0.2 0.6"})

    [frame] = open_dataset(str(root))

    assert [annotation.label for annotation in frame.annotations] == ["person", "person"]
    assert [annotation.identity for annotation in frame.annotations] == ["7", None]


@pytest.mark.parametrize("coordinates", [YOLO_BOX, YOLO_POLYGON])
def test_trailing_track_id_is_an_identity_within_its_directory(write_dataset, coordinates):
    stems = ["train/frame_000000", "train/frame_000001", "val/frame_000000"]
    label_texts = {f"labels/{stem}.txt": f"0 {coordinates} 0" for stem in stems}
    root = write_dataset(*(f"images/{stem}.png" for stem in stems), texts=label_texts)

    first, second, third = (frame.annotations[0] for frame in open_dataset(str(root)))

    assert first.box == pytest.approx(BOX)
    assert first.identity == second.identity != third.identity


def test_constant_confidence_column_is_not_read_as_track_id(write_dataset):
    root = write_dataset("a.png", texts={"a.txt": f"0 {YOLO_BOX} 1\n0 0.6 0.5 0.2 0.6 1"})

    with pytest.raises(UserError, match="same track id"):
        read_samples(root)


@pytest.mark.parametrize("keypoints", ["0.2 0.3 0.15 0.5 0 0 0.25 0.7", "0.2 0.3 2 0.15 0.5 1 0 0 0 0.25 0.7 2"])
@pytest.mark.parametrize("description", [{}, {"data.yaml": "train: images\nnames: ['0']"}])
def test_pose_rows_without_kpt_shape_give_their_box(write_dataset, keypoints, description):
    root = write_dataset("images/a.png", texts={"labels/a.txt": f"0 0.2 0.5 0.1 0.6 {keypoints}", **description})
    log = FindingLog()

    [frame] = verify_samples(read_samples(root, log))

    assert get_labelled_boxes(frame) == [("0", (15, 10, 25, 40))]
    assert not log.findings


def test_rows_that_could_be_poses_or_polygons_are_rejected(write_dataset):
    root = write_dataset("images/a.png", texts={"labels/a.txt": "0 0.5 0.5 0.6 0.7 0.4 0.8 0.3 0.2"})

    with pytest.raises(UserError, match="kpt_shape"):
        read_samples(root)


def test_darknet_lists_split_one_directory(write_dataset):
    texts = {
        "obj/a.txt": f"0 {YOLO_BOX}",
        "obj/b.txt": f"0 {YOLO_BOX}",
        "train.txt": "data/obj/a.jpg",
        "valid.txt": "data/obj/b.jpg",
    }

    frames = read_samples(write_dataset("obj/a.jpg", "obj/b.jpg", texts=texts))

    assert [frame.split for frame in frames] == ["train", "validation"]
