"""The tasks, heads and defaults that `train` derives from the data."""

import numpy as np
import pytest

from modelpack_reid.commands.train.defaults import apply_sampling_defaults
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.errors import UserError
from tests.fixtures.training import create_plan_from_flags


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--seed=0", 8),
        ("--batch-size=32", 4),
        ("--batch-size=66", 2),
        ("--epochs=2", 2),
        ("--images-per-identity=3", 3),
    ],
)
def test_images_per_identity_depends_on_run_length_and_batch_size(reid_dataset, flag, expected):
    plan = create_plan_from_flags(f"--dataset={reid_dataset}", flag)

    assert plan.settings.images_per_identity == expected
    targets_by_identity = plan.loader.build_batch(0)["crop_targets"].reshape(-1, expected)
    assert (np.ptp(targets_by_identity, axis=1) == 0).all()


@pytest.mark.parametrize(("image_counts", "expected"), [([2] * 50, 2), ([4] * 50, 4), ([1] * 50 + [16] * 5, 8)])
def test_images_per_identity_limits_the_repetition_of_small_identities(image_counts, expected):
    settings = TrainSettings(dataset=("people",), batch_size=64)
    assert apply_sampling_defaults(settings, "reid", image_counts, is_gpu=False).images_per_identity == expected


@pytest.mark.parametrize(
    ("flags", "expected_signatures", "expected_classes", "expected_message"),
    [
        (["--task=reid"], ("embed",), (), "objectness is disabled: --task=reid"),
        (["--task=detect", "--classes=person"], ("detect",), ("person",), "there is only one class"),
        (["--weighted-classification=0"], ("detect", "embed"), ("object",), "class-agnostic"),
        (["--weighted-triplet=0", "--weighted-identity=0"], ("detect",), ("person", "car"), "Task: detect"),
    ],
)
def test_plan_has_only_heads_with_an_enabled_term(
    jde_dataset, caplog, flags, expected_signatures, expected_classes, expected_message
):
    architecture = create_plan_from_flags(f"--dataset={jde_dataset}", *flags).card.architecture

    assert architecture.signatures == expected_signatures
    assert architecture.classes == expected_classes
    assert expected_message in caplog.text


def test_plan_combines_crop_and_frame_datasets(jde_dataset, reid_dataset):
    frames_plan = create_plan_from_flags(f"--dataset={jde_dataset}")
    combined_plan = create_plan_from_flags(f"--dataset={reid_dataset}", f"--dataset={jde_dataset}")

    assert combined_plan.card.architecture.identity_count == frames_plan.card.architecture.identity_count + 16
    assert len(combined_plan.loss.weights) == 5
    assert combined_plan.loader.build_batch(0)["frames"].shape == (2, 352, 544, 3)


def test_plan_rejects_detection_on_crops(reid_dataset):
    with pytest.raises(UserError, match="--task=detect requires boxes"):
        create_plan_from_flags(f"--dataset={reid_dataset}", "--task=detect")


def test_plan_infers_classification_from_class_directories(classification_dataset, caplog):
    create_plan_from_flags(f"--dataset={classification_dataset}")

    assert "these are classes" in caplog.text
    assert "loss = 1 * classification\n" in caplog.text
