"""Conversion of command-line arguments and API keywords to validated values by flag name."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from modelpack_reid.commands.flag_files import find_flag_file, read_arguments
from modelpack_reid.commands.option_types import BOOLEAN, TEXT
from modelpack_reid.commands.options import Option, Settings, describe_unknown_flag
from modelpack_reid.errors import UserError
from modelpack_reid.io.urls import redact_url

FLAG_PREFIX = re.compile(r"--?[^-\d]")
FLAGFILE_OPTION = Option("flagfile", (), TEXT, "A file with one flag per line.", repeatable=True)


class _ArgumentGroup(NamedTuple):
    """Consecutive arguments from one flag file or, if `source` is None, from the command line."""

    source: Path | None
    arguments: list[str]


def parse_flags(settings_type: type[Settings], arguments: Sequence[str]) -> dict[str, Any]:
    """Parse command-line `arguments`, expanding each `--flagfile`.

    A later flag overrides an earlier one. A repeatable flag accumulates values within one flag file, or on the command
    line, and those replace the values from an earlier file.

    Returns:
        The values that were given, by flag name.

    Raises:
        UserError: For an unknown flag or an invalid value, with the file and line if it is from a flag file.
    """
    options = settings_type.get_options()
    values: dict[str, Any] = {}
    for group in _expand_flag_files(arguments, include_stack=()):
        try:
            values |= _parse_arguments(options, group.arguments)
        except UserError as error:
            if group.source is None:
                raise
            _raise_for_first_invalid_line(options, group.source, group.arguments)
            raise UserError(f"{group.source}: {error}") from error
    return values


def read_flag_file(settings_type: type[Settings], path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the values in the flag file `path` by flag name."""
    return parse_flags(settings_type, [f"--flagfile={os.fspath(path)}"])


def convert_keywords(settings_type: type[Settings], keywords: Mapping[str, object]) -> dict[str, Any]:
    """Validate the keyword arguments of an API function, which are flags with underscores for hyphens.

    Keywords override the values from `flagfile`. None or an empty list leaves an option unset.

    Returns:
        The values that were given, by flag name.

    Raises:
        UserError: For an unknown keyword or an invalid value.
    """
    values: dict[str, Any] = {}
    if keywords.get("flagfile") is not None:
        for path in FLAGFILE_OPTION.convert(keywords["flagfile"]):
            values |= read_flag_file(settings_type, path)

    options = settings_type.get_options()
    for keyword, value in keywords.items():
        name = keyword.replace("_", "-")
        is_unset = value is None or (isinstance(value, list | tuple | Mapping) and not value)
        if name == "flagfile" or is_unset:
            continue
        if name not in options:
            raise UserError(describe_unknown_flag(name, options))
        values[name] = options[name].convert(value)
    return values


def _expand_flag_files(arguments: Sequence[str], include_stack: tuple[Path, ...]) -> Iterator[_ArgumentGroup]:
    """Yield `arguments` in order, with each `--flagfile` replaced by the groups of its file."""
    source = include_stack[-1] if include_stack else None
    pending_arguments: list[str] = []
    remaining_arguments = iter(arguments)
    for argument in remaining_arguments:
        name, separator, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            pending_arguments.append(argument)
            continue

        yield _ArgumentGroup(source, pending_arguments)
        pending_arguments = []
        if not separator:
            value = next(remaining_arguments, "")
        path = find_flag_file(value, include_stack)
        yield from _expand_flag_files(list(read_arguments(path).values()), (*include_stack, path))
    yield _ArgumentGroup(source, pending_arguments)


def _raise_for_first_invalid_line(options: dict[str, Option], source: Path, arguments: list[str]) -> None:
    """Raise the error, with its line number in `source`, of the first of `arguments` that is invalid on its own."""
    for line_number, argument in read_arguments(source).items():
        if argument not in arguments:
            continue
        try:
            _parse_arguments(options, [argument])
        except UserError as error:
            raise UserError(f"{source}, line {line_number}: {error}") from error


def _parse_arguments(options: dict[str, Option], arguments: list[str]) -> dict[str, Any]:
    """Parse `arguments`, which contain no `--flagfile`, with absl."""
    flag_values = flags.FlagValues()
    for name, option in options.items():
        if option.type is BOOLEAN:
            flags.DEFINE_boolean(name, None, option.help, flag_values=flag_values)
        else:
            flags.DEFINE_multi_string(name, None, option.help, flag_values=flag_values)

    try:
        # Unknown flags are reported below, because absl's suggestions recurse once per character of the name.
        _, *unparsed_arguments = flag_values(["modelpack-reid", *arguments], known_only=True)
    except (flags.Error, ValueError) as error:
        raise UserError(f"{redact_url(str(error))}.") from None
    _reject_unparsed_arguments(options, unparsed_arguments)

    values = {}
    for name, option in options.items():
        flag = flag_values[name]
        if not flag.present:
            continue
        if option.type is BOOLEAN:
            values[name] = flag.value
        else:
            items = tuple(map(option.parse, flag.value or ()))
            values[name] = items if option.repeatable else items[-1]
    return values


def _reject_unparsed_arguments(options: dict[str, Option], arguments: list[str]) -> None:
    for argument in arguments:
        if FLAG_PREFIX.match(argument):
            name, _, _ = argument.lstrip("-").partition("=")
            raise UserError(describe_unknown_flag(name, options))
    if arguments:
        raise UserError(f"{redact_url(arguments[0])!r} is not a flag. Write each setting as --name=value.")
