"""ModelPack ReID: train, evaluate and export person detection and re-identification models, and count pedestrians."""

import importlib
import os
import platform
import time
from typing import TYPE_CHECKING

from modelpack_reid.errors import UserError

if TYPE_CHECKING:
    from modelpack_reid.api import (
        Callback,
        Detections,
        Model,
        Progress,
        StepResult,
        TrainState,
        clean,
        count,
        evaluate,
        export,
        inspect,
        load,
        predict,
        search,
        sweep,
        synthesize,
        train,
    )

__all__ = [
    "Callback",
    "Detections",
    "Model",
    "Progress",
    "StepResult",
    "TrainState",
    "UserError",
    "clean",
    "count",
    "evaluate",
    "export",
    "inspect",
    "load",
    "predict",
    "search",
    "sweep",
    "synthesize",
    "train",
]

__version__ = "0.8.0"

IMPORT_TIME = time.monotonic()
"""`time.monotonic()` when the package was imported; approximates the start of a command-line process."""

# These libraries read their environment variables once, at import.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # By default it reserves all memory on every GPU.
if platform.machine().lower() in ("x86_64", "amd64"):
    # TensorFlow enables oneDNN only on recent server CPUs. Its convolutions and batch norm are faster from AVX2 on.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def __getattr__(name: str) -> object:
    """Import the API on first use, so that importing the package loads neither NumPy nor Keras."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.api"), name)
