"""Loading a `Model` from a run directory, an export, a PyTorch checkpoint or a third-party ONNX file, as it is stored.

Nothing here converts a model or writes a file. `exporting.cache.load_optimized_model` adds a cached conversion.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from modelpack_reid.dependencies import find_missing_modules, import_keras
from modelpack_reid.devices import CPU, Device, select_device
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model import Model, log_runtime
from modelpack_reid.inference.model_card import BEST_WEIGHTS_FILE, MODEL_CARD_FILE, ModelCard
from modelpack_reid.inference.preprocessing import Normalization, parse_normalization
from modelpack_reid.inference.runtimes.protocol import ExportRuntime, Runtime
from modelpack_reid.inference.runtimes.registry import RUNTIMES, SAVED_MODEL_FILE, RuntimeSpec
from modelpack_reid.io.hashing import compute_file_hash, compute_hash
from modelpack_reid.io.pytorch_file import is_pytorch_file
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.models.reid_checkpoints import read_reid_checkpoint
from modelpack_reid.vision.embeddings import COSINE
from modelpack_reid.vision.types import Shape

if TYPE_CHECKING:
    from modelpack_reid.inference.runtimes.onnx_detector import OnnxDetectorRuntime
    from modelpack_reid.models.network import InferenceNetwork, Network

MIN_CHECKPOINT_CROP_LENGTH = 32

NetworkBuilder = Callable[[], "InferenceNetwork"]
"""Builds a network with its weights. It is called after Keras has been imported, in the scope of the target device."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NetworkSource:
    """A model that Keras builds from stored weights: a run directory or another library's checkpoint."""

    card: ModelCard
    build_network: NetworkBuilder


def load_model(
    path: Path,
    *,
    device: str = "auto",
    precision: str = "auto",
    crop_shape: Shape | None = None,
    normalization: Normalization | None = None,
) -> Model:
    """Load a model and log its runtime. LiteRT, ONNX and OpenVINO files do not import TensorFlow.

    Args:
        path: A run directory or a PyTorch checkpoint, which run in Keras, an export, or a third-party ONNX model.
        device: "auto", "cpu", "gpu" or "gpu:N".
        precision: "auto" or a dtype name. It applies to run directories and OpenVINO exports.
        crop_shape: The input height and width of a third-party embedder whose file does not fix them.
        normalization: The pixel normalisation of a third-party embedder.

    Raises:
        UserError: If `path` is not a valid model, or the other arguments do not suit it.
    """
    model_path = resolve_model_path(path)
    runtime_spec = find_runtime_spec(model_path)
    if runtime_spec is None:
        source = open_network_source(model_path, crop_shape, normalization)
        card = source.card
        runtime = open_keras_runtime(source.build_network, select_keras_device(device, precision))
    elif not normalization and (detector_runtime := _open_onnx_detector(model_path, runtime_spec, device, precision)):
        reject_input_options(path, crop_shape, normalization)
        card, runtime = detector_runtime.create_card(), detector_runtime
    else:
        export_device = _select_export_device(path, runtime_spec, device)
        export_runtime = runtime_spec.open_runtime(model_path, export_device, precision)
        card, runtime = _resolve_export_card(model_path, export_runtime, crop_shape, normalization)

    log_runtime(card, runtime)
    return Model(card, runtime, path)


def resolve_model_path(path: Path) -> Path:
    """Return the model that `path` names: the directory of a multi-file model, or the only export in a directory."""
    if not path.exists():
        raise UserError(f"The model {path} does not exist. Give a run directory or an export.")

    is_openvino_file = path.is_file() and path.suffix == ".xml"
    if path.name in (MODEL_CARD_FILE, SAVED_MODEL_FILE) or is_openvino_file:
        return path.parent

    if path.is_dir() and not (path / MODEL_CARD_FILE).exists():
        suffixes = [spec.file_suffix for spec in RUNTIMES.values() if spec.file_suffix]
        files = [file for suffix in suffixes for file in path.glob(f"*{suffix}")]
        if len(files) == 1:
            return files[0]
    return path


def find_runtime_spec(model_path: Path) -> RuntimeSpec | None:
    """Return the runtime for the export at `model_path`, or None if it is a `NetworkSource` or is not recognised."""
    if is_run_directory(model_path):
        return None
    return next((spec for spec in RUNTIMES.values() if spec.matches_path(model_path)), None)


def is_run_directory(path: Path) -> bool:
    """Return whether `path` is a run directory with a best checkpoint."""
    return (path / BEST_WEIGHTS_FILE).is_file()


