"""Handling of SIGINT, SIGTERM and SIGHUP."""

import signal
import time

import pytest

from modelpack_reid.cli.main import main
from modelpack_reid.commands import inspect
from modelpack_reid.signals import STOP_SIGNALS, defer_stop_signals


@pytest.fixture(autouse=True)
def reset_hangup_handler():
    """The tests may themselves run under nohup."""
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, previous_handler)


@pytest.mark.parametrize("signal_number", STOP_SIGNALS)
def test_first_stop_signal_is_deferred_and_second_interrupts(signal_number):
    with defer_stop_signals() as stop_event:
        signal.raise_signal(signal_number)
        signal.raise_signal(signal.SIGHUP)
        assert stop_event.is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)

    assert signal.getsignal(signal.SIGHUP) == signal.SIG_DFL


def test_sighup_stays_ignored_under_nohup():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with defer_stop_signals() as stop_event:
        signal.raise_signal(signal.SIGHUP)

    assert not stop_event.is_set()


@pytest.mark.parametrize("signal_number", STOP_SIGNALS)
def test_command_exits_with_130_on_stop_signal(monkeypatch, signal_number):
    def run_until_signal(values):
        signal.raise_signal(signal_number)
        time.sleep(5)

    monkeypatch.setattr(inspect, "run", run_until_signal)

    assert main(["inspect"]) == 130
