"""`Model`: embedding, classification and detection, with one interface for every storage format."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.data.inputs import ImageInputs, convert_to_image_sources
from modelpack_reid.data.parallel import map_in_threads
from modelpack_reid.errors import UserError
from modelpack_reid.inference.batching import BatchOutputs, ImageBatch, get_batch_size
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.inference.preprocessing import PreprocessedImage, preprocess_image
from modelpack_reid.inference.runtimes.protocol import VECTOR_OUTPUT_NAMES, Runtime
from modelpack_reid.models.decoding import RAW_OUTPUT_NAMES, decode_outputs
from modelpack_reid.progress import track_progress
from modelpack_reid.vision.detections import MIN_DETECTION_SCORE, Detections
from modelpack_reid.vision.embeddings import l2_normalize
from modelpack_reid.vision.images import UnreadableImageError, crop_image
from modelpack_reid.vision.types import ImageArray, ImageSource

logger = logging.getLogger(__name__)

PROGRESS_TITLES = {"embed": "Embedding", "classify": "Classifying", "detect": "Detecting"}
MODEL_ROLES = {"embed": "embedder", "classify": "classifier", "detect": "detector"}


@dataclass(frozen=True)
class Model:
    """A loaded model.

    `images` is one image or a sequence of them, each a path, an RGB array of any size or a Pillow image. Results always
    have one row per image.

    >>> model = modelpack_reid.load("runs/people")
    >>> first, second = model.embed(["anna.jpg", "visitor.jpg"])

    Attributes:
        card: The model's architecture and thresholds.
        runtime: The library that runs it.
        path: The path that it was loaded from, if any.
    """

    card: ModelCard
    runtime: Runtime
    path: Path | None = None

    def __str__(self) -> str:
        return str(self.path or self.card.architecture.backbone)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in output order."""
        return self.card.architecture.classes

    def embed(self, images: ImageInputs, flip: bool = False) -> NDArray[np.float32]:
        """Return L2-normalised embeddings, `[images, embedding_dim]`.

        With `flip`, each is the normalised mean of the embeddings of the crop and of its horizontal flip.
        """
        return self._predict_vectors("embed", images, self.card.architecture.embedding_dim or 0, flip=flip)

    def classify(self, images: ImageInputs, flip: bool = False) -> NDArray[np.float32]:
        """Return class probabilities, `[images, classes]`. With `flip`, average each with its horizontal flip's."""
        return self._predict_vectors("classify", images, len(self.classes), flip=flip)

    def detect(self, images: ImageInputs, least_score: float | None = None, embed: bool = False) -> list[Detections]:
        """Return the detections of each image, as xyxy boxes in its own pixels, by descending score.

        Args:
            images: One image or a sequence of them.
            least_score: The minimum score. The default is the model's calibrated threshold.
            embed: Whether to also embed each box, which requires a joint model.
        """
        results = []
        image_sources = convert_to_image_sources(images)
        for image_source, detections in self.iterate_predictions("detect", image_sources, min_score=least_score):
            if embed:
                embeddings = self.embed_boxes(image_source.load_image(), detections.boxes)
                detections = replace(detections, embeddings=embeddings)
            results.append(detections)
        return results

    def embed_boxes(self, frame: ImageArray, boxes: NDArray[Any]) -> NDArray[np.float32]:
        """Return the embeddings of xyxy `boxes`, which are cropped from `frame` at its full resolution."""
        return self.embed_crops([crop_image(frame, box) for box in boxes])

    def embed_crops(self, crops: Sequence[ImageArray]) -> NDArray[np.float32]:
        """Return the embeddings of a few decoded crops, without the reader threads and progress reports of `embed`."""
        architecture = self.card.architecture
        batch_size = self.get_batch_size("embed")
        embeddings = [np.empty((0, architecture.embedding_dim or 0), np.float32)]
        for start in range(0, len(crops), batch_size):
            batch = [preprocess_image(architecture, "embed", crop) for crop in crops[start : start + batch_size]]
            embeddings.append(self._compute_batch_vectors("embed", batch, flip=False))
        return np.concatenate(embeddings)

    def iterate_predictions(
        self,
        signature: str,
        image_sources: Sequence[ImageSource],
        *,
        flip: bool = False,
        min_score: float | None = None,
        on_unreadable: Callable[[UnreadableImageError], None] | None = None,
    ) -> Iterator[tuple[ImageSource, Any]]:
        """Yield each image source with its vector or its `Detections`, in order, while threads decode later batches.

        Args:
            signature: "embed", "classify" or "detect".
            image_sources: The images to predict.
            flip: Whether to average each vector with that of the horizontal flip.
            min_score: The minimum detection score. The default is the model's calibrated threshold.
            on_unreadable: Receives the error of each unreadable image, which is then skipped. Without it, the error is
                raised.
        """
        batch_size = self.get_batch_size(signature)
        image_count = len(image_sources)

        def load_batch(start: int) -> list[tuple[ImageSource, PreprocessedImage]]:
            batch = []
            for image_source in image_sources[start : start + batch_size]:
                try:
                    image = image_source.load_image()
                except UnreadableImageError as error:
                    if on_unreadable is None:
                        raise
                    on_unreadable(error)
                else:
                    batch.append((image_source, preprocess_image(self.card.architecture, signature, image)))
            return batch

        with track_progress(PROGRESS_TITLES[signature], image_count) as update_progress:
            batches = map_in_threads(load_batch, range(0, image_count, batch_size))
            for batch_count, batch in enumerate(batches, start=1):
                if batch:
                    batch_sources, images = zip(*batch, strict=True)
                    if signature == "detect":
                        predictions: Any = self.detect_batch(images, min_score)
                    else:
                        predictions = self._compute_batch_vectors(signature, images, flip=flip)
                    yield from zip(batch_sources, predictions, strict=True)
                update_progress(min(batch_count * batch_size, image_count))

    def get_batch_size(self, signature: str) -> int:
        """Return the number of images that `signature` processes per batch."""
        return get_batch_size(self.card.architecture.get_input_shape(signature))

    def detect_batch(self, frames: Sequence[PreprocessedImage], min_score: float | None = None) -> list[Detections]:
        """Return the detections of each frame after NMS, in source pixels. `min_score` defaults as in `detect`."""
        if min_score is None:
            min_score = self.card.score_threshold or MIN_DETECTION_SCORE
        outputs = self.compute_outputs("detect", np.stack([frame.image for frame in frames]))

        results = []
        for index, frame in enumerate(frames):
            scores = outputs["scores"][index]
            cells = Detections(outputs["boxes"][index], scores, outputs["classes"][index].astype(np.int32))
            candidates = cells[scores >= min_score].rescale_to_source(frame.source_shape, frame.content_shape)
            results.append(candidates.apply_nms(min_score))
        return results

    def compute_outputs(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Return the outputs of `InferenceNetwork.infer` for a batch of images at the model's input shape."""
        outputs = self.runtime.run(signature, images)
        if not all(np.isfinite(array).all() for array in outputs.values()):
            raise UserError("The model's outputs contain NaN or infinity. Try --precision=float32, or train it again.")
        if outputs.keys() & RAW_OUTPUT_NAMES:
            return decode_outputs(outputs, self.card.architecture, np)
        return outputs

    def _predict_vectors(
        self, signature: str, images: ImageInputs, vector_length: int, *, flip: bool
    ) -> NDArray[np.float32]:
        image_sources = convert_to_image_sources(images)
        vectors = np.empty((len(image_sources), vector_length), np.float32)
        for index, (_, vector) in enumerate(self.iterate_predictions(signature, image_sources, flip=flip)):
            vectors[index] = vector
        return vectors

    def _compute_batch_vectors(
        self, signature: str, crops: Sequence[PreprocessedImage], *, flip: bool
    ) -> NDArray[np.float32]:
        images = np.stack([crop.image for crop in crops])
        views = [images, images[:, :, ::-1].copy()] if flip else [images]
        view_vectors = [self.compute_outputs(signature, view)[VECTOR_OUTPUT_NAMES[signature]] for view in views]
        vectors: NDArray[Any] = np.mean(view_vectors, axis=0)
        return l2_normalize(vectors) if signature == "embed" else vectors


def log_runtime(card: ModelCard, runtime: Runtime) -> None:
    """Log the device, library and precision of a loaded model."""
    role = " and ".join(MODEL_ROLES[signature] for signature in card.architecture.signatures)
    precision = "int8" if card.quantization == "int8" else runtime.precision
    logger.info(f"Running the {role} on {runtime.device.describe(runtime.library, precision)}.")
