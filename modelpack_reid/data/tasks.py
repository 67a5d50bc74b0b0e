"""Resolution of the training task from the types of label that the data has."""

import logging
from enum import StrEnum

from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.errors import UserError

logger = logging.getLogger(__name__)


class LabelType(StrEnum):
    """A type of supervision. The value is its name in messages."""

    IDENTITIES = "identities"
    BOXES = "boxes"
    IMAGE_CLASSES = "one directory per class"


REQUIRED_LABELS = {
    "reid": {LabelType.IDENTITIES},
    "detect": {LabelType.BOXES},
    "joint": {LabelType.IDENTITIES, LabelType.BOXES},
    "classify": {LabelType.IMAGE_CLASSES},
}
"""The label types that each task needs."""


def resolve_directory_labels(samples: list[Sample], task: str) -> list[Sample]:
    """Interpret directory names as either classes or identities.

    A reader cannot tell which they are, so it stores the name as both the label and the identity of a crop. This
    function keeps one of the two. Other datasets are returned unchanged.

    Args:
        samples: The samples of one dataset.
        task: "classify" selects classes, "auto" decides from the splits, and any other task selects identities.
    """
    if not any(sample.label is not None and sample.identity is not None for sample in samples):
        return samples

    are_classes = _detect_class_directories(samples) if task == "auto" else task == "classify"
    if are_classes:
        return [
            sample.copy_with(annotations=(Annotation(label=sample.label),))
            for sample in samples
            if sample.label is not None
        ]
    return [sample.copy_with(annotations=(Annotation(identity=sample.identity),)) for sample in samples]


def resolve_task(samples: list[Sample], task: str) -> str:
    """Return `task`, or for "auto" the task that uses all label types of `samples`.

    Raises:
        UserError: If `samples` lack a label type that the task needs, or have types that no task combines.
    """
    label_types = _find_label_types(samples)
    if LabelType.IMAGE_CLASSES in label_types and len(label_types) > 1:
        raise UserError("Class directories cannot be mixed with identities or boxes. Train on them in a separate run.")
    if not label_types:
        raise UserError("The data has no identities, boxes or classes to learn from. Check its label files.")

    if task == "auto":
        return next(name for name, required_types in REQUIRED_LABELS.items() if required_types == label_types)

    missing_types = REQUIRED_LABELS[task] - label_types
    if missing_types:
        raise UserError(
            f"--task={task} requires {' and '.join(sorted(missing_types))}, but the data has "
            f"{' and '.join(sorted(label_types))}. Use another --task or --dataset."
        )
    return task


def _detect_class_directories(samples: list[Sample]) -> bool:
    """Return whether the directory names are classes, and log the decision.

    Classes recur across splits while identities do not, so they are classes if most held-out names are also training
    names and there are no query or gallery images.
    """
    training_names = {sample.label for sample in samples if sample.split == Split.TRAIN}
    held_out_names = {sample.label for sample in samples if sample.split in (Split.VALIDATION, Split.TEST)}
    are_names_shared = 2 * len(training_names & held_out_names) > len(held_out_names)

    if are_names_shared and not any(sample.role for sample in samples):
        logger.info("The splits share their directory names, so these are classes. For identities, use --task=reid.")
        return True

    logger.info("The directory names are read as identities. For classes, use --task=classify.")
    return False


def _find_label_types(samples: list[Sample]) -> set[LabelType]:
    label_types = set()
    if any(annotation.identity is not None for sample in samples for annotation in sample.annotations):
        label_types.add(LabelType.IDENTITIES)
    if any(sample.is_frame and sample.annotations for sample in samples):
        label_types.add(LabelType.BOXES)
    if any(sample.label is not None for sample in samples):
        label_types.add(LabelType.IMAGE_CLASSES)
    return label_types
