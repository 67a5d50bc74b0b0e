"""Log messages, progress bars and help text on the console."""

import io
import logging
import os
import sys

from modelpack_reid.cli.console import log_to_console
from modelpack_reid.progress import track_progress

logger = logging.getLogger("modelpack_reid.example")


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_console_prints_log_records_only_within_its_context(capsys):
    with log_to_console():
        logger.debug("hidden")
        logger.info("100% read")
        logger.warning("skipped a file")
    logger.info("after the command")

    assert capsys.readouterr().err == "100% read\nWarning: skipped a file\n"


def test_terminal_shows_bar_for_outermost_task_only(monkeypatch):
    terminal = FakeTerminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")

    with log_to_console(), track_progress("Training", 10) as update:
        with track_progress("Validating", 5) as update_nested:
            update_nested(1)
        update(3, "loss 0.5")

    assert "Training" in terminal.getvalue()
    assert "loss 0.5" in terminal.getvalue()
    assert "Validating" not in terminal.getvalue()
    assert sys.stderr is terminal


def test_help_imports_no_framework(run_python):
    program = "import sys; from modelpack_reid.cli.main import main; main(['train', '--help']); print(*sys.modules)"

    words = run_python(program).split()

    assert "--Flip=0.5" in words
    assert not {"keras", "tensorflow", "albumentations"}.intersection(words)


def test_unencodable_name_is_escaped_in_output(reid_dataset, tmp_path, run_python):
    program = "import sys; from modelpack_reid.cli.main import main; sys.exit(main())"
    command = ("inspect", f"--dataset={reid_dataset}", f"--output={tmp_path / 'Zoë'}")

    assert r"Zo\xeb" in run_python(program, *command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
