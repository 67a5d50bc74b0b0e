"""Streaming writers for the output files of `predict`. They keep neither predictions nor embeddings in memory."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TextIO

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.io.writers import open_csv_writer
from modelpack_reid.retrieval.gallery import EmbeddingGallery
from modelpack_reid.vision.detections import Detections

EMBEDDINGS_FILE = "embeddings.npz"
JSON_FILE = "predictions.json"
CSV_FILE = "predictions.csv"
CSV_HEADERS = {
    "detect": ("path", "class", "score", "left", "top", "right", "bottom"),
    "classify": ("path", "class", "probability"),
}
SCORE_DECIMALS = 5
BOX_DECIMALS = 2


@dataclass(frozen=True)
class ClassPrediction:
    """One row of predictions.csv: a detection with its xyxy `box` in pixels, or the top class of a whole image."""

    class_name: str
    score: float
    box: list[float] | None = None


class PredictionWriter:
    """Appends each image's result to predictions.json and predictions.csv.

    Attributes:
        class_counts: The number of CSV rows per class so far.
    """

    def __init__(
        self, json_file: TextIO, write_csv_row: Callable[[Iterable[object]], None], classes: Sequence[str]
    ) -> None:
        self.class_counts = Counter[str]()
        self._json_file = json_file
        self._write_csv_row = write_csv_row
        self._classes = classes
        self._record_separator = "\n"

    def write_detections(self, path: str, detections: Detections) -> list[ClassPrediction]:
        """Write the detections of one image, and return them as written."""
        predictions = []
        rows = zip(detections.classes.tolist(), detections.scores.tolist(), detections.boxes.tolist(), strict=True)
        for class_index, score, box in rows:
            rounded_box = [round(coordinate, BOX_DECIMALS) for coordinate in box]
            predictions.append(ClassPrediction(self._classes[class_index], round(score, SCORE_DECIMALS), rounded_box))

        objects = [
            {"class": prediction.class_name, "score": prediction.score, "box": prediction.box}
            for prediction in predictions
        ]
        self._write_image(path, {"objects": objects}, predictions)
        return predictions

    def write_probabilities(self, path: str, probabilities: NDArray[Any]) -> list[ClassPrediction]:
        """Write the `[classes]` probabilities of one image, and return its top class as written."""
        probability_by_class = {
            class_name: round(probability, SCORE_DECIMALS)
            for class_name, probability in zip(self._classes, probabilities.tolist(), strict=True)
        }
        top_class = self._classes[int(probabilities.argmax())]
        predictions = [ClassPrediction(top_class, probability_by_class[top_class])]

        self._write_image(path, {"class": top_class, "probabilities": probability_by_class}, predictions)
        return predictions

    def _write_image(self, path: str, json_fields: dict[str, Any], predictions: list[ClassPrediction]) -> None:
        self._json_file.write(self._record_separator + json.dumps({"path": path, **json_fields}))
        self._record_separator = ",\n"

        for prediction in predictions:
            self._write_csv_row((path, prediction.class_name, prediction.score, *(prediction.box or ())))
            self.class_counts[prediction.class_name] += 1


@contextmanager
def open_prediction_writer(directory: Path, task: str, classes: Sequence[str]) -> Iterator[PredictionWriter]:
    """Open predictions.json, an array with one line per image, and predictions.csv, for "detect" or "classify"."""
    with (
        (directory / JSON_FILE).open("w", encoding="utf-8") as json_file,
        open_csv_writer(directory / CSV_FILE, CSV_HEADERS[task]) as write_csv_row,
    ):
        json_file.write("[")
        yield PredictionWriter(json_file, write_csv_row, classes)
        json_file.write("\n]\n")


class EmbeddingWriter:
    """Appends embeddings to a temporary file, so that their total size may exceed the available memory."""

    def __init__(self, temporary_file: IO[bytes], embedding_dim: int) -> None:
        self._temporary_file = temporary_file
        self._embedding_dim = embedding_dim
        self._paths: list[str] = []
        self._boxes: list[NDArray[Any]] = []

    def write_embeddings(self, path: str, embeddings: NDArray[Any], boxes: NDArray[Any] | None = None) -> None:
        """Append the `[N, dim]` embeddings of one image. Give their `[N, 4]` boxes in all calls or in none."""
        self._temporary_file.write(embeddings.astype(np.float32).tobytes())
        self._paths += [path] * len(embeddings)
        if boxes is not None:
            self._boxes.append(boxes)

    def build_gallery(self) -> EmbeddingGallery:
        """Return all rows so far. The embeddings are memory-mapped from the temporary file."""
        self._temporary_file.flush()
        shape = (len(self._paths), self._embedding_dim)
        embeddings: NDArray[np.float32]
        if self._paths:
            embeddings = np.memmap(self._temporary_file, np.float32, mode="r", shape=shape)
        else:  # An empty file cannot be mapped.
            embeddings = np.empty(shape, np.float32)

        boxes = np.concatenate(self._boxes) if self._boxes else None
        return EmbeddingGallery(embeddings, np.array(self._paths, str), boxes)


@contextmanager
def open_embedding_writer(directory: Path, card: ModelCard) -> Iterator[EmbeddingWriter]:
    """Collect embeddings from the model of `card`, and write embeddings.npz if the block succeeds."""
    assert card.architecture.embedding_dim is not None
    with tempfile.TemporaryFile(dir=directory) as temporary_file:
        writer = EmbeddingWriter(temporary_file, card.architecture.embedding_dim)
        yield writer
        writer.build_gallery().write(directory / EMBEDDINGS_FILE, card)
