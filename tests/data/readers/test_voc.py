"""Pascal VOC."""

import pytest

from modelpack_reid.data.datasets import open_dataset
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.errors import UserError
from tests.data.readers.annotation_examples import VOC_OBJECT, VOC_XML


def test_split_lists_apply_to_their_own_directory(tmp_path, write_dataset):
    lists_by_year = {"VOC2007": {"trainval": "a", "test": "b"}, "VOC2012": {"train": "b", "val": "a"}}
    for year, lists in lists_by_year.items():
        texts = {f"ImageSets/Main/{list_name}.txt": stem for list_name, stem in lists.items()}
        texts |= {"Annotations/a.xml": VOC_XML, "Annotations/b.xml": VOC_XML}
        write_dataset("JPEGImages/a.jpg", "JPEGImages/b.jpg", texts=texts, directory=year)

    frames = read_samples(tmp_path)

    assert [(frame.image_source.path.removeprefix(f"{tmp_path}/"), frame.split) for frame in frames] == [
        ("VOC2007/JPEGImages/a.jpg", "train"),
        ("VOC2007/JPEGImages/b.jpg", "test"),
        ("VOC2012/JPEGImages/a.jpg", "validation"),
        ("VOC2012/JPEGImages/b.jpg", "train"),
    ]


def test_labels_for_another_image_size_are_rejected(write_dataset):
    xml = f"<annotation><size><width>200</width><height>50</height></size>{VOC_OBJECT}</annotation>"
    root = write_dataset("a.jpg", texts={"a.xml": xml})

    with pytest.raises(UserError, match="labels are for 200 by 50"):
        open_dataset(str(root))
