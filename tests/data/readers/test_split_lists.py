"""Split lists, including those of MSMT17."""

from pathlib import Path

import pytest

from modelpack_reid.data.datasets import open_dataset
from modelpack_reid.data.tasks import resolve_directory_labels, resolve_task
from tests.data.readers.crop_labels import read_sorted_labels

MORNING_IMAGE = "0000/0000_000_01_0303morning_0015_0.jpg"
NOON_IMAGE = "0000/0000_001_14_0303noon_0016_1.jpg"
MSMT17_LISTS = {
    "list_train.txt": f"{MORNING_IMAGE} 0\n",
    "list_val.txt": f"{NOON_IMAGE} 0\n",
    "list_query.txt": f"{MORNING_IMAGE} 0\n",
    "list_gallery.txt": f"{NOON_IMAGE} 0\n",
}
MSMT17_DIRECTORIES = pytest.mark.parametrize(
    "directories", [("train", "test"), ("mask_train_v2", "mask_test_v2")], ids=["V1", "V2"]
)


def list_msmt17_images(directories):
    return [f"{directory}/{name}" for directory in directories for name in (MORNING_IMAGE, NOON_IMAGE)]


@MSMT17_DIRECTORIES
def test_msmt17_lists_give_splits_cameras_and_disjoint_identities(write_dataset, directories):
    root = write_dataset(*list_msmt17_images(directories), texts=MSMT17_LISTS)
    _, test_directory = directories

    assert read_sorted_labels(root) == [
        ("0", "1", "train"),
        ("0", "14", "train"),
        ("test/0", "1", "query"),
        ("test/0", "14", "gallery"),
    ]
    samples = open_dataset(str(root))
    assert [Path(sample.image_source.path).parents[1].name for sample in samples if sample.role] == [test_directory] * 2
    assert resolve_task(resolve_directory_labels(samples, "auto"), "auto") == "reid"


@MSMT17_DIRECTORIES
def test_msmt17_without_lists_has_disjoint_identities(write_dataset, directories):
    labels = read_sorted_labels(write_dataset(*list_msmt17_images(directories)))

    assert {(identity, split) for identity, _, split in labels} == {("0", "train"), ("test/0", "test")}


def test_lists_label_one_directory_of_images(write_dataset):
    lists = {"train.txt": "im/a.jpg 5 1\nim/b b.jpg 6 2", "query.txt": "im/c.jpg 7 1", "gallery.txt": "im/d.jpg 7 2"}
    root = write_dataset("im/a.jpg", "im/b b.jpg", "im/c.jpg", "im/d.jpg", texts=lists)

    assert read_sorted_labels(root) == [
        ("5", "1", "train"),
        ("6", "2", "train"),
        ("7", "1", "query"),
        ("7", "2", "gallery"),
    ]


@pytest.mark.parametrize("label_column", ["", " 0"])
def test_lists_split_identity_directories(write_dataset, label_column):
    lists = {"train.txt": f"ann/1.jpg{label_column}", "val.txt": f"bob/1.jpg{label_column}"}
    root = write_dataset("ann/1.jpg", "bob/1.jpg", texts=lists)

    assert read_sorted_labels(root) == [("ann", None, "train"), ("bob", None, "validation")]
