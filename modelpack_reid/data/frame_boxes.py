"""Conversion of a frame's boxes from the coordinates of its label file to the pixels of its decoded image."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.vision.boxes import NORMALIZED_SHAPE
from modelpack_reid.vision.images import ImageFile, UnreadableImageError
from modelpack_reid.vision.types import Box, Shape


class _Flips(NamedTuple):
    """The axes along which an image is mirrored after it has been transposed."""

    is_horizontal: bool
    is_vertical: bool


_FLIPS_BY_EXIF_ORIENTATION = {
    5: _Flips(is_horizontal=False, is_vertical=False),
    6: _Flips(is_horizontal=True, is_vertical=False),
    7: _Flips(is_horizontal=True, is_vertical=True),
    8: _Flips(is_horizontal=False, is_vertical=True),
}
"""The EXIF orientations that swap the width and the height."""


def convert_boxes_to_pixels(frame: Sample, image_shape: Shape) -> Sample:
    """Return `frame` with its boxes in pixels, clipped to the image, and without the boxes that then have no area.

    Args:
        frame: A frame whose boxes are relative to `frame.reference_shape`.
        image_shape: Height and width of the image, after its EXIF orientation has been applied.

    Raises:
        UnreadableImageError: If the labels are for an image of another size.
    """
    height, width = image_shape
    transform_box = _select_box_transform(frame, image_shape)

    def convert_annotations(annotations: tuple[Annotation, ...]) -> tuple[Annotation, ...]:
        converted_annotations = []
        for annotation in annotations:
            if not annotation.box:
                continue
            left, top, right, bottom = transform_box(annotation.box)
            left = max(left, 0)
            top = max(top, 0)
            right = min(right, width)
            bottom = min(bottom, height)
            if right > left and bottom > top:
                converted_annotations.append(replace(annotation, box=(left, top, right, bottom)))
        return tuple(converted_annotations)

    return frame.copy_with(
        annotations=convert_annotations(frame.annotations),
        ignore_regions=convert_annotations(frame.ignore_regions),
        reference_shape=image_shape,
    )


def _select_box_transform(frame: Sample, image_shape: Shape) -> Callable[[Box], Box]:
    """Return the function that maps a box of `frame` to the pixels of an image of `image_shape`."""
    if frame.reference_shape == NORMALIZED_SHAPE:
        return partial(_denormalize_box, image_shape=image_shape)
    if frame.reference_shape is None or frame.reference_shape == image_shape:
        return lambda box: box

    # Some labelling tools ignore the EXIF orientation, so their boxes refer to the image as it is stored.
    height, width = image_shape
    if frame.reference_shape == (width, height) and isinstance(frame.image_source, ImageFile):
        flips = _FLIPS_BY_EXIF_ORIENTATION.get(frame.image_source.read_exif_orientation())
        if flips is not None:
            return partial(_transpose_box, image_shape=image_shape, flips=flips)

    label_height, label_width = frame.reference_shape
    raise UnreadableImageError(
        f"{frame.image_source} (it is {width} by {height}, and its labels are for {label_width} by {label_height})"
    )


def _denormalize_box(box: Box, image_shape: Shape) -> Box:
    height, width = image_shape
    left, top, right, bottom = box
    return left * width, top * height, right * width, bottom * height


def _transpose_box(box: Box, image_shape: Shape, flips: _Flips) -> Box:
    """Swap the x and y axes of `box`, then mirror it within `image_shape`."""
    height, width = image_shape
    top, left, bottom, right = box
    x_min, x_max = (width - right, width - left) if flips.is_horizontal else (left, right)
    y_min, y_max = (height - bottom, height - top) if flips.is_vertical else (top, bottom)
    return x_min, y_min, x_max, y_max
