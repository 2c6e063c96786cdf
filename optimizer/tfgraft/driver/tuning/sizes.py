"""The size of every value in the one call that a model is tuned for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfgraft.driver.tuning.real_values import RealValues
from tfgraft.model.shapes import Known, Trace, Tracer
from tfgraft.runtime import kernels
from tfgraft.transforms.values import fits
from tfgraft_api import (
    Array,
    Graph,
    Tensor,
    Value,
    ancestors,
    bottom_up,
    ops,
    reachable,
    split_name,
)
from tfgraft_api.graph.tensor import is_plain

_UNKNOWN_SIZE = 64
"""Stands for any unknown size but the first, which is taken for a batch of 1."""
_LARGEST_INDEX_BYTES = 1 << 16


class WorkloadSizes:
    """Follows the graphs as passes edit them. Without fetches, every graph counts as running."""

    def __init__(
        self,
        feeds: Mapping[str, Sequence[int]],
        fetches: Sequence[str],
        real: RealValues | None = None,
    ) -> None:
        self._feeds, self._fetches, self._real = feeds, fetches, real
        self._traces: dict[Graph, Trace | None] = {}
        self._versions: dict[Graph, int] = {}

    def runs(self, graph: Graph) -> bool:
        """Whether the call gets to that graph."""
        if graph not in self._traces:
            self._trace_model(graph.library.main)
        return self._traces[graph] is not None

    def exact(self, value: Value) -> list[int] | None:
        """None where the size depends on more than the inputs' sizes."""
        sizes = self._known(value)
        return None if sizes is None or None in sizes else [size or 0 for size in sizes]

    def likely(self, value: Value) -> list[int] | None:
        """An unknown size is that of a real run, or a guess. None if even the rank is unknown."""
        if (sizes := self._known(value)) is None:
            return None
        if self._real and None in sizes:  # It may depend on a mask.
            seen = self._real.shape(value, lambda: self._unsized(value.node.graph))
            if seen and fits(seen, sizes):
                return seen
        return _guessed(sizes)

    def real_array(self, value: Value) -> Array | None:
        """Of integers and flags, on which a kernel's time may depend. It has the `likely` shape."""
        is_discrete = value.dtype is not None and (value.dtype.is_integer or value.dtype.is_bool)
        array = self._real.array(value) if self._real and is_discrete else None
        return array if array is not None and list(array.shape) == self.likely(value) else None

    def _unsized(self, graph: Graph) -> list[Value]:
        fetched = [value.node for name in self._fetches if (value := _value(graph, name))]
        nodes = ancestors(graph.always_run if graph.function else fetched)
        used = (value for node in nodes for value in node.outputs if value.uses)
        arrays = (value for value in used if value.dtype is not None and is_plain(value.dtype))
        return [value for value in arrays if None in (self._known(value) or ())]

    def tensor(self, value: Value) -> Tensor | None:
        """An integer value that follows from sizes alone, such as the shape for a `Reshape`."""
        seen: dict[Value, Tensor | None] = {}
        return bottom_up(value, _operands, lambda each: self._evaluate(each, seen), seen)

    def _evaluate(self, value: Value, seen: Mapping[Value, Tensor | None]) -> Tensor | None:
        if value.constant is not None or not _is_integer_arithmetic(value):
            return value.constant
        if value.op == "Shape":
            sizes = self.likely(value.inputs[0])
            return None if sizes is None else Tensor.of(sizes, value.dtype)
        if not all(inputs := [seen.get(each) for each in value.inputs]):
            return None
        results = kernels.evaluate(value.node, list(filter(None, inputs)), _LARGEST_INDEX_BYTES)
        return results[value.port] if results else None

    def _known(self, value: Value) -> Sequence[int | None] | None:
        graph = value.node.graph
        if value.constant is not None:
            return value.constant.shape.as_list()
        if not self.runs(graph) or (trace := self._traces[graph]) is None:
            return None
        sizes = trace.sizes(value)
        # The value may be newer than the trace, or have become easier to follow.
        if (sizes is None or None in sizes) and self._versions[graph] != graph.version:
            self._versions[graph] = graph.version
            inputs = [n for n in graph.nodes if n.op in ops.INPUTS or n.is_fed]
            given = {v: trace.known[v] for n in inputs for v in n.outputs if v in trace.known}
            trace = self._traces[graph] = Tracer(evaluates=True).trace(graph, given)
        return trace.sizes(value)

    def _trace_model(self, main: Graph) -> None:
        library, tracer = main.library, Tracer(evaluates=True)
        fed = {_value(main, name): Known(tuple(sizes)) for name, sizes in self._feeds.items()}
        fetched = [value.node for name in self._fetches if (value := _value(main, name))]
        needed = ancestors(fetched) if self._fetches else dict.fromkeys(main.nodes)
        given = {value: known for value, known in fed.items() if value}
        top = tracer.trace(main, _guessed_inputs(main) | given)
        self._traces.update(dict.fromkeys(library.graphs))
        self._versions = {graph: graph.version for graph in library.graphs}

        def adopt(trace: Trace) -> list[Trace]:
            """A graph's first trace is the one that counts."""
            if self._traces[trace.graph] is not None:
                return []
            self._traces[trace.graph] = trace
            run = (call for call in trace.callees if trace is not top or call in needed)
            return [callee for call in run for callee in trace.callees[call]]

        reachable([top], adopt)
        for graph in () if self._fetches else library.graphs:
            self._traces[graph] = self._traces[graph] or tracer.trace(graph, _guessed_inputs(graph))


def _is_integer_arithmetic(value: Value) -> bool:
    return value.node.is_pure and value.dtype is not None and bool(value.dtype.is_integer)


def _operands(value: Value) -> Sequence[Value]:
    return value.inputs if _is_integer_arithmetic(value) and value.op != "Shape" else ()


def _guessed(sizes: Sequence[int | None]) -> list[int]:
    guesses = (_UNKNOWN_SIZE if axis else 1 for axis in range(len(sizes)))
    return [guess if size is None else size for size, guess in zip(sizes, guesses, strict=True)]


def _guessed_inputs(graph: Graph) -> dict[Value, Known]:
    shapes = {node.output: node.declared_shape for node in graph.find(*ops.INPUTS)}
    return {v: Known(tuple(_guessed(shape.as_list()))) for v, shape in shapes.items() if shape}


def _value(graph: Graph, name: str) -> Value | None:
    node_name, port = split_name(name)
    outputs = graph[node_name].outputs if node_name in graph else ()
    return outputs[port or 0] if (port or 0) < len(outputs) else None
