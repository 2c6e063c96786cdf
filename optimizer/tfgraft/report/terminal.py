"""The summary that ends a run: what it gained, and what it changed."""

from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table

from tfgraft.driver.summary import ModelStatistics, Report
from tfgraft.model.target import Target
from tfgraft.plugins.manager import PassReport
from tfgraft.report.explanation import render_explanations
from tfgraft.report.highlights import changed_ops, percent, remarks
from tfgraft.report.speed import slower_lines, speed_lines
from tfgraft.report.text import plain, size
from tfgraft.report.tuning import render_tuning, tuning_lines
from tfgraft.report.verification import render_verification
from tfgraft.verification.result import Measure

_MOST_OPS = 12
_MOST_REMARKS = 8


def render_report(report: Report, verbose: bool = False) -> RenderableType:
    """Speed, size and the verdict, then what needs attention. `verbose` adds the tables."""
    return Group(
        *_speed(report),
        *([_changes_table(report)] if verbose else _sizes(report.before, report.after)),
        *_devices(report.targets),
        _verdict(report, verbose),
        *_tuning(report, verbose),
        *_remarks(report, verbose),
        plain(f"Wrote {report.after.path} ({report.after.format}) in {report.seconds:.1f} s."),
        *render_explanations(report.explanations),
    )


def _sizes(before: ModelStatistics, after: ModelStatistics) -> Iterator[RenderableType]:
    rows = (
        ("Size", size, before.bytes, after.bytes),
        ("Nodes", "{:,}".format, before.nodes, after.nodes),
    )
    for title, shown, old, new in rows:
        change = f": {percent(old, new)}" if old and old != new else ""
        yield plain(f"{title:<10}{shown(old)} -> {shown(new)}{change}")


def _devices(targets: list[Target]) -> list[RenderableType]:
    differ = len({target.device for target in targets}) > 1
    phrases = []
    for target in targets if differ else targets[:1]:
        graph = f" for the graph tagged {','.join(target.tags)}" if differ else ""
        source = f" (from {target.source})" if target.source else ""
        phrases.append(f"{target.device}{graph}{source}")
    return [plain(f"{'Device':<10}{'; '.join(phrases)}")] if phrases else []


def _verdict(report: Report, verbose: bool) -> RenderableType:
    if (verification := report.verification) is None:
        return plain("Not verified: turned off.")
    is_lossy = verification.measure is not Measure.LARGEST or verification.earlier is not None
    return render_verification(verification, with_errors=verbose or is_lossy)


def _tuning(report: Report, verbose: bool) -> list[RenderableType]:
    if report.contest is None:
        return []
    if verbose:
        return [render_tuning(report.tuning, report.contest)]
    return [*map(plain, tuning_lines(report.tuning, report.contest))]


def _remarks(report: Report, verbose: bool) -> list[RenderableType]:
    lines = remarks(report, verbose)
    if not verbose and len(lines) > _MOST_REMARKS + 1:
        lines[_MOST_REMARKS:] = [f"--verbose shows {len(lines) - _MOST_REMARKS:,} more notes."]
    return [*map(plain, lines)]


def _changes_table(report: Report) -> Table:
    table = before_after_table(report.before, report.after)
    table.add_section()
    for entry in report.passes:
        if entry.added or entry.removed or entry.rewritten:
            table.add_row(plain(f"pass {entry.name}"), "", "", _effect(entry))
    return table


def _speed(report: Report) -> list[RenderableType]:
    if report.speed is None:
        return [plain(f"Not timed: {report.why_not_timed}.")] if report.verification else []
    latency, *others = speed_lines(report.speed)
    warning = [plain(line, "bold red") for line in slower_lines(report.speed)]
    return [*warning, plain(latency, "bold"), *map(plain, others)]


def before_after_table(before: ModelStatistics, after: ModelStatistics) -> Table:
    table = Table(
        Column("", overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    table.add_column("before", justify="right")
    table.add_column("after", justify="right")
    table.add_column("change")
    table.add_row(
        "nodes", f"{before.nodes:,}", f"{after.nodes:,}", percent(before.nodes, after.nodes)
    )
    if before.functions or after.functions:
        table.add_row("functions", f"{before.functions:,}", f"{after.functions:,}")
    table.add_row("size", size(before.bytes), size(after.bytes), percent(before.bytes, after.bytes))
    table.add_section()
    changed = changed_ops(before, after)
    if rest := changed[_MOST_OPS:]:
        others = (f"{len(rest)} more ops", sum(r[1] for r in rest), sum(r[2] for r in rest))
        changed[_MOST_OPS:] = [others]
    for op, old, new in changed:
        table.add_row(plain(op), f"{old:,}", f"{new:,}", f"{new - old:+,}")
    return table


def _effect(entry: PassReport) -> str:
    counts = {"removed": entry.removed, "rewrote": entry.rewritten, "added": entry.added}
    return ", ".join(f"{verb} {count:,}" for verb, count in counts.items() if count)
