"""The properties of an int8 LiteRT export that integer accelerators require."""

from collections import defaultdict

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from tiny_backbone import TINY_FEATURE_CHANNELS


def test_int8_model_is_fully_integer_with_raw_pixel_input_and_separate_outputs(joint_run_directory, export_run):
    interpreter = Interpreter(str(export_run(joint_run_directory, "litert", "int8")))
    runner = interpreter.get_signature_runner("detect")

    input_details = runner.get_input_details()["images"]
    assert input_details["dtype"] == np.uint8
    assert input_details["quantization"] == (1, 0)
    assert input_details["shape_signature"].tolist() == [1, 96, 96, 3]
    assert runner.get_output_details().keys() == {"edges", "objectness", "class_logits"}
    for subgraph_index in range(interpreter.num_subgraphs()):
        tensors = interpreter.get_tensor_details(subgraph_index)
        assert all(np.issubdtype(tensor["dtype"], np.integer) for tensor in tensors)


@pytest.mark.parametrize("run_fixture", ["reid_run_directory", "joint_run_directory", "classifier_run_directory"])
def test_int8_scales_are_per_tensor_in_dense_layers_and_per_channel_in_convolutions(request, export_run, run_fixture):
    flatbuffer = export_run(request.getfixturevalue(run_fixture), "litert", "int8").read_bytes()
    model = schema.ModelT.InitFromPackedBuf(flatbuffer)

    scale_counts = defaultdict(set)
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            if len(operator.inputs) != 3:
                continue
            _, kernel_index, _ = operator.inputs
            scales = subgraph.tensors[kernel_index].quantization.scale
            if scales is not None:
                scale_counts[model.operatorCodes[operator.opcodeIndex].builtinCode].add(len(scales))

    assert scale_counts[schema.BuiltinOperator.FULLY_CONNECTED] == {1}
    assert TINY_FEATURE_CHANNELS in scale_counts[schema.BuiltinOperator.CONV_2D]
