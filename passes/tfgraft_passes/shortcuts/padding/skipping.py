"""Run a network on the real tokens alone, for the requests in which that gives the same answers."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np

from tfgraft_api import (
    ROUNDING,
    Array,
    Decline,
    Dim,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    StatusError,
    Transaction,
    Value,
    analysis,
    ancestors,
    decline,
    node_cost,
    op,
    ops,
)
from tfgraft_passes.shortcuts.padding.forms import Forms
from tfgraft_passes.shortcuts.padding.grid import Grid, Work, grids_at, masked_reductions, places
from tfgraft_passes.shortcuts.padding.masks import QUERY, SMALLEST_PENALTY, Gate
from tfgraft_passes.shortcuts.padding.plan import IS_AN_OUTPUT, Plan, make_plan
from tfgraft_passes.shortcuts.padding.selection import Selection, has_usual_sizes
from tfgraft_passes.shortcuts.worth import pays

NAME = "skip-padding"
_USUAL_LENGTH = 128
_LEAST_FLOPS = 1.5e8
"""For one row. The test takes about as long as 3% of that."""
_LEAST_SHARE = 0.3
"""Of the arithmetic on tokens."""
_WORTH_DROPPING = 0.1
"""Of the samples' positions."""
_SUGGESTION = (
    "The samples have padding, and an output has a value for each padded position. "
    "--drop-padding makes those zeros, and skips the work on them."
)


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if graph.function and NAME in (graph.function.set_aside_by, graph.function.sped_up_by):
        return
    if not any(map(graph.count, ("Softmax", "Sum", "Mean", "Max", "BatchMatMulV2"))):
        return
    rewriter, work = Rewriter(item, ROUNDING), Work(graph)
    tried, usual = set[Value](), None
    for node, axis in list(masked_reductions(graph, work)):
        if node.inputs[0] in tried:
            continue
        with rewriter.transaction(node) as edit:
            usual = usual or analysis.UsualSizes(graph)
            with usual:
                plan = _best_plan(grids_at(node, axis, work), work, item, tried)
            _skip(plan, usual, edit)
        if edit.is_committed:
            return  # The next round finds any other sequence.


def _best_plan(grids: Iterator[Grid], work: Work, item: GrapplerItem, tried: set[Value]) -> Plan:
    failure = None
    for grid in grids:
        tried.update(grid.layouts)
        layers = [node for node in work.layers if node.output in grid.layouts]
        total = _flops(layers, grid)
        if not total or not pays(total, _LEAST_FLOPS):
            raise decline("the model is so small that testing for padding would not pay")
        plan = make_plan(grid, work, item)
        saved = _flops([node for node in layers if node in plan.partial], grid)
        if saved and pays(saved, _LEAST_FLOPS) and pays(saved / total, _LEAST_SHARE):
            return plan
        if not failure and not item.settings.drop_padding and _would_drop_padding(plan, item):
            item.suggest(_SUGGESTION)
        failure = failure or _kept_alive(plan)
    raise failure or decline("it has no mask along that axis")


def _would_drop_padding(plan: Plan, item: GrapplerItem) -> bool:
    """Whether only outputs keep the padding alive, and the user's samples have much of it."""
    if {*plan.obstacles.values()} != {IS_AN_OUTPUT}:
        return False
    gates = (gate for proof in plan.proofs for site in proof.sites for gate in site.gating)
    masks = [gate for gate in dict.fromkeys(gates) if plan.work.may_mask(gate.value)]
    shares = []
    with suppress(StatusError):
        for arrays in item.observe([gate.value for gate in masks]) if masks else ():
            shares.append(max(map(_share_shut, masks, arrays)))
    return bool(shares) and sum(shares) / len(shares) >= _WORTH_DROPPING


def _share_shut(gate: Gate, mask: Array) -> float:
    is_shut = mask != (gate.scale > 0) if gate.floor else mask * gate.scale < -SMALLEST_PENALTY
    queries = tuple(place.axis for place in places(gate.layout, QUERY))
    return float(is_shut.all(queries).mean()) if mask.size else 0


def _kept_alive(plan: Plan) -> Decline:
    """The last obstacle is the one that makes all before it run on the padding."""
    for node, reason in plan.obstacles.items():
        if reason == IS_AN_OUTPUT:
            source = node.inputs[0].node if node.op == "_Retval" else node
            return decline(
                f'the padding is kept alive by the output "{source.name}". '
                "--drop-padding would make those positions zeros"
            )
        return decline(f'the padding is kept alive by "{node.name}" ({node.op}), which {reason}')
    return decline("too little of the work is on padding")


def _flops(layers: Collection[Node], grid: Grid) -> int:
    def sizes(value: Value) -> list[int] | None:
        def guess(size: Dim) -> int:
            number, unknown = analysis.factorize([size])
            lengths = 0 if isinstance(grid.length, int) else unknown[grid.length]
            return int(number * _USUAL_LENGTH**lengths)

        return None if value.shape is None else list(map(guess, value.shape))

    return sum(node_cost(node, sizes).flops or 0 for node in layers)


def _skip(plan: Plan, usual: analysis.UsualSizes, edit: Transaction) -> None:
    later = dict.fromkeys(analysis.descendants(plan.partial))
    before = ancestors(plan.steps)
    region = [node for node in before if node in later]
    inside = set(region)
    measures = (user for node in plan.partial for user in node.consumers if user not in inside)
    region += dict.fromkeys(measures)
    inside.update(region)
    ends = [
        value
        for node in region
        for value in node.outputs
        if node not in plan.partial
        and (node.is_preserved or node.control_outputs or not inside.issuperset(value.consumers))
    ]
    if any(node.op in ops.V1_CONTROL_FLOW for node in region):
        raise decline("v1 control flow runs between the layers")

    groups = usual.sources(before)
    sources = {size: axes[0] for size, axes in groups.items()}
    grid = plan.grid
    needed = analysis.factorize([grid.rows, grid.length])[1]
    tested = {
        size: axes
        for size, axes in groups.items()
        if len(axes) > 1 or isinstance(size, int) or size in needed or size in usual.nonzero
    }
    if born := [value for axes in tested.values() for value, _ in axes if value.node in later]:
        raise decline(f'the size of "{born[0].name}" is known only after the layers have run')
    with usual:
        test, kept = Selection(plan, Forms(plan, later, sources)).build()
    if tested:  # With other sizes, even the test might fail where the original does not.
        nothing = [op.Const(value=False), op.Const(value=np.zeros((1, 1), bool))]
        shapes: list[list[int | None]] = [[], [None, None]]
        test, kept = edit.versioned(has_usual_sizes(tested), [test, kept], nothing, shapes)
    with usual:
        fast = list(map(Forms(plan, later, sources, kept).full, ends))
    results = dict(zip(ends, edit.versioned(test, fast, ends), strict=True))
    replacements = {end.node: tuple(map(results.get, end.node.outputs)) for end in ends}
    edit.replace_all(replacements, absorbed=[node for node in region if node not in replacements])
