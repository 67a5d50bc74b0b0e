"""Parsing of JSON, XML and MATLAB annotation files, with errors that name the file."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

from numpy.typing import NDArray

from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File

_STRUCTURE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, SyntaxError, RecursionError)


def read_json_files(tree: DatasetTree, names: Iterable[str], required_substrings: Sequence[str]) -> dict[str, Any]:
    """Return the parsed content, by name, of each file whose text contains all `required_substrings`.

    The substrings avoid parsing unrelated files. A description file is always parsed.
    """
    contents = {}
    for name in names:
        file = tree.get_file(name)
        text = file.read_text()
        if tree.description_name or all(substring in text for substring in required_substrings):
            try:
                contents[name] = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise UserError(f"{file} is not valid JSON: {error}.") from error
    return contents


def read_xml_texts(tree: DatasetTree, names: Iterable[str], tag_pattern: str) -> dict[str, str]:
    """Return the text, by name, of each file in which the regular expression `tag_pattern` occurs."""
    texts = {}
    for name in names:
        text = tree.get_file(name).read_text()
        if re.search(tag_pattern, text):
            texts[name] = text
    return texts


def parse_xml(text: str) -> ElementTree.Element:
    """Return the root element of an XML document.

    Raises:
        ValueError: If the document declares entities, whose expansion could exhaust memory.
        ElementTree.ParseError: If it is not well formed.
    """
    if "<!ENTITY" in text:
        raise ValueError("XML entity declarations are not supported")
    return ElementTree.fromstring(text.lstrip())


def read_matlab_variables(file: File, *variable_names: str) -> list[NDArray[Any]]:
    """Return arrays from a .mat file, in which re-identification benchmarks define their protocols."""
    from scipy.io import loadmat

    try:
        content = loadmat(io.BytesIO(file.read_bytes()), variable_names=variable_names)
        return [content[name] for name in variable_names]
    except Exception as error:  # SciPy raises many exception types for a corrupt file.
        raise UserError(
            f"{file} is not a MATLAB file with {', '.join(variable_names)} ({error}). Download it again."
        ) from error


@contextmanager
def convert_structure_errors(file: File, expected_structure: str) -> Iterator[None]:
    """Convert the exceptions from traversing the parsed content of `file` to a `UserError`."""
    try:
        yield
    except _STRUCTURE_ERRORS as error:
        raise UserError(f"{file}: {type(error).__name__}: {error}. Expected {expected_structure}.") from error
