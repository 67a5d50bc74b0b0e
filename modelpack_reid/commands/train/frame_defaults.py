"""Defaults of a detector's input, from its training frames."""

import logging
from collections.abc import Sequence
from math import prod

from modelpack_reid.commands.train.defaults import fill_missing, get_task_defaults, uses_demo_dataset
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.data.samples import Sample
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.models.config import DEFAULT_FINEST_STRIDE
from modelpack_reid.training.frame_geometry import FrameGeometry

logger = logging.getLogger(__name__)

MIN_FRAMES_PER_STEP = 2


def apply_frame_defaults(
    settings: TrainSettings, task: str, frames: Sequence[Sample], *, is_gpu: bool
) -> TrainSettings:
    """Fill in the frame shape, the frames per step and the finest stride, and log them with any advice."""
    assert settings.backbone
    spec = BACKBONES[settings.backbone]
    geometry = FrameGeometry(frames)
    task_defaults = get_task_defaults(settings, task, is_gpu=is_gpu)

    backbone_stride = spec.feature_strides[0]
    frame_shape = settings.frame_shape or task_defaults["frame_shape"]
    if not (settings.frame_shape or uses_demo_dataset(settings)):
        base_shape = frame_shape
        # The memory of a transformer grows with the square of the area.
        frame_shape = geometry.select_frame_shape(base_shape, can_grow=not spec.is_transformer)
        can_use_finer_stride = (settings.finest_stride or backbone_stride) < DEFAULT_FINEST_STRIDE
        if can_use_finer_stride and (low_resolution_shape := geometry.select_low_resolution_shape(base_shape)):
            frame_shape = low_resolution_shape
            settings = fill_missing(settings, {"finest_stride": backbone_stride})

        # Larger frames come in smaller batches, so that the memory stays about the same.
        field_name = "joint_frames" if task == "joint" else "batch_size"
        area_ratio = max(1, round(prod(frame_shape) / prod(base_shape)))
        frames_per_step = max(MIN_FRAMES_PER_STEP, task_defaults[field_name] // area_ratio)
        settings = fill_missing(settings, {field_name: frames_per_step})

    finest_stride = settings.finest_stride or geometry.select_finest_stride(frame_shape, backbone_stride)
    logger.info("Frames are letterboxed to %dx%d; the finest stride is %d.", *frame_shape, finest_stride)
    geometry.warn_about_small_boxes(frame_shape, finest_stride, backbone_stride)
    if task == "detect" and spec.is_resnet and settings.weights in spec.pretrained_weights and not settings.resume:
        logger.info("--backbone=yolox_nano starts from a whole COCO detector, and trains faster.")
    return fill_missing(settings, {"frame_shape": frame_shape, "finest_stride": finest_stride})
