"""What `--tune` chose, at which sizes, and what it gained."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from tfgraft.report.text import plain
from tfgraft.report.workload import duration, fed

if TYPE_CHECKING:
    from tfgraft.driver.tuning import Decision, FinalComparison


def render_tuning(decisions: Sequence[Decision], final: FinalComparison) -> RenderableType:
    alike = defaultdict(list)
    for decision in decisions:
        if decision.label is not None:
            alike[decision.rule, decision.label, decision.gain].append(decision.node)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in ("tuned node", "rule", "choice"):
        table.add_column(title, overflow="fold")
    table.add_column("gain", justify="right")
    for (rule, label, gain), (first, *others) in alike.items():
        nodes = f"{first} and {len(others)} like it" if others else first
        table.add_row(*map(plain, (nodes, rule, label)), f"{gain:.2f}x")
    return Group(*([table] if alike else []), *map(plain, tuning_lines(decisions, final)))


def tuning_lines(decisions: Sequence[Decision], final: FinalComparison) -> Iterator[str]:
    if final.inputs:
        yield f"Tuned for this call: {fed(final.inputs, final.signature, final.threads)}."
    if decisions:
        kept = sum(decision.label is not None for decision in decisions)
        timed = sum(bool(decision.times) for decision in decisions)
        yield f"An alternative was kept in {kept} of the {timed} cases timed."
    for obstacle, count in Counter(each.obstacle for each in decisions if each.obstacle).items():
        yield f"{count} left alone: {obstacle}."
    if final.finishers:
        times = (f"{each.name} {duration(each.seconds)}" for each in final.finishers)
        yield f"Whole model: {', '.join(times)}. Kept: {final.kept}."
    elif not decisions:
        yield "No pass had an alternative to offer."
    for obstacle in final.obstacles:
        yield f"Not timed as a whole: {obstacle}."
    if final.compiled_regions:
        yield from _xla_lines(final)


def _xla_lines(final: FinalComparison) -> Iterator[str]:
    count = final.compiled_regions
    regions = f"{count} region{'s' * (count != 1)}"
    yield f"XLA compiles {regions}, and does so again for each new input shape."
    for kept in (each for each in final.finishers if each.name == final.kept):
        before, after = (duration(each.start_up_seconds) for each in (final.finishers[0], kept))
        yield f"Loading and the first call take {after}, against {before} untuned."
    yield "TensorFlow Serving runs this model only with --xla_cpu_compilation_enabled."
