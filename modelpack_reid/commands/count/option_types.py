"""The option types of `count`: durations, lines, zones, regions of interest, anchors and start times."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any

from modelpack_reid.commands.options import OptionType
from modelpack_reid.counting.geometry import ANCHORS, Boundary, Line, Point, Zone
from modelpack_reid.vision.types import Box

SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
CLOCK_DURATION_PATTERN = re.compile(r"(?:(?P<hours>\d{1,6}):)?(?P<minutes>\d{1,6}):(?P<seconds>[0-5]\d(?:\.\d+)?)")
UNIT_DURATION_PATTERN = re.compile(r"(?P<amount>\d{1,9}(?:\.\d+)?) ?(?P<unit>[smhd]?)")
MAX_DURATION_SECONDS = timedelta.max.total_seconds()
MIN_ROI_SIDE_PIXELS = 16


@dataclass(frozen=True)
class PerInputValue[Value]:
    """An option's value for the input `input_name`; None if the flag has no `@INPUT`."""

    value: Value
    input_name: str | None = None


def format_boundary(boundary: Boundary, input_name: str | None = None) -> str:
    """Return a line or a zone as flag text: NAME[@INPUT]:X1,Y1,X2,Y2,..."""
    coordinates = _format_numbers(chain.from_iterable(boundary.points))
    return f"{append_input_name(boundary.name, input_name)}:{coordinates}"


def append_input_name(text: str, input_name: str | None) -> str:
    """Return TEXT@INPUT, or `text` alone if `input_name` is None."""
    return f"{text}@{input_name}" if input_name else text


def _split_input_name(text: str) -> PerInputValue[str]:
    """Split TEXT[@INPUT]."""
    value, _, input_name = text.partition("@")
    return PerInputValue(value.strip(), input_name.strip() or None)


def _format_numbers(numbers: Iterable[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


def _convert_number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError
    return float(value)


def _convert_numbers(values: Any) -> list[float]:
    """Convert comma-separated text, or an iterable of numbers."""
    if isinstance(values, str):
        return [float(part) for part in values.split(",")]
    return [_convert_number(value) for value in values]


def _parse_duration(text: str) -> float:
    if match := CLOCK_DURATION_PATTERN.fullmatch(text):
        return 3600 * int(match["hours"] or 0) + 60 * int(match["minutes"]) + float(match["seconds"])
    if match := UNIT_DURATION_PATTERN.fullmatch(text.lower()):
        return float(match["amount"]) * SECONDS_PER_UNIT[match["unit"]]
    raise ValueError


def _convert_duration(value: Any) -> float:
    """Convert a `timedelta`, or a number of seconds."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else _convert_number(value)
    if not 0 <= seconds <= MAX_DURATION_SECONDS:
        raise ValueError
    return seconds


def _convert_points(coordinates: Any) -> tuple[Point, ...]:
    """Convert text, a flat sequence `x1, y1, x2, y2, ...`, or a sequence of `(x, y)` pairs."""
    if not isinstance(coordinates, str):
        coordinates = list(coordinates)
        if not any(isinstance(element, Real) for element in coordinates):
            return tuple((_convert_number(x), _convert_number(y)) for x, y in coordinates)

    numbers = _convert_numbers(coordinates)
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def _convert_boundary(boundary_type: type[Boundary], value: Any) -> PerInputValue[Boundary]:
    """Convert an instance of `boundary_type`, or a `(label, coordinates)` pair whose label is NAME[@INPUT]."""
    label, coordinates = (value.name, value.points) if isinstance(value, boundary_type) else value
    if not isinstance(label, str):
        raise TypeError
    name = _split_input_name(label)
    if not name.value:
        raise ValueError

    points = _convert_points(coordinates)
    if boundary_type is Zone:
        return PerInputValue(Zone(name.value, points), name.input_name)
    start, end = points
    return PerInputValue(Line(name.value, start, end), name.input_name)


def _make_boundary_type(expected: str, boundary_type: type[Boundary]) -> OptionType:
    def parse(text: str) -> PerInputValue[Boundary]:
        label, _, coordinates = text.rpartition(":")
        return _convert_boundary(boundary_type, (label, coordinates))

    def format_option(option: PerInputValue[Boundary]) -> str:
        return format_boundary(option.value, option.input_name)

    return OptionType(expected, parse, format_option, partial(_convert_boundary, boundary_type))


def _convert_roi(value: Any) -> Box:
    """Convert text or four numbers to whole pixels. They stay floats, as `--memory` files hash the box's `repr`."""
    coordinates = _convert_numbers(value)
    if not all(0 <= coordinate < math.inf for coordinate in coordinates):
        raise ValueError

    left, top, right, bottom = (coordinate // 1 for coordinate in coordinates)
    if min(right - left, bottom - top) < MIN_ROI_SIDE_PIXELS:
        raise ValueError
    return left, top, right, bottom


def _convert_start_time(value: Any) -> datetime:
    """Convert ISO 8601 text, a `datetime`, or a `date`, which stands for its midnight."""
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time.min)
    return datetime.fromisoformat(value)


def _convert_anchor(value: Any) -> str:
    name = value.lower().replace("centre", "center") if isinstance(value, str) else None
    if name not in ANCHORS:
        raise ValueError
    return name


def _make_per_input_type[Value](
    expected: str, convert_value: Callable[[Any], Value], format_value: Callable[[Value], str]
) -> OptionType:
    """Return the type of VALUE[@INPUT]. In Python, that is a value or an entry of a mapping by input name."""

    def parse(text: str) -> PerInputValue[Value]:
        option = _split_input_name(text)
        return PerInputValue(convert_value(option.value), option.input_name)

    def format_option(option: PerInputValue[Value]) -> str:
        return append_input_name(format_value(option.value), option.input_name)

    def convert(item: Any) -> PerInputValue[Value]:
        match item:
            case (str(input_name), value):
                return PerInputValue(convert_value(value), input_name)
        return PerInputValue(convert_value(item))

    return OptionType(
        f"{expected}, followed by @INPUT to apply to one of several inputs", parse, format_option, convert
    )


DURATION = OptionType(
    "a duration such as 90, 15m, 2h, 7d or 1:30:00", _parse_duration, "{:g}".format, _convert_duration
)
LINE = _make_boundary_type("NAME:X1,Y1,X2,Y2 with two distinct points", Line)
ZONE = _make_boundary_type("NAME:X1,Y1,X2,Y2,X3,Y3,... with the vertices of a polygon", Zone)
ROI = _make_per_input_type(
    f"LEFT,TOP,RIGHT,BOTTOM, at least {MIN_ROI_SIDE_PIXELS} pixels wide and high", _convert_roi, _format_numbers
)
ANCHOR = _make_per_input_type(" or ".join(ANCHORS), _convert_anchor, str)
START_TIME = _make_per_input_type("a date and time such as 2027-03-01T09:00", _convert_start_time, datetime.isoformat)
