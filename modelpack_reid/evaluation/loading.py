"""Opening datasets for the evaluation of a given model."""

from collections.abc import Sequence

from modelpack_reid.data.classes import filter_to_trained_classes, select_classes
from modelpack_reid.data.datasets import open_dataset
from modelpack_reid.data.samples import Sample
from modelpack_reid.data.tasks import resolve_directory_labels
from modelpack_reid.inference.model_card import ModelCard


def open_evaluation_datasets(
    card: ModelCard, dataset_names: Sequence[str], *, classes: Sequence[str] = (), name_patterns: Sequence[str] = ()
) -> list[list[Sample]]:
    """Return the samples of each dataset, with only the classes that the model of `card` was trained on.

    Args:
        card: Determines the classes, and whether directory names are class labels or identities.
        dataset_names: The values of `--dataset`.
        classes: The values of `--classes`, which restrict the classes further.
        name_patterns: The values of `--name-pattern`.
    """
    task = "classify" if "classify" in card.architecture.signatures else "joint"
    datasets = [resolve_directory_labels(open_dataset(name, name_patterns), task) for name in dataset_names]
    datasets = select_classes(datasets, classes)

    trained_classes = tuple(card.get_class_indices())
    if not trained_classes:
        return datasets
    return [filter_to_trained_classes(samples, trained_classes) for samples in datasets]
