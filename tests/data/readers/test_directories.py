"""Datasets with one directory per identity, class or camera."""

import pytest

from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.errors import UserError
from tests.data.readers.crop_labels import get_labels_by_file_name, read_sorted_labels


def test_directory_names_are_identities_verbatim(write_dataset):
    identities = ["7", "122", "0", "0000", "-1", "Zoë", "Val"]
    root = write_dataset(*(f"{identity}/{identity}.jpg" for identity in identities), "7/.DS_Store")

    labels = get_labels_by_file_name(read_samples(root))

    assert labels == {f"{identity}.jpg": (identity, None, None, None) for identity in identities}


@pytest.mark.parametrize(
    ("name_format", "camera"),
    [
        ("{split}/{identity}/cam2/x{index}.png", "cam2"),
        ("{split}/cam2/{identity}/x{index}.png", "cam2"),
        ("all/{split}/{identity}/a_cam2_x{index}.png", "2"),
    ],
)
def test_paths_give_splits_and_cameras(write_dataset, name_format, camera):
    identities_by_split = {"Train": "ann", "valid": "bob", "query": "cy", "test": "cy"}
    image_names = [
        name_format.format(split=split, identity=identity, index=index)
        for index, (split, identity) in enumerate(identities_by_split.items())
    ]

    labels = get_labels_by_file_name(read_samples(write_dataset(*image_names)))

    assert [labels[file_name] for file_name in sorted(labels)] == [
        ("ann", camera, "train", None),
        ("bob", camera, "validation", None),
        ("cy", camera, "test", "query"),
        ("cy", camera, "test", "gallery"),
    ]


def test_two_directory_levels_without_camera_names_are_rejected(write_dataset):
    with pytest.raises(UserError, match="which directory of door/ann/ is the identity"):
        read_samples(write_dataset("door/ann/a.jpg", "hall/bob/b.jpg"))


@pytest.mark.parametrize("parent", ["", "reid/"])
@pytest.mark.parametrize(("name_format", "identity"), [("ann/a_c{}_0.jpg", "ann"), ("0007_c{}s1_0.jpg", "7")])
def test_nested_splits_are_found_next_to_unrelated_directories(write_dataset, parent, name_format, identity):
    unrelated_names = ["plots/0.jpg", "plots/1.jpg", "raw/monday/0.jpg", "raw/monday/1.jpg"]
    query_name = f"{parent}val/query/{name_format.format(1)}"
    gallery_name = f"{parent}val/gallery/{name_format.format(2)}"
    root = write_dataset(query_name, gallery_name, *unrelated_names)
    log = FindingLog()

    samples = read_samples(root, log)

    assert [(sample.identity, sample.split, sample.role) for sample in samples] == [
        (identity, "validation", "gallery"),
        (identity, "validation", "query"),
    ]
    assert [finding.file for finding in log.findings] == [str(root / name) for name in unrelated_names]


def test_camera_directories_take_identity_from_file_name(write_dataset):
    root = write_dataset("cam_a/001_0.bmp", "cam_a/002_45.bmp", "cam_b/001_90.bmp", "cam_b/002_90.bmp")

    assert read_sorted_labels(root) == [("1", "cam_a", ""), ("1", "cam_b", ""), ("2", "cam_a", ""), ("2", "cam_b", "")]


@pytest.mark.parametrize(
    "image_names",
    [
        [f"part{index // 3}/{index + 1:04}_c1s1_{index}.jpg" for index in range(6)],
        ["cam_a/frame1.jpg", "cam_b/frame1.jpg"],
        [f"{camera}/{index:03}_{angle}.jpg" for camera, angle in (("door", 0), ("hall", 90)) for index in range(6)],
    ],
    ids=["Market-1501 names", "unnumbered names", "unnamed cameras"],
)
def test_directories_that_may_be_cameras_are_rejected(write_dataset, image_names):
    with pytest.raises(UserError, match=r"may be cameras.*--name-pattern"):
        read_samples(write_dataset(*image_names))
