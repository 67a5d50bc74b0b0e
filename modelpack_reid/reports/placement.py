"""The page on which a user clicks lines and zones, and copies their flags."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from modelpack_reid.counting.camera import CameraConfig
from modelpack_reid.counting.geometry import Line
from modelpack_reid.reports.pages import encode_image_url, write_page
from modelpack_reid.vision.types import ImageArray


def write_placement_page(path: Path, cameras: Sequence[CameraConfig], images: Sequence[ImageArray]) -> None:
    """Write the page with one full-size frame per camera, and with the cameras' lines and zones."""
    views = [
        {
            "name": camera.name,
            "height": image.shape[0],
            "width": image.shape[1],
            "image_url": encode_image_url(Image.fromarray(image)),
        }
        for camera, image in zip(cameras, images, strict=True)
    ]
    boundaries = [
        {
            "kind": "line" if isinstance(boundary, Line) else "zone",
            "name": boundary.name.removesuffix(f"@{camera.name}"),
            "input": camera.name,
            "points": boundary.points,
        }
        for camera in cameras
        for boundary in camera.boundaries
    ]
    write_page(path, "placement.html", views=views, boundaries=boundaries)
