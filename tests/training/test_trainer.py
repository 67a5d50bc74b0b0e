"""The training loop, on a network with one scalar weight."""

import signal

import numpy as np
import pytest

from modelpack_reid.data.augmentation.augmenter import AugmentationConfig
from modelpack_reid.data.inputs import InMemoryImage
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.errors import UserError
from modelpack_reid.training.callbacks.base import Callback
from modelpack_reid.training.config import LoaderConfig
from modelpack_reid.training.loaders import TrainingLoader, create_identity_batch_builder
from modelpack_reid.training.state import TrainState
from modelpack_reid.training.trainer import FitStatus
from tests.fixtures.training import build_constant_batch, create_scalar_training


class RecordingCallback(Callback):
    """Records the hook calls, and how many steps the network has run at each sync."""

    def __init__(self, network):
        self.network = network
        self.calls = []
        self.step_results = []
        self.executed_steps_at_sync = {}

    def on_train_begin(self, state, end_step):
        self.calls.append(f"begin {state.step} to {end_step}")

    def on_step_end(self, state, result):
        self.calls.append(f"step {state.step}")
        self.step_results.append(result)

    def on_epoch_end(self, state, epoch, metrics):
        self.calls.append(f"epoch {epoch}")

    def on_sync(self, state, *, is_final):
        self.calls.append("final sync" if is_final else "sync")
        self.executed_steps_at_sync[state.step] = int(self.network.call_count.numpy())

    def on_train_end(self):
        self.calls.append("end")


@pytest.fixture
def training(tmp_path):
    return create_scalar_training(tmp_path, steps_per_epoch=3)


@pytest.fixture
def recorder(training):
    return RecordingCallback(training.network)


def test_fit_invokes_hooks_in_order(training, recorder):
    status = training.trainer.fit(build_constant_batch, TrainState("data"), end_step=4, callbacks=[recorder])

    assert status is FitStatus.COMPLETED
    assert recorder.calls == [
        "begin 0 to 4",
        "step 1",
        "step 2",
        "step 3",
        "epoch 1",
        "sync",
        "step 4",
        "final sync",
        "end",
    ]
    losses = [result.metrics["loss"] for result in recorder.step_results]
    assert losses[0] == 1
    assert losses == sorted(set(losses), reverse=True)
    assert {result.image_count for result in recorder.step_results} == {2}


def test_fit_syncs_on_request_with_weights_that_match_the_state(training, recorder):
    class SyncOnSecondStep(Callback):
        def needs_sync(self):
            return training.network.call_count.numpy() == 2

    callbacks = [recorder, SyncOnSecondStep()]
    training.trainer.fit(build_constant_batch, TrainState("data"), end_step=5, callbacks=callbacks)

    assert recorder.executed_steps_at_sync == {2: 2, 3: 3, 5: 5}


def test_fit_syncs_and_returns_on_a_stop_signal(training, recorder):
    class InterruptAfterFirstEpoch(Callback):
        def on_epoch_end(self, state, epoch, metrics):
            signal.raise_signal(signal.SIGINT)

    callbacks = [recorder, InterruptAfterFirstEpoch()]
    status = training.trainer.fit(build_constant_batch, TrainState("data"), end_step=100, callbacks=callbacks)

    assert status is FitStatus.INTERRUPTED
    assert recorder.calls[-3:] == ["step 4", "final sync", "end"]


def test_fit_raises_on_nan_loss_without_a_sync(training, recorder):
    def build_batch(step):
        target = np.nan if step == 1 else 1
        return build_constant_batch(step) | {"crop_targets": np.full(2, target, np.float32)}

    with pytest.raises(UserError, match="NaN at step 2"):
        training.trainer.fit(build_batch, TrainState("data"), end_step=6, callbacks=[recorder])
    assert recorder.calls == ["begin 0 to 6", "step 1", "end"]


def test_fit_does_nothing_after_the_end_step(training, recorder):
    status = training.trainer.fit(build_constant_batch, TrainState("data", step=6), end_step=6, callbacks=[recorder])

    assert status is FitStatus.COMPLETED
    assert recorder.calls == []


def test_fit_continues_with_a_loader_rebuilt_from_new_labels(training, recorder):
    image_source = InMemoryImage(np.zeros((8, 8, 3), np.uint8))
    config = LoaderConfig(image_shape=(8, 8), batch_size=8, augmentation=AugmentationConfig(), cache_bytes=0, seed=0)
    state = TrainState("data")

    for identities in ("aaaabbbb", "aabbccdd"):
        crops = [Sample(image_source, (Annotation(identity=identity),)) for identity in identities]
        loader = TrainingLoader(create_identity_batch_builder(crops, config, images_per_identity=2))
        training.trainer.fit(loader.build_batch, state, end_step=state.step + 1, callbacks=[recorder])

    # The mean identity index is 0.5 for two identities, and 1.5 for four.
    assert [result.metrics["mean_target"] for result in recorder.step_results] == pytest.approx([0.5, 1.5])
    assert recorder.executed_steps_at_sync == {1: 1, 2: 2}
