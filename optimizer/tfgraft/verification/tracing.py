"""Follow an input to the ops that use it, into and out of functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from tfgraft.execution.graph_index import dims_of
from tfgraft.model.shapes import Dims, sizes_of
from tfgraft_api import Graph, Node, StatusError, Value, ops, reachable
from tfgraft_api.analysis.flow import Operand, functions_run
from tfgraft_api.graph.checks import problem

_MAX_STEPS = 2000
_MAX_CONSTANT = 100_000
_FORWARDING = {
    *ops.IDENTITIES,
    *ops.FORWARDERS,
    *ops.NUMERIC_CHECKS,
    *("Cast", "Merge", "ReadVariableOp", "PlaceholderWithDefault"),
}
_REARRANGING = {
    *ops.RESHAPES,
    *("Transpose", "StridedSlice", "Slice", "Unpack", "Tile"),
    *("Pad", "PadV2", "MirrorPad", "Gather", "GatherV2", "ReverseV2", "Unique", "ResizeBilinear"),
    *("ResizeNearestNeighbor", "TensorListFromTensor", "TensorListGetItem"),
    *("BatchDatasetV2", "UnbatchDataset", "PrefetchDataset", "OptionsDataset"),
}
_JOINING = {"Pack", "ConcatV2", "Split", "SplitV", "TensorDataset", "TensorSliceDataset"}
_ELEMENTWISE = ops.ELEMENTWISE | ops.BROADCASTING | {"BiasAdd"}
_NOT_FROM_KEYS = ops.SHAPE_QUERIES | {"StringLength", "ArgMax", "ArgMin"}

VariableReader = Callable[[str], "NDArray[Any] | None"]


@dataclass(frozen=True)
class Traced:
    """A value that is made of an input, and the calls that led into its graph."""

    value: Value
    calls: tuple[Node, ...] = ()
    same_values: bool = True
    same_shape: bool = True

    @property
    def uses(self) -> Iterator[Use]:
        for node, index in self.value.uses:
            if not problem(node):  # TensorFlow finds such a fault only when the node is to run.
                yield Use(node, index, self.calls, self.same_values, self.same_shape)


@dataclass(frozen=True)
class Use:
    node: Node
    index: int
    calls: tuple[Node, ...]
    same_values: bool = True
    same_shape: bool = True

    def result(self, port: int = 0) -> Traced:
        """An output of the node, to be traced afresh."""
        return Traced(self.node.outputs[port], self.calls)

    def operand_shape(self, index: int) -> Dims:
        """The shape of another input of the node, if it is a constant or a variable."""
        return _shape_of(self._source(index, _FORWARDING))

    def operand(
        self, index: int, read_variable: VariableReader, *, rearranged: bool = False
    ) -> NDArray[Any] | None:
        """Its value, if it is also small. `rearranged` if its elements are all that matters."""
        source = self._source(index, _FORWARDING | _REARRANGING if rearranged else _FORWARDING)
        shape = _shape_of(source)
        if source is None or shape is None or math.prod(n or 1 for n in shape) > _MAX_CONSTANT:
            return None
        if source.tensor is None:
            return read_variable(source.name) if source.graph.function is None else None
        with suppress(StatusError):  # The loader will say that it is damaged.
            return source.tensor.array
        return None

    def origin(self, index: int) -> str | None:
        """The op that another input comes from, past any arithmetic on it."""
        source = self._source(index, _FORWARDING | _REARRANGING | _ELEMENTWISE)
        return source.op if source else None

    def _source(self, index: int, behind: set[str]) -> Node | None:
        return Operand(self.node, index, self.calls).source(behind)


def _shape_of(source: Node | None) -> Dims:
    if source is None:
        return None
    if source.op == "_Arg" and (function := source.graph.function):
        # A saved function has no caller in the graph, but notes the shapes of its variables.
        handles = function.signature.input_arg[source.attrs["index"]].handle_data
        return dims_of(handles[0].shape) if handles else None
    shape = source.attrs.get("shape") if source.op in ops.VARIABLES else None
    return sizes_of(shape if source.tensor is None else source.tensor.shape)


def first_uses(nodes: Iterable[Node], op_types: Collection[str]) -> Iterator[Use]:
    """The first input of each such op among those nodes, and in the functions that they call."""
    calls: dict[Graph, tuple[Node, ...]] = {}

    def called(node: Node) -> Iterator[Node]:
        for function in functions_run(node):
            if function.body not in calls:
                calls[function.body] = (*calls.get(node.graph, ()), node)
                yield from function.body.nodes

    found = (node for node in reachable(nodes, called) if node.op in op_types)
    return (Use(node, 0, calls.get(node.graph, ())) for node in found)


def uses_of(start: Traced) -> Iterator[Use]:
    """The uses of its values or shape, nearest first."""
    return _uses(start, _onward)


def uses_as_key(start: Traced) -> Iterator[Use]:
    """The uses of its values, and of the text and integers that are made of them."""
    return _uses(start, _onward_as_key)


def _uses(start: Traced, onward: Callable[[Use], list[Traced]]) -> Iterator[Use]:
    def steps(traced: Traced) -> Iterator[Traced]:
        found = (each for use in traced.uses for each in onward(use))
        return (each for each in found if each.same_values or each.same_shape)

    return (use for traced in reachable([start], steps, _MAX_STEPS) for use in traced.uses)


def _onward(use: Use) -> list[Traced]:
    node, sameness = use.node, (use.same_values, use.same_shape)
    if across := Operand(node, use.index, use.calls).across():
        return [Traced(value, calls, *sameness) for value, calls in across]
    results = [Traced(value, use.calls, *sameness) for value in node.outputs]
    if node.op == "IdentityN":
        return results[use.index : use.index + 1]
    if node.op in _FORWARDING and use.index == 0:
        return results
    if node.op in _JOINING or (node.op in _REARRANGING and use.index == 0):
        return [replace(each, same_shape=use.same_shape and "Pad" in node.op) for each in results]
    return [replace(each, same_values=False) for each in results if node.op in _ELEMENTWISE]


def _onward_as_key(use: Use) -> list[Traced]:
    node = use.node
    exact = [each for each in _onward(use) if each.same_values]
    is_opaque = node.op in _NOT_FROM_KEYS or node.op.startswith(("Parse", "Decode", "LookupTable"))
    if exact or is_opaque or functions_run(node) or "Gather" in node.op:
        return exact
    return [
        Traced(value, use.calls, same_shape=False)
        for value in node.outputs
        if value.dtype in (tf.string, tf.int32, tf.int64) or node.op == "StringToNumber"
    ]
