"""Drawing a camera's lines, zones and region of interest on its frames."""

from collections.abc import Mapping

from PIL import Image, ImageDraw

from modelpack_reid.counting.camera import CameraConfig
from modelpack_reid.counting.geometry import Line, Point
from modelpack_reid.vision.drawing import draw_label, get_font_size
from modelpack_reid.vision.types import ImageArray

LINE_COLOR = (230, 40, 90)
ZONE_COLOR = (0, 130, 200)
ZONE_FILL_COLOR = (*ZONE_COLOR, 50)
ROI_COLOR = (240, 160, 0)
GRID_COLOR = (255, 255, 255, 130)
LABEL_COLOR = (0, 0, 0)

ARROW_LENGTH = 3
ARROWHEAD_HALF_WIDTH = 0.6
"""The arrow's dimensions are multiples of the font size."""

GRID_STEPS_PIXELS = (10, 20, 50, 100, 200, 500, 1000)
MAX_GRID_LINES = 20


def draw_boundaries(image: Image.Image, camera: CameraConfig, captions: Mapping[str, str] | None = None) -> None:
    """Draw the region of interest, the lines and the zones of `camera` on `image`, in place.

    Args:
        image: A frame of `camera`, at any scale.
        camera: The geometry to draw. Each line gets an arrow that points in its "in" direction.
        captions: By boundary name, a text to draw in place of the name.
    """
    draw = ImageDraw.Draw(image, "RGBA")
    _, frame_width = camera.frame_shape
    scale = image.width / frame_width
    stroke_width = max(2, get_font_size(image) // 6)

    if camera.crop_region:
        draw.rectangle([coordinate * scale for coordinate in camera.view], outline=ROI_COLOR, width=stroke_width)

    for boundary in camera.boundaries:
        points = [(x * scale, y * scale) for x, y in boundary.points]
        if isinstance(boundary, Line):
            _draw_line_with_arrow(image, points[0], points[1], stroke_width)
            color = LINE_COLOR
        else:
            draw.polygon(points, fill=ZONE_FILL_COLOR, outline=ZONE_COLOR, width=stroke_width)
            color = ZONE_COLOR
        caption = captions[boundary.name] if captions else boundary.name
        draw_label(image, points[0], caption, color)


def render_preview(frame_image: ImageArray, camera: CameraConfig) -> Image.Image:
    """Return a full-size frame with a labelled pixel grid and the geometry of `camera`."""
    image = Image.fromarray(frame_image)
    draw = ImageDraw.Draw(image, "RGBA")

    min_label_spacing = 3 * get_font_size(image) + 1
    min_step = max(max(image.size) / MAX_GRID_LINES, min_label_spacing)
    step = next((step for step in GRID_STEPS_PIXELS if step >= min_step), GRID_STEPS_PIXELS[-1])

    for x in range(step, image.width, step):
        draw.line((x, 0, x, image.height), GRID_COLOR)
        draw_label(image, (x, 0), str(x), LABEL_COLOR)
    for y in range(step, image.height, step):
        draw.line((0, y, image.width, y), GRID_COLOR)
        draw_label(image, (0, y), str(y), LABEL_COLOR)

    draw_boundaries(image, camera)
    return image


def _draw_line_with_arrow(image: Image.Image, start_point: Point, end_point: Point, stroke_width: int) -> None:
    """Draw a line and its "in" arrow. Points are complex numbers, so `1j` rotates a vector to the "in" side."""
    font_size = get_font_size(image)
    start = complex(*start_point)
    end = complex(*end_point)
    inward_step = (end - start) / abs(end - start) * 1j * font_size

    midpoint = (start + end) / 2
    tip = midpoint + ARROW_LENGTH * inward_step
    first_corner = tip - inward_step * complex(1, ARROWHEAD_HALF_WIDTH)
    second_corner = tip - inward_step * complex(1, -ARROWHEAD_HALF_WIDTH)

    draw = ImageDraw.Draw(image, "RGBA")
    for polyline in ((start, end), (midpoint, tip), (first_corner, tip, second_corner)):
        draw.line([(point.real, point.imag) for point in polyline], LINE_COLOR, stroke_width)

    label_center = tip + inward_step
    draw_label(image, (label_center.real - font_size / 2, label_center.imag + font_size / 2), "in", LINE_COLOR)
