"""The evaluation suites of a run: one for each epoch, and one for the final weights."""

import logging
from typing import NamedTuple

from modelpack_reid.data.samples import Sample, Split
from modelpack_reid.data.splits import filter_by_split
from modelpack_reid.errors import UserError
from modelpack_reid.evaluation.suite import EvaluationSuite, select_evaluation_samples
from modelpack_reid.inference.model_card import ModelCard

logger = logging.getLogger(__name__)

_VALIDATION_REQUIREMENTS = {
    "reid": "Validation needs two identities that are not trained on, each with at least two different images.",
    "detection": "Validation needs frames with boxes.",
    "classification": "Validation needs images; each class should have at least two.",
}


class RunSuites(NamedTuple):
    """The evaluators of a run.

    Attributes:
        validation: Scores each epoch. It is empty if the run trains on all data.
        final: Scores the best weights on the test split, or on the validation split for a section without test data.
        validation_fingerprints: Identify the validation images, and the crops that are extracted from them.
    """

    validation: EvaluationSuite
    final: EvaluationSuite
    validation_fingerprints: frozenset[int]


def create_run_suites(samples: list[Sample], card: ModelCard, *, requires_validation: bool) -> RunSuites:
    """Create the suites for the model of `card` from `samples` of all splits, and log their sizes.

    Raises:
        UserError: If there is a validation split, or one is required, and it cannot score everything that is trained.
    """
    validation_samples = filter_by_split(samples, Split.VALIDATION)
    validation_sections = select_evaluation_samples(validation_samples, card)
    if requires_validation or validation_samples:
        for section in select_evaluation_samples(filter_by_split(samples, Split.TRAIN), card):
            if not _is_scorable(section, validation_sections.get(section, [])):
                raise UserError(f"{_VALIDATION_REQUIREMENTS[section]} Add data, or raise --validation-split.")

    validation_suite = EvaluationSuite().add_missing_evaluators(validation_sections, Split.VALIDATION.value)
    test_sections = select_evaluation_samples(filter_by_split(samples, Split.TEST), card)
    test_suite = EvaluationSuite().add_missing_evaluators(test_sections, Split.TEST.value)
    for evaluator in (*validation_suite.evaluators.values(), *test_suite.evaluators.values()):
        logger.info("%s: %s.", evaluator.split.capitalize(), evaluator)

    validation_crops = validation_sections.get("reid", [])
    return RunSuites(
        validation=validation_suite,
        final=EvaluationSuite({**validation_suite.evaluators, **test_suite.evaluators}),
        validation_fingerprints=frozenset(sample.fingerprint for sample in (*validation_samples, *validation_crops)),
    )


def _is_scorable(section: str, samples: list[Sample]) -> bool:
    if section == "reid":
        return len({crop.identity for crop in samples} - {None}) >= 2
    return bool(samples)
