"""Whatever is to run or convert a graph. Passes and the rewriter ask it for its objections."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from tfgraft_api import ops
from tfgraft_api.analysis import idioms
from tfgraft_api.analysis.compilation import compiled_functions, is_marked_for_a_compiler
from tfgraft_api.graph.attributes import Attributes
from tfgraft_api.graph.compatibility import TooNewError
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node

Review: TypeAlias = Callable[[Iterable[Node]], str | None]
"""Given the nodes that an edit has made, it gives the objection to that edit, if any."""


class Target:
    """The model's own TensorFlow, and XLA where it compiles the graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def is_compiled(self) -> bool:
        function = self._graph.function
        return function is not None and function.name in compiled_functions(self._graph.library)

    def watch(self) -> None:
        """Have the journal count edits to the parts of the model that must keep their form."""

    def objection_to(self, op: str, attrs: Mapping[str, Any]) -> str | None:
        if op not in ops.PORTABLE and op not in ops.PLAIN_CALLS and self.is_compiled:
            return f"{op} might not compile with XLA"
        try:
            self._graph.library.compatibility.adapted(Attributes.of(op, attrs))
        except TooNewError as error:
            return error.message
        return None

    def objection_to_sharing(self, node: Node) -> str | None:
        return None

    def objection_to_branching(self, node: Node) -> str | None:
        if self.is_compiled or is_marked_for_a_compiler(node):
            return "it needs a run-time test, which is not for what XLA compiles"
        return None

    def review(self, roots: Sequence[Node]) -> Review | None:
        """Call it before an edit to those nodes. None if there can be no objection."""
        return None


class PortableTarget(Target):
    """Those, and the converters."""

    def watch(self) -> None:
        library = self._graph.library
        library.compatibility.is_portable = True
        library.journal.watched = idioms.recognized_nodes(library)
        library.journal.watched_ops = idioms.recognized_ops(library)

    def objection_to(self, op: str, attrs: Mapping[str, Any]) -> str | None:
        if tools := ops.converters_without(op, with_opencv=_suits_opencv(self._graph)):
            return f"{op} might not convert to {', '.join(tools)}"
        return super().objection_to(op, attrs)

    def objection_to_sharing(self, node: Node) -> str | None:
        if any(map(node.graph.count, ops.IN_OPENCV_PATTERNS)) and _suits_opencv(node.graph):
            return "with --portable, patterns that OpenCV fuses share no nodes"
        return None

    def objection_to_branching(self, node: Node) -> str:
        return "it needs a run-time test, which --portable rules out"

    def review(self, roots: Sequence[Node]) -> Review:
        journal = self._graph.library.journal
        before, is_welcome = journal.watched_edits, roots and all(map(idioms.fits_no_idiom, roots))

        def objection(made: Iterable[Node]) -> str | None:
            if journal.watched_edits != before and not is_welcome:
                return "with --portable, it keeps the form by which converters recognize it"
            for node in made:
                name = ops.ignored_by_opencv(node.op, node.attrs)
                if name and not node.is_removed and _suits_opencv(node.graph):
                    return f"with --portable, {node.op} may not use {name}: OpenCV ignores it"
            return None

        return objection


def _suits_opencv(graph: Graph) -> bool:
    """Whether OpenCV might load the graph."""
    return not any(map(graph.count, ops.BEYOND_OPENCV))
