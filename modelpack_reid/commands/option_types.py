"""The option types that several commands share, and the factories of parameterised ones."""

import math
import numbers
import operator
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelpack_reid.commands.options import OptionType
from modelpack_reid.data.readers.patterns import NAME_PATTERN_SYNTAX, parse_name_pattern
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.preprocessing import Normalization, create_normalization, parse_normalization
from modelpack_reid.io.paths import expand_path
from modelpack_reid.vision.embeddings import DISTANCE_METRICS
from modelpack_reid.vision.types import Shape

MAX_MAGNITUDE = 2**63
"""The exclusive bound on the absolute value of a numeric option, so that it fits a signed 64-bit integer."""


def make_float_type(minimum: float, maximum: float = math.inf, exclusive: bool = False) -> OptionType:
    """Return the type of finite numbers from `minimum` to `maximum`; without either bound if `exclusive`."""

    def convert(value: Any) -> float:
        if isinstance(value, bool):
            raise TypeError
        number = float(value)
        _check_range(number, minimum, maximum)
        if exclusive and number in (minimum, maximum):
            raise ValueError
        return number

    return OptionType(f"a number {_describe_range(minimum, maximum, exclusive)}", convert, convert=convert)


def make_integer_type(minimum: float, maximum: float = math.inf) -> OptionType:
    """Return the type of integers from `minimum` to `maximum`, inclusive."""

    def convert(value: Any) -> int:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
        _check_range(number, minimum, maximum)
        return number

    def parse(text: str) -> int:
        return convert(int(text))

    return OptionType(f"an integer {_describe_range(minimum, maximum, exclusive=False)}", parse, convert=convert)


def make_integer_choice_type(*choices: int) -> OptionType:
    """Return the type of one of the integers in `choices`."""

    def convert_choice(value: Any) -> int:
        number = operator.index(value)
        if number not in choices:
            raise ValueError
        return number

    return OptionType(" or ".join(map(str, choices)), lambda text: convert_choice(int(text)), convert=convert_choice)


def make_choice_type(*names: str) -> OptionType:
    """Return the type of one of the lowercase `names`, given in any letter case."""

    def parse(text: str) -> str:
        if text.lower() not in names:
            raise ValueError
        return text.lower()

    *first_names, last_name = names
    return OptionType(f"{', '.join(first_names)} or {last_name}" if first_names else last_name, parse)


def allow_keyword(keyword: str, option_type: OptionType) -> OptionType:
    """Return `option_type` extended with the lowercase string `keyword`."""

    def parse(text: str) -> Any:
        return keyword if text.lower() == keyword else option_type.parse(text)

    return replace(option_type, expected=f"{option_type.expected}, or {keyword}", parse=parse)


def make_regex_type(expected: str, regex: str) -> OptionType:
    """Return the type of strings that match all of `regex`, described to users as `expected`."""

    def parse(text: str) -> str:
        if not re.fullmatch(regex, text):
            raise ValueError
        return text

    return OptionType(expected, parse)


def make_shape_type(minimum: int, maximum: int, multiple: int = 1) -> OptionType:
    """Return the type of `(height, width)`, each from `minimum` to `maximum` pixels and divisible by `multiple`."""

    def convert(value: Any) -> Shape:
        height, width = map(operator.index, value)
        if not all(minimum <= length <= maximum and length % multiple == 0 for length in (height, width)):
            raise ValueError
        return height, width

    def parse(text: str) -> Shape:
        return convert(map(int, text.lower().split("x")))

    def format_shape(shape: Shape) -> str:
        height, width = shape
        return f"{height}x{width}"

    expected = f"HEIGHTxWIDTH, each from {minimum} to {maximum}"
    if multiple > 1:
        expected += f" and a multiple of {multiple}"
    return OptionType(expected, parse, format_shape, convert)


def _check_range(number: float, minimum: float, maximum: float) -> None:
    if not (abs(number) < MAX_MAGNITUDE and minimum <= number <= maximum):  # NaN fails every comparison.
        raise ValueError


def _describe_range(minimum: float, maximum: float, exclusive: bool) -> str:
    if maximum == math.inf:
        return f"above {minimum:g}" if exclusive else f"of {minimum:g} or more"
    return f"above {minimum:g} and below {maximum:g}" if exclusive else f"from {minimum:.10g} to {maximum:.10g}"


def _parse_text(text: str) -> str:
    """Accept one non-empty line, which a flag file can store."""
    if not re.fullmatch(r"[^\x00\r\n]+", text):
        raise ValueError
    return text


def _convert_text(value: Any) -> str:
    """Accept a path, or an integer used as a name: a camera index or a numeric class name."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return str(value)
    return _parse_text(os.fspath(value))


def _convert_path(value: Any) -> Path:
    return expand_path(_convert_text(value))


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ValueError
    return text.lower() in ("true", "1")


def _convert_boolean(value: Any) -> bool:
    if value not in (False, True):
        raise ValueError
    return bool(value)


def _format_boolean(value: bool) -> str:
    return str(value).lower()


def _convert_name_pattern(value: Any) -> str:
    if not isinstance(value, re.Pattern) or value.flags != re.compile(value.pattern).flags:
        raise TypeError  # flags.txt stores only the pattern's text, so its flags must be inline, as in (?i).
    return _parse_name_pattern(value.pattern)


def _parse_name_pattern(text: str) -> str:
    return parse_name_pattern(_parse_text(text))


def _convert_normalization(value: Any) -> Normalization:
    if isinstance(value, Normalization):
        return value
    mean, std = value
    return create_normalization(mean, std)


def _convert_model(value: Any) -> Model | Path:
    return value if isinstance(value, Model) else _convert_path(value)


def _convert_detector(value: Any) -> Model | str:
    return value if isinstance(value, Model) else _convert_text(value)


TEXT = OptionType("a name or a path", _parse_text, convert=_convert_text)
CLASS_NAMES = replace(TEXT, expected="comma-separated class names")
ADDRESS = replace(TEXT, expected="a path, a glob, a camera index or a URL", accepts_urls=True)
PATH = OptionType("a path", _convert_path, convert=_convert_path)
MODEL = replace(PATH, convert=_convert_model)
DETECTOR = replace(TEXT, convert=_convert_detector)
BOOLEAN = OptionType("true or false", _parse_boolean, _format_boolean, _convert_boolean)
PROBABILITY = replace(make_float_type(0, 1), expected="a probability from 0 to 1")
DISTANCE = make_choice_type(*DISTANCE_METRICS)
DEVICE = make_regex_type("auto, cpu, gpu or gpu:N", r"auto|cpu|gpu(:\d{1,4})?")
PRECISION = make_choice_type("auto", "float32", "bfloat16", "float16")
NAME_PATTERN = OptionType(NAME_PATTERN_SYNTAX, _parse_name_pattern, convert=_convert_name_pattern)
NAME_PATTERN_HELP = "Reads labels from file names, or from relative paths if it contains a slash."
NORMALIZATION = OptionType(
    "imagenet, unit, none, or MEAN/STD such as 0.5,0.5,0.5/0.25,0.25,0.25",
    parse_normalization,
    convert=_convert_normalization,
)
