"""Where a replacement would lose a custom gradient."""

from collections.abc import Collection

from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import reachable


def skips_a_custom_gradient(root: Node, kept: Collection[Value]) -> bool:
    """Whether the root has one, or a node between it and what its replacement reads."""
    if all(value.constant is not None for value in root.inputs):
        return False
    if root.custom_gradient:
        return True
    sources = {value for value in kept if value.constant is None and _carries_gradients(value)}
    if not sources or not any(map(_carries_gradients, root.outputs)):
        return False

    def operands(node: Node) -> list[Node]:
        return [v.node for v in node.inputs if v not in sources and _carries_gradients(v)]

    marked = [node for node in reachable([root], operands) if node.custom_gradient]
    return any(not sources.isdisjoint(node.inputs) for node in reachable(marked, operands))


def _carries_gradients(value: Value) -> bool:
    dtype = value.dtype
    return dtype is None or not (dtype.is_integer or dtype.is_bool)
