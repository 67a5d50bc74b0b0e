"""The host's time per training step outside the compiled step, for the backend in `KERAS_BACKEND`.

`train` runs as usual, with its callbacks and all variables of a ResNet50. The loss is replaced by one that reads no
image, and the crops are small, so that the device and the input pipeline are never what the loop waits for.
"""

import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any
from unittest.mock import patch

import numpy as np

import modelpack_reid  # noqa: F401  # It configures TensorFlow before that is imported.
from benchmarks.harness.arguments import create_parser
from benchmarks.harness.results import print_result


class StepTimer:
    """Wraps the function that calls into the backend's runtime, and records the main thread's CPU time outside it."""

    def __init__(self) -> None:
        self.gap_seconds: list[float] = []
        self._last_return_time: float | None = None

    def wrap_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function`, with its calls excluded from the measurement."""

        def call_timed(*arguments: Any) -> Any:
            if self._last_return_time is not None:
                self.gap_seconds.append(time.thread_time() - self._last_return_time)
            result = function(*arguments)
            self._last_return_time = time.thread_time()
            return result

        return call_timed


def main(arguments: list[str]) -> None:
    """Print the median and the 90th percentile, in milliseconds."""
    import keras

    create_parser(__name__, __doc__).parse_args(arguments)
    timer = StepTimer()
    if keras.backend.backend() == "jax":
        target = "jax.jit"
        from jax import jit as compile_function
    else:
        target = "tensorflow.function"
        from tensorflow import function as compile_function

    def compile_and_time(function: Callable[..., Any] | None = None, *positional: Any, **keywords: Any) -> Any:
        if function is None:  # It is used as a decorator with arguments.
            return compile_function(**keywords)
        compiled_function = compile_function(function, *positional, **keywords)
        return (
            timer.wrap_function(compiled_function)
            if getattr(function, "__name__", "") in ("run_step", "run_pure_step")
            else compiled_function
        )

    def compute_loss(objective: Any, batch: Mapping[str, Any], replica_context: None = None) -> dict[str, Any]:
        loss = keras.ops.sum(objective.network.embedding_head.neck.scale**2)
        return dict.fromkeys(("loss", "triplet", "identity", "positive_distance", "negative_distance"), loss)

    from modelpack_reid.commands import train
    from modelpack_reid.commands.flags import convert_keywords
    from modelpack_reid.training.objective import SupervisedObjective

    with (
        tempfile.TemporaryDirectory() as directory,
        patch(target, compile_and_time),
        patch.object(SupervisedObjective, "__call__", compute_loss),
    ):
        keywords = {
            "task": "reid",
            "weights": "none",
            "crop_shape": "32x32",
            "batch_size": 16,
            "epochs": 1,
            "validation_split": 0,
            "convolution": "direct",
            "output": directory,
        }
        train.run(convert_keywords(train.SETTINGS, keywords), evaluate_and_export=False)

    median, high = 1000 * np.percentile(timer.gap_seconds, (50, 90))
    print_result(keras.backend.backend(), steps=len(timer.gap_seconds), median_ms=median, percentile_90_ms=high)
