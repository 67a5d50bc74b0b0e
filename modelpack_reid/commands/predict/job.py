"""The `predict` job, which streams images through a model into the output files."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from modelpack_reid.commands.predict.settings import PredictSettings
from modelpack_reid.commands.predict.writers import ClassPrediction, open_embedding_writer, open_prediction_writer
from modelpack_reid.data.inputs import SkippedImages, find_images
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model import Model
from modelpack_reid.io.outputs import LOCK_FILE, create_output_directory, require_empty_directory
from modelpack_reid.vision.drawing import Overlay, draw_overlays, save_numbered_image
from modelpack_reid.vision.types import ImageSource

ANNOTATED_IMAGES_DIRECTORY = "images"

_ModelOutputs = Iterable[tuple[ImageSource, Any]]
"""Each image with its embedding, its class probabilities or its `Detections`."""


def run_prediction(settings: PredictSettings) -> dict[str, Any]:
    """Run the model on every input, and return a summary. The output files appear only once all images are done."""
    output_directory = settings.output
    assert output_directory is not None
    require_empty_directory(output_directory)

    files = find_images(settings.input, "input")
    model = settings.load_model()
    task = _resolve_task(model, settings)

    skipped_images = SkippedImages(len(files))
    class_counts = Counter[str]()
    with create_output_directory(output_directory) as staging_directory:
        outputs = model.iterate_predictions(
            task,
            files,
            flip=settings.flip_average,
            min_score=settings.score_threshold,
            on_unreadable=skipped_images.add,
        )
        if task == "embed":
            _write_embeddings(staging_directory, model, outputs)
        else:
            class_counts = _write_predictions(staging_directory, model, task, outputs, should_draw=settings.draw)
        skipped_images.warn_or_raise()

    return {
        "task": task,
        "images": len(files) - len(skipped_images.messages),
        "skipped": skipped_images.messages,
        "classes": dict(class_counts.most_common()),
        "files": sorted(path.name for path in output_directory.iterdir() if path.name != LOCK_FILE),
        "output": str(output_directory),
    }


def _resolve_task(model: Model, settings: PredictSettings) -> str:
    architecture = model.card.architecture
    task = architecture.signatures[0] if settings.task == "auto" else settings.task
    architecture.require_signature(task)
    if settings.draw and task == "embed":
        raise UserError("--draw does not apply to embeddings. Remove it, or use `search` to see the nearest images.")
    return task


def _write_embeddings(directory: Path, model: Model, outputs: _ModelOutputs) -> None:
    with open_embedding_writer(directory, model.card) as embedding_writer:
        for image_source, embedding in outputs:
            embedding_writer.write_embeddings(str(image_source), embedding[np.newaxis])


def _write_predictions(
    directory: Path, model: Model, task: str, outputs: _ModelOutputs, *, should_draw: bool
) -> Counter[str]:
    """Write detections or class probabilities, and a joint model's box embeddings. Return the count per class."""
    is_joint_model = "embed" in model.card.architecture.signatures
    with (
        open_embedding_writer(directory, model.card) if is_joint_model else nullcontext() as embedding_writer,
        open_prediction_writer(directory, task, model.classes) as prediction_writer,
    ):
        for image_index, (image_source, output) in enumerate(outputs):
            path = str(image_source)
            if task == "detect":
                predictions = prediction_writer.write_detections(path, output)
            else:
                predictions = prediction_writer.write_probabilities(path, output)

            if embedding_writer is not None and predictions:
                embeddings = model.embed_boxes(image_source.load_image(), output.boxes)
                embedding_writer.write_embeddings(path, embeddings, output.boxes)

            if should_draw:
                image = draw_overlays(image_source.load_image(), _create_overlays(predictions, model.classes))
                save_numbered_image(image, directory / ANNOTATED_IMAGES_DIRECTORY, image_index, path)
        return prediction_writer.class_counts


def _create_overlays(predictions: list[ClassPrediction], classes: Sequence[str]) -> list[Overlay]:
    return [
        Overlay(
            prediction.box,
            caption=f"{prediction.class_name} {prediction.score:.2f}",
            color_index=classes.index(prediction.class_name),
        )
        for prediction in predictions
    ]
