"""Generates docs/flags.md. After changing a flag, run: python docs/flag_reference.py > docs/flags.md"""

from modelpack_reid.commands.options import Option
from modelpack_reid.commands.registry import COMMANDS

INTRODUCTION = """# Flags

Write each flag as `--name=value`, and a Boolean one as `--name` or `--noname`. `--flagfile=FILE` reads one flag per
line, and a later flag overrides an earlier one. A flag with no default is optional, required by its command, or
[derived from the data](training.md#defaults). `docs/flag_reference.py` generates this page from the code."""


def format_row(option: Option) -> str:
    """Return the Markdown table row of `option`."""
    default = " ".join(f"`{value}`" for value in option.format_values(option.default))
    return f"| `--{option.name}` | {default} | {option.expected} | {option.help} |"


def main() -> None:
    """Print one table per command, leaving out the flags that a command inherits unchanged from `train`."""
    print(INTRODUCTION)
    train_settings = COMMANDS["train"].SETTINGS
    for name, command in COMMANDS.items():
        description = command.SETTINGS.__doc__
        inherited_options = {}
        if name != "train" and issubclass(command.SETTINGS, train_settings):
            description += " It also takes the flags of [train](#train)."
            inherited_options = train_settings.get_options()

        print(f"\n## {name}\n\n{description}\n")
        print("| flag | default | values | description |\n|---|---|---|---|")
        for option in command.SETTINGS.get_options().values():
            if option != inherited_options.get(option.name):
                print(format_row(option))


if __name__ == "__main__":
    main()
