"""The export formats of CVAT and Label Studio."""

import csv
import io
import json
import shutil

import pytest

from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.data.verification import verify_samples
from tests.data.readers.annotation_examples import (
    BOX,
    COCO_MASK,
    VOC_XML,
    YOLO_BOX,
    get_labelled_boxes,
    make_coco_json,
)

YOLO_ROW = f"0 {YOLO_BOX}"
CVAT_BOX = 'xtl="10" ytl="10" xbr="30" ybr="40"'
DATUMARO_CONTENT = {
    "categories": {"label": {"labels": [{"name": "person"}]}},
    "items": [
        {
            "id": "a",
            "image": {"path": "a.jpg"},
            "annotations": [{"type": "bbox", "label_id": 0, "bbox": [10, 10, 20, 30]}],
        }
    ],
}

UPLOAD_PATH = "/data/upload/3/0a1b2c3d-a.jpg"
ORIGINAL_SIZE = {"original_width": 100, "original_height": 50}
RECTANGLE = {"x": 10, "y": 20, "width": 20, "height": 60, "rotation": 0, "rectanglelabels": ["person"]}
ROTATED_RECTANGLE = RECTANGLE | {"x": 30, "y": 20, "width": 30, "height": 40, "rotation": 90}
FLAT_TASK = {"annotation_id": 1, "annotator": 1, "id": 1, "image": UPLOAD_PATH, "label": [RECTANGLE | ORIGINAL_SIZE]}


def make_cvat_files(shape_xml):
    image_xml = f'<image name="a.jpg" width="100" height="50">{shape_xml}</image>'
    return {"annotations.xml": f"<annotations>{image_xml}</annotations>"}


def make_label_studio_files(region, image_path=UPLOAD_PATH):
    result = {"id": "x", "value": region, **ORIGINAL_SIZE}
    task = {"id": 1, "data": {"image": image_path}, "annotations": [{"result": [result]}]}
    return {"project-3.json": json.dumps([task])}


def make_label_studio_csv(task):
    cells = [json.dumps(value) if isinstance(value, list) else value for value in task.values()]
    buffer = io.StringIO()
    csv.writer(buffer).writerows([task.keys(), cells])
    return buffer.getvalue()


