"""Widen compressed weights in `tf.saved_model.load`, which runs no saver.

It does run the initializer of every resource, as of a table, once the variables are restored.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import tensorflow as tf
from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedObject
from tensorflow.python.saved_model.nested_structure_coder import encode_structure

from tfgraft.model.objects import ObjectGraph
from tfgraft.transforms.freezing.large_constants import MovedWeights, add_handle
from tfgraft.transforms.widening import Compressed, widen
from tfgraft_api import Function, Library

_NAME = "weight_widener"


def add_initializer(
    objects: ObjectGraph, library: Library, moved: MovedWeights, variables: Mapping[str, int]
) -> None:
    """`variables` has the object for each checkpoint key."""
    weights = {key: each for key, each in moved.tensors.items() if isinstance(each, Compressed)}
    if not weights:
        return
    # A fingerprint needs the name of a saved function to end in a number.
    fill, captured = Function(library, library.unique_name("widen_weights_0")), []
    body = fill.body
    for key, tensor in weights.items():
        handle, stored = add_handle(body, key, tensor), moved.stored(key)
        parts = [
            body.add("ReadVariableOp", [add_handle(body, name, part)], {"dtype": part.dtype}).output
            for name, part in stored.items()
        ]
        assign = body.add("AssignVariableOp", [handle, widen(handle.node, *parts)])
        body.add_control_edge(assign, fill.effects)
        captured += [variables[name] for name in (key, *stored)]
        # In graph mode, `global_variables_initializer` fails on a variable that has no such op.
        stand_in = {"local_name": "_initializer_op", "node_id": captured[-1]}
        objects.nodes[variables[key]].children.add(**stand_in)
    fill.add_result("done", body.add_constant(True))

    # Nothing uses the handle, but saving the loaded model again asks for one.
    create = Function(library, library.unique_name(f"{_NAME}_0"))
    attrs = {"dtype": tf.float32, "shape": [], "shared_name": _NAME}
    create.add_result("handle", create.body.add("VarHandleOp", (), attrs).output)

    creator = {"local_name": "_create_resource", "node_id": _add_function(objects, create, ())}
    filler = {"local_name": "_initialize", "node_id": _add_function(objects, fill, captured)}
    resource = SavedObject(resource={}, children=[creator, filler], dependencies=[creator])
    objects.attach(objects.add(resource), f"_{_NAME}")


def _add_function(objects: ObjectGraph, function: Function, captured: Sequence[int]) -> int:
    library = function.body.library
    library.add(function)
    library.entry_points.add(function.name)
    result = tf.TensorSpec([], function.results[0].inputs[0].dtype)
    trace = objects.traces[function.name]
    trace.bound_inputs.extend(captured)
    trace.canonicalized_input_signature.CopyFrom(encode_structure(((), {})))
    trace.output_signature.CopyFrom(encode_structure(result))
    saved = SavedObject(bare_concrete_function={"concrete_function_name": function.name})
    return objects.add(saved)
