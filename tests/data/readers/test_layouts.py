"""Layout detection, and behaviour that all readers share."""

import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from modelpack_reid.data.classes import list_classes, select_classes
from modelpack_reid.data.datasets import merge_datasets, open_dataset
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.errors import UserError
from tests.data.readers.annotation_examples import BOX, VOC_OBJECT, YOLO_BOX, get_labelled_boxes, make_coco_json

COCO_JSON = make_coco_json({}, {"bbox": [50, 0, 20, 30], "iscrowd": 1})
VOC_XML_WITH_DIFFICULT_OBJECT = f"""<annotation><filename>stale.jpg</filename>
<size><width>100</width><height>50</height></size>{VOC_OBJECT}
<object><name>person</name><difficult>1</difficult>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></object></annotation>"""


def make_yolo_layout(image_directory, label_directory, other_texts):
    """Return the image names and the texts of a YOLO dataset. `{}` in a directory stands for the split."""
    splits = ("train", "valid")
    image_names = [f"{image_directory.format(split)}/a.jpg" for split in splits]
    label_texts = {f"{label_directory.format(split)}/a.txt": f"1 {YOLO_BOX}\n" for split in splits}
    return image_names, label_texts | other_texts


FRAME_LAYOUTS = {
    "darknet": make_yolo_layout(
        "pictures/{}",
        "notes/{}",
        {
            "dataset.yaml": "type: darknet\nclasses: [car, person]\n"
            "train: {images: pictures/train, annotations: notes/train}\n"
            "validation: {images: pictures/valid, annotations: notes/valid}"
        },
    ),
    "ultralytics": make_yolo_layout(
        "images/{}",
        "labels/{}",
        {"data.yaml": "path: /other/set\ntrain: images/train\nval: [images/valid]\ntest:\nnames: {1: person, 0: no}"},
    ),
    "roboflow": make_yolo_layout(
        "{}/images",
        "{}/labels",
        {"data.yaml": "\ufefftrain: ../train/images\r\nval: ../valid/images\r\nnc: 2\r\nnames: ['car', 'person']"},
    ),
    "list files": make_yolo_layout(
        "images/{}",
        "labels/{}",
        {
            "data.yaml": "train: train.txt\nval: val.txt\nnames: [car, person]",
            "train.txt": "./images/train/a.jpg\n\n",
            "val.txt": "C:\\set\\images\\valid\\a.jpg",
        },
    ),
    "no yaml": make_yolo_layout("images/{}", "labels/{}", {"classes.txt": "car\nperson\n"}),
    "coco": (
        ["train2017/a.jpg", "val2017/a.jpg"],
        {
            "annotations/instances_train2017.json": COCO_JSON,
            "annotations/instances_val2017.json": COCO_JSON,
            "annotations/captions_val2017.json": COCO_JSON,
        },
    ),
    "roboflow coco": (
        ["train/a.jpg", "valid/a.jpg"],
        {"train/_a.coco.json": COCO_JSON, "valid/_a.coco.json": COCO_JSON},
    ),
    "voc": (
        ["JPEGImages/a.jpg", "JPEGImages/b.jpg"],
        {
            "Annotations/a.xml": VOC_XML_WITH_DIFFICULT_OBJECT,
            "Annotations/b.xml": VOC_XML_WITH_DIFFICULT_OBJECT,
            "ImageSets/Main/train.txt": "a\r\n",
            "ImageSets/Main/val.txt": "b\n",
        },
    ),
}
"""Image names and texts by layout. Each has a person at `BOX` in one training and one validation frame."""


@pytest.fixture
def write_layout(write_dataset):
    def write(layout, directory=""):
        image_names, texts = FRAME_LAYOUTS[layout]
        return write_dataset(*image_names, texts=texts, directory=directory)

    return write


@pytest.mark.parametrize("layout", FRAME_LAYOUTS)
@pytest.mark.parametrize("is_zipped", [False, True])
def test_frame_layouts_give_the_same_splits_and_boxes(tmp_path, write_layout, layout, is_zipped):
    root = write_layout(layout, "outer/set")
    path = shutil.make_archive(tmp_path / "set", "zip", root.parent) if is_zipped else root

    frames = open_dataset(str(path))

    assert [frame.split for frame in frames] == ["train", "validation"]
    assert [get_labelled_boxes(frame) for frame in frames] == [[("person", BOX)]] * 2


def test_yaml_file_is_accepted_as_dataset(write_layout):
    assert len(open_dataset(str(write_layout("roboflow") / "data.yaml"))) == 2


