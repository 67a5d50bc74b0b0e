"""AP against a standard pycocotools run, and the score threshold."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.evaluation.detection import FALLBACK_SCORE_THRESHOLD, evaluate_detections
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.config import Architecture
from modelpack_reid.vision.detections import Detections
from modelpack_reid.vision.images import ImageFile

CLASSES = ("a", "b")
CARD = ModelCard(Architecture("resnet18", frame_shape=(64, 64), classes=CLASSES), "cosine")
LABELLED_BOXES = [(0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10)]
BACKGROUND_BOX = (0, 50, 9, 59)


def make_detections(boxes=(), scores=(), classes=()):
    return Detections(
        np.array(boxes, np.float32).reshape(-1, 4), np.array(scores, np.float32), np.array(classes, np.int32)
    )


def make_frame_with_class_a():
    annotations = tuple(Annotation("a", box=box) for box in LABELLED_BOXES)
    return Sample(ImageFile(""), annotations, labelled_classes=("a",))


def convert_to_xyxy(coco_annotation):
    left, top, width, height = coco_annotation["bbox"]
    return left, top, left + width, top + height


def generate_coco_data(image_count):
    """Return random COCO annotations, a fifth of them crowds, and up to three shifted detections of each."""
    rng = np.random.default_rng(0)
    annotations = []
    results = []
    for image_id in range(image_count):
        for _ in range(rng.integers(5)):
            left, top, width, height = rng.integers(10, 90, 4).tolist()
            ids = {"image_id": image_id, "category_id": int(rng.integers(len(CLASSES)))}
            is_crowd = rng.random() < 0.2
            annotations.append(
                {
                    **ids,
                    "id": len(annotations) + 1,
                    "bbox": [left, top, width, height],
                    "area": width * height,
                    "iscrowd": int(is_crowd),
                }
            )
            for shift in rng.integers(-9, 9, rng.integers(4)).tolist():
                results.append({**ids, "bbox": [left + shift, top, width, height], "score": rng.random()})
    return annotations, results


def convert_to_frame(coco_annotations):
    annotations = []
    ignore_regions = []
    for coco_annotation in coco_annotations:
        annotation = Annotation(CLASSES[coco_annotation["category_id"]], box=convert_to_xyxy(coco_annotation))
        if coco_annotation["iscrowd"]:
            ignore_regions.append(annotation)
        else:
            annotations.append(annotation)
    return Sample(ImageFile(""), tuple(annotations), ignore_regions=tuple(ignore_regions), labelled_classes=CLASSES)


def convert_to_detections(coco_results):
    return make_detections(
        boxes=[convert_to_xyxy(result) for result in coco_results],
        scores=[result["score"] for result in coco_results],
        classes=[result["category_id"] for result in coco_results],
    )


def run_reference_evaluation(annotations, results, image_count):
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in range(image_count)],
        "categories": [{"id": category_id} for category_id in range(len(CLASSES))],
        "annotations": annotations,
    }
    coco.createIndex()

    reference = COCOeval(coco, coco.loadRes(results), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    return reference


def test_average_precision_matches_pycocotools():
    image_count = 12
    annotations, results = generate_coco_data(image_count)
    frames = []
    detections = []
    for image_id in range(image_count):
        frames.append(convert_to_frame([row for row in annotations if row["image_id"] == image_id]))
        detections.append(convert_to_detections([row for row in results if row["image_id"] == image_id]))

    reference = run_reference_evaluation(annotations, results, image_count)
    expected_ap, expected_ap50 = reference.stats[:2]
    # The axes are IoU threshold, recall, class, area range ("all" first) and detection limit (100 last).
    expected_class_b_ap = reference.eval["precision"][:, :, CLASSES.index("b"), 0, -1].mean()

    metrics = evaluate_detections(frames, detections, CARD).compute_average_precision()

    assert 0.1 < metrics["ap"] < 0.9
    assert metrics["ap"] == pytest.approx(expected_ap)
    assert metrics["ap50"] == pytest.approx(expected_ap50)
    assert metrics["per_class"]["b"]["ap"] == pytest.approx(expected_class_b_ap)


def test_score_threshold_maximizes_f1_and_ignores_unlabelled_class():
    detections = make_detections(
        boxes=[*LABELLED_BOXES[:2], BACKGROUND_BOX, BACKGROUND_BOX], scores=[0.9, 0.6, 0.4, 0.95], classes=[0, 0, 0, 1]
    )

    result = evaluate_detections([make_frame_with_class_a()], [detections], CARD)
    metrics = result.compute_precision_recall(result.select_score_threshold())

    assert metrics == pytest.approx({"score_threshold": 0.5, "precision": 1, "recall": 2 / 3})
    assert list(result.compute_average_precision()["per_class"]) == ["a"]


def test_no_detections_give_zero_ap_and_fallback_threshold():
    result = evaluate_detections([make_frame_with_class_a()], [make_detections()], CARD)

    assert result.compute_average_precision()["ap"] == 0
    assert result.select_score_threshold() == FALLBACK_SCORE_THRESHOLD
