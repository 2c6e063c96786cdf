"""Which v1 while loops a node is inside. TensorFlow runs each loop in a frame of its own."""

from __future__ import annotations

from typing import TypeAlias

from tfgraft_api import ops
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node
from tfgraft_api.graph.order import ancestors, bottom_up, forward_producers

Frame: TypeAlias = tuple[str, ...]
"""The names of the loops around, outermost first."""


def has_frames(graph: Graph) -> bool:
    return any(map(graph.count, ops.ENTERS))


class Frames:
    """It remembers what it finds, which stays true as long as edits keep nodes in their frames."""

    def __init__(self) -> None:
        self._known: dict[Node, Frame] = {}

    def of(self, start: Node) -> Frame:
        """The frame of the node's outputs. One without inputs is outside every loop."""
        if start not in self._known and not has_frames(start.graph):
            return ()
        return bottom_up(start, lambda node: forward_producers(node)[:1], self._after, self._known)

    def _after(self, node: Node) -> Frame:
        sources = forward_producers(node)
        frame = self._known.get(sources[0], ()) if sources else ()
        if node.op in ops.ENTERS:
            return (*frame, node.attrs["frame_name"])
        return frame[:-1] if node.op in ops.EXITS else frame


def frame_problem(graph: Graph, frames: Frames) -> str | None:
    """A clause about the first node that is needed and that TensorFlow could put in no frame."""
    if not has_frames(graph) and not any(map(graph.count, ops.EXITS)):
        return None
    problems = {node: found for node in graph if (found := _problem(node, frames))}
    needed = ancestors(graph.always_run) if problems else {}
    first = next((node for node in problems if node in needed), None)
    return f'the {first.op} node "{first.name}" {problems[first]}' if first else None


def results_in_loops(graph: Graph, frames: Frames) -> dict[str, Frame]:
    """By name, the outputs of a graph or function that have a value at each step of a loop."""
    if not has_frames(graph):
        return {}
    fetched = [graph[name] for name in sorted(graph.interface.fetched_names) if name in graph]
    results = graph.function.results if graph.function else fetched
    return {node.name: frame for node in results if (frame := frames.of(node))}


def _problem(node: Node, frames: Frames) -> str | None:
    if not (sources := node.producers):
        return None
    frame = frames.of(sources[0])
    for source in sources[1:]:
        if (other := frames.of(source)) != frame:
            return (
                f'has inputs from two frames: "{sources[0].name}" is {describe(frame)}, '
                f'and "{source.name}" is {describe(other)}'
            )
    return "leaves a loop, but is in none" if node.op in ops.EXITS and not frame else None


def describe(frame: Frame) -> str:
    return f'inside the loop "{frame[-1]}"' if frame else "outside every loop"
