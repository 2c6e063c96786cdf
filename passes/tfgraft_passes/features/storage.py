"""Whether rearranging some weights would store them twice.

A TF2 model has them in each of its functions, and those may not all be rewritten alike.
"""

from collections import defaultdict
from functools import cached_property

from tfgraft_api import Library, Node, Shape, Tensor, Value

_NEGLIGIBLE_SHARE = 0.02
"""Of all the model's constants."""
_NEGLIGIBLE_BYTES = 512


class Storage:
    def __init__(self, library: Library) -> None:
        self._library = library

    def has_twin(self, weights: Value) -> bool:
        """Whether another graph of the model holds the same constant."""
        tensor, graph = weights.constant, weights.node.graph
        assert tensor
        holders = self._constants[tensor.shape]
        return any(node.graph is not graph and each.key == tensor.key for node, each in holders)

    def is_negligible(self, size: int) -> bool:
        """Whether that many more bytes would hardly show."""
        return size <= max(_NEGLIGIBLE_SHARE * self._total_bytes, _NEGLIGIBLE_BYTES)

    @cached_property
    def _constants(self) -> dict[Shape, list[tuple[Node, Tensor]]]:
        found = defaultdict(list)
        for node in (node for graph in self._library.graphs for node in graph.find("Const")):
            if node.tensor:
                found[node.tensor.shape].append((node, node.tensor))
        return found

    @cached_property
    def _total_bytes(self) -> int:
        tensors = (tensor for alike in self._constants.values() for _, tensor in alike)
        return sum({tensor.key: tensor.stored_bytes for tensor in tensors}.values())
