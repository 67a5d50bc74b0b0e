"""An overloaded live stream loses frames evenly."""

import pytest

from modelpack_reid.video.backlog import FrameBacklog
from modelpack_reid.video.coverage import Coverage
from modelpack_reid.video.frame import Frame

FRAME_RATE = 24
DURATION_SECONDS = 300


@pytest.mark.parametrize(("consumed_frame_rate", "has_gaps"), [(8, False), (1, True)])
def test_full_backlog_drops_frames_evenly(consumed_frame_rate, has_gaps):
    backlog = FrameBacklog()
    coverage = Coverage("gate", start_time=0, fps=10, get_interval_index=int)

    for index in range(FRAME_RATE * DURATION_SECONDS):
        backlog.append(Frame(index + 1, index / FRAME_RATE, decode=None, period=1 / FRAME_RATE))
        if index % (FRAME_RATE // consumed_frame_rate) == 0:
            last_frame = backlog.pop_oldest()
            coverage.add_frame(last_frame, is_analyzed=True)

    assert coverage.total_counts["frames"] + coverage.total_counts["dropped_frames"] == last_frame.number
    assert bool(coverage.gaps) == has_gaps
    assert len(backlog) <= 60
