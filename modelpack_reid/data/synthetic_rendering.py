"""Rendering of the synthetic street scenes.

Each camera has its own background, brightness and colour cast. Raw pixels and untrained features therefore depend more
on the camera than on the person, so the dataset cannot be solved without training.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from modelpack_reid.vision.drawing import Color, convert_hsv_to_color
from modelpack_reid.vision.types import Box, ImageArray

SCENE_HEIGHT = 128
SCENE_WIDTH = 192
HORIZON_Y = 56
NOISE_STD = 4

# These separate the random streams that are seeded with a camera index and with a person id.
BACKGROUND_STREAM_ID = 1
APPEARANCE_STREAM_ID = 2

SKIN_COLORS = ((244, 205, 175), (214, 164, 120), (160, 110, 75), (100, 66, 45))
HAIR_COLORS = ((25, 20, 18), (95, 60, 30), (220, 190, 110), (165, 60, 30), (190, 190, 190))
SHOE_COLOR = (30, 30, 30)
CAR_WINDOW_COLOR = (170, 205, 225)
CAR_WHEEL_COLOR = (20, 20, 20)

# Coordinates of body parts are fractions of the person's box.
HIP_Y = 0.54
LEG_LENGTH = 0.46
ANKLE_Y = 0.95
KNEE_Y = 0.72
SHIRT_PATTERNS: tuple[list[Box], ...] = (
    [],
    [(0.22, top, 0.78, top + 0.04) for top in (0.23, 0.34, 0.45)],
    [(0.43, 0.17, 0.57, 0.55)],
    [(0.35, 0.26, 0.65, 0.4)],
)
"""The rectangles of a plain shirt, horizontal stripes, a vertical stripe and a logo."""


@dataclass(frozen=True, slots=True)
class Pedestrian:
    """One person in one frame. `person_id` determines the appearance."""

    person_id: int
    box: Box
    is_leftward: bool


@dataclass(frozen=True)
class _Appearance:
    """The attributes of a person that are the same in every frame."""

    shirt_color: Color
    pattern_color: Color
    trousers_color: Color
    bag_color: Color
    skin_color: Color
    hair_color: Color
    pattern_index: int
    trousers_bottom_y: float
    has_bag: bool

    @property
    def has_long_sleeves(self) -> bool:
        return self.pattern_index % 2 == 1


def render_scene(
    camera_index: int, frame_index: int, pedestrians: Sequence[Pedestrian], car_boxes: Sequence[Box]
) -> ImageArray:
    """Return the RGB frame, `[SCENE_HEIGHT, SCENE_WIDTH, 3]`. The same arguments give the same pixels."""
    rng = np.random.default_rng([camera_index, frame_index])
    image = Image.new("RGB", (SCENE_WIDTH, SCENE_HEIGHT))
    draw = ImageDraw.Draw(image)

    _draw_background(draw, camera_index)
    for box in car_boxes:
        _draw_car(draw, box, _sample_color(rng))
    for pedestrian in pedestrians:
        _draw_pedestrian(draw, pedestrian, stride_fraction=rng.uniform(0, 1))

    color_cast = np.random.default_rng(camera_index).uniform(0.75, 1.15, size=3)
    channel_gains = (color_cast * rng.uniform(0.8, 1.1)).astype(np.float32)
    noise = NOISE_STD * rng.standard_normal((SCENE_HEIGHT, SCENE_WIDTH, 1), np.float32)
    return np.clip(np.asarray(image) * channel_gains + noise, 0, 255).astype(np.uint8)


def _sample_color(rng: np.random.Generator, max_saturation: float = 1.0) -> Color:
    hue = rng.random()
    saturation = rng.uniform(0.1, max_saturation)
    value = rng.uniform(0.25, 1)
    return convert_hsv_to_color(hue, saturation, value)


def _sample_appearance(person_id: int) -> _Appearance:
    rng = np.random.default_rng([person_id, 0, APPEARANCE_STREAM_ID])
    return _Appearance(
        shirt_color=_sample_color(rng),
        pattern_color=_sample_color(rng),
        trousers_color=_sample_color(rng),
        bag_color=_sample_color(rng),
        skin_color=SKIN_COLORS[rng.integers(len(SKIN_COLORS))],
        hair_color=HAIR_COLORS[rng.integers(len(HAIR_COLORS))],
        pattern_index=int(rng.integers(len(SHIRT_PATTERNS))),
        trousers_bottom_y=rng.choice((KNEE_Y, ANKLE_Y, ANKLE_Y)),
        has_bag=rng.random() < 0.4,
    )


def _convert_to_pixels(box: Box, *coordinates: float) -> list[float]:
    """Convert alternating x and y `coordinates` from fractions of `box` to pixels."""
    left, top, right, bottom = box
    pixels = []
    for x, y in zip(coordinates[::2], coordinates[1::2], strict=True):
        pixels.append(left + x * (right - left - 1))
        pixels.append(top + y * (bottom - top - 1))
    return pixels


def _draw_background(draw: ImageDraw.ImageDraw, camera_index: int) -> None:
    """Draw a row of buildings with windows, above a pavement with lines in perspective."""
    rng = np.random.default_rng([camera_index, 0, BACKGROUND_STREAM_ID])

    left = 0
    while left < SCENE_WIDTH:
        right = left + int(rng.integers(28, 56))
        draw.rectangle((left, 0, right, HORIZON_Y), fill=_sample_color(rng, max_saturation=0.5))
        window_color = _sample_color(rng, max_saturation=0.4)
        for x in range(left + 4, right - 8, 12):
            for y in range(4, HORIZON_Y - 12, 16):
                draw.rectangle((x, y, x + 6, y + 9), fill=window_color)
        left = right

    draw.rectangle((0, HORIZON_Y, SCENE_WIDTH, SCENE_HEIGHT), fill=_sample_color(rng, max_saturation=0.3))
    line_color = _sample_color(rng, max_saturation=0.2)
    line_spacing = int(rng.integers(14, 40))
    for x in range(-SCENE_WIDTH, 2 * SCENE_WIDTH, line_spacing):
        draw.line((SCENE_WIDTH / 4 + x / 2, HORIZON_Y, x, SCENE_HEIGHT), fill=line_color)


def _draw_car(draw: ImageDraw.ImageDraw, box: Box, body_color: Color) -> None:
    cabin = _convert_to_pixels(box, 0.15, 0.4, 0.3, 0, 0.7, 0, 0.85, 0.4)
    draw.polygon(cabin, fill=CAR_WINDOW_COLOR, outline=body_color, width=2)

    body = _convert_to_pixels(box, 0, 0.38, 1, 0.82)
    draw.rounded_rectangle(body, radius=3, fill=body_color)

    for wheel_left in (0.12, 0.7):
        draw.ellipse(_convert_to_pixels(box, wheel_left, 0.6, wheel_left + 0.18, 1), fill=CAR_WHEEL_COLOR)


def _draw_pedestrian(draw: ImageDraw.ImageDraw, pedestrian: Pedestrian, stride_fraction: float) -> None:
    """Draw a person whose limbs are spread by `stride_fraction`, from 0 to 1."""
    box = pedestrian.box
    appearance = _sample_appearance(pedestrian.person_id)

    for side in (-1, 1):
        _draw_leg(draw, box, appearance, side, stride_fraction)
        _draw_arm(draw, box, appearance, side, stride_fraction)

    draw.rectangle(_convert_to_pixels(box, 0.22, 0.17, 0.78, 0.55), fill=appearance.shirt_color)
    for rectangle in SHIRT_PATTERNS[appearance.pattern_index]:
        draw.rectangle(_convert_to_pixels(box, *rectangle), fill=appearance.pattern_color)

    if appearance.has_bag:
        bag_left = 0.7 if pedestrian.is_leftward else 0.0
        draw.rectangle(_convert_to_pixels(box, bag_left, 0.42, bag_left + 0.3, 0.62), fill=appearance.bag_color)

    draw.ellipse(_convert_to_pixels(box, 0.32, 0, 0.68, 0.17), fill=appearance.skin_color)
    draw.chord(_convert_to_pixels(box, 0.3, 0, 0.7, 0.15), start=180, end=360, fill=appearance.hair_color)


def _draw_leg(draw: ImageDraw.ImageDraw, box: Box, appearance: _Appearance, side: int, stride_fraction: float) -> None:
    """Draw the shoe, the skin and the trousers, each from the hip down. `side` is -1 for left or 1 for right."""
    hip_x = 0.5 + side * 0.13
    foot_x = 0.5 + side * (0.13 + 0.22 * stride_fraction)
    layers = (
        (SHOE_COLOR, 1.0),
        (appearance.skin_color, ANKLE_Y),
        (appearance.trousers_color, appearance.trousers_bottom_y),
    )
    for color, end_y in layers:
        end_x = hip_x + (foot_x - hip_x) * (end_y - HIP_Y) / LEG_LENGTH
        top_edge = (hip_x - 0.13, HIP_Y, hip_x + 0.13, HIP_Y)
        bottom_edge = (end_x + 0.1, end_y, end_x - 0.1, end_y)
        draw.polygon(_convert_to_pixels(box, *top_edge, *bottom_edge), fill=color)


def _draw_arm(draw: ImageDraw.ImageDraw, box: Box, appearance: _Appearance, side: int, stride_fraction: float) -> None:
    shoulder_x = 0.5 + side * 0.28
    hand_x = 0.5 + side * (0.36 + 0.07 * stride_fraction)
    top_edge = (shoulder_x - 0.08, 0.19, shoulder_x + 0.08, 0.19)
    bottom_edge = (hand_x + 0.07, 0.52, hand_x - 0.07, 0.52)
    color = appearance.shirt_color if appearance.has_long_sleeves else appearance.skin_color
    draw.polygon(_convert_to_pixels(box, *top_edge, *bottom_edge), fill=color)
