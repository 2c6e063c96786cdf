"""Run a network on the real tokens alone, for the requests in which that gives the same answers."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from tfgraft_api import (
    ROUNDING,
    Dim,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    Transaction,
    Value,
    analysis,
    ancestors,
    decline,
    node_cost,
    op,
    ops,
)
from tfgraft_passes.shortcuts.padding import advice
from tfgraft_passes.shortcuts.padding.forms import Forms
from tfgraft_passes.shortcuts.padding.grid import Grid, Work, grids_at, masked_reductions
from tfgraft_passes.shortcuts.padding.plan import Plan, make_plan
from tfgraft_passes.shortcuts.padding.selection import Selection, has_usual_sizes
from tfgraft_passes.shortcuts.worth import pays

NAME = "skip-padding"
_USUAL_LENGTH = 128
_LEAST_FLOPS = 1.5e8
"""For one row. The test takes about as long as 3% of that."""
_LEAST_SHARE = 0.3
"""Of the arithmetic on tokens."""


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
        failed: list[Plan] = []
        with rewriter.transaction(node) as edit:
            usual = usual or analysis.UsualSizes(graph)
            with usual:
                plan = _best_plan(grids_at(node, axis, work), work, item, tried, failed)
            _skip(plan, usual, edit)
        if edit.is_committed:
            return  # The next round finds any other sequence.
        for source in advice.inputs_with_tokens(failed[0]) if failed else ():
            rewriter.decline(source, advice.kept_alive(failed[0]))


def _best_plan(
    grids: Iterator[Grid], work: Work, item: GrapplerItem, tried: set[Value], failed: list[Plan]
) -> Plan:
    """If no plan pays, they are added to `failed`."""
    plans = []
    for grid in grids:
        tried.update(grid.layouts)
        layers = [node for node in work.layers if node.output in grid.layouts]
        total = _flops(layers, grid)
        if not total or not pays(total, _LEAST_FLOPS):
            raise decline("the model is so small that testing for padding would not pay")
        plans.append(plan := make_plan(grid, work, item))
        saved = _flops([node for node in layers if node in plan.partial], grid)
        if saved and pays(saved, _LEAST_FLOPS) and pays(saved / total, _LEAST_SHARE):
            return plan
    if not plans:
        raise decline("it has no mask along that axis")
    failed += plans
    advice.tell_the_summary(plans[0], item)
    raise decline(advice.kept_alive(plans[0]))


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
    if len({node.device for node in plan.partial}) > 1:  # The original would run as well.
        raise decline("the layers are on several devices")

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
