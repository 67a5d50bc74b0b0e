"""The learning rate schedule."""

import math
from types import ModuleType

import keras
import numpy as np

from modelpack_reid.models.types import Tensor
from modelpack_reid.training.config import ScheduleConfig


class WarmupCosineSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up and cosine annealing. Steps that only accumulate gradients count too.

    It has the values of Keras's `CosineDecay` without its conditional, at which a GPU synchronises with the host, and
    which JAX compiles anew on every eager call.
    """

    def __init__(self, config: ScheduleConfig) -> None:
        self._config = config

    def __call__(self, step: Tensor) -> Tensor:
        """Return the learning rate of the 0-based `step` as a tensor."""
        return self._compute_learning_rate(keras.ops.cast(step, "float32"), keras.ops)

    def compute_rate(self, step: int) -> float:
        """Return the learning rate of the 0-based `step`, without using the device."""
        return float(self._compute_learning_rate(step, np))

    def _compute_learning_rate(self, step: Tensor, array_module: ModuleType) -> Tensor:
        config = self._config
        peak_rate = config.peak_learning_rate
        initial_rate = peak_rate / (config.warmup_steps + 1)
        warmup_rate = step / max(1, config.warmup_steps) * (peak_rate - initial_rate) + initial_rate

        decay_steps = float(max(1, config.total_steps - config.warmup_steps))
        decay_fraction = array_module.minimum(step - config.warmup_steps, decay_steps) / decay_steps
        cosine = 0.5 * (1.0 + array_module.cos(decay_fraction * math.pi))
        min_fraction = config.min_learning_rate / peak_rate
        decay_rate = ((1 - min_fraction) * cosine + min_fraction) * peak_rate
        return array_module.where(step < config.warmup_steps, warmup_rate, decay_rate)
