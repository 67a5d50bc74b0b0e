"""Absent, reordered and corrupt container timestamps become a strictly increasing clock."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelpack_reid.video.timestamps import MAX_REORDER_DEPTH, FrameClock, repair_timestamps

PERIOD = 0.1
REORDER_DEPTHS = [0, MAX_REORDER_DEPTH]
MILLISECOND_TIMESTAMPS = st.integers(-(10**7), 10**7).map(lambda milliseconds: milliseconds / 1000)


def compute_frame_times(timestamps, reorder_depth):
    """Repair `timestamps`, check that the frames keep their order, and return the clock's time for each."""
    frames = [(timestamp, index) for index, timestamp in enumerate(timestamps)]
    repaired_frames = list(repair_timestamps(frames, PERIOD, reorder_depth))
    assert [index for _, index in repaired_frames] == list(range(len(timestamps)))

    clock = FrameClock(PERIOD)
    return [clock.advance(timestamp) for timestamp, _ in repaired_frames]


@pytest.mark.parametrize("reorder_depth", REORDER_DEPTHS)
@pytest.mark.parametrize(
    ("timestamps", "expected_times"),
    [
        pytest.param([7.0, 7.1, None, None, 7.4], [0, 0.1, 0.2, 0.3, 0.4], id="absent"),
        pytest.param([0.0, 0.0, 0.0], [0, 0.1, 0.2], id="constant"),
        pytest.param([0.0, 0.1, 9000.0, 0.3, 0.4], [0, 0.1, 0.2, 0.3, 0.4], id="outlier"),
        pytest.param([50.0, 50.1, -9000.0, 50.3], [0, 0.1, 0.2, 0.3], id="negative outlier"),
        pytest.param([0.0, 0.1, 60.2, 60.3], [0, 0.1, 60.2, 60.3], id="gap"),
        pytest.param([*np.arange(50, 90) / 10, 0.0, 0.1], np.arange(42) / 10, id="reset"),
    ],
)
def test_clock_converts_irregular_timestamps(timestamps, expected_times, reorder_depth):
    assert compute_frame_times(timestamps, reorder_depth) == pytest.approx(expected_times)


def test_repair_sorts_timestamps_in_decode_order():
    times = compute_frame_times([0.1, 0.4, 0.3, 0.5, 0.2, 0.6], MAX_REORDER_DEPTH)

    assert times == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0.5])


@given(st.lists(st.none() | MILLISECOND_TIMESTAMPS), st.sampled_from(REORDER_DEPTHS))
def test_clock_starts_at_zero_and_increases_for_any_timestamps(timestamps, reorder_depth):
    times = compute_frame_times(timestamps, reorder_depth)

    assert times[:1] in ([], [0])
    assert (np.diff(times) > 0).all()
