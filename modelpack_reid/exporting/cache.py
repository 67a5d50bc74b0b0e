"""Running a Keras network in the fastest available runtime. On a CPU, that is a verified and cached conversion."""

import logging
import os
from pathlib import Path

from filelock import FileLock

from modelpack_reid import __version__
from modelpack_reid.dependencies import find_missing_modules, import_keras
from modelpack_reid.devices import CPU, has_nvidia_driver
from modelpack_reid.errors import UserError
from modelpack_reid.exporting.formats import EXPORT_FORMATS, ExportFormat
from modelpack_reid.inference.loading import (
    NetworkBuilder,
    find_runtime_spec,
    load_model,
    open_keras_runtime,
    open_network_source,
    resolve_model_path,
    select_keras_device,
)
from modelpack_reid.inference.model import Model, log_runtime
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.inference.preprocessing import Normalization
from modelpack_reid.inference.runtimes.protocol import Runtime
from modelpack_reid.io.cache import get_cache_directory, prune_cache
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.io.outputs import LOCK_FILE, write_atomically
from modelpack_reid.vision.types import Shape

logger = logging.getLogger(__name__)

MAX_CACHED_CONVERSIONS = 8


def load_optimized_model(
    path: Path,
    *,
    device: str = "auto",
    precision: str = "auto",
    crop_shape: Shape | None = None,
    normalization: Normalization | None = None,
) -> Model:
    """Load a model as `load_model` does, but open a `NetworkSource` with `open_fastest_runtime`.

    The first call for one on a CPU may write a conversion to the user's cache directory.
    """
    model_path = resolve_model_path(path)
    if find_runtime_spec(model_path) is not None:
        return load_model(path, device=device, precision=precision, crop_shape=crop_shape, normalization=normalization)

    source = open_network_source(model_path, crop_shape, normalization)
    runtime = open_fastest_runtime(source.card, source.build_network, device=device, precision=precision)
    return Model(source.card, runtime, path)


def open_fastest_runtime(card: ModelCard, build_network: NetworkBuilder, *, device: str, precision: str) -> Runtime:
    """Open and log the fastest runtime: Keras on a GPU, and a cached OpenVINO conversion on a CPU.

    Keras is also the fallback if OpenVINO is not installed, or the conversion fails.

    Args:
        card: The network's card. Its architecture and weights digest are the cache key.
        build_network: Builds the network. It is not called if the cache has a conversion.
        device: "auto", "cpu", "gpu" or "gpu:N".
        precision: "auto" or a dtype name.
    """
    export_format = _select_cpu_format(precision)

    # Listing GPUs imports TensorFlow, which a cached conversion does not need, so that is skipped where possible.
    is_cpu_only = device == "cpu" or (device == "auto" and not has_nvidia_driver())
    if export_format and is_cpu_only:
        runtime = _open_conversion_or_keras(card, build_network, export_format, precision)
    else:
        keras_device = select_keras_device(device, precision)
        if export_format and not keras_device.is_gpu:
            runtime = _open_conversion_or_keras(card, build_network, export_format, precision)
        else:
            runtime = open_keras_runtime(build_network, keras_device)

    log_runtime(card, runtime)
    return runtime


def _select_cpu_format(precision: str) -> ExportFormat | None:
    """Return OpenVINO, which is faster than Keras in float32 and in bfloat16, if the network can be converted to it."""
    is_tensorflow_backend = os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow"
    if not is_tensorflow_backend or find_missing_modules(["tensorflow", "openvino"]) or precision == "float16":
        return None
    return EXPORT_FORMATS["openvino"]


def _open_conversion_or_keras(
    card: ModelCard, build_network: NetworkBuilder, export_format: ExportFormat, precision: str
) -> Runtime:
    try:
        return _open_cached_conversion(card, build_network, export_format, precision)
    except (UserError, OSError) as error:
        # If the run itself is damaged, this raises its error before the warning is logged.
        runtime = open_keras_runtime(build_network, select_keras_device("cpu", precision))
        logger.warning(
            f"Running in Keras, as the conversion to {export_format.runtime_spec.description} failed. {error}"
        )
        return runtime


def _open_cached_conversion(
    card: ModelCard, build_network: NetworkBuilder, export_format: ExportFormat, precision: str
) -> Runtime:
    cache_directory = get_cache_directory("conversions")
    cache_key = compute_hash(repr((__version__, card.weights_digest, card.architecture)).encode())
    entry_directory = cache_directory / f"{cache_key:016x}.{export_format.name}"
    model_path = entry_directory / "model"

    with FileLock(cache_directory / LOCK_FILE):
        if not model_path.exists():
            logger.info(f"Converting to {export_format.runtime_spec.description} for speed. The result is cached.")
            import_keras()
            from modelpack_reid.exporting.convert import convert_network

            with write_atomically(model_path) as temporary_path:
                convert_network(build_network, card, export_format, temporary_path, calibration_images={})

        entry_directory.touch()  # The cache evicts by modification time.
        prune_cache(cache_directory, MAX_CACHED_CONVERSIONS)
        return export_format.runtime_spec.open_runtime(model_path, CPU, precision)
