"""The graph and the runtime of an OpenVINO export."""

from collections import Counter

from tiny_backbone import TINY_CONVOLUTION_COUNT

from modelpack_reid.inference.runtimes.openvino import get_openvino_core

INTERRUPT_AFTER_FREEING_MODELS = """
import signal, sys, modelpack_reid
first_model = modelpack_reid.load(sys.argv[1])
second_model = modelpack_reid.load(sys.argv[1])
del first_model, second_model
signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
signal.raise_signal(signal.SIGINT)
"""


def test_batch_norms_are_folded(reid_run_directory, export_run):
    model = get_openvino_core().read_model(export_run(reid_run_directory, "openvino") / "embed.xml")

    op_counts = Counter(node.get_type_name() for node in model.get_ops())

    assert op_counts["Convolution"] == TINY_CONVOLUTION_COUNT
    assert op_counts["Multiply"] <= 3  # The input normalisation, the BNNeck and the L2 normalisation.


def test_sigint_is_handled_after_models_are_freed_in_creation_order(reid_run_directory, export_run, run_python):
    assert run_python(INTERRUPT_AFTER_FREEING_MODELS, export_run(reid_run_directory, "openvino")) == "interrupted\n"
