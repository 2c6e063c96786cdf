"""Putting expressions in the place of nodes, so that everything around them stays as it was."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfgraft_api.analysis.contexts import Contexts
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import ancestors, reachable
from tfgraft_api.graph.tensor import Tensor
from tfgraft_api.rules.anchors import Anchor, node_of
from tfgraft_api.rules.buffers import SHARES_ITS_BUFFER, may_alias_a_variable
from tfgraft_api.rules.building import Builder, as_tensor, placement_of
from tfgraft_api.rules.declining import Decline
from tfgraft_api.rules.expression import Expr, Operation, Replacement, op, operations_in, values_in
from tfgraft_api.rules.ledger import Ledger
from tfgraft_api.rules.workspace import Workspace

_NEARBY = 64


@dataclass
class _Root:
    node: Node
    results: list[Any]
    """For each output, an `Expr`, a `Value`, or None if it is unused."""
    kept: list[Value]
    lost: list[Anchor]
    top: Operation | None = None
    """The operation that takes over the node and its name. None if the node goes."""


class Replacer:
    """For one call of `replace`, `replace_all` or `build`."""

    def __init__(self, space: Workspace, ledger: Ledger, absorbed: Collection[Node]) -> None:
        self._space, self._ledger, self._anchors = space, ledger, space.anchors
        self._absorbed = dict.fromkeys(absorbed)

    def replace_nodes(self, replacements: Mapping[Node, Replacement]) -> None:
        given = {node: _results(node, each) for node, each in replacements.items()}
        self._ledger.absorbed.update(self._absorbed)
        if len(given) > 1 and _share_an_operation(given.values()):
            self._replace_together([self._root(*each) for each in given.items()])
        else:
            for node, results in given.items():
                root = self._root(node, results)
                if len(given) > 1:
                    self._check_gains([root], [])
                self._replace_together([root])

    def replace_value(self, old: Value, replacement: Replacement) -> None:
        """Its consumers take the replacement. The node stays, if something else needs it."""
        self._space.check_replaceable(old.node)
        result = _as_operand(replacement, old)
        self._check_ops(old.node, [result])
        if may_alias_a_variable(result):
            raise Decline("the result would change when a reference variable is assigned")
        kept = self._kept([result])
        self._space.check_gradient(old.node, kept)
        self._space.check_readable(old, [v for v in kept if v is not old and v not in old.inputs])
        lost = self._anchors.not_implied(self._anchors.of(old), kept)
        users, uses = old.consumers, list(old.uses)  # The replacement may use it too.
        new = self._build(old.node, _held_back(result) if lost else result, lost)
        _check_types([old.dtype], [new])
        _inherit_shapes([old], [new], self._ledger.made)
        for user, index in uses:
            if user is not new.node:
                user.graph.set_input(user, index, new)
        self._ledger.affected += users
        self._ledger.released.append(old.node)

    def fold(self, node: Node, tensor: Tensor) -> None:
        """The short way, for a node that has no anchors, frame or annotations to keep."""
        self._space.check_replaceable(node)
        self._ledger.give_up(node)
        node.graph.redefine(node, "Const", (), {"value": tensor})
        self._ledger.add([node])
        self._ledger.affected += node.consumers

    def build(self, like: Node, expression: Replacement) -> Value:
        """Nodes that run where and when `like` does."""
        result = _as_operand(expression, None)
        self._check_ops(like, [result])
        value = self._build(like, result, list(self._anchors.above(like)))
        self._ledger.released.append(value.node)
        return value

    def _build(self, like: Node, result: Expr | Value, waits: list[Anchor]) -> Value:
        builder = Builder(like, self._ledger.current)
        for operation in operations_in((result,)):
            builder.add(operation)
        value = builder.value(result, None)
        self._restore_waits(builder.nodes, [value], waits, self._anchors.frame_of(like))
        self._ledger.add(builder.nodes)
        return value

    def _root(self, node: Node, results: list[Any]) -> _Root:
        self._space.check_replaceable(node)
        for value in node.outputs:
            is_replaced = value.port < len(results) and results[value.port] is not None
            if not is_replaced and (value.uses or node.is_preserved):
                raise Decline(f'its output "{value.name}" is needed too')
        self._check_ops(node, results)
        kept = self._kept(results)
        self._space.check_gradient(node, kept)
        if any(value.node is node for value in kept):
            raise ValueError("a replacement cannot consume the node that it replaces")
        # What the node did not read itself, it would now read later than before.
        read_anew = [value for value in kept if value not in node.inputs]
        self._space.check_readable(node, read_anew)
        may_alias = map(may_alias_a_variable, (*results, *read_anew))
        if node.op not in SHARES_ITS_BUFFER and any(may_alias):
            raise Decline("the result would change when a reference variable is assigned")
        # Each output waited for all that the node did, whichever values it is now made of.
        is_one = len(results) == 1 or _whole_operation(results)
        each_kept = [kept] if is_one else {tuple(self._kept([r])): None for r in results if r}
        lost = {a: None for k in each_kept for a in self._anchors.lost(node, k, self._absorbed)}
        return _Root(node, results, kept, list(lost))

    def _kept(self, results: Sequence[Any]) -> list[Value]:
        return list(dict.fromkeys(map(self._ledger.current, values_in(results))))

    def _check_ops(self, node: Node, results: Sequence[Any]) -> None:
        item = self._space.item_of(node.graph)
        present = {node.op, *(other.op for other in self._absorbed)}
        for operation in operations_in(tuple(results)):
            op_type = operation.op_types[0]
            if op_type not in present and (objection := item.objection_to(op_type)):
                raise Decline(objection)

    def _replace_together(self, roots: list[_Root]) -> None:
        first = roots[0].node
        lost = list({anchor: None for root in roots for anchor in root.lost})
        if len(roots) > 1:
            if any(_place(root.node) != _place(first) for root in roots):
                raise Decline("the nodes are in different graphs, or on different devices")
            self._check_gains(roots, lost)
        frame = self._anchors.frame_of(first)
        is_shareable = not lost and frame is None
        builder = Builder(first, self._ledger.current, self._absorbed)
        operations = operations_in(tuple(result for root in roots for result in root.results))
        for operation in operations if is_shareable else ():
            if node := self._space.built_for(operation, first):
                builder.built[operation] = node
        for root in roots:
            others = [result for other in roots if other is not root for result in other.results]
            taken = {*builder.built, *operations_in(tuple(others))}
            if not root.node.is_preserved:  # A folded convolution is not to be called "mul".
                taken.update(each for each in operations if builder.has_a_better_name(each))
            root.top = _top_operation(root, bool(lost), taken)
            if root.top is None and lost:
                root.results = list(map(_held_back, root.results))
        ends = [self._define(root, builder) for root in roots]
        self._restore_waits(builder.nodes, [v for each in ends for v in each if v], lost, frame)
        self._ledger.add(builder.nodes)
        for root, values in zip(roots, ends, strict=True):
            self._ledger.affected += root.node.consumers
            if root.top is None:
                _inherit_shapes(root.node.outputs, values, self._ledger.made)
                self._ledger.released += builder.nodes  # What stands for an unused output.
                self.bypass(root.node, values)
        for operation, node in builder.built.items() if is_shareable else ():
            self._space.remember(operation, node)

    def _define(self, root: _Root, builder: Builder) -> Sequence[Value | None]:
        """Build a root's results, and return the values that stand for its outputs."""
        node, top = root.node, root.top
        dtypes = [value.dtype for value in node.outputs]
        operations = operations_in((*root.results, *([Expr(top)] if top else [])))
        library = node.graph.library
        is_opaque = any(library.is_foreign(each.op_types[0]) for each in operations)
        shapes = [node.graph.shapes.peek(value) for value in node.outputs] if is_opaque else ()
        self._ledger.give_up(node)
        builder.root = node
        for operation in operations:
            if operation is not top and operation not in builder.built:
                builder.add(operation)
        if top:
            builder.redefine_root(top)
            if len(root.results) < min(len(dtypes), len(node.outputs)):
                node.graph.retire_name(node, "rewritten")  # Nothing was said of the other outputs.
        values = node.outputs if top else [r and builder.value(r, None) for r in root.results]
        _check_types(dtypes, values)
        for value, shape in zip(values, shapes, strict=False):
            if value is not None and library.is_foreign(value.node.op):
                node.graph.shapes.assume(value, shape)
        return values

    def bypass(self, node: Node, values: Sequence[Value | None]) -> None:
        """Hand all of a node's consumers to those values, and remove it."""
        graph = node.graph
        replaced = [(old, new) for old, new in zip(node.outputs, values, strict=False) if new]
        for old, new in replaced:
            graph.replace_uses(old, new)
            self._ledger.successors[old] = new
            self._ledger.affected.append(new.node)
        if waiting := list(node.control_outputs):
            graph.set_inputs(node, ())  # So that it is not taken for a relay of its own input.
            sources = [self._anchors.control_source(new) for _, new in replaced]
            for target in waiting:
                graph.remove_control_edge(node, target)
                for source in sources:
                    graph.add_control_edge(source, target)
        graph.remove(node)

    def _restore_waits(
        self, made: list[Node], ends: list[Value], lost: list[Anchor], frame: Anchor | None
    ) -> None:
        if not lost and frame is None:
            return
        new, last = set(made), {value.node for value in ends}
        computed = {node for node in made if node.inputs}
        for node in made:
            is_operand = not node.inputs and node not in last and not new.isdisjoint(node.consumers)
            runs_first = not is_operand and not any(v.node in computed for v in node.inputs)
            waits = self._anchors.not_implied(lost, node.awaited_inputs) if runs_first else []
            if frame is not None and not node.inputs and not waits:
                waits = [frame]
            for anchor in waits:
                source = self._anchors.control_source(anchor)
                if source is node or node in source.producers:
                    raise Decline("other nodes rely on it to stand for a branch")
                node.graph.add_control_edge(source, node)

    def _check_gains(self, roots: list[_Root], lost: list[Anchor]) -> None:
        """No root may come to wait for itself, or for something that would not have run."""
        contexts: Contexts | None = None
        for root in roots:
            operands = [v for v in root.kept if v.constant is None or v.node.control_inputs]
            known = {*root.lost, *_values_above(root.node, self._absorbed)}
            if gained := [each for each in (*operands, *lost) if each not in known]:
                contexts = contexts or Contexts(root.node.graph)
                own = contexts.of(root.node)
                if root.node in ancestors(map(node_of, gained), across_steps=False):
                    raise Decline(f'"{root.node.name}" would have to wait for itself')
                if not all(contexts.of(each).covers(own) for each in gained):
                    raise Decline(f'"{root.node.name}" may run when the others do not')


