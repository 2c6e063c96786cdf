"""What `tfgraft plugins check` shows."""

import shlex
from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table

from tfgraft.report.text import plain
from tfgraft.tools.conformance import Conformance, Status
from tfgraft.tools.conformance.result import Failure

_STYLES = {Status.PASSED: "green", Status.FAILED: "bold red"}
_MOST_LINES = 40


def render_conformance(result: Conformance) -> RenderableType:
    counts = (Column(header, justify="right") for header in ("graphs", "changed", "compared"))
    table = Table("check", "result", *counts, box=box.SIMPLE_HEAD, title=plain(result.plugin))
    for row in result.rows:
        numbers = (str(count or "") for count in (row.graphs, row.changed, row.compared))
        table.add_row(row.check, plain(row.status, _STYLES.get(row.status, "yellow")), *numbers)
    notes = (plain(note, "yellow") for note in result.notes)
    tables = [table, _rules(result)] if result.rules else [table]
    return Group(*tables, *notes, *(_explain(result.failure) if result.failure else ()))


def _rules(result: Conformance) -> Table:
    counts = (Column(header, justify="right") for header in ("fired in", "compared"))
    table = Table(Column("rule", overflow="fold"), "result", *counts, box=box.SIMPLE_HEAD)
    for row in result.rules:
        status = plain(row.status, _STYLES.get(row.status, "yellow"))
        table.add_row(plain(row.rule), status, str(row.fired), str(row.compared))
    return table


def _explain(failure: Failure) -> Iterator[RenderableType]:
    yield plain(f"Failed {failure.check}: ", "bold red") + plain(failure.message)
    if failure.graph is not None:
        lines = failure.graph.splitlines()
        shown = lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], "..."]
        yield Padding(plain("\n".join(shown)), (1, 2), expand=False)
        yield plain(f"That graph is {failure.file}, used with {shlex.join(failure.flags)}")
