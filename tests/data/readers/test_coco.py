"""COCO JSON."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from modelpack_reid.data.datasets import open_dataset
from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.readers.coco import CROWD_ANNOTATIONS
from modelpack_reid.data.readers.layouts import read_samples
from tests.data.readers.annotation_examples import COCO_MASK, make_coco_json


@pytest.mark.parametrize(
    ("single_object", "expected_box_count", "expected_findings"),
    [
        ({"attributes": {"occluded": False}}, 2, []),
        ({"segmentation": [[1, 2, 3, 4, 5, 6]]}, 1, []),
        ({}, 1, [CROWD_ANNOTATIONS]),
    ],
    ids=["CVAT", "COCO", "unknown"],
)
def test_iscrowd_masks_are_objects_only_in_cvat_exports(
    write_dataset, single_object, expected_box_count, expected_findings
):
    root = write_dataset("a.jpg", texts={"instances.json": make_coco_json(single_object, COCO_MASK)})
    log = FindingLog()

    [frame] = read_samples(root, log)

    assert len(frame.annotations) == expected_box_count
    assert [finding.kind for finding in log.findings] == expected_findings


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_in_stored_coordinates_follow_exif_orientation(tmp_path, orientation):
    image = Image.new("RGB", (100, 50))
    image.paste((255, 255, 255), (10, 5, 30, 35))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / "a.jpg", "PNG", exif=exif)
    (tmp_path / "a.json").write_text(make_coco_json({"bbox": [10, 5, 20, 30]}))

    [frame] = open_dataset(str(tmp_path))

    rows, columns = np.nonzero(frame.image_source.load_image()[..., 0])
    assert frame.annotations[0].box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
