"""Static shapes for a `Graph`: for the rule engine, and for a plugin that asks."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from weakref import WeakKeyDictionary

import tensorflow as tf
from tensorflow.core.grappler.costs.op_performance_data_pb2 import OpInfo

from tfgraft.runtime.c_api import UnreachableError
from tfgraft.runtime.graph_properties import infer_statically
from tfgraft.runtime.growing_loops import ahead_of_resized_variables, relaxed_entries
from tfgraft.runtime.platforms import PlatformWarning
from tfgraft.runtime.stand_in import Declared, StandIn
from tfgraft_api import (
    DType,
    Function,
    Graph,
    GraphProperties,
    Library,
    Node,
    Shape,
    StatusError,
    Symbol,
    Tensor,
    TensorProperties,
    Value,
    analysis,
    ops,
    passed_arguments,
)
from tfgraft_api.analysis.rounding import inputs_with_sensitive_shapes
from tfgraft_api.graph.shape_cache import Inference
from tfgraft_api.rules.references import reference_of

_NO_INFERENCE = (
    "TensorFlow's shape inference cannot be reached on this system, so many shapes are unknown "
    "and the rewrites that need them are left out."
)
_sensitive: WeakKeyDictionary[Library, set[str]] = WeakKeyDictionary()


def infer_inputs(graph: Graph) -> Callable[[], Mapping[Value, Shape | None]]:
    """Set the inputs' `inferred_shape`, trusting only declarations that a guard can enforce.

    Gives a function that infers all shapes from those.
    """
    passed = graph.shapes.passed = _passed_to_region(graph)
    trusted = _trusted_inputs(graph) - _sensitive_inputs(graph)
    returned = cache(_returned_shapes)

    def declared(value: Value) -> Shape | None:
        if value in passed:
            return passed[value].likely_shape
        if value in graph.shapes.assumed and graph.library.is_foreign(value.op):
            return graph.shapes.assumed[value]
        if value.op in ops.PLAIN_CALLS and _is_computed_with(value):
            function = graph.library.get(value.attrs["f"].name)
            graph.shapes.depend_on_other_graphs()
            return returned(function)[value.port] if function else None
        return value.node.declared_shape if value.node in trusted else None

    found = cache(lambda: shapes_given(graph, declared))
    has_loops = any(map(graph.count, ops.MERGES | ops.LOOPS))
    if exposed := has_loops and trusted & ahead_of_resized_variables(graph, found()):
        trusted -= exposed  # A guard tells the runtime.
        found.cache_clear()
    for value in (value for node in graph.find(*ops.INPUTS) for value in node.outputs):
        shape = declared(value)
        value.inferred_shape = None if shape is None else Shape.of(shape.as_list())
    return found


def infer_node(node: Node) -> list[Shape | None]:
    """The shapes of its outputs, from those of its inputs."""
    found: dict[Value, TensorProperties] = {}
    inputs = [value for value in node.inputs if value.constant is None]
    if node.is_pure or reference_of(node):
        shapes = {value: value.likely_shape for value in inputs}
        nodes = [*dict.fromkeys(value.node for value in node.inputs), node]
        with suppress(UnreachableError, StatusError):
            stand_in = StandIn(nodes, shapes.get, {}, with_all_values=False, hidden=inputs)
            found = dict(_properties(stand_in, aggressive=False, with_values=False))
    theirs = {value: properties.shape for value, properties in found.items()}
    pairs = (zip(theirs.get(v) or (), v.likely_shape or (), strict=False) for v in inputs)
    ours = dict(chain(*pairs))
    return [
        None if shape is None else Shape(s if isinstance(s, int) else ours.get(s, s) for s in shape)
        for shape in map(theirs.get, node.outputs)
    ]


INFERENCE = Inference(infer_inputs, infer_node, reference_of)


def shapes_given(
    graph: Graph, declared: Declared, aggressive: bool = False, held: Mapping[Value, DType] = {}
) -> dict[Value, Shape | None]:
    """The shapes that follow from those of the inputs, and of what else is not looked behind."""
    try:
        return {v: found.shape for v, found in _infer(graph, declared, held, aggressive).items()}
    except UnreachableError:
        warnings.warn(_NO_INFERENCE, PlatformWarning, stacklevel=1)
        return {}
    except StatusError:  # The runtime may still run a graph whose static shapes clash.
        return {}


class InferredProperties(GraphProperties):
    def __init__(
        self,
        graph: Graph,
        assume_valid_feeds: bool,
        aggressive_shape_inference: bool,
        include_input_tensor_values: bool,
        include_output_tensor_values: bool,
    ) -> None:
        with_values = include_input_tensor_values or include_output_tensor_values
        declared = _assuming_valid_feeds(graph) if assume_valid_feeds else lambda value: None
        found = _infer(graph, declared, {}, aggressive_shape_inference, with_values)

        def describe(value: Value, with_value: bool) -> TensorProperties:
            properties = replace(found.get(value, TensorProperties(None, None)), dtype=value.dtype)
            if not with_value:
                return replace(properties, value=None)
            return replace(properties, value=value.array) if value.constant else properties

        self._inputs, self._outputs = {}, {}
        for node in graph.nodes:
            self._inputs[node.name] = [
                describe(v, include_input_tensor_values) for v in node.inputs
            ]
            self._outputs[node.name] = [
                describe(value, include_output_tensor_values) for value in node.outputs
            ]

    def input_properties(self, name: str) -> list[TensorProperties]:
        return list(self._inputs.get(name, ()))

    def output_properties(self, name: str) -> list[TensorProperties]:
        return list(self._outputs.get(name, ()))


def _infer(
    graph: Graph,
    declared: Declared,
    held: Mapping[Value, DType],
    aggressive: bool,
    with_values: bool = False,
) -> dict[Value, TensorProperties]:
    entries: dict[Value, Shape | None] = {}

    def assumed(value: Value) -> Shape | None:
        return entries[value] if value in entries else declared(value)

    while True:
        stand_in = StandIn(graph, assumed, held, with_all_values=aggressive, hidden=entries)
        found = dict(_properties(stand_in, aggressive, with_values))
        has_loops = any(map(graph.count, ops.ENTERS))
        relaxed = has_loops and relaxed_entries(graph, {v: it.shape for v, it in found.items()})
        if not relaxed:
            return found
        entries |= relaxed


def _properties(
    stand_in: StandIn, aggressive: bool, with_values: bool
) -> Iterator[tuple[Value, TensorProperties]]:
    by_name = infer_statically(
        stand_in.graph_def,
        [*stand_in.placeholders.values(), *stand_in.copied.values()],
        assume_valid_feeds=True,  # The stand-in declares only what may be assumed.
        aggressive_shape_inference=aggressive,
        include_input_tensor_values=with_values,
        include_output_tensor_values=with_values,
    )
    decoder = _Decoder()
    for value, name in stand_in.placeholders.items():
        for data in by_name[name]:
            yield value, decoder.decode(data)
    for node, name in stand_in.copied.items():
        yield from zip(node.outputs, map(decoder.decode, by_name[name]), strict=False)


class _Decoder:
    """TensorFlow writes -1 for an unknown size, and lower numbers for symbols."""

    def __init__(self) -> None:
        self._symbols: dict[int, Symbol] = defaultdict(Symbol)
        self._decoded: dict[bytes, TensorProperties] = {}

    def decode(self, data: bytes) -> TensorProperties:
        if data in self._decoded:
            return self._decoded[data]
        proto = OpInfo.TensorProperties.FromString(data)
        sizes = [dim.size for dim in proto.shape.dim]
        shape = Shape.of(self._symbols[size] if size < -1 else size for size in sizes)
        value = Tensor.from_proto(proto.value) if proto.HasField("value") else None
        properties = TensorProperties(
            tf.as_dtype(proto.dtype).base_dtype if proto.dtype else None,
            None if proto.shape.unknown_rank else shape,
            value.array if value and value.is_readable else None,
        )
        if -1 not in sizes:  # Two unknown sizes are not the same size.
            self._decoded[data] = properties
        return properties


def _assuming_valid_feeds(graph: Graph, callers: tuple[Graph, ...] = ()) -> Declared:
    """Every declaration counts, and a tensor is fed in the shape that the graph would give it."""

    @cache
    def returned(name: str) -> list[Shape | None]:
        function = graph.library.get(name)
        if function is None or function.body in callers:
            return []
        body = function.body
        found = shapes_given(body, _assuming_valid_feeds(body, (*callers, body)))
        return [found.get(result.inputs[0]) for result in function.results]

    @cache
    def unfed() -> dict[Value, Shape | None]:
        interface, graph.interface = graph.interface, replace(graph.interface, feeds=())
        try:
            return shapes_given(graph, declared)
        finally:
            graph.interface = interface

    def declared(value: Value) -> Shape | None:
        node = value.node
        if node.is_fed and node.op not in ops.INPUTS:
            return unfed().get(value)
        if node.op in ops.PLAIN_CALLS and (shapes := returned(node.attrs["f"].name)):
            return shapes[value.port]
        return declared_shape(value)

    return declared


def declared_shape(value: Value) -> Shape | None:
    """What an input, or an `If` or a `While`, says of its output."""
    node = value.node
    recorded = node.attrs.get("output_shapes", ()) if node.functions and not node.is_fed else ()
    return recorded[value.port] if value.port < len(recorded) else node.declared_shape


def _returned_shapes(function: Function) -> list[Shape | None]:
    """What holds whatever the arguments are, such as a convolution's rank and channels."""
    # A check inside does not run for a caller that, having the shape, needs the result no more.
    has_checks = "EnsureShape" in function.body.library.ops_run_by([function.name])
    found = {} if has_checks else shapes_given(function.body, lambda value: None)
    return [found.get(result.inputs[0]) for result in function.results]


