"""Finding the images of a dataset that a model was trained on."""

import logging

from modelpack_reid.data.datasets import extract_crops, select_frames
from modelpack_reid.data.provenance import Provenance
from modelpack_reid.data.samples import Sample, Split
from modelpack_reid.data.splits import filter_by_split, split_validation

logger = logging.getLogger(__name__)

DEFAULT_VALIDATION_FRACTION = 0.1
"""The default of `--validation-split` in the releases whose models record no training images."""
MIN_HELD_OUT_COVERAGE = 0.9
"""A dataset that contains this fraction of a run's validation images is assumed to be that run's dataset."""


def find_training_fingerprints(samples: list[Sample], provenance: Provenance) -> set[int]:
    """Return the fingerprints of those `samples` of one dataset that the model was trained on.

    An older model records only its validation images. The answer is then inferred from those, with a warning.
    """
    fingerprints = {sample.fingerprint for sample in samples}
    if provenance.trained_on:
        return fingerprints & provenance.trained_on

    held_out = fingerprints & provenance.held_out
    if not held_out or filter_by_split(samples, Split.VALIDATION):
        return set()

    is_training_dataset = _is_training_dataset(samples, held_out, provenance)
    assumption = "its training data" if is_training_dataset else "unseen"
    logger.warning(
        f"The dataset contains {len(held_out):,} of the run's validation images, and the model does not record its "
        f"training images. The other images are assumed to be {assumption}."
    )
    if not is_training_dataset:
        return set()
    return {sample.fingerprint for sample in samples if sample.split != Split.TEST} - held_out


def _is_training_dataset(samples: list[Sample], held_out: set[int], provenance: Provenance) -> bool:
    """Return whether `samples` contain nearly all of the run's validation images, or split into exactly `held_out`."""
    crop_fingerprints = {crop.fingerprint for crop in extract_crops(select_frames(samples))}
    present_count = len(held_out) + len(crop_fingerprints & provenance.held_out)
    if present_count >= MIN_HELD_OUT_COVERAGE * len(provenance.held_out):
        return True

    held_out_samples = [sample for sample in samples if sample.fingerprint in held_out]
    image_fraction = len(held_out_samples) / len(samples)
    identity_fraction = _count_identities(held_out_samples) / _count_identities(samples)
    for fraction in (DEFAULT_VALIDATION_FRACTION, image_fraction, identity_fraction):
        validation_samples = filter_by_split(split_validation(samples, fraction), Split.VALIDATION)
        if {sample.fingerprint for sample in validation_samples} == held_out:
            return True
    return False


def _count_identities(samples: list[Sample]) -> int:
    return len({sample.identity for sample in samples})
