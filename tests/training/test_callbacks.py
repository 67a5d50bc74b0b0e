"""The checkpoint and history callbacks, and their time budget."""

import time
from types import SimpleNamespace

import pytest

from modelpack_reid.training.callbacks import checkpoint, history, time_budget
from modelpack_reid.training.state import TrainState
from tests.fixtures.training import build_constant_batch, create_scalar_training, read_history

STEPS_PER_EPOCH = 4
EPOCH_COUNT = 3


@pytest.fixture
def training(tmp_path):
    return create_scalar_training(tmp_path, STEPS_PER_EPOCH)


def run_epochs(training, callback):
    end_step = EPOCH_COUNT * STEPS_PER_EPOCH
    training.trainer.fit(build_constant_batch, TrainState("data"), end_step=end_step, callbacks=[callback])


def record_saved_steps(training):
    saved_steps = []
    checkpoints = SimpleNamespace(save_last=lambda state: saved_steps.append(state.step))
    run_epochs(training, checkpoint.CheckpointCallback(checkpoints, start_time=time.monotonic()))
    return saved_steps


def create_history_callback(training, run_directory):
    return history.HistoryCallback(
        run_directory, training.schedule, epoch_count=EPOCH_COUNT, steps_per_epoch=STEPS_PER_EPOCH
    )


def test_limiter_is_due_at_first_and_then_within_its_time_fraction(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(time_budget, "time", clock)
    limiter = time_budget.TimeBudgetLimiter()

    start_times = []
    while clock.now < 250:
        if limiter.is_due():
            start_times.append(clock.now)
            with limiter.measure_task():
                clock.now += 1
        clock.now += 7

    assert start_times == [100, 150, 200]


def test_checkpoint_callback_skips_short_epochs_but_saves_the_last(training, monkeypatch):
    monkeypatch.setattr(time_budget, "MAX_TIME_FRACTION", 1e-12)
    assert record_saved_steps(training) == [4, 12]


def test_checkpoint_callback_saves_within_an_epoch_after_the_maximum_interval(training, monkeypatch):
    monkeypatch.setattr(time_budget, "MAX_TIME_FRACTION", 1e-12)
    monkeypatch.setattr(checkpoint, "MAX_SAVE_INTERVAL_SECONDS", 0)
    assert record_saved_steps(training) == list(range(1, 13))


def test_history_callback_writes_every_step_of_a_short_run_and_the_epoch_means(training, tmp_path):
    run_epochs(training, create_history_callback(training, tmp_path))

    step_rows = read_history(tmp_path, "steps.csv")
    epoch_rows = read_history(tmp_path)
    assert [row["step"] for row in step_rows] == list(range(1, 13))
    assert [row["epoch"] for row in epoch_rows] == [1, 2, 3]
    assert epoch_rows[1]["loss"] == pytest.approx(sum(row["loss"] for row in step_rows[4:8]) / 4, rel=1e-5)
    assert step_rows[0]["learning_rate"] == pytest.approx(0.1)


def test_history_callback_averages_steps_up_to_each_epoch_end(training, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "TARGET_STEP_ROW_COUNT", 4)
    run_epochs(training, create_history_callback(training, tmp_path))

    assert [row["step"] for row in read_history(tmp_path, "steps.csv")] == [3, 4, 7, 8, 11, 12]
