"""The frame shape and the finest stride that a detector gets from its data."""

import numpy as np
import pytest

from modelpack_reid.commands.train.frame_defaults import apply_frame_defaults
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.network import Network
from modelpack_reid.models.types import ForwardOptions
from modelpack_reid.training.frame_geometry import FrameGeometry
from tests.fixtures.training import create_plan_from_flags

BASE_SHAPE = (384, 512)


def create_geometry(image_shape, *box_sides):
    annotations = tuple(Annotation("person", box=(0, 0, side, side)) for side in box_sides)
    return FrameGeometry([Sample(None, annotations, labelled_classes=("person",), reference_shape=image_shape)])


@pytest.mark.parametrize(
    ("image_shape", "box_sides", "expected_shape"),
    [
        ((480, 640), [100], BASE_SHAPE),
        ((480, 640), [], BASE_SHAPE),
        ((1920, 1080), [200], (576, 320)),
        ((1536, 2048), [64], (576, 768)),  # A box of 16 pixels at the base shape grows to 24.
        ((1536, 2048), [8], (768, 1024)),  # The area grows at most fourfold.
        ((240, 320), [4], (480, 640)),  # A source is enlarged at most twofold.
        ((10, 5000), [5], (64, 2048)),
    ],
)
def test_frame_shape_follows_aspect_ratio_and_small_boxes(image_shape, box_sides, expected_shape):
    assert create_geometry(image_shape, *box_sides).select_frame_shape(BASE_SHAPE) == expected_shape


@pytest.mark.parametrize(("box_side", "backbone_stride", "expected_stride"), [(13, 4, 8), (11, 4, 4), (11, 8, 8)])
def test_finest_stride_is_4_only_for_tiny_boxes(box_side, backbone_stride, expected_stride):
    assert create_geometry(BASE_SHAPE, box_side).select_finest_stride(BASE_SHAPE, backbone_stride) == expected_stride


@pytest.mark.parametrize(
    ("image_shape", "box_side", "expected_shape"),
    [((96, 128), 6, (256, 352)), ((96, 128), 20, None), ((480, 640), 5, None)],
)
def test_low_resolution_frames_with_small_boxes_get_half_the_area(image_shape, box_side, expected_shape):
    assert create_geometry(image_shape, box_side).select_low_resolution_shape(BASE_SHAPE) == expected_shape


def test_warning_names_a_frame_shape_that_is_large_enough(caplog):
    geometry = create_geometry((768, 1024), 12)

    geometry.warn_about_small_boxes((768, 1024), finest_stride=8, backbone_stride=4)
    assert not caplog.text
    geometry.warn_about_small_boxes(BASE_SHAPE, finest_stride=8, backbone_stride=4)
    assert "6.0 pixels or less" in caplog.text
    assert "--frame-shape=768x1024 or more, or use --finest-stride=4" in caplog.text


def test_network_targets_and_card_agree_on_a_finest_stride_of_4(jde_dataset, tmp_path):
    flags = ("--task=detect", "--backbone=resnet_tiny", "--frame-shape=64x64", "--finest-stride=4")
    plan = create_plan_from_flags(f"--dataset={jde_dataset}", *flags)
    plan.card.write(tmp_path)
    batch = plan.loader.build_batch(0)

    outputs = Network(ModelCard.read(tmp_path).architecture).infer("detect", batch["frames"], ForwardOptions())

    assert np.shape(outputs["boxes"]) == batch["cell_boxes"].shape == (4, 256 + 64 + 16 + 4, 4)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [(["--finest-stride=6"], "expected 4 or 8"), (["--finest-stride=4", "--backbone=yolox_s"], "does not apply")],
)
def test_unsupported_finest_stride_is_rejected(jde_dataset, flags, expected_message):
    with pytest.raises(UserError, match=expected_message):
        create_plan_from_flags(f"--dataset={jde_dataset}", *flags)


def test_larger_default_frames_come_in_smaller_batches():
    annotation = Annotation("person", box=(0, 0, 8, 8))
    frames = [Sample(None, (annotation,), labelled_classes=("person",), reference_shape=(2048, 2560))]
    settings = TrainSettings(dataset=("frames",), backbone="resnet50")

    settings = apply_frame_defaults(settings, "detect", frames, is_gpu=True)

    assert (settings.frame_shape, settings.batch_size, settings.finest_stride) == ((1024, 1280), 4, 4)
