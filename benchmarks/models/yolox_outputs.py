"""YOLOX's boxes and scores against those of its ONNX file in ONNX Runtime, before and after rebuilding batch norm."""

import numpy as np
import onnxruntime
from PIL import Image

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.results import print_result
from modelpack_reid.models.coco import COCO_CLASSES
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import Network
from modelpack_reid.models.pretrained import load_pretrained_weights, rebuild_batch_norms
from modelpack_reid.models.types import ForwardOptions

MIN_COMPARED_SCORE = 0.05


def decode_source_outputs(outputs: np.ndarray, image_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the xyxy boxes and the scores of the file's `[cells, 85]` output."""
    cells = np.array([(x, y, stride) for stride in (8, 16, 32) for y, x in np.ndindex((image_size // stride,) * 2)])
    centers = (outputs[:, :2] + cells[:, :2]) * cells[:, 2:]
    sizes = np.exp(outputs[:, 2:4]) * cells[:, 2:]
    return np.hstack([centers - sizes / 2, centers + sizes / 2]), outputs[:, 4] * outputs[:, 5:].max(axis=1)


def main(arguments: list[str]) -> None:
    """Print the largest differences on one image."""
    parser = create_parser(__name__, __doc__)
    parser.add_argument("backbone", choices=("yolox_s", "yolox_nano"))
    add_path_argument(parser, "weights", "the ONNX file")
    add_path_argument(parser, "image", "a photograph")
    options = parser.parse_args(arguments)

    session = onnxruntime.InferenceSession(options.weights)
    [model_input] = session.get_inputs()
    image_size = model_input.shape[-1]
    images = np.asarray(Image.open(options.image).convert("RGB").resize((image_size, image_size)))[None]
    [[outputs]] = session.run(None, {model_input.name: images[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32)})
    source_boxes, source_scores = decode_source_outputs(outputs, image_size)
    is_compared = source_scores >= MIN_COMPARED_SCORE

    network = Network(Architecture(options.backbone, frame_shape=(image_size, image_size), classes=COCO_CLASSES))
    load_pretrained_weights(network, options.weights)
    for stage in ("converted", "rebuilt"):
        if stage == "rebuilt":
            rebuild_batch_norms(network, {"frames": images})
        cells = {
            name: np.asarray(value)[0] for name, value in network.infer("detect", images, ForwardOptions()).items()
        }
        print_result(
            stage,
            compared_boxes=int(is_compared.sum()),
            max_box_difference=float(abs(cells["boxes"] - source_boxes)[is_compared].max()),
            max_score_difference=float(abs(cells["scores"] - source_scores).max()),
        )
