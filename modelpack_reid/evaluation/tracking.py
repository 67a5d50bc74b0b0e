"""Evaluation of tracks against MOTChallenge ground truth, with HOTA, IDF1 and MOTA from the motrics library."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import motrics
import numpy as np

from modelpack_reid.errors import UserError
from modelpack_reid.io import mot, mot_ground_truth
from modelpack_reid.io.files import File
from modelpack_reid.vision.boxes import has_center_inside
from modelpack_reid.vision.types import Box


class MotFrame(NamedTuple):
    """The tracks in one frame, as parallel lists. Boxes are xyxy, in pixels."""

    track_ids: list[int]
    boxes: list[Box]


class GroundTruthFrame(NamedTuple):
    """The labels of one frame, as parallel lists in the order that motrics takes. Class ids are those of MOT17."""

    track_ids: list[int]
    boxes: list[Box]
    class_ids: list[int]
    is_scored: list[bool]


TracksByFrame = Mapping[int, MotFrame]
"""By 1-based frame number."""


@dataclass(frozen=True)
class TrackingGroundTruth:
    """The labels of one sequence, by 1-based frame number."""

    frames: dict[int, GroundTruthFrame]

    def select_frames(self, first: int, last: int) -> "TrackingGroundTruth":
        """Return the labels of the frames numbered `first` to `last`, inclusive."""
        return TrackingGroundTruth({number: frame for number, frame in self.frames.items() if first <= number <= last})


@dataclass(frozen=True)
class TrackingEvaluation:
    """The result of `evaluate_tracks`.

    Attributes:
        metrics: `hota`, `idf1` and `mota` as fractions; `true_visits`, the number of true tracks; and `visit_error`,
            the number of predicted tracks minus that.
        true_tracks: The ground-truth boxes that the protocol scores, without distractors.
    """

    metrics: dict[str, Any]
    true_tracks: TracksByFrame


def read_tracks(file: File) -> dict[int, MotFrame]:
    """Read a MOTChallenge result file, by frame number."""
    frames: dict[int, MotFrame] = {}
    for row in mot.read_mot_rows(file):
        frame = frames.setdefault(row.frame_number, MotFrame([], []))
        frame.track_ids.append(row.track_id)
        frame.boxes.append(row.box)
    return frames


def read_ground_truth(file: File, view: Box | None = None) -> TrackingGroundTruth:
    """Read a gt.txt. Given the xyxy `view`, keep only the boxes whose centre is inside it.

    Raises:
        UserError: If the labels.txt beside `file` has no class for people.
    """
    class_names = mot_ground_truth.read_class_names(file)
    if not mot_ground_truth.has_person_class(class_names):
        raise UserError(
            f"{file.get_sibling(mot_ground_truth.CLASS_LIST_FILE)} has no class for people among "
            f"{', '.join(class_names)}, so the tracks cannot be scored. Rename each class of people to person."
        )

    frames: dict[int, GroundTruthFrame] = {}
    for row in mot_ground_truth.read_ground_truth_rows(file):
        if view is not None and not has_center_inside(np.array([row.box]), view).item():
            continue
        is_pedestrian = row.class_id in mot_ground_truth.PEDESTRIAN_CLASS_IDS
        frame = frames.setdefault(row.frame_number, GroundTruthFrame([], [], [], []))
        frame.track_ids.append(row.track_id)
        frame.boxes.append(row.box)
        frame.class_ids.append(mot.PEDESTRIAN_CLASS_ID if is_pedestrian else row.class_id)
        frame.is_scored.append(row.is_scored)
    return TrackingGroundTruth(frames)


def evaluate_tracks(tracks: TracksByFrame, ground_truth: TrackingGroundTruth) -> TrackingEvaluation:
    """Score `tracks` by the MOTChallenge protocol. `visit_error` also counts the tracks that follow distractors."""
    preprocessed = motrics.preprocess_motchallenge(dict(ground_truth.frames), dict(tracks))
    true_ids, true_boxes, predicted_ids, predicted_boxes = preprocessed
    result = motrics.evaluate(
        motrics.Frames(ids=true_ids, boxes=true_boxes), motrics.Frames(ids=predicted_ids, boxes=predicted_boxes)
    )

    # motrics returns one entry per frame that either side has, in order.
    frame_numbers = sorted({*ground_truth.frames, *tracks})
    true_tracks = {
        frame_number: MotFrame(track_ids, boxes)
        for frame_number, track_ids, boxes in zip(frame_numbers, true_ids, true_boxes, strict=True)
    }

    true_visit_count = _count_tracks(true_tracks)
    metrics = {
        "hota": result.hota.hota,
        "idf1": result.identity.idf1,
        "mota": result.clear.mota,
        "true_visits": true_visit_count,
        "visit_error": _count_tracks(tracks) - true_visit_count,
    }
    return TrackingEvaluation(metrics, true_tracks)


def _count_tracks(tracks: TracksByFrame) -> int:
    return len({track_id for frame in tracks.values() for track_id in frame.track_ids})
