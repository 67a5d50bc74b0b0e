"""The flag reference, command lines, links and module paths in the docs."""

import os
import re
import shlex
from pathlib import Path

import pytest

from modelpack_reid.commands.flags import parse_flags
from modelpack_reid.commands.registry import COMMANDS

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
RECIPES = sorted(REPOSITORY_ROOT.glob("flags/*.flags"))

COMMAND_LINE = re.compile(r"^[# ]*(?:\w+=\S+ )*(?:modelpack-reid |python (?=train\.py))(.*)", re.MULTILINE)
CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?P<target>[^:#)]*)#?(?P<anchor>[\w-]*)\)")
SOURCE_PATH = re.compile(r"`((?:\w+/)+\w*(?:\.py)?|\w+\.py)`")


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_flag_reference_is_up_to_date(run_python):
    program = (REPOSITORY_ROOT / "docs/flag_reference.py").read_text()
    environment = os.environ | {"PYTHONPATH": ""}  # Without the test backbone.

    assert run_python(program, env=environment) == (REPOSITORY_ROOT / "docs/flags.md").read_text()


def test_documented_commands_have_valid_flags(monkeypatch):
    monkeypatch.chdir(REPOSITORY_ROOT)
    lines = [line for path in PAGES + RECIPES for line in COMMAND_LINE.findall(path.read_text().replace("\\\n", " "))]
    documented_commands = set()

    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        command_name = program.removesuffix(".py")
        settings_type = COMMANDS[command_name].SETTINGS
        settings_type.from_values(parse_flags(settings_type, arguments))
        documented_commands.add(command_name)

    assert documented_commands == COMMANDS.keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in RELATIVE_LINK.finditer(CODE_BLOCK.sub("", page.read_text())):
        target = page.parent / link["target"] if link["target"] else page

        assert target.exists(), link[0]
        if link["anchor"]:
            assert link["anchor"] in list_anchors(target), link[0]


def test_architecture_page_names_existing_modules():
    paths = SOURCE_PATH.findall((REPOSITORY_ROOT / "docs/architecture.md").read_text())
    roots = (REPOSITORY_ROOT, REPOSITORY_ROOT / "modelpack_reid")

    assert paths
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
