"""Drawing of labelled boxes, image grids and ranked retrieval results, with Pillow."""

import colorsys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from modelpack_reid.vision.images import encode_image, resize_image, resize_to_fit
from modelpack_reid.vision.types import ImageArray, Shape

Color = tuple[int, int, int]
"""RGB, from 0 to 255."""

PALETTE_FIRST_HUE = 0.58
PALETTE_HUE_STEP = 0.618034
"""The inverse of the golden ratio, which keeps the hues of nearby indices far apart."""

MIN_FONT_SIZE = 11
LABEL_PADDING = 2
GRID_GAP = 6

THUMBNAIL_SHAPE = (160, 80)
THUMBNAIL_BORDER = 4
THUMBNAIL_CAPTION_HEIGHT = 20
THUMBNAIL_FONT_SIZE = 13
MATCH_COLORS = {True: (0, 150, 70), False: (205, 50, 50), None: (110, 110, 110)}

JPEG_QUALITY = 90
MAX_FILE_STEM_LENGTH = 50


@dataclass(frozen=True)
class Overlay:
    """A box with a caption, to draw on an image.

    Attributes:
        box: xyxy in pixels, or None for only a caption, in the top left corner of the image.
        caption: The text above the box.
        color_index: An index for `get_palette_color`, or None for a white box without a caption.
    """

    box: Sequence[float] | None
    caption: str = ""
    color_index: int | None = None


def get_palette_color(color_index: int) -> Color:
    """Return a colour that is dark enough for white text, and distinct from those of nearby indices."""
    hue = (PALETTE_FIRST_HUE + color_index * PALETTE_HUE_STEP) % 1
    return convert_hsv_to_color(hue, saturation=0.9, value=0.8)


def convert_hsv_to_color(hue: float, saturation: float, value: float) -> Color:
    """Convert HSV components from 0 to 1 into an 8-bit RGB colour."""
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, value)
    return int(255 * red), int(255 * green), int(255 * blue)


@lru_cache
def load_font(size: int) -> Any:
    """Return Pillow's built-in font at `size` pixels."""
    return ImageFont.load_default(size)


def get_font_size(image: Image.Image) -> int:
    """Return the font size for labels on `image`, in pixels, proportional to its shorter side."""
    return max(MIN_FONT_SIZE, min(image.size) // 30)


def draw_label(image: Image.Image, position: Sequence[float], text: str, color: Color) -> None:
    """Draw `text` in place, in white on a rectangle of `color`.

    `position` is the x and y of the rectangle's bottom left corner. The label is shifted to stay inside the image.
    """
    draw = ImageDraw.Draw(image)
    font_size = get_font_size(image)
    font = load_font(font_size)
    text = " ".join(text.split())

    width = draw.textlength(text, font) + 2 * LABEL_PADDING
    height = font_size + 2 * LABEL_PADDING
    x, y = position[:2]
    left = max(min(x, image.width - width), 0)
    top = max(min(y, image.height) - height, 0)

    draw.rectangle((left, top, left + width, top + height), fill=color)
    draw.text((left + LABEL_PADDING, top + 1), text, fill="white", font=font)


def draw_overlays(image: ImageArray, overlays: Iterable[Overlay]) -> Image.Image:
    """Return a copy of `image` with `overlays` drawn on it, in order."""
    canvas = Image.fromarray(image)
    line_width = max(1, round(get_font_size(canvas) / 7))

    for overlay in overlays:
        color = None if overlay.color_index is None else get_palette_color(overlay.color_index)
        if overlay.box is not None:
            ImageDraw.Draw(canvas).rectangle(list(overlay.box), outline=color or "white", width=line_width)
        if color is not None:
            position = (0, 0) if overlay.box is None else overlay.box
            draw_label(canvas, position, overlay.caption, color)
    return canvas


def resize_and_draw_overlays(image: ImageArray, overlays: Iterable[Overlay], max_shape: Shape) -> Image.Image:
    """Resize `image` to fit `max_shape`, and draw `overlays`, whose boxes are in pixels of the original image."""
    resized = resize_to_fit(image, max_shape)
    scale_y, scale_x = np.divide(resized.shape[:2], image.shape[:2])
    box_scale = np.array([scale_x, scale_y, scale_x, scale_y])

    def scale_overlay(overlay: Overlay) -> Overlay:
        if overlay.box is None:
            return overlay
        return replace(overlay, box=(box_scale * overlay.box).tolist())

    return draw_overlays(resized, map(scale_overlay, overlays))


def make_image_grid(images: Sequence[Image.Image], column_count: int) -> Image.Image:
    """Arrange `images` row by row on a white background, in cells as large as the largest image."""
    column_pitch = max(image.width for image in images) + GRID_GAP
    row_pitch = max(image.height for image in images) + GRID_GAP
    grid_width = min(column_count, len(images)) * column_pitch - GRID_GAP
    grid_height = ceil(len(images) / column_count) * row_pitch - GRID_GAP

    grid = Image.new("RGB", (grid_width, grid_height), "white")
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        grid.paste(image, (column * column_pitch, row * row_pitch))
    return grid


def make_ranking_strip(
    images: Sequence[ImageArray | None], captions: Sequence[str], matches: Sequence[bool | None]
) -> Image.Image:
    """Return a row of captioned thumbnails, such as a query followed by its nearest gallery images.

    Args:
        images: None leaves a thumbnail empty.
        captions: One per image.
        matches: One per image. True gives a green border and appends "match" to the caption, False gives a red border,
            and None a grey one.
    """
    thumbnails = [
        _make_thumbnail(image, caption, is_match)
        for image, caption, is_match in zip(images, captions, matches, strict=True)
    ]
    return make_image_grid(thumbnails, column_count=len(thumbnails))


def save_numbered_image(image: Image.Image, directory: Path, index: int, source_path: str) -> None:
    """Write `image` to `directory` as a JPEG that is named after `source_path`.

    The name starts with the 0-based `index` plus one, because two sources may have the same file name.
    """
    stem = PurePath(source_path).stem[:MAX_FILE_STEM_LENGTH]
    directory.mkdir(exist_ok=True)
    (directory / f"{index + 1:06}-{stem}.jpg").write_bytes(encode_image(image, "JPEG", JPEG_QUALITY))


def _make_thumbnail(image: ImageArray | None, caption: str, is_match: bool | None) -> Image.Image:
    image_height, image_width = THUMBNAIL_SHAPE
    width = image_width + 2 * THUMBNAIL_BORDER
    height = image_height + THUMBNAIL_BORDER + THUMBNAIL_CAPTION_HEIGHT

    thumbnail = Image.new("RGB", (width, height), MATCH_COLORS[is_match])
    if image is not None:
        thumbnail.paste(Image.fromarray(resize_image(image, THUMBNAIL_SHAPE)), (THUMBNAIL_BORDER, THUMBNAIL_BORDER))

    text = f"{caption} match" if is_match else caption
    text_center = (width / 2, height - THUMBNAIL_CAPTION_HEIGHT / 2)
    ImageDraw.Draw(thumbnail).text(text_center, text, fill="white", font=load_font(THUMBNAIL_FONT_SIZE), anchor="mm")
    return thumbnail
