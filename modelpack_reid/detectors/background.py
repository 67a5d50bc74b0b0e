"""Background subtraction for a fixed camera, which tolerates shake and changes of light."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from modelpack_reid.video.frame import Frame
from modelpack_reid.vision.types import Box, ImageArray, Shape

type Mask = NDArray[Any]
"""`[height, width]` uint8 at the resolution of the thumbnails: 1 where set, and otherwise 0."""

THUMBNAIL_PIXEL_COUNT = 80_000
MIN_GRAY_DIFFERENCE = 12
"""A pixel has changed if its grey level differs by more than this from the previous thumbnail's."""
MIN_BLOB_PIXELS = 12
MAX_SKIP_SECONDS = 2.0
"""The model is updated at least this often while nothing changes, so that it follows the light."""

ABSORPTION_SECONDS = 20.0
"""An object that stays still becomes background after about this long."""
MOG2_ABSORPTION_WEIGHT = 0.1
MOG2_VARIANCE_THRESHOLD = 25
MOG2_MIN_VARIANCE = 12
MOG2_FOREGROUND = 255
MOG2_SHADOW_THRESHOLD = 0.65
"""A pixel that is darker than the background by up to this factor, and has its colour, is a shadow."""

GAIN_SAMPLING_STEP = 8
MAX_GAIN = 2.0
GRID_SHAPE = (6, 8)
MIN_CELL_CHANGE = 0.02
MIN_SHAKE_CELL_FRACTION = 0.3
MIN_CAMERA_MOTION_CELL_FRACTION = 0.7
MAX_ALIGNED_ERROR_RATIO = 0.85
MIN_ALIGNED_CELL_FRACTION = 0.5
"""A shift is the camera's, and not a person's, if undoing it reduces the error of most cells to that ratio."""
MAX_SHIFT_FRACTION = 0.04
MAX_FOREGROUND_FRACTION = 0.7
SETTLING_SECONDS = 1.0


@dataclass(frozen=True)
class FrameMotion:
    """The motion in the view of one frame.

    Attributes:
        foreground: Where the frame differs from the background.
        changes: Where it differs from the previous frame.
        scale: Mask pixels per frame pixel.
        origin: The x and y of the masks' top-left corner, in frame pixels.
        is_reliable: False in the first frame, and while the camera moves or the whole scene changes.
    """

    foreground: Mask
    changes: Mask
    scale: float
    origin: tuple[float, float]
    is_reliable: bool

    @cached_property
    def has_changes(self) -> bool:
        """Whether anything has changed since the previous frame."""
        return cv2.countNonZero(self.changes) >= MIN_BLOB_PIXELS

    @cached_property
    def moving_foreground(self) -> Mask:
        """The foreground that has just changed, unlike a parked car or a slow change of light."""
        return np.asarray(self.foreground & self.changes)

    def find_blobs(self, mask: Mask) -> NDArray[np.float64]:
        """Return the xyxy box of each connected component of `mask`, in frame pixels."""
        _, _, statistics, _ = cv2.connectedComponentsWithStats(mask)
        components = statistics[1:][statistics[1:, cv2.CC_STAT_AREA] >= MIN_BLOB_PIXELS]
        corners, sizes = components[:, :2], components[:, 2:4]
        return np.hstack([corners, corners + sizes]) / self.scale + np.tile(self.origin, 2)

    def get_slices(self, box: Any) -> tuple[slice, slice]:
        """Return the rows and columns of the masks that an xyxy `box` in frame pixels covers: at least one of each."""
        height, width = self.foreground.shape
        origin_x, origin_y = self.origin
        left, top, right, bottom = box
        return (
            _make_slice((top - origin_y) * self.scale, (bottom - origin_y) * self.scale, height),
            _make_slice((left - origin_x) * self.scale, (right - origin_x) * self.scale, width),
        )

    def compute_fill_ratios(self, mask: Mask, boxes: NDArray[Any]) -> NDArray[np.float64]:
        """Return the fraction of each xyxy box that `mask` covers."""
        return np.array([mask[self.get_slices(box)].mean() for box in boxes.tolist()])


