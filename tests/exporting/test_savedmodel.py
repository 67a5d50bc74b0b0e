"""The SavedModel export, and the verification of every export."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from modelpack_reid import load
from modelpack_reid.exporting.convert import convert_network
from modelpack_reid.exporting.formats import EXPORT_FORMATS, savedmodel
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import Network
from modelpack_reid.models.types import ForwardOptions

EMBED_WITH_TENSORFLOW_ONLY = """
import json, sys
sys.modules["modelpack_reid"] = None
import tensorflow as tf

model_path, image_path = sys.argv[1:]
model = tf.saved_model.load(model_path)
images = tf.io.decode_png(tf.io.read_file(image_path))[None]
embeddings = {name: function(images=images)["embeddings"][0] for name, function in model.signatures.items()}
print(json.dumps({name: embedding.numpy().tolist() for name, embedding in embeddings.items()}))
"""


def count_resize_ops(session, signature_def, image_shape):
    """Run a signature, and return the number of resize operations that were executed."""
    run_metadata = tf.compat.v1.RunMetadata()
    options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.SOFTWARE_TRACE)
    feeds = {signature_def.inputs["images"].name: np.zeros((2, *image_shape, 3), np.uint8)}
    session.run([output.name for output in signature_def.outputs.values()], feeds, options, run_metadata)

    nodes = [node for device in run_metadata.step_stats.dev_stats for node in device.node_stats]
    return sum("= ScaleAndTranslate(" in node.timeline_label for node in nodes)


def test_plain_tensorflow_embeds_image_of_any_size(reid_run_directory, sample_images, run_python, tmp_path):
    image = sample_images[0]

    output = run_python(EMBED_WITH_TENSORFLOW_ONLY, reid_run_directory / "saved_model", image, cwd=tmp_path)

    embeddings = json.loads(output)
    [expected] = load(reid_run_directory).embed(image)
    assert embeddings.keys() == {"serving_default", "embed"}
    assert all(expected @ embedding > 0.999 for embedding in embeddings.values())


def test_images_at_input_shape_skip_resize(joint_run_directory):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(joint_run_directory / "saved_model"))

        for signature, (height, width) in {"embed": (32, 32), "detect_cells": (96, 96)}.items():
            signature_def = meta_graph.signature_def[signature]
            assert count_resize_ops(session, signature_def, (height, width)) == 0
            assert count_resize_ops(session, signature_def, (height, 2 * width)) == 1


def test_graph_has_no_device_placement(joint_run_directory):
    """The export is written on the CPU, and must still be able to run on a GPU."""
    content = (joint_run_directory / "saved_model/saved_model.pb").read_bytes()
    [meta_graph] = saved_model_pb2.SavedModel.FromString(content).meta_graphs

    nodes = [node for function in meta_graph.graph_def.library.function for node in function.node_def]
    assert {node.device for node in nodes if node.op == "Conv2D"} == {""}


def test_depthwise_backbone_passes_verification(tmp_path):
    keras.utils.set_random_seed(0)
    architecture = Architecture("mobilenet", crop_shape=(32, 32), embedding_dim=128)

    def build_network():
        network = Network(architecture)
        crops = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
        network({"crops": crops}, options=ForwardOptions(use_cpu_kernels=True))  # Sets the batch-norm statistics.
        return network

    card = ModelCard(architecture, "cosine")
    result = convert_network(build_network, card, EXPORT_FORMATS["savedmodel"], tmp_path, calibration_images={})

    assert result.difference == pytest.approx(0, abs=5e-3)


def test_export_does_not_overwrite(reid_run_directory, run_cli_expecting_error):
    assert "already exists" in run_cli_expecting_error("export", f"--model={reid_run_directory}")


def test_export_that_fails_verification_is_not_written(
    reid_run_directory, tmp_path, run_cli_expecting_error, monkeypatch
):
    write_model = savedmodel.write_model

    def write_corrupted_model(network, *arguments):
        network.embedding_head.neck.mean.assign_add(np.ones(128))
        write_model(network, *arguments)

    monkeypatch.setattr(savedmodel, "write_model", write_corrupted_model)

    message = run_cli_expecting_error("export", f"--model={reid_run_directory}", f"--output={tmp_path / 'export'}")

    assert "differs from the trained network" in message
    assert not list(tmp_path.iterdir())
