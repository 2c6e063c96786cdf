"""The built-in passes may use what the API reference lists, and nothing else of the API."""

import ast
import inspect
import re
import sys
from pathlib import Path

import pytest

import tfgraft_api
import tfgraft_passes
from tests.api.test_reference import ENTRIES, names_in
from tfgraft_api import analysis, calls, ops

PACKAGES = {*sys.stdlib_module_names, "ml_dtypes", "networkx", "numpy", "tensorflow"}
PUBLIC_MEMBERS = {
    member.name for home, _, members in ENTRIES if "tfgraft_api" in home for member in members
}


def members_of(owner):
    own = re.findall(r"\bself\.(\w+)", inspect.getsource(owner))
    return {*vars(owner), *getattr(owner, "__annotations__", ()), *own}


EXPORTS = [getattr(module, name) for module in (tfgraft_api, analysis) for name in module.__all__]
CLASSES = [e for e in EXPORTS if inspect.isclass(e) and e.__module__.startswith("tfgraft_api")]
MEMBERS = set().union(*map(members_of, CLASSES))
MODULES = {"analysis": analysis, "calls": calls, "ops": ops}


def is_allowed(node):
    match node:
        case ast.ImportFrom(module="tfgraft_api", names=names):
            return all(alias.name in tfgraft_api.__all__ for alias in names)
        case ast.ImportFrom(module=module):
            return module.partition(".")[0] in {*PACKAGES, "tfgraft_passes"}
        case ast.Import(names=names):
            return all(alias.name.partition(".")[0] in PACKAGES for alias in names)
        case ast.Attribute(value=ast.Name(id="self" | "np")):
            return True
        case ast.Attribute(value=ast.Name(id=owner), attr=name) if owner in MODULES:
            return name in names_in(MODULES[owner].__name__)
        case ast.Attribute(attr=name):
            return name in PUBLIC_MEMBERS or name not in MEMBERS or name.endswith("__")
    return not (isinstance(node, ast.Name) and node.id in ("getattr", "vars", "__import__"))


def privileges(source):
    return [ast.unparse(node) for node in ast.walk(ast.parse(source)) if not is_allowed(node)]


def test_passes_use_only_what_the_reference_lists():
    paths = Path(tfgraft_passes.__file__).parent.rglob("*.py")
    assert [f"{path.name}: {use}" for path in paths for use in privileges(path.read_text())] == []


@pytest.mark.parametrize(
    "source",
    [
        "graph.library.journal",
        "graph.shapes",
        "node._inputs",
        "edit._ledger",
        "calls.pass_values",
        "getattr(graph, name)",
        "import tfgraft",
        "from tfgraft_api.rules.ledger import Ledger",
    ],
)
def test_anything_else_is_found(source):
    assert privileges(source)
