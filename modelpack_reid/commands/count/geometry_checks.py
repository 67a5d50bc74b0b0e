"""Validation of `--line`, `--zone` and `--roi` against the frame."""

from modelpack_reid.commands.count.option_types import format_boundary
from modelpack_reid.counting.camera import CameraConfig
from modelpack_reid.counting.geometry import Boundary, compute_bounding_box
from modelpack_reid.errors import UserError
from modelpack_reid.vision.types import Box

MIN_EXTENT_PIXELS = 2
"""The minimum extent of a line or a zone. Coordinates that were given as fractions of the frame span at most 1."""


def check_pixel_units(boundary: Boundary) -> None:
    """Raise `UserError` if `boundary` is so small that its coordinates are probably fractions of the frame."""
    left, top, right, bottom = compute_bounding_box(boundary.points)
    if max(right - left, bottom - top) < MIN_EXTENT_PIXELS:
        raise UserError(
            f"{format_boundary(boundary)} spans less than {MIN_EXTENT_PIXELS} pixels. Coordinates are in pixels, not "
            "fractions of the frame; --preview draws a pixel grid."
        )


def check_roi(camera: CameraConfig) -> None:
    """Raise `UserError` if the region of interest extends outside the frame."""
    _require_inside_frame(camera.view, camera, "--roi")


def check_camera_geometry(camera: CameraConfig) -> None:
    """Raise `UserError` if the region of interest, a line or a zone does not fit the frame or the view."""
    check_roi(camera)

    view_left, view_top, view_right, view_bottom = camera.view
    for boundary in camera.boundaries:
        bounding_box = compute_bounding_box(boundary.points)
        _require_inside_frame(bounding_box, camera, format_boundary(boundary))

        left, top, right, bottom = bounding_box
        if right <= view_left or left >= view_right or bottom <= view_top or top >= view_bottom:
            raise UserError(
                f"{format_boundary(boundary)} lies outside the view of {camera.name} or on its edge, so no track can "
                "cross it. Move it, or enlarge --roi."
            )


def _require_inside_frame(box: Box, camera: CameraConfig, description: str) -> None:
    left, top, right, bottom = box
    height, width = camera.frame_shape
    if left < 0 or top < 0 or right > width or bottom > height:
        raise UserError(
            f"{description} extends outside the frame of {camera.name}, which is {width} by {height} pixels. "
            "--preview draws a pixel grid."
        )
