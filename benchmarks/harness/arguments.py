"""Command-line parsing for the benchmarks."""

import argparse
import sys
from pathlib import Path


def create_parser(module_name: str, description: str | None) -> argparse.ArgumentParser:
    """Return a parser whose usage line shows the command of the benchmark in `module_name`."""
    command = module_name.replace(".", " ").replace("_", "-")
    return argparse.ArgumentParser(
        prog=f"python -m {command}", description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def add_path_argument(parser: argparse.ArgumentParser, name: str, help: str, *, is_optional: bool = False) -> None:
    """Add a positional path. It is made absolute, because child processes run in the repository root."""
    parser.add_argument(name, type=parse_absolute_path, nargs="?" if is_optional else None, help=help)


def add_peer_python_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--peer-python`, the interpreter that runs the peer."""
    parser.add_argument(
        "--peer-python", default=sys.executable, help="the Python of an environment with benchmarks/requirements.txt"
    )


def parse_absolute_path(text: str) -> Path:
    """Return `text` as an absolute path."""
    return Path(text).absolute()
