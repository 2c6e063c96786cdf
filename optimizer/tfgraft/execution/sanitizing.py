"""Edit a copy of a graph so that nothing in it can do harm, whatever a loader decides to run.

Skipping the dangerous outputs would not do: loaders run ops of their own choosing, and merely
importing a graph evaluates the "stateless" ops that a shape depends on, such as `ReadFile`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import partial

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto
from tensorflow.core.framework.types_pb2 import DT_FLOAT

from tfgraft.execution.allowlist import FILE_READERS, is_allowed
from tfgraft.execution.graph_index import Body, GraphIndex, TensorName, attr_of, node_of
from tfgraft.execution.inserting import Inserter, after
from tfgraft.execution.xla_modules import CALL_MODULE
from tfgraft.model.graph_defs import function_attrs
from tfgraft_api import ops

REFUSED_OP = re.compile(r"_tfgraft_refused_(\w+?)_\d+\b")
"""Found in the error of a run that needed a sanitized op."""
REFUSED_PATH = "tfgraft-refused"
"""Found in the error of a run that tried to read a file other than the model's own."""
_MAX_UNKNOWN_OUTPUTS = 256


def sanitize(
    graph_def: GraphDef,
    readable: Sequence[str],
    trusted: Collection[str] = (),
    xla_modules: Collection[bytes] = (),
) -> None:
    """Leave only allowed and `trusted` ops, which can open only the `readable` paths.

    Of the programs in `XlaCallModule` nodes, only those in `xla_modules` may run.
    """
    graph = GraphIndex(graph_def)
    for body in graph.bodies():
        refused = [n for n in body.node_defs if not _may_run(n, graph, trusted, xla_modules)]
        _replace_by_failures(body, refused)
        for node in list(body.node_defs):
            node.ClearField("device")
            if (index := FILE_READERS.get(node.op)) is not None and index < len(node.input):
                node.input[index] = _confined(body, node, node.input[index], readable)


def empty_functions(graph_def: GraphDef, names: Collection[str]) -> None:
    """Make these functions quick to load. A call of one fails."""
    for function in graph_def.library.function:
        if function.signature.name in names:
            for field in ("node_def", "control_ret"):
                function.ClearField(field)
            function.signature.ClearField("control_output")
            for port, result in enumerate(function.signature.output_arg):
                attrs = {"dtype": AttrValue(type=result.type)}
                name = f"tfgraft_not_loaded_{port}"
                function.node_def.add(name=name, op="Placeholder", attr=attrs)
                function.ret[result.name] = f"{name}:output:0"


def _may_run(
    node: NodeDef, graph: GraphIndex, trusted: Collection[str], xla_modules: Collection[bytes]
) -> bool:
    # Where a function is expected, TensorFlow may also take the name of an op.
    if not all(each.name in graph.functions for each in function_attrs(node)):
        return False
    if node.op in graph.functions:
        return ops.definition(node.op) is None  # An op of that name would come first.
    if node.op == CALL_MODULE:
        return attr_of(node, "module").s in xla_modules
    return is_allowed(node) or node.op in trusted


def _replace_by_failures(body: Body, nodes: Sequence[NodeDef]) -> None:
    """Each keeps its name and outputs, which now come from placeholders that nobody feeds."""
    if not nodes:
        return
    types = {node.name: _output_types(body, node) for node in nodes}
    if body.function is not None:
        _refer_to_one_output_list(body, types.keys())
    for node in nodes:
        # Waiting for the old inputs keeps the node inside its loop or branch.
        waits = sorted({after(name) for name in node.input if node_of(name) in body.nodes})
        declared = attr_of(node, "output_shapes").list.shape
        shapes = dict(enumerate(declared or attr_of(node, "_output_shapes").list.shape))
        label = "refused_" + re.sub(r"\W", "_", node.op, flags=re.ASCII)
        inserter, inputs = Inserter(body, node, label), []
        for port, dtype in enumerate(types[node.name] or [DT_FLOAT]):
            shape = shapes.get(port, TensorShapeProto(unknown_rank=True))
            attrs = {"dtype": AttrValue(type=dtype), "shape": AttrValue(shape=shape)}
            inputs.append(inserter.add("Placeholder", *waits, **attrs))
        stand_in = NodeDef(name=node.name, op="NoOp", input=[after(inputs[0])])
        if types[node.name]:
            stand_in = NodeDef(name=node.name, op="IdentityN", input=inputs)
            stand_in.attr["T"].list.type.extend(types[node.name])
        node.CopyFrom(stand_in)


def _output_types(body: Body, node: NodeDef) -> list[int]:
    if body.graph.op_def(node) is not None:
        return body.graph.output_types(node)
    wanted: dict[int, int] = {}
    for port in range(_MAX_UNKNOWN_OUTPUTS):
        for consumer, index in body.uses.get(TensorName(node.name, port), ()):
            expected = body.graph.input_types(consumer)[index : index + 1]
            wanted[port] = expected[0] if expected else wanted.get(port, DT_FLOAT)
    if body.function is not None:
        for result, declared in zip(body.results, body.function.signature.output_arg, strict=True):
            if result.node == node.name:
                wanted[result.port] = declared.type
    return [wanted.get(port, DT_FLOAT) for port in range(max(wanted, default=0) + 1)]


def _refer_to_one_output_list(body: Body, names: Collection[str]) -> None:
    """Inside a function, a reference names the op's output argument."""

    def updated(reference: str) -> str:
        if reference.startswith("^") or node_of(reference) not in names:
            return reference
        return "{}:output:{}".format(*body.tensor(reference))

    assert body.function is not None
    for node in body.node_defs:
        node.input[:] = [updated(reference) for reference in node.input]
    for name, reference in list(body.function.ret.items()):
        body.function.ret[name] = updated(reference)


def _confined(body: Body, reader: NodeDef, path: str, readable: Sequence[str]) -> str:
    """The path if it is readable, and otherwise one on a file system that does not exist."""
    allowed = "|".join("".join(f"\\x{{{ord(c):x}}}" for c in name) for name in readable)
    replaced = partial(
        Inserter(body, reader, "path").add, "StaticRegexReplace", replace_global=False
    )
    path = replaced(path, pattern=rf"\A(?:({allowed})|\C*)\z", rewrite=r"\1")
    return replaced(path, pattern=r"\A\z", rewrite=f"{REFUSED_PATH}://file")
