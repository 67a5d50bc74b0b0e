"""The debouncing of line crossings."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelpack_reid.counting.crossings import CrossingState
from modelpack_reid.counting.geometry import Line

DOOR = Line("door", (100, 200), (100, 0))
BOX_HEIGHT = 100
X_BY_SYMBOL = {"A": 60, "B": 140, "a": 97, "b": 103}
"""Uppercase positions are outside the dead band of `DOOR`, and lowercase ones inside it. B is the "in" side."""


def collect_crossings(line, points):
    """Return the direction and the point index of each crossing of a track through `points`."""
    state = CrossingState(line)
    crossings = [state.update(index, index / 10, point, BOX_HEIGHT) for index, point in enumerate(points)]
    crossings.append(state.finish())
    return [("in" if crossing.is_inward else "out", crossing.frame_number) for crossing in crossings if crossing]


@pytest.mark.parametrize(
    ("symbols", "expected_crossings"),
    [
        ("AAABAAA", []),
        ("AAABABABBB", [("in", 7)]),
        ("AAABBBAAA", [("in", 3), ("out", 6)]),
        ("AAabbbbbbabbbbaAA", []),
        ("AAabbbBBB", [("in", 3)]),
        ("AB", [("in", 1)]),
        ("aBBB", []),
    ],
)
def test_crossing_requires_a_sustained_change_of_side(symbols, expected_crossings):
    points = [(X_BY_SYMBOL[symbol], 100) for symbol in symbols]

    assert collect_crossings(DOOR, points) == expected_crossings


@pytest.mark.parametrize(
    ("symbols", "expected_directions"), [("AAA|BBB", []), ("AAA|BAAA", ["out"]), ("AAB|BBB", ["in"])]
)
def test_change_of_side_during_a_gap_is_not_a_crossing(symbols, expected_directions):
    """The bar marks the gap."""
    gap_index = symbols.index("|")
    state = CrossingState(DOOR)

    crossings = [
        state.update(index, index / 10, (X_BY_SYMBOL[symbol], 100), BOX_HEIGHT, is_after_gap=index == gap_index)
        for index, symbol in enumerate(symbols.replace("|", ""))
    ]

    assert ["in" if crossing.is_inward else "out" for crossing in crossings if crossing] == expected_directions


def test_path_around_the_end_of_a_line_is_not_a_crossing():
    path_around = [(60, 100), (60, 250), (140, 250), *[(140, 100)] * 3]
    path_back_through = [(60, 100)] * 3

    assert collect_crossings(DOOR, path_around) == []
    assert collect_crossings(DOOR, path_around + path_back_through) == [("out", 6)]


@given(st.lists(st.tuples(st.integers(0, 99) | st.integers(101, 200), st.integers(1, 199)), min_size=1))
def test_directions_alternate_and_swap_when_the_line_is_reversed(points):
    reversed_door = Line("door", DOOR.end, DOOR.start)

    directions = [direction for direction, _ in collect_crossings(DOOR, points)]
    reversed_directions = [direction for direction, _ in collect_crossings(reversed_door, points)]

    opposite = {"in": "out", "out": "in"}
    assert reversed_directions == [opposite[direction] for direction in directions]
    assert directions[1:] == [opposite[direction] for direction in directions[:-1]]
