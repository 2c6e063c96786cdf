"""Offering each node of a graph to the steps for its op, with one set of proofs for them all."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from tfgraft_api import (
    ROUNDING,
    Anchors,
    Decline,
    GrapplerItem,
    Node,
    Rewriter,
    SizeReader,
    Transaction,
    analysis,
    needs_relay,
    ops,
)
from tfgraft_passes.features.storage import Storage


@dataclass(frozen=True)
class Facts:
    item: GrapplerItem
    ranges: analysis.Ranges
    sizes: SizeReader
    anchors: Anchors
    storage: Storage


Step: TypeAlias = Callable[[Node, Transaction, Facts], None]
"""It replaces the node, or raises `Decline`."""


def sweep(item: GrapplerItem, steps: Iterable[tuple[Collection[str], Step]]) -> None:
    """The steps count on a CPU's kernels, which refuse an id that is out of range."""
    if item.settings.device != "CPU" or item.settings.portable or item.is_compiled:
        return
    rewriter = Rewriter(item, ROUNDING)
    sizes, storage = SizeReader(anywhere=True), Storage(item.graph.library)
    facts = Facts(item, analysis.Ranges(), sizes, rewriter.anchors, storage)
    by_op: dict[str, list[Step]] = {}
    for op_types, step in steps:
        for op_type in op_types:
            by_op.setdefault(op_type, []).append(step)
    nodes = list(item.graph)
    read = [node for node in nodes if _is_read(node)]
    for node in nodes:
        for step in by_op.get(node.op, ()) if not node.is_removed and _is_on_a_cpu(node) else ():
            with rewriter.transaction(node) as edit:
                step(node, edit, facts)
            if edit.is_committed:
                break
    for node in reversed(read):
        if not node.is_removed and not _is_read(node):
            _remove(node, rewriter)


def _is_read(node: Node) -> bool:
    return any(value.uses for value in node.outputs)


def _is_on_a_cpu(node: Node) -> bool:
    is_elsewhere = any(kind in node.device.upper() for kind in ("GPU", "TPU"))
    return not is_elsewhere and not analysis.is_marked_for_a_compiler(node)


def _remove(node: Node, rewriter: Rewriter) -> None:
    """For a node that is no longer read, and that others only wait for."""
    is_idle = (node.is_pure and node.op != "EnsureShape") or node.op in ops.TABLE_SIZES
    if is_idle and not node.is_preserved:
        with rewriter.transaction(node) as edit:
            stop_waiting_for(node, edit, rewriter.anchors)
            node.graph.remove(node)


def stop_waiting_for(node: Node, edit: Transaction, anchors: Anchors) -> None:
    """Those that wait for it go on waiting for what it does."""
    if needs_relay(node) or any(each.op in ops.WAIT_FOR_ANY for each in node.control_outputs):
        raise Decline("waiting for it stands for a branch")
    above = anchors.above(node)
    for target in list(node.control_outputs):
        node.graph.remove_control_edge(node, target)
        anchors.forget()
        edit.wait_for(target, above)
