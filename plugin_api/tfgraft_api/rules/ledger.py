"""What one transaction has made and left unused, and settling that when it ends."""

from __future__ import annotations

from collections.abc import Iterable

from tfgraft_api import ops
from tfgraft_api.graph.function import Function
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.tensor import Tensor
from tfgraft_api.rules.declining import Decline
from tfgraft_api.rules.guards import Guards

GROWTH_ALLOWANCE = 16 << 10
"""The bytes that one transaction may add to a model's constants."""


class Ledger:
    def __init__(self, guards: Guards) -> None:
        self.made: dict[Node, None] = {}
        self.released: list[Node] = []
        """The nodes that have lost a consumer, and go if that was their last."""
        self.absorbed: dict[Node, None] = {}
        """The nodes whose work the new ones take over. They go if unused, pure or not."""
        self.affected: list[Node] = []
        """The nodes that were made, or whose edges changed."""
        self.successors: dict[Value, Value] = {}
        self.may_grow = False
        self.allowance = GROWTH_ALLOWANCE
        self._guards = guards
        self._called: dict[Function, None] = {}
        self._freed_bytes = 0

    def current(self, value: Value) -> Value:
        """What stands for a value that has been guarded or replaced since it was looked up."""
        while value in self.successors:
            value = self.successors[value]
        return self._guards.guarded(value)

    def add(self, nodes: list[Node]) -> None:
        self.made.update(dict.fromkeys(nodes))
        self.affected += nodes

    def give_up(self, node: Node) -> None:
        """Note that a node is about to be redefined or removed."""
        self.released += node.producers
        self._freed_bytes += _size_for_credit(node.tensor)
        if node.op not in ops.PURE:
            library = node.graph.library
            functions = filter(None, map(library.get, library.reachable(node.functions)))
            self._called.update(dict.fromkeys(functions))

    def settle(self) -> None:
        self._sweep()
        if not self.may_grow:
            self._check_growth()

    def _sweep(self) -> None:
        self._remove_unused()
        if unneeded := self.absorbed and _unneeded(self.absorbed):  # At once: a v1 loop is a cycle.
            for node in unneeded:
                self.give_up(node)
            for graph in dict.fromkeys(node.graph for node in unneeded):
                graph.remove(*(node for node in unneeded if node.graph is graph))
            self._remove_unused()

    def _remove_unused(self) -> None:
        for node in self.released:
            if node.is_removed:
                continue
            is_removable = node.is_pure or node in self.absorbed or node.op in ops.RANDOM
            if node.is_used or not is_removable or node.is_preserved:
                self.affected.append(node)
            else:
                self.give_up(node)
                node.graph.remove(node)
        self.released = []

    def _check_growth(self) -> None:
        tensors = [node.tensor for node in self.made if node.tensor and not node.is_removed]
        if sum(tensor.nbytes for tensor in tensors) <= self._freed_bytes + self.allowance:
            return
        inside = (node for function in self._called for node in function.body.find("Const"))
        freed = self._freed_bytes + sum(_size_for_credit(node.tensor) for node in inside)
        added = sum(tensor.stored_bytes for tensor in tensors)
        # Weights with one other user may be copied: that user's rewrite often frees them.
        old = set(self.affected).difference(self.made)
        shared = sum(
            _size_for_credit(n.tensor) for n in old if n.tensor and len(n.output.uses) == 1
        )
        if added > freed + shared + self.allowance:
            raise Decline(f"it would add {added - freed:,} bytes of constants")


def _unneeded(nodes: Iterable[Node]) -> dict[Node, None]:
    """Those of the nodes that only others of them wait for."""
    found = {node: None for node in nodes if not node.is_removed}
    needed = [node for node in found if node.is_preserved or _is_used_outside(node, found)]
    for node in needed:
        if node in found:
            del found[node]
            needed += node.producers
    return found


def _is_used_outside(node: Node, group: dict[Node, None]) -> bool:
    uses = (user for value in node.outputs for user, _ in value.uses)
    return any(user not in group for users in (uses, node.control_outputs) for user in users)


def _size_for_credit(tensor: Tensor | None) -> int:
    if tensor is None:
        return 0
    return tensor.nbytes if tensor.nbytes <= 1 << 20 else tensor.stored_bytes
