"""Add nodes to a GraphDef as it is stored, to confine, check or watch one of its own."""

from itertools import count

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfgraft.execution.graph_index import Body, node_of
from tfgraft_api import Attributes, DType


class Inserter:
    """Its nodes are named after `beside`. Each method gives the reference to a first output."""

    def __init__(self, body: Body, beside: NodeDef, label: str) -> None:
        self._body = body
        self._names = (f"{beside.name}_tfgraft_{label}_{number}" for number in count())

    def add(self, op: str, *inputs: str, **attrs: object) -> str:
        node = self._body.node_defs.add(name=next(self._names), op=op, input=inputs)
        node.MergeFromString(Attributes.of(op, attrs).node_def_bytes)
        op_def = self._body.graph.op_def(node)
        if op_def and op_def.output_arg and self._body.function:
            return f"{node.name}:{op_def.output_arg[0].name}:0"
        return str(node.name)

    def constant(self, value: object, beside: str, dtype: DType | None = None) -> str:
        """It waits for the tensor `beside`, to be in the same loop or branch."""
        proto = tf.make_tensor_proto(value, dtype)
        return self.add("Const", after(beside), dtype=proto.dtype, value=AttrValue(tensor=proto))


def after(reference: str) -> str:
    """The control input from that tensor's node."""
    return f"^{node_of(reference)}"
