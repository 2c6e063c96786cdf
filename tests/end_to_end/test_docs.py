"""Runs the manual's examples: each page's Python blocks, and its `tfgraft` commands on fixtures."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.host.commands import run, without_progress

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL = ("tensorflow_text", "tf2onnx", "onnxruntime")
"""A step that names one is left out where that is not installed. `.ci/run` installs them."""


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(script):
    """Without their redirections, and with a gate on speed that a busy machine passes too."""
    script = re.sub(r"--min-speedup \S+", "--min-speedup 0.01", re.sub(r" > \S+", "", script))
    lines = script.replace("\\\n", " ").splitlines()
    words = [
        shlex.split(line, comments=True)
        for line in lines
        if line.startswith(("tfgraft ", "python -m tf2onnx"))
    ]
    return [command[1:] for command in words]


def steps(page):
    """Python blocks as text, and commands as lists. One on a reader's own files is left out."""
    found = []
    for language, text in blocks(page):
        if language == "python":
            found.append(text)
        elif language == "sh":
            found += [
                c for c in commands(text) if any(w.startswith(("fixtures/", "build/")) for w in c)
            ]
    return found


def case(page):
    """A benchmark starts a dozen processes."""
    benchmarks = any(step[0] == "bench" or "tfgraft.bench(" in step for step in steps(page))
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] if benchmarks else [])


@pytest.mark.parametrize("page", [case(page) for page in PAGES if steps(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    for folder in "fixtures/models", "examples":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": page.stem}
    for step in steps(page):
        if any(name in str(step) and not find_spec(name) for name in OPTIONAL):
            continue
        if isinstance(step, str):
            exec(compile(step, str(page), "exec"), namespace)
        elif step[0] == "-m":
            subprocess.run([sys.executable, *step], check=True, capture_output=True)
        else:
            result = run(*step)
            is_a_difference = step[0] == "diff" and not without_progress(result.stderr)
            assert result.exit_code == 0 or is_a_difference, (step, result.output)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
    return anchor in (re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"(?<!\w)\[[^]]*\]\((?!https?:)([^)]+)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_changelog_begins_with_the_packages_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert re.search(r"^## (\d\S+)", prose(ROOT / "CHANGELOG.md"), re.M)[1] == project["version"]
