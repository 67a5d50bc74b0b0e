"""A bounded sample of the paths of visits, for the report's map."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from modelpack_reid.counting.geometry import Point
from modelpack_reid.counting.results import FrameResult

MAX_PATHS_PER_INPUT = 400


class PathReservoir:
    """A sink that keeps a uniform, reproducible sample of each input's paths, by reservoir sampling."""

    def __init__(self, max_count: int = MAX_PATHS_PER_INPUT) -> None:
        self._max_count = max_count
        self._paths_by_input: dict[str, list[Sequence[Point]]] = defaultdict(list)
        self._visit_counts = Counter[str]()
        self._random = random.Random(0)

    def write(self, result: FrameResult) -> None:
        """Sample from the paths of the visits that ended."""
        for visit in result.ended_visits:
            paths = self._paths_by_input[result.input_name]
            self._visit_counts[result.input_name] += 1
            if len(paths) < self._max_count:
                paths.append(visit.path)
                continue

            index = self._random.randrange(self._visit_counts[result.input_name])
            if index < self._max_count:
                paths[index] = visit.path

    def get_paths(self, input_name: str) -> list[Sequence[Point]]:
        """Return at most `max_count` paths of the input, in frame pixels."""
        return self._paths_by_input[input_name]
