"""Following one computation through the passes that copy it, or build it again as the same op."""

from __future__ import annotations

from collections.abc import Iterable

from tfgraft_api import ops
from tfgraft_api.graph.provenance import Provenance


def rebuilt_from(it: Provenance) -> list[Provenance]:
    """What it is a copy of, or those of its kind among the nodes that it was made for."""
    return [*it.copy_of, *_of_its_kind(it, it.made_for)]


def rebuilt_as(it: Provenance) -> list[Provenance]:
    """Its copies, and those of its kind among its replacements."""
    successors = it.successors
    return [*(each for each in successors if it in each.copy_of), *_of_its_kind(it, successors)]


def _of_its_kind(it: Provenance, others: Iterable[Provenance]) -> list[Provenance]:
    kind = _kind(it)
    return [each for each in dict.fromkeys(others) if _kind(each) == kind]


def _kind(it: Provenance) -> str:
    """Its latest op. All products are one kind, since passes respell one as another."""
    while not it.history and it.copy_of:
        [it] = it.copy_of
    op = it.origin[2] if it.origin else ""
    if it.history:
        event = it.history[-1][0]
        op = (event.detail if event.action == "rewritten" else event.op) or op
    return "product" if op in ops.PRODUCTS else op
