"""The losses of the GAN."""

import numpy as np
import tensorflow as tf

from modelpack_reid.curation.dataset_writer import open_crops
from modelpack_reid.curation.gan.data import GanDataset
from modelpack_reid.curation.gan.networks import Gan
from modelpack_reid.models.types import ForwardOptions


def test_each_adversarial_loss_has_gradients_only_for_its_own_network(reid_dataset):
    crops = open_crops(str(reid_dataset))[:16]
    dataset = GanDataset(crops, {crop.identity for crop in crops}, shape=(32, 32), seed=0)
    gan = Gan()
    with tf.GradientTape(persistent=True) as tape:
        losses = gan(dataset.make_training_batch(step=0, batch_size=4), options=ForwardOptions())

    for network, own_loss, adversary_loss in (
        (gan.generator, losses["generator"], losses["discriminator"]),
        (gan.discriminator, losses["discriminator"], losses["generator"]),
    ):
        variables = [variable.value for variable in network.trainable_variables]
        assert all(np.any(gradient) for gradient in tape.gradient(own_loss, variables))
        assert all(gradient is None for gradient in tape.gradient(adversary_loss, variables))