def open_network_source(
    path: Path, crop_shape: Shape | None = None, normalization: Normalization | None = None
) -> NetworkSource:
    """Open a run directory, or a PyTorch checkpoint with an optional `crop_shape`. This does not import Keras."""
    if not is_pytorch_file(path):
        card = read_run_card(path)
        reject_input_options(path, crop_shape, normalization)
        return NetworkSource(card, partial(load_run_network, path))

    checkpoint = read_reid_checkpoint(path)
    if normalization not in (None, parse_normalization("imagenet")):
        raise UserError(
            f"{path} is a {checkpoint.library.name} checkpoint, with ImageNet's normalisation. Remove --normalization."
        )
    architecture = replace(checkpoint.architecture, crop_shape=crop_shape or checkpoint.architecture.crop_shape)
    height, width = architecture.get_input_shape("embed")
    if min(height, width) < MIN_CHECKPOINT_CROP_LENGTH:
        raise UserError(
            f"--crop-shape={height}x{width}: expected at least {MIN_CHECKPOINT_CROP_LENGTH} pixels per side."
        )
    logger.info(
        f"{path.name} is {architecture.backbone} of {checkpoint.library.name}. It embeds crops at {height}x{width}"
        f"{'' if crop_shape else ', unless --crop-shape is given'}."
    )

    def build_network() -> "Network":
        from modelpack_reid.models.pretrained import build_checkpoint_network

        return build_checkpoint_network(checkpoint, architecture)

    # Embeddings are comparable only at the same crop shape. Stored galleries contain this digest.
    digest = compute_hash(f"{compute_file_hash(path)} {height}x{width}".encode())
    return NetworkSource(ModelCard(architecture, COSINE, weights_digest=f"{digest:016x}"), build_network)


def read_run_card(run_directory: Path) -> ModelCard:
    """Return the card of a run directory, with the digest of its best weights."""
    card = ModelCard.read(run_directory)
    backbone = card.architecture.backbone
    if backbone not in BACKBONES:
        raise UserError(
            f"{run_directory} has the backbone {backbone!r}, which this release lacks. Upgrade the package."
        )
    if not is_run_directory(run_directory):
        raise UserError(f"{run_directory} has no {BEST_WEIGHTS_FILE}. Expected a run that has completed an epoch.")
    return replace(card, weights_digest=compute_file_hash(run_directory / BEST_WEIGHTS_FILE))


def load_run_network(run_directory: Path) -> "Network":
    """Build the Keras network of a run directory, and load its best weights."""
    from modelpack_reid.models.network import Network
    from modelpack_reid.models.weights import assign_variables, read_safetensors

    weights_path = run_directory / BEST_WEIGHTS_FILE
    network = Network(ModelCard.read(run_directory).architecture)
    assign_variables(network.get_named_variables(), read_safetensors(weights_path), weights_path)
    return network


def select_keras_device(device: str, precision: str) -> Device:
    """Import Keras, and resolve the `--device` and `--precision` values for its backend."""
    import_keras()
    return select_device(device, precision)


def open_keras_runtime(build_network: NetworkBuilder, device: Device) -> Runtime:
    """Build a network on `device`, and return its Keras runtime."""
    from modelpack_reid.inference.runtimes.keras_network import KerasRuntime

    with device.activate():
        return KerasRuntime(build_network(), device)


def reject_input_options(path: Path, crop_shape: Shape | None, normalization: Normalization | None) -> None:
    """Raise `UserError` if the options for a third-party embedder were given for a model that has a card."""
    if crop_shape or normalization:
        raise UserError(f"{path} describes its own input. Remove --crop-shape and --normalization.")


def _open_onnx_detector(
    path: Path, runtime_spec: RuntimeSpec, device: str, precision: str
) -> "OnnxDetectorRuntime | None":
    """Return the runtime of a third-party ONNX detector, or None if `path` is another kind of model."""
    # An edge device may run our exports without these.
    if runtime_spec.name != "onnx" or find_missing_modules(["onnx", "openvino"]):
        return None
    from modelpack_reid.inference.runtimes.onnx_detector import OnnxDetectorRuntime, read_onnx_detector

    model = read_onnx_detector(path)
    return None if model is None else OnnxDetectorRuntime(path, model, device, precision)


def _select_export_device(path: Path, runtime_spec: RuntimeSpec, device: str) -> Device:
    if runtime_spec.uses_keras:
        import_keras()
        return select_device(device, precision="float32", xla="off")
    if device.startswith("gpu"):
        raise UserError(
            f"{path} is {runtime_spec.description}, which runs on the CPU only. For --device={device}, use its run "
            "directory or its SavedModel."
        )
    return CPU


def _resolve_export_card(
    path: Path, runtime: ExportRuntime, crop_shape: Shape | None, normalization: Normalization | None
) -> tuple[ModelCard, Runtime]:
    """Return an export's card and runtime. An ONNX file without a card is wrapped as a third-party embedder."""
    card = runtime.read_card()
    if card is not None:
        reject_input_options(path, crop_shape, normalization)
        return card, runtime

    from modelpack_reid.inference.runtimes.external_onnx import ExternalOnnxRuntime
    from modelpack_reid.inference.runtimes.onnx import OnnxRuntime

    assert isinstance(runtime, OnnxRuntime)
    external_runtime = ExternalOnnxRuntime(path, runtime, crop_shape, normalization)
    return external_runtime.create_card(), external_runtime
