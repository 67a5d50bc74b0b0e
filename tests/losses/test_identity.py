"""The identity classification loss."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from modelpack_reid.losses.identity import compute_identity_term
from modelpack_reid.losses.terms import LossConfig


def test_identity_loss_equals_smoothed_cross_entropy_with_margin():
    cosines = np.random.default_rng(0).uniform(-1, 1, (3, 5)).astype("float32")
    identities = [4, 0, 2]
    config = LossConfig("hard", "cosine", margin=0.3, identity_scale=10, identity_margin=0.2, label_smoothing=0.1)

    loss = compute_identity_term(
        {"identity_cosines": tf.constant(cosines)}, {"crop_targets": tf.constant(identities)}, config
    )

    one_hot_targets = np.eye(5, dtype="float32")[identities]
    cross_entropy = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    expected_loss = cross_entropy(one_hot_targets, 10 * cosines - 2 * one_hot_targets)
    assert float(loss) == pytest.approx(float(expected_loss), rel=1e-5)


def test_circle_loss_equals_a_case_worked_on_paper():
    config = LossConfig(
        "hard", "cosine", 0.3, identity_scale=10, identity_margin=0.25, label_smoothing=0, identity_loss="circle"
    )
    cosines = tf.constant([[0.5, 0.45, -0.5]])

    with tf.GradientTape() as tape:
        tape.watch(cosines)
        loss = compute_identity_term({"identity_cosines": cosines}, {"crop_targets": tf.constant([0])}, config)

    weights = np.array([0.75, 0.7, 0])
    exponentials = np.exp(10 * weights * [0.5 - 0.75, 0.45 - 0.25, -0.5 - 0.25])
    probabilities = exponentials / exponentials.sum()
    assert float(loss) == pytest.approx(-np.log(probabilities[0]), rel=1e-5)
    np.testing.assert_allclose(tape.gradient(loss, cosines)[0], 10 * weights * (probabilities - [1, 0, 0]), atol=1e-4)
