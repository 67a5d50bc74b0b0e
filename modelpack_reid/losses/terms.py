"""The table of loss terms, and their weighted sum. It does not import Keras, so flags are validated without it."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from modelpack_reid.errors import UserError
from modelpack_reid.models.types import Tensor


@dataclass(frozen=True)
class LossTerm:
    """One term of the loss. Its row in `LOSS_TERMS` defines its `--weighted-NAME` flag and its log column.

    Attributes:
        name: The name in flags, `history.csv` and `steps.csv`.
        description: Completes the help text "Weight of ...".
        function: `module:function` of a function from `(outputs, batch, config)` to a scalar. It is imported on first
            use.
    """

    name: str
    description: str
    function: str


LOSS_TERMS = (
    LossTerm(
        name="triplet",
        description="the triplet loss on the embeddings",
        function="modelpack_reid.losses.triplet:compute_triplet_term",
    ),
    LossTerm(
        name="identity",
        description="the identity classification loss",
        function="modelpack_reid.losses.identity:compute_identity_term",
    ),
    LossTerm(
        name="localization",
        description="the box regression (GIoU) loss",
        function="modelpack_reid.losses.detection:compute_localization_term",
    ),
    LossTerm(
        name="classification",
        description="the object classification loss; 0 for a single-class problem",
        function="modelpack_reid.losses.classification:compute_classification_term",
    ),
    LossTerm(
        name="objectness",
        description="the objectness (object or background) loss",
        function="modelpack_reid.losses.detection:compute_objectness_term",
    ),
)


@dataclass(frozen=True)
class LossConfig:
    """Hyperparameters of the loss terms.

    Attributes:
        mining: The triplet mining strategy: "hard", "semihard" or "all".
        distance: The distance between embeddings: "cosine" or "euclidean".
        margin: The triplet margin, or "soft" for the softplus loss.
        identity_scale: The factor from cosine similarities to identity logits.
        identity_margin: The margin of `identity_loss`.
        label_smoothing: The fraction of the target probability that is distributed over all classes or identities.
        identity_loss: The margin function of the identity loss: "cosface" or "circle".
    """

    mining: str
    distance: str
    margin: float | str
    identity_scale: float
    identity_margin: float
    label_smoothing: float
    identity_loss: str = "cosface"


@dataclass(frozen=True)
class WeightedLoss:
    """The weighted sum of the enabled loss terms.

    Attributes:
        weights: The weight of each enabled term, by name.
        disabled_reasons: The reason why each other term is disabled.
    """

    weights: Mapping[str, float]
    disabled_reasons: Mapping[str, str]

    @classmethod
    def from_weights(cls, weights: Mapping[str, float], unavailable_reasons: Mapping[str, str]) -> Self:
        """Enable each term that has labels and a weight above 0.

        Args:
            weights: The requested weight of every term.
            unavailable_reasons: For each term that the data has no labels for, the reason.

        Raises:
            UserError: If no term is enabled.
        """
        enabled_weights = {}
        disabled_reasons = {}
        for term in LOSS_TERMS:
            if term.name in unavailable_reasons:
                disabled_reasons[term.name] = unavailable_reasons[term.name]
            elif weights[term.name]:
                enabled_weights[term.name] = weights[term.name]
            else:
                disabled_reasons[term.name] = f"--weighted-{term.name}=0"

        if not enabled_weights:
            flags = ", ".join(f"--weighted-{term.name}" for term in LOSS_TERMS if term.name not in unavailable_reasons)
            raise UserError(
                f"Every loss term that the data has labels for has a weight of 0. Set one above 0: {flags}."
            )
        return cls(enabled_weights, disabled_reasons)

    def __str__(self) -> str:
        formula = " + ".join(f"{weight:g} * {name}" for name, weight in self.weights.items())
        reason_lines = [f"  {name} is disabled: {reason}" for name, reason in self.disabled_reasons.items()]
        return "\n".join([f"loss = {formula}", *reason_lines])

    def __call__(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor], config: LossConfig
    ) -> dict[str, Tensor]:
        """Return the weighted sum as `loss`, and the unweighted value of each enabled term under its name."""
        term_values = {}
        for term in LOSS_TERMS:
            if term.name in self.weights:
                compute_term = pkgutil.resolve_name(term.function)
                term_values[term.name] = compute_term(outputs, batch, config)

        total = sum(self.weights[name] * value for name, value in term_values.items())
        return {"loss": total, **term_values}
