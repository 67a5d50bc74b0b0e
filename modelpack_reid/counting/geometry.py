"""Counting lines and zones, in image coordinates: pixels, with x to the right and y downwards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from modelpack_reid.vision.types import Box

Point = tuple[float, float]

VIEW_MARGIN_PIXELS = 1
DEFAULT_ANCHOR = "feet"
ANCHORS = {"feet": 0.0, "center": 0.5}
"""The height of each counted point above the bottom of a box, as a fraction of the box's height."""


@dataclass(frozen=True)
class Line:
    """A directed line segment. Crossing to its right-hand side, as seen from `start` towards `end`, counts as "in"."""

    name: str
    start: Point
    end: Point

    def __post_init__(self) -> None:
        _require_finite(self.points)
        if self.start == self.end:
            raise ValueError(f"Line {self.name!r} requires two distinct points, but both are {self.start}.")

    @property
    def points(self) -> tuple[Point, ...]:
        """The start and the end."""
        return self.start, self.end

    def compute_signed_distance(self, point: Point) -> float:
        """Return the distance in pixels from `point` to the infinite line: positive on the "in" side."""
        return _compute_cross_product(self.start, self.end, point) / math.dist(self.start, self.end)

    def is_within_span(self, point: Point) -> bool:
        """Return whether the orthogonal projection of `point` lies between `start` and `end`."""
        start_x, start_y = self.start
        end_x, end_y = self.end
        x, y = point
        dot_product = (end_x - start_x) * (x - start_x) + (end_y - start_y) * (y - start_y)
        return 0 <= dot_product / math.dist(self.start, self.end) ** 2 <= 1


class _ZoneEdge(NamedTuple):
    """One edge of a polygon. Points and the unit `direction` are complex numbers, `x + yj`."""

    start: complex
    end: complex
    direction: complex
    length: float


@dataclass(frozen=True)
class Zone:
    """A polygon, convex or not, in which occupancy and dwell time are measured."""

    name: str
    vertices: tuple[Point, ...]

    def __post_init__(self) -> None:
        _require_finite(self.vertices)
        if not any(_compute_cross_product(self.vertices[0], *pair) for pair in pairwise(self.vertices[1:])):
            raise ValueError(f"Zone {self.name!r} requires at least 3 non-collinear vertices, but got {self.vertices}.")

    @property
    def points(self) -> tuple[Point, ...]:
        """The vertices."""
        return self.vertices

    def compute_signed_distance(self, point: Point) -> float:
        """Return the distance in pixels from `point` to the nearest edge: positive inside, by the even-odd rule."""
        position = complex(*point)
        is_inside = False
        min_distance = math.inf
        for start, end, direction, length in self._edges:
            # The real part of the offset is along the edge, and the imaginary part is to its right.
            offset = (position - start) / direction
            if offset.real < 0:
                distance = abs(offset)
            elif offset.real > length:
                distance = abs(offset - length)
            else:
                distance = abs(offset.imag)
            if distance < min_distance:
                min_distance = distance

            # Cast a horizontal ray from the point; each edge that it intersects toggles the result.
            if (start.imag > position.imag) != (end.imag > position.imag):
                is_inside ^= (offset.imag > 0) == (end.imag > start.imag)
        return min_distance if is_inside else -min_distance

    @cached_property
    def _edges(self) -> list[_ZoneEdge]:
        """The edges of non-zero length."""
        closed_polygon = [complex(*vertex) for vertex in (*self.vertices, self.vertices[0])]
        edges = []
        for start, end in pairwise(closed_polygon):
            length = abs(end - start)
            if length:
                edges.append(_ZoneEdge(start, end, (end - start) / length, length))
        return edges


Boundary = Line | Zone


def get_anchor_point(box: Box, view: Box, anchor: str = DEFAULT_ANCHOR) -> Point:
    """Return a person's position: the `anchor` of the xyxy `box`, clamped to the interior of `view`.

    With the clamp, a person whose feet are outside the view still crosses a line that ends at the view's edge.
    """
    left, top, right, bottom = box
    view_left, view_top, view_right, view_bottom = view
    x = min(max((left + right) / 2, view_left + VIEW_MARGIN_PIXELS), view_right - VIEW_MARGIN_PIXELS)
    y = min(
        max(bottom - ANCHORS[anchor] * (bottom - top), view_top + VIEW_MARGIN_PIXELS), view_bottom - VIEW_MARGIN_PIXELS
    )
    return x, y


def compute_bounding_box(points: Sequence[Point]) -> Box:
    """Return the smallest xyxy box that contains `points`."""
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _compute_cross_product(start: Point, end: Point, point: Point) -> float:
    """Return the 2-D cross product of `end - start` and `point - start`."""
    start_x, start_y = start
    end_x, end_y = end
    x, y = point
    return (end_x - start_x) * (y - start_y) - (end_y - start_y) * (x - start_x)


def _require_finite(points: Sequence[Point]) -> None:
    if not all(math.isfinite(x) and math.isfinite(y) for x, y in points):
        raise ValueError(f"Expected finite coordinates, but got {points}.")
