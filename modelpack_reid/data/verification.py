"""The image check: every image is decoded once before any other work, so that a bad file is reported early.

`check_images` does the work for all callers. `verify_samples` reports its result as warnings and errors, and
`curation.audit` reports it as findings.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.frame_boxes import convert_boxes_to_pixels
from modelpack_reid.data.index import RECORD_DTYPE, UNKNOWN_STAT_HASH, compute_stat_hash, read_index, write_index
from modelpack_reid.data.inputs import SkippedImages
from modelpack_reid.data.parallel import map_in_chunks
from modelpack_reid.data.samples import Sample
from modelpack_reid.progress import track_progress
from modelpack_reid.vision.images import UnreadableImageError
from modelpack_reid.vision.types import ImageArray, ImageSource, Shape

EMPTY_BOXES = "boxes have no area inside their image, and are dropped"
DARK_IMAGES = "images decode as nearly black; if they hold 10- to 14-bit values in 16-bit files, scale them to 0-65535"

# The largest 8-bit values that result from 12-bit and from 14-bit data in a 16-bit file.
MAX_12_BIT_VALUE = 15
MAX_14_BIT_VALUE = 63

FeatureExtractor = Callable[[ImageArray], Any]


@dataclass(frozen=True)
class ImageCheckResult:
    """The result of `check_images`. Indices refer to the samples that were checked.

    Attributes:
        outcomes: For each sample, the result of `finalize_sample`, or the error that makes the sample unusable.
        shapes: `[samples, 2]`, the height and width of each image, or zeros if it could not be decoded.
        dark_indices: The images that are nearly black.
        features: The results of `extract_features`, by index.
    """

    outcomes: list[Sample | UnreadableImageError]
    shapes: NDArray[Any]
    dark_indices: list[int]
    features: dict[int, Any]


class _DecodedImage(NamedTuple):
    """What a worker process returns for one image."""

    fingerprint: int
    height: int
    width: int
    max_value: int
    features: Any


def verify_samples(samples: list[Sample], dataset_name: str | None = None) -> list[Sample]:
    """Return the samples whose images are usable, finalised, and log a warning for each type of problem.

    Args:
        samples: As a reader returns them.
        dataset_name: As for `check_images`.

    Raises:
        UserError: If so many images are unusable that the dataset is probably broken.
    """
    result = check_images(samples, dataset_name=dataset_name)

    usable_samples = []
    skipped_images = SkippedImages(len(samples))
    empty_box_sources: list[ImageSource] = []
    for sample, outcome in zip(samples, result.outcomes, strict=True):
        if isinstance(outcome, UnreadableImageError):
            skipped_images.add(outcome)
            continue
        usable_samples.append(outcome)
        dropped_box_count = len(sample.annotations) - len(outcome.annotations)
        empty_box_sources += [sample.image_source] * dropped_box_count

    skipped_images.warn_or_raise()
    findings = FindingLog()
    findings.add_and_warn(EMPTY_BOXES, empty_box_sources)
    findings.add_and_warn(DARK_IMAGES, [samples[index].image_source for index in result.dark_indices])
    return usable_samples


def check_images(
    samples: Sequence[Sample], *, dataset_name: str | None = None, extract_features: FeatureExtractor | None = None
) -> ImageCheckResult:
    """Decode the image of each sample in worker processes, and finalise the sample. Nothing is logged but progress.

    Args:
        samples: As a reader returns them.
        dataset_name: If given, images that are unchanged since the dataset's last check are not decoded again.
        extract_features: Called in a worker with each image that is decoded. Its result must be picklable.
    """
    records = np.zeros(len(samples), RECORD_DTYPE)
    if dataset_name:
        records["stat_hash"] = [compute_stat_hash(sample.image_source) for sample in samples]
        read_index(dataset_name, records)

    def decode_sample(index: int) -> _DecodedImage | UnreadableImageError:
        return _decode_image(samples[index].image_source, extract_features)

    errors = {}
    features = {}
    pending_indices = np.flatnonzero(records["height"] == 0).tolist()
    with track_progress("Checking images", len(pending_indices)) as update_progress:
        images = map_in_chunks(decode_sample, pending_indices)
        for checked_count, (index, image) in enumerate(zip(pending_indices, images, strict=True), start=1):
            update_progress(checked_count)
            if isinstance(image, UnreadableImageError):
                errors[index] = image
                continue
            stat_hash = records[index]["stat_hash"]
            records[index] = (stat_hash, image.fingerprint, image.height, image.width, image.max_value)
            if extract_features:
                features[index] = image.features

    if dataset_name and (records["stat_hash"][pending_indices] != UNKNOWN_STAT_HASH).any():
        write_index(dataset_name, records)

    decoded_indices = np.flatnonzero(records["height"])
    dark_indices = decoded_indices[find_dark_images(records["max_value"][decoded_indices].tolist())]
    return ImageCheckResult(
        outcomes=_finalize_samples(samples, records, errors),
        shapes=np.column_stack([records["height"], records["width"]]),
        dark_indices=dark_indices.tolist(),
        features=features,
    )


def find_dark_images(max_values: Sequence[int]) -> list[int]:
    """Return the indices of the nearly black images of a dataset, given the largest pixel value of each.

    A single image within the 14-bit range may be a night scene, so that limit applies only if all are within it.
    """
    are_all_14_bit = max(max_values, default=0) <= MAX_14_BIT_VALUE
    threshold = MAX_14_BIT_VALUE if are_all_14_bit else MAX_12_BIT_VALUE
    return [index for index, max_value in enumerate(max_values) if max_value <= threshold]


def finalize_sample(sample: Sample, fingerprint: int, image_shape: Shape) -> Sample:
    """Return `sample` with its fingerprint set, and with any boxes in the pixels of its image.

    Raises:
        UnreadableImageError: If the labels are for an image of another size.
    """
    if sample.is_frame:
        sample = convert_boxes_to_pixels(sample, image_shape)
    return sample.copy_with(fingerprint=fingerprint)


def _decode_image(
    image_source: ImageSource, extract_features: FeatureExtractor | None
) -> _DecodedImage | UnreadableImageError:
    try:
        image = image_source.load_image()
    except UnreadableImageError as error:
        return error

    height, width = image.shape[:2]
    features = extract_features(image) if extract_features else None
    return _DecodedImage(image_source.compute_fingerprint(), height, width, int(image.max()), features)


def _finalize_samples(
    samples: Sequence[Sample], records: NDArray[Any], decode_errors: dict[int, UnreadableImageError]
) -> list[Sample | UnreadableImageError]:
    # Converting whole columns is much faster than indexing the structured array once per sample.
    fingerprints = records["fingerprint"].tolist()
    heights = records["height"].tolist()
    widths = records["width"].tolist()

    outcomes: list[Sample | UnreadableImageError] = []
    for index, sample in enumerate(samples):
        if index in decode_errors:
            outcomes.append(decode_errors[index])
            continue
        try:
            outcomes.append(finalize_sample(sample, fingerprints[index], (heights[index], widths[index])))
        except UnreadableImageError as error:
            outcomes.append(error)
    return outcomes
