"""What a value must keep waiting for, whatever it is rewritten into.

An anchor is something upstream that matters for more than its value: a side effect, a check, a
read of state, a control input, or the branch or loop that the value lives in. A rewrite that no
longer consumes a value gets control edges from that value's nearest anchors.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import TypeAlias

from tfgraft_api import ops
from tfgraft_api.analysis.frames import Frames
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import bottom_up, reachable

Anchor: TypeAlias = Node | Value
"""A `Value` where a control edge from its node would mean something else: see `needs_relay`."""

_IS_REF = attrgetter("is_ref")
_MOST_PER_NODE = 8
_SEARCH_STEPS = 64


def needs_relay(node: Node) -> bool:
    """Whether to wait for one of the node's outputs through an `Identity`, not for the node.

    A control edge from a `Switch` is live in both branches, and one from a fed node runs it.
    """
    return node.op in ops.SWITCHES or (node.is_fed and node.op not in ("Placeholder", "_Arg"))


def node_of(anchor: Anchor) -> Node:
    return anchor.node if isinstance(anchor, Value) else anchor


class Anchors:
    """Finds anchors: the side effects, checks, and v1 branches and loops upstream of a node.

    A replacement goes on waiting for the anchors of what it replaces. This remembers what it finds,
    so call `forget` after changing control edges directly.
    """

    def __init__(self) -> None:
        self._above: dict[Node, tuple[Anchor, ...]] = {}
        self._found_at: list[tuple[int, Node]] = []
        self._frames = Frames()

    def forget(self, since: int = -1) -> None:
        """Forget everything, or what was found after that many edits."""
        while self._found_at and self._found_at[-1][0] > since:
            self._above.pop(self._found_at.pop()[1], None)

    def of(self, value: Value) -> tuple[Anchor, ...]:
        """The nearest anchors that a consumer of `value` waits for."""
        node = value.node
        if node.tensor is not None and not node.control_inputs:
            return ()
        if _is_anchor(node):
            return (value,) if needs_relay(node) else (node,)
        above = self.above(node)
        if above and needs_relay(node):
            return (value,)
        return above if len(above) <= _MOST_PER_NODE else (node,)

    def above(self, start: Node) -> tuple[Anchor, ...]:
        """The nearest anchors that a node waits for."""
        if self._knows(start):
            return self._above[start]
        return bottom_up(start, self._unknown_sources, self._find_above, self._above)

    def _unknown_sources(self, node: Node) -> list[Node]:
        computed = [value.node for value in node.inputs if value.node.tensor is None]
        return [each for each in computed if not self._knows(each) and not _is_anchor(each)]

    def _find_above(self, node: Node) -> tuple[Anchor, ...]:
        self._found_at.append((node.graph.library.journal.edits, node))
        found = [anchor for value in node.inputs for anchor in self.of(value)]
        return tuple(dict.fromkeys([*found, *node.control_inputs]))

    def lost(self, root: Node, kept: Collection[Value], absorbed: Collection[Node]) -> list[Anchor]:
        """The anchors that `root` would lose by consuming only `kept`.

        The replacement answers for the `absorbed` nodes themselves, unless they are checks.
        """
        needed: dict[Anchor, None] = {}
        region, seen = [root], {root}

        def need(anchors: Iterable[Anchor]) -> None:
            for anchor in anchors:
                source = node_of(anchor)
                if source not in absorbed or source.op == "EnsureShape":
                    needed[anchor] = None
                elif source not in seen:
                    region.append(source)
                    seen.add(source)

        for node in region:
            need(node.control_inputs)
            for value in node.inputs:
                source = value.node
                if value in kept or source in seen:
                    continue
                is_plain = source.is_pure and not _is_anchor(source)
                # Most rewrites are settled nearby, without a look at the rest of the graph.
                if is_plain and (len(region) < 8 or not source.inputs or source in absorbed):
                    region.append(source)
                    seen.add(source)
                else:
                    need(self.of(value))
        missing = self.not_implied(needed, kept) if needed else []
        return [each for each in missing if self.not_implied(self._members(each), kept)]

    def _members(self, anchor: Anchor) -> list[Anchor]:
        """The anchor, or the many that it only stands for: waiting for it would keep it alive."""

        def groups(anchors: Iterable[Anchor]) -> list[Node]:
            plain = (each for each in anchors if isinstance(each, Node) and each.is_pure)
            return [n for n in plain if not _is_anchor(n) and len(self.above(n)) > _MOST_PER_NODE]

        found = reachable(groups([anchor]), lambda node: groups(self.above(node)), _SEARCH_STEPS)
        members = [each for node in found for each in self.above(node) if each not in found]
        return members or [anchor]

    def not_implied(self, wanted: Iterable[Anchor], values: Iterable[Value]) -> list[Anchor]:
        """Those of `wanted` that a consumer of `values` is not seen to wait for already."""
        if not (missing := dict.fromkeys(wanted)):
            return []

        def further(anchor: Anchor) -> Iterable[Anchor]:
            missing.pop(anchor, None)
            node = node_of(anchor)
            goes_on = missing and node.op not in ops.WAIT_FOR_ANY and not node.is_fed
            return self.above(node) if goes_on else ()

        nearest = [a for v in values for a in (v if needs_relay(v.node) else v.node, *self.of(v))]
        found = reachable(nearest, further, _SEARCH_STEPS)
        return [anchor for anchor in missing if anchor not in found]

    def is_in_loop(self, node: Node) -> bool:
        """Whether the node's outputs are inside a v1 while loop."""
        return bool(self._frames.of(node))

    def frame_of(self, node: Node) -> Anchor | None:
        """What a new constant must wait for to be in the same v1 loop as the node."""
        if not self.is_in_loop(node):
            return None
        return min(self.above(node), key=lambda anchor: isinstance(anchor, Value))

    def control_source(self, anchor: Anchor) -> Node:
        """The node from which a control edge stands for `anchor`."""
        if isinstance(anchor, Node):
            return anchor
        if not needs_relay(anchor.node):
            return anchor.node
        for node, _ in anchor.uses:
            if node.op == "Identity" and not node.control_inputs and not node.is_fed:
                return node
        name, device = f"{anchor.node.name}/relay", anchor.node.device
        return anchor.node.graph.add("Identity", [anchor], name=name, device=device)

    def _knows(self, node: Node) -> bool:
        """Forgets what has come to name a removed node."""
        if (known := self._above.get(node)) and any(node_of(each).is_removed for each in known):
            del self._above[node]
        return node in self._above


def _is_anchor(node: Node) -> bool:
    if node.op in ops.PURE:
        return node.op == "EnsureShape" or True in map(_IS_REF, node.inputs)
    if node.op in ops.INPUTS or node.op in ops.RANDOM or ops.declaration(node.op):
        return False
    if node.functions:
        return not node.graph.library.is_skippable(node)
    return bool(node.inputs) or ops.has_side_effects(node.op)
