"""The LiteRT writer: one flatbuffer with all signatures, followed by a zip archive that holds `model.json`."""

from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from modelpack_reid.exporting.formats import CalibrationImages
from modelpack_reid.exporting.formats.tracing import save_functions, trace_signature
from modelpack_reid.inference.model_card import MODEL_CARD_FILE, ModelCard
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.models.network import InferenceNetwork


def write_model(network: InferenceNetwork, card: ModelCard, path: Path, calibration_images: CalibrationImages) -> None:
    """Write the flatbuffer. An int8 CNN has a batch size of 1, and only integer operations.

    An int8 transformer has int8 weights, and its activations are quantised at run time, because they have outliers.
    """
    is_integer_only = card.quantization == "int8" and not BACKBONES[card.architecture.backbone].is_transformer
    batch_size = 1 if is_integer_only else None
    # The converter quantises a float input to uint8, with the range of the calibration images.
    input_dtype = tf.float32 if is_integer_only else tf.uint8
    functions = {
        signature: trace_signature(network, card, signature, batch_size=batch_size, input_dtype=input_dtype)
        for signature in card.architecture.signatures
    }
    saved_model_directory = path.with_name("graphs")
    save_functions(functions, saved_model_directory, signatures=functions)

    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model_directory), list(functions))
    if card.quantization:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if card.quantization == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if is_integer_only:
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
        converter.inference_output_type = tf.int8
        # NNAPI rejects a fully connected layer with a scale per channel. The converter has no public option for it.
        converter._experimental_disable_per_channel_quantization_for_dense_layers = True
        converter.representative_dataset = lambda: _iterate_calibration_inputs(calibration_images)
    path.write_bytes(converter.convert())


def write_card(path: Path, card: ModelCard) -> None:
    """Append a zip archive with `model.json`, which the interpreter ignores."""
    with ZipFile(path, "a") as archive:
        archive.writestr(MODEL_CARD_FILE, card.to_json())


def _iterate_calibration_inputs(
    calibration_images: CalibrationImages,
) -> Iterator[tuple[str, dict[str, NDArray[np.float32]]]]:
    """Yield each image with one black and one white pixel, so that the input has a scale of 1 and a zero point of 0."""
    for signature, images in calibration_images.items():
        for image in images:
            float_image = image.astype(np.float32)
            float_image[0, 0] = 0
            float_image[0, 1] = 255
            yield signature, {"images": float_image[None]}
