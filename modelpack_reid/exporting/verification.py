"""Comparison of an export's outputs with those of the trained network."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.data.datasets import extract_crops
from modelpack_reid.data.synthetic import generate_street_scenes
from modelpack_reid.errors import UserError
from modelpack_reid.exporting.formats import CalibrationImages
from modelpack_reid.inference.batching import ImageBatch
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.runtimes.protocol import VECTOR_OUTPUT_NAMES
from modelpack_reid.vision.images import resize_image

TOLERANCES = {"float32": 5e-3, "float16": 0.02, "bfloat16": 0.1, "int8": 0.5}
"""The maximum Euclidean distance between output vectors, with boxes as fractions of the frame size.

In float32 it applies to every vector. In the other precisions it applies to the mean of each batch.
"""

VERIFIED_BATCH_SIZES = {"embed": (1, 3, 17), "classify": (1, 3, 17), "detect": (1, 3)}
SYNTHETIC_IDENTITY_COUNT = 17
"""Enough for the largest batch of crops."""


class ReferenceBatch(NamedTuple):
    """A batch of images, and the trained network's output vectors for it."""

    signature: str
    images: ImageBatch
    expected_vectors: NDArray[Any]


def compute_reference_batches(trained_model: Model, calibration_images: CalibrationImages) -> list[ReferenceBatch]:
    """Return a batch per signature and verified size, of calibration images if there are any, or of synthetic ones."""
    frames = generate_street_scenes((SYNTHETIC_IDENTITY_COUNT, 0, 0), camera_count=1, frames_per_crossing=1)
    architecture = trained_model.card.architecture

    batches = []
    for signature in architecture.signatures:
        input_shape = architecture.get_input_shape(signature)
        batch_sizes = VERIFIED_BATCH_SIZES[signature]
        samples = frames if signature == "detect" else extract_crops(frames)
        images = np.stack(
            [resize_image(sample.image_source.load_image(), input_shape) for sample in samples[: max(batch_sizes)]]
        )
        if signature in calibration_images:
            images = np.resize(calibration_images[signature], images.shape)

        vectors = _compute_output_vectors(trained_model, signature, images)
        batches += [ReferenceBatch(signature, images[:size], vectors[:size]) for size in batch_sizes]
    return batches


def verify_export(exported_model: Model, reference_batches: Sequence[ReferenceBatch], precision: str) -> float:
    """Return the export's difference from the reference outputs, as `TOLERANCES` defines it for `precision`.

    Raises:
        UserError: If the difference is NaN or exceeds the tolerance.
    """
    batch_differences = []
    for batch in reference_batches:
        vectors = _compute_output_vectors(exported_model, batch.signature, batch.images)
        distances = np.linalg.norm(vectors - batch.expected_vectors, axis=-1)
        batch_differences.append(distances.max() if precision == "float32" else distances.mean())

    difference = float(np.max(batch_differences))
    if not difference <= TOLERANCES[precision]:
        raise UserError(
            f"In {precision}, the export differs from the trained network by {difference:.2g}, above the tolerance of "
            f"{TOLERANCES[precision]:g}, so it was not written. Try another --format, or omit --quantize."
        )
    return difference


def _compute_output_vectors(model: Model, signature: str, images: ImageBatch) -> NDArray[Any]:
    """Return the embedding or probabilities of each crop, or the normalised box and the score of each cell.

    A cell's class is omitted, because rounding can select either of two classes with equal probabilities.
    """
    outputs = model.compute_outputs(signature, images)
    if signature != "detect":
        return outputs[VECTOR_OUTPUT_NAMES[signature]]

    _, height, width, _ = images.shape
    normalized_boxes = np.clip(outputs["boxes"] / np.array([width, height, width, height]), 0, 1)
    return np.dstack([normalized_boxes, outputs["scores"]])
