"""The rules that decide whether to keep, drop or re-crop each training crop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.curation.crop_detection import CropDetections
from modelpack_reid.data.samples import Sample
from modelpack_reid.inference.model import Model
from modelpack_reid.retrieval.distances import convert_similarity_to_distance
from modelpack_reid.vision.boxes import compute_areas, compute_containment_ratios
from modelpack_reid.vision.detections import CONFIDENT_SCORE
from modelpack_reid.vision.embeddings import l2_normalize
from modelpack_reid.vision.types import Box

# These texts are values in decisions.csv and keys in summary.json, so they must not change.
REASON_NO_PERSON = "no person"
REASON_LOW_SCORE = "a hidden person"
REASON_SMALL_PERSON = "a tiny person"
REASON_MULTIPLE_PEOPLE = "several people"
REASON_IDENTITY_OUTLIER = "unlike its identity"
REASON_LOOSE_CROP = "a loose crop"
REASON_USER_OVERRIDE = "your decision"

MIN_SECOND_PERSON_AREA_RATIO = 0.5
"""If a second person has this fraction of the largest person's area, the subject of the crop is ambiguous."""

DUPLICATE_CONTAINMENT_RATIO = 0.85
"""A box with this containment ratio is a duplicate of a higher-scoring box on the same person."""

LOOSE_CROP_AREA_FRACTION = 0.6
"""A crop is loose if its person covers less than this fraction of it."""

MIN_RECROP_HEIGHT_PIXELS = 32

RECROP_MARGIN_FRACTION = 0.1
"""The margin around a new crop, as a fraction of the original's longer side. Boxes from a montage are imprecise."""

MAX_RECROP_AREA_FRACTION = 0.75
"""A crop is re-cropped only if less than this fraction of it remains, including the margin."""

MIN_OTHER_IMAGE_COUNT = 3
"""An outlier can be identified only if its identity has this many other images."""


class CropAction(StrEnum):
    """What to do with a crop. The value is written to the column `decision` of decisions.csv."""

    KEEP = "keep"
    DROP = "drop"
    CROP = "crop"


@dataclass(frozen=True)
class CropDecision:
    """The decision for one crop.

    Attributes:
        action: What to do with the crop.
        reason: Why it is dropped or re-cropped; empty if it is kept.
        box: xyxy in pixels of the crop: the new crop for `CropAction.CROP`, and otherwise the main person, if any.
    """

    action: CropAction = CropAction.KEEP
    reason: str = ""
    box: Box | None = None


class _PersonBoxes(NamedTuple):
    """The distinct people in a crop, largest first, and the fraction of the crop that each covers."""

    boxes: NDArray[Any]
    area_fractions: NDArray[Any]


def classify_crops(
    crop_detections: Sequence[CropDetections], *, min_relative_area: float, allow_cropping: bool
) -> list[CropDecision]:
    """Return a decision for each crop of a dataset, from the people detected in it.

    Args:
        crop_detections: The detections of all crops.
        min_relative_area: A person is too small below this multiple of the median fraction that a person covers. The
            limit is relative because datasets differ in how tightly they are cropped.
        allow_cropping: Re-crop a loose crop that has one unambiguous person, instead of keeping or dropping it.
    """
    people_by_crop = [_select_people(crop, min_score=CONFIDENT_SCORE) for crop in crop_detections]
    largest_fractions = [people.area_fractions[0] for people in people_by_crop if len(people.boxes)]
    min_area_fraction = min_relative_area * np.median(largest_fractions or [0])

    return [
        _classify_crop(crop, people, min_area_fraction=min_area_fraction, allow_cropping=allow_cropping)
        for crop, people in zip(crop_detections, people_by_crop, strict=True)
    ]


