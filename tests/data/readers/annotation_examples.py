"""One box in each annotation format, for the 100x50 images of `write_dataset`."""

import json

import pytest

from modelpack_reid.data.datasets import open_dataset

BOX = (10, 10, 30, 40)
"""xyxy, in pixels."""
YOLO_BOX = "0.2 0.5 0.2 0.6"
MOT_BOX = "11,11,20,30"
VOC_OBJECT = (
    "<object><name>person</name><bndbox><xmin>11</xmin><ymin>11</ymin><xmax>30</xmax><ymax>40</ymax></bndbox></object>"
)
VOC_XML = f"<annotation>{VOC_OBJECT}</annotation>"
COCO_MASK = {"iscrowd": 1, "segmentation": {"counts": [5000], "size": [50, 100]}}


def make_coco_json(*annotation_overrides, file_name="a.jpg"):
    """Return a COCO file with one image, and a person at `BOX` updated by each of `annotation_overrides`."""
    default_annotation = {"image_id": 0, "category_id": 0, "bbox": [10, 10, 20, 30]}
    return json.dumps(
        {
            "images": [{"id": 0, "file_name": file_name, "width": 100, "height": 50}],
            # Roboflow lists the supercategory as a category.
            "categories": [{"id": 0, "name": "person", "supercategory": "all"}, {"id": 9, "name": "all"}],
            "annotations": [default_annotation | overrides for overrides in annotation_overrides],
        }
    )


def get_labelled_boxes(frame):
    """Return the class and the approximate box of each annotation of a verified frame."""
    return [(annotation.label, pytest.approx(annotation.box)) for annotation in frame.annotations]


def read_labelled_boxes(path):
    """Return `get_labelled_boxes` for each frame of a dataset."""
    return [get_labelled_boxes(frame) for frame in open_dataset(str(path))]
