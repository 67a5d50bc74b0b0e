"""Matching of detections to labelled boxes by the COCO protocol, through pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from modelpack_reid.data.samples import Sample
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.vision.detections import Detections

IOU_50_INDEX = 0
"""The index of 0.5 among COCO's IoU thresholds, 0.5:0.05:0.95."""

_CocoAnnotation = dict[str, Any]


@dataclass(frozen=True)
class CocoMatches:
    """The result of matching.

    Attributes:
        precision_curves: For each class that has a labelled box, its `[IoU thresholds, recall points]` interpolated
            precision. The recall points are evenly spaced from 0 to 1.
        scores: The descending scores of all detections that are not ignored at an IoU of 0.5.
        is_true_positive: Whether each of those detections matches a labelled box at an IoU of 0.5.
    """

    precision_curves: dict[str, NDArray[np.float64]]
    scores: NDArray[np.float64]
    is_true_positive: NDArray[np.bool_]


def match_detections(frames: Sequence[Sample], detections: Sequence[Detections], card: ModelCard) -> CocoMatches:
    """Match the `detections` of each of `frames` to its labelled boxes.

    Ignore regions become COCO crowd annotations. Detections of a class that a frame's dataset does not label are
    discarded, because they are neither correct nor incorrect.
    """
    classes = card.architecture.classes
    class_indices = card.get_class_indices()

    ground_truth: list[_CocoAnnotation] = []
    predictions: list[_CocoAnnotation] = []
    for image_id, (frame, frame_detections) in enumerate(zip(frames, detections, strict=True)):
        labelled_indices = {class_indices[class_name] for class_name in frame.labelled_classes or ()}
        ground_truth += _convert_labels(image_id, frame, class_indices, labelled_indices)
        predictions += _convert_detections(image_id, frame_detections, labelled_indices)

    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        coco_eval = _run_coco_eval(
            _create_coco_dataset(ground_truth, len(frames), len(classes)),
            _create_coco_dataset(predictions, len(frames), len(classes)),
        )

    # [IoU thresholds, recall points, classes], which is -1 for a class with no labelled box.
    precision = coco_eval.eval["precision"].squeeze(axis=(-2, -1))
    precision_curves = {
        class_name: precision[..., class_index]
        for class_index, class_name in enumerate(classes)
        if precision[..., class_index].min() >= 0
    }

    image_results = [result for result in coco_eval.evalImgs if result]
    is_ignored = np.concatenate([result["dtIgnore"][IOU_50_INDEX] for result in image_results]).astype(bool)
    matched_ids = np.concatenate([result["dtMatches"][IOU_50_INDEX] for result in image_results])[~is_ignored]
    scores = np.concatenate([result["dtScores"] for result in image_results])[~is_ignored]
    order = np.argsort(-scores, kind="stable")
    return CocoMatches(precision_curves, scores[order], is_true_positive=matched_ids[order] > 0)


def _convert_labels(
    image_id: int, frame: Sample, class_indices: dict[str, int], labelled_indices: set[int]
) -> list[_CocoAnnotation]:
    """Convert a frame's boxes and ignore regions. One without a label applies to every labelled class."""
    coco_annotations = []
    for is_crowd, annotations in ((False, frame.annotations), (True, frame.ignore_regions)):
        for annotation in annotations:
            assert annotation.box is not None
            category_ids = labelled_indices if annotation.label is None else {class_indices[annotation.label]}
            coco_annotations += [
                _create_annotation(image_id, category_id, annotation.box, iscrowd=int(is_crowd))
                for category_id in category_ids
            ]
    return coco_annotations


def _convert_detections(image_id: int, detections: Detections, labelled_indices: set[int]) -> list[_CocoAnnotation]:
    rows = zip(detections.boxes.tolist(), detections.scores.tolist(), detections.classes.tolist(), strict=True)
    return [
        _create_annotation(image_id, class_index, box, score=score)
        for box, score, class_index in rows
        if class_index in labelled_indices
    ]


def _create_annotation(image_id: int, category_id: int, box: Sequence[float], **fields: float) -> _CocoAnnotation:
    left, top, right, bottom = box
    width = right - left
    height = bottom - top
    return {
        "image_id": image_id,
        "category_id": category_id,
        "bbox": [left, top, width, height],
        "area": width * height,
        **fields,
    }


def _create_coco_dataset(annotations: list[_CocoAnnotation], image_count: int, class_count: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in range(image_count)],
        "categories": [{"id": category_id} for category_id in range(class_count)],
        # Annotation IDs start at 1, because pycocotools uses 0 for "unmatched".
        "annotations": [{"id": index, **annotation} for index, annotation in enumerate(annotations, start=1)],
    }
    coco.createIndex()
    return coco


def _run_coco_eval(ground_truth: COCO, predictions: COCO) -> COCOeval:
    """Evaluate only the "all" area range and the highest detection limit (100), which are what AP uses."""
    coco_eval = COCOeval(ground_truth, predictions, "bbox")
    coco_eval.params.areaRng = coco_eval.params.areaRng[:1]
    coco_eval.params.areaRngLbl = ["all"]
    coco_eval.params.maxDets = coco_eval.params.maxDets[-1:]
    coco_eval.evaluate()
    coco_eval.accumulate()
    return coco_eval
