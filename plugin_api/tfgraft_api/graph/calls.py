"""The functions behind a call, a conditional or a loop, and changing what it passes to them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import networkx as nx

from tfgraft_api import ops
from tfgraft_api.graph.attributes import FunctionRef
from tfgraft_api.graph.checks import passed_arguments
from tfgraft_api.graph.function import Function
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.shape import Shape

T = TypeVar("T")

_READ_ONLY = "_read_only_resource_inputs"
_ORIGINAL_OUTPUTS = "_num_original_outputs"
_STATEFUL = {
    "PartitionedCall": "StatefulPartitionedCall",
    "StatelessIf": "If",
    "StatelessCase": "Case",
    "StatelessWhile": "While",
}
# These tie a function to twins with the same signature: other kernels, and gradients.
_TWIN_ATTRIBUTES = (
    "api_implements",
    "api_preferred_device",
    "_implements",
    "_reference",
    "forward_function_name",
    "backward_function_name",
)


def callees(node: Node) -> list[Function]:
    """The functions that get this node's arguments. Empty unless all of them can be edited."""
    if node.op not in ops.CALLS:
        return []
    found = [node.graph.library.get(name) for name in dict.fromkeys(node.attrs.functions)]
    return [function for function in found if function] if all(found) else []


def called_function(node: Node) -> Function | None:
    """The function that a plain call runs, be it named by an attribute or used as the op."""
    return node.graph.library.get(node.attrs["f"].name if node.op in ops.PLAIN_CALLS else node.op)


def callers_first(library: Library) -> list[Function]:
    """Each function before those that it calls. Those that call each other come by name."""
    groups = nx.condensation(library.call_graph())
    members = (sorted(groups.nodes[group]["members"]) for group in nx.topological_sort(groups))
    return [function for group in members for name in group if (function := library.get(name))]


def recursive_functions(library: Library) -> set[str]:
    """The names of those that call themselves, directly or not."""
    graph = library.call_graph()
    cycles = (group for group in nx.strongly_connected_components(graph) if len(group) > 1)
    return set(nx.nodes_with_selfloops(graph)).union(*cycles)


def is_loop_body(call: Node, function: Function) -> bool:
    """Whether the call is a loop with that body."""
    return call.op in ops.LOOPS and call.attrs["body"].name == function.name


def first_argument(call: Node) -> int:
    """The index of the input that becomes the first argument."""
    return len(call.inputs) - len(passed_arguments(call))


def detach_from_twins(function: Function) -> None:
    """For a function whose signature has changed."""
    function.set_attrs(function.attrs.updated({}, without=_TWIN_ATTRIBUTES))


def change_inputs(call: Node, removed: Collection[int] = (), added: Sequence[Value] = ()) -> None:
    """Remove inputs, and append others, of which handles must be only read.

    A loop's outputs follow suit. The functions stay as they are: edit them to match.
    """
    graph, first = call.graph, first_argument(call)
    kept = _without(range(len(call.inputs)), removed)
    types = "T" if call.op in ops.LOOPS else "Tin"
    attrs: dict[str, Any] = {}
    if types in call.attrs:
        old_types = _without(call.attrs[types], {index - first for index in removed})
        attrs[types] = old_types + [value.dtype for value in added]
    handles = [len(kept) + index for index, value in enumerate(added) if value.dtype == "resource"]
    annotations: dict[str, Any] = {}
    if handles or _READ_ONLY in call.annotations:
        was_read_only = set(call.annotations.get(_READ_ONLY, ()))
        read_only = [new for new, old in enumerate(kept) if old in was_read_only]
        annotations[_READ_ONLY] = read_only + handles
    if call.op in ops.LOOPS:
        shapes = [Shape() if value.dtype == "resource" else None for value in added]
        _move_outputs(call, removed, shapes, attrs, annotations)
    inputs = [*_without(call.inputs, removed), *added]
    op = _STATEFUL.get(call.op, call.op) if handles else call.op
    graph.redefine(call, op, inputs, call.attrs.updated(attrs))
    graph.annotate(call, annotations)


def pass_values(call: Node, shapes: Mapping[int, Shape]) -> None:
    """For a call whose inputs at those positions were handles, and are now tensors."""
    graph, is_loop = call.graph, call.op in ops.LOOPS
    types = "T" if is_loop else "Tin"
    attrs: dict[str, Any] = {}
    if types in call.attrs:
        attrs[types] = [value.dtype for value in passed_arguments(call)]
    if is_loop:
        attrs["output_shapes"] = [
            shapes.get(index, old) for index, old in enumerate(call.attrs["output_shapes"])
        ]
    graph.redefine(call, call.op, list(call.inputs), call.attrs.updated(attrs))
    read_only = [index for index in call.annotations.get(_READ_ONLY, ()) if index not in shapes]
    graph.annotate(call, {_READ_ONLY: read_only}, without=("_output_shapes",) if is_loop else ())


def remove_outputs(call: Node, removed: Collection[int]) -> None:
    """Remove unused outputs of a call or conditional whose functions have lost those results."""
    attrs = {"Tout": _without(call.attrs["Tout"], removed)} if "Tout" in call.attrs else {}
    annotations: dict[str, Any] = {}
    _move_outputs(call, removed, (), attrs, annotations)
    call.graph.redefine(call, call.op, list(call.inputs), call.attrs.updated(attrs))
    call.graph.annotate(call, annotations)


def _move_outputs(
    call: Node,
    removed: Collection[int],
    added: Sequence[Shape | None],
    attrs: dict[str, Any],
    annotations: dict[str, Any],
) -> None:
    """Close the gaps, and note the new values of what lists or counts the outputs."""
    for new, old in zip(call.outputs, _without(call.outputs, removed), strict=False):
        if new is not old:
            call.graph.replace_uses(old, new)
    if removed and not call.is_preserved:  # Later outputs move up, now or when more are added.
        call.graph.retire_name(call, "trimmed")
    call.graph.shapes.invalidate()
    for name, old_values, new_values in (
        ("output_shapes", call.attrs, attrs),
        ("_output_shapes", call.annotations, annotations),
    ):
        # Taking a loop's gradient leaves it too many, of which TensorFlow reads the first.
        if name in old_values and len(old_values[name]) >= len(call.outputs):
            shapes = old_values[name][: len(call.outputs)]
            new_values[name] = [*_without(shapes, removed), *added]
    if count := call.annotations.get(_ORIGINAL_OUTPUTS):
        # No gradient flows through the outputs beyond this count, so it must reach the new ones.
        count = len(call.outputs) if added else count
        annotations[_ORIGINAL_OUTPUTS] = len(_without(range(count), removed)) + len(added)


def _without(items: Sequence[T], indices: Collection[int]) -> list[T]:
    return [item for index, item in enumerate(items) if index not in indices]


def retarget(node: Node, old: str, new: str) -> None:
    """Make a node refer to another function."""

    def renamed(value: Any) -> Any:
        if isinstance(value, tuple) and any(isinstance(item, FunctionRef) for item in value):
            return tuple(map(renamed, value))
        is_old = isinstance(value, FunctionRef) and value.name == old
        return FunctionRef(new, value.attrs) if is_old else value

    changed = {name: renamed(value) for name, value in node.attrs.items()}
    attrs = node.attrs.updated({k: v for k, v in changed.items() if v is not node.attrs[k]})
    node.graph.redefine(node, new if node.op == old else node.op, list(node.inputs), attrs)
