"""The outputs of our DETR against those of transformers, on one image at its original size."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness.arguments import add_path_argument, add_peer_python_argument, create_parser
from benchmarks.harness.processes import run_function
from benchmarks.harness.results import print_result

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
COCO_PERSON_CLASS_INDEX = 1
MIN_PERSON_SCORE = 0.9


def compute_reference_outputs(image_path: str) -> dict[str, list]:
    """Return the normalised xyxy box and the person probability of each query, for the image in a .npy file."""
    import torch
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    normalized_image = (np.load(image_path) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    inputs = torch.tensor(normalized_image, dtype=torch.float32).permute(2, 0, 1)[None]
    with torch.no_grad():
        outputs = model(inputs)

    centers, sizes = outputs.pred_boxes[0].split(2, dim=1)
    boxes = torch.hstack([centers - sizes / 2, centers + sizes / 2])
    scores = outputs.logits[0].softmax(dim=1)[:, COCO_PERSON_CLASS_INDEX]
    return {"boxes": boxes.tolist(), "scores": scores.tolist()}


def main(arguments: list[str]) -> None:
    """Print the maximum differences in float32 and in the device's default precision."""
    from modelpack_reid.detectors.detr import load_detr_model
    from modelpack_reid.vision.images import ImageFile

    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "image", "a photograph with people")
    add_peer_python_argument(parser)
    options = parser.parse_args(arguments)

    image = ImageFile(str(options.image)).load_image()
    height, width, _ = image.shape
    with tempfile.TemporaryDirectory() as directory:
        image_path = Path(directory, "image.npy")
        np.save(image_path, image)
        process = run_function(__name__, "compute_reference_outputs", python=options.peer_python, image_path=image_path)

    reference = process.parse_result()
    expected_boxes = np.array(reference["boxes"]) * (width, height, width, height)
    expected_scores = np.array(reference["scores"])
    is_person = expected_scores > MIN_PERSON_SCORE

    for precision in ("float32", "auto"):
        model = load_detr_model((height, width), device="auto", precision=precision)
        outputs = model.compute_outputs("detect", image[None])
        box_errors = np.abs(outputs["boxes"][0] - expected_boxes)
        score_errors = np.abs(outputs["scores"][0] - expected_scores)
        print_result(
            model.runtime.precision,
            person_count=int(is_person.sum()),
            max_person_box_error_pixels=float(box_errors[is_person].max()),
            max_person_score_error=float(score_errors[is_person].max()),
            max_score_error=float(score_errors.max()),
        )
