"""Declaration of settings. One dataclass field gives a flag, its default, its help text and its validation."""

import difflib
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

from modelpack_reid.errors import UserError
from modelpack_reid.io.urls import redact_url


@dataclass(frozen=True)
class OptionType:
    """The values that an option accepts.

    Attributes:
        expected: A description of valid values, for help and error messages.
        parse: Converts flag text to a value. Raises `ValueError` if it is invalid.
        format: Converts a value to flag text.
        convert: Validates a Python value other than `str`, and returns what `parse` would for its text. Raises
            `ValueError` or `TypeError` if it is invalid. None if the option takes only text.
        accepts_urls: Whether the text may be a URL. Others are rejected early, because a URL may contain a password
            that a later message would repeat.
    """

    expected: str
    parse: Callable[[str], Any]
    format: Callable[[Any], str] = str
    convert: Callable[[Any], Any] | None = None
    accepts_urls: bool = False


@dataclass(frozen=True)
class Option:
    """One flag. `name` has hyphens and no leading dashes. The value of a repeatable option is a tuple."""

    name: str
    default: Any
    type: OptionType
    help: str
    group: str = ""
    repeatable: bool = False

    @property
    def expected(self) -> str:
        """A description of valid values, for help."""
        return f"{self.type.expected}; repeatable" if self.repeatable else self.type.expected

    def format_values(self, value: Any) -> list[str]:
        """Return the flag text of `value`: one string per occurrence of the flag, and none for None."""
        items = value if self.repeatable else [value]
        return [self.type.format(item) for item in items if item is not None]

    def parse(self, text: str) -> Any:
        """Parse the text of one occurrence of the flag. Raises `UserError` if it is invalid."""
        redacted_text = redact_url(text)
        if redacted_text != text and not self.type.accepts_urls:
            raise UserError(f"--{self.name}={redacted_text}: expected {self.type.expected}, and not a URL.")
        try:
            return self.type.parse(text.strip())
        except ValueError:
            raise UserError(f"--{self.name}={redacted_text}: expected {self.type.expected}.") from None

    def convert(self, value: object) -> Any:
        """Validate a keyword argument of the Python API, which is flag text or a typed value.

        For a repeatable option, a mapping gives one `(key, value)` item per entry, and a list or tuple gives one item
        per element, unless it is a single item made of numbers, such as a box.

        Raises:
            UserError: If the value is invalid.
        """
        if not self.repeatable:
            return self._convert_item(value)

        if isinstance(value, Mapping):
            return tuple(map(self._convert_item, value.items()))
        if not isinstance(value, list | tuple):
            return (self._convert_item(value),)

        is_numeric = bool(value) and all(isinstance(element, numbers.Real) for element in value)
        if is_numeric and not self._accepts_item(value[0]):
            return (self._convert_item(value),)
        return tuple(self._convert_item(element) for element in value if element is not None)

    def _accepts_item(self, item: object) -> bool:
        try:
            self._convert_item(item)
        except UserError:
            return False
        return True

    def _convert_item(self, item: object) -> Any:
        if isinstance(item, str):
            return self.parse(item)
        try:
            if self.type.convert is None:
                raise TypeError
            return self.type.convert(item)
        except (ValueError, TypeError, OverflowError):
            raise UserError(f"--{self.name}={redact_url(str(item))}: expected {self.type.expected}.") from None


def define_option(
    default: Any, option_type: OptionType, help: str, *, group: str = "", repeatable: bool = False
) -> Any:
    """Return a field for a `Settings` class. Its flag is the field's name with hyphens, so renaming it breaks users."""
    metadata = {"option": {"type": option_type, "help": help, "group": group, "repeatable": repeatable}}
    return field(default=default, metadata=metadata)


def define_option_table(options: Mapping[str, Option]) -> Any:
    """Return a field for a `Settings` class that maps each key of `options` to the value of that option."""

    def get_defaults() -> dict[str, Any]:
        return {key: option.default for key, option in options.items()}

    return field(default_factory=get_defaults, metadata={"table": options})


def describe_unknown_flag(name: str, known_names: Iterable[str]) -> str:
    """Return the error message for the flag `name`, suggesting the most similar of `known_names`."""
    names_by_lowercase = {known_name.lower(): known_name for known_name in known_names}
    matches = difflib.get_close_matches(name.lower(), names_by_lowercase, n=1)
    hint = f"Did you mean --{names_by_lowercase[matches[0]]}?" if matches else "--help lists the flags."
    return f"There is no flag --{redact_url(name)}. {hint}"


class _OptionBinding(NamedTuple):
    """Where an option's value is stored: a field and, for a table field, a key."""

    option: Option
    field_name: str
    table_key: str | None


@dataclass(frozen=True)
class Settings:
    """The base class of each command's settings. A subclass's docstring is the command's description in `--help`."""

    @classmethod
    def get_options(cls) -> dict[str, Option]:
        """Return the options by flag name, in declaration order."""
        return {binding.option.name: binding.option for binding in cls._iterate_bindings()}

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Create settings from parsed `values` by flag name. Other options keep their defaults."""
        arguments: dict[str, Any] = {}
        for option, field_name, table_key in cls._iterate_bindings():
            value = values.get(option.name, option.default)
            if table_key is None:
                arguments[field_name] = value
            else:
                arguments.setdefault(field_name, {})[table_key] = value
        return cls(**arguments)

    def get_values(self) -> dict[str, Any]:
        """Return each option's value by flag name; the inverse of `from_values`."""
        values = {}
        for option, field_name, table_key in self._iterate_bindings():
            value = getattr(self, field_name)
            values[option.name] = value if table_key is None else value[table_key]
        return values

    def format_flags(self) -> dict[str, list[str]]:
        """Return the `--name=value` arguments of each option that is not None, by flag name."""
        options = self.get_options()
        return {
            name: [f"--{name}={text}" for text in options[name].format_values(value)]
            for name, value in self.get_values().items()
            if value is not None
        }

    @classmethod
    def _iterate_bindings(cls) -> Iterator[_OptionBinding]:
        for settings_field in fields(cls):
            if "table" in settings_field.metadata:
                for table_key, option in settings_field.metadata["table"].items():
                    yield _OptionBinding(option, settings_field.name, table_key)
            else:
                flag_name = settings_field.name.replace("_", "-")
                option = Option(flag_name, settings_field.default, **settings_field.metadata["option"])
                yield _OptionBinding(option, settings_field.name, None)
