"""Turn tensors in mid-graph into placeholders, and drop what only they needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from tfgraft.model.formatting import show_shape
from tfgraft.model.model import MetaGraph, Model
from tfgraft.model.signature_defs import tensor_infos, tensor_names
from tfgraft.transforms.shapes import RankedShape, inferred_shapes
from tfgraft.transforms.signatures import remove_input
from tfgraft_api import Code, DType, Graph, Node, StatusError, Tensor, Value, ancestors
from tfgraft_api.graph.shape import shape_proto
from tfgraft_api.graph.type_inference import expected_type
from tfgraft_api.rules.anchors import Anchors


def cut(model: Model, names: Sequence[str]) -> list[str]:
    notes = [
        note for meta_graph in model.meta_graphs for note in _cut_meta_graph(meta_graph, names)
    ]
    return list(dict.fromkeys(notes))


def _cut_meta_graph(meta_graph: MetaGraph, names: Sequence[str]) -> list[str]:
    graph = meta_graph.graph
    named = list(dict.fromkeys(map(graph.value, names)))
    values = [value for value in named if value.node.op != "Placeholder"]
    _check_can_cut(meta_graph, values)
    shapes = _shapes_when_computed(graph, values)
    upstream = ancestors(value.node for value in values)
    reached = {key: _reached(graph, signature) for key, signature in meta_graph.signatures.items()}
    tensors = [value.name for value in values]
    for node in dict.fromkeys(value.node for value in values):
        _replace_node(graph, node, {v.port: shapes[v] for v in values if v.node is node})
    inputs = [graph.value(name) for name in tensors]
    for key, signature in meta_graph.signatures.items():
        _update_signature(graph, signature, inputs, reached[key])
    still_fed = {value.node.name for value in (*inputs, *named) if not value.node.is_removed}
    _drop_unneeded(meta_graph, upstream, still_fed)
    return [
        f'"{new.name}" is now an input: {new.dtype.name}{show_shape(shape)}.'
        for new, shape in zip(inputs, shapes.values(), strict=True)
    ]


def _check_can_cut(meta_graph: MetaGraph, values: Sequence[Value]) -> None:
    anchors = Anchors()
    for value in values:
        if anchors.is_in_loop(value.node) or not _type_of(value).is_numpy_compatible:
            message = f'--cut: "{value.name}" cannot be fed: it is a handle, or inside a loop.'
            raise StatusError(Code.INVALID_ARGUMENT, message)


def _type_of(value: Value) -> DType:
    if (dtype := expected_type(value)) is None:
        message = f'--cut: nothing tells the type of "{value.name}", whose op is not registered.'
        raise StatusError(Code.INVALID_ARGUMENT, message)
    return dtype


def _shapes_when_computed(graph: Graph, values: Sequence[Value]) -> dict[Value, RankedShape | None]:
    interface = graph.interface
    graph.interface = replace(interface, feeds=())  # Nothing is inferred about a fed tensor.
    shapes = inferred_shapes(graph)
    graph.interface = interface
    return {value: _with_recorded_sizes(value, shapes.get(value)) for value in values}


def _with_recorded_sizes(value: Value, inferred: RankedShape | None) -> RankedShape | None:
    """Tracing may have known more than inference does, and loaders hold a feed to that."""
    recorded = dict(enumerate(value.node.annotations.get("_output_shapes", ()))).get(value.port)
    if recorded is None or (inferred is not None and len(inferred) != len(recorded)):
        return inferred
    sizes: RankedShape = recorded.as_list()
    return [b if a is None else a for a, b in zip(inferred or sizes, sizes, strict=True)]


def _replace_node(graph: Graph, node: Node, shapes: Mapping[int, RankedShape | None]) -> None:
    attrs = {
        port: {"dtype": _type_of(node.outputs[port]), "shape": s} for port, s in shapes.items()
    }
    if len(node.outputs) == 1:
        for source in list(node.control_inputs):
            graph.remove_control_edge(source, node)
        graph.redefine(node, "Placeholder", (), attrs[0])
        graph.set_annotations(node, {})
        return
    # Callers go on feeding "name:1", so something of that name must keep those outputs.
    name = node.name
    graph.rename(node, graph.unique_name(f"{name}/uncut"))
    sources = [
        graph.add("Placeholder", (), attrs[port], name=f"{name}/input_{port}").output
        if port in attrs
        else graph.add_constant(Tensor.of(np.zeros(0, np.float32)), name=f"{name}/unused_{port}")
        for port in range(max(attrs) + 1)
    ]
    carrier = graph.add("IdentityN", [sources], name=f"{name}/inputs")
    graph.rename(carrier, name)
    for port in attrs:
        graph.replace_uses(node.outputs[port], carrier.outputs[port])


def _reached(graph: Graph, signature: SignatureDef) -> dict[Node, None]:
    return ancestors(graph[name] for name in tensor_names(signature.outputs))


def _update_signature(
    graph: Graph,
    signature: SignatureDef,
    inputs: Sequence[Value],
    reached_before: Mapping[Node, None],
) -> None:
    reached = _reached(graph, signature)
    for key in list(signature.inputs):
        nodes = {graph[name] for name in tensor_names({key: signature.inputs[key]})}
        if nodes.isdisjoint(reached) and not nodes.isdisjoint(reached_before):
            remove_input(signature, key)
    fed = {graph.value(info.name) for info in tensor_infos(signature.inputs) if info.name}
    for value in inputs:
        if value.node in reached and value not in fed:
            placeholder = value.inputs[value.port].node if value.inputs else value.node
            key = value.name if value.name not in signature.inputs else f"{value.name}_input"
            info = signature.inputs[key]
            info.name, info.dtype = f"{value.node.name}:{value.port}", value.dtype.as_datatype_enum
            info.tensor_shape.CopyFrom(shape_proto(placeholder.attrs["shape"]))


def _drop_unneeded(
    meta_graph: MetaGraph, upstream: Mapping[Node, None], still_fed: set[str]
) -> None:
    """The placeholders that fed only what was cut off leave the interface too."""
    graph = meta_graph.graph
    declared = [
        name for each in meta_graph.signatures.values() for name in tensor_names(each.inputs)
    ]
    wanted = still_fed | {graph[name].name for name in declared}
    stale = {n.name for n in upstream if n.op == "Placeholder" and n.name not in wanted}
    feeds = tuple(name for name in graph.interface.feeds if graph[name].name not in stale)
    graph.interface = replace(graph.interface, feeds=feeds)
    live = ancestors(node for node in graph.nodes if node.is_preserved or node not in upstream)
    graph.remove(*[node for node in upstream if node not in live])
