"""Detection of common training problems from the rows of history.csv."""

from modelpack_reid.training.history import Rows, compute_validation_score

COLLAPSED_DISTANCE = 0.01
"""Embeddings count as collapsed if the distance between different identities is below this."""
MAX_VALIDATION_SCORE_DROP = 0.03
MAX_INPUT_WAIT_FRACTION = 0.1

COLLAPSE_MESSAGE = (
    "The embeddings have collapsed to a single point, so the triplet loss equals the margin. "
    "Lower --learning-rate, use --mining=semihard, or keep --weighted-identity above 0."
)


def diagnose_training(epoch_rows: Rows) -> dict[str, str]:
    """Return a message for each problem that the run has at its last epoch.

    The keys are "collapse", "overfitting" and "input_bound".
    """
    if not epoch_rows:
        return {}
    last_row = epoch_rows[-1]
    problems = {}

    if last_row.get("negative_distance", 1) < COLLAPSED_DISTANCE:
        problems["collapse"] = COLLAPSE_MESSAGE

    # A single low score may be noise, so the last two epochs must both be below the best.
    scores = [compute_validation_score(row) or 0 for row in epoch_rows]
    best_index = scores.index(max(scores))
    score_drop = scores[best_index] - max(scores[-2:])
    if score_drop > MAX_VALIDATION_SCORE_DROP and last_row["loss"] < epoch_rows[best_index]["loss"]:
        problems["overfitting"] = (
            f"The model is overfitting: since epoch {best_index + 1}, the validation score has fallen from "
            f"{scores[best_index]:.1%} to {scores[-1]:.1%} while the training loss has decreased. The best weights "
            "are kept. Add data, raise --RandomErasing or --ShiftScaleRotate, or lower --epochs."
        )

    if last_row.get("input_wait", 0) > MAX_INPUT_WAIT_FRACTION:
        problems["input_bound"] = (
            f"Training is input-bound: the device waits for batches {last_row['input_wait']:.0%} of the time. "
            "Raise --cache-mb, move the dataset to a faster disk, or use a machine with more cores."
        )
    return problems
