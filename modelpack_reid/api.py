"""The Python API: `load`, and one function per command.

A command function takes the command's flags as keywords, with underscores for hyphens. Each value is either the flag's
text or a typed Python value. Its `progress` argument is a callback that receives a `Progress` on every update; without
one, progress is logged. Invalid input raises `UserError`.
"""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from modelpack_reid.commands.flags import convert_keywords
from modelpack_reid.commands.model_settings import ModelSettings
from modelpack_reid.commands.registry import COMMANDS
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model import Model as Model
from modelpack_reid.models.hub import HUB_URL_PREFIX, download_hub_model
from modelpack_reid.progress import Progress as Progress
from modelpack_reid.progress import ProgressHandler, use_progress_callback
from modelpack_reid.training.callbacks.base import Callback as Callback
from modelpack_reid.training.callbacks.base import StepResult as StepResult
from modelpack_reid.training.state import TrainState as TrainState
from modelpack_reid.vision.detections import Detections as Detections

Result = dict[str, Any]


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    crop_shape: tuple[int, int] | str | None = None,
    normalization: tuple[Sequence[float], Sequence[float]] | str | None = None,
) -> Model:
    """Load a model for inference.

    Args:
        path: A run directory, any export, a torchreid, fast-reid or Bag of Tricks checkpoint, or a third-party ONNX
            embedder or detector, which may be `hf://OWNER/NAME/FILE.onnx`.
        device: "auto", "cpu", "gpu" or "gpu:N".
        precision: "auto", "float32", "bfloat16" or "float16".
        crop_shape: The input `(height, width)` of a third-party embedder, in pixels, if its file leaves that dynamic.
        normalization: The input normalisation of a third-party embedder: "imagenet", "unit", "none", or the RGB
            `(mean, std)` on a scale of 0 to 1, or of 0 to 255 if any value exceeds 1.

    Example:
        >>> embeddings = load("runs/people").embed(["anna.jpg", "visitor.jpg"])
    """
    if isinstance(path, str) and path.startswith(HUB_URL_PREFIX):
        path = download_hub_model(path)
    keywords = {
        "model": path,
        "device": device,
        "precision": precision,
        "crop_shape": crop_shape,
        "normalization": normalization,
    }
    return ModelSettings.from_values(convert_keywords(ModelSettings, keywords)).load_model()


def train(*, callbacks: Sequence[Callback] = (), progress: ProgressHandler | None = None, **settings: object) -> Result:
    """Train, evaluate and export a network. Return the content of metrics.json, and the run directory as `output`.

    Each of `callbacks` receives the metrics of every step and epoch, on the chief host only.

    Example:
        >>> train(dataset="people/", epochs=4, Flip=0.5, crop_shape=(256, 128))["reid"]["map"]
    """
    if not isinstance(callbacks, Sequence) or not all(isinstance(callback, Callback) for callback in callbacks):
        raise UserError(f"callbacks={callbacks!r}: expected a list of instances of modelpack_reid.Callback.")
    return _run_command("train", settings, progress, start_time=time.monotonic(), callbacks=callbacks)


def evaluate(*, progress: ProgressHandler | None = None, **settings: object) -> Result:
    """Score a model or a file of embeddings. Return the content of metrics.json, and its directory as `output`.

    Example:
        >>> evaluate(model="people.onnx", dataset="people/", rerank=True)["reid"]["rank1"]
    """
    return _run_command("evaluate", settings, progress)


def export(*, progress: ProgressHandler | None = None, **settings: object) -> Result:
    """Convert a run. Return `output`, the `difference` from the trained network, the thresholds and `accuracy`.

    Example:
        >>> export(model="runs/people", format="openvino", quantize="int8")["output"]
    """
    return _run_command("export", settings, progress)


def predict(*, progress: ProgressHandler | None = None, **settings: object) -> Result:
    """Write a model's predictions to files. Return their names, and their directory as `output`.

    For predictions in memory, use `load`.

    Example:
        >>> predict(model="runs/people", input=["crops/", "more/*.png"])["output"]
    """
    return _run_command("predict", settings, progress)


def search(*, progress: ProgressHandler | None = None, **settings: object) -> Result:
    """Rank a gallery for each query. Return the content of results.json, and its directory as `output`.

    Example:
        >>> search(model="runs/people", query="anna.jpg", gallery="crops/", top=5)["queries"][0]["results"]
    """
    return _run_command("search", settings, progress)


def count(*, progress: ProgressHandler | None = None, **settings: object) -> Result:
    """Count visits, crossings and people in video. Return the content of summary.json, and its directory as `output`.

    The result's `partial` is true if an input could not be read completely.

    Example:
        >>> count(input="street.mp4", line={"door": (400, 0, 400, 576)})["lines"]["door"]["in"]
    """
    return _run_command("count", settings, progress)


def inspect(*, progress: ProgressHandler | None = None, **settings: object) -> Result:
    """Audit a dataset. Return the content of summary.json, and its directory as `output`.

    Example:
        >>> inspect(dataset="people/", Flip=0.5)["findings"]
    """
    return _run_command("inspect", settings, progress)


def clean(*, progress: ProgressHandler | None = None, **settings: object) -> Result:
    """Copy a dataset without its unusable crops. Return the content of summary.json, and the copy as `output`.

    Example:
        >>> train(dataset=clean(dataset="people/", crop=True)["output"])
    """
    return _run_command("clean", settings, progress)


def synthesize(*, progress: ProgressHandler | None = None, **settings: object) -> Result:
    """Extend a dataset with generated crops. Return the content of summary.json, and the new dataset as `output`.

    Example:
        >>> synthesize(dataset="people/", per_identity=20)["generated"]
    """
    return _run_command("synthesize", settings, progress)


def sweep(*, progress: ProgressHandler | None = None, **settings: object) -> Result:
    """Train over a grid of settings. Return the `trials`, best first, and their directory as `output`.

    The result's `partial` is true if a trial failed.

    Example:
        >>> sweep(dataset="people/", over={"margin": [0.3, 0.7], "embedding_dim": [128, 512]})["trials"][0]["flags"]
    """
    return _run_command("sweep", settings, progress)


def _run_command(
    name: str, keywords: Mapping[str, object], progress: ProgressHandler | None, **run_arguments: object
) -> Result:
    command = COMMANDS[name]
    values = convert_keywords(command.SETTINGS, keywords)
    with use_progress_callback(progress):
        result: Result = command.run(values, **run_arguments)
    return result
