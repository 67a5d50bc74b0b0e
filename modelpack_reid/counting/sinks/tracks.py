"""The output tracks/NAME.txt: the tracks of one input in MOTChallenge format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from numpy.typing import NDArray

from modelpack_reid.counting.results import FrameResult
from modelpack_reid.io.mot import format_track_row
from modelpack_reid.io.writers import open_text_output


class MotTrackWriter:
    """A sink that writes one row per tracked box to `file`, with the visit id as the track id.

    Args:
        file: An open text file.
        box_scale: `[4]`, the factors from stored to displayed pixels. Rows are in stored pixels, like a det.txt.
    """

    def __init__(self, file: TextIO, box_scale: NDArray[Any]) -> None:
        self._file = file
        self._x_scale, self._y_scale = box_scale[:2].tolist()

    def write(self, result: FrameResult) -> None:
        """Write and flush the rows of one frame."""
        tracks = result.tracks
        for tracked_box in tracks.tracked_boxes:
            left, top, right, bottom = tracked_box.box
            stored_box = (left / self._x_scale, top / self._y_scale, right / self._x_scale, bottom / self._y_scale)
            self._file.write(format_track_row(tracks.frame_number, tracked_box.visit_id, stored_box, tracked_box.score))
        self._file.flush()


@contextmanager
def open_track_writer(path: Path, box_scale: NDArray[Any]) -> Iterator[MotTrackWriter]:
    """Create a track file at `path`."""
    with open_text_output(path) as file:
        yield MotTrackWriter(file, box_scale)
