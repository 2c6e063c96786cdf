"""What must hold of a graph before TensorFlow sees it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft_api import ops
from tfgraft_api.graph.attributes import Attributes
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.signature import Port, input_ports

if TYPE_CHECKING:
    from tfgraft_api.graph.function import Function


_DEVICE_PART = re.compile(
    r"/(job:[A-Za-z][A-Za-z0-9_]*|(replica|task):[0-9]+|(cpu|gpu|CPU|GPU):([0-9]+|\*)"
    r"|device:[A-Za-z][A-Za-z0-9_]*(:([0-9]+|\*))?)"
)


def is_device_name(name: object) -> bool:
    """Whether both of TensorFlow's parsers take it: the one in C++, and the one in Python."""
    if not isinstance(name, str) or _DEVICE_PART.sub("", name) not in ("", "/"):
        return False
    try:
        tf.DeviceSpec.from_string(name)
    except ValueError:
        return False
    return True


class _Expected(NamedTuple):
    """What follows from an op and its attributes alone, and is worked out once for all nodes."""

    problem: str | None
    undeclared: list[str]
    ports: tuple[Port, ...] | None


def problem(node: Node) -> str | None:
    """A clause such as 'the node "y" ...', or None if the node is well formed."""
    attrs = node.attrs
    found, undeclared, ports = attrs.derived("expected", lambda: _expected(attrs))
    if not found and undeclared:
        found = _unknown_attribute(node, undeclared)
    found = found or _edge_problem(node) or _type_problem(node, ports)
    if not found and node.op not in ops.PURE:
        found = _call_problem(node)
    return found and f'the {node.op} node "{node.name}" {found}'


def _expected(attrs: Attributes) -> _Expected:
    found = _attribute_problem(attrs)
    return _Expected(found, _undeclared(attrs), None if found else input_ports(attrs))


def _edge_problem(node: Node) -> str | None:
    for source in node.producers:
        if source.is_removed or source.graph is not node.graph:
            return f'takes an input from "{source.name}", which is not in its graph'
    return None


def _attribute_problem(attrs: Attributes) -> str | None:
    op_def = ops.definition(attrs.op)
    for attr in op_def.attr if op_def and attrs.op != "Const" else ():
        if attr.name not in attrs:
            return f"lacks its attribute {attr.name!r}"
        if not _is_allowed(attr, AttrValue.FromString(attrs.encoded[attr.name])):
            return f"has {attr.name}={attrs[attr.name]!r}, which the op does not allow"
    return None


def _unknown_attribute(node: Node, undeclared: list[str]) -> str | None:
    """One that the model came with is no fault: a newer TensorFlow may have written it."""
    for name in undeclared:
        if (node.op, name) not in node.graph.library.compatibility.used:
            return f"has the attribute {name!r}, which the op lacks"
    return None


def _undeclared(attrs: Attributes) -> list[str]:
    if (op_def := ops.definition(attrs.op)) is None:
        return []
    declared = {attr.name for attr in op_def.attr}
    return [name for name, _ in attrs.written if name not in declared and name[0] != "_"]


def _is_allowed(attr: OpDef.AttrDef, value: AttrValue) -> bool:
    allowed = attr.allowed_values.list
    if attr.type == "type" and allowed.type:
        return value.type in allowed.type
    if attr.type == "string" and allowed.s:
        return value.s in allowed.s
    return not (attr.type == "int" and attr.has_minimum and value.i < attr.minimum)


def _type_problem(node: Node, ports: tuple[Port, ...] | None) -> str | None:
    if node.op == "Const" and (node.tensor is None or node.tensor.dtype is not node.output.dtype):
        return "has no value of its declared type"
    if ports is None:
        return None
    if len(ports) != len(inputs := node._inputs):
        return f"takes {len(ports)} inputs, but has {len(inputs)}"
    for index, value in enumerate(inputs):
        dtype, needs_ref, _ = ports[index]
        if value.dtype is not dtype and value.dtype is not None and dtype is not None:
            return f'takes {dtype.name}, but its input "{value.name}" is {value.dtype.name}'
        if needs_ref and not value.is_ref and value.dtype is not None:
            return f'takes a variable, but its input "{value.name}" is not one'
    return None


def _call_problem(node: Node) -> str | None:
    library = node.graph.library
    for name in node.attrs.functions:
        if name not in library and ops.definition(name) is None:
            return f'refers to the function "{name}", which is not in the library'
    if node.op not in ops.CALLS:
        return None
    passed = [value.dtype for value in passed_arguments(node)]
    for name in node.attrs.functions:
        is_predicate = "cond" in node.attrs and name == node.attrs["cond"].name
        returned = None if is_predicate else [value.dtype for value in node.outputs]
        if (function := library.get(name)) and not _fits(function, passed, returned):
            return f'does not fit the signature of its function "{name}"'
    return None


def passed_arguments(call: Node) -> list[Value]:
    """The inputs of a call, `If`, `Case` or `While` that become its functions' arguments."""
    return list(call.inputs[1:] if call.op in ops.CONDITIONALS else call.inputs)


def _fits(function: Function, passed: list[object], returned: list[object] | None) -> bool:
    taken = [node.attrs["T"] for node in function.arguments]
    if len(taken) != len(passed):
        return False
    if any(dtype is not None and dtype != want for dtype, want in zip(passed, taken, strict=True)):
        return False
    return returned is None or returned == [node.attrs["T"] for node in function.results]
