"""The optimizer and the training step for the TensorFlow backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from modelpack_reid.data.tf_data import prefetch_tensor_batches as prefetch_inputs
from modelpack_reid.training.config import AdamWConfig
from modelpack_reid.training.metric_vector import MetricVector, stack_metrics
from modelpack_reid.training.objective import Objective, ReplicaContext, StepFunction
from modelpack_reid.training.optimizer import LearningRateSchedule, is_decayed

__all__ = ["compile_step", "compute_gradients", "create_adamw", "prefetch_inputs"]


@dataclass(frozen=True)
class _Parameter:
    """A trainable variable with its Adam moments and its learning rate multiplier."""

    variable: keras.Variable
    momentum: keras.Variable
    velocity: keras.Variable
    multiplier: float


class FusedAdamW(keras.optimizers.Optimizer):
    """AdamW that updates each variable in one kernel, with a learning rate multiplier per variable.

    Without XLA, `keras.optimizers.AdamW` makes a dozen passes over each variable. It also sums the gradients across
    replicas inside `apply`, which fails during gradient accumulation and is too late for the loss scale to detect an
    overflow on another replica. This class expects gradients that are already reduced, and updates the local replica.

    Its variables have the order of Keras's AdamW, so a checkpoint resumes on either backend. `iterations` counts the
    calls of `apply`, including those that only accumulate.
    """

    def __init__(self, schedule: LearningRateSchedule, config: AdamWConfig, multipliers: Sequence[float]) -> None:
        super().__init__(learning_rate=schedule)
        self._config = config
        self._multipliers = tuple(multipliers)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        """Create the optimizer state for `variables`, which are in the order of the multipliers."""
        super().build(variables)
        if self._config.accumulation_steps > 1:
            self._accumulators = self.add_optimizer_variables(variables, "gradient_accumulator")
        momentums, velocities = self.add_optimizer_variables(variables, ["momentum", "velocity"])
        self._parameters = [
            _Parameter(*fields) for fields in zip(variables, momentums, velocities, self._multipliers, strict=True)
        ]

    def apply(self, grads: Sequence[tf.Tensor], trainable_variables: Sequence[keras.Variable] | None = None) -> None:
        """Apply or accumulate one gradient per variable given to `build`. `trainable_variables` is not used."""
        accumulation_steps = self._config.accumulation_steps
        if accumulation_steps == 1:
            self._update_variables(grads)
        else:
            is_update_step = (self.iterations + 1) % accumulation_steps == 0
            tf.cond(is_update_step, lambda: self._apply_accumulated(grads), lambda: self._accumulate(grads))
        self.iterations.assign_add(1)

    def _accumulate(self, gradients: Sequence[tf.Tensor]) -> None:
        for gradient, accumulator in zip(gradients, self._accumulators, strict=True):
            accumulator.assign(gradient + accumulator)

    def _apply_accumulated(self, gradients: Sequence[tf.Tensor]) -> None:
        """Update with the mean of `gradients` and the accumulated ones, and reset the accumulators."""
        mean_gradients = [
            (gradient + accumulator) / self._config.accumulation_steps
            for gradient, accumulator in zip(gradients, self._accumulators, strict=True)
        ]
        self._update_variables(mean_gradients)
        for accumulator in self._accumulators:
            accumulator.assign(tf.zeros(accumulator.shape, accumulator.dtype))

    def _update_variables(self, gradients: Sequence[tf.Tensor]) -> None:
        config = self._config
        learning_rate = self.learning_rate
        update_count = tf.cast(self.iterations // config.accumulation_steps + 1, tf.float32)
        beta_1_power = config.beta_1**update_count
        beta_2_power = config.beta_2**update_count

        for gradient, parameter in zip(gradients, self._parameters, strict=True):
            variable = parameter.variable
            if config.weight_decay and is_decayed(variable):
                variable.assign(variable - variable * config.weight_decay * learning_rate)
            tf.raw_ops.ResourceApplyAdam(
                var=variable.value.handle,
                m=parameter.momentum.value.handle,
                v=parameter.velocity.value.handle,
                beta1_power=beta_1_power,
                beta2_power=beta_2_power,
                lr=learning_rate * parameter.multiplier,
                beta1=config.beta_1,
                beta2=config.beta_2,
                epsilon=config.epsilon,
                grad=gradient,
            )


def create_adamw(schedule: LearningRateSchedule, config: AdamWConfig, multipliers: Sequence[float]) -> keras.Optimizer:
    """Create an unbuilt AdamW optimizer with one learning rate multiplier per trainable variable."""
    return FusedAdamW(schedule, config, multipliers)


def compute_gradients(
    objective: Objective,
    optimizer: keras.Optimizer,
    batch: Mapping[str, tf.Tensor],
    replica_context: ReplicaContext | None = None,
) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
    """Return the gradient of the scaled loss for each trainable variable, and the objective's metrics."""
    variables = [variable.value for variable in objective.network.trainable_variables]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(variables)
        metrics = objective(batch, replica_context)
        scaled_loss = optimizer.scale_loss(metrics["loss"])

    # If some detection loss terms are disabled, part of the detection head has no gradient.
    return tape.gradient(scaled_loss, variables, unconnected_gradients="zero"), metrics


def compile_step(objective: Objective, optimizer: keras.Optimizer) -> StepFunction:
    """Compile the step as a `tf.function`, with XLA if the objective's device uses it."""
    metric_names: list[str] = []

    def run_step(batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        gradients, metrics = compute_gradients(objective, optimizer, batch)
        optimizer.apply(gradients, objective.network.trainable_variables)
        return stack_metrics(metrics, metric_names)

    compiled_step = tf.function(run_step, autograph=False, jit_compile=objective.device.use_xla)
    return lambda batch: MetricVector(metric_names, compiled_step(batch))
