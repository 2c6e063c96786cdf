"""The functions among a SavedModel's objects that people call, such as `loaded.serve`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.saved_object_graph_pb2 import (
    SavedConcreteFunction,
    SavedObject,
    SavedObjectGraph,
)
from tensorflow.python.saved_model import nested_structure_coder

from tfgraft.execution.graph_index import GraphIndex, TensorName, dims_of
from tfgraft.execution.loaders import Loader, SavedFunction, named_tensors
from tfgraft.model.objects import ObjectGraph, is_function, traces_of
from tfgraft.transforms.traces import drop_keras_traces, keep_only_signatures
from tfgraft.verification.entry_points import EntryPoint, Input, numpy_type

_INTERNAL = ("signatures", "call_and_return_all_conditional_losses")
_LARGE_BODY = 100


def saved_functions(
    proto: SavedObjectGraph, graph: GraphIndex, signatures: Collection[str]
) -> Iterator[EntryPoint]:
    """Those that optimizing keeps, given the signatures that were asked for."""
    objects = ObjectGraph(deepcopy(proto))
    count = len(objects.nodes)
    if not all(0 <= child.node_id < count for node in objects.nodes for child in node.children):
        return  # The loader will say that it is damaged.
    if signatures:
        keep_only_signatures(objects, signatures)
    drop_keras_traces(objects)
    for path, saved in _public_functions(objects):
        names = [n for n in traces_of(saved) if n in objects.traces and n in graph.functions]
        for number, name in enumerate(names, start=1):
            which = f" [trace {number} of {len(names)}]" if len(names) > 1 else ""
            label = f"{'.'.join(path)}(){which}"
            try:
                yield _entry(label, path, saved, name, objects.traces[name], graph)
            except (ValueError, nested_structure_coder.NotEncodableError):
                continue  # Its types are another library's, so the original does not load either.


def unused_traces(
    proto: SavedObjectGraph, graph: GraphIndex, entries: Iterable[EntryPoint]
) -> set[str]:
    """Large functions that neither loading nor these entries run, such as those for training."""
    owners = [node for node in proto.nodes if node.HasField("resource")]
    helpers = [child.node_id for owner in owners for child in owner.children]
    for saveable in (each for node in proto.nodes for each in node.saveable_objects.values()):
        helpers += (saveable.save_function, saveable.restore_function)
    known = (proto.nodes[index] for index in helpers if 0 <= index < len(proto.nodes))
    names = [*(name for node in known for name in traces_of(node)), *(e.body for e in entries)]
    used = graph.functions_run_by([*graph.main.node_defs, *(NodeDef(op=name) for name in names)])
    traced = graph.functions_run_by(NodeDef(op=name) for name in proto.concrete_functions)
    return {name for name in traced - used if len(graph.functions[name].node_def) >= _LARGE_BODY}


def _entry(
    label: str,
    path: tuple[str, ...],
    saved: SavedObject,
    name: str,
    trace: SavedConcreteFunction,
    graph: GraphIndex,
) -> EntryPoint:
    arguments = nested_structure_coder.decode_proto(trace.canonicalized_input_signature)
    results = nested_structure_coder.decode_proto(trace.output_signature)
    leaves = tf.nest.flatten(arguments, expand_composites=True)
    specs = [leaf for leaf in leaves if isinstance(leaf, tf.TensorSpec)]
    parameters = graph.body(name).arguments
    by_keyword = saved.HasField("bare_concrete_function")
    keys = saved.bare_concrete_function.argument_keywords if by_keyword else parameters
    return EntryPoint(
        name=label,
        inputs=tuple(map(_input, keys, parameters, specs)),
        outputs={key: key for key in named_tensors(results)},
        ops=graph.ops_run_by([NodeDef(op=name)]),
        loaders=(Loader.OBJECTS,),
        function=SavedFunction(path, None if by_keyword else trace.canonicalized_input_signature),
        body=name,
    )


def _input(key: str, parameter: str, spec: tf.TensorSpec) -> Input:
    dtype = numpy_type(spec.dtype.as_datatype_enum)
    return Input(key, TensorName(parameter, 0), dtype, dims_of(spec.shape.as_proto()))


def _public_functions(objects: ObjectGraph) -> list[tuple[tuple[str, ...], SavedObject]]:
    """Each by its shortest path, in parts, since a dictionary's key may hold a dot."""
    routes = objects.routes(lambda _, name: _is_public(name))
    found = ((path, objects.nodes[index]) for index, path in routes.items())
    return [(path, saved) for path, saved in found if is_function(saved)]


def _is_public(name: str) -> bool:
    return name == "__call__" or not (name in _INTERNAL or name.startswith(("_", "trace_")))
