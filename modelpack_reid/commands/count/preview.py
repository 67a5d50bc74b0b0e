"""The output of `--preview`: one frame per input, with a pixel grid, the lines and the zones, and a page."""

from typing import Any

from modelpack_reid.commands.count.inputs import open_inputs, stop_inputs
from modelpack_reid.commands.count.settings import CountSettings
from modelpack_reid.counting.annotation import render_preview
from modelpack_reid.io.outputs import write_atomically
from modelpack_reid.reports.placement import write_placement_page
from modelpack_reid.video.source import FrameSource
from modelpack_reid.vision.types import ImageArray

PAGE_FILE = "preview.html"


def write_previews(settings: CountSettings) -> dict[str, Any]:
    """Write preview-NAME.png per input, and preview.html. They replace earlier ones."""
    inputs = open_inputs(settings)
    stop_inputs(inputs)

    preview_paths = []
    frame_images = [_read_first_image(count_input.source, settings.begin) for count_input in inputs]
    for count_input, frame_image in zip(inputs, frame_images, strict=True):
        image = render_preview(frame_image, count_input.camera)
        path = settings.output_directory / f"preview-{count_input.name}.png"
        with write_atomically(path) as temporary_path:
            image.save(temporary_path, "PNG")
        preview_paths.append(str(path))

    page_path = settings.output_directory / PAGE_FILE
    write_placement_page(page_path, [count_input.camera for count_input in inputs], frame_images)
    return {"previews": preview_paths, "page": str(page_path), "output": str(settings.output_directory)}


def _read_first_image(source: FrameSource, start_time: float) -> ImageArray:
    """Return a recording's first readable frame from `start_time` seconds on, or else the source's first frame."""
    if start_time and not source.is_live:
        for frame in source.read_frames(start_time):
            if frame and not frame.error:
                return frame.load_image()
    return source.first_image
