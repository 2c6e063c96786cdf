"""What a plugin must leave as it found it: a well-formed graph, with every preserved node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tfgraft_api import Code, DType, Function, Graph, Interface, Library, Node, StatusError, ops
from tfgraft_api.analysis import frames
from tfgraft_api.graph.checks import is_device_name, problem

KEEP_NAMES = "Nodes in item.nodes_to_preserve must keep their names and outputs."
STAY_IN_FRAME = (
    "In a v1 loop, a constant needs a control input from that loop, and any other value from "
    "outside needs an Enter. A Rewriter sees to the constants in an op.X(...) expression."
)


class BreachError(StatusError):
    """Its message completes the sentence "the plugin ..."."""

    def __init__(self, what: str, advice: str = "") -> None:
        super().__init__(Code.FAILED_PRECONDITION, what)
        self.advice = advice


def check_input(library: Library) -> None:
    """Refuse a model that is malformed from the start, so that no plugin is blamed for it."""
    for graph in library.graphs:
        if found := _first_problem(graph, graph.nodes):
            raise StatusError(Code.INVALID_ARGUMENT, f"the model is malformed: {found}.")


class Contract:
    """Made before a plugin runs, and checked after."""

    def __init__(self, library: Library, roles: Mapping[str, str]) -> None:
        """`roles` says why a node of the main graph is preserved, where the caller knows."""
        self._library = library
        self._roles = roles
        self._preserved = {graph: _preserved(graph) for graph in library.graphs}
        self._frames = {graph: _frame_facts(graph) for graph in library.graphs}
        self._devices = {node.device for graph in library.graphs for node in graph.nodes}
        self._signatures = {
            name: _signature(function) for name in library.pinned if (function := library.get(name))
        }

    def check(self) -> None:
        for name, signature in self._signatures.items():
            function = self._library.get(name)
            if function is None or _signature(function) != signature:
                change = "removed" if function is None else "changed the signature of"
                raise BreachError(f'{change} the function "{name}", which the model exports.')
        for graph in self._library.graphs:
            if graph.touched:
                self._check_preserved(graph)
                self._check_devices(graph)
                _check_edges(graph)
                self._check_frames(graph)
            # A call can be broken by an edit to its function alone.
            if found := _first_problem(graph, self._library.calls_in(graph)):
                raise malformed(found)

    def _check_preserved(self, graph: Graph) -> None:
        for name, dtypes in self._preserved.get(graph, {}).items():
            if name not in graph:
                raise BreachError(f"removed {self._describe(graph, name)}.", KEEP_NAMES)
            node = graph[name]
            present = [value.dtype for value in node.outputs]
            is_known = graph.library.output_ports(node.attrs) is not None
            if is_known and None not in dtypes and present[: len(dtypes)] != dtypes:
                what = f"changed the outputs of {self._describe(graph, name)}"
                raise BreachError(
                    f"{what}, from {_names(dtypes)} to {_names(present)}.", KEEP_NAMES
                )

    def _check_devices(self, graph: Graph) -> None:
        """A name that the model came with is not the plugin's fault."""
        placed = (n for n in graph.touched if n.device not in self._devices and not n.is_removed)
        for node in sorted(placed, key=attrgetter("serial")):
            if not is_device_name(node.device):
                reason = f'{_where(graph)}the node "{node.name}" has the device {node.device!r}'
                raise malformed(reason, 'A device is named like "/device:NPU:0".')

    def _check_frames(self, graph: Graph) -> None:
        """A fault that the model came with may move with its nodes, so it excuses any other."""
        now = _frame_facts(graph)
        if now.problem and not any(before.problem for before in self._frames.values()):
            raise malformed(_where(graph) + now.problem, STAY_IN_FRAME)
        excused = self._frames[graph].results_in_loops if graph in self._frames else {}
        for name, frame in now.results_in_loops.items():
            if name not in excused:
                reason = f'{_where(graph)}the result "{name}" is {frames.describe(frame)}'
                raise malformed(reason, "A value leaves a v1 loop through an Exit.")

    def _describe(self, graph: Graph, name: str) -> str:
        if graph.function is not None:
            role = f'which the function "{graph.function.name}" must run'
        elif name in self._roles:
            role = self._roles[name]
        elif name in graph.interface.fed_names:
            role = "an input"
        elif name in graph.interface.fetched_names:
            role = "an output"
        else:
            role = "which is to be kept"
        return f'the node "{name}", {role}'


def malformed(reason: str, advice: str = "") -> BreachError:
    return BreachError(f"left a malformed graph: {reason.rstrip('.')}.", advice)


class _FrameFacts(NamedTuple):
    stamp: tuple[int, Interface]
    problem: str | None
    results_in_loops: dict[str, frames.Frame]


_known_frames: WeakKeyDictionary[Graph, _FrameFacts] = WeakKeyDictionary()


def _frame_facts(graph: Graph) -> _FrameFacts:
    """One edge can move all below it into another frame, so a changed graph is walked whole."""
    facts, stamp = _known_frames.get(graph), (graph.version, graph.interface)
    if facts is None or facts.stamp != stamp:
        found = frames.Frames()
        facts = _known_frames[graph] = _FrameFacts(
            stamp, frames.frame_problem(graph, found), frames.results_in_loops(graph, found)
        )
    return facts


def _check_edges(graph: Graph) -> None:
    touched = [node for node in graph.touched if not node.is_removed]
    nearby = {*touched, *(user for node in touched for user in node.consumers)}
    if found := _first_problem(graph, nearby):
        raise malformed(found)
    try:
        iter(graph)  # Sorting finds cycles.
    except StatusError as error:
        raise malformed(error.message) from None


def _first_problem(graph: Graph, nodes: Iterable[Node]) -> str | None:
    graph.touched.clear()
    problems = [(node.serial, found) for node in nodes if (found := problem(node))]
    return _where(graph) + min(problems)[1] if problems else None


def _where(graph: Graph) -> str:
    return f'in the function "{graph.function.name}", ' if graph.function else ""


def _preserved(graph: Graph) -> dict[str, list[DType]]:
    """A function may lose arguments and results, as long as its callers agree."""
    nodes = graph.preserved
    if graph.function is not None:
        nodes = [node for node in nodes if node.op not in ops.FUNCTION_ENDS]
    return {node.name: [value.dtype for value in node.outputs] for node in nodes}


def _signature(function: Function) -> list[list[DType]]:
    return [[node.attrs["T"] for node in side] for side in (function.arguments, function.results)]


def _names(dtypes: list[DType]) -> str:
    return f"({', '.join(dtype.name for dtype in dtypes)})"
