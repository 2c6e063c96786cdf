"""The `GrapplerItem` that the host hands to plugins."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias

from tfgraft.runtime import kernels
from tfgraft.runtime.inference import INFERENCE, InferredProperties
from tfgraft_api import (
    Array,
    Graph,
    GraphProperties,
    GrapplerItem,
    Node,
    Region,
    RegionEdit,
    Replacement,
    Settings,
    Tensor,
    Value,
)

Observer: TypeAlias = Callable[[Graph, Sequence[Value]], Iterator[tuple[Array, ...]]]
"""Whoever answers `observe`."""


class Chooser(Protocol):
    """Whoever answers `choose`, `choose_edit` and `tries`."""

    def choose(
        self, item: GrapplerItem, node: Node, options: Mapping[str, Replacement]
    ) -> str | None: ...

    def choose_edit(
        self, item: GrapplerItem, region: Sequence[Node], edits: Mapping[str, RegionEdit]
    ) -> str | None: ...

    def tries(self, item: GrapplerItem, label: str, nodes: Sequence[Node]) -> bool: ...


class HostItem(GrapplerItem):
    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        chooser: Chooser | None = None,
        observer: Observer | None = None,
    ) -> None:
        super().__init__(graph, settings)
        self._chooser, self._observer = chooser, observer
        graph.library.inference = INFERENCE
        if graph.function is None:  # Each plugin starts at the main graph.
            self._target.watch()

    def infer_statically(
        self,
        assume_valid_feeds: bool = False,
        aggressive_shape_inference: bool = False,
        include_input_tensor_values: bool = False,
        include_output_tensor_values: bool = False,
    ) -> GraphProperties:
        return InferredProperties(
            self.graph,
            assume_valid_feeds,
            aggressive_shape_inference,
            include_input_tensor_values,
            include_output_tensor_values,
        )

    def evaluate(self, node: Node, inputs: Sequence[Tensor], max_bytes: int) -> list[Tensor] | None:
        return kernels.evaluate(node, inputs, max_bytes)

    def observe(self, values: Iterable[Value]) -> Iterator[tuple[Array, ...]]:
        listed = [values] if isinstance(values, Value) else list(values)
        return self._observer(self.graph, listed) if self._observer else iter(())

    def choose(self, node: Node, options: Mapping[str, Replacement]) -> str | None:
        return self._chooser.choose(self, node, options) if self._chooser else None

    def choose_edit(self, region: Region, edits: Mapping[str, RegionEdit]) -> str | None:
        return self._chooser.choose_edit(self, region, edits) if self._chooser else None

    def tries(self, label: str, nodes: Sequence[Node]) -> bool:
        return self._chooser is not None and self._chooser.tries(self, label, nodes)
