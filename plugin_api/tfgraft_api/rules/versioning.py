"""A versioned edit: a run-time test chooses between a fast form and the original."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

from tfgraft_api import ops
from tfgraft_api.accuracy import EXACT
from tfgraft_api.graph.function import SET_ASIDE, SPED_UP, Function
from tfgraft_api.graph.interface import derived_name
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import reachable
from tfgraft_api.graph.tensor import DType
from tfgraft_api.rules.building import Builder, placement_of
from tfgraft_api.rules.declining import Decline
from tfgraft_api.rules.expression import Expr, Operation, op, operations_in, values_in
from tfgraft_api.rules.ledger import GROWTH_ALLOWANCE
from tfgraft_api.rules.partitioning import may_move
from tfgraft_api.rules.workspace import Workspace

_LARGEST_COPY = 256
"""In bytes. A larger constant is passed in, so that it is stored once."""


def versioned(
    root: Node,
    test: Value | Expr,
    fast: Sequence[Value | Expr],
    original: Sequence[Value | Expr],
    shapes: Sequence[Any] | None,
    space: Workspace,
) -> tuple[Expr, ...]:
    library = root.graph.library
    _check_target(root, space)
    moved = _only_needed_for(original, values_in([test, *fast]), placement_of(root))
    for result in (each for each in original if isinstance(each, Value) and each.node in moved):
        space.check_gradient(result.node, values_in(fast))
    shared = set(operations_in(tuple(fast))).intersection(operations_in(tuple(original)))
    outside = shared.union(operations_in((test,)))
    passed = _passed_in((*fast, *original), outside, moved)
    *dtypes, test_type = _types_of([*passed.values(), test], library)
    given = dict(zip(passed, dtypes, strict=True))
    yes = _Branch(library, "fast", given).returning(fast, outside, ())
    no = _Branch(library, "original", given).returning(original, outside, moved)
    yes.header.summary = SPED_UP + library.journal.plugin
    no.header.summary = SET_ASIDE + library.journal.plugin
    added = _constant_bytes([*yes.body.nodes, *no.body.nodes]) - _constant_bytes(moved)
    if added > GROWTH_ALLOWANCE:
        raise Decline(f"the forms would add {added:,} bytes of constants that they do not share")
    types, expected = ([result.attrs["T"] for result in each.results] for each in (yes, no))
    if test_type != "bool" or types != expected:
        raise TypeError("the test must be a bool, and the fast form of the original's types")
    if any(map(ops.is_stateful, library.ops_run_by([yes.name, no.name]) - ops.FUNCTION_ENDS)):
        raise Decline("a form has state, or an op that is neither registered nor declared")
    if shapes is None:
        shapes = [each.shape if isinstance(each, Value) else None for each in original]
    branches = {"then_branch": yes.name, "else_branch": no.name, "output_shapes": shapes}
    chosen = op.StatelessIf(
        test, *passed.values(), Tout=types, **branches, _lower_using_switch_merge=True
    )
    return chosen.outputs(len(types))


def _check_target(root: Node, space: Workspace) -> None:
    settings, function = space.settings, root.graph.function
    if reason := space.item_of(root.graph)._target.objection_to_branching(root):
        raise Decline(reason)
    if settings.accuracy is EXACT:
        raise Decline("it needs a run-time test, which --exact rules out")
    if settings.device != "CPU":
        raise Decline("it needs a run-time test, for which an accelerator would have to wait")
    if function and (function.is_outlined or function.set_aside_by == space.journal.plugin):
        raise Decline("it is the original behind a run-time test, or is in an outlined region")


def _only_needed_for(
    original: Sequence[Value | Expr], kept: Collection[Value], place: Hashable
) -> dict[Node, None]:
    """The nodes of the original's own values, and those that nothing else needs."""
    read, uses = {value.node for value in kept}, Counter[Node]()

    def can_move(node: Node) -> bool:
        return may_move(node) and node not in read and placement_of(node) == place

    def left_unused(user: Node) -> Iterator[Node]:
        for node in (value.node for value in user.inputs):
            uses[node] += 1
            if uses[node] == len(node.consumers) and not node.is_preserved and can_move(node):
                yield node

    ends = [each.node for each in original if isinstance(each, Value) and not each.node.is_fed]
    if stuck := [node.name for node in ends if not can_move(node)]:
        raise Decline(f'"{stuck[0]}" is read by the test or the fast form, or cannot be moved')
    return reachable(ends, left_unused)


