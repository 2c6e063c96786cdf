"""Take each unknown size once, so that what follows from it, such as a mask, is computed once.

With the sizes told apart, checks that compare a size with itself go, and so do idle reshapes.
"""

from collections import Counter
from collections.abc import Collection, Hashable
from functools import cache

import numpy as np

from tfgraft_api import (
    EXACT,
    Array,
    Graph,
    GrapplerItem,
    Node,
    Replacement,
    Rewriter,
    SizeReader,
    Symbol,
    Value,
    analysis,
    op,
    ops,
    reachable,
)


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if not graph.count("Shape"):
        return
    with analysis.unguarded(graph):
        sharing, rewriter = _Sharing(graph), Rewriter(item, EXACT)
    for node in graph:
        if (propose := sharing.proposals.get(node.op)) is None or not node.is_pure:
            continue
        with analysis.unguarded(graph):
            is_promising = propose(node.output) is not None
        if is_promising:
            with rewriter.transaction(node) as edit:
                edit.replace(node, propose(node.output))
    with rewriter.transaction():
        _stop_waiting_twice(graph)


def _stop_waiting_twice(graph: Graph) -> None:
    """A `Shape` that has moved upstream still waits for the guards and variables that it passed.

    That keeps it apart from its twins, and is idle where all that it leads to needs them anyway.
    """
    computed_from = cache(_computed_from)
    for node in graph.find("Shape"):
        for source in list(node.control_inputs):
            is_passive = source.is_guard or source.op in ops.VARIABLE_READS
            if is_passive and _leads_only_to(node, computed_from(source)):
                graph.remove_control_edge(source, node)


def _computed_from(source: Node) -> Collection[Node]:
    return reachable([source], lambda n: (u for v in n.outputs for u, _ in v.uses if u.is_pure))


def _leads_only_to(start: Node, ends: Collection[Node]) -> bool:
    def is_plain(node: Node) -> bool:
        return node.is_pure and not node.is_preserved

    found = reachable([start], lambda n: n.consumers if n not in ends and is_plain(n) else ())
    return all(node in ends or is_plain(node) for node in found)


class _Sharing:
    def __init__(self, graph: Graph) -> None:
        self._sources = SizeReader()
        found = (
            node.output for node in graph.find(*analysis.SIZE_ARITHMETIC) if len(node.outputs) == 1
        )
        self._sizes = {v: s for v in found if (s := _named_sizes(v)) is not None}
        self._repeats = Counter(map(_key, self._sizes.values()))
        self.proposals = {
            **dict.fromkeys(analysis.SIZE_ARITHMETIC, self._shared),
            **dict.fromkeys(("Equal", "NotEqual"), self._compared),
            "Reshape": self._reshaped,
        }

    def _shared(self, value: Value) -> Replacement | None:
        """Only at the end of a calculation: its steps go with it."""
        if value.node.is_preserved or (sizes := _named_sizes(value)) is None:
            return None
        if all(user.outputs and user.output in self._sizes for user, _ in value.uses):
            return None
        if sizes.ndim:
            spelling = self._sources.vector(list(sizes), value, value.dtype)
        else:
            spelling = self._sources.scalar(sizes.item(), value, value.dtype)
        reads, cost = _calculation(value)
        if spelling is None or not reads:
            return None
        is_worth_it = spelling.cost <= cost or self._repeats[_key(sizes)] > 1
        is_better = spelling.cost < cost or (spelling.reads != reads and is_worth_it)
        return spelling.expression if is_better else None

    def _compared(self, test: Value) -> Replacement | None:
        left, right = map(_named_sizes, test.inputs)
        if left is None or right is None or _key(left) != _key(right):
            return None
        return np.full(left.shape, test.op == "Equal")

    def _reshaped(self, reshape: Value) -> Replacement | None:
        x, target = reshape.inputs
        shape = reshape.shape if analysis.cannot_fail(reshape) else None
        if shape is not None and shape == x.shape:
            return x
        spelled = None if shape is None else self._sources.target(shape, reshape, target.dtype)
        if x.op == "Reshape" and x.node.is_pure and analysis.cannot_fail(x):
            if _depends_only_on_the_count(_named_sizes(target)):
                return op.Reshape(x.inputs[0], target)
            if spelled is not None:
                return op.Reshape(x.inputs[0], spelled)
        is_now_constant = isinstance(spelled, np.ndarray) and target.constant is None
        return op.Reshape(x, spelled) if is_now_constant else None


def _named_sizes(value: Value) -> Array | None:
    sizes = analysis.sizes_in(value)
    return None if sizes is None or any(size is None for size in sizes.flat) else sizes


def _key(sizes: Array) -> Hashable:
    return sizes.ndim, *sizes.flat


def _calculation(value: Value) -> tuple[frozenset[Value], int]:
    """The tensors whose shapes it starts from, and the ops after that, as a `Spelling` counts."""

    def operands(step: Value) -> list[Value]:
        return [] if step.op in ops.SHAPE_QUERIES else [v for v in step.inputs if not v.constant]

    steps = reachable([value], operands)
    reads = [step.inputs[step.port] for step in steps if step.op in ops.SHAPE_QUERIES]
    return frozenset(reads), len(steps) - len(reads)


def _depends_only_on_the_count(target: Array | None) -> bool:
    """Beside a size of 0, what -1 stands for depends on the shape of the input."""
    if target is None:
        return False
    sizes = list(target.flat)
    return -1 not in sizes or not any(isinstance(size, Symbol) or not size for size in sizes)