def find_identity_outliers(crops: Sequence[Sample], model: Model, threshold: float) -> Iterator[int]:
    """Yield the index of each crop that is further than `threshold` from the other crops of its identity.

    The distance is to the L2-normalised mean embedding of those others, in the metric of `model.card.distance`.
    """
    sorted_indices = sorted(range(len(crops)), key=lambda index: crops[index].identity or "")
    predictions = model.iterate_predictions("embed", [crops[index].image_source for index in sorted_indices])
    indexed_embeddings = zip(sorted_indices, (embedding for _, embedding in predictions), strict=True)

    def get_identity(indexed_embedding: tuple[int, NDArray[Any]]) -> str | None:
        index, _ = indexed_embedding
        return crops[index].identity

    # Sorting by identity means that only one identity's embeddings are in memory at a time.
    for _, group in groupby(indexed_embeddings, key=get_identity):
        indices, embedding_rows = zip(*group, strict=True)
        embeddings = np.array(embedding_rows)
        if len(indices) - 1 < MIN_OTHER_IMAGE_COUNT:
            continue

        leave_one_out_means = l2_normalize(embeddings.sum(axis=0) - embeddings)
        distances = convert_similarity_to_distance(np.vecdot(embeddings, leave_one_out_means), model.card.distance)
        yield from (index for index, distance in zip(indices, distances, strict=True) if distance > threshold)


def _classify_crop(
    crop: CropDetections, people: _PersonBoxes, *, min_area_fraction: Any, allow_cropping: bool
) -> CropDecision:
    if len(crop.detections) == 0:
        return CropDecision(CropAction.DROP, REASON_NO_PERSON)
    if len(people.boxes) == 0:
        return CropDecision(CropAction.DROP, REASON_LOW_SCORE, _round_box(crop.detections.boxes[0]))

    person_box = _round_box(people.boxes[0])
    if _has_second_person(people):
        return CropDecision(CropAction.DROP, REASON_MULTIPLE_PEOPLE, person_box)

    is_small = people.area_fractions[0] < min_area_fraction
    is_loose = people.area_fractions[0] < LOOSE_CROP_AREA_FRACTION
    if allow_cropping and (is_small or is_loose):
        new_box = _compute_recrop_box(crop, people.boxes[0])
        if new_box is not None:
            return CropDecision(CropAction.CROP, REASON_LOOSE_CROP, new_box)

    if is_small:
        return CropDecision(CropAction.DROP, REASON_SMALL_PERSON, person_box)
    return CropDecision(CropAction.KEEP, box=person_box)


def _compute_recrop_box(crop: CropDetections, person_box: NDArray[Any]) -> Box | None:
    """Return `person_box` with a margin, or None if the person is too short or ambiguous, or the gain too small."""
    _, top, _, bottom = _round_box(person_box)
    if bottom - top < MIN_RECROP_HEIGHT_PIXELS:
        return None

    # Even a low-scoring second person could be the real subject.
    if _has_second_person(_select_people(crop, min_score=0)):
        return None

    height, width = crop.crop_shape
    margin = RECROP_MARGIN_FRACTION * max(height, width)
    padded_box = person_box + np.array([-margin, -margin, margin, margin])
    padded_box = np.clip(padded_box, 0, (width, height, width, height))
    if compute_areas(padded_box) >= MAX_RECROP_AREA_FRACTION * (height * width):
        return None
    return _round_box(padded_box)


def _select_people(crop: CropDetections, min_score: float) -> _PersonBoxes:
    detections = crop.detections[crop.detections.scores >= min_score]
    is_distinct = compute_containment_ratios(detections.boxes, detections.scores) < DUPLICATE_CONTAINMENT_RATIO
    boxes = detections.boxes[is_distinct]

    area_fractions = compute_areas(boxes).astype(np.float64) / prod(crop.crop_shape)
    order = np.argsort(-area_fractions)
    return _PersonBoxes(boxes[order], area_fractions[order])


def _has_second_person(people: _PersonBoxes) -> bool:
    if len(people.boxes) < 2:
        return False
    largest_fraction, second_fraction = people.area_fractions[:2]
    return bool(second_fraction >= MIN_SECOND_PERSON_AREA_RATIO * largest_fraction)


def _round_box(box: NDArray[Any]) -> Box:
    """Round `box` to whole pixels, keeping it at least one pixel wide and high."""
    left, top, right, bottom = np.rint(box).astype(int).tolist()
    return left, top, max(right, left + 1), max(bottom, top + 1)
