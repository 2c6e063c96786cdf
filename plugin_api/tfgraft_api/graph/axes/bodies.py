"""The shapes inside the functions that one node runs, given those of its operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeAlias

from tfgraft_api import ops
from tfgraft_api.graph.shape import Shape
from tfgraft_api.graph.size import Dim, factorize

if TYPE_CHECKING:
    from tfgraft_api.graph.function import Function
    from tfgraft_api.graph.node import Node

Shapes: TypeAlias = Sequence[Shape | None]
_DEEPEST_NESTING = 16
"""Looking into a call takes Python's stack."""


def functions_of(node: Node) -> list[Function]:
    """A vendor op's reference, or the functions of a pure call, conditional or loop."""
    shapes, library = node.graph.shapes, node.graph.library
    if node.is_fed or shapes.nesting >= _DEEPEST_NESTING or any(v.is_ref for v in node.inputs):
        return []
    if reference := shapes.inference.reference_of(node):
        found = [reference]
    elif node.op in ops.CALLS and library.is_pure(node):
        found = [library[name] for name in dict.fromkeys(node.attrs.functions)]
    else:
        return []
    # XLA compiles anew for each size, so no pass should cut up or look into what it runs.
    is_compiled = any(
        each.get("_XlaMustCompile") for each in (node.annotations, *(f.attrs for f in found))
    )
    return [] if is_compiled or any(function.body.shapes.nesting for function in found) else found


def returns_results(call: Node, function: Function) -> bool:
    """A loop's condition does not."""
    return call.op not in ops.LOOPS or call.attrs["body"].name == function.name


def passed_shapes(call: Node) -> Shapes:
    passed = call.inputs[1:] if call.op in ops.CONDITIONALS else call.inputs
    return [value.shape for value in passed]


@contextmanager
def as_called(call: Node, functions: list[Function]) -> Iterator[tuple[Shapes, Shapes]]:
    """Within the block, their bodies have this call's shapes. Gives the arguments' and results'.

    Nothing is said of a loop's variable whose shape changes from step to step.
    """
    shapes, is_loop = passed_shapes(call), call.op in ops.LOOPS
    while True:
        with ExitStack() as stack:
            for function in functions:
                given = dict(zip((node.output for node in function.arguments), shapes, strict=True))
                stack.enter_context(function.body.shapes.as_called(call, given))
            ends = [
                [result.inputs[0].shape for result in function.results]
                for function in functions
                if returns_results(call, function)
            ]
            if is_loop:
                ends.append(list(shapes))
            results = [_common(each, is_loop) for each in zip(*ends, strict=True)]
            if not is_loop or results == shapes:
                yield shapes, results
                return
        shapes = results


def returned_sizes(call: Node, functions: list[Function]) -> list[list[Dim | None] | None]:
    """A size that arises inside may be another in each call, so it is left open."""
    with as_called(call, functions) as (passed, results):
        given = factorize(size for shape in passed for size in shape or ())[1].keys()

    def from_outside(size: Dim) -> Dim | None:
        _, symbols = factorize([size])
        return size if symbols.keys() <= given else None

    return [None if shape is None else list(map(from_outside, shape)) for shape in results]


def _common(shapes: Shapes, is_loop: bool) -> Shape | None:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    known = [shape for shape in shapes if shape is not None and len(shape) == len(shapes[0] or ())]
    if is_loop or len(known) < len(shapes):
        return None
    return Shape.of(
        sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known, strict=True)
    )