def _is_computed_with(value: Value) -> bool:
    """A wrapper that only hands a result on is not worth a second inference of its callee."""
    return any(user.op not in ("_Retval", "Identity") for user, _ in value.uses)


def _passed_to_region(graph: Graph) -> dict[Value, Value]:
    function = graph.function
    if function is None or not function.is_outlined or function.name in graph.library.pinned:
        return {}
    calls = graph.library.callers().get(function.name, [])
    if len(calls) != 1 or reference_of(calls[0], may_read_shapes=False) is not function:
        return {}
    graph.shapes.depend_on_other_graphs()
    return dict(zip((node.output for node in function.arguments), calls[0].inputs, strict=True))


def _trusted_inputs(graph: Graph) -> set[Node]:
    """The inputs whose declared shape a guard may insist on.

    A caller of the model is held to what it declares. Inside the model, a function's record may
    be stale, so it counts only where every call is seen to agree with it.
    """
    function, library = graph.function, graph.library
    if library.compatibility.is_portable:  # Converters refuse a guard.
        return set()
    if function is None:
        return set(graph.find("Placeholder", "PlaceholderWithDefault", "_Arg"))
    calls = library.callers().get(function.name, [])
    if function.name in library.entry_points:
        return set(function.arguments)
    if function.name in library.pinned or not calls:
        return set()
    return {node for node in function.arguments if all(_agrees(call, node) for call in calls)}


def _sensitive_inputs(graph: Graph) -> set[Node]:
    """A guard shows its sizes to the runtime, which would then round `floor(x / width)` its way."""
    library = graph.library
    known = _sensitive.get(library)
    if known is None or (known and graph.function is None):  # Passes can only make it smaller.
        known = {node.name for node in inputs_with_sensitive_shapes(library)}
        _sensitive[library] = known
    return {node for node in graph.find(*ops.INPUTS) if node.name in known}


def _agrees(call: Node, argument: Node) -> bool:
    index, declared = argument.attrs["index"], argument.declared_shape
    if declared is None or call.op not in ops.CALLS:
        return False
    if "body" in call.attrs:
        body = call.graph.library.get(call.attrs["body"].name)
        if body is None or index not in analysis.invariant_positions(body):
            return False
    shape = call.graph.shapes.peek(passed_arguments(call)[index])
    if shape is not None and shape.satisfies(declared):
        return True
    argument.graph.shapes.depend_on_other_graphs()
    return False
