"""Selecting the samples on which to evaluate a trained model, and counting the excluded ones by reason."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

from modelpack_reid.data.datasets import extract_crops, merge_datasets, select_frames
from modelpack_reid.data.provenance import Provenance
from modelpack_reid.data.samples import Sample, Split
from modelpack_reid.data.splits import filter_by_split
from modelpack_reid.errors import UserError
from modelpack_reid.evaluation.suite import EvaluationSuite, combine_split_names, select_evaluation_samples
from modelpack_reid.evaluation.training_overlap import find_training_fingerprints
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.vision.images import FrameCrop

logger = logging.getLogger(__name__)

# The values of `split` in metrics.json for data that has neither a test nor a validation split.
WHOLE_DATASET_SPLIT = "all"
UNTRAINED_SPLIT = "untrained"


@dataclass(frozen=True)
class EvaluationSubset:
    """Samples to score, and the name of their split in metrics.json."""

    split: str
    samples: list[Sample]


@dataclass(frozen=True)
class SampleSelection:
    """The subset for each section of metrics.json, and the number of images that no section scores, by reason."""

    subsets: dict[str, EvaluationSubset]
    excluded_counts: dict[str, int]

    def create_suite(self, card: ModelCard) -> EvaluationSuite:
        """Create an evaluator for each subset.

        Raises:
            UserError: If the data has no labels for any task of the model that `card` describes.
        """
        suite = EvaluationSuite()
        for section, subset in self.subsets.items():
            suite = suite.add_missing_evaluators({section: subset.samples}, subset.split)

        if not suite.evaluators:
            tasks = " and ".join(card.architecture.signatures)
            classes = tuple(card.get_class_indices())
            labels = f"labels of the classes {format_truncated_list(classes)}" if classes else "identities"
            raise UserError(f"The model can {tasks}, but the data has no {labels} to evaluate it on. Check --dataset.")
        return suite


def create_evaluation_suite(card: ModelCard, datasets: Sequence[list[Sample]]) -> EvaluationSuite:
    """Create the evaluators for the samples that `select_samples` selects."""
    return select_samples(card, datasets).create_suite(card)


def select_samples(card: ModelCard, datasets: Sequence[list[Sample]]) -> SampleSelection:
    """Select each dataset's test split, or else its validation split, or else all that the model was not trained on.

    Logs a warning if the selection contains training images.
    """
    provenance = card.get_provenance()
    merged_samples = merge_datasets(datasets)  # In the same order, with identities that are unique across datasets.
    remaining_samples = iter(merged_samples)

    subsets_by_section = defaultdict(list)
    training_fingerprints: set[int] = set()
    for dataset in datasets:
        samples = list(islice(remaining_samples, len(dataset)))
        fingerprints = find_training_fingerprints(dataset, provenance)
        training_fingerprints |= fingerprints
        for section, subset in _select_from_dataset(samples, fingerprints, provenance, card).items():
            subsets_by_section[section].append(subset)

    subsets = {section: _merge_subsets(parts, provenance) for section, parts in subsets_by_section.items()}
    scored_samples = list(chain.from_iterable(subset.samples for subset in subsets.values()))

    leaked_fingerprints = {sample.fingerprint for sample in scored_samples} & training_fingerprints
    if leaked_fingerprints:
        logger.warning(
            f"The model was trained on {len(leaked_fingerprints):,} of the scored images, so the scores overestimate "
            "its accuracy on new data."
        )
    return SampleSelection(subsets, _count_excluded_samples(merged_samples, scored_samples, training_fingerprints))


def _select_from_dataset(
    samples: list[Sample], training_fingerprints: set[int], provenance: Provenance, card: ModelCard
) -> dict[str, EvaluationSubset]:
    """Return, for each section, the most preferred subset of one dataset that has labels for it."""
    subsets: dict[str, EvaluationSubset] = {}
    for split in (Split.TEST, Split.VALIDATION):
        for section, selected in select_evaluation_samples(filter_by_split(samples, split), card).items():
            if selected:
                subsets.setdefault(section, EvaluationSubset(split.value, selected))

    real_samples = [sample for sample in samples if not sample.is_generated]
    fallback = _select_untrained_samples(real_samples, training_fingerprints, provenance)
    excludes_training_images = len(fallback.samples) < len(real_samples)
    for section, selected in select_evaluation_samples(fallback.samples, card).items():
        if section == "reid" and excludes_training_images:
            selected = _drop_trained_identities(selected, fallback.samples, provenance)
        if selected:
            subsets.setdefault(section, EvaluationSubset(fallback.split, selected))
    return subsets


def _select_untrained_samples(
    samples: list[Sample], training_fingerprints: set[int], provenance: Provenance
) -> EvaluationSubset:
    """Return the `samples` that the model was not trained on, or all of them if it was trained on every one."""
    untrained_samples = [
        sample
        for sample in samples
        if sample.fingerprint not in training_fingerprints or provenance.is_held_out(sample.fingerprint)
    ]
    if not untrained_samples:
        return EvaluationSubset(WHOLE_DATASET_SPLIT, samples)
    if all(provenance.is_held_out(sample.fingerprint) for sample in untrained_samples):
        return EvaluationSubset(Split.VALIDATION.value, untrained_samples)
    if len(untrained_samples) == len(samples):
        return EvaluationSubset(WHOLE_DATASET_SPLIT, samples)
    return EvaluationSubset(UNTRAINED_SPLIT, untrained_samples)


def _drop_trained_identities(crops: list[Sample], samples: list[Sample], provenance: Provenance) -> list[Sample]:
    """Drop the `crops` that come from held-out frames of `samples`, but were not held out themselves.

    Their identities also appear in training frames.
    """
    held_out_frames = [frame for frame in select_frames(samples) if provenance.is_held_out(frame.fingerprint)]
    dropped_fingerprints = {crop.fingerprint for crop in extract_crops(held_out_frames)} - provenance.held_out
    return [crop for crop in crops if crop.fingerprint not in dropped_fingerprints]


def _merge_subsets(subsets: list[EvaluationSubset], provenance: Provenance) -> EvaluationSubset:
    """Merge the datasets' subsets for one section.

    A subset of only training images is dropped unless there is no other. The run's own validation images are dropped
    if there is a test split, as in the final evaluation of `train`.
    """

    def is_training_data(subset: EvaluationSubset) -> bool:
        fingerprints = (sample.fingerprint for sample in subset.samples)
        return subset.split == WHOLE_DATASET_SPLIT and provenance.trained_on.issuperset(fingerprints)

    def is_held_out_data(subset: EvaluationSubset) -> bool:
        fingerprints = (sample.fingerprint for sample in subset.samples)
        return subset.split == Split.VALIDATION and provenance.held_out.issuperset(fingerprints)

    if not all(map(is_training_data, subsets)):
        subsets = [subset for subset in subsets if not is_training_data(subset)]
    if any(subset.split == Split.TEST for subset in subsets):
        subsets = [subset for subset in subsets if not is_held_out_data(subset)]

    split = combine_split_names({subset.split for subset in subsets})
    return EvaluationSubset(split, [sample for subset in subsets for sample in subset.samples])


def _count_excluded_samples(
    samples: list[Sample], scored_samples: list[Sample], training_fingerprints: set[int]
) -> dict[str, int]:
    """Return `left_out` of metrics.json. A frame counts as scored if one of its crops is."""
    scored_sources = {
        source.frame_source if isinstance(source, FrameCrop) else source
        for source in (sample.image_source for sample in scored_samples)
    }
    scored_splits = {sample.split for sample in scored_samples}

    def get_reason(sample: Sample) -> str:
        if sample.is_generated:
            return "generated"
        if sample.fingerprint in training_fingerprints:
            return "trained_on"
        if sample.split not in scored_splits:
            return "other_split"
        return "unused"

    return dict(Counter(get_reason(sample) for sample in samples if sample.image_source not in scored_sources))
