"""The learning rate schedule, and the fused AdamW against Keras's."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from modelpack_reid.commands.train.session import create_schedule_config
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import Network
from modelpack_reid.training.backends.tensorflow_backend import create_adamw
from modelpack_reid.training.config import AdamWConfig, ScheduleConfig
from modelpack_reid.training.optimizer import build_optimizer, compute_learning_rate_multipliers
from modelpack_reid.training.schedule import WarmupCosineSchedule

SCHEDULE_CONFIG = ScheduleConfig(peak_learning_rate=1.0, min_learning_rate=0.0, warmup_steps=0, total_steps=6)


def create_kernel_and_bias():
    return [keras.Variable(np.ones((2, 5), np.float32)), keras.Variable(np.ones(5, np.float32))]


def test_learning_rate_multipliers_depend_on_the_parameter_group():
    network = Network(Architecture("resnet_tiny", crop_shape=(32, 32), embedding_dim=128))
    paths = [variable.path for variable in network.trainable_variables]

    multipliers = compute_learning_rate_multipliers(network, backbone_rate=0.1, norm_rate=5)

    multipliers_by_path = dict(zip(paths, multipliers, strict=True))
    assert multipliers_by_path["layer4.0.conv1/kernel"] == 0.1
    assert multipliers_by_path["layer4.0.bn1/scale"] == 0.5
    assert multipliers_by_path["embedding/kernel"] == 1


def test_schedule_warms_up_and_anneals_to_its_minimum():
    settings = TrainSettings(epochs=10, warmup_epochs=2, learning_rate=1e-3, min_learning_rate=1e-5)
    schedule = WarmupCosineSchedule(create_schedule_config(settings, steps_per_epoch=10))

    learning_rates = [float(schedule(step)) for step in (0, 20, 60, 100)]
    assert learning_rates == pytest.approx([1e-3 / 21, 1e-3, 5.05e-4, 1e-5], rel=1e-4)
    assert [schedule.compute_rate(step) for step in (0, 20, 60, 100)] == pytest.approx(learning_rates, rel=1e-4)


@pytest.mark.parametrize("accumulation_steps", [1, 2])
@pytest.mark.parametrize("weight_decay", [0.0, 0.05])
def test_fused_adamw_equals_keras_adamw_on_the_mean_gradient(accumulation_steps, weight_decay):
    multiplier = 0.1
    variables = create_kernel_and_bias()
    config = AdamWConfig(weight_decay=weight_decay, accumulation_steps=accumulation_steps)
    optimizer = create_adamw(WarmupCosineSchedule(SCHEDULE_CONFIG), config, [multiplier] * len(variables))
    optimizer = build_optimizer(optimizer, variables, "float32")

    expected_variables = create_kernel_and_bias()
    _, expected_bias = expected_variables
    # The multiplier scales the Adam step, but not the weight decay.
    reference = keras.optimizers.AdamW(weight_decay=weight_decay / multiplier)
    reference.exclude_from_weight_decay([expected_bias])

    rng = np.random.default_rng(0)
    for last_step in range(accumulation_steps - 1, SCHEDULE_CONFIG.total_steps, accumulation_steps):
        gradients = [rng.normal(size=(accumulation_steps, *variable.shape)).astype("float32") for variable in variables]
        for index in range(accumulation_steps):
            optimizer.apply([tf.constant(gradient[index]) for gradient in gradients], variables)

        reference.learning_rate = multiplier * (1 + np.cos(np.pi * last_step / SCHEDULE_CONFIG.total_steps)) / 2
        reference.apply([tf.constant(gradient.mean(axis=0)) for gradient in gradients], expected_variables)

    for variable, expected_variable in zip(variables, expected_variables, strict=True):
        np.testing.assert_allclose(variable, expected_variable, atol=1e-5)


@pytest.mark.parametrize("accumulation_steps", [1, 2])
def test_fused_adamw_has_the_variable_order_of_keras_adamw(accumulation_steps):
    """A checkpoint names the optimizer's variables by index, and must resume under JAX, which uses Keras's class."""
    variables = create_kernel_and_bias()
    schedule = WarmupCosineSchedule(SCHEDULE_CONFIG)
    optimizer = create_adamw(schedule, AdamWConfig(accumulation_steps=accumulation_steps), [1.0] * len(variables))
    optimizer.build(variables)
    reference = keras.optimizers.AdamW(
        schedule, gradient_accumulation_steps=accumulation_steps if accumulation_steps > 1 else None
    )
    reference.build(variables)

    assert [variable.name for variable in optimizer.variables] == [variable.name for variable in reference.variables]


def test_layer_decay_lowers_the_rate_of_each_earlier_block():
    network = Network(Architecture("vit_tiny", crop_shape=(32, 32), embedding_dim=128))

    multipliers = compute_learning_rate_multipliers(network, backbone_rate=0.1, norm_rate=1, layer_decay=0.5)

    multipliers_by_path = dict(
        zip((variable.path for variable in network.trainable_variables), multipliers, strict=True)
    )
    paths = ("embedding.neck/scale", "norm/scale", "blocks.1.fc1/kernel", "blocks.0/mlp_scale", "tokens/kernel")
    assert [multipliers_by_path[path] for path in paths] == [1, 0.1, 0.1, 0.05, 0.025]