class BackgroundModel:
    """Finds the motion in the xyxy `view` of consecutive frames of `frame_shape`, with MOG2 (Zivkovic 2004).

    Each thumbnail is first scaled to the brightness of a reference image, and shifted onto it if the camera shakes.
    """

    def __init__(self, frame_shape: Shape, view: Box) -> None:
        left, top, right, bottom = view
        self._scale = min(1, math.sqrt(THUMBNAIL_PIXEL_COUNT / ((right - left) * (bottom - top))))
        self._origin = (left, top)
        height, width = (max(1, round(length * self._scale)) for length in frame_shape)
        self._thumbnail_shape = (height, width)
        self._view_slices = (
            _make_slice(top * self._scale, bottom * self._scale, height),
            _make_slice(left * self._scale, right * self._scale, width),
        )

        self._subtractor = cv2.createBackgroundSubtractorMOG2(varThreshold=MOG2_VARIANCE_THRESHOLD)
        self._subtractor.setVarMin(MOG2_MIN_VARIANCE)
        self._subtractor.setShadowThreshold(MOG2_SHADOW_THRESHOLD)
        self._update_count = 0
        self._update_time = -math.inf
        self._settled_time = -math.inf
        self._shift = (0.0, 0.0)
        self._reference: Any = None
        self._previous_gray: Any = None
        self._previous_aligned_gray: Any = None
        self._still_motion: FrameMotion | None = None

    def load_thumbnail(self, frame: Frame) -> ImageArray:
        """Return the input of `update` for `frame`. This method is thread-safe."""
        return frame.load_thumbnail(self._thumbnail_shape)[self._view_slices]

    def update(self, thumbnail: NDArray[Any], timestamp: float) -> FrameMotion:
        """Add the next frame, and return its motion."""
        gray = _convert_to_gray(thumbnail)
        if self._still_motion is None:
            self._reset_model(gray)
            self._previous_gray = self._previous_aligned_gray = gray

        changes = _find_changes(gray, self._previous_gray)
        elapsed_seconds = timestamp - self._update_time
        if self._still_motion and elapsed_seconds < MAX_SKIP_SECONDS and cv2.countNonZero(changes) < MIN_BLOB_PIXELS:
            return self._still_motion
        self._previous_gray = gray
        self._update_time = timestamp

        gain = self._estimate_gain(gray)
        thumbnail = cv2.convertScaleAbs(thumbnail, alpha=gain)
        gray = cv2.convertScaleAbs(gray, alpha=gain)
        if any(self._shift) or _compute_changed_cell_fraction(changes) >= MIN_SHAKE_CELL_FRACTION:
            self._shift = self._estimate_shift(gray)
        thumbnail, gray = (_translate_image(image, self._shift, -1) for image in (thumbnail, gray))

        changes = _find_changes(gray, self._previous_aligned_gray)
        self._previous_aligned_gray = gray
        foreground = self._subtract_background(thumbnail, gray, elapsed_seconds)

        is_camera_moving = _compute_changed_cell_fraction(changes) >= MIN_CAMERA_MOTION_CELL_FRACTION
        is_new_scene = foreground.mean() > MAX_FOREGROUND_FRACTION or not 1 / MAX_GAIN < gain < MAX_GAIN
        if is_camera_moving or is_new_scene:
            self._settled_time = timestamp + SETTLING_SECONDS
        if is_new_scene:
            self._reset_model(self._previous_gray)

        is_reliable = self._still_motion is not None and timestamp >= self._settled_time
        foreground, changes = (_map_mask_to_frame(mask, self._shift) for mask in (foreground, changes))
        self._still_motion = FrameMotion(
            foreground, np.zeros_like(changes), self._scale, self._origin, timestamp >= self._settled_time
        )
        return FrameMotion(foreground, changes, self._scale, self._origin, is_reliable)

    def _reset_model(self, gray: Mask) -> None:
        self._update_count = 0
        self._reference = gray.astype(np.float32)
        self._shift = (0.0, 0.0)

    def _subtract_background(self, thumbnail: ImageArray, gray: Mask, elapsed_seconds: float) -> Mask:
        # A rate of 1 restarts MOG2. A high rate at first quickly learns the ground behind the first frame's people.
        self._update_count += 1
        steady_rate = MOG2_ABSORPTION_WEIGHT * min(elapsed_seconds, MAX_SKIP_SECONDS) / ABSORPTION_SECONDS
        rate = 1 if self._update_count == 1 else max(steady_rate, MOG2_ABSORPTION_WEIGHT / self._update_count**0.75)

        labels = self._subtractor.apply(thumbnail, learningRate=rate)
        cv2.accumulateWeighted(gray, self._reference, rate)
        is_foreground = (labels == MOG2_FOREGROUND) & (self._update_count > 1)
        return cv2.medianBlur(is_foreground.view(np.uint8), 3)

    def _estimate_gain(self, gray: Mask) -> float:
        """Return the factor that gives most of the image the brightness of the reference.

        It is a median of ratios, weighted by brightness, because the ratio of two dark pixels is mostly noise.
        """
        samples = np.s_[::GAIN_SAMPLING_STEP, ::GAIN_SAMPLING_STEP]
        reference_levels = self._reference[samples] + 1
        ratios = reference_levels / (gray[samples] + np.float32(1))
        return float(np.quantile(ratios, 0.5, weights=reference_levels, method="inverted_cdf"))

    def _estimate_shift(self, gray: Mask) -> tuple[float, float]:
        """Return the x and y by which the camera has moved the image: the median optical flow, or zeros."""
        cell_centers = (np.indices(GRID_SHAPE).reshape(2, -1).T + 0.5) * gray.shape / GRID_SHAPE
        points = np.ascontiguousarray(cell_centers[:, ::-1], np.float32)
        reference = cv2.convertScaleAbs(self._reference)
        moved_points, is_tracked, _ = cv2.calcOpticalFlowPyrLK(reference, gray, points, points.copy())
        if not is_tracked.any():
            return 0.0, 0.0

        shift_x, shift_y = np.median((moved_points - points)[is_tracked.ravel() > 0], axis=0).tolist()
        image = gray.astype(np.float32)
        aligned_image = _translate_image(image, (shift_x, shift_y), -1)

        errors, aligned_errors = (_average_cells(cv2.absdiff(x, self._reference)) for x in (image, aligned_image))
        is_shake = (
            math.hypot(shift_x, shift_y) <= MAX_SHIFT_FRACTION * max(gray.shape)
            and np.mean(aligned_errors < MAX_ALIGNED_ERROR_RATIO * errors) >= MIN_ALIGNED_CELL_FRACTION
        )
        return (shift_x, shift_y) if is_shake else (0.0, 0.0)


