"""Execution of one trial in a child process, so that a crash does not end the sweep."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import Any

from modelpack_reid.commands.sweep.results import SCORE_LABELS
from modelpack_reid.commands.train.run_directory import has_flags
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.io.writers import write_json
from modelpack_reid.training.history import HISTORY_FILE, compute_validation_score, read_rows

TRIAL_RESULT_FILE = "trial.json"
TRIAL_MODULE = "modelpack_reid.cli.trial"
MAX_NAME_LENGTH = 100
POLL_INTERVAL_SECONDS = 0.1


def format_trial_name(swept_values: Mapping[str, str]) -> str:
    """Return a trial's directory name. A name that is sanitised or truncated gets a hash suffix to stay unique."""
    name = ",".join(f"{flag_name}={value}" for flag_name, value in swept_values.items())
    safe_name = re.sub(r"[^\w=,.-]", "_", name, flags=re.ASCII)[:MAX_NAME_LENGTH]
    if safe_name == name:
        return name
    suffix = compute_hash(ascii(name).encode()) % 16**6
    return f"{safe_name}-{suffix:06x}"


def read_trial_result(trial_directory: Path) -> dict[str, Any] | None:
    """Return the content of trial.json, or None if the trial has not finished."""
    try:
        return dict(json.loads((trial_directory / TRIAL_RESULT_FILE).read_bytes()))
    except (FileNotFoundError, ValueError):
        return None


def run_trial(trial_directory: Path, arguments: Sequence[str], stop_event: Event) -> dict[str, Any]:
    """Train or resume a trial with the flags in `arguments`.

    Returns:
        The content of trial.json: the validation scores of the best epoch. If the trial fails, or `stop_event` stops
        it, a dictionary with only `error`.
    """
    start_time = time.monotonic()
    resume_arguments = ["--resume"] if has_flags(trial_directory) else []
    error = _run_trial_process([*arguments, *resume_arguments, f"--output={trial_directory}"], stop_event)
    if error is not None:
        return {"error": error}

    # Ties go to the later epoch, as they do when the run selects its weights.
    epoch_rows = read_rows(trial_directory / HISTORY_FILE)
    best_row = max(reversed(epoch_rows), key=lambda row: compute_validation_score(row) or 0)
    result = {
        "score": compute_validation_score(best_row),
        **{column: best_row[column] for column in SCORE_LABELS if column in best_row},
        "best_epoch": int(best_row["epoch"]),
        "seconds": round(time.monotonic() - start_time, 1),
    }
    write_json(trial_directory / TRIAL_RESULT_FILE, result)
    return result


def _run_trial_process(arguments: Sequence[str], stop_event: Event) -> str | None:
    """Run the trial program to its end. Return its error message, or None if it succeeded."""
    with subprocess.Popen(
        [sys.executable, "-m", TRIAL_MODULE, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TF_CONFIG": "{}"},  # A trial runs on this host only.
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        while process.poll() is None and not stop_event.is_set():
            stop_event.wait(POLL_INTERVAL_SECONDS)

        # The child saves and exits when its standard input closes, which also happens if this process is killed.
        process.stdin.close()
        message = process.stdout.read().decode(errors="replace").strip()

    if process.returncode == 0:
        return None
    return message or f"The process exited with status {process.returncode}, possibly because it ran out of memory."
