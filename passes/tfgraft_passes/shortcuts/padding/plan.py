"""Which nodes need to be computed for the real tokens only, and what that rests on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from tfgraft_api import GrapplerItem, Node, Tensor, Value, analysis, ancestors, ops
from tfgraft_passes.shortcuts.padding.bounds import Bounds
from tfgraft_passes.shortcuts.padding.grid import (
    NOWHERE,
    ROW,
    TOKEN,
    Grid,
    Passage,
    Work,
    places,
    values_of,
)
from tfgraft_passes.shortcuts.padding.masks import (
    Masks,
    Proof,
    UnprovedError,
    with_keys,
)

IS_AN_OUTPUT = "is an output"
_PICKING = ops.GATHERS | {"GatherNd", "Slice", "StridedSlice"}
_SOME_SIZE = 8
_MOST_BYTES = 1 << 26


class Step(NamedTuple):
    """How a node does without the padded positions of its operands."""

    passage: Passage
    proof: Proof
    is_restored: bool = False
    """It runs at its full size, on operands with anything at the padded positions."""


@dataclass
class Plan:
    grid: Grid
    work: Work
    steps: dict[Node, Step] = field(default_factory=dict)
    """For the nodes whose operands or results lack the padded positions, in order."""
    partial: dict[Node, None] = field(default_factory=dict)
    """Those whose results do."""
    proofs: list[Proof] = field(default_factory=list)
    """Those that the steps rest on."""
    softmaxes: dict[Node, Proof] = field(default_factory=dict)
    """All that are masked, whether or not the steps rest on them."""
    assumed: list[Value] = field(default_factory=list)
    """The light values whose size has to be tested."""
    obstacles: dict[Node, str] = field(default_factory=dict)
    """The nodes that read padded positions for reasons of their own, the last first."""

    @property
    def pickers(self) -> list[Node]:
        return [node for node, s in self.steps.items() if s.is_restored and node.op in _PICKING]


def make_plan(grid: Grid, work: Work, item: GrapplerItem) -> Plan:
    plan, bounds = Plan(grid, work), Bounds(item.graph, work)
    masks = Masks(grid, work, bounds)
    order = [n for n in item.graph if n in work.heavy and any(map(grid.layouts.get, values_of(n)))]
    planner = _Planner(plan, masks, item)
    for node in order:  # Each layer's bounds rest on the softmax before.
        if node.op == "Softmax" and planner.try_softmax(node):
            bounds.trust(node.output)

    whole: set[Value] = set()
    steps: dict[Node, Step] = {}
    for node in reversed(order):
        results = [v for v in node.outputs if v in grid.layouts]
        if results and (node.is_preserved or node.control_outputs):
            plan.obstacles[node] = IS_AN_OUTPUT if node.is_preserved else "is waited for"
            whole.update(results)
        try:
            if step := planner.step(node, is_needed_whole=not whole.isdisjoint(results)):
                steps[node] = step
                continue
        except UnprovedError as error:
            if any(work.is_heavy(value) and value in grid.layouts for value in node.inputs):
                plan.obstacles.setdefault(node, str(error))
        whole.update(node.inputs)

    for node in order:
        has_partial = any(value.node in plan.partial for value in node.inputs)
        if (step := steps.get(node)) and (has_partial or node in work.layers):
            has_tokens = any(
                places(step.passage.layouts[len(node.inputs) + v.port], TOKEN) for v in node.outputs
            )
            if has_tokens and not step.is_restored:
                plan.partial[node] = None
            if has_partial or node in plan.partial:
                plan.steps[node] = step
    before = ancestors(plan.steps)  # The test must not read what the rest of the model may break.
    plan.softmaxes = masks.softmaxes
    plan.proofs = [proof for node, proof in masks.softmaxes.items() if node in before]
    plan.proofs += [step.proof for step in plan.steps.values()]
    plan.assumed = [value for value in bounds.assumed if value.node in before]
    return plan


class _Planner:
    def __init__(self, plan: Plan, masks: Masks, item: GrapplerItem) -> None:
        self._grid, self._work, self._masks, self._item = plan.grid, plan.work, masks, item

    def try_softmax(self, node: Node) -> bool:
        x, layout = node.inputs[0], self._grid.layouts.get(node.inputs[0])
        key = analysis.Position(len(x.shape or ()) - 1)
        if layout is None or (TOKEN, key) not in layout:
            return False
        try:
            self._check_layout(x)
            self._masks.softmaxes[node] = self._masks.silenced(x, layout, key)
        except UnprovedError as error:
            self._masks.unproved[node] = error
        return node in self._masks.softmaxes

    def step(self, node: Node, is_needed_whole: bool) -> Step | None:
        """None for a node that only passes on the need for all positions."""
        if node.op == "_Retval":
            raise UnprovedError(IS_AN_OUTPUT)
        layouts, values = self._grid.layouts, values_of(node)
        given = {at: layouts[v] for at, v in enumerate(values) if v in layouts}
        given = {at: layout for at, layout in given.items() if self._work.is_heavy(values[at])}
        is_plain = node.is_pure and not node.custom_gradient and node.op != "EnsureShape"
        if is_plain and node.op in _PICKING and (step := self._picked(node)):
            return step
        passage = self._grid.passage(node, given) if is_plain else None
        if passage is None:
            raise UnprovedError("may read every position")
        for at in given:
            self._check_layout(values[at])
        unlabelled = [v for v in node.outputs if v.uses and v not in layouts]
        kinds = [kind for kind, _ in passage.mixed]
        if ROW in kinds:
            raise UnprovedError("mixes the rows of a batch")
        if len(kinds) > 1 or (not kinds and unlabelled):
            raise UnprovedError("may read every position")
        if not kinds:
            return self._masked_out(node, passage) if is_needed_whole else Step(passage, Proof())
        proof = self._reduced(node, passage, passage.mixed[0][1])
        return None if is_needed_whole else Step(passage, proof)

    def _check_layout(self, value: Value) -> None:
        layout = self._grid.layouts[value]
        tokens, rows = places(layout, TOKEN), places(layout, ROW)
        if len(rows) != (self._grid.rows != 1):
            raise UnprovedError("mixes the rows of a batch")
        is_stacked = rows and rows[0].outer == 1 and rows[0].inner == self._grid.length
        shared = [place for place in tokens if rows and place.axis == rows[0].axis]
        if len({place.axis for place in tokens}) != len(tokens) or len(tokens) > 2:
            raise UnprovedError("has the tokens along too many axes")
        if shared and not (is_stacked and shared[0].inner == 1):
            raise UnprovedError("interleaves rows and tokens")

    def _reduced(self, node: Node, passage: Passage, along: analysis.Crossing) -> Proof:
        if node in self._masks.unproved:
            raise self._masks.unproved[node]
        if node in self._masks.softmaxes:
            return Proof()
        operands = {at: place for at, place in along.places.items() if at < len(node.inputs)}
        fills = len(operands) == len(along.places) and all(
            p.fills_its_axis for p in operands.values()
        )
        if fills and node.op == "Max":
            return self._masks.silenced(node.inputs[0], passage.layouts[0], operands[0])
        is_sum = node.op in ("Sum", "Mean", "Einsum", *ops.MATRIX_PRODUCTS)
        if not fills or not is_sum or not node.output.dtype.is_floating:
            raise UnprovedError("reads neighbouring or all positions")
        zeros = {
            at: partial(self._masks.zero, node.inputs[at], passage.layouts[at], place)
            for at, place in operands.items()
        }
        if proof := self._masks.zero_product(node.inputs, zeros):
            return proof
        raise UnprovedError("sums over all positions, with no mask")

    def _masked_out(self, node: Node, passage: Passage) -> Step | None:
        """A select or a product with the mask makes all positions right again."""
        heavy = [at for at, value in enumerate(node.inputs) if self._work.is_heavy(value)]
        result = passage.layouts[len(node.inputs)]
        if len(heavy) != 1 or len(places(result, TOKEN)) != 1:
            return None
        proof = None
        if node.op in ops.SELECTS and heavy != [0]:
            layouts = {at: with_keys(layout) for at, layout in passage.layouts.items()}
            proof = self._masks.chosen(node, layouts, heavy[0])
        elif node.op == "Mul":
            at = 1 - heavy[0]
            for place in places(passage.layouts[at], TOKEN):
                zero = partial(self._masks.zero, node.inputs[at], passage.layouts[at], place)
                with suppress(UnprovedError):  # What needs the result whole is the obstacle.
                    proof = self._masks.zero_product(node.inputs, {at: zero})
        return Step(passage, proof, is_restored=True) if proof else None

    def _picked(self, node: Node) -> Step | None:
        """A slice or a gather of some tokens. The run-time test finds out which."""
        x, *others = node.inputs
        layout = self._grid.layouts.get(x)
        if layout is None or any(map(self._work.is_heavy, others)) or not self._work.is_heavy(x):
            return None
        tokens = places(layout, TOKEN)
        along = analysis.across(node, 0, tokens[0], self._grid.length)
        if len(tokens) != 1 or (along and along.role is analysis.Role.APART):
            return None
        self._check_layout(x)
        if node.op in ("Slice", "StridedSlice") and not all(self._takes_few(node)):
            raise UnprovedError("takes most of the positions")
        layouts = {0: layout} | dict.fromkeys(range(1, len(values_of(node))), NOWHERE)
        return Step(Passage(layouts, []), Proof(), is_restored=True)

    def _takes_few(self, node: Node) -> Iterator[bool]:
        """It only says whether the shortcut can ever fire."""
        x, *others = node.inputs
        length, bounds = self._grid.length, [value.constant for value in others]
        if not isinstance(length, int):
            yield length not in analysis.factorize(node.output.shape or ())[1]
        if all(bounds):
            sizes = [size if isinstance(size, int) else _SOME_SIZE for size in x.shape or ()]
            probe = Tensor.of(np.broadcast_to(np.zeros([], x.dtype.as_numpy_dtype), sizes))
            taken = self._item.evaluate(node, [probe, *filter(None, bounds)], _MOST_BYTES)
            yield not taken or 2 * taken[0].size <= probe.size
