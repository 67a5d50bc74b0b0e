"""The dataset audit, which records each problem with an image, a box or a label as a finding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.curation.duplicates import THUMBNAIL_SIZE, compute_thumbnail, find_duplicate_groups
from modelpack_reid.data.datasets import read_dataset
from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.samples import RetrievalRole, Sample, Split
from modelpack_reid.data.tasks import resolve_directory_labels
from modelpack_reid.data.verification import DARK_IMAGES, EMPTY_BOXES, check_images
from modelpack_reid.vision.boxes import compute_ioa, compute_iou
from modelpack_reid.vision.images import UnreadableImageError
from modelpack_reid.vision.types import ImageArray, Shape

# These texts are keys in summary.json and values in findings.csv, so they must not change.
UNREADABLE_IMAGES = "images cannot be used"
UNIFORM_IMAGES = "images are of one flat colour"
OUT_OF_BOUNDS_BOXES = "boxes lie mostly outside their image"
THIN_BOXES = "boxes are under 3 pixels wide or high"
DUPLICATE_BOXES = "boxes repeat another of their class"
REPEATED_IDENTITY_BOXES = "boxes have an identity that is already in their frame"
DUPLICATE_IMAGES = "images are copies of another"
CONFLICTING_DUPLICATES = "images are copies of one with another identity or class"
LEAKED_IMAGES = "images leak between splits"
LEAKED_IDENTITIES = "identities leak between splits"
SINGLE_IMAGE_IDENTITIES = "identities have a single image"
UNMATCHED_QUERIES = "queries have no match in the gallery"
UNTRAINED_CLASSES = "classes are not in the training split"

MIN_BOX_SIDE_PIXELS = 3
MIN_BOX_FRACTION_INSIDE = 0.5
DUPLICATE_BOX_IOU = 0.95

MAX_UNIFORM_VALUE_RANGE = 2
"""An image is uniform if no channel varies by more than this many levels of 255."""


@dataclass(frozen=True)
class AuditedDataset:
    """The usable samples of one dataset.

    Attributes:
        samples: Finalised, as `open_dataset` returns them.
        image_shapes: `[samples, 2]`, height and width in pixels.
        thumbnails: `[samples, THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3]`, for duplicate detection.
    """

    samples: list[Sample]
    image_shapes: NDArray[Any]
    thumbnails: NDArray[np.uint8]


class _ImageFeatures(NamedTuple):
    """What the audit needs from the pixels of one image."""

    thumbnail: ImageArray
    is_uniform: bool


def audit_dataset(name: str, task: str, findings: FindingLog, name_patterns: Sequence[str] = ()) -> AuditedDataset:
    """Decode every image of a dataset, and add the problems with its images, boxes and labels to `findings`.

    `name` and `name_patterns` are as for `open_dataset`, and `task` is as for `resolve_directory_labels`.
    """
    listed_samples = resolve_directory_labels(read_dataset(name, findings, name_patterns), task)
    result = check_images(listed_samples, extract_features=_extract_features)

    samples = []
    usable_indices = []
    for index, (listed_sample, outcome) in enumerate(zip(listed_samples, result.outcomes, strict=True)):
        image_source = listed_sample.image_source
        if isinstance(outcome, UnreadableImageError):
            reason = str(outcome).removeprefix(f"{image_source} (").removesuffix(")")
            findings.add(UNREADABLE_IMAGES, image_source, reason)
            continue

        samples.append(outcome)
        usable_indices.append(index)
        if result.features[index].is_uniform:
            findings.add(UNIFORM_IMAGES, image_source)
        if outcome.is_frame:
            _check_box_bounds(listed_sample, tuple(result.shapes[index]), findings)
            _check_annotations(outcome, findings)

    for index in result.dark_indices:
        findings.add(DARK_IMAGES, listed_samples[index].image_source)
    _check_identities(samples, findings)
    _check_classes(samples, findings)

    thumbnails = np.array([result.features[index].thumbnail for index in usable_indices], np.uint8)
    thumbnails = thumbnails.reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3)
    return AuditedDataset(samples, result.shapes[usable_indices], thumbnails)


def check_duplicates(datasets: Sequence[AuditedDataset], findings: FindingLog) -> None:
    """Add the duplicate images to `findings`. All datasets are compared, because a run trains on their union."""
    samples = [sample for dataset in datasets for sample in dataset.samples]
    if not samples:
        return

    thumbnails = np.concatenate([dataset.thumbnails for dataset in datasets])
    for indices in find_duplicate_groups(samples, thumbnails):
        # A training image counts as the original, so that a leak is reported for the held-out image.
        group = [samples[index] for index in indices]
        original, *duplicates = sorted(group, key=lambda sample: _get_split(sample) != Split.TRAIN)
        for duplicate in duplicates:
            _add_duplicate_finding(duplicate, original, findings)


def _extract_features(image: ImageArray) -> _ImageFeatures:
    thumbnail = compute_thumbnail(image)

    # The thumbnail rules out nearly all images, without a pass over the full image.
    is_thumbnail_uniform = (thumbnail == thumbnail[0, 0]).all()
    is_uniform = is_thumbnail_uniform and np.ptp(image, axis=(0, 1)).max() <= MAX_UNIFORM_VALUE_RANGE
    return _ImageFeatures(thumbnail, bool(is_uniform))


def _check_box_bounds(listed_frame: Sample, image_shape: Shape, findings: FindingLog) -> None:
    """Report the boxes that are entirely or mostly outside the image. `listed_frame` has unclipped boxes."""
    height, width = listed_frame.reference_shape or image_shape
    boxes = _stack_boxes(listed_frame)
    fractions_inside = compute_ioa(boxes, np.array([0, 0, width, height]))

    is_empty = fractions_inside <= 0
    is_mostly_outside = (fractions_inside > 0) & (fractions_inside < MIN_BOX_FRACTION_INSIDE)
    _add_box_findings(EMPTY_BOXES, listed_frame, boxes[is_empty], findings)
    _add_box_findings(OUT_OF_BOUNDS_BOXES, listed_frame, boxes[is_mostly_outside], findings)


def _check_annotations(frame: Sample, findings: FindingLog) -> None:
    """Report the thin boxes, duplicate boxes and repeated identities of a finalised `frame`."""
    boxes = _stack_boxes(frame)
    shorter_sides = (boxes[:, 2:] - boxes[:, :2]).min(axis=1)
    _add_box_findings(THIN_BOXES, frame, boxes[shorter_sides < MIN_BOX_SIDE_PIXELS], findings)

    labels = np.array([annotation.label or "" for annotation in frame.annotations])
    seen_identities = set()
    for index, annotation in enumerate(frame.annotations):
        is_same_box = compute_iou(boxes[index], boxes[:index]) > DUPLICATE_BOX_IOU
        is_same_class = labels[:index] == labels[index]
        if (is_same_box & is_same_class).any():
            _add_box_findings(DUPLICATE_BOXES, frame, boxes[[index]], findings)

        if annotation.identity is not None and annotation.identity in seen_identities:
            findings.add(REPEATED_IDENTITY_BOXES, frame.image_source, annotation.identity)
        seen_identities.add(annotation.identity)


def _check_identities(samples: Sequence[Sample], findings: FindingLog) -> None:
    """Report the identities that have a single image, are in several splits, or have queries but no gallery image."""
    samples_by_identity = defaultdict(list)
    for sample in samples:
        for annotation in sample.annotations:
            if annotation.identity is not None:
                samples_by_identity[annotation.identity].append(sample)

    for identity, identity_samples in samples_by_identity.items():
        first_sample = identity_samples[0]
        real_fingerprints = {sample.fingerprint for sample in identity_samples if not sample.is_generated}
        if len(real_fingerprints) == 1 and first_sample.role is None:
            findings.add(SINGLE_IMAGE_IDENTITIES, first_sample.image_source, identity)

        sample_by_split = {_get_split(sample): sample for sample in identity_samples}
        if len(sample_by_split) > 1:
            held_out_sample = next(sample for split, sample in sample_by_split.items() if split != Split.TRAIN)
            detail = f"{identity} is in {' and '.join(sorted(sample_by_split))}"
            findings.add(LEAKED_IDENTITIES, held_out_sample.image_source, detail)

        queries = [sample for sample in identity_samples if sample.role == RetrievalRole.QUERY]
        if not any(_is_gallery_sample(sample) for sample in identity_samples):
            for query in queries:
                findings.add(UNMATCHED_QUERIES, query.image_source, identity)


def _check_classes(samples: Sequence[Sample], findings: FindingLog) -> None:
    """Report the classes that the training split lacks, if there is a training split."""
    if not any(_get_split(sample) == Split.TRAIN for sample in samples):
        return

    first_sample_by_class: dict[str, Sample] = {}
    training_classes = set()
    for sample in samples:
        labels = [annotation.label for annotation in sample.annotations if annotation.label is not None]
        for label in labels:
            first_sample_by_class.setdefault(label, sample)
        if _get_split(sample) == Split.TRAIN:
            training_classes.update(labels)

    for label, sample in first_sample_by_class.items():
        if label not in training_classes:
            findings.add(UNTRAINED_CLASSES, sample.image_source, label)


def _add_duplicate_finding(duplicate: Sample, original: Sample, findings: FindingLog) -> None:
    relation = "a copy of" if duplicate.fingerprint == original.fingerprint else "looks the same as"
    detail = f"{relation} {original.image_source}"

    if _get_split(duplicate) != _get_split(original):
        detail = f"in {_get_split(duplicate)}; {detail}, in {_get_split(original)}"
        findings.add(LEAKED_IMAGES, duplicate.image_source, detail)
    elif duplicate.identity != original.identity or duplicate.label != original.label:
        findings.add(CONFLICTING_DUPLICATES, duplicate.image_source, detail)
    else:
        findings.add(DUPLICATE_IMAGES, duplicate.image_source, detail)


def _add_box_findings(kind: str, frame: Sample, boxes: NDArray[Any], findings: FindingLog) -> None:
    for box in boxes:
        coordinates = ", ".join(f"{coordinate:.4g}" for coordinate in box)
        findings.add(kind, frame.image_source, f"left, top, right, bottom: {coordinates}")


def _stack_boxes(frame: Sample) -> NDArray[np.float64]:
    return np.array([annotation.box for annotation in frame.annotations], np.float64).reshape(-1, 4)


def _is_gallery_sample(sample: Sample) -> bool:
    return sample.role != RetrievalRole.QUERY and sample.split != Split.TRAIN


def _get_split(sample: Sample) -> Split:
    """Return the split of `sample`; a dataset without splits counts as training data."""
    return sample.split or Split.TRAIN
