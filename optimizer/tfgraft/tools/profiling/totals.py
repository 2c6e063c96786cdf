"""Add up the kernels of a trace by node, by op and by name scope."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from tfgraft.execution.graph_index import GraphIndex
from tfgraft.execution.tracing import Kernel
from tfgraft.tools.profiling.call_sites import call_site_of
from tfgraft.tools.profiling.records import NodeTime, OpTime, ScopeTime


def by_node(kernels: Sequence[Kernel], graph: GraphIndex) -> list[NodeTime]:
    total = sum(kernel.seconds for kernel in kernels)
    ran = {kernel.name for kernel in kernels}
    return [
        NodeTime(
            **call_site_of(kernel.name, graph, bool(kernel.fused_ops), ran)._asdict(),
            op=kernel.op,
            fused_ops=kernel.fused_ops,
            input_shapes=kernel.input_shapes,
            output_shapes=kernel.output_shapes,
            seconds=kernel.seconds,
            share=kernel.seconds / total if total else 0.0,
            runs=kernel.runs,
            flops=kernel.cost.flops or 0,
            bytes=kernel.cost.bytes or 0,
            gflops_per_second=_rate(kernel.cost.flops, kernel.seconds),
        )
        for kernel in sorted(kernels, key=lambda kernel: -kernel.seconds)
    ]


def by_op(nodes: Sequence[NodeTime]) -> list[OpTime]:
    groups = defaultdict(list)
    for node in nodes:
        groups[node.op].append(node)
    totals = [OpTime(op=op, **_summed(group)) for op, group in groups.items()]
    return sorted(totals, key=lambda total: -total.seconds)


def by_scope(nodes: Sequence[NodeTime]) -> list[ScopeTime]:
    """A scope that holds nothing but one other scope is left out."""
    groups = defaultdict(list)
    for node in nodes:
        for scope in _path_to(node.scope):
            groups[scope].append(node)
    totals = {scope: ScopeTime(scope=scope, **_summed(group)) for scope, group in groups.items()}
    wrappers = {
        outer
        for scope, total in totals.items()
        if (outer := scope.rpartition("/")[0]) in totals and totals[outer].nodes == total.nodes
    }
    return sorted(
        (total for total in totals.values() if total.scope not in wrappers),
        key=lambda total: [(-totals[each].seconds, each) for each in _path_to(total.scope)],
    )


def _path_to(scope: str) -> list[str]:
    return list(accumulate(scope.split("/"), "{}/{}".format)) if scope else []


def _summed(nodes: Sequence[NodeTime]) -> dict[str, Any]:
    figures = ("seconds", "share", "runs", "flops", "bytes")
    sums = {name: sum(getattr(node, name) for node in nodes) for name in figures}
    return sums | {"nodes": len(nodes), "gflops_per_second": _rate(sums["flops"], sums["seconds"])}


def _rate(flops: int | None, seconds: float) -> float | None:
    return flops / seconds / 1e9 if flops and seconds else None
