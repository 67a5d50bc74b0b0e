"""The triplet losses, against stored results of TensorFlow Addons and worked examples."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from modelpack_reid.losses.triplet import compute_triplet_loss

REFERENCE = json.loads(Path(__file__).with_name("triplet_reference.json").read_text())
REFERENCE_CASES = [(batch, expected) for batch in REFERENCE["cases"] for expected in batch["expected"]]


@pytest.mark.parametrize(("batch", "expected"), REFERENCE_CASES)
def test_triplet_loss_matches_tensorflow_addons(batch, expected):
    loss = compute_triplet_loss(
        tf.constant(batch["embeddings"]),
        tf.constant(batch["identities"]),
        mining=expected["mining"],
        distance=expected["distance"],
        margin=expected["margin"],
    )

    assert float(loss) == pytest.approx(expected["loss"], abs=1e-5)


def test_batch_all_mining_averages_only_nonzero_losses():
    embeddings = tf.constant([[0.0], [1.0], [1.5]])

    loss = compute_triplet_loss(embeddings, tf.constant([0, 0, 1]), mining="all", distance="euclidean", margin=0.3)

    # The two triplets give 1 - 1.5 + 0.3, which is below 0, and 1 - 0.5 + 0.3.
    assert float(loss) == pytest.approx(0.8)


def test_identity_with_one_image_is_not_an_anchor():
    embeddings = tf.constant([[0.0], [1.0], [3.0]])

    loss = compute_triplet_loss(embeddings, tf.constant([0, 0, 1]), mining="hard", distance="euclidean", margin=2.5)

    # The two anchors give 1 - 3 + 2.5 and 1 - 2 + 2.5.
    assert float(loss) == pytest.approx(1.0)


@pytest.mark.parametrize("margin", [0.3, "soft"])
@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
@pytest.mark.parametrize("mining", ["hard", "semihard", "all"])
def test_degenerate_batches_give_finite_float32_losses_and_gradients(mining, distance, margin):
    random_embeddings = np.random.default_rng(0).normal(size=(4, 8))
    batches = [
        (random_embeddings, [0, 1, 2, 3]),
        (random_embeddings, [0, 0, 0, 0]),
        (np.ones((4, 8)), [0, 0, 1, 1]),
        (np.zeros((4, 8)), [0, 0, 1, 1]),
    ]

    for values, identities in batches:
        embeddings = tf.Variable(values, dtype=tf.float32)
        with tf.GradientTape() as tape:
            loss = compute_triplet_loss(
                tf.cast(embeddings, tf.bfloat16),
                tf.constant(identities),
                mining=mining,
                distance=distance,
                margin=margin,
            )

        has_triplets = len(set(identities)) == 2
        assert loss.dtype == tf.float32
        assert np.isfinite(tape.gradient(loss, embeddings)).all()
        assert (float(loss) > 0) == has_triplets
