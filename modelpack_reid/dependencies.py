"""Lazy import of slow or optional dependencies, and suppression of their console output."""

import importlib
import importlib.util
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from modelpack_reid.errors import UserError

STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


def import_keras() -> None:
    """Import Keras with output suppressed: TensorFlow writes to standard error before it reads its log level."""
    if "keras" in sys.modules:
        return
    with suppress_output():
        importlib.import_module("keras")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)


def find_missing_modules(modules: Iterable[str]) -> list[str]:
    """Return the names in `modules` that are not installed, without importing any."""
    return [name for name in modules if importlib.util.find_spec(name) is None]


def require_extra(extra: str, modules: Iterable[str], purpose: str) -> None:
    """Raise `UserError` with the command that installs `extra` if any of `modules`, needed for `purpose`, is absent."""
    missing_modules = find_missing_modules(modules)
    if missing_modules:
        raise UserError(
            f"{purpose} needs the {extra} extra, and {missing_modules[0]} is not installed. "
            f'In a clone of the project, run: pip install ".[{extra}]"'
        )


@contextmanager
def suppress_output() -> Iterator[None]:
    """Discard the whole process's printed output, log records and warnings, including those of native code."""
    with ExitStack() as stack:
        null_device = stack.enter_context(open(os.devnull, "w"))  # noqa: PTH123
        for stream, descriptor in ((sys.stdout, STDOUT_DESCRIPTOR), (sys.stderr, STDERR_DESCRIPTOR)):
            stream.flush()
            saved_descriptor = os.dup(descriptor)
            stack.callback(os.close, saved_descriptor)
            stack.callback(os.dup2, saved_descriptor, descriptor)
            stack.callback(stream.flush)
            os.dup2(null_device.fileno(), descriptor)

        stack.enter_context(redirect_stdout(io.StringIO()))  # In a notebook, sys.stdout is not descriptor 1.
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield
