"""The OpenVINO IR writer: a directory with an .xml and a .bin file per signature."""

import errno
from pathlib import Path

import openvino as ov

from modelpack_reid.exporting.formats import CalibrationImages
from modelpack_reid.exporting.formats.tracing import WRITE_FAILURE_MESSAGE, trace_signature
from modelpack_reid.inference.batching import ImageBatch
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.backbones.registry import BACKBONES, BackboneSpec
from modelpack_reid.models.network import InferenceNetwork


def write_model(network: InferenceNetwork, card: ModelCard, path: Path, calibration_images: CalibrationImages) -> None:
    """Create the directory `path`, and write each signature as a separate model."""
    path.mkdir()
    for signature in card.architecture.signatures:
        model = ov.convert_model(trace_signature(network, card, signature).get_concrete_function())
        if card.quantization == "int8":
            model = _quantize_to_int8(model, calibration_images[signature], BACKBONES[card.architecture.backbone])
        try:
            ov.save_model(model, path / f"{signature}.xml", compress_to_fp16=card.quantization == "float16")
        except RuntimeError as error:
            raise OSError(errno.EIO, WRITE_FAILURE_MESSAGE, str(path)) from error


def write_card(path: Path, card: ModelCard) -> None:
    """Write `model.json` in the model's directory."""
    card.write(path)


def _quantize_to_int8(model: ov.Model, images: ImageBatch, spec: BackboneSpec) -> ov.Model:
    """Quantise `model` with NNCF at a batch size of 1."""
    import nncf

    single_image_batches = images[:, None]
    model.reshape(single_image_batches.shape[1:])
    model_type = nncf.ModelType.TRANSFORMER if spec.is_transformer else None
    # SiLU's outputs are asymmetric. With symmetric activations, YOLOX-Nano lost 7 points of AP50 on BCCD.
    preset = nncf.QuantizationPreset.MIXED if spec.is_yolox else None
    return nncf.quantize(
        model, nncf.Dataset(single_image_batches), subset_size=len(images), model_type=model_type, preset=preset
    )
