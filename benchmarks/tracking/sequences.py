"""MOTChallenge sequences with their detections and crops in memory, so that a tracker can be run on them repeatedly."""

import pickle
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from modelpack_reid.detectors.detr import DETR_SCORE_THRESHOLD, compute_detr_input_shape, load_detr_model
from modelpack_reid.detectors.mot_file import RANKED_SCORE_THRESHOLD, MotFileDetector
from modelpack_reid.detectors.regions import CanvasPlanner
from modelpack_reid.detectors.scores import rescale_scores
from modelpack_reid.evaluation.tracking import (
    MotFrame,
    TrackingGroundTruth,
    TracksByFrame,
    evaluate_tracks,
    read_ground_truth,
)
from modelpack_reid.inference.loading import load_model
from modelpack_reid.inference.model import Model
from modelpack_reid.io.files import File
from modelpack_reid.io.mot import NO_TRACK_ID, PEDESTRIAN_CLASS_ID
from modelpack_reid.models.hub import YOLOX_S_SOURCE, download_weights
from modelpack_reid.tracking.color_histogram import HISTOGRAM_CROP_SHAPE
from modelpack_reid.tracking.config import TrackerConfig
from modelpack_reid.tracking.tracker import Tracker
from modelpack_reid.tracking.types import CropFunction
from modelpack_reid.video.image_sequence import ImageSequenceSource
from modelpack_reid.vision.boxes import compute_iou
from modelpack_reid.vision.detections import FALLBACK_SCORE_THRESHOLD, Detections
from modelpack_reid.vision.images import crop_image, resize_image
from modelpack_reid.vision.types import Box, ImageArray

SCORE_THRESHOLDS = {"public": RANKED_SCORE_THRESHOLD, "detr": DETR_SCORE_THRESHOLD, "yolox": FALLBACK_SCORE_THRESHOLD}

MIN_STORED_SCORE = 0.1
MIN_MATCH_IOU = 0.4


@dataclass(frozen=True)
class DetectedSequence:
    """The detections and the ground truth of one sequence.

    Attributes:
        view: The whole frame as an xyxy box.
        detections: By frame number; None for a frame that is not analysed.
        crops: The crop of each detection, by frame number and then by the bytes of its float64 box.
    """

    frame_rate: float
    view: Box
    detections: dict[int, Detections | None]
    crops: dict[int, dict[bytes, ImageArray]]
    ground_truth: TrackingGroundTruth

    def truncate(self, last_frame: int) -> "DetectedSequence":
        """Return the sequence up to and including frame number `last_frame`."""
        detections = {number: value for number, value in self.detections.items() if number <= last_frame}
        return replace(self, detections=detections, ground_truth=self.ground_truth.select_frames(1, last_frame))

    def reverse(self) -> "DetectedSequence":
        """Return the sequence in reverse time order."""
        mirror_number = max(self.detections) + 1

        def reverse_frames[Value](values: dict[int, Value]) -> dict[int, Value]:
            return {mirror_number - number: value for number, value in reversed(values.items())}

        return replace(
            self,
            detections=reverse_frames(self.detections),
            crops=reverse_frames(self.crops),
            ground_truth=TrackingGroundTruth(reverse_frames(self.ground_truth.frames)),
        )

    def subsample(self, stride: int) -> "DetectedSequence":
        """Return the sequence with only every `stride`-th frame analysed."""
        detections = {
            number: value if (number - 1) % stride == 0 else None for number, value in self.detections.items()
        }
        return replace(self, detections=detections)

    def apply_score_threshold(self, threshold: float) -> "DetectedSequence":
        """Return the sequence with its raw scores, which are probabilities or quantiles, on the tracker's scale."""
        detections = {
            number: None if value is None else rescale_scores(value, threshold)
            for number, value in self.detections.items()
        }
        return replace(self, detections=detections)

    def run_tracker(self, config: TrackerConfig) -> TracksByFrame:
        """Run this package's tracker with colour histograms and no embedding model."""
        tracker = Tracker(self.view, visit_ids=count(1), config=config)
        frames = []
        for number, detections in self.detections.items():
            timestamp = (number - 1) / self.frame_rate
            frames += tracker.update(number, timestamp, detections, make_crop_lookup(self.crops[number]))
        frames += tracker.finish()

        return {
            frame.frame_number: MotFrame(
                track_ids=[tracked.visit_id for tracked in frame.tracked_boxes],
                boxes=[tracked.box for tracked in frame.tracked_boxes],
            )
            for frame in frames
            if frame.tracked_boxes
        }

    def score_tracks(self, tracks: TracksByFrame) -> dict[str, float]:
        """Return `hota`, `idf1`, `mota`, `true_visits` and `visit_error`."""
        return evaluate_tracks(tracks, self.ground_truth).metrics


