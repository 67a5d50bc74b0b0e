"""Opening and merging datasets, and converting annotated frames to crops."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace

from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.readers.layouts import read_samples
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.data.synthetic import generate_street_scenes
from modelpack_reid.data.verification import verify_samples
from modelpack_reid.vision.images import FrameCrop
from modelpack_reid.vision.types import Box

DEMO_DATASET = "demo"
"""The dataset name that selects the built-in synthetic scenes."""

CROP_INTERVAL_SECONDS = 0.25

logger = logging.getLogger(__name__)


def open_dataset(name: str, name_patterns: Sequence[str] = ()) -> list[Sample]:
    """Read a dataset and verify its images.

    Args:
        name: The path of a dataset in any supported layout, or `DEMO_DATASET`.
        name_patterns: Regular expressions that extract labels from file names; the values of `--name-pattern`.

    Returns:
        The samples whose images are readable, with their fingerprints, and with boxes in pixels.
    """
    return verify_samples(read_dataset(name, name_patterns=name_patterns), dataset_name=name)


def read_dataset(name: str, findings: FindingLog | None = None, name_patterns: Sequence[str] = ()) -> list[Sample]:
    """Return the samples that a dataset lists, without opening any image. Problems are added to `findings`."""
    if name != DEMO_DATASET:
        return read_samples(name, findings, name_patterns)

    logger.info("The data is synthetic: built-in, generated street scenes. Use --dataset=PATH for your own.")
    return generate_street_scenes()


def merge_datasets(datasets: Sequence[list[Sample]]) -> list[Sample]:
    """Concatenate `datasets`, making their identity, camera and sequence names unique with a per-dataset suffix."""
    if len(datasets) == 1:
        return datasets[0]

    return [
        _add_name_suffix(sample, f" (dataset {dataset_number})")
        for dataset_number, samples in enumerate(datasets, start=1)
        for sample in samples
    ]


def select_frames(samples: list[Sample]) -> list[Sample]:
    """Return the samples that are frames, as opposed to crops."""
    return [sample for sample in samples if sample.is_frame]


def extract_crops(samples: list[Sample]) -> list[Sample]:
    """Return the crops in `samples`, followed by a crop for each unoccluded box that has an identity.

    Adjacent video frames are near-duplicates, so a sequence yields at most one crop per identity and
    `CROP_INTERVAL_SECONDS`.
    """
    crops = [sample for sample in samples if not sample.is_frame]
    frames = sorted(select_frames(samples), key=lambda frame: (frame.sequence or "", frame.timestamp or 0))

    extracted_keys = set()
    for frame in frames:
        interval_key = _get_interval_key(frame)
        for annotation in frame.annotations:
            if not annotation.box or annotation.identity is None or annotation.is_occluded:
                continue
            key = (annotation.identity, interval_key)
            if key not in extracted_keys:
                extracted_keys.add(key)
                crops.append(_create_crop_sample(frame, annotation.box, annotation.identity))
    return crops


def describe_samples(samples: Sequence[Sample]) -> str:
    """Return a phrase such as "96 crops of 12 identities" for a non-empty list of only frames or only crops."""
    if samples[0].is_frame:
        box_count = sum(len(frame.annotations) for frame in samples)
        return f"{len(samples):,} frames with {box_count:,} boxes"

    if samples[0].label is not None:
        class_count = len({crop.label for crop in samples})
        return f"{len(samples):,} images of {class_count:,} classes"

    identity_count = len({crop.identity for crop in samples} - {None})
    return f"{len(samples):,} crops of {identity_count:,} identities"


def _add_name_suffix(sample: Sample, suffix: str) -> Sample:
    def add_suffix(name: str | None) -> str | None:
        return None if name is None else name + suffix

    annotations = (replace(annotation, identity=add_suffix(annotation.identity)) for annotation in sample.annotations)
    return sample.copy_with(
        annotations=tuple(annotations), camera=add_suffix(sample.camera), sequence=add_suffix(sample.sequence)
    )


def _get_interval_key(frame: Sample) -> Hashable:
    """Return a key that is equal for the frames of one crop interval, and unique for a still image."""
    if frame.timestamp is None:
        return frame.image_source
    return frame.sequence, frame.timestamp // CROP_INTERVAL_SECONDS


def _create_crop_sample(frame: Sample, box: Box, identity: str) -> Sample:
    image_source = FrameCrop(frame.image_source, box, frame.fingerprint)
    return frame.copy_with(
        image_source=image_source,
        annotations=(Annotation(identity=identity),),
        ignore_regions=(),
        labelled_classes=None,
        fingerprint=image_source.compute_fingerprint(),
    )
