"""The program that `sweep` runs for each trial. It writes to standard output only the reason for a failure."""

import os
import signal
import sys
import threading

from modelpack_reid.cli.console import log_to_console
from modelpack_reid.commands import train
from modelpack_reid.commands.flags import parse_flags
from modelpack_reid.devices import declare_single_command_process
from modelpack_reid.errors import UserError

MAX_MESSAGE_LENGTH = 2000


def main() -> int:
    """Train with the flags in `sys.argv`, without the final evaluation and export, and return the exit status."""
    declare_single_command_process()
    threading.Thread(target=_terminate_when_stdin_closes, daemon=True).start()
    try:
        with log_to_console():
            train.run(parse_flags(train.SETTINGS, sys.argv[1:]), evaluate_and_export=False)
    except (Exception, KeyboardInterrupt) as error:
        message = str(error) if isinstance(error, UserError | OSError) else repr(error)
        print(message[:MAX_MESSAGE_LENGTH])
        return 1
    return 0


def _terminate_when_stdin_closes() -> None:
    """Standard input is a pipe from the sweep, so it closes when that process exits, however it does."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(main())
