"""Selection of the fastest convolution method for a network on this CPU, by measurement. It needs TensorFlow.

The methods differ by a factor of up to 50, depending on the instruction set, on oneDNN, and on the feature maps' sizes.
They also round differently, so a selection is stored and reused.
"""

import json
import logging
import math
import os
import platform
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf
from filelock import FileLock

from modelpack_reid.data.parallel import CPU_COUNT
from modelpack_reid.devices import CONVOLUTION_METHODS, read_cpu_info
from modelpack_reid.io.cache import get_cache_directory, prune_cache
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.io.outputs import LOCK_FILE
from modelpack_reid.io.writers import write_json
from modelpack_reid.models.convolution import MAX_MATMUL_KERNEL_SIZE, convolve
from modelpack_reid.models.network import Network
from modelpack_reid.models.types import ForwardOptions

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_CACHED_SELECTIONS = 256
TIMED_RUN_COUNT = 2
MIN_SPEEDUP = 1.1
"""A method replaces an earlier one of `CONVOLUTION_METHODS` only by this margin, so that noise rarely decides."""
MAX_SLOWDOWN = 5
"""A method that is this much slower than the fastest, on the convolutions so far, is not timed further."""
MAX_TIMED_OPERATIONS = 2e9
"""A larger convolution is timed on a part of the batch, with about this many multiplications."""
KERNEL_VARIABLES = ("TF_ENABLE_ONEDNN_OPTS", "ONEDNN_MAX_CPU_ISA", "TF_NUM_INTRAOP_THREADS")


@dataclass(frozen=True)
class ConvolutionSelection:
    """A method, and the hash of the machine and the network for which it was measured."""

    key: str
    method: str

    def write(self, path: Path) -> None:
        """Store the selection as JSON."""
        write_json(path, {"format_version": FORMAT_VERSION, "key": self.key, "method": self.method})


class _Convolution(NamedTuple):
    input_shape: tuple[int, ...]
    kernel_shape: tuple[int, ...]


def select_convolution(
    network: Network, batch_sizes: Mapping[str, int], precision: str, stored_path: Path
) -> ConvolutionSelection:
    """Return the selection in `stored_path` or in the cache if it is for this machine, or else measure a new one.

    Args:
        network: The network to train.
        batch_sizes: The images per step, for each of its signatures.
        precision: The dtype of its activations.
        stored_path: The run's own selection, with which it resumes exactly. It need not exist.
    """
    architecture = network.architecture
    input_shapes = {name: (size, *architecture.get_input_shape(name), 3) for name, size in batch_sizes.items()}
    machine = (platform.machine(), read_cpu_info(), CPU_COUNT, tf.__version__, [*map(os.getenv, KERNEL_VARIABLES)])
    description = (FORMAT_VERSION, machine, architecture.backbone, architecture.last_stride, input_shapes, precision)
    key = f"{compute_hash(repr(description).encode()):016x}"

    selection = _read_selection(stored_path, key)
    if selection is not None:
        return selection

    if stored_path.exists():
        logger.info("The CPU, TensorFlow or the precision has changed, so the convolution method is selected again.")

    def measure_selection() -> ConvolutionSelection:
        return ConvolutionSelection(key, _find_fastest_method(_count_convolutions(network, input_shapes), precision))

    with suppress(OSError):  # The cache may be read-only.
        cache_directory = get_cache_directory("convolutions")
        with FileLock(cache_directory / LOCK_FILE):
            selection = _read_selection(cache_directory / key, key) or measure_selection()
            selection.write(cache_directory / key)
            prune_cache(cache_directory, MAX_CACHED_SELECTIONS)
    return selection or measure_selection()


def _read_selection(path: Path, key: str) -> ConvolutionSelection | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads(path.read_bytes())
        if content["key"] == key and content["method"] in CONVOLUTION_METHODS:
            return ConvolutionSelection(key, content["method"])
    return None


def _count_convolutions(network: Network, input_shapes: Mapping[str, tuple[int, ...]]) -> Counter[_Convolution]:
    """Return the convolutions of a forward pass for which the methods differ."""
    counts: Counter[_Convolution] = Counter()
    for signature, input_shape in input_shapes.items():
        infer = partial(network.infer_raw, signature, options=ForwardOptions())
        graph = tf.function(infer, autograph=False).get_concrete_function(tf.TensorSpec(input_shape, tf.uint8)).graph
        for operation in graph.get_operations():
            if operation.type == "Conv2D" and max(operation.get_attr("strides")) == 1:
                convolution = _Convolution(*(tuple(tensor.shape) for tensor in operation.inputs))
                if convolution.kernel_shape[0] <= MAX_MATMUL_KERNEL_SIZE:
                    counts[convolution] += 1
    return counts


def _find_fastest_method(counts: Counter[_Convolution], precision: str) -> str:
    # The methods alternate, because the speed of a shared machine drifts. The last layers come first, because a slow
    # method is slowest on them, and is then abandoned early.
    seconds_by_method = dict.fromkeys(CONVOLUTION_METHODS, 0.0)
    for convolution, count in reversed(counts.items()):
        for method in seconds_by_method:
            options = ForwardOptions(precision, use_cpu_kernels=True, convolution=method)
            seconds_by_method[method] += count * _time_convolution(convolution, options)
        max_seconds = MAX_SLOWDOWN * min(seconds_by_method.values())
        seconds_by_method = {method: seconds for method, seconds in seconds_by_method.items() if seconds <= max_seconds}

    logger.debug("Seconds per step for each convolution method: %s", seconds_by_method)
    best_method, *other_methods = seconds_by_method
    for method in other_methods:
        if seconds_by_method[method] * MIN_SPEEDUP < seconds_by_method[best_method]:
            best_method = method
    return best_method


def _time_convolution(convolution: _Convolution, options: ForwardOptions) -> float:
    """Return the seconds of the forward and the backward pass."""
    batch_size, height, width, channels = convolution.input_shape
    operations_per_image = height * width * math.prod(convolution.kernel_shape)
    timed_batch_size = min(batch_size, math.ceil(MAX_TIMED_OPERATIONS / operations_per_image))
    x = tf.ones((timed_batch_size, height, width, channels), options.precision)
    kernel = tf.ones(convolution.kernel_shape, options.precision)

    def run_passes() -> float:
        start_time = time.perf_counter()
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            output = convolve(x, kernel, 1, options, is_trainable=True)
        tape.gradient(output, [x, kernel], output)
        return time.perf_counter() - start_time

    # The first run also creates the kernels.
    return min(run_passes() for _ in range(TIMED_RUN_COUNT + 1)) * batch_size / timed_batch_size
