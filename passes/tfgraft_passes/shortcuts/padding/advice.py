"""Telling the user what keeps a model's padding alive."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from tfgraft_api import Array, GrapplerItem, Node, StatusError, ancestors, ops
from tfgraft_passes.shortcuts.padding.grid import places
from tfgraft_passes.shortcuts.padding.masks import QUERY, SMALLEST_PENALTY, Gate
from tfgraft_passes.shortcuts.padding.plan import IS_AN_OUTPUT, Plan

_WORTH_TELLING = 0.1
"""Of the samples' positions."""
_SUGGESTION = (
    "The samples have padding, and an output has a value for each padded position. "
    "--drop-padding makes those zeros, and skips the work on them."
)


def kept_alive(plan: Plan) -> str:
    """The last obstacle is the one that makes all before it run on the padding."""
    if not plan.obstacles:
        return "too little of the work is on padding"
    node, reason = next(iter(plan.obstacles.items()))
    if reason != IS_AN_OUTPUT:
        return f'the padding is kept alive by "{node.name}" ({node.op}), which {reason}'
    source = node.inputs[0].node if node.op == "_Retval" else node
    return (
        f'the padding is kept alive by the output "{source.name}". '
        "--drop-padding would make those positions zeros"
    )


def inputs_with_tokens(plan: Plan) -> list[Node]:
    """A user knows their names, and can give one to `--explain`."""
    return [node for node in ancestors(v.node for v in plan.grid.layouts) if node.op in ops.INPUTS]


def tell_the_summary(plan: Plan, item: GrapplerItem) -> None:
    """Only if the samples show that it would matter."""
    is_for_outputs = {*plan.obstacles.values()} == {IS_AN_OUTPUT}
    if not plan.obstacles or _padded_share(plan, item) < _WORTH_TELLING:
        return
    if not is_for_outputs:
        others = {node: why for node, why in plan.obstacles.items() if why != IS_AN_OUTPUT}
        reason = kept_alive(replace(plan, obstacles=others))
        item.suggest(f"The samples have padding, which is not skipped: {reason}.")
    elif not item.settings.drop_padding:
        item.suggest(_SUGGESTION)


def _padded_share(plan: Plan, item: GrapplerItem) -> float:
    sites = (site for proof in plan.softmaxes.values() for site in proof.sites)
    gates = dict.fromkeys(gate for site in sites for gate in site.gating)
    masks = [gate for gate in gates if plan.work.may_mask(gate.value)]
    shares = []
    with suppress(StatusError):
        for arrays in item.observe([gate.value for gate in masks]) if masks else ():
            shares.append(max(map(_share_shut, masks, arrays)))
    return sum(shares) / len(shares) if shares else 0


def _share_shut(gate: Gate, mask: Array) -> float:
    is_shut = mask != (gate.scale > 0) if gate.floor else mask * gate.scale < -SMALLEST_PENALTY
    queries = tuple(place.axis for place in places(gate.layout, QUERY))
    return float(is_shut.all(queries).mean()) if mask.size else 0
