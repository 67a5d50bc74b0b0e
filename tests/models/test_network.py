"""The training pass of the network."""

import keras
import numpy as np
import pytest

from modelpack_reid.data.datasets import extract_crops
from modelpack_reid.data.synthetic import generate_street_scenes
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import Network
from modelpack_reid.models.types import ForwardOptions
from modelpack_reid.vision.images import resize_image

CROP_SHAPE = (64, 32)


@pytest.fixture(scope="module")
def crops():
    samples = extract_crops(generate_street_scenes((8, 0, 0), frames_per_crossing=1))
    return np.stack([resize_image(sample.image_source.load_image(), CROP_SHAPE) for sample in samples])


@pytest.fixture
def network():
    keras.utils.set_random_seed(0)
    return Network(Architecture("resnet18", CROP_SHAPE, embedding_dim=128))


def test_inference_matches_training_pass_after_three_batches(network, crops):
    for _ in range(3):
        training_embeddings = network({"crops": crops}, options=ForwardOptions())["embeddings"]

    inference_embeddings = network.embed(crops, ForwardOptions())

    assert np.sum(inference_embeddings * training_embeddings, axis=1).min() > 0.99


def test_frozen_stages_keep_their_weights_and_statistics(network, crops):
    network.backbone.freeze(2)

    network({"crops": crops}, options=ForwardOptions())

    variables = network.get_named_variables()
    assert not variables["layer2.1.bn2/mean"].numpy().any()
    assert variables["layer3.0.bn1/mean"].numpy().any()
    trainable_prefixes = {variable.path.replace("/", ".").split(".")[0] for variable in network.trainable_variables}
    assert trainable_prefixes == {"layer3", "layer4", "embedding"}


def test_joint_network_has_unique_tensor_names():
    architecture = Architecture(
        "resnet_tiny", CROP_SHAPE, 128, frame_shape=(64, 64), classes=("a", "b"), identity_count=3
    )
    network = Network(architecture)

    assert len(network.get_named_variables()) == len(network.variables)
