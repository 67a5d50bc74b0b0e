"""The augmentations that most runs use. Each row defines a flag, its help text, its transform and its preview."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from modelpack_reid.vision.images import MEAN_COLOR
from modelpack_reid.vision.types import ImageArray, Shape

MOSAIC = "Mosaic"

FOG_DENSITY_RANGE = (0.2, 0.7)
FOG_GRID_SHAPE = (4, 4)
FOG_GRAY_LEVEL = 230

Transform = Any
"""An Albumentations transform or `Compose`."""


class AugmentationTarget(NamedTuple):
    """The images that a transform is built for: their height and width, and whether they are frames with boxes."""

    shape: Shape
    is_frame: bool


TransformBuilder = Callable[[Any, float, AugmentationTarget], Transform]
"""Takes the `albumentations` module, a probability and the target, and returns the transform."""


@dataclass(frozen=True)
class AugmentationSpec:
    """One augmentation.

    Attributes:
        name: The name of its flag.
        default_probability: The default value of its flag. With None, it is disabled and omitted from flags.txt.
        description: Completes the sentence "Probability of ...".
        applies_to_crops: False if it needs boxes.
        changes_shape: Whether its output must be resized to the shape of its input.
    """

    name: str
    default_probability: float | None
    description: str
    build: TransformBuilder
    applies_to_crops: bool = True
    changes_shape: bool = False


def make_transform_builder(class_name: str, **parameters: Any) -> TransformBuilder:
    """Return the builder of an Albumentations transform. A callable parameter is called with the images' shape."""

    def build_transform(albumentations: Any, probability: float, target: AugmentationTarget) -> Transform:
        values = {name: value(target.shape) if callable(value) else value for name, value in parameters.items()}
        return getattr(albumentations, class_name)(**values, p=probability)

    return build_transform


def build_shift_scale_rotate(albumentations: Any, probability: float, target: AugmentationTarget) -> Transform:
    # People stand upright, so the rotation is small.
    if target.is_frame:
        max_shift = 0.125
        scale_range = (0.67, 1.33)
        max_degrees = 2
    else:
        max_shift = 0.0625
        scale_range = (0.9, 1.1)
        max_degrees = 5

    return albumentations.Affine(
        translate_percent={"x": (-max_shift, max_shift), "y": (-max_shift, max_shift)},
        scale=scale_range,
        keep_ratio=True,
        rotate=(-max_degrees, max_degrees),
        rotate_method="ellipse",
        fill=MEAN_COLOR,  # A reflected border would show people who have no box.
        p=probability,
    )


def build_random_erasing(albumentations: Any, probability: float, target: AugmentationTarget) -> Transform:
    area_fraction_range = (0.005, 0.03) if target.is_frame else (0.02, 0.33)
    return albumentations.Erasing(scale=area_fraction_range, fill=MEAN_COLOR, p=probability)


def _build_fog(albumentations: Any, probability: float, _target: AugmentationTarget) -> Transform:
    # `albumentations.RandomFog` draws circles one at a time, and takes 100 times as long as the other transforms.
    import cv2

    class Fog(albumentations.ImageOnlyTransform):
        """Blends a blurred image with light grey, by a smooth random density map."""

        def get_params(self) -> dict[str, Any]:
            relative_density = self.random_generator.uniform(0.5, 1, FOG_GRID_SHAPE)
            max_density = self.random_generator.uniform(*FOG_DENSITY_RANGE)
            return {"density": (relative_density * max_density).astype(np.float32)}

        def apply(self, image: ImageArray, density: Any, **_parameters: Any) -> Any:
            height, width = image.shape[:2]
            density = cv2.resize(density, (width, height))
            blurred = cv2.blur(image, (3, 3))
            return cv2.blendLinear(blurred, np.full_like(image, FOG_GRAY_LEVEL), 1 - density, density)

    return Fog(p=probability)


def _build_mosaic(albumentations: Any, _probability: float, target: AugmentationTarget) -> Transform:
    # `Augmenter` applies the probability itself, so that it loads the other frames only when they are needed.
    return albumentations.Mosaic(target_size=target.shape, cell_shape=target.shape, fill=MEAN_COLOR, p=1)


CORE_AUGMENTATIONS = (
    AugmentationSpec("Flip", 0.5, "a horizontal flip", make_transform_builder("HorizontalFlip")),
    AugmentationSpec(
        "RandomBrightnessContrast",
        0.2,
        "changing brightness and contrast by up to 20%",
        make_transform_builder("RandomBrightnessContrast"),
    ),
    AugmentationSpec("ToGray", 0.2, "conversion to greyscale", make_transform_builder("ToGray")),
    AugmentationSpec("ChannelShuffle", 0.01, "permuting the RGB channels", make_transform_builder("ChannelShuffle")),
    AugmentationSpec("RandomFog", 0.01, "adding synthetic fog", _build_fog),
    AugmentationSpec(
        "ShiftScaleRotate", 0.3, "a random translation, scaling and small rotation", build_shift_scale_rotate
    ),
    # Erasing and noise slightly reduce the accuracy of a short run, so their defaults are low.
    AugmentationSpec("RandomErasing", 0.1, "erasing a random rectangle", build_random_erasing),
    AugmentationSpec(
        "GaussNoise",
        0.0,
        "adding Gaussian noise with a standard deviation of 1 to 5% of the value range",
        make_transform_builder("GaussNoise", std_range=(0.01, 0.05)),
    ),
    AugmentationSpec(
        MOSAIC,
        0.3,
        "combining parts of four frames into one; crops are not affected",
        _build_mosaic,
        applies_to_crops=False,
    ),
)
