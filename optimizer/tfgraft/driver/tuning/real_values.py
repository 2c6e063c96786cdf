"""What the call that a model is tuned for really computes, where shapes alone cannot tell."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tfgraft.execution.loaders import Request
from tfgraft.execution.observing import observe
from tfgraft.execution.sandbox import LoadSpec
from tfgraft.runtime.shortages import MachineError
from tfgraft_api import Array, Graph, StatusError, Value


class RealValues:
    """They are kept by name, since each run of the passes makes the graphs anew."""

    def __init__(self, request: Request, original: LoadSpec) -> None:
        self._request, self._original = request, original
        self._arrays: dict[tuple[str | None, str], Array | None] = {}
        self._shapes: dict[str | None, dict[str, list[int]]] = {}

    def array(self, value: Value) -> Array | None:
        """Such as a mask or some ids. In a loop, that of the first step."""
        graph = value.node.graph
        if (key := (graph.function_name, value.name)) not in self._arrays:
            self._arrays[key] = next(iter(self._first(graph, [value], as_shapes=False)), None)
        return self._arrays[key]

    def shape(self, value: Value, with_others: Callable[[], Sequence[Value]]) -> list[int] | None:
        """One run gives those of all the values of its graph that will be asked for."""
        graph = value.node.graph
        if graph.function_name not in self._shapes:
            values = with_others()
            pairs = zip(values, self._first(graph, values, as_shapes=True), strict=False)
            self._shapes[graph.function_name] = {v.name: shape.tolist() for v, shape in pairs}
        return self._shapes[graph.function_name].get(value.name)

    def _first(self, graph: Graph, values: Sequence[Value], as_shapes: bool) -> Sequence[Array]:
        try:
            return next(
                observe(graph, values, [self._request], self._original, as_shapes=as_shapes), ()
            )
        except MachineError:
            raise
        except StatusError:  # Made-up values must do.
            return ()
