"""Training with a transformer, averaged weights, drop path, circle loss and a user's callbacks."""

import numpy as np
import pytest

import modelpack_reid
from modelpack_reid.errors import UserError
from modelpack_reid.inference.loading import load_model
from tests.fixtures.training import create_plan_from_flags, read_checkpoint, read_history


class RecordingCallback(modelpack_reid.Callback):
    """Records its arguments. It raises in the first step after `last_step`."""

    def __init__(self, last_step=None):
        self.last_step = last_step
        self.step_losses = []
        self.epoch_metrics = []
        self.has_ended = False

    def on_step_end(self, state, result):
        if state.step - 1 == self.last_step:
            raise ConnectionError
        self.step_losses.append(result.metrics["loss"])

    def on_epoch_end(self, state, epoch, metrics):
        self.epoch_metrics.append(dict(metrics))

    def on_train_end(self):
        self.has_ended = True


def test_transformer_run_learns_and_keeps_its_averaged_weights(transformer_run_directory):
    history = read_history(transformer_run_directory)
    best = read_checkpoint(transformer_run_directory, "best")
    last = read_checkpoint(transformer_run_directory)

    assert history[-1]["loss"] < 0.8 * history[0]["loss"]
    np.testing.assert_array_equal(best["blocks.1.fc1/kernel"], last["average/blocks.1.fc1/kernel"])
    assert not np.array_equal(best["blocks.1.fc1/kernel"], last["blocks.1.fc1/kernel"])


def test_transformer_run_resumes_exactly_after_a_callback_fails(transformer_run_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("modelpack_reid.commands.train.job.export_saved_model", lambda run_directory: None)
    failing_callback = RecordingCallback(last_step=8)
    with pytest.raises(ConnectionError):
        modelpack_reid.train(
            flagfile=transformer_run_directory / "flags.txt", output=tmp_path, callbacks=[failing_callback]
        )

    callback = RecordingCallback()
    modelpack_reid.train(resume=True, output=tmp_path, callbacks=[callback])

    expected = read_checkpoint(transformer_run_directory)
    for name, array in read_checkpoint(tmp_path).items():
        np.testing.assert_array_equal(array, expected[name], err_msg=name)
    last_row = read_history(tmp_path)[-1]
    assert failing_callback.has_ended
    assert callback.epoch_metrics[-1]["loss"] == pytest.approx(last_row["loss"], rel=1e-3)
    assert callback.epoch_metrics[-1]["learning_rate"] == pytest.approx(last_row["learning_rate"], rel=1e-3)
    assert len(callback.step_losses) == last_row["step"] * 7 / 8


@pytest.mark.parametrize(("format_name", "quantize"), [("keras", None), ("onnx", "int8"), ("litert", "int8")])
def test_transformer_export_matches_its_run(
    transformer_run_directory, reid_dataset, sample_images, tmp_path, format_name, quantize
):
    result = modelpack_reid.export(
        model=transformer_run_directory, format=format_name, quantize=quantize, max_loss=0.1, output=tmp_path / "export"
    )

    expected = load_model(transformer_run_directory, precision="float32").embed(sample_images)
    assert np.vecdot(modelpack_reid.load(result["output"]).embed(sample_images), expected).min() > 0.97


def test_train_rejects_an_object_that_is_not_a_callback():
    with pytest.raises(UserError, match=r"instances of modelpack_reid\.Callback"):
        modelpack_reid.train(callbacks=[print])


@pytest.mark.parametrize(
    ("backbone", "flag"),
    [("resnet50", "--drop-path=0.1"), ("dinov2_small", "--pooling=gem"), ("osnet_x1_0", "--non-local")],
)
def test_flag_for_another_kind_of_backbone_is_rejected(reid_dataset, backbone, flag):
    with pytest.raises(UserError, match=f"does not apply to --backbone={backbone}"):
        create_plan_from_flags(f"--dataset={reid_dataset}", f"--backbone={backbone}", flag)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], ("resnet50", "imagenet", 2048, (128, 64), 14)),
        (["--backbone=osnet_x0_25", "--identity-loss=circle"], ("osnet_x0_25", "imagenet", 512, (128, 64), 64)),
        (["--backbone=dinov2_small"], ("dinov2_small", "lvd142m", 768, (126, 56), 14)),
    ],
)
def test_defaults_depend_on_the_backbone_and_the_loss(reid_dataset, flags, expected):
    settings = create_plan_from_flags(f"--dataset={reid_dataset}", *flags).settings

    assert (
        settings.backbone,
        settings.weights,
        settings.embedding_dim,
        settings.crop_shape,
        settings.identity_scale,
    ) == expected
