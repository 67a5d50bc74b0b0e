"""Progress reporting through callbacks and log records."""

from types import SimpleNamespace

import pytest

from modelpack_reid import progress
from modelpack_reid.progress import Progress, track_progress, use_progress_callback


def test_callback_receives_start_updates_and_end_of_nested_tasks():
    reports = []

    with use_progress_callback(reports.append), track_progress("Training", 2) as update:
        update(1, "loss 0.5")
        with pytest.raises(ValueError), track_progress("Validating", None):
            raise ValueError

    assert reports == [
        Progress("Training", 0, 2),
        Progress("Training", 1, 2, "loss 0.5"),
        Progress("Validating", 0, None, depth=1),
        Progress("Validating", 0, None, depth=1, is_finished=True),
        Progress("Training", 1, 2, "loss 0.5", is_finished=True),
    ]


def test_progress_is_logged_periodically_with_remaining_time(monkeypatch, caplog):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))

    with track_progress("Training", 110) as update:
        for step in (101, 102, 103):  # A resumed task, at 10 seconds per step.
            clock.seconds += 10
            update(step, "loss 0.5")

    assert caplog.messages == ["Training 102/110, 0:01:20 left  loss 0.5"]
