"""Read-only questions about a GraphDef.

No verdict rests on `tfgraft_api.Graph`: a fault in that type must not hide on both sides.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto
from tensorflow.python.eager import context

from tfgraft.model.graph_defs import names_called
from tfgraft.model.shapes import Dims
from tfgraft_api import ops, reachable


class TensorName(NamedTuple):
    node: str
    port: int

    @classmethod
    def parse(cls, name: str) -> TensorName:
        """From a name in the main graph. A node stands for its first output."""
        node, _, port = name.partition(":")
        return cls(node, int(port) if port.isdecimal() else 0)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


def node_of(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def data_inputs(node: NodeDef) -> list[str]:
    return [reference for reference in node.input if not reference.startswith("^")]


def dims_of(shape: TensorShapeProto) -> Dims:
    if shape.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def value_of(proto: TensorProto) -> NDArray[Any] | None:
    """As TensorFlow's kernel reads it. None if it is damaged, or no array."""
    try:
        dtype = tf.as_dtype(proto.dtype)
        with context.eager_mode(), tf.device("CPU"):
            parsed = tf.io.parse_tensor(proto.SerializeToString(), dtype)
        return np.asarray(parsed.numpy(), object if dtype == tf.string else None)
    except (tf.errors.OpError, TypeError):
        return None


def attr_of(node: NodeDef, name: str) -> AttrValue:
    """The attribute or its default. Unlike `node.attr[name]`, this never adds it."""
    if name in node.attr:
        return node.attr[name]
    declared = getattr(ops.definition(node.op), "attr", ())
    return next((attr.default_value for attr in declared if attr.name == name), AttrValue())


def argument_types(node: NodeDef, argument: OpDef.ArgDef) -> list[int]:
    """One for each tensor that the argument stands for."""
    if argument.type_list_attr:
        return list(attr_of(node, argument.type_list_attr).list.type)
    count = attr_of(node, argument.number_attr).i if argument.number_attr else 1
    return [argument.type or attr_of(node, argument.type_attr).type] * min(count, 2**16)


class Body:
    """The main graph, or one function."""

    def __init__(self, graph: GraphIndex, source: GraphDef | FunctionDef) -> None:
        self.graph = graph
        self.function = source if isinstance(source, FunctionDef) else None
        self.node_defs = source.node_def if self.function else source.node
        self.nodes: dict[str, NodeDef] = {node.name: node for node in self.node_defs}
        self._unknown_ports: dict[str, dict[str, int]] = defaultdict(dict)

    def tensor(self, reference: str) -> TensorName:
        """What a node's input refers to. A function's argument is a node with one output."""
        parts = reference.split(":")
        if len(parts) < 3 or parts[0] not in self.nodes or not parts[2].isdecimal():
            return TensorName.parse(reference)
        node = self.nodes[parts[0]]
        if (op_def := self.graph.op_def(node)) is None:
            ports = self._unknown_ports[node.name]
            return TensorName(node.name, ports.setdefault(reference, len(ports)))
        offset = 0
        for argument in op_def.output_arg:
            if argument.name == parts[1]:
                break
            offset += len(argument_types(node, argument))
        return TensorName(node.name, offset + int(parts[2]))

    @cached_property
    def uses(self) -> dict[TensorName, list[tuple[NodeDef, int]]]:
        uses = defaultdict(list)
        for node in self.nodes.values():
            for index, reference in enumerate(data_inputs(node)):
                uses[self.tensor(reference)].append((node, index))
        return dict(uses)

    @cached_property
    def arguments(self) -> list[str]:
        return [arg.name for arg in self.function.signature.input_arg] if self.function else []

    @cached_property
    def results(self) -> list[TensorName]:
        if self.function is None:
            return []
        returned = dict(self.function.ret)
        return [self.tensor(returned.get(a.name, "")) for a in self.function.signature.output_arg]


class GraphIndex:
    def __init__(self, graph_def: GraphDef) -> None:
        self.functions = {each.signature.name: each for each in graph_def.library.function}
        self.main = Body(self, graph_def)
        self._library = graph_def.library
        self._bodies: dict[str, Body] = {}

    def body(self, function: str) -> Body:
        if function not in self._bodies:
            self._bodies[function] = Body(self, self.functions[function])
        return self._bodies[function]

    def bodies(self) -> Iterator[Body]:
        """Every one, even a function whose name a later one takes."""
        yield self.main
        yield from (Body(self, function) for function in self._library.function)

    def op_def(self, node: NodeDef) -> OpDef | None:
        if (registered := ops.definition(node.op)) is not None:
            return registered
        return self.functions[node.op].signature if node.op in self.functions else None

    def input_types(self, node: NodeDef) -> list[int]:
        declared = getattr(self.op_def(node), "input_arg", ())
        return [dtype for argument in declared for dtype in argument_types(node, argument)]

    def output_types(self, node: NodeDef) -> list[int]:
        declared = getattr(self.op_def(node), "output_arg", ())
        return [dtype for argument in declared for dtype in argument_types(node, argument)]

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset(node.op for body in self.bodies() for node in body.node_defs)

    @cached_property
    def sinks(self) -> list[NodeDef]:
        """The nodes of the main graph that nothing consumes."""
        nodes = self.main.nodes.values()
        consumed = {node_of(reference) for node in nodes for reference in node.input}
        return [node for node in nodes if node.name not in consumed]

    def needed_by(
        self, references: Iterable[str], fed: Collection[TensorName] = ()
    ) -> list[NodeDef]:
        """The nodes of the main graph that run to give these tensors ("^name" for a target)."""
        nodes = self.main.nodes

        def computed(references: Iterable[str]) -> Iterator[str]:
            names = (node_of(each) for each in references if TensorName.parse(each) not in fed)
            return filter(nodes.__contains__, names)

        needed = reachable(computed(references), lambda name: computed(nodes[name].input))
        return [nodes[name] for name in needed]

    def ops_run_by(self, nodes: Iterable[NodeDef]) -> frozenset[str]:
        """Their ops, and those of every function that they reach."""
        return frozenset(self._names_run_by(nodes) - self.functions.keys())

    def functions_run_by(self, nodes: Iterable[NodeDef]) -> set[str]:
        return self._names_run_by(nodes) & self.functions.keys()

    def _names_run_by(self, nodes: Iterable[NodeDef]) -> set[str]:
        def called(name: str) -> Iterable[str]:
            return names_called(self.functions[name].node_def) if name in self.functions else ()

        return set(reachable(names_called(nodes), called))
