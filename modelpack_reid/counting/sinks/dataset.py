"""The output of `--save-dataset`: the tracks of one input as a MOTChallenge sequence, marked as model-labelled."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
from PIL import Image

from modelpack_reid.counting.camera import CameraConfig
from modelpack_reid.counting.results import JPEG_QUALITY, FrameResult
from modelpack_reid.io import mot
from modelpack_reid.io.writers import open_text_output
from modelpack_reid.tracking.types import TrackedBox
from modelpack_reid.video.frame import TIME_EPSILON
from modelpack_reid.vision.boxes import compute_iou, compute_occlusion_ratios
from modelpack_reid.vision.detections import CONFIDENT_SCORE, Detections
from modelpack_reid.vision.images import encode_image

SEQUENCE_FRAME_RATE = 5
"""The maximum number of frames saved per second."""
EMPTY_FRAME_STRIDE = 10 * SEQUENCE_FRAME_RATE
"""Frames with no tracked box are saved once per 10 seconds."""
MIN_TRACKED_IOU = 0.3
MIN_UNTRACKED_SCORE = CONFIDENT_SCORE / 2
"""A detection with at least this score that overlaps no tracked box by `MIN_TRACKED_IOU` may be a missed person."""


class MotSequenceWriter:
    """A sink that saves snapshots, cropped to the camera's view, and their boxes as labels.

    Frames are renumbered by their timestamps at `SEQUENCE_FRAME_RATE`. Low-score, interpolated and untracked boxes are
    written as distractors, which training ignores.
    """

    def __init__(self, image_directory: Path, ground_truth_file: TextIO, camera: CameraConfig) -> None:
        self._image_directory = image_directory
        self._ground_truth_file = ground_truth_file
        self._camera = camera
        self._previous_frame_number = -EMPTY_FRAME_STRIDE

    def write(self, result: FrameResult) -> None:
        """Save the result's snapshot, if it has one and enough time has passed since the last saved frame."""
        if result.snapshot is None:
            return

        tracked_boxes = result.tracks.tracked_boxes
        frame_number = 1 + int(result.tracks.timestamp * SEQUENCE_FRAME_RATE + TIME_EPSILON)
        min_stride = 1 if tracked_boxes else EMPTY_FRAME_STRIDE
        if frame_number - self._previous_frame_number < min_stride:
            return
        self._previous_frame_number = frame_number

        self._write_image(frame_number, result.snapshot.jpeg)
        self._write_labels(frame_number, tracked_boxes, result.snapshot.detections)

    def _write_image(self, frame_number: int, jpeg: bytes) -> None:
        if self._camera.crop_region:
            cropped_image = Image.open(io.BytesIO(jpeg)).crop(self._camera.crop_region)
            jpeg = encode_image(cropped_image, "JPEG", JPEG_QUALITY)
        (self._image_directory / f"{frame_number:06}.jpg").write_bytes(jpeg)

    def _write_labels(self, frame_number: int, tracked_boxes: list[TrackedBox], detections: Detections) -> None:
        view_left, view_top, _, _ = self._camera.view
        origin = (view_left, view_top)

        boxes = np.array([tracked_box.box for tracked_box in tracked_boxes]).reshape(-1, 4)
        occlusion_ratios = compute_occlusion_ratios(boxes, is_occluder=np.ones(len(boxes), bool))
        rows = [
            mot.format_ground_truth_row(
                frame_number,
                tracked_box.visit_id,
                tracked_box.box,
                is_scored=tracked_box.score >= CONFIDENT_SCORE,
                visibility=1 - occlusion_ratio,
                origin=origin,
            )
            for tracked_box, occlusion_ratio in zip(tracked_boxes, occlusion_ratios, strict=True)
        ]

        max_ious = compute_iou(detections.boxes[:, None], boxes).max(axis=1, initial=0)
        is_untracked = (max_ious < MIN_TRACKED_IOU) & (detections.scores >= MIN_UNTRACKED_SCORE)
        rows += [
            mot.format_ground_truth_row(
                frame_number, mot.NO_TRACK_ID, box, is_scored=False, visibility=1, origin=origin
            )
            for box in detections.boxes[is_untracked]
        ]

        self._ground_truth_file.write("".join(rows))
        self._ground_truth_file.flush()


@contextmanager
def open_mot_sequence(directory: Path, camera: CameraConfig) -> Iterator[MotSequenceWriter]:
    """Create the sequence `directory`, with its seqinfo.ini."""
    image_directory = directory / mot.FRAME_DIRECTORY
    ground_truth_path = directory / mot.GROUND_TRUTH_FILE
    image_directory.mkdir(parents=True)
    ground_truth_path.parent.mkdir()

    sequence_info = mot.format_sequence_info(camera.name, SEQUENCE_FRAME_RATE, is_model_labelled=True)
    (directory / mot.SEQUENCE_INFO_FILE).write_text(sequence_info, encoding="utf-8", errors="replace")

    with open_text_output(ground_truth_path) as ground_truth_file:
        yield MotSequenceWriter(image_directory, ground_truth_file, camera)
