"""Tests of the lifetime and error handling of worker processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from modelpack_reid.data.parallel import map_in_chunks, map_in_processes
from modelpack_reid.errors import UserError
from modelpack_reid.signals import STOP_SIGNALS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Other platforms use threads.")

REPOSITORY_ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 60

UNGUARDED_SCRIPT = """
import os, signal
from modelpack_reid.data.parallel import map_in_chunks

print("started")
results = map_in_chunks(lambda item: os.getpid(), range(1000))
print(next(results) != os.getpid(), flush=True)
"""


def test_map_in_chunks_preserves_order():
    assert list(map_in_chunks(lambda item: 2 * item, range(1001))) == list(range(0, 2002, 2))


def test_map_in_processes_reports_a_killed_worker():
    def kill_worker_at_third_item(item):
        if item == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(UserError, match="was killed"), map_in_processes(kill_worker_at_third_item, range(4)) as results:
        list(results)


def test_map_in_processes_stops_its_workers_on_exit():
    with map_in_processes(lambda item: os.getpid(), range(100), worker_count=2) as results:
        worker_pids = {next(results), next(results)}

    assert len(worker_pids) == 2
    assert not any(Path(f"/proc/{pid}").exists() for pid in worker_pids)


def test_workers_do_not_react_to_stop_signals():
    def signal_worker(stop_signal):
        os.kill(os.getpid(), stop_signal)
        return stop_signal

    with map_in_processes(signal_worker, STOP_SIGNALS) as results:
        assert tuple(results) == STOP_SIGNALS


def test_map_in_processes_uses_threads_in_a_daemonic_process(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)

    with map_in_processes(lambda item: os.getpid(), range(4)) as results:
        assert set(results) == {os.getpid()}


@pytest.mark.parametrize(
    ("last_statement", "expected_status"),
    [("pass", 0), ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL)],
    ids=["exit", "kill"],
)
def test_unguarded_script_runs_once_and_its_workers_end_with_it(tmp_path, last_statement, expected_status):
    script_path = tmp_path / "script.py"
    script_path.write_text(UNGUARDED_SCRIPT + last_statement)

    # The workers inherit the output pipes, so this call returns only after all of them have ended.
    result = subprocess.run(
        [sys.executable, script_path],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)},
    )

    assert result.returncode == expected_status
    assert result.stdout.split() == ["started", "True"]
    assert result.stderr == ""
