"""The format of the checkpoint records."""

import json
from dataclasses import fields

import numpy as np
import pytest

from modelpack_reid.errors import UserError
from modelpack_reid.models.weights import read_safetensors_metadata
from modelpack_reid.training.checkpoints import BestEpoch
from modelpack_reid.training.state import TrainState
from tests.fixtures.training import create_scalar_training, read_checkpoint


@pytest.fixture
def training(tmp_path):
    return create_scalar_training(tmp_path, steps_per_epoch=1)


def read_record(path):
    return json.loads(read_safetensors_metadata(path)["record"])


def test_last_checkpoint_stores_every_state_field_under_its_released_key(training, tmp_path):
    state = TrainState(
        "data",
        step=7,
        elapsed_seconds=1.5,
        epoch_rows=[{"epoch": 1}],
        epoch_sums={"steps": 2},
        step_rows=[{"step": 6}],
        pending_metrics=[{"loss": 0.5}],
    )
    training.checkpoints.save_last(state)

    record = read_record(tmp_path / "checkpoints/last.safetensors")
    assert record == {
        "data_fingerprint": "data",
        "step": 7,
        "seconds": 1.5,
        "history": [{"epoch": 1}],
        "sums": {"steps": 2},
        "trace": [{"step": 6}],
        "recent": [{"loss": 0.5}],
    }
    assert len(record) == len(fields(TrainState))
    assert training.checkpoints.restore_last("data", mismatch_hint="") == state


def test_best_checkpoint_stores_its_epoch_under_the_released_keys(training, tmp_path):
    assert training.checkpoints.read_best_epoch() is None
    best_epoch = BestEpoch(epoch=2, score=0.5, thresholds={"threshold": 0.9})
    training.checkpoints.save_best(best_epoch)

    record = read_record(tmp_path / "checkpoints/best.safetensors")
    assert record == {"epoch": 2, "score": 0.5, "thresholds": {"threshold": 0.9}}
    assert training.checkpoints.read_best_epoch() == best_epoch


def test_nan_weights_do_not_replace_a_checkpoint(training, tmp_path):
    training.checkpoints.save_last(TrainState("data"))
    training.network.estimate.assign(np.nan)

    with pytest.raises(UserError, match="weights have become NaN"):
        training.checkpoints.save_last(TrainState("data", step=1))
    assert read_checkpoint(tmp_path)["scalar/estimate"] == 0
