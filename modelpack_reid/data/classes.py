"""Listing and filtering of class names across datasets. Names that differ only in letter case are one class."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from modelpack_reid.data.samples import Annotation, Sample, normalize_name
from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list

logger = logging.getLogger(__name__)


def list_classes(samples: Iterable[Sample]) -> tuple[str, ...]:
    """Return the distinct class names of `samples`, in the order in which their datasets declare them."""
    class_lists = dict.fromkeys(sample.labelled_classes or (sample.label,) for sample in samples)
    names = (name for name in chain.from_iterable(class_lists) if name is not None)
    return tuple(dict.fromkeys(names))


def select_classes(datasets: Sequence[list[Sample]], requested_classes: Sequence[str]) -> list[list[Sample]]:
    """Return `datasets` with only the requested classes, each in the spelling of its first occurrence.

    Args:
        datasets: The samples of each dataset.
        requested_classes: The values of `--classes`: names, or comma-separated lists of names. Empty selects all.

    Raises:
        UserError: If a requested class is in none of the datasets.
    """
    available_classes = list_classes(chain.from_iterable(datasets))
    canonical_names = {normalize_name(name): name for name in reversed(available_classes)}

    requested_names = []
    for value in requested_classes:
        # A class name may itself contain a comma.
        names = [value] if value in available_classes else value.split(",")
        requested_names += [name.strip() for name in names]

    for name in requested_names:
        if normalize_name(name) in canonical_names:
            continue
        if not available_classes:
            raise UserError(f"--classes={name}: the data has no classes. Remove --classes.")
        raise UserError(
            f"--classes={name}: there is no such class; the data has {format_truncated_list(available_classes)}."
        )

    selected_classes = [canonical_names[normalize_name(name)] for name in requested_names or available_classes]
    return [_filter_classes(samples, selected_classes) for samples in datasets]


def filter_to_trained_classes(samples: list[Sample], trained_classes: Sequence[str]) -> list[Sample]:
    """Return `samples` with only the classes that a model was trained on, and warn about any others."""
    trained_keys = {normalize_name(name) for name in trained_classes}
    untrained_classes = [name for name in list_classes(samples) if normalize_name(name) not in trained_keys]
    if untrained_classes:
        logger.warning(
            "The model is not trained on these classes, so they are not scored: "
            f"{format_truncated_list(untrained_classes)}."
        )
    return _filter_classes(samples, trained_classes)


def _filter_classes(samples: list[Sample], class_names: Sequence[str]) -> list[Sample]:
    """Keep only the annotations of `class_names`, renamed to that spelling, and those that have no class.

    A frame whose dataset labels none of the classes is removed, because it is not a valid negative example.
    """
    canonical_names = {normalize_name(name): name for name in class_names}

    def filter_annotations(annotations: tuple[Annotation, ...]) -> tuple[Annotation, ...]:
        kept_annotations = []
        for annotation in annotations:
            if annotation.label is None:
                kept_annotations.append(annotation)
            elif normalize_name(annotation.label) in canonical_names:
                label = canonical_names[normalize_name(annotation.label)]
                kept_annotations.append(replace(annotation, label=label))
        return tuple(kept_annotations)

    def filter_names(names: tuple[str, ...]) -> tuple[str, ...]:
        keys = (normalize_name(name) for name in names)
        return tuple(dict.fromkeys(canonical_names[key] for key in keys if key in canonical_names))

    class_lists = {sample.labelled_classes for sample in samples if sample.labelled_classes}
    filtered_class_lists = {names: filter_names(names) for names in class_lists}

    filtered_samples = []
    for sample in samples:
        if not sample.is_frame:
            annotations = filter_annotations(sample.annotations)
            if annotations:
                is_unchanged = annotations == sample.annotations
                filtered_samples.append(sample if is_unchanged else sample.copy_with(annotations=annotations))
        elif sample.labelled_classes and filtered_class_lists[sample.labelled_classes]:
            frame = sample.copy_with(
                annotations=filter_annotations(sample.annotations),
                ignore_regions=filter_annotations(sample.ignore_regions),
                labelled_classes=filtered_class_lists[sample.labelled_classes],
            )
            filtered_samples.append(frame)
    return filtered_samples
