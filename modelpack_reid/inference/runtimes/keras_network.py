"""The runtime of a Keras network, compiled for TensorFlow or JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np

from modelpack_reid.devices import Device
from modelpack_reid.inference.batching import BatchFunction, BatchOutputs, ImageBatch, fix_batch_sizes
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.network import InferenceNetwork
from modelpack_reid.models.types import ForwardOptions, Tensor
from modelpack_reid.vision.types import Shape


class KerasRuntime:
    """Runs a network with its current weights, so it can validate one in training.

    The network must have been built in the scope of `device`.
    """

    def __init__(self, network: InferenceNetwork, device: Device) -> None:
        self.library: str = keras.backend.backend()
        self.device = device
        self.precision = device.precision
        self._network = network
        self._functions: dict[str, BatchFunction] = {}

    def run(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Return the decoded outputs of `signature`, which is compiled on its first call."""
        if signature not in self._functions:
            self._functions[signature] = self._compile_signature(signature, images.shape[1:3])
        return self._functions[signature](images)

    def _compile_signature(self, signature: str, input_shape: Shape) -> BatchFunction:
        options = ForwardOptions(self.precision, use_xla=self.device.use_xla)
        infer = compile_function(partial(self._network.infer, signature, options=options), self._network, self.device)

        def run_batch(images: ImageBatch) -> BatchOutputs:
            return {name: np.asarray(tensor) for name, tensor in infer(images).items()}

        if self.device.use_xla or self.device.is_gpu:
            return fix_batch_sizes(run_batch, input_shape)
        return run_batch


def compile_function(function: Callable[..., Any], network: BaseLayer, device: Device) -> Callable[..., Any]:
    """Compile a function of batched arrays. The result runs on `device` with the current weights of `network`."""
    if keras.backend.backend() == "tensorflow":
        compiled_function = _compile_with_tensorflow(function, use_xla=device.use_xla)
    else:
        compiled_function = _compile_with_jax(function, network)

    def run_on_device(*arrays: Any) -> Any:
        with device.activate():
            return compiled_function(*arrays)

    return run_on_device


def _compile_with_tensorflow(function: Callable[..., Any], *, use_xla: bool) -> Callable[..., Any]:
    """Trace `function` once per combination of input shapes and dtypes, with a dynamic batch size."""
    import tensorflow as tf

    traced_functions: dict[tuple[tf.TensorSpec, ...], Callable[..., Any]] = {}

    def call_positionally(*tensors: Tensor) -> Any:
        return function(*tensors)

    def call_traced(*arrays: Any) -> Any:
        specs = tuple(tf.TensorSpec((None, *array.shape[1:]), array.dtype) for array in arrays)
        if specs not in traced_functions:
            traced_functions[specs] = tf.function(call_positionally, specs, autograph=False, jit_compile=use_xla)
        return traced_functions[specs](*arrays)

    return call_traced


def _compile_with_jax(function: Callable[..., Any], network: BaseLayer) -> Callable[..., Any]:
    """Compile `function` with the weights as an argument, because `jax.jit` would capture them as constants."""
    import jax

    @jax.jit
    def call_stateless(weights: list[Tensor], *arrays: Tensor) -> Any:
        with keras.StatelessScope(list(zip(network.variables, weights, strict=True))):
            return function(*arrays)

    def call_with_current_weights(*arrays: Any) -> Any:
        return call_stateless([variable.value for variable in network.variables], *arrays)

    return call_with_current_weights
