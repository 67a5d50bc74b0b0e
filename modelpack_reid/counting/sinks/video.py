"""The output of `--video`: the analysed frames, annotated with the visits and the running counts."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from modelpack_reid.counting.annotation import LABEL_COLOR, draw_boundaries
from modelpack_reid.counting.camera import CameraConfig
from modelpack_reid.counting.events import EventCounts
from modelpack_reid.counting.results import FrameResult, FrameSnapshot
from modelpack_reid.tracking.types import FrameTracks
from modelpack_reid.vision.drawing import Overlay, draw_label, draw_overlays

MAX_SIDE_PIXELS = 1280
MIN_SIDE_PIXELS = 640
"""A video whose longer side is shorter is enlarged, so that its labels do not hide the people."""
BLUR_MARGIN_FRACTION = 0.1
BLUR_CELL_COUNT = 4
"""A blurred box keeps this many cells of colour along its longer side."""
TIME_BASE = Fraction(1, 1000)
ENCODER_OPTIONS = {"preset": "veryfast", "crf": "24", "tune": "zerolatency"}
"""With no look-ahead, the encoder buffers no frame that would be lost if the process were killed."""
FRAGMENTED_MP4_OPTIONS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}


class AnnotatedVideoWriter:
    """A sink that encodes each snapshot of one camera, at its own timestamp, into the PyAV `container`."""

    def __init__(self, container: Any, camera: CameraConfig, *, blur_people: bool = False) -> None:
        self._blur_people = blur_people
        self._container = container
        self._camera = camera
        self._counts = EventCounts()
        self._first_timestamp: float | None = None
        self._previous_pts = -1

        # The yuv420p format requires an even width and height.
        frame_height, frame_width = camera.frame_shape
        longer_side = max(frame_height, frame_width)
        self._scale = min(max(longer_side, MIN_SIDE_PIXELS), MAX_SIDE_PIXELS) / longer_side
        self._width = 2 * math.ceil(frame_width * self._scale / 2)
        self._height = 2 * math.ceil(frame_height * self._scale / 2)

        self._stream = container.add_stream("libx264", options=ENCODER_OPTIONS, time_base=TIME_BASE)
        self._stream.cctx.width = self._width
        self._stream.cctx.height = self._height
        self._stream.cctx.pix_fmt = "yuv420p"
        self._stream.cctx.time_base = TIME_BASE

    def write(self, result: FrameResult) -> None:
        """Update the running counts and, if the result has a snapshot, encode it."""
        for event in result.events:
            self._counts.add_event(event)
        if result.snapshot:
            image = self._render_frame(result.snapshot, result.tracks)
            self._encode_frame(image, result.tracks.timestamp)

    def flush(self) -> None:
        """Flush the encoder. No result may follow."""
        self._container.mux(self._stream.encode())

    def _render_frame(self, snapshot: FrameSnapshot, tracks: FrameTracks) -> Image.Image:
        source_image = Image.open(io.BytesIO(snapshot.jpeg))
        resized_image = source_image.resize((self._width, self._height), Image.Resampling.BILINEAR)
        if self._blur_people:
            boxes = [*(tracked_box.box for tracked_box in tracks.tracked_boxes), *snapshot.detections.boxes]
            self._blur_image(resized_image, boxes)

        overlays = [
            Overlay(
                box=[coordinate * self._scale for coordinate in tracked_box.box],
                caption=str(tracked_box.visit_id),
                color_index=tracked_box.visit_id,
            )
            for tracked_box in tracks.tracked_boxes
        ]

        image = draw_overlays(np.asarray(resized_image), overlays)
        draw_boundaries(image, self._camera, self._format_captions())
        draw_label(image, (0, image.height), f"visits: {self._counts.visit_count}", LABEL_COLOR)
        return image

    def _blur_image(self, image: Image.Image, boxes: Sequence[Any]) -> None:
        """Blur the xyxy `boxes`, and everything outside the region of interest, where nobody is detected."""
        if self._camera.crop_region:
            left, top, right, bottom = (round(coordinate * self._scale) for coordinate in self._camera.view)
            view_image = image.crop((left, top, right, bottom))
            _blur_box(image, np.array([0, 0, *image.size]))
            image.paste(view_image, (left, top))
        for box in boxes:
            _blur_box(image, np.multiply(box, self._scale))

    def _format_captions(self) -> dict[str, str]:
        """Return, by name, each line's crossings and each zone's current occupancy."""
        in_counts = self._counts.in_counts
        out_counts = self._counts.out_counts
        captions = {}
        for line in self._camera.lines:
            in_count, out_count = in_counts[line.name], out_counts[line.name]
            captions[line.name] = f"{line.name}: {in_count} in, {out_count} out, net {in_count - out_count}"
        for zone in self._camera.zones:
            captions[zone.name] = f"{zone.name}: {in_counts[zone.name] - out_counts[zone.name]}"
        return captions

    def _encode_frame(self, image: Image.Image, timestamp: float) -> None:
        if self._first_timestamp is None:
            self._first_timestamp = timestamp

        # Presentation timestamps must increase strictly, even for frames that are under a millisecond apart.
        pts = max(round((timestamp - self._first_timestamp) / TIME_BASE), self._previous_pts + 1)
        self._previous_pts = pts

        frame = av.VideoFrame.from_image(image)
        frame.pts = pts
        frame.time_base = TIME_BASE
        self._container.mux(self._stream.encode(frame))


def _blur_box(image: Image.Image, box: Any) -> None:
    """Replace an xyxy box of `image`, and a margin around it, with a few blended cells of its colours."""
    margins = np.tile(BLUR_MARGIN_FRACTION * (box[2:] - box[:2]), 2) * (-1, -1, 1, 1)
    left, top, right, bottom = np.clip(np.round(box + margins), 0, image.size * 2).astype(int).tolist()
    if right > left and bottom > top:
        region = image.crop((left, top, right, bottom))
        cells = region.reduce(math.ceil(max(region.size) / BLUR_CELL_COUNT))
        image.paste(cells.resize(region.size, Image.Resampling.BILINEAR), (left, top))


@contextmanager
def open_annotated_video(
    path: Path, camera: CameraConfig, *, blur_people: bool = False
) -> Iterator[AnnotatedVideoWriter]:
    """Create an H.264 video in fragmented MP4, which browsers play even if the file is truncated."""
    path.touch()
    with av.open(f"file:{path}", "w", "mp4", container_options=FRAGMENTED_MP4_OPTIONS) as container:
        writer = AnnotatedVideoWriter(container, camera, blur_people=blur_people)
        yield writer
        writer.flush()
