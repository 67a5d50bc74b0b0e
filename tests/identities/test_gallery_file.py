"""The format of the `--memory` file."""

import stat
from dataclasses import asdict, replace

import numpy as np
import pytest

from modelpack_reid import UserError
from modelpack_reid.identities.calibration import CalibrationPairs
from modelpack_reid.identities.footage_log import FootageLog
from modelpack_reid.identities.gallery import IdentityGallery
from modelpack_reid.identities.gallery_file import read_identity_gallery, write_identity_gallery
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.config import Architecture

CARD = ModelCard(Architecture("resnet18", crop_shape=(128, 64), embedding_dim=2), "cosine", weights_digest="abc")
GALLERY = IdentityGallery(
    mean_embeddings=np.array([[1, 0], [0, 0.5]], np.float32),
    person_ids=np.array([3, 7]),
    visit_counts=np.array([1, 4]),
    last_seen_times=np.array([100.0, 200.0]),
    next_person_id=9,
    calibration_pairs=CalibrationPairs(positive_distances=np.array([0.1]), negative_distances=np.array([0.8, 0.9])),
    footage_log=FootageLog(spans=np.array([[2**63, 1, 50]], np.uint64), timestamps=np.array([200.0])),
)
VERSION_1_ARRAYS = {
    "format_version": 1,
    "origin": "abc",
    "means": [[1, 0], [0, 0.5]],
    "numbers": [3, 7],
    "visits": [1, 4],
    "last_seen": [100, 200],
    "next_number": 9,
    "same": [0.1],
    "different": [0.8, 0.9],
}
VERSION_2_ARRAYS = VERSION_1_ARRAYS | {"format_version": 2, "footage_spans": [[2**63, 1, 50]], "footage_times": [200]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "known.npz"


def test_written_file_has_the_external_array_names_and_is_private(path):
    write_identity_gallery(path, GALLERY, CARD)

    with np.load(path) as arrays:
        assert {name: array.tolist() for name, array in arrays.items()} == VERSION_2_ARRAYS
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_gallery_round_trips(path):
    write_identity_gallery(path, GALLERY, CARD)

    np.testing.assert_equal(asdict(read_identity_gallery(path, CARD)), asdict(GALLERY))


def test_version_1_file_has_an_empty_footage_log(path):
    np.savez(path, **VERSION_1_ARRAYS)

    expected = replace(GALLERY, footage_log=FootageLog())
    np.testing.assert_equal(asdict(read_identity_gallery(path, CARD)), asdict(expected))


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        pytest.param(VERSION_2_ARRAYS | {"format_version": 3}, "format version 3", id="newer version"),
        pytest.param(VERSION_2_ARRAYS | {"origin": "xyz"}, "another model", id="other weights"),
        pytest.param(VERSION_2_ARRAYS | {"visits": [1]}, "not a --memory file", id="inconsistent lengths"),
        pytest.param({"unrelated": [1]}, "not a --memory file", id="unrelated arrays"),
    ],
)
def test_incompatible_file_is_rejected(path, arrays, expected_message):
    np.savez(path, **arrays)

    with pytest.raises(UserError, match=expected_message):
        read_identity_gallery(path, CARD)
