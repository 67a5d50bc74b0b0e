"""MOTChallenge sequences. The parsing of their rows is tested in tests/io/test_mot.py."""

import pytest

from modelpack_reid.data.datasets import extract_crops, open_dataset
from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.data.readers.mot import read_frame_rate
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.errors import UserError
from modelpack_reid.evaluation.tracking import MotFrame, evaluate_tracks, read_ground_truth
from modelpack_reid.io.files import File
from tests.data.readers.annotation_examples import BOX, MOT_BOX

CVAT_ROWS = f"1,1,61,11,30,10,1,1,1\n1,2,{MOT_BOX},1,2,1\n1,3,35,11,20,30,1,2,1"
"""One box of class 1, and two of class 2."""


def evaluate_first_frame(sequence_directory, boxes):
    """Return the tracking metrics of one track per box against the sequence's ground truth."""
    tracks = {1: MotFrame(track_ids=list(range(7, 7 + len(boxes))), boxes=boxes)}
    return evaluate_tracks(tracks, read_ground_truth(File(str(sequence_directory / "gt/gt.txt")))).metrics


def test_rows_may_be_unordered_and_track_ids_are_scoped_by_sequence(tmp_path, write_dataset):
    rows = [
        f"1,1,{MOT_BOX},1,1,1",
        f"2,1,{MOT_BOX},1,1,0.1",  # Occluded.
        "1,2,51,11,20,30,0,7,1",  # A static person.
        "1,3,71,11,20,30,0,3,1",  # A car.
    ]
    for sequence, lines in (("a", rows), ("b", rows[::-1])):
        texts = {"gt/gt.txt": "\n".join(lines), "seqinfo.ini": "[Sequence]\nframeRate=2"}
        write_dataset("img1/01.jpg", "img1/02.jpg", texts=texts, directory=sequence)

    frames = open_dataset(str(tmp_path))

    assert [frame.timestamp for frame in frames] == [0, 0.5] * 2
    assert [[annotation.box for annotation in frame.annotations] for frame in frames] == [[BOX]] * 4
    assert [frame.annotations[0].is_occluded for frame in frames] == [False, True] * 2
    assert [len(frame.ignore_regions) for frame in frames] == [1, 0] * 2
    assert [crop.identity for crop in extract_crops(frames)] == ["a/1", "b/1"]


def test_empty_cell_does_not_shift_columns(write_dataset):
    root = write_dataset("img1/1.jpg", texts={"gt/gt.txt": "1,1,11,11,,30,1,1,1"})

    with pytest.raises(UserError, match="line 1: expected FRAME"):
        read_samples(root)


@pytest.mark.parametrize("line_ending", ["\r", "\r\n"])
def test_read_frame_rate_accepts_any_line_ending(write_dataset, line_ending):
    root = write_dataset(texts={"seqinfo.ini": line_ending.join(["[Sequence]", "frameRate=7", "imDir=img1"])})

    assert read_frame_rate(DatasetTree(root)) == 7


@pytest.mark.parametrize("image_name", ["000001.PNG", "frame_000000.PNG", "door.jpg"])
def test_cvat_class_list_selects_people_for_training_and_evaluation(write_dataset, image_name):
    root = write_dataset(f"img1/{image_name}", texts={"gt/gt.txt": CVAT_ROWS, "gt/labels.txt": "car\nPerson\n"})
    person_boxes = [BOX, (34, 10, 54, 40)]
    log = FindingLog()

    [frame] = read_samples(root, log)

    assert [annotation.label for annotation in frame.annotations] == ["person", "person"]
    assert [annotation.box for annotation in frame.annotations] == person_boxes
    assert not frame.ignore_regions
    assert [finding.file for finding in log.findings] == [f"{root}/gt/gt.txt, class car"]

    metrics = evaluate_first_frame(root, person_boxes)
    assert metrics["hota"] == 1
    assert metrics["true_visits"] == 2


def test_class_list_without_people_is_read_for_training_but_not_for_evaluation(write_dataset):
    root = write_dataset("img1/1.png", texts={"gt/gt.txt": CVAT_ROWS, "gt/labels.txt": "car\nbus"})

    [frame] = read_samples(root)

    assert [annotation.label for annotation in frame.annotations] == ["car", "bus", "bus"]
    with pytest.raises(UserError, match=r"no .*class.* car, bus"):
        evaluate_first_frame(root, [BOX])


@pytest.mark.parametrize(
    ("directory", "sequence_name", "expected_region_count", "expected_mota"),
    [("MOT20-01", "", 1, 1), ("renamed", "MOT20-01", 1, 1), ("MOT17-02", "MOT17-02", 0, 0)],
)
def test_class_6_is_a_distractor_only_in_mot20(
    tmp_path, write_dataset, directory, sequence_name, expected_region_count, expected_mota
):
    texts = {"gt/gt.txt": f"1,1,{MOT_BOX},1,1,1\n1,2,51,11,20,30,0,6,1", "seqinfo.ini": f"name={sequence_name}"}
    sequence_directory = write_dataset("img1/1.png", texts=texts, directory=directory)

    [frame] = read_samples(tmp_path)

    assert len(frame.ignore_regions) == expected_region_count
    assert evaluate_first_frame(sequence_directory, [BOX, (50, 10, 70, 40)])["mota"] == expected_mota


def test_mot17_sequence_is_read_once_for_its_three_detectors(tmp_path, write_dataset):
    texts = {"gt/gt.txt": f"1,1,{MOT_BOX},1,1,1", "det/det.txt": ""}
    for detector in ("DPM", "FRCNN", "SDP"):
        write_dataset("img1/1.jpg", "img1/2.jpg", texts=texts, directory=f"train/MOT17-02-{detector}")
    log = FindingLog()

    frames = read_samples(tmp_path, log)

    assert [frame.sequence for frame in frames] == ["train/MOT17-02"] * 2
    assert not log.findings
