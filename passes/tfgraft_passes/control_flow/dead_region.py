"""What does not run when some values of a v1 graph are dead."""

from collections import Counter

from tfgraft_api import Node, Value, ops, reachable


class DeadRegion:
    """All that is dead when some values are."""

    def __init__(self, starts: list[Value]) -> None:
        self._dead_inputs: Counter[Node] = Counter()
        self._survivors: dict[Node, None] = {}
        dead: dict[Node | Value, None] = reachable(starts, self._dying_with)
        self.values = {each for each in dead if isinstance(each, Value)}
        self.nodes = {each: None for each in dead if isinstance(each, Node)}
        self.border = [node for node in self._survivors if node not in self.nodes]
        """The nodes that run although a dead edge leads to them."""

    def _dying_with(self, dead: Node | Value) -> list[Node | Value]:
        if isinstance(dead, Node):
            return [*dead.outputs, *filter(self._dies, dead.control_outputs)]
        if dead.op not in ops.BACK_EDGES:
            self._dead_inputs.update(user for user, _ in dead.uses)
        return [user for user in dead.consumers if self._dies(user)]

    def _dies(self, node: Node) -> bool:
        entries = node.inputs if node.op in ops.MERGES else ()
        has_a_live_input = self._dead_inputs[node] < sum(
            v.op not in ops.BACK_EDGES for v in entries
        )
        if survives := has_a_live_input or node.op == "ControlTrigger":
            self._survivors[node] = None
        return not survives

    def obstacle(self) -> str | None:
        for node in self.nodes:
            if node.is_preserved:
                return f'"{node.name}" is on the branch that is not taken, but must be kept'
            if node.op in ops.MERGES and not self.values.issuperset(node.inputs):
                return f'only part of the loop around "{node.name}" is dead'
        for node in self.border:
            live = [value for value in node.inputs if value not in self.values]
            if node.is_fed or any(source in self.nodes for source in node.control_inputs):
                return f'"{node.name}" runs even after a dead node'
            if any(value.op in ops.BACK_EDGES for value in node.inputs):
                return f'only part of the loop around "{node.name}" is dead'
            if len(live) > 1 and (node.outputs[1].uses or node.is_preserved):
                return f'"{node.name}" would number its inputs differently'
        return None

    def border_after(self, start: Node) -> list[Node]:
        """The nodes of the border that a dead node leads to."""
        found = reachable([start], lambda node: node.consumers if node in self.nodes else ())
        return [node for node in found if node not in self.nodes]