def _make_slice(start: float, stop: float, length: int) -> slice:
    start_index = min(max(round(start), 0), length - 1)
    return slice(start_index, max(round(stop), start_index + 1))


def _convert_to_gray(thumbnail: ImageArray) -> Mask:
    """Return the smoothed grey levels."""
    return cv2.blur(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY), (3, 3))


def _find_changes(gray: Mask, previous_gray: Mask) -> Mask:
    return (cv2.absdiff(gray, previous_gray) > MIN_GRAY_DIFFERENCE).view(np.uint8)


def _average_cells(image: NDArray[Any]) -> NDArray[Any]:
    return cv2.resize(image.astype(np.float32), GRID_SHAPE[::-1], interpolation=cv2.INTER_AREA)


def _compute_changed_cell_fraction(changes: Mask) -> float:
    return float(np.mean(_average_cells(changes) >= MIN_CELL_CHANGE))


def _map_mask_to_frame(mask: Mask, shift: tuple[float, float]) -> Mask:
    """Shift a mask of the aligned image back, without its border, which the camera's shake moves in and out of view."""
    if not any(shift):
        return mask
    border = math.ceil(MAX_SHIFT_FRACTION * max(mask.shape) / 2)
    interior = np.zeros_like(mask)
    interior[border:-border, border:-border] = mask[border:-border, border:-border]
    return _translate_image(interior, shift, 1)


def _translate_image(image: NDArray[Any], shift: tuple[float, float], direction: int) -> NDArray[Any]:
    if not any(shift):
        return image
    matrix = np.column_stack([np.eye(2), np.multiply(shift, direction)])
    return cv2.warpAffine(image, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
