"""CSV manifests of paths and identities."""

import pytest

from modelpack_reid.data.datasets import open_dataset
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.errors import UserError
from tests.data.readers.crop_labels import get_labels_by_file_name


@pytest.mark.parametrize(
    "text",
    [
        "path,identity,camera,split\nim/a.jpg,007,1,train\nim/b.jpg,Zoë,2,query\n",
        "\ufeffPath;Identity;Camera;Split\r\nim\\a.jpg;007;1.0;Train\r\n;;;\r\nim\\b.jpg;Zoë;2;QUERY",
        'People\n\nid\tsplit\tPerson ID\tcam\tfile name\n2\tquery\tZoë\t2\t"im/b.jpg"\n1\ttrain\t007\t1\tim/a.jpg\n',
        "sep=,\npath, identity, camera, split,\nim/a.jpg, 007 , 1, train,\n" + "im/b.jpg,Zoë,2,query\n" * 2,
    ],
    ids=["plain", "Excel", "title and aliases", "padding and duplicates"],
)
def test_csv_dialects_give_the_same_labels(write_dataset, text):
    root = write_dataset("im/a.jpg", "im/b.jpg", texts={"list.csv": text})
    expected_labels = {"a.jpg": ("007", "1", "train", None), "b.jpg": ("Zoë", "2", "test", "query")}

    assert get_labels_by_file_name(open_dataset(str(root / "list.csv"))) == expected_labels
    assert get_labels_by_file_name(read_samples(root)) == expected_labels


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a.jpg,1\n", "no header"),
        ("path,identity\na.jpg,\n", "line 2: the identity is empty"),
        ("path,identity,split\na.jpg,1,trian\n", "line 2: the split is 'trian'"),
        ("path,identity\na.jpg,1\na.jpg,2\n", "line 3: a.jpg is listed above"),
        ("path,identity\na.jpg,Jo\nb.jpg,jo\n", "line 3: identity 'jo' differs from the earlier 'Jo'"),
        ("path,identity\na.jpg,Doe, Jo\n", "line 2 has more cells"),
    ],
)
def test_invalid_manifest_error_gives_line_and_cause(write_dataset, text, expected_message):
    root = write_dataset(texts={"list.csv": text})

    with pytest.raises(UserError, match=expected_message):
        read_samples(root / "list.csv")


def test_directory_whose_table_has_no_path_column_is_rejected(write_dataset):
    root = write_dataset("a.jpg", texts={"list.csv": "photograph,identity\na.jpg,1\n"})

    with pytest.raises(UserError, match=r"list\.csv has no header with the columns path,identity"):
        read_samples(root)


def test_edited_label_is_read_and_dataset_is_not_modified(write_dataset):
    root = write_dataset("a.jpg")

    for identity in ("1", "2"):
        (root / "list.csv").write_text(f"path,identity\na.jpg,{identity}\n")
        assert open_dataset(str(root))[0].identity == identity

    assert {path.name for path in root.iterdir()} == {"a.jpg", "list.csv"}


def test_manifest_is_found_below_a_readme(write_dataset):
    root = write_dataset("set/day1/a.jpg", texts={"README.md": "", "set/list.csv": "path,identity\nday1/a.jpg,ann"})

    assert [sample.identity for sample in read_samples(root)] == ["ann"]


def test_manifest_file_names_give_splits(write_dataset):
    texts = {"train.csv": "path,identity\na.jpg,1", "query.csv": "path,identity\nb.jpg,2"}

    samples = read_samples(write_dataset("a.jpg", "b.jpg", texts=texts))

    assert [(sample.split, sample.role) for sample in samples] == [("train", None), ("test", "query")]


def test_other_outputs_of_clean_and_synthesize_are_not_reported(write_dataset, caplog):
    texts = dict.fromkeys(("summary.json", "review/decisions.csv", "checkpoints/last.safetensors"), "")
    texts["dataset.csv"] = "path,identity\nimages/a.jpg,1"

    read_samples(write_dataset("images/a.jpg", "samples/step-000100.jpg", texts=texts))

    [message] = caplog.messages
    assert "read as a CSV" in message
