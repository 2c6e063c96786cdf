"""The parts of a model that converters recognize by their exact form."""

from collections.abc import Iterator

from tfgraft_api import ops
from tfgraft_api.analysis.frames import Frames, has_frames
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node
from tfgraft_api.graph.order import ancestors

_INTERFACES = ("api_implements", "_implements")
_ARITHMETIC = frozenset({"Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg", "Pow", "Square"})
_LONGEST_ARM = 4


def recognized_functions(library: Library) -> set[str]:
    """Those of loops, those marked as a layer that a converter may have an op for, and callees.

    tf2onnx takes a loop's first two variables for its counter and limit, and finds an LSTM or a
    GRU by the body's spelling. TFLite finds Keras 2's LSTM by its mark and its arguments.
    """
    loops = (node for graph in library.graphs for node in graph.find(*ops.LOOPS))
    names = [name for loop in loops for name in loop.functions]
    names += [f.name for f in library if any(mark in f.attrs for mark in _INTERFACES)]
    return set(library.reachable(names))


def recognized_nodes(library: Library) -> set[Node]:
    """The nodes that run in those functions, or in a v1 loop. Even their edges matter."""
    functions, frames = recognized_functions(library), Frames()
    found: set[Node] = set()
    for graph in library.graphs:
        if graph.function_name in functions:
            found.update(ancestors(graph.always_run))
        elif has_frames(graph):
            needed = ancestors(graph.always_run)
            # What an `Enter` takes is computed outside, and may be replaced.
            found.update(node for node in needed if node.op not in ops.ENTERS and frames.of(node))
    return found


def recognized_ops(library: Library) -> set[Node]:
    """The nodes of smaller idioms, which must stay while what they take may be replaced.

    They are a loop's lists, the ends of a dilated convolution, and GELU.
    """
    found: set[Node] = set()
    for graph in library.graphs:
        nodes = set(graph.find(*ops.TENSOR_LISTS, "BatchToSpaceND")).union(*gelus_in(graph))
        found |= nodes and nodes.intersection(ancestors(graph.always_run))
    return found


def gelus_in(graph: Graph) -> Iterator[set[Node]]:
    """TFLite has no `Erf` or `Erfc`, but it has an op for the whole of GELU."""
    for gate in graph.find("Erf", "Erfc"):
        found = {gate}
        for _ in range(_LONGEST_ARM):
            found |= {near for node in found for near in _chained(node) if near.op in _ARITHMETIC}
        yield found


def _chained(node: Node) -> Iterator[Node]:
    """Its neighbours over values that have no other use."""
    yield from (value.node for value in node.inputs if len(value.uses) == 1)
    if len(node.output.uses) == 1:
        yield from node.output.consumers


def fits_no_idiom(node: Node) -> bool:
    """Whether it is an op, such as a check, that converters are better off without."""
    is_structure = node.is_call or node.op in ops.V1_CONTROL_FLOW or node.op.startswith("Tensor")
    return not is_structure and node.op not in ops.PORTABLE and node.op not in ops.FUNCTION_ENDS
