"""The other transforms of Albumentations that suit images and boxes, each under its class name.

Their parameters keep a person recognisable in a crop of 128x64. The library's defaults are for large photographs, so
many of them blur too much or change the colour of clothes.
"""

from collections.abc import Callable
from typing import Any

from modelpack_reid.data.augmentation.core import (
    CORE_AUGMENTATIONS,
    AugmentationSpec,
    build_random_erasing,
    build_shift_scale_rotate,
    make_transform_builder,
)
from modelpack_reid.vision.images import MEAN_COLOR
from modelpack_reid.vision.types import Shape

# An edge device parses the flags without OpenCV.
OPENCV_INTER_LINEAR = 1
OPENCV_INTER_AREA = 3

PLASMA_PARAMETERS = {"plasma_size": 64, "roughness": 0.4}
"""The library's default roughness gives independent noise in each pixel."""
REPLACED_FLAGS = {"HorizontalFlip": "Flip", "Affine": "ShiftScaleRotate", "Erasing": "RandomErasing"}
"""For a class that a core flag also applies, that flag. Its default does not apply if the class name is given."""
SHAPE_CHANGING_NAMES = frozenset(
    {
        "Transpose",
        "RandomRotate90",
        "D4",
        "SquareSymmetry",
        "RandomScale",
        "RandomCrop",
        "CenterCrop",
        "RandomCropFromBorders",
        "BBoxSafeRandomCrop",
        "AtLeastOneBBoxRandomCrop",
    }
)


def _define_transform(name: str, description: str, **parameters: Any) -> AugmentationSpec:
    builder = make_transform_builder(name, **parameters)
    return AugmentationSpec(
        name,
        None,
        description,
        builder,
        applies_to_crops="BBox" not in name,
        changes_shape=name in SHAPE_CHANGING_NAMES,
    )


def _scale_height(fraction: float) -> Callable[[Shape], int]:
    return lambda shape: max(1, round(fraction * shape[0]))


def _scale_width(fraction: float) -> Callable[[Shape], int]:
    return lambda shape: max(1, round(fraction * shape[1]))


def _get_aspect_ratio_range(shape: Shape) -> tuple[float, float]:
    height, width = shape
    return 0.8 * width / height, 1.25 * width / height


