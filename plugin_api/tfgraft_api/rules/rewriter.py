"""The one way to edit a model safely."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tfgraft_api.accuracy import KINDS, Promise
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.item import GrapplerItem
from tfgraft_api.rules.expression import Replacement, misuse
from tfgraft_api.rules.transaction import Transaction
from tfgraft_api.rules.workspace import Workspace
from tfgraft_api.status import Code, StatusError


class Rewriter:
    """What rules run on, and what a whole-graph pass uses to be as safe as a rule.

    The caller says what is equal to what, in any graph of the model. This sees to preserved and
    fed nodes, control dependencies, v1 frames, devices, guards on declared shapes, accuracy, file
    size and dead nodes. Each method but `transaction` is a transaction of one step.
    """

    def __init__(self, item: GrapplerItem, accuracy: Promise | None = None) -> None:
        """Without an `accuracy`, the plugin's own holds, if it has one."""
        self._space = Workspace(item)
        self._accuracy = _stated(accuracy, self._space.journal.accuracy)
        self.anchors = self._space.anchors
        """The graph's `Anchors`, for a pass that moves work by hand."""

    def transaction(self, *roots: Node, accuracy: Promise | None = None) -> Transaction:
        """For a `with` block whose edits happen together or not at all.

        `roots` are the nodes that it is about. One that loses an input goes on waiting for the
        effects, checks and branches behind that input. `--explain` shows a decline at the first.
        """
        return Transaction(self._space, roots, _stated(accuracy, self._accuracy))

    def replace(
        self, old: Node | Value, replacement: Replacement, *, absorbed: Collection[Node] = ()
    ) -> bool:
        """Put `replacement` in the node's place, or return False and change nothing.

        A tuple gives one replacement for each output; None in it marks an unused one.
        """
        with self.transaction(old.node if isinstance(old, Value) else old) as edit:
            edit.replace(old, replacement, absorbed=absorbed)
        return edit.is_committed

    def replace_all(
        self, replacements: Mapping[Node, Replacement], *, absorbed: Collection[Node] = ()
    ) -> bool:
        """Replace all of the nodes, or none. An expression that they share is built once."""
        with self.transaction(*replacements) as edit:
            edit.replace_all(replacements, absorbed=absorbed)
        return edit.is_committed

    def merge(self, duplicate: Node, into: Node) -> bool:
        """Remove a node that computes what another does, from the same inputs, at the same time."""
        with self.transaction(duplicate) as edit:
            edit.merge(duplicate, into)
        return edit.is_committed

    def inline(self, call: Node) -> list[Node] | None:
        """Put a function's body, or a declared op's reference, in its place. Gives the copies."""
        with self.transaction(call) as edit:
            copies = edit.inline(call)
        return [node for node in copies if not node.is_removed] if edit.is_committed else None

    def outline(self, region: Collection[Node], op_type: str | None = None) -> Node | None:
        """Move nodes into a new function. Gives the node that runs it: a call, or that op."""
        with self.transaction(*_last_of(region)) as edit:
            call = edit.outline(region, op_type)
        return call if edit.is_committed else None

    def offload(self, region: Collection[Node], op: str, **attrs: Any) -> Node | None:
        """Put one node of a vendor's op in the place of a region, with its constants. Gives it.

        The node takes `region.inputs` and gives `region.outputs`. Its type attributes follow from
        those; an op with no known definition gets `Tin` and `Tout`. The region is its reference in
        verification, and is not written. None if it was declined, as where the op does not fit.
        """
        with self.transaction(*_last_of(region)) as edit:
            engine = edit.offload(region, op, **attrs)
        return engine if edit.is_committed else None

    def decline(self, node: Node, reason: str) -> None:
        """Record why a node is left alone, for `--explain`."""
        if self._space.journal.records_declines:
            node.graph.note("declined", node, reason)


def _last_of(region: Collection[Node]) -> list[Node]:
    if not isinstance(region, Collection) or not all(isinstance(each, Node) for each in region):
        wanted = "a region is one of those that partition gives, or a list of nodes"
        raise misuse(f"{wanted}, not {region!r:.80}")
    return list(region)[-1:]


def _stated(accuracy: Promise | None, default: Promise | None) -> Promise | None:
    if accuracy is not None and not isinstance(accuracy, Promise):
        raise StatusError(Code.FAILED_PRECONDITION, f"accuracy must be {KINDS}, not {accuracy!r}.")
    return default if accuracy is None else accuracy
