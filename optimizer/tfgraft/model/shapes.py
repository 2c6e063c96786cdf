"""Shapes for people to read: every declaration is trusted, and calls are looked into.

Passes must not use these, as nothing holds a caller to what a model declares.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import tensorflow as tf
from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto

from tfgraft.model.limits import MAX_FUNCTION_NESTING
from tfgraft.runtime.inference import shapes_given
from tfgraft_api import (
    DType,
    Function,
    Graph,
    Library,
    Node,
    Shape,
    Value,
    calls,
    ops,
    passed_arguments,
    reachable,
)

Dims: TypeAlias = tuple[int | None, ...] | None
"""None for an unknown size or rank."""

# Each round infers a whole graph, and gets past at least one more call that feeds another.
_MOST_ROUNDS = 6


class Known(NamedTuple):
    """What is known of a value. Of a variable's handle, that is the variable's shape and type."""

    sizes: Dims = None
    held: DType | None = None


@dataclass(eq=False)
class Trace:
    """One graph, with the shapes that follow from one set of inputs."""

    graph: Graph
    known: dict[Value, Known] = field(default_factory=dict)
    callees: dict[Node, list[Trace]] = field(default_factory=dict)

    def sizes(self, value: Value) -> Dims:
        return self.known.get(value, Known()).sizes


class Tracer:
    """Traces a function once for each set of shapes that it is called with."""

    def __init__(self, evaluates: bool = False) -> None:
        """With `evaluates`, arithmetic on known sizes is carried out, which takes longer."""
        self._evaluates = evaluates
        self._traces: dict[tuple[Function, tuple[Known, ...]], Trace] = {}
        self._open: list[Function] = []

    def trace(self, graph: Graph, given: Mapping[Value, Known]) -> Trace:
        """`given` takes the place of what those inputs declare."""
        trace = Trace(graph)
        inputs = [node.output for node in graph.find(*ops.INPUTS)]
        sources = {value: Known(sizes_of(value.node.declared_shape)) for value in inputs}
        sources |= given
        sites = [node for node in graph if node.is_call]
        for _ in range(_MOST_ROUNDS):
            trace.known, assumed = _infer(graph, sources, self._evaluates), dict(sources)
            for call in sites:
                passed = [
                    sources.get(value.behind("Identity")) or trace.known.get(value, Known())
                    for value in passed_arguments(call)
                ]
                trace.callees[call], results = self._follow(call, passed)
                sources.update(zip(call.outputs, _with_recorded(call, results), strict=False))
            if sources == assumed:
                break
        trace.known |= sources
        return trace

    def _follow(self, call: Node, passed: list[Known]) -> tuple[list[Trace], list[Known]]:
        found = [call.graph.library.get(name) for name in dict.fromkeys(call.functions)]
        functions = [function for function in found if function and function not in self._open]
        if not functions or functions != found or len(self._open) > MAX_FUNCTION_NESTING:
            return [], []
        if call.op in ops.LOOPS:
            body = call.graph.library[call.attrs["body"].name]
            while (lasting := _common([passed, _results(self._call(body, passed))])) != passed:
                passed = lasting
        traces = []
        for function in functions:
            traces.append(self._call(function, passed))
        return traces, passed if call.op in ops.LOOPS else _common(map(_results, traces))

    def _call(self, function: Function, passed: Sequence[Known]) -> Trace:
        key = (function, tuple(passed))
        if key not in self._traces:
            given = {
                node.output: known._replace(
                    sizes=filled(known.sizes, sizes_of(node.declared_shape))
                )
                for node, known in zip(function.arguments, passed, strict=False)
            }
            self._open.append(function)
            self._traces[key] = self.trace(function.body, given)
            self._open.pop()
        return self._traces[key]


def trace_everything(library: Library) -> dict[Value, Known]:
    """What holds of each value in every call. A function that nothing calls is traced too."""
    tracer = Tracer()
    seen: set[Trace] = set()
    traced: set[Graph] = set()
    known: dict[Value, Known] = {}

    def new_callees(trace: Trace) -> Iterable[Trace]:
        return (each for traces in trace.callees.values() for each in traces if each not in seen)

    for graph in (library.main, *(function.body for function in calls.callers_first(library))):
        starts = [] if graph in traced else [tracer.trace(graph, _declared_variables(graph))]
        for trace in reachable(starts, new_callees):
            seen.add(trace)
            traced.add(trace.graph)
            for value, found in trace.known.items():
                [known[value]] = _common([[found], [known.get(value, found)]])
    return known


def _declared_variables(graph: Graph) -> dict[Value, Known]:
    """What a function says of the handles that it takes."""
    if (function := graph.function) is None:
        return {}
    return {
        node.output: Known(sizes_of(held.shape), tf.as_dtype(held.dtype))
        for node, argument in zip(function.arguments, function.signature.input_arg, strict=True)
        for held in argument.handle_data[:1]
        if node.output.dtype is tf.resource and held.dtype
    }


def sizes_of(shape: Shape | TensorShapeProto | None) -> Dims:
    known = Shape.from_proto(shape) if isinstance(shape, TensorShapeProto) else shape
    return None if known is None else tuple(known.as_list())


def filled(sizes: Dims, others: Dims) -> Dims:
    """`sizes`, with what it leaves open taken from `others`."""
    if sizes is None or others is None or len(sizes) != len(others):
        return others if sizes is None else sizes
    return tuple(b if a is None else a for a, b in zip(sizes, others, strict=True))


def _infer(graph: Graph, sources: Mapping[Value, Known], evaluates: bool) -> dict[Value, Known]:
    def declared(value: Value) -> Shape | None:
        sizes = sources.get(value, Known()).sizes
        return None if sizes is None else Shape.of(sizes)

    held = {value: known.held for value, known in sources.items() if known.held is not None}
    shapes = shapes_given(graph, declared, aggressive=evaluates, held=held)
    known = {value: Known(sizes_of(shape)) for value, shape in shapes.items()}
    return _with_handles(graph, known | dict(sources))


def _with_handles(graph: Graph, known: dict[Value, Known]) -> dict[Value, Known]:
    for node in graph:
        if node.op == "VarHandleOp":
            known[node.output] = Known(sizes_of(node.attrs["shape"]), node.attrs["dtype"])
        elif node.op in ops.FORWARDERS and node.output.dtype is tf.resource:
            known.update(dict.fromkeys(node.outputs, known.get(node.inputs[0], Known())))
    return known


def _results(trace: Trace) -> list[Known]:
    assert trace.graph.function
    return [trace.known.get(node.inputs[0], Known()) for node in trace.graph.function.results]


def _with_recorded(call: Node, results: Sequence[Known]) -> Sequence[Known]:
    """An `If` or a `While` declares the shapes of its outputs."""
    recorded = call.attrs.get("output_shapes", ())
    if len(recorded) != len(results):
        return results
    return [
        known._replace(sizes=filled(known.sizes, sizes_of(shape)))
        for known, shape in zip(results, recorded, strict=True)
    ]


def _common(alternatives: Iterable[Sequence[Known]]) -> list[Known]:
    """For each position, what holds whichever alternative is taken."""
    common = []
    for first, *others in zip(*alternatives, strict=False):
        sizes = first.sizes
        for other in others:
            if sizes is None or other.sizes is None or len(sizes) != len(other.sizes):
                sizes = None
            else:
                sizes = tuple(
                    a if a == b else None for a, b in zip(sizes, other.sizes, strict=True)
                )
        common.append(Known(sizes, first.held))
    return common
