"""A model's detections combined with the motion in a fixed camera's frames."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from modelpack_reid.detectors.background import BackgroundModel, FrameMotion
from modelpack_reid.detectors.canvas import CanvasDetector
from modelpack_reid.detectors.disagreement import DisagreementMonitor
from modelpack_reid.detectors.protocol import Detector
from modelpack_reid.detectors.region_selection import RegionSelector
from modelpack_reid.detectors.regions import CanvasPlan, PersonSizes
from modelpack_reid.detectors.scores import NO_DETECTIONS, select_people
from modelpack_reid.detectors.support import mark_static_boxes, support_weak_boxes
from modelpack_reid.video.frame import Frame
from modelpack_reid.vision.detections import CONFIDENT_SCORE, Detections
from modelpack_reid.vision.types import ImageArray

ACTIVE_SCAN_INTERVAL_SECONDS = 4.0
IDLE_SCAN_INTERVAL_SECONDS = 60.0
"""The whole view is scanned this often, with and without motion, for people who are part of the background."""
MIN_RETAINED_SCORE = 0.2


class FusionInput(NamedTuple):
    """A frame with its thumbnail, and with the input of a detector of fixed shape if that is likely to be needed."""

    frame: Frame
    thumbnail: ImageArray
    detector_input: Any = None


class _PendingFrame(NamedTuple):
    """A frame whose detection has started. `detections` is None if it keeps the previous frame's."""

    timestamp: float
    motion: FrameMotion
    detections: Future[Detections] | None = None
    scan: Future[Detections] | None = None


