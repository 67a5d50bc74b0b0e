"""Downloads from the Hugging Face hub, with its client replaced by a mock."""

import hashlib
import re
from pathlib import Path
from unittest.mock import Mock

import pytest

from modelpack_reid import UserError
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.models.hub import (
    COCO_REPOSITORY,
    HUB_WEIGHTS_FILE,
    PINNED_DIGESTS,
    PINNED_REVISIONS,
    download_weights,
)
from modelpack_reid.models.weight_sources import resolve_weights_file

REPOSITORY = "timm/resnet18.tv_in1k"
PINNED_REVISION = PINNED_REVISIONS[REPOSITORY]
OTHER_REVISION = "a" * 40
RECIPE_DIRECTORY = Path(__file__).parents[2] / "flags"


@pytest.fixture
def mock_download(monkeypatch, tmp_path):
    """Replace the hub's download function with one that is offline, and its cache with the empty `tmp_path`."""
    download = Mock(side_effect=ConnectionError)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return download


def cache_main_branch(cache_directory, revision):
    """Write the cache entries of a download of the main branch at `revision`, and return the weights path."""
    repository_directory = cache_directory / "models--timm--resnet18.tv_in1k"
    weights_path = repository_directory / "snapshots" / revision / HUB_WEIGHTS_FILE
    weights_path.parent.mkdir(parents=True)
    weights_path.touch()
    (repository_directory / "refs").mkdir()
    (repository_directory / "refs/main").write_text(revision)
    return weights_path


def test_default_and_recipe_repositories_are_pinned_to_commits():
    recipes = "\n".join(path.read_text() for path in RECIPE_DIRECTORY.glob("*.flags"))
    defaults = [repository for spec in BACKBONES.values() for repository in spec.pretrained_weights.values()]

    for source in (COCO_REPOSITORY, *defaults, *re.findall(r"hf://(\S+)", recipes)):
        if source not in PINNED_DIGESTS:
            repository = "/".join(source.split("/")[:2])
            assert re.fullmatch("[0-9a-f]{40}", PINNED_REVISIONS[repository])


@pytest.mark.parametrize(
    ("repository", "expected_name", "expected_revision"),
    [
        (REPOSITORY, REPOSITORY, PINNED_REVISION),
        (f"{REPOSITORY}@v2", REPOSITORY, "v2"),
        ("owner/name", "owner/name", None),
    ],
)
def test_download_uses_pinned_or_requested_revision(
    mock_download, tmp_path, repository, expected_name, expected_revision
):
    cache_main_branch(tmp_path, OTHER_REVISION)
    mock_download.side_effect = ["downloaded"]

    assert download_weights(repository, hint="") == Path("downloaded")
    mock_download.assert_called_once_with(expected_name, HUB_WEIGHTS_FILE, revision=expected_revision)


def test_download_uses_cached_pinned_revision_without_connecting(mock_download, tmp_path):
    weights_path = cache_main_branch(tmp_path, PINNED_REVISION)

    assert download_weights(REPOSITORY, hint="") == weights_path
    mock_download.assert_not_called()


def test_offline_download_falls_back_to_cached_main_branch_with_warning(mock_download, tmp_path, caplog):
    with pytest.raises(UserError, match="cannot be downloaded"):
        download_weights(REPOSITORY, hint="")

    weights_path = cache_main_branch(tmp_path, OTHER_REVISION)
    assert download_weights(REPOSITORY, hint="") == weights_path
    assert f"cached revision {OTHER_REVISION}" in caplog.text

    with pytest.raises(UserError, match="cannot be downloaded"):
        download_weights(f"{REPOSITORY}@v2", hint="")


def test_offline_error_names_alternative_weights_values(mock_download):
    with pytest.raises(UserError, match=r"--weights=PATH.*--weights=none"):
        resolve_weights_file("imagenet", "resnet50")


def test_release_file_is_verified_and_cached(tmp_path, monkeypatch):
    digest = hashlib.sha256(b"weights").hexdigest()[:8]
    source_path = tmp_path / "model.pth"
    monkeypatch.setitem(PINNED_DIGESTS, source_path.as_uri(), digest)

    source_path.write_bytes(b"truncated")
    with pytest.raises(UserError, match=f"expected SHA-256 {digest}"):
        download_weights(source_path.as_uri(), hint="")

    source_path.write_bytes(b"weights")
    cached_path = download_weights(source_path.as_uri(), hint="")
    source_path.unlink()
    assert download_weights(source_path.as_uri(), hint="") == cached_path
    assert cached_path.read_bytes() == b"weights"


def test_hub_file_with_a_pinned_digest_is_verified(mock_download, tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"another upload")
    mock_download.side_effect = [tmp_path / "model.onnx"]

    with pytest.raises(UserError, match="expected SHA-256 c5c2d13e"):
        download_weights(BACKBONES["yolox_s"].pretrained_weights["coco"], hint="")


def test_hub_source_can_name_a_file(mock_download):
    mock_download.side_effect = ["downloaded"]

    download_weights("owner/name/directory/model.pth@v2", hint="")

    mock_download.assert_called_once_with("owner/name", "directory/model.pth", revision="v2")
