"""Selection of the enabled loss terms, and of the resulting task, from the labels and the term weights."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from modelpack_reid.data.datasets import select_frames
from modelpack_reid.data.samples import Sample
from modelpack_reid.data.tasks import resolve_task
from modelpack_reid.errors import UserError
from modelpack_reid.losses.terms import WeightedLoss

logger = logging.getLogger(__name__)

EMBEDDING_TASKS = ("reid", "joint")
DETECTION_TASKS = ("detect", "joint")
REID_TERMS = frozenset({"triplet", "identity"})
BOX_TERMS = frozenset({"localization", "objectness"})


class TaskSelection(NamedTuple):
    """A task (reid, detect, joint or classify) and its loss."""

    task: str
    loss: WeightedLoss


def select_task_and_loss(
    samples: list[Sample], classes: Sequence[str], *, requested_task: str, term_weights: Mapping[str, float]
) -> TaskSelection:
    """Enable each loss term that has labels and a positive weight, and log the result.

    A head without an enabled term is not built, so a joint task may be reduced to detection or re-ID.

    Args:
        samples: The training split.
        classes: The class names in `samples`.
        requested_task: A task, or "auto" to infer it from the labels.
        term_weights: The weight of each loss term, by name.

    Raises:
        UserError: If the labels do not support the task, or no term is enabled.
    """
    task = resolve_task(samples, requested_task)
    if task == "classify" and len(classes) < 2:
        raise UserError(f"A classifier needs two or more classes, but the data has only one: {classes[0]}.")

    unavailable_reasons = _find_unavailable_terms(samples, classes, task, is_task_inferred=requested_task == "auto")
    loss = WeightedLoss.from_weights(term_weights, unavailable_reasons)
    logger.info("%s", loss)

    enabled_terms = set(loss.weights)
    if task == "joint" and enabled_terms.isdisjoint(REID_TERMS):
        task = "detect"
    elif task == "joint" and enabled_terms <= REID_TERMS:
        task = "reid"

    if task in DETECTION_TASKS and not enabled_terms.issuperset(BOX_TERMS):
        logger.warning("Without both the localization and the objectness term, the model will not learn to detect.")
    return TaskSelection(task, loss)


def _find_unavailable_terms(
    samples: list[Sample], classes: Sequence[str], task: str, *, is_task_inferred: bool
) -> dict[str, str]:
    """Return the reason for each loss term that `task` or the labels rule out."""
    task_flag = f"--task={task}"
    reasons: dict[str, str] = {}

    if task not in EMBEDDING_TASKS:
        reasons |= dict.fromkeys(REID_TERMS, "the data has no identities" if is_task_inferred else task_flag)
    if task not in DETECTION_TASKS:
        reasons |= dict.fromkeys(BOX_TERMS, task_flag if select_frames(samples) else "crops have no boxes")

    if task == "reid":
        reasons["classification"] = "it applies to object classes; --weighted-identity classifies identities"
    elif len(classes) < 2:
        reasons["classification"] = "there is only one class"
    return reasons