class MotionFusion:
    """A `FrameDetector` that runs `detector` only where something changes, and uses motion as evidence.

    A frame in which nothing changes keeps the previous boxes. A `CanvasDetector` gets only the regions with motion or
    with a person who stands still, each at its own scale. While the camera moves, the detector gets the whole view.

    Args:
        detector: Detects within the view of `background`.
        background: A new model for the camera.
        is_calibrated: Whether the detector's threshold was set on the user's data. Its weak boxes then stay weak.

    Attributes:
        disagreement: The record of motion that no box explains.
    """

    def __init__(self, detector: Detector, background: BackgroundModel, *, is_calibrated: bool = False) -> None:
        self.batch_size = detector.batch_size
        self.disagreement = DisagreementMonitor()
        self._detector = detector
        self._background = background
        self._is_calibrated = is_calibrated
        self._person_sizes = PersonSizes()
        self._previous_people = NO_DETECTIONS
        self._region_selector = RegionSelector(self._person_sizes, self.batch_size)
        self._has_new_scan = False
        self._scan_time = -math.inf
        self._has_changed_since_scan = False
        self._is_idle = False

    def prepare_frame(self, frame: Frame) -> FusionInput:
        """Return the input of `detect`. While the scene is idle, the full image is not even converted."""
        thumbnail = self._background.load_thumbnail(frame)
        if self._is_idle or isinstance(self._detector, CanvasDetector):
            return FusionInput(frame, thumbnail)
        return FusionInput(frame, thumbnail, self._detector.preprocess(frame.load_image()))

    def detect(self, inputs: Sequence[FusionInput]) -> list[Detections]:
        """Return the people in each of the next frames."""
        if isinstance(self._detector, CanvasDetector):
            pending_frames = self._start_canvases(self._detector, inputs)
        else:
            pending_frames = self._detect_whole_frames(inputs)
        results = [self._finish_frame(pending_frame) for pending_frame in pending_frames]

        self._is_idle = not any(pending_frame.detections for pending_frame in pending_frames)
        if isinstance(self._detector, CanvasDetector) and not self._is_idle:
            self._update_regions(pending_frames, results)
        return results

    def _analyze_motion(self, item: FusionInput) -> tuple[FrameMotion, bool]:
        """Return the frame's motion, and whether a scan of the whole view is due, which then counts as done."""
        timestamp = item.frame.timestamp
        motion = self._background.update(item.thumbnail, timestamp)
        self._has_changed_since_scan |= motion.has_changes
        scan_interval = ACTIVE_SCAN_INTERVAL_SECONDS if self._has_changed_since_scan else IDLE_SCAN_INTERVAL_SECONDS

        is_scan_due = timestamp >= self._scan_time + scan_interval or not motion.is_reliable
        if is_scan_due:
            self._scan_time = timestamp
            self._has_changed_since_scan = False
        return motion, is_scan_due

    def _detect_whole_frames(self, inputs: Sequence[FusionInput]) -> list[_PendingFrame]:
        pending_frames = []
        batch: dict[Future[Detections], Any] = {}
        for item in inputs:
            motion, is_scan_due = self._analyze_motion(item)
            future: Future[Detections] | None = None
            if is_scan_due or motion.has_changes:
                future = Future()
                is_prepared = item.detector_input is not None
                batch[future] = (
                    item.detector_input if is_prepared else self._detector.preprocess(item.frame.load_image())
                )
            pending_frames.append(_PendingFrame(item.frame.timestamp, motion, future))

        if batch:
            for future, detections in zip(batch, self._detector.detect(list(batch.values())), strict=True):
                future.set_result(detections)
        return pending_frames

    def _start_canvases(self, detector: CanvasDetector, inputs: Sequence[FusionInput]) -> list[_PendingFrame]:
        whole_view = detector.planner.whole_view
        pending_frames = []
        needs_whole_view = False
        for item in inputs:
            motion, is_scan_due = self._analyze_motion(item)
            if not (is_scan_due or motion.has_changes or self._has_new_scan):
                pending_frames.append(_PendingFrame(item.frame.timestamp, motion))
                continue
            self._has_new_scan = False

            # The people whom a whole view finds without motion are known only after this batch.
            needs_whole_view |= not motion.is_reliable
            boxes = self._region_selector.select_boxes(motion)
            plan: CanvasPlan | None = whole_view
            if not needs_whole_view:
                plan = detector.planner.plan_regions(boxes, self._person_sizes.predict_heights(boxes))

            scan = None
            if is_scan_due and plan is not whole_view:
                item.frame.load_image()  # Two threads must not convert it at once.
                scan = detector.submit_frame(item.frame, whole_view)
            detections = detector.submit_frame(item.frame, plan)
            pending_frames.append(_PendingFrame(item.frame.timestamp, motion, detections, scan))
        return pending_frames

    def _finish_frame(self, pending_frame: _PendingFrame) -> Detections:
        """Wait for a frame's detections, and add the motion's evidence."""
        motion = pending_frame.motion
        if pending_frame.detections:
            detections = pending_frame.detections.result()
            confident_people = select_people(detections, CONFIDENT_SCORE)
            self._person_sizes.add_boxes(confident_people.boxes)
            if motion.is_reliable:
                self.disagreement.add_frame(pending_frame.timestamp, motion, confident_people)
            if motion.is_reliable and not self._is_calibrated:
                person_heights = self._person_sizes.predict_heights(detections.boxes)
                detections = support_weak_boxes(detections, motion, person_heights)
            self._previous_people = select_people(detections)
        return mark_static_boxes(self._previous_people, motion)

    def _update_regions(self, pending_frames: Sequence[_PendingFrame], results: Sequence[Detections]) -> None:
        """Pass the people of a batch, and those of its scans, to the planning of the next one."""
        boxes_with_motion = []
        for pending_frame, people in zip(pending_frames, results, strict=True):
            boxes_with_motion.append((people.boxes[people.scores >= MIN_RETAINED_SCORE], pending_frame.motion))
            if pending_frame.scan:
                scanned_boxes = select_people(pending_frame.scan.result(), CONFIDENT_SCORE).boxes
                boxes_with_motion.append((scanned_boxes, pending_frame.motion))
                self._person_sizes.add_boxes(scanned_boxes)
                self._has_new_scan |= len(scanned_boxes) > 0
        self._region_selector.retain_still_people(boxes_with_motion)
