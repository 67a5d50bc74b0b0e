"""Trying each transform of an `--augmentation` file, so that a rare one cannot fail in the middle of a run."""

import warnings
from typing import Any

import numpy as np

from modelpack_reid.data.augmentation.augmenter import compose_transforms, deserialize_transform, run_pipeline
from modelpack_reid.data.augmentation.core import AugmentationTarget
from modelpack_reid.data.augmentation.pipeline_file import CLASS_KEY, SerializedPipeline
from modelpack_reid.errors import UserError
from modelpack_reid.vision.types import Shape

SEQUENCE_CLASSES = ("Compose", "ReplayCompose", "Sequential")
"""The compositions that apply their transforms in order. The others choose among them."""


def validate_pipeline(pipeline: SerializedPipeline, target: AugmentationTarget) -> None:
    """Apply each transform to the smallest and the largest image that can reach it.

    Raises:
        UserError: If a transform is unknown, has invalid parameters, fails on `target`, or does not return RGB uint8.
    """
    _validate_node(pipeline["transform"], {target.shape}, is_frame=target.is_frame)


def _validate_node(node: dict[str, Any], input_shapes: set[Shape], *, is_frame: bool) -> set[Shape]:
    """Validate a transform or a composition, and return the extreme shapes of its output if it is applied."""
    shapes = {_apply_transform(node, AugmentationTarget(shape, is_frame)) for shape in input_shapes}
    children = node.get("transforms", ())

    if node[CLASS_KEY].endswith(SEQUENCE_CLASSES):
        for child in children:
            output_shapes = _validate_node(child, shapes, is_frame=is_frame)
            shapes = _select_extremes(output_shapes if child.get("p") == 1 else output_shapes | shapes)
    elif children:
        shapes = set().union(*(_validate_node(child, input_shapes, is_frame=is_frame) for child in children))
    return _select_extremes(shapes)


def _select_extremes(shapes: set[Shape]) -> set[Shape]:
    return {min(shapes), max(shapes)}


def _apply_transform(node: dict[str, Any], target: AugmentationTarget) -> Shape:
    """Apply a transform to a random image, and return the output's shape. A composition is only constructed."""
    height, width = target.shape
    rng = np.random.default_rng(0)
    targets: dict[str, Any] = {"image": rng.integers(0, 256, (height, width, 3), np.uint8)}
    if target.is_frame:
        targets["bboxes"] = np.array([[width / 4, height / 4, width / 2, height / 2, 0]], np.float32)

    name = node[CLASS_KEY]
    try:
        with warnings.catch_warnings(action="ignore"):
            # Albumentations only warns about a misspelt parameter, and uses the default.
            warnings.filterwarnings("error", message="Argument.* not valid for transform")
            if "transforms" in node:
                deserialize_transform(node)
                return target.shape
            pipeline = compose_transforms([deserialize_transform(node | {"p": 1})], target)
            image = run_pipeline(pipeline, rng, **targets)["image"]
    except UserError:
        raise
    except Exception as error:  # Each transform raises its own exception types.
        kind = "frames" if target.is_frame else "crops"
        raise UserError(f"--augmentation: {name} fails on {kind} of {height}x{width}: {error}") from error

    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)):
        raise UserError(
            f"--augmentation: {name} does not return an RGB uint8 image. Remove it: the network converts and "
            "normalises its input itself."
        )
    return image.shape[0], image.shape[1]
