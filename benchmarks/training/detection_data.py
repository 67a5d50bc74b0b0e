"""The datasets of the detector comparison, written in YOLO's layout so that both sides read the same files."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from benchmarks.harness.datasets import MOT_TUNING_LAST_FRAMES
from modelpack_reid.data.classes import list_classes
from modelpack_reid.data.datasets import open_dataset
from modelpack_reid.data.samples import Sample, Split
from modelpack_reid.data.splits import split_validation

SPLIT_DIRECTORIES = {Split.TRAIN: "train", Split.VALIDATION: "val", Split.TEST: "test"}
VALIDATION_FRACTION = 0.1
SMALL_PERSON_HEIGHT = 24
TRAINING_FRAME_STEP = 5
TEST_FRAME_STEP = 2


def write_dataset(name: str, dataset_root: Path, directory: Path) -> None:
    """Write `bccd`, `pennfudan` or `small-people`, with a validation split, and its data.yaml."""
    if name == "small-people":
        scaled_frames = _select_small_people(dataset_root / "mot")
    else:
        frames = split_validation(open_dataset(str(dataset_root / name)), VALIDATION_FRACTION)
        scaled_frames = [(frame, 1.0) for frame in frames]

    classes = list_classes([frame for frame, _ in scaled_frames])
    for index, (frame, scale) in enumerate(scaled_frames):
        _write_frame(frame, scale, classes, directory, f"{index:05d}")
    description = {name: f"images/{name}" for name in SPLIT_DIRECTORIES.values()}
    (directory / "data.yaml").write_text(yaml.safe_dump(description | {"names": list(classes)}))


def _select_small_people(mot_directory: Path) -> list[tuple[Sample, float]]:
    """Return frames, each with the scale at which the median person of its sequence is `SMALL_PERSON_HEIGHT` tall."""
    scaled_frames = []
    for sequence in ("MOT16-11", "PETS09-S2L1", "TUD-Stadtmitte"):
        frames = sorted(open_dataset(str(mot_directory / sequence)), key=lambda frame: frame.timestamp)
        boxes = np.array([annotation.box for frame in frames for annotation in frame.annotations])
        scale = SMALL_PERSON_HEIGHT / np.median(boxes[:, 3] - boxes[:, 1])

        training_count = MOT_TUNING_LAST_FRAMES.get(sequence, 0)
        selected = [frame.copy_with(split=Split.TEST) for frame in frames[training_count::TEST_FRAME_STEP]]
        if training_frames := frames[:training_count:TRAINING_FRAME_STEP]:
            split_index = round(len(training_frames) * (1 - VALIDATION_FRACTION))
            for index, frame in enumerate(training_frames):
                visible = tuple(annotation for annotation in frame.annotations if not annotation.is_occluded)
                split = Split.TRAIN if index < split_index else Split.VALIDATION
                selected.append(frame.copy_with(split=split, annotations=visible))
        scaled_frames += [(frame, scale) for frame in selected]
    return scaled_frames


def _write_frame(frame: Sample, scale: float, classes: Sequence[str], directory: Path, stem: str) -> None:
    height, width = frame.reference_shape
    image_directory, label_directory = (
        directory / kind / SPLIT_DIRECTORIES[frame.split] for kind in ("images", "labels")
    )
    image_directory.mkdir(parents=True, exist_ok=True)
    label_directory.mkdir(parents=True, exist_ok=True)

    source_path = Path(str(frame.image_source))
    if scale == 1:
        shutil.copy(source_path, image_directory / f"{stem}{source_path.suffix}")
    else:
        reduced = Image.open(source_path).resize(
            (round(width * scale), round(height * scale)), Image.Resampling.BILINEAR
        )
        reduced.save(image_directory / f"{stem}.jpg", quality=95)

    lines = []
    for annotation in frame.annotations:
        left, top, right, bottom = np.divide(annotation.box, (width, height, width, height))
        values = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
        lines.append(f"{classes.index(annotation.label)} {' '.join(f'{value:.6f}' for value in values)}\n")
    (label_directory / f"{stem}.txt").write_text("".join(lines))
