"""Labels from `--name-pattern`."""

from pathlib import Path

import pytest

from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.errors import UserError
from tests.data.readers.crop_labels import read_sorted_labels


@pytest.fixture
def dataset_root(write_dataset):
    return write_dataset("all/train/door-P07.jpg", "all/test/hall-P08.jpg")


@pytest.mark.parametrize(
    "pattern", [r"^(?P<camera>[^/]+)-P(?P<identity>\d+)", r"(?P<split>\w+)/(?P<camera>\w+)-P(?P<identity>\d+)"]
)
def test_name_pattern_matches_file_name_or_path(dataset_root, pattern):
    assert read_sorted_labels(dataset_root, pattern) == [("07", "door", "train"), ("08", "hall", "test")]


def test_unmatched_images_are_reported(dataset_root):
    log = FindingLog()

    read_samples(dataset_root, log, [r"door-P(?P<identity>\d+)"])

    assert [Path(finding.file).name for finding in log.findings] == ["hall-P08.jpg"]


def test_name_pattern_that_matches_no_image_is_rejected(dataset_root):
    with pytest.raises(UserError, match="matches no image"):
        read_samples(dataset_root, name_patterns=[r"id(?P<identity>\d+)"])


def test_name_pattern_flag_reaches_the_reader_and_requires_a_label_group(
    tmp_path, write_dataset, run_cli, run_cli_expecting_error
):
    root = write_dataset("a-1.png", "b-1.png", "b-2.png", directory="set")
    arguments = ["inspect", f"--dataset={root}", f"--output={tmp_path / 'audit'}"]

    assert "(?P<identity>" in run_cli_expecting_error(*arguments, r"--name-pattern=(?P<person>\w)")

    output = run_cli(*arguments, r"--name-pattern=(?P<identity>\w)-(?P<camera>\d)")
    assert "3 images, 2 identities, 2 cameras" in output.out