def _results(node: Node, replacement: Replacement) -> list[Any]:
    given = replacement if isinstance(replacement, tuple) else (replacement,)
    if not 1 <= len(given) <= max(len(node.outputs), 1):
        raise ValueError(f"{len(given)} replacements for {len(node.outputs)} outputs")
    outputs: list[Value | None] = [*node.outputs, None]
    return [
        None if result is None else _as_operand(result, output)
        for result, output in zip(given, outputs, strict=False)
    ]


def _as_operand(result: Any, like: Value | None) -> Expr | Value:
    if isinstance(result, Value) and result.dtype is None and like is not None:
        result.dtype = like.dtype  # An undeclared op's output has the type of what it replaces.
    if isinstance(result, Expr | Value):
        return result
    return op.Const(value=as_tensor(result, like and like.dtype))


def _held_back(result: Any) -> Any:
    """An older value cannot be given control inputs, but an `Identity` of it can."""
    return op.Identity(result) if isinstance(result, Value) else result


def _share_an_operation(each_results: Iterable[list[Any]]) -> bool:
    operations = [each for results in each_results for each in operations_in(tuple(results))]
    return len(set(operations)) < len(operations)


def _place(node: Node) -> object:
    return node.graph, placement_of(node)


def _whole_operation(results: Sequence[Any]) -> Operation | None:
    """The operation whose outputs those are, in order."""
    first = results[0]
    is_whole = isinstance(first, Expr) and all(
        isinstance(result, Expr) and result.operation is first.operation and result.port == port
        for port, result in enumerate(results)
    )
    return first.operation if is_whole else None