def test_coco_file_is_accepted_as_dataset_and_crowds_are_ignore_regions(write_layout):
    [frame] = open_dataset(str(write_layout("coco") / "annotations/instances_val2017.json"))

    assert frame.labelled_classes == ("person",)
    assert len(frame.annotations) == 1
    assert [region.box for region in frame.ignore_regions] == [(50, 0, 70, 30)]


# Each example overwrites the files of the previous one, so they can share a directory.
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    boxes=st.lists(
        st.tuples(st.integers(0, 49), st.integers(0, 24), st.integers(1, 50), st.integers(1, 25)),
        min_size=1,
        unique=True,
    ),
    delimiter=st.sampled_from([" ", "\t", ",", ";", ", "]),
    line_ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_boxes_round_trip_through_darknet_coco_and_mot(write_dataset, boxes, delimiter, line_ending):
    def format_rows(rows):
        return line_ending.join(delimiter.join(map(str, row)) for row in rows)

    darknet_rows = []
    mot_rows = []
    expected_boxes = []
    for track_id, (left, top, width, height) in enumerate(boxes):
        darknet_rows.append((0, (left + width / 2) / 100, (top + height / 2) / 50, width / 100, height / 50))
        mot_rows.append((1, track_id, left + 1, top + 1, width, height))
        expected_boxes.append((left, top, left + width, top + height))
    coco_json = make_coco_json(*({"bbox": box} for box in boxes))

    roots = [
        write_dataset("a.jpg", texts={"a.txt": format_rows(darknet_rows)}, directory="Zoë 街/darknet"),
        write_dataset("a.jpg", texts={"a.json": coco_json}, directory="Zoë 街/coco"),
        write_dataset("img1/1.jpg", texts={"gt/gt.txt": format_rows(mot_rows)}, directory="Zoë 街/mot"),
    ]
    for root in roots:
        [frame] = open_dataset(str(root))
        np.testing.assert_allclose([annotation.box for annotation in frame.annotations], expected_boxes, atol=1e-9)


def test_classes_merge_by_name_and_can_be_selected(write_layout):
    yolo_root = write_layout("no yaml", "yolo")
    (yolo_root / "classes.txt").write_text("car\nPerson")
    yolo_frames = open_dataset(str(yolo_root))
    voc_frames = open_dataset(str(write_layout("voc", "voc")))

    assert list_classes(merge_datasets(select_classes([yolo_frames, voc_frames], []))) == ("car", "Person")

    yolo_car_frames, voc_car_frames = select_classes([yolo_frames, voc_frames], ["car"])
    assert [(frame.labelled_classes, frame.annotations) for frame in yolo_car_frames] == [(("car",), ())] * 2
    assert not voc_car_frames

    with pytest.raises(UserError, match=r"--classes=dog.* car"):
        select_classes([yolo_frames], ["car,dog"])


def test_merged_datasets_share_no_identity(write_dataset):
    samples = read_samples(write_dataset("1/a.jpg", "2/b.jpg"))

    assert len({sample.identity for sample in merge_datasets([samples, samples])}) == 4


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("absent", "does not exist"), (".", "no known layout"), ("truncated.zip", "not a valid zip")],
)
def test_missing_empty_or_corrupt_dataset_is_rejected(tmp_path, name, expected_message):
    (tmp_path / "truncated.zip").write_bytes(b"PK\x03\x04")

    with pytest.raises(UserError, match=expected_message):
        read_samples(tmp_path / name)


def test_unicode_forms_of_one_name_are_one_identity(write_dataset):
    nfc_name = unicodedata.normalize("NFC", "Zoë")
    nfd_name = unicodedata.normalize("NFD", "Zoë")

    # A name with one form keeps it, because the data fingerprint of a stored run depends on it.
    root = write_dataset(f"cam1/{nfd_name}/a.jpg", "cam1/bob/a.jpg", "cam2/bob/a.jpg")
    assert {sample.identity for sample in read_samples(root)} == {nfd_name, "bob"}

    write_dataset(f"cam2/{nfc_name}/b.jpg")
    assert {sample.identity for sample in read_samples(root)} == {nfc_name, "bob"}

    manifest = f"path,identity\ncam1/{nfc_name}/a.jpg,{nfc_name}\ncam2/{nfd_name}/b.jpg,{nfd_name}"
    write_dataset(texts={"list.csv": manifest})
    assert [sample.identity for sample in open_dataset(str(root / "list.csv"))] == [nfc_name, nfc_name]
