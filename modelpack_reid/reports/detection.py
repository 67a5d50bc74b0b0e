"""The detection sections of a report."""

from collections.abc import Sequence

import numpy as np

from modelpack_reid.data.samples import Sample
from modelpack_reid.data.subsampling import sample_evenly
from modelpack_reid.evaluation.coco import IOU_50_INDEX
from modelpack_reid.evaluation.detection import DetectionResult
from modelpack_reid.evaluation.summary import SectionMetrics, format_detection_operating_point
from modelpack_reid.reports.metrics import build_summary_section
from modelpack_reid.reports.pages import ReportFigure, ReportSection, ReportTable, encode_image_url
from modelpack_reid.reports.plots import plot_lines
from modelpack_reid.vision.detections import Detections
from modelpack_reid.vision.drawing import Overlay, resize_and_draw_overlays

MAX_PLOTTED_CLASSES = 8
MAX_LEGEND_LABEL_LENGTH = 24
MAX_EXAMPLE_FRAMES = 8
MAX_EXAMPLE_FRAME_SHAPE = (400, 500)


def build_detection_sections(metrics: SectionMetrics, result: DetectionResult) -> list[ReportSection]:
    """Build the summary, the per-class metrics, and example frames with their detections."""
    rows = [
        (class_name, f"{class_metrics['ap50']:.1%}", f"{class_metrics['ap']:.1%}")
        for class_name, class_metrics in metrics["per_class"].items()
    ]
    class_table = ReportTable(("Class", "AP50", "AP"), rows)

    frame_figures = []
    for index in sample_evenly(range(len(result.frames)), MAX_EXAMPLE_FRAMES):
        detections = result.detections[index]
        accepted_detections = detections[detections.scores >= metrics["score_threshold"]]
        frame_figures.append(_build_frame_figure(result.frames[index], accepted_detections, result.classes))

    return [
        build_summary_section("detection", metrics, [format_detection_operating_point(metrics)]),
        ReportSection("Per-class metrics", tables=[class_table], plots=[_build_curve_figure(metrics, result)]),
        ReportSection("Predictions", "Detections are coloured, and ground-truth boxes are white.", plots=frame_figures),
    ]


def _build_curve_figure(metrics: SectionMetrics, result: DetectionResult) -> ReportFigure:
    per_class = metrics["per_class"]
    classes_by_ap50 = sorted(per_class, key=lambda class_name: per_class[class_name]["ap50"], reverse=True)

    series = {}
    for class_name in sample_evenly(classes_by_ap50, MAX_PLOTTED_CLASSES):
        precisions = result.matches.precision_curves[class_name][IOU_50_INDEX]
        recalls = np.linspace(0, 1, len(precisions))
        series[class_name[:MAX_LEGEND_LABEL_LENGTH]] = (recalls, precisions)

    plot = plot_lines(series, x_label="recall", is_x_percent=True, is_y_percent=True)
    caption = "At an IoU threshold of 0.5. A lower score threshold moves the operating point to the right."
    return ReportFigure("Precision-recall curve", plot, caption)


def _build_frame_figure(frame: Sample, detections: Detections, classes: Sequence[str]) -> ReportFigure:
    overlays = [Overlay(annotation.box) for annotation in frame.annotations]
    rows = zip(detections.boxes.tolist(), detections.scores, detections.classes.tolist(), strict=True)
    for box, score, class_index in rows:
        overlays.append(Overlay(box, f"{classes[class_index]} {score:.2f}", color_index=class_index))

    image = resize_and_draw_overlays(frame.image_source.load_image(), overlays, MAX_EXAMPLE_FRAME_SHAPE)
    title = f"{len(detections)} detected, {len(frame.annotations)} labelled"
    return ReportFigure(title, encode_image_url(image), str(frame.image_source))
