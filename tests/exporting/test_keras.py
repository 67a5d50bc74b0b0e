"""The Keras export."""

import keras
import numpy as np
import pytest

from modelpack_reid import load
from modelpack_reid.exporting.formats.keras import write_model
from modelpack_reid.inference.loading import load_model
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import Network
from modelpack_reid.models.types import ForwardOptions

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 96, 96, 3), np.uint8)

RUN_WITH_PLAIN_KERAS = """
import sys
sys.modules["modelpack_reid"] = None
import keras, numpy as np
np.save(sys.argv[2], keras.saving.load_model(sys.argv[1]).get_layer("embed").predict(np.load(sys.argv[2]), verbose=0))
"""


def test_joint_export_matches_run_and_loads_without_this_package(joint_run_directory, tmp_path, run_cli, run_python):
    run_cli("export", f"--model={joint_run_directory}", "--format=keras", f"--output={tmp_path}")
    crops = IMAGES[:, :32, :32]
    np.save(tmp_path / "data.npy", crops)

    run_python(RUN_WITH_PLAIN_KERAS, tmp_path / "model.keras", tmp_path / "data.npy")

    trained_model = load_model(joint_run_directory, precision="float32")
    np.testing.assert_allclose(np.load(tmp_path / "data.npy"), trained_model.embed(crops), atol=1e-4)
    outputs = load(tmp_path / "model.keras").compute_outputs("detect", IMAGES)
    np.testing.assert_allclose(outputs["scores"], trained_model.compute_outputs("detect", IMAGES)["scores"], atol=1e-4)


def test_resnet_variants_become_builtin_layers(tmp_path):
    architecture = Architecture("ibn_tiny", (96, 96), 128, pooling="gem", neck="fc", stem="linear", non_local=True)
    network = Network(architecture)
    rng = np.random.default_rng(0)
    for variable in network.trainable_variables:
        variable.assign_add(rng.normal(scale=0.05, size=variable.shape))

    write_model(network, ModelCard(architecture, "cosine"), tmp_path / "model.keras", {})

    model = keras.saving.load_model(tmp_path / "model.keras")
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)
    np.testing.assert_allclose(model(IMAGES), network.embed(IMAGES, ForwardOptions()), atol=1e-4)


@pytest.mark.parametrize(
    ("flag", "expected_message"), [("--output=model.h5", "ends in .keras"), ("--layout=nchw", "needs --format=onnx")]
)
def test_unsuitable_flag_is_rejected(run_cli_expecting_error, flag, expected_message):
    assert expected_message in run_cli_expecting_error("export", "--model=run", "--format=keras", flag)
