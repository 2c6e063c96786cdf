"""`--outputs` with a signature's keys: keep those outputs, and drop the others."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.model.graph_defs import bodies
from tfgraft.model.loadable import LoadableMetaGraph
from tfgraft.model.model import Format, Model, StoredModel
from tfgraft.model.opening import choose_meta_graphs
from tfgraft.model.options import Options
from tfgraft.model.signature_defs import signature_names
from tfgraft.transforms.signatures import drop_unlisted_outputs
from tfgraft_api import Code, Graph, StatusError, Tensor, ops, split_name


def choose_outputs(
    model: StoredModel, options: Options, target: Format
) -> tuple[StoredModel, Options]:
    """The model with just those keys in its signatures, and the options without them.

    No graph is touched, so the result can be verified against this model.
    """
    protos = choose_meta_graphs(model, options) if options.outputs else []
    keys = {name for name in options.outputs if any(_is_key(p, name, target) for p in protos)}
    if others := set(options.outputs) - keys:
        _check_near_misses(others, protos)
    if not keys:
        return model, options
    listed = [(name, p.signature_def[name]) for p in protos for name in signature_names(p)]
    having = {name for name, signature in listed if not keys.isdisjoint(signature.outputs)}
    wanted = set(options.signatures or having)
    offered = {key for name, signature in listed if name in wanted for key in signature.outputs}
    if lacking := keys - offered:
        message = f'--outputs: "{min(lacking)}" is in none of the signatures in --signatures.'
        raise StatusError(Code.NOT_FOUND, message)
    nodes = [name for name in options.outputs if name not in keys]
    is_choice = nodes or wanted != {name for name, _ in listed}
    signatures = options.signatures or (sorted(wanted) if is_choice else ())
    narrowed = tuple(_with_only(proto, keys) for proto in model.meta_graphs)
    return (
        replace(model, meta_graphs=narrowed, has_fewer_outputs=True),
        replace(options, outputs=nodes, signatures=signatures),
    )


def drop_other_outputs(model: Model) -> None:
    """The pass: what `choose_outputs` took out of the signatures goes from the graphs too."""
    for meta_graph in model.meta_graphs:
        if model.format.is_graph_def:
            _detach_unfetched_outputs(meta_graph.graph)
        elif model.format is Format.SAVED_MODEL:
            assert isinstance(meta_graph, LoadableMetaGraph)
            drop_unlisted_outputs(meta_graph)


def _detach_unfetched_outputs(graph: Graph) -> None:
    """Let a call's other outputs go, while those that are fetched keep their tensor names."""
    named = [split_name(name) for name in (*graph.interface.fetches, *graph.interface.keep)]
    for call in graph.find(*ops.PLAIN_CALLS, "IdentityN"):
        name = call.name
        ports = {port for node, port in named if node == name}
        if not ports or None in ports or len(ports) == len(call.outputs) or call.is_fed:
            continue
        graph.rename(call, graph.unique_name(f"{name}/all"))
        empty = graph.add_constant(Tensor.of(np.zeros(0, np.float32)), name=f"{name}/dropped")
        sources = [value if value.port in ports else empty for value in call.outputs]
        while sources[-1] is empty:
            sources.pop()
        graph.rename(graph.add("IdentityN", [sources], name=f"{name}/kept"), name)


def _check_near_misses(names: set[str], protos: Collection[MetaGraphDef]) -> None:
    """A name that is no node's may be a key that was mistyped."""
    keys = {
        key for p in protos for name in signature_names(p) for key in p.signature_def[name].outputs
    }
    nodes = {node.name for p in protos for body in bodies(p.graph_def) for node in body}
    for name in sorted(names - nodes - keys):
        if split_name(name)[0] not in nodes and (near := get_close_matches(name, sorted(keys), 1)):
            message = f'--outputs: there is no output or node "{name}". Did you mean "{near[0]}"?'
            raise StatusError(Code.NOT_FOUND, message)


def _is_key(proto: MetaGraphDef, name: str, target: Format) -> bool:
    """A name that is a node too means the node, except in a SavedModel that serves it as such."""
    sides = (proto.signature_def[key].outputs for key in signature_names(proto))
    nodes = [split_name(side[name].name)[0] for side in sides if name in side]
    if not nodes or all(node.name != name for node in proto.graph_def.node):
        return bool(nodes)
    return target is Format.SAVED_MODEL and name in nodes


def _with_only(proto: MetaGraphDef, keys: Collection[str]) -> MetaGraphDef:
    copy = MetaGraphDef()
    copy.CopyFrom(proto)
    for name in signature_names(copy):
        outputs = copy.signature_def[name].outputs
        if any(key in outputs for key in keys):
            for other in set(outputs).difference(keys):
                del outputs[other]
    return copy