def _top_operation(root: _Root, has_waits: bool, taken: set[Operation]) -> Operation | None:
    node, results = root.node, root.results
    if (whole := _whole_operation(results)) and whole not in taken:
        return whole
    is_complete = all(result is not None for result in results)
    must_wait = has_waits and is_complete and any(isinstance(r, Value) for r in results)
    if not node.is_preserved and not must_wait:
        return None
    dtypes = [value.dtype for value in node.outputs]
    typed = {"T": dtypes if dtypes[1:] else dtypes[0]} if dtypes and all(dtypes) else {}
    carrier = (
        op.IdentityN(list(results), **typed) if results[1:] else op.Identity(results[0], **typed)
    )
    if node.op in carrier.operation.op_types and list(node.inputs) == list(results):
        raise Decline("it is preserved, or carries control dependencies")
    return carrier.operation


def _values_above(node: Node, absorbed: Collection[Node]) -> Collection[Value]:
    """Some of the values that the node is sure to be computed from."""

    def operands(value: Value) -> Sequence[Value]:
        return value.inputs if value.node in absorbed or value.node.is_pure else ()

    inside = reachable(node.inputs, lambda value: value.inputs if value.node in absorbed else ())
    return reachable(inside, operands, _NEARBY)


def _inherit_shapes(
    outputs: Sequence[Value], values: Sequence[Value | None], made: Collection[Node]
) -> None:
    """Not an older value: what is known of the node may hold only where the node runs."""
    for old, new in zip(outputs, values, strict=False):
        if new is not None and new.node in made:
            new.node.graph.shapes.inherit(new, old)


def _check_types(dtypes: Sequence[Any], values: Sequence[Value | None]) -> None:
    for dtype, value in zip(dtypes, values, strict=False):
        if value is not None and value.dtype is None:
            value.dtype = dtype
        elif value is not None and dtype is not None and value.dtype is not dtype:
            raise TypeError(f"the replacement is {value.dtype.name}, but must be {dtype.name}")
