"""A profile's tables, for the terminal and the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from tfgraft.model.formatting import counted, show_shape
from tfgraft.report.text import plain
from tfgraft.report.workload import duration, fed, flop_count
from tfgraft.tools.profiling.records import NodeTime, Profile, ScopeTime, Work

_MOST_ROWS = 12
_MOST_SHAPES = 2


@dataclass(frozen=True)
class Row:
    name: str
    detail: str
    work: Work
    depth: int = 0

    @property
    def figures(self) -> list[str]:
        rate = self.work.gflops_per_second
        milliseconds, share = f"{self.work.seconds * 1000:,.3f}", f"{self.work.share:.1%}"
        return [milliseconds, share, f"{self.work.runs:,}", f"{rate:,.1f}" if rate else ""]


FIGURES = ("ms", "share", "runs", "GFLOP/s")


def render_profile(profile: Profile) -> RenderableType:
    parts: list[RenderableType] = [plain(headline(profile), "bold"), plain(setting(profile))]
    for title, rows in tables(profile, _MOST_ROWS).items():
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        table.add_column(title, overflow="fold")
        for name in FIGURES:
            table.add_column(name, justify="right", no_wrap=True)
        for row in rows:
            label = plain("  " * row.depth + row.name)
            detail = plain(f"\n  {row.detail}" if row.detail else "", "dim")
            table.add_row(label + detail, *row.figures)
        parts.append(table)
    ran = f"{counted(len(profile.nodes), 'node')} of {counted(len(profile.ops), 'op')} ran"
    return Group(*parts, plain(f"{ran}. --json lists them all."))


def headline(profile: Profile) -> str:
    latency, in_ops = duration(profile.latency_seconds), duration(profile.op_seconds)
    work = flop_count(profile.flops)
    return f"A call takes {latency}, for {work}. Traced, its ops take {in_ops}. All is wall time."


def setting(profile: Profile) -> str:
    called = fed(profile.inputs, profile.signature, profile.threads, profile.calls)
    return " ".join([f"{called}.", *(profile.samples.lines if profile.samples else ())])


def tables(profile: Profile, most: int) -> dict[str, list[Row]]:
    """The slowest rows of each table that has any."""
    found = {
        "op": [Row(each.op, "", each) for each in profile.ops[:most]],
        "name scope": list(_scope_rows(profile.scopes, 2 * most)),
        "node": [
            Row(each.product or each.node, _computation(each), each)
            for each in profile.nodes[:most]
        ],
    }
    return {title: rows for title, rows in found.items() if rows}


def _scope_rows(scopes: Sequence[ScopeTime], most: int) -> Iterator[Row]:
    slowest = {each.scope for each in sorted(scopes, key=lambda each: -each.seconds)[:most]}
    outer: list[str] = []
    for each in scopes:
        if each.scope in slowest:
            outer = [prefix for prefix in outer if each.scope.startswith(prefix)]
            yield Row(each.scope.removeprefix(outer[-1] if outer else ""), "", each, len(outer))
            outer.append(f"{each.scope}/")


def _computation(node: NodeTime) -> str:
    inputs, outputs = (
        ", ".join(map(show_shape, shapes))
        for shapes in (node.input_shapes[:_MOST_SHAPES], node.output_shapes[:1])
    )
    more = ", ..." if len(node.input_shapes) > _MOST_SHAPES else ""
    return f"{'+'.join([node.op, *node.fused_ops])}({inputs}{more}) -> {outputs or 'nothing'}"
