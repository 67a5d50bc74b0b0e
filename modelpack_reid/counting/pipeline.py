"""The counting pipeline of one camera: frames in, tracks and events out. It performs no I/O."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from modelpack_reid.counting.camera import CameraConfig
from modelpack_reid.counting.diagnosis import EmptyResultDiagnosis
from modelpack_reid.counting.results import JPEG_QUALITY, FrameResult, FrameSnapshot
from modelpack_reid.counting.visits import VisitMonitor
from modelpack_reid.detectors.protocol import FrameDetector
from modelpack_reid.tracking.tracker import Tracker
from modelpack_reid.tracking.types import FrameTracks
from modelpack_reid.video.frame import Frame
from modelpack_reid.vision.background import BackgroundEstimator
from modelpack_reid.vision.detections import Detections
from modelpack_reid.vision.images import UnreadableImageError, crop_image, encode_image
from modelpack_reid.vision.types import ImageArray


class PreparedFrame(NamedTuple):
    """A frame and its preprocessed detector input, which is None if the detector skips the frame."""

    frame: Frame
    detector_input: Any = None

    @property
    def is_analyzed(self) -> bool:
        """Whether the detector runs on this frame."""
        return self.detector_input is not None


class CameraPipeline:
    """Detects and tracks the people in one camera's frames, and converts their tracks to events.

    The results lag the frames by the tracker's delay. Example:

        pipeline = CameraPipeline(camera, detector, Tracker(camera.view, itertools.count(1)))
        for frame in frames:
            results += pipeline.process_batch([pipeline.prepare_frame(frame)])
        results += pipeline.finish()

    Args:
        camera: The frame geometry, lines and zones.
        detector: Detects people within `camera.view`.
        tracker: A new tracker for `camera.view`.
        keep_snapshots: Whether the result of each analysed frame includes its image and raw detections.
        background: If given, it receives a sample of the analysed frames.

    Attributes:
        diagnosis: The evidence that explains a result with no visits.
    """

    def __init__(
        self,
        camera: CameraConfig,
        detector: FrameDetector,
        tracker: Tracker,
        *,
        keep_snapshots: bool = False,
        background: BackgroundEstimator | None = None,
    ) -> None:
        self.camera = camera
        self.detector = detector
        self.diagnosis = EmptyResultDiagnosis(camera.frame_shape, camera.view)
        self._tracker = tracker
        self._visit_monitor = VisitMonitor(camera)
        self._background = background
        self._keep_snapshots = keep_snapshots
        self._pending_snapshots: dict[int, FrameSnapshot] = {}
        """By frame number, until the frame's tracks are final."""

    def prepare_frame(self, frame: Frame) -> PreparedFrame:
        """Preprocess `frame` for the detector, which skips it if it is unreadable. This method is thread-safe."""
        try:
            return PreparedFrame(frame, self.detector.prepare_frame(frame))
        except UnreadableImageError:
            return PreparedFrame(frame)

    def process_batch(self, batch: Sequence[PreparedFrame]) -> list[FrameResult]:
        """Add consecutive frames, and return the results of the earlier frames that are now final.

        Args:
            batch: The next frames, in order. Pass a frame that the detector should skip as `PreparedFrame(frame)`; it
                still gets interpolated boxes.
        """
        detector_inputs = [prepared.detector_input for prepared in batch if prepared.is_analyzed]
        batch_detections = iter(self.detector.detect(detector_inputs) if detector_inputs else ())

        final_tracks: list[FrameTracks] = []
        for prepared in batch:
            frame = prepared.frame
            detections = None
            if prepared.is_analyzed:
                detections = next(batch_detections)
                self._observe_frame(frame, detections)
            crop_box = partial(self._crop_box, frame)
            final_tracks += self._tracker.update(frame.number, frame.timestamp, detections, crop_box)
        return [self._build_result(tracks) for tracks in final_tracks]

    def finish(self) -> list[FrameResult]:
        """Return the remaining results. The last one has frame number 0, and ends the visits that are still active."""
        return [self._build_result(tracks) for tracks in self._tracker.finish()]

    def _observe_frame(self, frame: Frame, detections: Detections) -> None:
        """Pass an analysed frame to the snapshot buffer, the background estimator and the diagnosis."""
        if self._keep_snapshots:
            jpeg = encode_image(Image.fromarray(self._load_image(frame)), "JPEG", JPEG_QUALITY)
            self._pending_snapshots[frame.number] = FrameSnapshot(jpeg, detections)
        if self._background and self._background.should_sample_frame():
            self._background.add_frame(self._load_image(frame))
        if not self._visit_monitor.visit_count:
            self.diagnosis.add_frame(frame, detections)

    def _build_result(self, tracks: FrameTracks) -> FrameResult:
        events = self._visit_monitor.update(tracks)
        snapshot = self._pending_snapshots.pop(tracks.frame_number, None)
        return FrameResult(self.camera.name, tracks, events, snapshot)

    def _crop_box(self, frame: Frame, box: Any) -> ImageArray:
        return crop_image(self._load_image(frame), box)

    def _load_image(self, frame: Frame) -> ImageArray:
        """Return the image, or black if it is unreadable. With boxes from a file, it is first decoded here."""
        try:
            return frame.load_image()
        except UnreadableImageError:
            return np.zeros((*self.camera.frame_shape, 3), np.uint8)
