"""Stop signals: Ctrl-C, SIGTERM, and SIGHUP from a closed terminal. All are handled alike."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

STOP_SIGNALS = tuple(
    signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
)
OUTPUT_DESCRIPTORS = (1, 2)


@contextmanager
def defer_stop_signals() -> Iterator[threading.Event]:
    """Yield an event that the first stop signal sets, so that work can be saved. A second raises KeyboardInterrupt."""
    stop_event = threading.Event()

    def request_stop(is_hangup: bool) -> None:
        # A closing terminal sends SIGHUP twice: from the shell and from the kernel.
        if stop_event.is_set() and not is_hangup:
            raise KeyboardInterrupt
        stop_event.set()

    with _handle_stop_signals(request_stop):
        yield stop_event


def raise_on_stop_signals() -> AbstractContextManager[None]:
    """Raise `KeyboardInterrupt` on any stop signal, so that temporary files and locks are cleaned up."""

    def raise_interrupt(is_hangup: bool) -> None:
        raise KeyboardInterrupt

    return _handle_stop_signals(raise_interrupt)


@contextmanager
def _handle_stop_signals(callback: Callable[[bool], None]) -> Iterator[None]:
    """Call `callback(is_hangup)` on each stop signal. Under `nohup`, SIGHUP stays ignored."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    terminal_descriptors = [descriptor for descriptor in OUTPUT_DESCRIPTORS if os.isatty(descriptor)]

    def handle_signal(signal_number: int, _frame: object) -> None:
        for descriptor in terminal_descriptors:
            if not os.isatty(descriptor):  # Writing to a closed terminal raises, which would abort the save.
                with open(os.devnull, "wb") as null_device:  # noqa: PTH123
                    os.dup2(null_device.fileno(), descriptor)
        callback(signal.Signals(signal_number).name == "SIGHUP")

    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in STOP_SIGNALS
        if signal_number.name != "SIGHUP" or signal.getsignal(signal_number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
