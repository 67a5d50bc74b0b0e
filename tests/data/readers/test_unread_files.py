"""Reporting of the files that a reader does not use."""

import json
from pathlib import Path

import pytest

from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.data.readers.tree import UNSUPPORTED_IMAGES
from modelpack_reid.data.readers.unread_files import UNREAD_ANNOTATIONS, UNSUPPORTED_FILES, UNUSED_IMAGES
from modelpack_reid.errors import UserError

IMAGE_NAMES = ("ann/a1.jpg", "ann/a2.jpg", "bob/b1.jpg", "bob/b2.jpg")


@pytest.mark.parametrize(
    "texts",
    [
        {"people.json": json.dumps(dict.fromkeys(IMAGE_NAMES, 1))},
        {"meta/boxes.csv": "\n".join(f"{name},1,2,3,4" for name in IMAGE_NAMES)},
        {name.replace(".jpg", ".json"): '{"shapes": []}' for name in IMAGE_NAMES},
        {"train.txt": "\n".join(f"{name} 1,2,3,4,0" for name in IMAGE_NAMES)},
        {"annotations.odgt": IMAGE_NAMES[0]},
        {"ann/gt.txt": "1,1,10,20,30,40,1,1,1"},
        {"ann/a1.json": '{"shapes": []}'},
        {"labels.mat": b"MATLAB"},
    ],
)
def test_unread_annotations_block_the_directory_fallback(write_dataset, texts):
    root = write_dataset(*IMAGE_NAMES, texts=texts)
    first_annotation_name = next(iter(texts))

    with pytest.raises(UserError, match=f"no supported format: {first_annotation_name}"):
        read_samples(root)
    assert len(read_samples(root, name_patterns=["(?P<identity>[^/]+)/[^/]+$"])) == 4


def test_unread_split_file_blocks_the_file_name_fallback(write_dataset):
    root = write_dataset("0001_c1s1_0.jpg", texts={"split.csv": "file,split\n0001_c1s1_0.jpg,test"})

    with pytest.raises(UserError, match=r"no supported format: split\.csv"):
        read_samples(root)


@pytest.mark.parametrize(
    "content",
    [
        "date;note\n1.2.;Zoë was late".encode("cp1252"),
        "todo\tdone\nrelabel\tno".encode("utf-16"),
        b"id,file,comment\n1,ann/a1.jpg,blurry",
        b"person,file\nJo,consent.pdf\nAl,consent2.pdf\nMo,consent3.pdf",
        bytes(range(256)),
    ],
    ids=["Windows-1252", "UTF-16", "one image", "other files", "binary"],
)
def test_unrelated_table_is_logged_and_does_not_block_reading(write_dataset, caplog, content):
    samples = read_samples(write_dataset(*IMAGE_NAMES, texts={"notes.csv": content}))

    assert [sample.identity for sample in samples] == ["ann", "ann", "bob", "bob"]
    assert "notes.csv" in caplog.text


def test_every_unread_file_except_documentation_is_reported(write_dataset):
    texts = {
        "data.yaml": "train: images\nnames: [person]",
        "labels/a.txt": "0 0.5 0.5 0.2 0.2",
        "labels/orphan.txt": "0 0.5 0.5 0.2 0.2",
        "more.json": '{"a.jpg": []}',
        "images/b.jxl": "",
        "images/clip.mp4": "",
        "README.md": "",
    }
    log = FindingLog()

    read_samples(write_dataset("images/a.jpg", "spare/c.jpg", texts=texts), log)

    assert sorted((Path(finding.file).name, finding.kind) for finding in log.findings) == [
        ("b.jxl", UNSUPPORTED_IMAGES),
        ("c.jpg", UNUSED_IMAGES),
        ("clip.mp4", UNSUPPORTED_FILES),
        ("more.json", UNREAD_ANNOTATIONS),
        ("orphan.txt", UNREAD_ANNOTATIONS),
    ]
