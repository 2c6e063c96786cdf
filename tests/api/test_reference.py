"""The API reference is current, and covers all that is exported."""

import re
from importlib import import_module
from inspect import ismodule

import pytest

from tools.write_api_reference import PAGE, SECTIONS, entries, render

ENTRIES = [
    (section["module"], *entry) for section in SECTIONS.values() for entry in entries(section)
]


def names_in(module):
    return {owner.name for home, owner, _ in ENTRIES if home == module}


def test_the_page_is_current():
    assert PAGE.read_text() == render(), "run tools/write_api_reference.py"


@pytest.mark.parametrize(
    "name", ["tfgraft", "tfgraft.testing", "tfgraft_api", "tfgraft_api.analysis"]
)
def test_it_lists_just_what_is_exported(name):
    module = import_module(name)
    assert names_in(name) == {
        each for each in module.__all__ if not ismodule(getattr(module, each))
    }


def test_every_public_name_has_a_docstring():
    """A member may be described in its class's docstring instead, in a code span."""
    bare = [owner.name for _, owner, _ in ENTRIES if not owner.text]
    for _, owner, members in ENTRIES:
        described = re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", owner.text)))
        bare += [f"{owner.name}.{m.name}" for m in members if not (m.text or m.name in described)]
    assert bare == []