def _constant_bytes(nodes: Collection[Node]) -> int:
    return sum(node.tensor.stored_bytes for node in nodes if node.tensor)


def _key(item: Any) -> Hashable:
    return (item.operation, item.port) if isinstance(item, Expr) else item


def _passed_in(
    results: tuple[Value | Expr, ...], outside: Collection[Operation], moved: Collection[Node]
) -> dict[Hashable, Value | Expr]:
    """What the branches read, and neither compute nor hold a copy of."""

    def is_passed(item: Any) -> bool:
        if isinstance(item, Value):
            is_small = item.constant is not None and item.constant.nbytes <= _LARGEST_COPY
            return item.node not in moved and not is_small
        return isinstance(item, Expr) and item.operation in outside

    read = [*results, *(value for node in moved for value in node.inputs)]
    read += [
        item for each in operations_in(results) if each not in outside for item in each.operands
    ]
    return {_key(item): item for item in read if is_passed(item)}


def _types_of(items: list[Value | Expr], library: Library) -> list[DType]:
    """An expression has a type only once it is built, so it is built and undone."""
    dtypes = {value: value.dtype for value in values_in(items)}
    if any(dtype is None for dtype in dtypes.values()):
        raise Decline("the type of an input, which an undeclared op computes, is unknown")
    savepoint = library.journal.begin()
    try:
        draft = _Branch(library, "draft", dtypes).returning(items, (), ())
        return [result.attrs["T"] for result in draft.results]
    finally:
        library.journal.roll_back(savepoint)


class _Branch(Builder):
    """Builds expressions in a new function, whose arguments stand for some of their operands."""

    def __init__(self, library: Library, name: str, passed: Mapping[Any, DType]) -> None:
        self._function = Function(library, library.unique_name(f"{name}_form"))
        self._inner = {key: self._function.add_argument("input", t) for key, t in passed.items()}
        super().__init__(self._function.effects, prefix="")

    def returning(
        self, results: Sequence[Any], outside: Collection[Operation], moved: Collection[Node]
    ) -> Function:
        body = self._function.body
        twins = {node: body.add_copy(node, node.name, device="") for node in moved}
        for node, twin in twins.items():
            self._inner.update(zip(node.outputs, twin.outputs, strict=True))
        for node, twin in twins.items():
            body.set_inputs(twin, [self.value(value, None) for value in node.inputs])
            body.set_annotations(twin, {})
        for operation in operations_in(tuple(results)):
            if operation not in outside:
                self.add(operation)
        for result in results:
            self._function.add_result("output", self.value(result, None))
        body.library.add(self._function)
        return self._function

    def add(self, operation: Operation) -> None:
        """A twin stays in its layer's scope, so that a profile or a picture shows it there."""
        super().add(operation)
        if original := operation.twin_of:
            twin = self.built[operation]
            twin.provenance.made_for = [original.provenance]
            twin.graph.rename(twin, twin.graph.unique_name(derived_name(original.name, "fast")))

    def value(self, operand: Any, dtype: DType | None) -> Value:
        if isinstance(operand, Value) and operand not in self._inner:
            self._inner[operand] = super().value(operand.constant, None)
        inner = self._inner.get(_key(operand)) if isinstance(operand, Value | Expr) else None
        return inner or super().value(operand, dtype)
