"""The text of `--help`."""

from itertools import groupby

from modelpack_reid.commands.registry import COMMANDS


def format_program_help() -> str:
    """Return the usage line and the list of commands."""
    lines = ["modelpack-reid COMMAND [--help] [--flagfile=FILE] [--name=value ...]", ""]
    lines += [f"  {name:12}{command.SETTINGS.__doc__}" for name, command in COMMANDS.items()]
    return "\n".join(lines)


def format_command_help(name: str) -> str:
    """Return the description of the command `name` and its flags by group, with their defaults and valid values."""
    settings_type = COMMANDS[name].SETTINGS
    lines = [f"modelpack-reid {name} [--flagfile=FILE] [--name=value ...]", "", str(settings_type.__doc__)]

    ungrouped_first = sorted(settings_type.get_options().values(), key=lambda option: bool(option.group))
    for group, options in groupby(ungrouped_first, key=lambda option: option.group):
        lines.append("")
        if group:
            lines.append(f"{group}:")
        for option in options:
            defaults = "".join(f"={text}" for text in option.format_values(option.default))
            lines.append(f"  --{option.name}{defaults}  ({option.expected})")
            lines.append(f"      {option.help}")
    return "\n".join(lines)
