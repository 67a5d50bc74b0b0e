"""Market-1501, and the datasets that use its naming scheme."""

import shutil
from pathlib import Path

import pytest

from modelpack_reid.data.datasets import open_dataset
from tests.data.readers.crop_labels import get_labels_by_file_name, read_sorted_labels


@pytest.mark.parametrize("is_zipped", [False, True])
def test_market1501_download_gives_labels_without_junk_or_system_files(tmp_path, write_dataset, is_zipped):
    write_dataset(
        "bounding_box_train/0001_c12s1_0.jpg",
        "bounding_box_train/12345_c2_f1.jpg.jpg",
        "bounding_box_train/Thumbs.db",
        "bounding_box_test/-1_c1s1_0.jpg",
        "bounding_box_test/0000_c1s1_0.jpg",
        "bounding_box_test/0007_c3s1_0.JPG",
        "query/0007_c1s1_0.jpg",
        "query/._0007_c1s1_0.jpg",
        "gt_bbox/0007_c5s1_0.jpg",
        directory="set/Market-1501-v15.09.15",
    )
    root = write_dataset("__MACOSX/query/0007_c1s1_9.jpg", directory="set")
    path = shutil.make_archive(tmp_path / "set", "zip", root) if is_zipped else root

    assert get_labels_by_file_name(open_dataset(str(path))) == {
        "0001_c12s1_0.jpg": ("1", "12", "train", None),
        "12345_c2_f1.jpg.jpg": ("12345", "2", "train", None),
        "0000_c1s1_0.jpg": (None, "1", "test", "gallery"),
        "0007_c3s1_0.JPG": ("7", "3", "test", "gallery"),
        "0007_c1s1_0.jpg": ("7", "1", "test", "query"),
    }


@pytest.mark.parametrize(
    ("directories", "name_format", "metadata_names"),
    [
        (["detected/bounding_box_train", "detected/query", "detected/bounding_box_test"], "{:04}_c{}_1.png", ()),
        (["bounding_box_train", "query", "bounding_box_test"], "{:04}_c{}_f0046182.jpg", ("LICENSE_DukeMTMC.txt",)),
        (["train/0001/0001", "query/0002/0002", "gallery/0002/0003"], "{:04}_C{}_F0001_X1.jpg", ()),
        (["train/0001", "query", "gallery"], "{:04}_c{}s1_0.jpg", ()),
        (["image_train", "image_query", "image_test"], "{:04}_c00{}_0001_0.jpg", ("name_test.txt", "train_label.xml")),
    ],
    ids=["CUHK03-NP", "DukeMTMC-reID", "DukeMTMC-VideoReID", "partly nested", "VeRi"],
)
def test_datasets_with_market_names_give_the_same_labels(write_dataset, directories, name_format, metadata_names):
    train_directory, query_directory, gallery_directory = directories
    gallery_name = f"{gallery_directory}/{name_format.format(2, 2)}"
    image_names = [
        f"{train_directory}/{name_format.format(1, 1)}",
        f"{query_directory}/{name_format.format(2, 1)}",
        gallery_name,
    ]
    labeled_names = [name.replace("detected", "labeled") for name in image_names if "detected" in name]
    root = write_dataset(*image_names, *labeled_names, texts=dict.fromkeys(metadata_names, Path(gallery_name).name))

    assert read_sorted_labels(root) == [("1", "1", "train"), ("2", "1", "query"), ("2", "2", "gallery")]
