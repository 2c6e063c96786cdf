"""The stock ops that say what a vendor's op computes."""

from __future__ import annotations

import inspect
from contextlib import nullcontext
from itertools import islice
from typing import TypeAlias

from tfgraft_api import ops
from tfgraft_api.graph.function import Function
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.shape import Shape
from tfgraft_api.graph.signature import expand
from tfgraft_api.rules.defining import add_results
from tfgraft_api.status import Code, StatusError

OFFLOADED = "_offloaded_region"
"""An annotation: the key in `Library.offloaded` of the region that the node replaced."""

_Shapes: TypeAlias = list[list[int | None] | None]


class BrokenReferenceError(StatusError):
    """The fault of whoever declared the op, and not of the pass that met it."""


def reference_of(node: Node, *, may_read_shapes: bool = True) -> Function | None:
    """The function that equals a declared op, or an outlined or offloaded region. Else None.

    A reference that reads its inputs' shapes is traced anew for each set of them. While shapes are
    being worked out, `may_read_shapes=False` leaves such a one out.
    """
    declared = ops.declaration(node.op)
    if declared is not None and declared.reference is not None:
        shared = node.attrs.derived("reference", lambda: _traced(node, declared, None))
        if shared or not may_read_shapes:
            return shared
        shapes = [None if (s := v.likely_shape) is None else s.as_list() for v in node.inputs]
        return node.attrs.derived(f"reference on {shapes}", lambda: _traced(node, declared, shapes))
    library = node.graph.library
    function = library.offloaded.get(node.annotations.get(OFFLOADED)) or _outlined(node)
    if function is None:
        return None
    fits = len(function.arguments) == len(node.inputs)
    return function if fits and len(node.outputs) <= len(function.results) else None


def reads_shapes(node: Node) -> bool:
    """Whether the node's reference holds only for the shapes that its inputs have now."""
    declared = ops.declaration(node.op)
    return bool(declared and declared.reference) and not reference_of(node, may_read_shapes=False)


def _outlined(node: Node) -> Function | None:
    library = node.graph.library
    if len(node.functions) != 1:
        return None
    is_vendors = node.op not in library and node.op not in ops.public_names()
    function = library.get(node.functions[0]) if is_vendors or node.op in ops.PLAIN_CALLS else None
    return function if function and function.is_outlined else None


def _traced(node: Node, declared: ops.Declaration, shapes: _Shapes | None) -> Function | None:
    """It is in no model's library, so that asking for it is no edit. None if it needs `shapes`."""
    assert declared.reference, "the caller checks this"
    function = Function(Graph().library, node.op)
    inputs: list[Value | list[Value]] = []
    for argument in declared.op_def.input_arg:
        ports = expand([argument], node.attrs)
        values = [function.add_argument(argument.name, port.dtype) for port in ports]
        inputs.append(values if argument.number_attr or argument.type_list_attr else values[0])
    wanted = islice(inspect.signature(declared.reference).parameters, len(inputs), None)
    known = {
        argument.output: None if sizes is None else Shape.of(sizes)
        for argument, sizes in zip(function.arguments, shapes or (), strict=False)
    }
    try:
        with nullcontext() if shapes is None else function.body.shapes.as_called(node, known):
            returned = declared.reference(
                *inputs, **{n: node.attrs[n] for n in wanted if n in node.attrs}
            )
        add_results(function, returned if isinstance(returned, tuple | list) else [returned])
    except Exception as error:
        if shapes is None and function.body.library.journal.shape_peeks:
            return None
        cause = error.message if isinstance(error, StatusError) else repr(error)
        cause += f" Its inputs have the shapes {shapes}." if shapes else ""
        message = f"the reference of {node.op} failed: {cause}"
        raise BrokenReferenceError(Code.INTERNAL, message) from error
    given = [result.attrs["T"].name for result in function.results]
    if given != (promised := [value.dtype.name for value in node.outputs]):
        message = f"the reference of {node.op} gives {given}, but the op's outputs are {promised}."
        raise BrokenReferenceError(Code.FAILED_PRECONDITION, message)
    return function
