"""Loading the embedder and the detectors that `--model` and `--detector` name.

Each model is run once here. A runtime compiles at its first call, and live frames must not wait for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelpack_reid.commands.count.geometry_checks import check_camera_geometry
from modelpack_reid.commands.count.inputs import CountInput
from modelpack_reid.commands.count.settings import CountSettings
from modelpack_reid.detectors.factory import PUBLIC_DETECTIONS, DetectorFactory, resolve_detector
from modelpack_reid.detectors.mot_file import FootageProperties
from modelpack_reid.detectors.protocol import FrameDetector
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model import Model
from modelpack_reid.tracking.appearance import AppearanceEncoder, create_embedding_encoder


@dataclass(frozen=True)
class CountModels:
    """The models of one count.

    Attributes:
        embedder: None without `--model`.
        embedding_encoder: The embedder as the trackers and the visit log share it, so that no crop is embedded twice.
        detector_factory: Creates the detector of a stream that becomes ready later.
        detectors: By name, for the inputs that were ready before the count.
    """

    embedder: Model | None
    embedding_encoder: AppearanceEncoder | None
    detector_factory: DetectorFactory
    detectors: dict[str, FrameDetector]


def load_count_models(settings: CountSettings, inputs: Sequence[CountInput]) -> CountModels:
    """Load the embedder, if there is one, and a detector for each of the `inputs` that is ready."""
    embedder = None if settings.model is None else load_embedder(settings)
    embedding_encoder = create_embedding_encoder(embedder.embed_crops) if embedder else None

    factory = _create_detector_factory(settings, embedder)
    detectors = {
        count_input.name: create_input_detector(factory, count_input, use_motion=settings.motion)
        for count_input in inputs
        if count_input.source.is_ready
    }
    return CountModels(embedder, embedding_encoder, factory, detectors)


def load_embedder(settings: CountSettings) -> Model:
    """Load and warm up `--model`. Raises `UserError` if it has no embedding head."""
    embedder = settings.load_model()
    if "embed" not in embedder.card.architecture.signatures:
        raise UserError(
            f"--model={settings.model} has no embedding head, so it cannot tell people apart. "
            "If it is a detector, give it as --detector."
        )
    embedder.embed_crops([np.zeros((1, 1, 3), np.uint8)])
    return embedder


def _create_detector_factory(settings: CountSettings, embedder: Model | None) -> DetectorFactory:
    """Return the factory for `--detector`. Raises `UserError` if other flags conflict with that detector."""
    factory = DetectorFactory(
        resolve_detector(settings.detector, embedder),
        score_threshold=settings.score_threshold,
        person_class=settings.person_class,
        device=settings.device,
        precision=settings.precision,
        max_shape=settings.frame_shape,
    )
    if settings.frame_shape and not factory.is_resizable:
        raise UserError(f"--frame-shape does not apply to {factory.name}, which has a fixed input size. Remove it.")
    if factory.uses_mot_file and settings.detector != PUBLIC_DETECTIONS and len(settings.input) > 1:
        raise UserError(
            f"--detector={settings.detector} holds the boxes of one input, but {len(settings.input)} were given. "
            "For each sequence's own det.txt, use --detector=public."
        )
    return factory


def create_input_detector(factory: DetectorFactory, count_input: CountInput, *, use_motion: bool) -> FrameDetector:
    """Create and warm up the detector of an input that is ready. Raises `UserError` if its flags do not fit it."""
    check_camera_geometry(count_input.camera)  # A stream may have become ready since `open_inputs` checked it.

    source = count_input.source
    roi = count_input.camera.crop_region
    if factory.uses_mot_file:
        footage = FootageProperties(str(source), source.stored_shape, source.box_scale, source.count_frames())
        return factory.create_mot_file_detector(footage, roi=roi, public_detections=source.public_detections_file)

    return factory.create_frame_detector(source.first_image, roi, use_motion=use_motion)
