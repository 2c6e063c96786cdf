"""Every op name in the source, against TensorFlow's registry: a wrong one never matches."""

import ast
import importlib
import re
from pathlib import Path

import pytest
from tensorflow.core.framework.op_def_pb2 import OpList
from tensorflow.python.client import pywrap_tf_session

ROOT = Path(__file__).parents[3]
FILES = sorted(
    path for part in ("optimizer", "passes", "plugin_api") for path in (ROOT / part).rglob("*.py")
)
WORD = re.compile(r"_?[A-Z][a-z]\w*")
FRAGMENT = re.compile(r"(?<![\\\w])[A-Z][A-Za-z0-9]+")


@pytest.fixture(scope="module")
def registry():
    buffer = pywrap_tf_session.TF_GetAllOpList()
    return {op.name for op in OpList.FromString(pywrap_tf_session.TF_GetBuffer(buffer)).op}


def words(*nodes):
    strings = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    split = [string.split() for string in strings]
    return [
        word
        for each in split
        if all(word[0] in "_ABCDEFGHIJKLMNOPQRSTUVWXYZ" for word in each)
        for word in each
        if WORD.fullmatch(word)
    ]


def items(node):
    return getattr(node, "elts", None) or getattr(node, "keys", None) or [node]


def is_op(node):
    return getattr(node, "attr", getattr(node, "id", None)) == "op"


def wrong_names(tree, registry):
    """A name is an op's if it is used as one, or listed among others that are."""
    for node in ast.walk(tree):
        whole, listed = [], words(*items(node))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "op":
            whole = [node.attr] if WORD.fullmatch(node.attr) else []
        elif isinstance(node, ast.Subscript) and is_op(node.value):
            whole = words(*items(node.slice))
        elif isinstance(node, ast.Compare) and is_op(node.left):
            whole = words(*items(node.comparators[0]))
        elif isinstance(node, ast.Call):
            listed = words(*node.args)
            if getattr(node.func, "attr", None) in ("find", "count", "behind", "add", "redefine"):
                whole = listed
        yield from (name for name in whole if name not in registry)
        if 2 * len(registry.intersection(listed)) > len(listed):  # Some list parts of names.
            unknown = set(listed) - registry
            yield from (part for part in unknown if not any(part in op for op in registry))


def test_names_in_code(registry):
    found = {
        (path.name, name)
        for path in FILES
        for name in wrong_names(ast.parse(path.read_text()), registry)
    }
    assert found == set()


@pytest.mark.parametrize(
    "code",
    [
        "op.Missing(x)",
        'op["Add", "Missing"]',
        'node.op in ("Missing",)',
        'graph.find("Missing")',
        '{"Add", "Mul", "Missing"}',
        '"Add Mul Missing".split()',
    ],
)
def test_a_wrong_name_is_noticed(code, registry):
    assert set(wrong_names(ast.parse(code), registry)) == {"Missing"}


def wrong_fragments(pattern, registry):
    """The spelled-out parts of a pattern for ops that are in no op that it matches."""
    matched = " ".join(op for op in registry if pattern.search(op))
    fragments = set(FRAGMENT.findall(pattern.pattern))
    wrong = {each for each in fragments if each not in matched}
    return wrong if 2 * len(wrong) < len(fragments) else set()


def test_names_in_patterns(registry):
    assert wrong_fragments(re.compile("(Scalar|TensorName)Summary"), registry) == {"TensorName"}
    checked = 0
    for path in FILES:
        if "re.compile" in path.read_text():
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts[1:])
            for value in vars(importlib.import_module(name)).values():
                if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
                    assert not wrong_fragments(value, registry), name
                    checked += 1
    assert checked