_GEOMETRY = (
    _define_transform("HorizontalFlip", "a horizontal flip; replaces --Flip"),
    _define_transform("VerticalFlip", "a vertical flip, for overhead cameras"),
    _define_transform("Transpose", "swapping rows and columns, for overhead cameras"),
    _define_transform("RandomRotate90", "a rotation by a multiple of 90°, for overhead cameras"),
    _define_transform("D4", "one of the eight flips and right-angle rotations, for overhead cameras"),
    _define_transform("SquareSymmetry", "the same as --D4"),
    AugmentationSpec(
        "Affine", None, "translation, scaling and rotation; replaces --ShiftScaleRotate", build_shift_scale_rotate
    ),
    _define_transform("Rotate", "a rotation by up to 10°", limit=10, rotate_method="ellipse", fill=MEAN_COLOR),
    _define_transform(
        "SafeRotate",
        "a rotation by up to 10° that keeps the corners",
        limit=10,
        rotate_method="ellipse",
        fill=MEAN_COLOR,
    ),
    _define_transform("Perspective", "a slight perspective change", scale=(0.02, 0.06), fill=MEAN_COLOR),
    _define_transform("OpticalDistortion", "a slight lens distortion", fill=MEAN_COLOR),
    _define_transform(
        "GridDistortion", "stretching the cells of a grid by up to 15%", distort_limit=0.15, fill=MEAN_COLOR
    ),
    _define_transform("ElasticTransform", "a smooth elastic deformation", alpha=20, sigma=6, fill=MEAN_COLOR),
    _define_transform(
        "GridElasticDeform", "moving the nodes of a grid by up to 2 pixels", num_grid_xy=(3, 3), magnitude=2
    ),
    _define_transform("PiecewiseAffine", "a slight piecewise affine deformation", scale=(0.01, 0.02), fill=MEAN_COLOR),
    _define_transform(
        "ThinPlateSpline", "a slight thin-plate spline deformation", scale_range=(0.02, 0.1), fill=MEAN_COLOR
    ),
    _define_transform("RandomGridShuffle", "permuting the four quarters of the image", grid=(2, 2)),
    _define_transform("RandomScale", "resampling at 50 to 100% of the size", scale_limit=(-0.5, 0)),
    _define_transform(
        "RandomCrop", "a random crop of 90% of each side", height=_scale_height(0.9), width=_scale_width(0.9)
    ),
    _define_transform(
        "CenterCrop", "a central crop of 90% of each side", height=_scale_height(0.9), width=_scale_width(0.9)
    ),
    _define_transform("RandomCropFromBorders", "removing up to 10% from each border"),
    _define_transform(
        "CropAndPad", "cropping or padding each border by up to 8%", percent=(-0.08, 0.08), fill=MEAN_COLOR
    ),
    _define_transform(
        "RandomResizedCrop",
        "a crop of 70 to 100% of the area",
        size=tuple,
        scale=(0.7, 1),
        ratio=_get_aspect_ratio_range,
    ),
    _define_transform(
        "RandomSizedCrop",
        "a crop of 80 to 100% of each side",
        size=tuple,
        min_max_height=lambda shape: (_scale_height(0.8)(shape), shape[0]),
        w2h_ratio=lambda shape: shape[1] / shape[0],
    ),
    _define_transform("BBoxSafeRandomCrop", "a crop of a frame that keeps every box"),
    _define_transform(
        "RandomSizedBBoxSafeCrop", "the same as --BBoxSafeRandomCrop", height=_scale_height(1), width=_scale_width(1)
    ),
    _define_transform(
        "AtLeastOneBBoxRandomCrop",
        "a crop of 70% of each side of a frame that keeps a box",
        height=_scale_height(0.7),
        width=_scale_width(0.7),
    ),
)
_COLOR = (
    _define_transform(
        "ColorJitter", "changing brightness, contrast and saturation by up to 20%, and hue by 7°", hue=(-0.02, 0.02)
    ),
    _define_transform(
        "HueSaturationValue",
        "shifting hue by up to 10°, and saturation and value by 20",
        hue_shift_limit=5,
        sat_shift_limit=20,
    ),
    _define_transform("RGBShift", "shifting each channel by up to 20"),
    _define_transform(
        "PlanckianJitter", "changing the colour temperature of the light", temperature_limit=(4500, 9000)
    ),
    _define_transform("FancyPCA", "shifting colours along their principal components"),
    _define_transform("RandomGamma", "a gamma from 0.7 to 1.4", gamma_limit=(70, 140)),
    _define_transform("RandomToneCurve", "a random tone curve"),
    _define_transform("AutoContrast", "stretching each channel to the full range"),
    _define_transform("CLAHE", "local histogram equalisation", clip_limit=(1, 2), tile_grid_size=(2, 2)),
    _define_transform("Equalize", "histogram equalisation"),
    _define_transform("Posterize", "reducing each channel to 4 to 6 bits", num_bits=(4, 6)),
    _define_transform("Solarize", "inverting the brightest values", threshold_range=(0.8, 0.95)),
    _define_transform("InvertImg", "inverting all values"),
    _define_transform("ToSepia", "a sepia tone"),
    _define_transform("ChannelDropout", "replacing one channel with grey", fill=128),
    _define_transform("ChromaticAberration", "colour fringes of a lens"),
    _define_transform("Illumination", "a linear gradient of brightness"),
    _define_transform(
        "PlasmaBrightnessContrast",
        "smooth local changes of brightness and contrast",
        brightness_range=(-0.2, 0.2),
        contrast_range=(-0.2, 0.2),
        **PLASMA_PARAMETERS,
    ),
)
_BLUR_AND_NOISE = (
    _define_transform("Blur", "a 3x3 box blur", blur_limit=(3, 3)),
    _define_transform(
        "GaussianBlur", "a Gaussian blur with a standard deviation of up to 1.5 pixels", sigma_limit=(0.3, 1.5)
    ),
    _define_transform("MotionBlur", "a motion blur of 3 to 7 pixels"),
    _define_transform("MedianBlur", "a 3x3 median filter", blur_limit=(3, 3)),
    _define_transform("AdvancedBlur", "a blur with a random kernel of 3 to 5 pixels", blur_limit=(3, 5)),
    _define_transform("Defocus", "a defocus blur with a radius of 1 to 2 pixels", radius=(1, 2)),
    _define_transform("GlassBlur", "swapping neighbouring pixels", sigma=0.5, max_delta=1, iterations=1),
    _define_transform("ZoomBlur", "a radial blur of up to 8%", max_factor=(1.03, 1.08)),
    _define_transform("Sharpen", "sharpening"),
    _define_transform("UnsharpMask", "unsharp masking"),
    _define_transform("Emboss", "a slight embossing"),
    _define_transform("RingingOvershoot", "ringing at edges", blur_limit=(7, 9)),
    _define_transform("Morphological", "a dilation by 2 to 3 pixels"),
    _define_transform("Superpixels", "replacing a few regions with their mean colour"),
    _define_transform(
        "Downscale",
        "resampling at 35 to 75% of the size",
        scale_range=(0.35, 0.75),
        interpolation_pair={"downscale": OPENCV_INTER_AREA, "upscale": OPENCV_INTER_LINEAR},
    ),
    _define_transform("ImageCompression", "JPEG compression at a quality of 30 to 90", quality_range=(30, 90)),
    _define_transform("ISONoise", "camera sensor noise"),
    _define_transform("ShotNoise", "photon noise", scale_range=(0.002, 0.02)),
    _define_transform(
        "AdditiveNoise", "adding one random offset per channel", noise_params={"ranges": [(-0.08, 0.08)]}
    ),
    _define_transform("MultiplicativeNoise", "multiplying by 0.9 to 1.1"),
    _define_transform("SaltAndPepper", "setting up to 2% of the pixels to black or white", amount=(0.002, 0.02)),
)
_OCCLUSION_AND_WEATHER = (
    AugmentationSpec("Erasing", None, "erasing a rectangle; replaces --RandomErasing", build_random_erasing),
    _define_transform(
        "CoarseDropout", "erasing 1 to 3 rectangles of 10 to 20% of each side", num_holes_range=(1, 3), fill=MEAN_COLOR
    ),
    _define_transform("GridDropout", "erasing a grid of small squares", ratio=0.3, fill=MEAN_COLOR),
    _define_transform(
        "XYMasking",
        "erasing a horizontal band of up to 15% of the height",
        num_masks_y=(1, 1),
        mask_y_length=lambda shape: (1, _scale_height(0.15)(shape)),
        fill=MEAN_COLOR,
    ),
    _define_transform("PixelDropout", "setting 1% of the pixels to black"),
    _define_transform("RandomShadow", "polygonal shadows", shadow_roi=(0, 0, 1, 1), shadow_intensity_range=(0.2, 0.5)),
    _define_transform("PlasmaShadow", "soft irregular shadows", shadow_intensity_range=(0.2, 0.5), **PLASMA_PARAMETERS),
    _define_transform("RandomRain", "streaks of rain", drop_length=6, blur_value=2, brightness_coefficient=0.9),
    _define_transform("RandomSnow", "bleaching the darkest areas, as snow does", brightness_coeff=1.5),
    _define_transform("RandomSunFlare", "a lens flare", src_radius=_scale_width(0.4), num_flare_circles_range=(1, 3)),
    _define_transform("RandomGravel", "patches of gravel in the lower half"),
    _define_transform("Spatter", "drops of water on the lens"),
)
CATALOG_AUGMENTATIONS = (*_GEOMETRY, *_COLOR, *_BLUR_AND_NOISE, *_OCCLUSION_AND_WEATHER)

AUGMENTATIONS = (*CORE_AUGMENTATIONS, *CATALOG_AUGMENTATIONS)
"""All augmentations that have a flag, in the order in which they are applied."""
