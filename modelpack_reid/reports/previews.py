"""Report sections that preview the network's input: each augmentation on its own, and a real training batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from modelpack_reid.data.augmentation.augmenter import AugmentationConfig
from modelpack_reid.data.augmentation.catalog import AUGMENTATIONS
from modelpack_reid.data.batches import CropBatchBuilder, FrameBatchBuilder
from modelpack_reid.reports.pages import ReportFigure, ReportSection, encode_image_url
from modelpack_reid.vision.drawing import GRID_GAP, Overlay, make_image_grid, resize_and_draw_overlays

GRID_WIDTH = 1000
MAX_CROP_HEIGHT = 128
FRAMES_PER_ROW = 4
MAX_CROP_COUNT = 128
MAX_FRAME_COUNT = 16


def build_preview_sections(
    crop_builder: CropBatchBuilder | None,
    frame_builder: FrameBatchBuilder | None,
    *,
    augmentation: AugmentationConfig,
    class_names: Sequence[str],
) -> list[ReportSection]:
    """Return a section with a row of examples per augmentation, and a section with the first training batch.

    Args:
        crop_builder: The run's source of crops, or None if it trains on none.
        frame_builder: The run's source of frames, or None if it trains on none.
        augmentation: The run's augmentations. Each flag that has a value gets a row, and so does the pipeline.
        class_names: The detector's classes, for the captions of boxes.
    """
    builders = [builder for builder in (crop_builder, frame_builder) if builder is not None]

    def render_rows(config: AugmentationConfig, *, includes_crops: bool = True) -> list[Image.Image]:
        rows = []
        for builder in builders:
            if builder is frame_builder or includes_crops:
                images = _render_first_batch(builder.copy_with_augmentation(config), class_names)
                column_count = _compute_column_count(images)
                rows.append(make_image_grid(images[:column_count], column_count))
        return rows

    augmentation_figures = _build_figures(render_rows(AugmentationConfig()), title="No augmentation")
    for spec in AUGMENTATIONS:
        probability = augmentation.probabilities.get(spec.name)
        if probability is not None:
            augmentation_figures += _build_figures(
                render_rows(AugmentationConfig({spec.name: 1}), includes_crops=spec.applies_to_crops),
                title=f"--{spec.name}={probability:g}",
                caption=f"Probability of {spec.description}.",
            )
    if augmentation.pipeline:
        augmentation_figures += _build_figures(
            render_rows(AugmentationConfig(pipeline=augmentation.pipeline)),
            title="--augmentation",
            caption="The file's pipeline, with its own probabilities.",
        )

    batch_grids = []
    for builder in builders:
        images = _render_first_batch(builder, class_names)
        batch_grids.append(make_image_grid(images, _compute_column_count(images)))

    return [
        ReportSection(
            "Augmentations",
            "Each row shows one augmentation applied to every image. Its flag sets its probability in training.",
            wide_figures=augmentation_figures,
        ),
        ReportSection(
            "A training batch",
            "The batch of the first step, with the given flags. Boxes are drawn from the detection targets.",
            wide_figures=_build_figures(batch_grids),
        ),
    ]


def _build_figures(images: Sequence[Image.Image], title: str = "", caption: str = "") -> list[ReportFigure]:
    """Return one figure per image, with `title` on the first and `caption` on the last."""
    figures = [ReportFigure("", encode_image_url(image)) for image in images]
    if figures:
        figures[0] = replace(figures[0], title=title)
        figures[-1] = replace(figures[-1], caption=caption)
    return figures


def _compute_column_count(images: Sequence[Image.Image]) -> int:
    """Return how many of the equally sized `images` fit side by side in `GRID_WIDTH`."""
    return max(1, (GRID_WIDTH + GRID_GAP) // (images[0].width + GRID_GAP))


def _render_first_batch(builder: CropBatchBuilder | FrameBatchBuilder, class_names: Sequence[str]) -> list[Image.Image]:
    """Return the images of the batch of step 0, resized for the page; frames with their target boxes."""
    batch = builder.build_batch(step=0)
    if isinstance(builder, CropBatchBuilder):
        max_shape = (MAX_CROP_HEIGHT, GRID_WIDTH)
        return [resize_and_draw_overlays(crop, [], max_shape) for crop in batch["crops"][:MAX_CROP_COUNT]]

    max_side = GRID_WIDTH // FRAMES_PER_ROW - GRID_GAP
    boxes = batch["boxes"] if "boxes" in batch else batch["cell_boxes"]
    classes = batch["box_classes"] if "boxes" in batch else batch["cell_classes"]
    images = []
    for index, frame in enumerate(batch["frames"][:MAX_FRAME_COUNT]):
        overlays = _create_target_overlays(boxes[index], classes[index], class_names)
        images.append(resize_and_draw_overlays(frame, overlays, (max_side, max_side)))
    return images


def _create_target_overlays(boxes: NDArray[Any], classes: NDArray[Any], class_names: Sequence[str]) -> list[Overlay]:
    """Return one overlay per distinct target of a frame. Several cells may have the same box."""
    is_foreground = classes >= 0
    targets = np.unique(np.column_stack([boxes, classes])[is_foreground], axis=0)

    overlays = []
    for *box, class_value in targets.tolist():
        class_index = int(class_value)
        overlays.append(Overlay(box, caption=class_names[class_index], color_index=class_index))
    return overlays
