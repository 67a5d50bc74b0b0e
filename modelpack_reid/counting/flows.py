"""The movement of people between inputs, from their visits."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from statistics import median
from typing import Any, NamedTuple

from modelpack_reid.counting.camera import SECONDS_DECIMALS, InputClock
from modelpack_reid.counting.visit_log import VisitRecord


class _Transition(NamedTuple):
    """Two consecutive visits of one person in different inputs. `travel_seconds` is negative if they overlap."""

    person_id: int
    travel_seconds: float


def count_shared_people(records: Sequence[VisitRecord], person_ids: Sequence[int | None]) -> list[dict[str, Any]]:
    """Return, for each unordered pair of inputs, the number of people seen in both. This needs no clocks."""
    pair_counts = Counter[tuple[str, str]]()
    for person_records in _group_by_person(records, person_ids).values():
        input_names = sorted({record.input_name for record in person_records})
        pair_counts.update(combinations(input_names, 2))
    return [{"inputs": list(pair), "people": person_count} for pair, person_count in sorted(pair_counts.items())]


def compute_flows(
    records: Sequence[VisitRecord], person_ids: Sequence[int | None], clocks: Mapping[str, InputClock]
) -> list[dict[str, Any]]:
    """Return, for each ordered pair of inputs, the moves from one to the other, as the `flows` of summary.json.

    Args:
        records: The visits of all inputs.
        person_ids: Per record, its person, or None if that is unknown.
        clocks: By input name. Each must have a start time.
    """

    def get_unix_time(record: VisitRecord, timestamp: float) -> float:
        unix_time = clocks[record.input_name].convert_to_unix_time(timestamp)
        assert unix_time is not None
        return unix_time

    transitions_by_route: dict[tuple[str, str], list[_Transition]] = defaultdict(list)
    for person_id, person_records in _group_by_person(records, person_ids).items():
        person_records.sort(key=lambda record: (get_unix_time(record, record.start_time), record.input_name))
        for earlier, later in pairwise(person_records):
            if earlier.input_name != later.input_name:
                travel_seconds = get_unix_time(later, later.start_time) - get_unix_time(earlier, earlier.end_time)
                transition = _Transition(person_id, travel_seconds)
                transitions_by_route[earlier.input_name, later.input_name].append(transition)

    return [
        {
            "from": origin,
            "to": destination,
            "moves": len(transitions),
            "people": len({transition.person_id for transition in transitions}),
            "median_seconds": round(median(transition.travel_seconds for transition in transitions), SECONDS_DECIMALS),
        }
        for (origin, destination), transitions in sorted(transitions_by_route.items())
    ]


def _group_by_person(records: Sequence[VisitRecord], person_ids: Sequence[int | None]) -> dict[int, list[VisitRecord]]:
    records_by_person = defaultdict(list)
    for record, person_id in zip(records, person_ids, strict=True):
        if person_id is not None:
            records_by_person[person_id].append(record)
    return records_by_person
