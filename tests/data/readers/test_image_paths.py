"""Resolution of image paths that do not exist as written."""

import pytest

from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.errors import UserError


def resolve_manifest_paths(root, paths):
    """Read a manifest of `paths`, and return the image that each resolves to; None if that does not exist."""
    rows = [f"{path},{index}" for index, path in enumerate(paths)]
    (root / "list.csv").write_text("\n".join(["path,identity", *rows]))

    samples = sorted(read_samples(root), key=lambda sample: sample.identity)
    files = [sample.image_source for sample in samples]
    return [file.path.removeprefix(f"{root}/") if file.exists() else None for file in files]


@pytest.mark.parametrize(
    "prefix", ["/home/jo/set/", "D:\\Jo\\set\\", "../../old/", "https://example.com/x%20y/", "s3://bucket/"]
)
def test_paths_from_another_machine_match_by_longest_suffix(write_dataset, prefix):
    root = write_dataset("crops/ann/1.jpg", "crops/bob/1.jpg")

    resolved_names = resolve_manifest_paths(root, [f"{prefix}ann/1.jpg", f"{prefix}bob/1.JPG"])

    assert resolved_names == ["crops/ann/1.jpg", "crops/bob/1.jpg"]


@pytest.mark.parametrize("prefix", ["", "/home/jo/"])
def test_missing_image_is_not_replaced_by_one_with_the_same_file_name(write_dataset, prefix):
    root = write_dataset("ann/1.jpg", "bob/1.jpg", "bob/2.jpg")
    paths = [prefix + name for name in ("ann/1.jpg", "ann/2.jpg", "bob/1.jpg", "cy/1.jpg")]

    assert resolve_manifest_paths(root, paths) == ["ann/1.jpg", None, "bob/1.jpg", None]


def test_ambiguous_path_is_rejected(write_dataset):
    root = write_dataset("ann/1.jpg", "bob/1.jpg")

    with pytest.raises(UserError, match=r"could be ann/1\.jpg or bob/1\.jpg"):
        resolve_manifest_paths(root, ["/upload/1.jpg"])
