"""A graph as text for people, close to the notation that tests are written in."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfgraft.model.shapes import sizes_of
from tfgraft.testing.literals import AnyConstant, Spec
from tfgraft_api import Attributes, Function, FunctionRef, Graph, Node, Shape, Tensor, Value, ops
from tfgraft_api.rules.references import OFFLOADED

_MOST_ELEMENTS_SHOWN = 12


def render_graph(graph: Graph) -> str:
    """One line for each node. A plain constant is written where it is used."""
    lines = [line for function in graph.library for line in _function_lines(function)]
    return "\n".join([*lines, *(_line(node) for node in graph if not is_literal(node))])


def is_literal(node: Node) -> bool:
    """Whether the node is a constant of which nothing but the value matters."""
    if node.tensor is None or node.control_inputs or node.control_outputs:
        return False
    return node.is_used and not node.is_preserved


def written_marks(node: Node) -> Attributes:
    """The annotations that the notation writes out."""
    return node.annotations.updated({}, without=(OFFLOADED,))


def _function_lines(function: Function) -> Iterator[str]:
    arguments = [f"{n.name}: {_spec(n.attrs['T'], n.declared_shape)}" for n in function.arguments]
    yield f"def {function.name}({', '.join(arguments)}):"
    for node in function.body:
        if node.op not in ops.FUNCTION_ENDS and node is not function.effects:
            yield from [] if is_literal(node) else [f"    {_line(node)}"]
    if effects := function.effects.control_inputs:
        yield f"    keep({', '.join(node.name for node in effects)})"
    yield f"    return {', '.join(_operand(result.inputs[0]) for result in function.results)}"


def _line(node: Node) -> str:
    parts = [_operand(value) for value in node.inputs]
    attrs = {name: node.attrs[name] for name in node.attrs if not _is_implied(node, name)}
    if node.tensor is not None:
        parts, attrs = [_tensor(node.tensor)], {}
    elif {"dtype", "shape"} <= node.attrs.keys():
        parts.append(_spec(node.attrs["dtype"], node.attrs["shape"]))
        attrs = {name: value for name, value in attrs.items() if name not in ("dtype", "shape")}
    parts += [f"{name}={_attribute(v)}" for name, v in {**attrs, **written_marks(node)}.items()]
    if node.control_inputs:
        parts.append(f"after=[{', '.join(source.name for source in node.control_inputs)}]")
    if node.device:
        parts.append(f"device={node.device!r}")
    return f"{node.name} = {node.op}({', '.join(parts)})"


def _is_implied(node: Node, name: str) -> bool:
    """Whether the attribute has its default, or follows from the inputs."""
    op_def = ops.definition(node.op)
    for argument in op_def.input_arg if op_def else ():
        if name in (argument.type_attr, argument.number_attr, argument.type_list_attr):
            return True
    return node.attrs.encoded[name] == Attributes.of(node.op, {}).encoded.get(name)


def _operand(value: Value) -> str:
    node = value.node
    if node.tensor is not None and is_literal(node):
        return _tensor(node.tensor)
    return f"{node.name}[{value.port}]" if value.port else node.name


def _tensor(tensor: Tensor) -> str:
    is_shown = 0 < tensor.size <= _MOST_ELEMENTS_SHOWN and not isinstance(tensor, AnyConstant)
    if not is_shown or not tensor.is_readable:
        return _spec(tensor.dtype, tensor.shape)
    elements = repr(tensor.array.tolist())
    is_default_type = tensor.dtype in (tf.float32, tf.int32, tf.bool, tf.string)
    return elements if is_default_type else f"{tensor.dtype.name}({elements})"


def _spec(dtype: tf.DType, shape: Shape | None) -> str:
    return str(Spec(dtype, sizes_of(shape)))


def _attribute(value: Any) -> str:
    if isinstance(value, Shape):
        return repr(value.as_list())
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    return str(value.name) if isinstance(value, tf.DType | FunctionRef) else f"{value!r:.200}"
