"""Fix an input's shape, or pin it to a value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfgraft.model.formatting import show_shape
from tfgraft.model.model import MetaGraph, Model
from tfgraft.model.shapes import sizes_of
from tfgraft.transforms import signatures
from tfgraft.transforms.shapes import RankedShape, inferred_shapes
from tfgraft.transforms.values import narrowed, to_input
from tfgraft_api import Code, Graph, StatusError, Tensor, Value, ops, split_name, suggestion


def set_shape(model: Model, name: str, shape: Sequence[int | None]) -> str:
    for meta_graph, value in _inputs_named(model, name, "--set-shape"):
        # What --cut leaves of a node with several outputs hands on a placeholder for each.
        source = value.inputs[value.port] if value.node.op == "IdentityN" else value
        if source.node.op not in ops.INPUTS:
            message = f'--set-shape: the graph computes "{name}". Add --cut to give it a shape.'
            raise StatusError(Code.INVALID_ARGUMENT, message)
        sizes = narrowed(sizes_of(source.node.declared_shape), shape, name)
        before = inferred_shapes(meta_graph.graph)
        for each in dict.fromkeys((value, source)):
            signatures.set_input_shape(meta_graph, each, sizes)
        if contradiction := _contradiction(meta_graph.graph, before):
            message = f'The graph cannot take "{name}" as {show_shape(sizes)}: {contradiction}.'
            raise StatusError(Code.INVALID_ARGUMENT, message)
    return f'The input "{name}" now has the shape {show_shape(sizes)}.'


def set_value(model: Model, name: str, given: Any) -> str:
    for meta_graph, value in _inputs_named(model, name, "--set-value"):
        if value.dtype is None or not value.dtype.is_numpy_compatible:
            message = f'--set-value: "{name}" is of no type that a constant can have.'
            raise StatusError(Code.INVALID_ARGUMENT, message)
        declared = sizes_of(value.node.declared_shape)
        array = to_input(given, name, np.dtype(value.dtype.as_numpy_dtype), declared)
        signatures.set_input_value(meta_graph, value, Tensor.of(array.copy(), value.dtype))
    return f'"{name}" is now a constant, and must no longer be fed.'


def _contradiction(graph: Graph, before: Mapping[Value, RankedShape]) -> str | None:
    """Inference gives up on a node whose inputs clash. Nothing else makes it know less."""
    after = inferred_shapes(graph)
    for node in graph if after else ():
        if any(value in before and value not in after for value in node.outputs):
            shapes = " and ".join(show_shape(after.get(value)) for value in node.inputs)
            return f'the {node.op} node "{node.name}" would get {shapes}'
    return None


def _inputs_named(model: Model, name: str, flag: str) -> list[tuple[MetaGraph, Value]]:
    """A key may stand for another tensor in each signature."""
    found = [
        (meta_graph, value)
        for meta_graph in model.meta_graphs
        for value in _in_meta_graph(meta_graph, name, flag)
    ]
    if found:
        return found
    if any(split_name(name)[0] in meta_graph.graph for meta_graph in model.meta_graphs):
        message = f'{flag}: "{name}" is no input. To make it one, name it in --inputs.'
        raise StatusError(Code.INVALID_ARGUMENT, message)
    known = [
        key
        for meta_graph in model.meta_graphs
        for s in meta_graph.signatures.values()
        for key in s.inputs
    ]
    known += [
        node.name for meta_graph in model.meta_graphs for node in meta_graph.graph.find(*ops.INPUTS)
    ]
    hint = suggestion(name, sorted(set(known)))
    raise StatusError(Code.NOT_FOUND, f'{flag}: the model has no input "{name}". {hint}')


def _in_meta_graph(meta_graph: MetaGraph, name: str, flag: str) -> list[Value]:
    graph = meta_graph.graph
    infos = [each.inputs[name] for each in meta_graph.signatures.values() if name in each.inputs]
    if not all(info.name for info in infos):
        raise StatusError(Code.INVALID_ARGUMENT, f'{flag}: "{name}" is not a dense tensor.')
    if infos:
        return list(dict.fromkeys(graph.value(info.name) for info in infos))
    return [graph.value(name)] if split_name(name)[0] in graph and graph[name].is_fed else []
