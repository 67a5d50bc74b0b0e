"""Applying the enabled augmentations to crops, and to frames with their boxes."""

import difflib
import random
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.data.augmentation.catalog import AUGMENTATIONS
from modelpack_reid.data.augmentation.core import MOSAIC, AugmentationTarget, Transform
from modelpack_reid.data.augmentation.pipeline_file import SerializedPipeline
from modelpack_reid.errors import UserError
from modelpack_reid.vision.types import ImageArray

MIN_BOX_VISIBILITY = 0.2
"""A box is dropped if less than this fraction of its area stays in the image."""

MOSAIC_FRAME_COUNT = 4

_BUILD_LOCK = threading.Lock()
"""`warnings.catch_warnings` is not thread-safe."""


class AnnotatedFrame(NamedTuple):
    """A frame with its boxes.

    Attributes:
        image: RGB, `[height, width, 3]`.
        boxes: `[boxes, 4]`, xyxy in pixels.
        classes: `[boxes]`, the class index of each box.
    """

    image: ImageArray
    boxes: NDArray[np.float32]
    classes: NDArray[Any]


@dataclass(frozen=True)
class AugmentationConfig:
    """The augmentations of a run.

    Attributes:
        probabilities: By flag name. A missing name, or None, disables an augmentation.
        pipeline: The content of the `--augmentation` file, which is applied after the flags' transforms.
    """

    probabilities: Mapping[str, float | None] = field(default_factory=dict)
    pipeline: SerializedPipeline | None = None


class _Pipelines(NamedTuple):
    """The `Compose` for the mosaic, or None if it is disabled, and the one for all other transforms."""

    mosaic: Transform | None
    single_image: Transform


class Augmenter:
    """Applies each augmentation independently, with its probability. It is thread-safe.

    An image whose shape a transform changes is resized to its original shape.
    """

    def __init__(self, config: AugmentationConfig) -> None:
        self._config = config
        self._pipelines: dict[tuple[int, AugmentationTarget], _Pipelines] = {}

    def augment_crop(self, crop: ImageArray, rng: np.random.Generator) -> ImageArray:
        """Return an augmented version of `crop`, with the same shape."""
        target = AugmentationTarget(crop.shape[:2], is_frame=False)
        image: ImageArray = run_pipeline(self._get_pipelines(target).single_image, rng, image=crop)["image"]
        return image

    def augment_frame(
        self, frame: AnnotatedFrame, sample_frame: Callable[[], AnnotatedFrame], rng: np.random.Generator
    ) -> AnnotatedFrame:
        """Return an augmented version of `frame`, with its boxes transformed to match.

        Args:
            frame: The letterboxed frame.
            sample_frame: Returns another frame for a mosaic. It is called only if a mosaic is applied.
            rng: The source of all random choices.
        """
        pipelines = self._get_pipelines(AugmentationTarget(frame.image.shape[:2], is_frame=True))
        targets = _pack_frame(frame)

        if pipelines.mosaic is not None and rng.random() < (self._config.probabilities[MOSAIC] or 0):
            other_frames = [_pack_frame(sample_frame()) for _ in range(MOSAIC_FRAME_COUNT - 1)]
            mosaic = run_pipeline(pipelines.mosaic, rng, **targets, mosaic_metadata=other_frames)
            targets = {key: mosaic[key] for key in targets}

        return _unpack_frame(run_pipeline(pipelines.single_image, rng, **targets))

    def _get_pipelines(self, target: AugmentationTarget) -> _Pipelines:
        # A transform holds its random state, so each thread needs its own.
        key = (threading.get_ident(), target)
        if key not in self._pipelines:
            # Albumentations warns if it is given box parameters and no transform that moves boxes.
            with _BUILD_LOCK, warnings.catch_warnings(action="ignore"):
                self._pipelines[key] = self._build_pipelines(target)
        return self._pipelines[key]

    def _build_pipelines(self, target: AugmentationTarget) -> _Pipelines:
        import albumentations
        import cv2

        # The worker processes already use every core, and OpenCV's thread pool would not survive a fork.
        cv2.setNumThreads(0)

        mosaic = None
        transforms = []
        for spec in AUGMENTATIONS:
            probability = self._config.probabilities.get(spec.name)
            if not probability or not (target.is_frame or spec.applies_to_crops):
                continue
            transform = spec.build(albumentations, probability, target)
            if spec.name == MOSAIC:
                mosaic = compose_transforms([transform], target)
            else:
                transforms.append(transform)
            if spec.changes_shape:
                transforms.append(albumentations.Resize(*target.shape))

        if self._config.pipeline:
            transforms.append(deserialize_transform(self._config.pipeline["transform"]))
            transforms.append(albumentations.Resize(*target.shape))
        return _Pipelines(mosaic, compose_transforms(transforms, target))


def deserialize_transform(node: dict[str, Any]) -> Transform:
    """Create a serialised transform, or raise `UserError` if its class is unknown."""
    import albumentations

    try:
        return albumentations.from_dict({"transform": node})
    except KeyError as error:
        matches = difflib.get_close_matches(str(error.args[0]), [spec.name for spec in AUGMENTATIONS], n=1)
        hint = f"Did you mean {matches[0]}?" if matches else "Remove it."
        raise UserError(f"--augmentation: Albumentations has no usable transform {error}. {hint}") from error


def compose_transforms(transforms: list[Transform], target: AugmentationTarget) -> Transform:
    """Return a `Compose` that also transforms and filters the boxes of frames."""
    import albumentations

    if not target.is_frame:
        return albumentations.Compose(transforms)
    box_parameters = albumentations.BboxParams(
        "pascal_voc", min_visibility=MIN_BOX_VISIBILITY, clip=True, filter_invalid_bboxes=True
    )
    return albumentations.Compose(transforms, bbox_params=box_parameters)


def _pack_frame(frame: AnnotatedFrame) -> dict[str, Any]:
    """Convert `frame` to Albumentations' targets, in which a box's class is its fifth column."""
    bboxes = np.column_stack([frame.boxes, frame.classes]).astype(np.float32)
    return {"image": frame.image, "bboxes": bboxes}


def _unpack_frame(targets: Mapping[str, Any]) -> AnnotatedFrame:
    """Invert `_pack_frame`."""
    bboxes = np.asarray(targets["bboxes"], np.float32).reshape(-1, 5)
    return AnnotatedFrame(targets["image"], boxes=bboxes[:, :-1], classes=bboxes[:, -1])


def run_pipeline(pipeline: Transform, rng: np.random.Generator, **targets: Any) -> dict[str, Any]:
    """Apply `pipeline` to `targets`, with all its random choices drawn from `rng`."""
    # `Compose(seed=)` would give every transform the same random stream, so every greyscale image would be flipped.
    pipeline.set_random_state(rng, random.Random(rng.bytes(8)))

    # `Erasing` divides by the integer area of each box, which is 0 for a box less than one pixel wide.
    with np.errstate(invalid="ignore", divide="ignore"):
        return dict(pipeline(**targets))
