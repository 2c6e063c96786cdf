"""What a rewriter remembers from one transaction to the next."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from weakref import WeakKeyDictionary

from tfgraft_api import ops
from tfgraft_api.analysis.contexts import Contexts
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.item import GrapplerItem
from tfgraft_api.rules.anchors import Anchors, node_of
from tfgraft_api.rules.buffers import overwritten_nodes
from tfgraft_api.rules.building import placement_of
from tfgraft_api.rules.declining import Decline
from tfgraft_api.rules.expression import Operation
from tfgraft_api.rules.gradients import skips_a_custom_gradient
from tfgraft_api.rules.guards import Guards


class Workspace:
    """It serves every graph of the item's model."""

    def __init__(self, item: GrapplerItem) -> None:
        self.settings, self.target = item.settings, item._target
        self.journal = item.graph.library.journal
        self.compatibility = item.graph.library.compatibility
        self.anchors = Anchors()
        self.guards = Guards()
        self._item = item
        self._items = {item.graph: item}
        self._overwritten: dict[Graph, set[Node]] = {}
        self._has_custom_gradients: dict[Graph, bool] = {}
        self._built: WeakKeyDictionary[Operation, tuple[Node, Hashable]] = WeakKeyDictionary()

    def item_of(self, graph: Graph) -> GrapplerItem:
        if graph not in self._items:
            self._items[graph] = self._item.for_graph(graph)
        return self._items[graph]

    def is_overwritten(self, node: Node) -> bool:
        """Whether it must go on making a tensor of its own, for an in-place op to write into."""
        if node.graph not in self._overwritten:
            self._overwritten[node.graph] = overwritten_nodes(node.graph)
        return node in self._overwritten[node.graph]

    def check_replaceable(self, node: Node) -> None:
        if node.is_fed:
            raise Decline("the node is fed")
        if self.is_overwritten(node):
            raise Decline("an in-place op writes into its output")

    def check_mergeable(self, duplicate: Node, into: Node) -> None:
        """That they compute the same is the caller's word. When and where they do is not."""
        for node in (duplicate, into):
            self.check_replaceable(node)
        if duplicate.is_preserved:
            raise Decline("it is preserved")
        is_beside = duplicate.device == into.device or duplicate.placement[0] == into.placement[0]
        if duplicate.graph is not into.graph or not is_beside:
            raise Decline("the nodes are in different graphs, or on different devices")
        if {*duplicate.inputs, *duplicate.control_inputs} != {*into.inputs, *into.control_inputs}:
            raise Decline("the nodes wait for different things")
        if duplicate.custom_gradient != into.custom_gradient:
            raise Decline("a custom gradient would be lost")

    def check_readable(self, old: Node | Value, values: Collection[Value]) -> None:
        """What stands for `old` is to read those values, which `old` itself did not."""
        for value in values:
            if self.is_overwritten(value.behind(*ops.VIEWS).node):
                raise Decline(f'an in-place op writes into "{value.name}"')
        node = node_of(old)
        if values and any(map(node.graph.count, ops.SWITCHES)) and self._gains_anchors(old, values):
            contexts = Contexts(node.graph)
            if any(contexts.of(value).gates & ~contexts.of(old).gates for value in values):
                raise Decline("the replacement is on a v1 branch that may not be taken")

    def _gains_anchors(self, old: Node | Value, values: Collection[Value]) -> bool:
        """A cheap test, which spares most edits a walk over the whole graph."""
        anchors = [anchor for value in values for anchor in self.anchors.of(value)]
        gained = self.anchors.not_implied(anchors, old.inputs)
        return any(anchor not in node_of(old).control_inputs for anchor in gained)

    def note_copies(self, graph: Graph, copies: Collection[Node]) -> None:
        """Nodes from another graph may bring in what this one was seen to lack."""
        self._overwritten.pop(graph, None)
        if any(node.custom_gradient for node in copies):
            self._has_custom_gradients[graph] = True

    def check_gradient(self, node: Node, kept: Collection[Value]) -> None:
        graph = node.graph
        if graph not in self._has_custom_gradients:
            self._has_custom_gradients[graph] = any(each.custom_gradient for each in graph.nodes)
        if self._has_custom_gradients[graph] and skips_a_custom_gradient(node, kept):
            raise Decline("a custom gradient would be lost")

    def remember(self, operation: Operation, node: Node) -> None:
        self._built[operation] = node, _identity(node)

    def built_for(self, operation: Operation, root: Node) -> Node | None:
        """The node that an earlier replacement made of this operation, if `root` can share it."""
        node, identity = self._built.get(operation, (None, None))
        if node is None or node is root or node.is_removed or node.control_inputs:
            return None
        is_alike = node.graph is root.graph and placement_of(node) == placement_of(root)
        return node if is_alike and _identity(node) == identity else None


def _identity(node: Node) -> Hashable:
    return node.op, node.attrs, node.tensor, tuple(node.inputs)
