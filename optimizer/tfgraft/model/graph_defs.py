"""Walking a GraphDef as it is stored, without making a `Graph` of it."""

from collections.abc import Iterable, Iterator, Sequence

from tensorflow.core.framework.attr_value_pb2 import NameAttrList
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef


def bodies(graph_def: GraphDef) -> list[Sequence[NodeDef]]:
    """The nodes of the main graph, then those of each function."""
    return [graph_def.node, *(function.node_def for function in graph_def.library.function)]


def function_attrs(node: NodeDef) -> Iterator[NameAttrList]:
    """The functions in its attributes, and in theirs."""
    pending = list(node.attr.values())
    while pending:
        attr = pending.pop()
        for function in [attr.func] if attr.HasField("func") else attr.list.func:
            yield function
            pending.extend(function.attr.values())


def names_called(nodes: Iterable[NodeDef]) -> Iterator[str]:
    """Every op and function that the nodes name."""
    for node in nodes:
        yield node.op
        for attr in node.attr.values():
            if attr.HasField("func"):
                yield attr.func.name
            elif attr.HasField("list"):
                yield from (function.name for function in attr.list.func)
