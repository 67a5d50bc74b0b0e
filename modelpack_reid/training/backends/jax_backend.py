"""The optimizer and the training step for the JAX backend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import jax
import keras

from modelpack_reid.data.batches import Batch
from modelpack_reid.data.loader import prefetch_batches
from modelpack_reid.data.parallel import map_in_threads
from modelpack_reid.io.cache import get_cache_directory, prune_cache
from modelpack_reid.models.types import Tensor
from modelpack_reid.training.config import AdamWConfig
from modelpack_reid.training.metric_vector import MetricVector, stack_metrics
from modelpack_reid.training.objective import Objective, StepFunction
from modelpack_reid.training.optimizer import LearningRateSchedule, is_decayed

MAX_CACHED_PROGRAMS = 64


class PerVariableAdamW(keras.optimizers.AdamW):
    """Keras's AdamW with a learning rate multiplier per variable."""

    def __init__(self, schedule: LearningRateSchedule, config: AdamWConfig, multipliers: Sequence[float]) -> None:
        super().__init__(
            schedule,
            beta_1=config.beta_1,
            beta_2=config.beta_2,
            epsilon=config.epsilon,
            gradient_accumulation_steps=config.accumulation_steps if config.accumulation_steps > 1 else None,
        )
        # None skips the pass over the weights. The constructor does not accept it.
        self.weight_decay = config.weight_decay or None
        self._multipliers = tuple(multipliers)

    def build(self, var_list: Sequence[keras.Variable]) -> None:
        """Create the optimizer state for `var_list`, which is in the order of the multipliers."""
        self._multiplier_by_id = dict(zip(map(id, var_list), self._multipliers, strict=True))
        self.exclude_from_weight_decay([variable for variable in var_list if not is_decayed(variable)])
        super().build(var_list)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        """Update one variable with its own multiple of `learning_rate`."""
        super().update_step(gradient, variable, learning_rate * self._multiplier_by_id[id(variable)])


def create_adamw(schedule: LearningRateSchedule, config: AdamWConfig, multipliers: Sequence[float]) -> keras.Optimizer:
    """Create an unbuilt AdamW optimizer with one learning rate multiplier per trainable variable."""
    return PerVariableAdamW(schedule, config, multipliers)


@contextmanager
def prefetch_inputs(build_batch: Callable[[int], Batch], steps: range) -> Iterator[Iterator[dict[str, Tensor]]]:
    """Build the batches of `steps` in worker processes, and copy each to the device while the previous step runs."""
    device = jax.config.jax_default_device  # A device scope applies only to its own thread.

    def transfer_next_batch(_step: int) -> dict[str, Tensor]:
        with jax.default_device(device):
            batch: dict[str, Tensor] = jax.device_put(next(host_batches))
        return batch

    with (
        prefetch_batches(build_batch, steps) as host_batches,
        closing(map_in_threads(transfer_next_batch, steps, thread_count=1)) as device_batches,
    ):
        yield device_batches


def enable_compilation_cache() -> None:
    """Store compiled programs in the user's cache directory, unless JAX is already configured with one."""
    if jax.config.jax_compilation_cache_dir is None:
        with suppress(OSError):
            cache_directory = get_cache_directory("jax")
            prune_cache(cache_directory, MAX_CACHED_PROGRAMS)
            jax.config.update("jax_compilation_cache_dir", str(cache_directory))


class _StepState(NamedTuple):
    """The values of all variables that a step reads and replaces, as a JAX pytree."""

    trainable: list[Tensor]
    non_trainable: list[Tensor]
    optimizer: list[Tensor]


def compile_step(objective: Objective, optimizer: keras.Optimizer) -> StepFunction:
    """Compile the step as a pure function, and return a wrapper that reads and assigns the Keras variables."""
    enable_compilation_cache()
    network = objective.network
    variables = _StepState(network.trainable_variables, network.non_trainable_variables, optimizer.variables)
    flat_variables = [variable for group in variables for variable in group]
    metric_names: list[str] = []

    def compute_scaled_loss(
        trainable: list[Tensor], state: _StepState, batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, tuple[dict[str, Tensor], list[Tensor]]]:
        values = [*trainable, *state.non_trainable, *state.optimizer]
        with keras.StatelessScope(list(zip(flat_variables, values, strict=True))) as scope:
            metrics = objective(batch)
            scaled_loss = optimizer.scale_loss(metrics["loss"])
        non_trainable = [scope.get_current_value(variable) for variable in variables.non_trainable]
        return scaled_loss, (metrics, non_trainable)

    @partial(jax.jit, donate_argnums=0)
    def run_pure_step(state: _StepState, batch: Mapping[str, Tensor]) -> tuple[list[Tensor], Tensor]:
        compute_gradients = jax.grad(compute_scaled_loss, has_aux=True)
        gradients, (metrics, non_trainable) = compute_gradients(state.trainable, state, batch)
        trainable, optimizer_values = optimizer.stateless_apply(state.optimizer, gradients, state.trainable)
        return [*trainable, *non_trainable, *optimizer_values], stack_metrics(metrics, metric_names)

    def run_step(batch: Mapping[str, Tensor]) -> MetricVector:
        # `value` and `assign` convert and check each array, which takes 3 ms per step for ResNet50.
        state = _StepState(*([variable._value for variable in group] for group in variables))
        values, metric_vector = run_pure_step(state, batch)
        for variable, value in zip(flat_variables, values, strict=True):
            variable._value = value
        metric_vector.copy_to_host_async()
        return MetricVector(metric_names, metric_vector)

    return run_step
