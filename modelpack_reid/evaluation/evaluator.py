"""The interface of an evaluator, which computes one section of metrics.json, and its argument and result types."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from modelpack_reid.inference.model import Model

Metrics = dict[str, Any]
"""metrics.json, or one section of it."""


@dataclass(frozen=True)
class ScoringOptions:
    """Test-time options. An evaluator ignores those that do not apply to its task.

    Attributes:
        distance: The distance metric, or None for the model's own.
        use_flip_average: Whether to average each crop's output with that of its horizontal flip.
        use_reranking: Whether to apply k-reciprocal re-ranking.
    """

    distance: str | None = None
    use_flip_average: bool = False
    use_reranking: bool = False


DEFAULT_SCORING_OPTIONS = ScoringOptions()


@dataclass(frozen=True)
class CalibrationResult:
    """Metrics, and the F1-optimal thresholds on the same samples, keyed by their `ModelCard` field names."""

    metrics: Metrics
    thresholds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class SectionResult[Details]:
    """One section of metrics.json, and the per-sample results from which the report draws its figures."""

    metrics: Metrics
    details: Details


class Evaluator(Protocol):
    """Evaluates models on a fixed set of samples, which `str()` describes.

    The constructor raises `UserError` if the samples cannot be scored, so that a run fails before it trains.

    Attributes:
        split: The name of the samples' split.
        primary_metric: The key of the metric that selects the best checkpoint.
    """

    split: str
    primary_metric: str

    def calibrate(self, model: Model) -> CalibrationResult:
        """Compute the threshold-independent metrics, and select thresholds on these samples."""

    def evaluate(self, model: Model, options: ScoringOptions) -> SectionResult[Any]:
        """Compute all metrics, using the thresholds in the model's card."""
