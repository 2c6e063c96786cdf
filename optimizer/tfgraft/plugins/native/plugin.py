"""A compiled plugin as an ordinary `init_graph`, whose callbacks talk to a child process."""

import dataclasses
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft.plugins.native import child
from tfgraft.plugins.native.placement import PlacedGraph
from tfgraft.runtime.shortages import WorkerKilledError
from tfgraft.runtime.worker import Worker, WorkerLost
from tfgraft_api import (
    Code,
    Graph,
    GrapplerItem,
    InitGraph,
    Interface,
    OptimizerRegistrationParams,
    StatusError,
    ops,
)
from tfgraft_api.graph.signature import expand

T = TypeVar("T")

_LONGEST_TIMEOUT = 2_000_000  # The most that poll() takes, about 23 days.


def load_library(path: Path, timeout: float) -> InitGraph:
    """The `init_graph` of a library. Each call into the library has `timeout` seconds.

    The child process ends when nothing refers any longer to the params that were filled in.
    """
    if not timeout > 0:
        message = f"the plugin timeout must be a positive number of seconds, not {timeout}."
        raise StatusError(Code.INVALID_ARGUMENT, message)

    def init_graph(params: OptimizerRegistrationParams) -> None:
        _Library(path.absolute(), min(timeout, _LONGEST_TIMEOUT)).init_graph(params)

    return init_graph


class _State(NamedTuple):
    pointer: int | None
    children_lost: int
    """The count when it was made. A pointer means nothing to a later child."""


class _Library:
    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._worker = Worker()
        self._lock = threading.RLock()
        self._children_lost = 0

    def init_graph(self, params: OptimizerRegistrationParams) -> None:
        try:
            registration = self._call("TF_InitGraph", child.register)
        except StatusError:
            self._worker.close()
            raise
        for field in dataclasses.fields(params):
            setattr(params, field.name, getattr(registration.params, field.name))
        for name in registration.callbacks:
            setattr(params.optimizer, name, getattr(self, name))

    def create_func(self) -> _State:
        with self._lock:
            return _State(self._call("create_func", child.create), self._children_lost)

    def destroy_func(self, state: _State | None) -> None:
        with self._lock:
            if self._is_lost(state):
                return
            self._call("destroy_func", child.destroy, state and state.pointer)

    def optimize_func(self, state: _State | None, graph: Graph, item: GrapplerItem) -> None:
        placed = PlacedGraph(graph, item.settings.device)
        interface = Interface(
            tuple(item.feed_nodes), tuple(item.fetch_nodes), tuple(sorted(item.nodes_to_preserve))
        )
        with self._lock:
            if self._is_lost(state):
                raise StatusError(Code.UNAVAILABLE, f"the process of {self._path} has ended.")
            answer = self._call(
                "optimize_func",
                child.optimize,
                state and state.pointer,
                placed.graph_def.SerializeToString(),
                interface,
            )
        if answer is not None and (graph_def := placed.unplace(answer.graph_def)) is not None:
            graph.assign(graph_def)
            _label_outputs(graph, answer.op_defs)

    def _is_lost(self, state: _State | None) -> bool:
        return state is not None and state.children_lost != self._children_lost

    def _call(self, callback: str, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self._worker.call(function, self._path, *arguments, timeout=self._timeout)
        except WorkerLost as lost:
            self._children_lost += 1
            raise self._explain(lost, callback) from None
        except KeyboardInterrupt:
            self._children_lost += 1
            raise

    def _explain(self, lost: WorkerLost, callback: str) -> StatusError:
        if lost.is_external:
            return WorkerKilledError("runs compiled plugins", lost)
        message = f"the library {self._path} {lost.cause} in its {callback}."
        if lost.timed_out:
            message += " If it needs longer, raise --plugin-timeout."
        if lost.log:
            message += f"\nThe end of what it printed:\n{lost.log}"
        return StatusError(Code.DEADLINE_EXCEEDED if lost.timed_out else Code.INTERNAL, message)


def _label_outputs(graph: Graph, op_defs: Mapping[str, OpDef]) -> None:
    """A function body spells outputs by name, and only the child knows the library's own ops."""
    own_ops = [op for op in op_defs if ops.definition(op) is None]
    for node in graph.find(*own_ops):
        op_def = op_defs[node.op]
        defaults = {a.name: a.default_value for a in op_def.attr if a.name not in node.attrs}
        ports = expand(op_def.output_arg, node.attrs.updated(defaults))
        for value, port in zip(node.outputs, ports, strict=False):
            value.label = port.label
