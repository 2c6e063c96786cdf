"""Compute once what several nodes compute alike."""

from collections import Counter
from collections.abc import Hashable

import tensorflow as tf

from tfgraft_api import EXACT, Graph, GrapplerItem, Node, Rewriter, ops


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    first_by_key: dict[Hashable, Node] = {}
    rewriter = Rewriter(item, EXACT)
    constants = Counter((each.nbytes, *each.shape) for node in graph if (each := node.tensor))
    for node in filter(_is_mergeable, graph):
        if node.tensor and constants[node.tensor.nbytes, *node.tensor.shape] == 1:
            continue  # Its key would read a weight that can have no equal.
        key = _key(node)
        first = first_by_key.setdefault(key, node)
        if first is node or (not node.is_preserved and rewriter.merge(node, into=first)):
            continue
        if not first.is_preserved:
            rewriter.merge(first, into=node)
            first_by_key[key] = node


def _is_mergeable(node: Node) -> bool:
    if node.is_pure:
        return True
    if node.is_fed or any(value.is_ref for value in node.inputs):
        return False
    if node.op == "Enter":  # A loop variable's Enter belongs to its own Merge.
        return bool(node.attrs["is_constant"])
    if node.op == "Switch":  # TensorFlow takes a loop apart by its Switch nodes.
        return node.inputs[1].op != "LoopCond"
    return node.op in ops.CALLS and node.graph.library.is_pure(node)


def _key(node: Node) -> Hashable:
    inputs: Hashable = tuple(node.inputs)
    if node.op in ops.COMMUTATIVE and node.inputs[0].dtype is not tf.string:
        inputs = frozenset(node.inputs)
    controls = frozenset(node.control_inputs) if node.control_inputs else None
    tensor = node.tensor and node.tensor.key
    return node.op, node.attrs, tensor, inputs, controls, _placement_and_marks(node)


def _placement_and_marks(node: Node) -> Hashable:
    if not node.annotations:
        return node.device, (), ()
    device, groups = node.placement
    # It does not matter where an axis or a scalar lives.
    is_few_numbers = node.tensor is not None and node.tensor.size <= 8
    other = node.annotations.updated({}, without=("_class", "_output_shapes"))
    return device, () if is_few_numbers else groups, other or ()
