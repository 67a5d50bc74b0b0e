"""A seeded evolution strategy, which tunes the parameters of both this package and its peers."""

import math
import multiprocessing
import os
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

type Parameters = dict[str, float]
type Objective = Callable[[Parameters], float]

POPULATION_SIZE = 16
PARENT_COUNT = 4

MUTATION_STD = 0.3
"""In log space. It is multiplied by `FRACTION_STD_FACTOR` for fractions, which are searched in logit space."""

FRACTION_STD_FACTOR = 1.5

_worker_objective: Objective


class SearchResult(NamedTuple):
    """The best parameters that were evaluated, and their objective value."""

    parameters: Parameters
    score: float


class _Trial(NamedTuple):
    score: float
    point: np.ndarray


def search_parameters(
    objective: Objective, initial_parameters: Parameters, fraction_names: Collection[str], trial_count: int
) -> SearchResult:
    """Maximise `objective`. Each generation is sampled around the mean of the best `PARENT_COUNT` trials so far.

    Args:
        objective: Evaluated in forked worker processes, one per core.
        initial_parameters: The centre of the first generation. All values must be positive, and stay positive.
        fraction_names: The parameters that must also stay below 1.
        trial_count: The number of evaluations, rounded down to a multiple of `POPULATION_SIZE`.
    """
    is_fraction = np.array([name in fraction_names for name in initial_parameters])
    std_factors = np.where(is_fraction, FRACTION_STD_FACTOR, 1)

    def encode_value(name: str, value: float) -> float:
        return math.log(value / (1 - value) if name in fraction_names else value)

    def decode_point(point: np.ndarray) -> Parameters:
        values = np.where(is_fraction, 1 / (1 + np.exp(-point)), np.exp(point))
        return {name: float(f"{value:.3g}") for name, value in zip(initial_parameters, values, strict=True)}

    generator = np.random.default_rng(0)
    center = np.array([encode_value(name, value) for name, value in initial_parameters.items()])
    trials: list[_Trial] = []

    # Forked workers inherit the objective and its data without pickling.
    with multiprocessing.get_context("fork").Pool(os.cpu_count(), _set_worker_objective, (objective,)) as pool:
        for _ in range(trial_count // POPULATION_SIZE):
            points = center + generator.normal(0, MUTATION_STD, (POPULATION_SIZE, len(center))) * std_factors
            points[0] = center
            scores = pool.map(_evaluate_in_worker, map(decode_point, points), chunksize=1)

            trials += map(_Trial, scores, points)
            trials.sort(key=lambda trial: -trial.score)
            center = np.mean([trial.point for trial in trials[:PARENT_COUNT]], axis=0)

    best_trial = trials[0]
    return SearchResult(decode_point(best_trial.point), best_trial.score)


def _set_worker_objective(objective: Objective) -> None:
    global _worker_objective
    _worker_objective = objective


def _evaluate_in_worker(parameters: Parameters) -> float:
    return _worker_objective(parameters)
