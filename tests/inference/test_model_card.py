"""The file format of model.json."""

import json
from pathlib import Path

import pytest

from modelpack_reid import UserError
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.config import Architecture

CARD = ModelCard(
    Architecture("resnet18", crop_shape=(64, 32), embedding_dim=128),
    distance="cosine",
    threshold=0.5,
    validation_fingerprints=(1,),
    weights_digest="abc",
    training_fingerprints=(2, 3),
)
CONTENT = {
    "format_version": 6,
    "input": "RGB, uint8, [batch, height, width, 3], 0 to 255",
    "backbone": "resnet18",
    "crop_shape": [64, 32],
    "embedding_dim": 128,
    "frame_shape": None,
    "classes": [],
    "last_stride": 1,
    "pooling": "average",
    "neck": "bnneck",
    "stem": "standard",
    "non_local": False,
    "finest_stride": 8,
    "layout": "nhwc",
    "distance": "cosine",
    "threshold": 0.5,
    "score_threshold": None,
    "merged_classes": [],
    "held_out": "AQAAAAAAAAA=",
    "origin": "abc",
    "quantization": None,
    "accuracy": {},
    "trained_on": "AgAAAAAAAAADAAAAAAAAAA==",
}


def test_card_is_written_and_read_with_the_external_keys():
    text = json.dumps(CONTENT, indent=2) + "\n"

    assert CARD.to_json() == text
    assert ModelCard.from_json(text, Path("model.json")) == CARD


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("distance", "manhattan"),
        ("last_stride", 3),
        ("pooling", "max"),
        ("finest_stride", 2),
        ("layout", "chw"),
        ("crop_shape", [64]),
        ("embedding_dim", -1),
        ("weights_digest", ""),
    ],
)
def test_invalid_card_error_names_the_key(key, value):
    with pytest.raises(UserError, match=f"is damaged .*{key}"):
        ModelCard.from_json(json.dumps(CONTENT | {key: value}), Path("model.json"))


def test_newer_format_version_is_rejected(reid_dataset, tmp_path, run_cli_expecting_error):
    (tmp_path / "model.json").write_text(json.dumps(CONTENT | {"format_version": 99}))

    assert "format version 99" in run_cli_expecting_error(
        "evaluate", f"--model={tmp_path}", f"--dataset={reid_dataset}"
    )
