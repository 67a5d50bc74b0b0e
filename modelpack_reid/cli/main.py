"""The entry point of `modelpack-reid COMMAND`."""

import io
import sys
import warnings
from collections.abc import Sequence
from enum import IntEnum

from modelpack_reid import __version__
from modelpack_reid.cli.console import log_to_console, print_message
from modelpack_reid.cli.help import format_command_help, format_program_help
from modelpack_reid.cli.summaries import format_summary
from modelpack_reid.commands.flags import parse_flags
from modelpack_reid.commands.registry import COMMANDS
from modelpack_reid.devices import declare_single_command_process
from modelpack_reid.errors import UserError
from modelpack_reid.io.urls import redact_url
from modelpack_reid.signals import raise_on_stop_signals

HELP_FLAGS = {"-h", "--help", "--helpfull", "--helpshort"}


class ExitStatus(IntEnum):
    """The process's exit status."""

    SUCCESS = 0
    FAILURE = 1
    PARTIAL_RESULT = 3
    INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status.

    Args:
        arguments: The command name and its flags. None reads `sys.argv`, and declares that the process runs nothing
            else, so that unused GPUs can be hidden.
    """
    if arguments is None:
        declare_single_command_process()
        arguments = sys.argv[1:]
    command_name, *command_arguments = arguments or ["--help"]

    # Pillow warns of unusual metadata and large images; the readers report the cases that affect results.
    warnings.filterwarnings("ignore", module="PIL")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The output encoding may lack a file name's characters.

    try:
        with raise_on_stop_signals(), log_to_console():
            return _dispatch_command(command_name, command_arguments)
    except (UserError, OSError) as error:
        print_message(f"Error: {error}")
        return ExitStatus.FAILURE
    except ModuleNotFoundError as error:
        if not error.name or error.name.startswith("modelpack_reid"):
            raise
        print_message(f"Error: this command needs {error.name}, which is not installed. See BUILD.md.")
        return ExitStatus.FAILURE
    except KeyboardInterrupt as interruption:
        print_message(str(interruption) or "Stopped.")
        return ExitStatus.INTERRUPTED


def _dispatch_command(name: str, arguments: list[str]) -> ExitStatus:
    if name == "--version":
        print(__version__)
    elif name in HELP_FLAGS:
        print(format_program_help())
    elif name not in COMMANDS:
        raise UserError(f"There is no command {redact_url(name)!r}. Expected one of: {', '.join(COMMANDS)}.")
    elif HELP_FLAGS.intersection(arguments):
        print(format_command_help(name))
    else:
        return _run_command(name, arguments)
    return ExitStatus.SUCCESS


def _run_command(name: str, arguments: list[str]) -> ExitStatus:
    command = COMMANDS[name]
    result = command.run(parse_flags(command.SETTINGS, arguments))
    print(format_summary(name, result))

    if result.get("interrupted"):
        return ExitStatus.INTERRUPTED
    if result.get("partial"):
        return ExitStatus.PARTIAL_RESULT
    return ExitStatus.SUCCESS