EXPORTS = {
    "CVAT box": ("images/a.jpg", make_cvat_files(f'<box label="person" {CVAT_BOX}/>')),
    "CVAT rotated box": (
        "images/a.jpg",
        make_cvat_files('<box label="person" xtl="5" ytl="15" xbr="35" ybr="35" rotation="90"/>'),
    ),
    "CVAT polygon": ("images/a.jpg", make_cvat_files('<polygon label="person" points="10,10;30,20;20,40"/>')),
    "CVAT mask": ("images/a.jpg", make_cvat_files('<mask label="person" left="10" top="10" width="20" height="30"/>')),
    "CVAT ellipse": ("images/a.jpg", make_cvat_files('<ellipse label="person" cx="20" cy="25" rx="10" ry="15"/>')),
    "CVAT COCO mask": ("images/default/a.jpg", {"annotations/instances_default.json": make_coco_json(COCO_MASK)}),
    "CVAT COCO keypoints": ("images/default/a.jpg", {"annotations/person_keypoints_default.json": make_coco_json({})}),
    "CVAT Datumaro": ("images/default/a.jpg", {"annotations/default.json": json.dumps(DATUMARO_CONTENT)}),
    "CVAT VOC": (
        "JPEGImages/x/a.jpg",
        {"Annotations/x/a.xml": VOC_XML, "ImageSets/Main/Train.txt": "x/a", "labelmap.txt": "person:1,2,3::"},
    ),
    "CVAT YOLO 1.1": (
        "obj_train_data/a.jpg",
        {
            "obj_train_data/a.txt": YOLO_ROW,
            "obj.names": "person",
            "obj.data": "classes = 1",
            "train.txt": "data/obj_train_data/a.jpg",
        },
    ),
    "CVAT Ultralytics": (
        "images/train/a.jpg",
        {
            "labels/train/a.txt": YOLO_ROW,
            "train.txt": "data/images/train/a.jpg",
            "data.yaml": "names: {0: person}\npath: .\ntrain: train.txt",
        },
    ),
    "Label Studio JSON": ("images/a.jpg", make_label_studio_files(RECTANGLE)),
    "Label Studio rotated": ("images/a.jpg", make_label_studio_files(ROTATED_RECTANGLE)),
    "Label Studio local file": (
        "my images/a.jpg",
        make_label_studio_files(RECTANGLE, image_path="/data/local-files/?d=my%20images/a.jpg"),
    ),
    "Label Studio JSON-MIN": ("0a1b2c3d-a.jpg", {"project-3.json": json.dumps([FLAT_TASK])}),
    "Label Studio CSV": ("images/a.jpg", {"project-3.csv": make_label_studio_csv(FLAT_TASK)}),
    "Label Studio COCO": (
        "images/0a1b2c3d-a.jpg",
        {"result.json": make_coco_json({}, file_name=f"../../label-studio/media{UPLOAD_PATH}")},
    ),
    "Label Studio YOLO": (
        "images/a.jpg",
        {"labels/a.txt": YOLO_ROW, "classes.txt": "person", "notes.json": '{"categories": []}'},
    ),
    "COCO from Windows": (
        "val/a.jpg",
        {"annotations/val.json": make_coco_json({}, file_name="C:\\Users\\jo\\a.jpg").encode("utf-16")},
    ),
}
"""The image name and the texts of each export. Each has one person at `BOX`."""


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("is_zipped", [False, True])
def test_exports_give_the_same_box_and_no_finding(tmp_path, write_dataset, export, is_zipped):
    image_name, texts = EXPORTS[export]
    root = write_dataset(image_name, texts=texts, directory="outer/test set")
    path = shutil.make_archive(tmp_path / "export", "zip", root.parent) if is_zipped else root
    log = FindingLog()

    [frame] = verify_samples(read_samples(path, log))

    assert get_labelled_boxes(frame) == [("person", BOX)]
    assert not log.findings


def test_cvat_tracks_are_identities_and_shapes_without_box_are_reported(write_dataset):
    xml = f"""<annotations>
        <track id="4" label="person">
            <box frame="0" outside="0" {CVAT_BOX}/>
            <box frame="1" outside="0" {CVAT_BOX}/>
            <box frame="2" outside="1" {CVAT_BOX}/>
        </track>
        <track id="5" label="door"><points frame="0"/></track>
    </annotations>"""
    root = write_dataset(*(f"images/frame_{index:06}.PNG" for index in range(3)), texts={"annotations.xml": xml})
    log = FindingLog()

    frames = read_samples(root, log)

    tracks = [[(annotation.identity, annotation.box) for annotation in frame.annotations] for frame in frames]
    assert tracks == [[("sequence/4", BOX)], [("sequence/4", BOX)], []]
    assert [finding.file for finding in log.findings] == [f"{root}/annotations.xml, points in frame 0"]


def test_label_studio_choices_are_identities_and_unannotated_tasks_are_reported(write_dataset):
    choice_result = {"id": "x", "type": "choices", "value": {"choices": ["ann"]}, **ORIGINAL_SIZE}
    tasks = [
        {"data": {"image": "a.jpg"}, "annotations": [{"result": [choice_result]}]},
        {"data": {"image": "b.jpg"}, "annotations": []},
    ]
    root = write_dataset("a.jpg", "b.jpg", texts={"export.json": json.dumps(tasks)})
    log = FindingLog()

    samples = read_samples(root, log)

    assert [sample.identity for sample in samples] == ["ann"]
    assert [finding.file for finding in log.findings] == [str(root / "b.jpg")]
