"""The weighted sum of the loss terms."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from modelpack_reid.commands.train.plan import create_plan, open_datasets
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.errors import UserError
from modelpack_reid.losses.terms import LOSS_TERMS, LossConfig, WeightedLoss
from modelpack_reid.models.network import Network
from modelpack_reid.models.types import ForwardOptions

TERM_NAMES = [term.name for term in LOSS_TERMS]
UNIT_WEIGHTS = dict.fromkeys(TERM_NAMES, 1.0)
ZERO_WEIGHTS = dict.fromkeys(TERM_NAMES, 0.0)
CONFIG = LossConfig("hard", "euclidean", margin=0.3, identity_scale=20, identity_margin=0.2, label_smoothing=0.1)


@pytest.fixture(scope="module")
def compute_stem_gradient(jde_dataset):
    """Return a function from term weights to the enabled terms and the loss gradient of a joint network's stem."""
    keras.utils.set_random_seed(0)
    settings = TrainSettings(
        dataset=(str(jde_dataset),),
        backbone="resnet_tiny",
        crop_shape=(32, 32),
        frame_shape=(64, 96),
        batch_size=8,
        joint_frames=2,
        cache_mb=0,
    )
    plan = create_plan(settings, open_datasets(settings))
    network = Network(plan.card.architecture)
    batch = plan.loader.build_batch(0)
    with tf.GradientTape(persistent=True) as tape:
        outputs = network(batch, options=ForwardOptions())

    def compute(weights):
        loss = WeightedLoss.from_weights(weights, unavailable_reasons={})
        with tape:
            values = loss(outputs, batch, CONFIG)
        gradient = tape.gradient(values["loss"], network.backbone.stem.conv.kernel)
        return values.keys() - {"loss"}, gradient.numpy()

    return compute


@pytest.mark.parametrize("name", TERM_NAMES)
def test_weight_scales_only_its_own_gradient_and_zero_disables_the_term(compute_stem_gradient, name):
    _, term_gradient = compute_stem_gradient(ZERO_WEIGHTS | {name: 1.0})
    enabled_terms, other_terms_gradient = compute_stem_gradient(UNIT_WEIGHTS | {name: 0.0})
    assert enabled_terms == set(TERM_NAMES) - {name}
    assert np.linalg.norm(term_gradient) > 0

    for weight in (1.0, 3.0):
        _, total_gradient = compute_stem_gradient(UNIT_WEIGHTS | {name: weight})
        error = total_gradient - other_terms_gradient - weight * term_gradient
        assert np.linalg.norm(error) < 0.01 * np.linalg.norm(term_gradient)


def test_weighted_loss_describes_formula_and_disabled_terms():
    weights = UNIT_WEIGHTS | {"triplet": 0.5, "identity": 0}
    unavailable_reasons = dict.fromkeys(["localization", "classification", "objectness"], "no boxes")

    loss = WeightedLoss.from_weights(weights, unavailable_reasons)

    assert str(loss).splitlines()[:3] == [
        "loss = 0.5 * triplet",
        "  identity is disabled: --weighted-identity=0",
        "  localization is disabled: no boxes",
    ]


def test_weighted_loss_requires_one_enabled_term():
    unavailable_reasons = {name: "no labels" for name in TERM_NAMES if name != "triplet"}

    with pytest.raises(UserError, match=r"--weighted-triplet\.$"):
        WeightedLoss.from_weights(UNIT_WEIGHTS | {"triplet": 0}, unavailable_reasons)
