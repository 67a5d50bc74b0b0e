"""AdamW (Loshchilov and Hutter 2019) with per-variable learning rates. Each backend implements the update."""

from collections.abc import Callable, Sequence

import keras

from modelpack_reid.models.network import Network
from modelpack_reid.models.types import ParameterGroup
from modelpack_reid.training.config import AdamWConfig

INITIAL_LOSS_SCALE = 2.0**12

type LearningRateSchedule = keras.optimizers.schedules.LearningRateSchedule
AdamWFactory = Callable[[LearningRateSchedule, AdamWConfig, Sequence[float]], keras.Optimizer]
"""Creates a backend's unbuilt AdamW from a schedule, a config and one learning rate multiplier per variable."""


def compute_learning_rate_multipliers(
    network: Network, *, backbone_rate: float, norm_rate: float, layer_decay: float = 1.0
) -> list[float]:
    """Return the learning rate multiplier for each of `network.trainable_variables`.

    Adam takes steps of similar size for all variables, but normalisation scales and offsets near 1 need larger steps
    than kernels near 0.01. So the backbone's normalisation layers get `norm_rate` in addition to `backbone_rate`.
    Each depth level of the backbone gets `layer_decay` times the rate of the next.
    """
    multiplier_by_group = {
        ParameterGroup.BACKBONE: backbone_rate,
        ParameterGroup.BACKBONE_NORM: backbone_rate * norm_rate,
        ParameterGroup.HEAD: 1.0,
    }
    multiplier_by_id = {
        id(variable): multiplier_by_group[group]
        for group, variables in network.get_parameter_groups().items()
        for variable in variables
    }
    for depth_from_output, layers in enumerate(reversed(network.backbone.list_depth_levels())):
        for variable_id in {id(variable) for layer in layers for variable in layer.trainable_variables}:
            multiplier_by_id[variable_id] *= layer_decay**depth_from_output
    return [multiplier_by_id[id(variable)] for variable in network.trainable_variables]


def build_optimizer(optimizer: keras.Optimizer, variables: Sequence[keras.Variable], precision: str) -> keras.Optimizer:
    """Build `optimizer` for `variables` and return it, wrapped in dynamic loss scaling if `precision` is float16."""
    if precision == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=INITIAL_LOSS_SCALE)
    optimizer.build(variables)
    return optimizer


def is_decayed(variable: keras.Variable) -> bool:
    """Return whether weight decay applies to `variable`: to kernels, but not to biases or normalisation parameters."""
    return len(variable.shape) >= 2
