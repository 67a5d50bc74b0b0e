"""Child processes with measured wall time and peak memory."""

import json
import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from resource import struct_rusage
from typing import Any

REPOSITORY_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class ProcessResult:
    """The standard output, wall time and peak resident memory of a process that succeeded."""

    stdout: str
    seconds: float
    peak_gb: float

    def parse_result(self) -> Any:
        """Return the JSON value on the last line of the output."""
        return json.loads(self.stdout.splitlines()[-1])


def get_peak_gb(usage: struct_rusage) -> float:
    """Return the peak resident memory in gigabytes. Linux reports it in kibibytes."""
    return usage.ru_maxrss * 1024 / 1e9


def run_process(*command: object) -> ProcessResult:
    """Run `command` in the repository root, and exit if it fails.

    A child's peak memory is at least that of its parent, so a benchmark that reports it must not load large data.
    """
    arguments = [str(argument) for argument in command]
    start_time = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, cwd=REPOSITORY_ROOT) as process:
        stdout = process.stdout.read()
        _, wait_status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time

    if wait_status:
        raise SystemExit(f"Exit status {os.waitstatus_to_exitcode(wait_status)} from: {shlex.join(arguments)}")
    return ProcessResult(stdout, seconds, get_peak_gb(usage))


def run_command(*arguments: object, python: str = sys.executable) -> ProcessResult:
    """Run `modelpack-reid` with `arguments`."""
    return run_process(python, "-m", "modelpack_reid", *arguments)


def run_function(
    module_name: str, function_name: str, *, python: str = sys.executable, **arguments: object
) -> ProcessResult:
    """Call a function in a new interpreter. `parse_result` of the result gives its return value.

    The `arguments` and the return value are passed as JSON, so a `Path` arrives as a string.
    """
    encoded_arguments = json.dumps(arguments, default=os.fspath)
    return run_process(python, "-m", "benchmarks.harness.worker", module_name, function_name, encoded_arguments)
