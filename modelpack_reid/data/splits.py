"""Deterministic validation splits (by identity, by time or by class), and detection of leakage between splits."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from modelpack_reid.data.samples import Sample, Split
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.io.hashing import compute_hash

PREFERRED_MIN_COUNT = 10
"""With fewer held-out identities, frames or images per class, checkpoints and thresholds are selected unreliably. So a
small dataset holds out more than the requested fraction, up to `MAX_VALIDATION_FRACTION`."""

MAX_VALIDATION_FRACTION = 1 / 3

MIN_IDENTITY_COUNT = 2
"""Re-identification needs this many identities in each split."""

FRACTION_GROWTH_FACTOR = 1.25

logger = logging.getLogger(__name__)


def filter_by_split(samples: list[Sample], split: Split) -> list[Sample]:
    """Return the samples of `split`."""
    return [sample for sample in samples if sample.split == split]


def split_validation(samples: list[Sample], fraction: float) -> list[Sample]:
    """Assign a split to every sample of one dataset, taking validation data from its training data if it has none.

    Identity crops are split by identity, video frames by time, and other images at random within each class. The
    result depends only on names and image content: not on a seed, the order of the files or the dataset's location.

    Args:
        samples: Verified samples. Those without a split count as training data.
        fraction: The fraction of the training identities or images to hold out; 0 holds out none.
    """
    samples = [sample if sample.split else sample.copy_with(split=Split.TRAIN) for sample in samples]
    training_samples = [sample for sample in filter_by_split(samples, Split.TRAIN) if not sample.is_generated]
    if filter_by_split(samples, Split.VALIDATION) or not training_samples or not fraction:
        return samples

    first_sample = training_samples[0]
    if first_sample.is_frame:
        fingerprints = _select_validation_frames(training_samples, fraction)
        return _separate_identities(_hold_out_images(samples, fingerprints))
    if first_sample.label is not None:
        return _hold_out_images(samples, _select_validation_images(training_samples, fraction))
    return _hold_out_identities(samples, _select_validation_identities(training_samples, fraction))


def warn_about_leakage(samples: list[Sample]) -> None:
    """Log a warning about the identities and images that the validation or test split shares with training."""
    training_samples = filter_by_split(samples, Split.TRAIN)
    training_identities = _collect_identities(training_samples)
    training_fingerprints = {sample.fingerprint for sample in training_samples}

    for split in (Split.VALIDATION, Split.TEST):
        held_out_samples = filter_by_split(samples, split)
        leaked_identities = sorted(training_identities & _collect_identities(held_out_samples))
        leaked_images = [
            str(sample.image_source) for sample in held_out_samples if sample.fingerprint in training_fingerprints
        ]
        _log_leakage("identities", leaked_identities, split)
        _log_leakage("images", leaked_images, split)


def _log_leakage(item_type: str, names: Sequence[str], split: Split) -> None:
    if names:
        logger.warning(
            f"{len(names):,} {item_type} are in both the training and the {split} split, "
            f"so the {split} scores will be too high: {format_truncated_list(names)}."
        )


def _compute_validation_count(total_count: int, fraction: float, min_count: int) -> int:
    """Return how many items to hold out, leaving at least `min_count` in each split; 0 if that is impossible."""
    if total_count < 2 * min_count:
        return 0

    preferred_count = min(PREFERRED_MIN_COUNT, int(MAX_VALIDATION_FRACTION * total_count))
    count = max(min_count, round(fraction * total_count), preferred_count)
    return min(count, total_count - min_count)


def _sort_by_hash(names: Iterable[str]) -> list[str]:
    """Return `names` in a pseudo-random order that does not depend on their input order."""
    return sorted(names, key=lambda name: compute_hash(ascii(name).encode()))


def _collect_identities(samples: list[Sample]) -> set[str]:
    return {annotation.identity for sample in samples for annotation in sample.annotations if annotation.identity}


def _select_validation_identities(crops: list[Sample], fraction: float) -> set[str]:
    """Return the identities to hold out. Only an identity with two distinct images can be evaluated."""
    distinct_images = {(crop.identity, crop.fingerprint) for crop in crops}
    image_counts = Counter(identity for identity, _ in distinct_images)
    candidates = [identity for identity, count in image_counts.items() if identity is not None and count > 1]

    validation_count = _compute_validation_count(len(candidates), fraction, min_count=MIN_IDENTITY_COUNT)
    return set(_sort_by_hash(candidates)[:validation_count])


def _select_validation_images(samples: list[Sample], fraction: float) -> set[int]:
    """Return the fingerprints to hold out: the end of each sequence, or a pseudo-random part of each class.

    Selecting by fingerprint keeps duplicate images in the same split.
    """
    sort_keys_by_group: dict[object, dict[int, Any]] = defaultdict(dict)
    for sample in samples:
        sort_key = (sample.timestamp or 0, str(sample.image_source)) if sample.sequence else sample.fingerprint
        sort_keys_by_group[sample.sequence, sample.label][sample.fingerprint] = sort_key

    fingerprints = set()
    for sort_keys in sort_keys_by_group.values():
        descending_fingerprints = sorted(sort_keys, key=sort_keys.__getitem__, reverse=True)
        validation_count = _compute_validation_count(len(sort_keys), fraction, min_count=1)
        fingerprints.update(descending_fingerprints[:validation_count])
    return fingerprints


def _select_validation_frames(frames: list[Sample], fraction: float) -> set[int]:
    """Return the fingerprints of the frames to hold out.

    Model-labelled video was not curated, and may end with an empty scene. For such frames `fraction` is increased until
    the held-out frames show enough identities.
    """
    fingerprints = _select_validation_images(frames, fraction)
    if not frames[0].is_model_labelled:
        return fingerprints

    while fraction < MAX_VALIDATION_FRACTION and _count_visible_identities(frames, fingerprints) < MIN_IDENTITY_COUNT:
        fraction = min(FRACTION_GROWTH_FACTOR * fraction, MAX_VALIDATION_FRACTION)
        fingerprints = _select_validation_images(frames, fraction)
    return fingerprints


def _count_visible_identities(frames: list[Sample], fingerprints: set[int]) -> int:
    """Return how many identities are unoccluded in at least `PREFERRED_MIN_COUNT` of the frames with `fingerprints`."""
    frame_counts = Counter(
        annotation.identity
        for frame in frames
        if frame.fingerprint in fingerprints
        for annotation in frame.annotations
        if annotation.identity and not annotation.is_occluded
    )
    return sum(count >= PREFERRED_MIN_COUNT for count in frame_counts.values())


def _hold_out_images(samples: list[Sample], fingerprints: set[int]) -> list[Sample]:
    """Move the training samples with `fingerprints` to the validation split."""
    result = []
    for sample in samples:
        is_held_out = sample.split == Split.TRAIN and sample.fingerprint in fingerprints
        result.append(sample.copy_with(split=Split.VALIDATION) if is_held_out else sample)
    return result


def _hold_out_identities(crops: list[Sample], identities: set[str]) -> list[Sample]:
    """Move the real training crops of `identities` to the validation split, and drop their generated crops."""
    result = []
    for crop in crops:
        if crop.split != Split.TRAIN or crop.identity not in identities:
            result.append(crop)
        elif not crop.is_generated:
            result.append(crop.copy_with(split=Split.VALIDATION))
    return result


def _separate_identities(frames: list[Sample]) -> list[Sample]:
    """Make the training and validation identities disjoint.

    A person who appears in both splits keeps their boxes in both, and their identity in only one. Validation takes such
    identities until it has `MAX_VALIDATION_FRACTION` of all identities.
    """
    training_identities = _collect_identities(filter_by_split(frames, Split.TRAIN))
    validation_identities = _collect_identities(filter_by_split(frames, Split.VALIDATION))
    shared_identities = _sort_by_hash(training_identities & validation_identities)
    if not shared_identities:
        return frames

    identity_count = len(training_identities | validation_identities)
    max_validation_count = max(MIN_IDENTITY_COUNT, int(MAX_VALIDATION_FRACTION * identity_count))
    assignable_count = max(max_validation_count - len(validation_identities - training_identities), 0)
    removed_identities_by_split: dict[Split | None, set[str]] = {
        Split.TRAIN: set(shared_identities[:assignable_count]),
        Split.VALIDATION: set(shared_identities[assignable_count:]),
    }
    return [_remove_identities(frame, removed_identities_by_split.get(frame.split, set())) for frame in frames]


def _remove_identities(frame: Sample, identities: set[str]) -> Sample:
    annotations = tuple(
        replace(annotation, identity=None) if annotation.identity in identities else annotation
        for annotation in frame.annotations
    )
    return frame.copy_with(annotations=annotations)