def make_crop_lookup(crops: dict[bytes, ImageArray]) -> CropFunction:
    """Return a `crop_box` function for the tracker that looks up `crops` by the bytes of a float64 box."""
    return lambda box: crops[box.tobytes()]


def count_ground_truth_matches(
    tracks: TracksByFrame, ground_truth: TrackingGroundTruth
) -> dict[int, Counter[int | None]]:
    """Return, per track, the number of frames in which it matches each true id. None means no scored pedestrian."""
    match_counts = defaultdict(Counter)
    for frame_number, frame in tracks.items():
        labels = ground_truth.frames.get(frame_number)
        if labels is None:
            continue

        iou_matrix = compute_iou(np.array(frame.boxes)[:, None], np.array(labels.boxes))
        for track_id, ious in zip(frame.track_ids, iou_matrix, strict=True):
            index = ious.argmax()
            is_pedestrian = labels.class_ids[index] == PEDESTRIAN_CLASS_ID and labels.is_scored[index]
            true_id = labels.track_ids[index] if is_pedestrian and ious[index] > MIN_MATCH_IOU else None
            match_counts[track_id][true_id] += 1
    return match_counts


def load_detected_sequence(sequence_directory: Path, detector_name: str, cache_directory: Path) -> DetectedSequence:
    """Return a sequence with the detections of one of `SCORE_THRESHOLDS`, computing and caching them if necessary."""
    cache_path = cache_directory / f"{sequence_directory.name}-{detector_name}.pickle"
    if not cache_path.exists():
        source = ImageSequenceSource(sequence_directory)
        if detector_name == "public":
            detections_file = source.public_detections_file
        else:
            detections_file = cache_detections(sequence_directory, detector_name, cache_directory)
        cache_path.write_bytes(pickle.dumps(_read_sequence(source, detections_file)))
    return pickle.loads(cache_path.read_bytes())


def cache_detections(sequence_directory: Path, detector_name: str, cache_directory: Path) -> File:
    """Return a det.txt with the boxes of `detr` or `yolox` on every frame, running the model if it does not exist."""
    path = cache_directory / f"{sequence_directory.name}-{detector_name}.txt"
    if not path.exists():
        source = ImageSequenceSource(sequence_directory)
        model = _load_model(detector_name, _get_view(source))
        frame_detections = model.detect(list(source.image_files.values()), least_score=MIN_STORED_SCORE)

        rows = []
        for frame_number, detections in zip(source.image_files, frame_detections, strict=True):
            people = detections[detections.classes == model.classes.index("person")]
            for (left, top, right, bottom), score in zip(people.boxes, people.scores, strict=True):
                rows.append([frame_number, NO_TRACK_ID, left + 1, top + 1, right - left, bottom - top, score])
        # `io.mot.format_track_row` would round the scores to three decimals, which is too coarse to tune a threshold.
        np.savetxt(path, rows, fmt="%.7g", delimiter=",")
    return File(str(path))


def _load_model(detector_name: str, view: Box) -> Model:
    """Return DETR or YOLOX-S, at the input shape that `count` gives it for the whole view."""
    if detector_name == "detr":
        return load_detr_model(compute_detr_input_shape(view), device="auto", precision="auto")

    model = load_model(download_weights(YOLOX_S_SOURCE, hint=""))
    architecture = replace(model.card.architecture, frame_shape=CanvasPlanner(view).whole_view.shape)
    return replace(model, card=replace(model.card, architecture=architecture))


def _get_view(source: ImageSequenceSource) -> Box:
    height, width = source.shape
    return 0, 0, width, height


def _read_sequence(source: ImageSequenceSource, detections_file: File) -> DetectedSequence:
    detector = MotFileDetector(detections_file)
    detections = {}
    crops = {}
    for frame in source.read_frames(start_time=0):
        detections[frame.number] = detector.get_raw_detections(frame.number)
        crops[frame.number] = {
            box.tobytes(): resize_image(crop_image(frame.load_image(), box), HISTOGRAM_CROP_SHAPE)
            for box in detections[frame.number].boxes.astype(float)
        }

    ground_truth = read_ground_truth(source.ground_truth_file)
    return DetectedSequence(source.frame_rate, _get_view(source), detections, crops, ground_truth)
