"""The plugin manual names all that `tfgraft_api` exports."""

import re
from pathlib import Path

import tfgraft_api

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ("plugins.md", "graph-api.md", "ranges.md", "shapes.md", "vendors.md")


def documented_names():
    """The words in the pages' code spans, without those that only name an argument."""
    text = "".join((DOCS / page).read_text() for page in PAGES)
    prose = re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)
    spans = (re.sub(r"\([^()]*\)|\w+=\S*", "", code) for code in re.findall(r"`([^`]+)`", prose))
    return {word for code in spans for word in re.findall(r"\w+", code)}


def test_every_exported_name_is_documented():
    assert {*tfgraft_api.__all__, *tfgraft_api.analysis.__all__} - documented_names() == set()
