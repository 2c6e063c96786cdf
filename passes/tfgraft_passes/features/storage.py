"""Whether rearranging some weights would store them twice.

A TF2 model has them in each of its functions, and those may not all be rewritten alike.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from tfgraft_api import Library, Node, Shape, Tensor, Value

_NEGLIGIBLE_SHARE = 0.02
"""Of all the model's constants."""
_NEGLIGIBLE_BYTES = 512


class Storage:
    def __init__(self, library: Library) -> None:
        self._library = library

    def has_twin(self, weights: Value, use_of: Callable[[Node], object] = id) -> bool:
        """Whether another graph holds the same constant, for another use.

        `use_of` is equal for the constants that will be rearranged alike.
        """
        tensor, graph = weights.constant, weights.node.graph
        assert tensor
        holders = self._constants[tensor.shape]
        twins = (n for n, each in holders if n.graph is not graph and each.key == tensor.key)
        return any(use_of(twin) != use_of(weights.node) for twin in twins)

    def costly_twins(
        self, tables: Iterable[Value], use_of: Callable[[Node], object] = id
    ) -> set[Value]:
        """Those that have a twin, unless they are negligible all together."""
        twins = {table for table in tables if self.has_twin(table, use_of)}
        is_costly = twins and not self.is_negligible(sum(each.array.nbytes for each in twins))
        return twins if is_costly else set()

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
