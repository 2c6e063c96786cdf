"""A benchmark's figures, for the terminal."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from tfgraft.execution.figures import Spread
from tfgraft.report.text import plain, size
from tfgraft.report.workload import fed, figure, mix_lines
from tfgraft.tools.benchmarking.figures import Benchmark


def render_benchmark(benchmark: Benchmark) -> RenderableType:
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False)
    for title in ("A", "B", "A / B"):
        table.add_column(title, justify="right")
    for label, timing in (("latency, ms", benchmark.latency), ("start-up, ms", benchmark.start_up)):
        seconds = (_spread(timing.a_seconds, 1000), _spread(timing.b_seconds, 1000))
        table.add_row(label, *seconds, _spread(timing.speedup, 1))
    ratio = figure(benchmark.a_bytes / benchmark.b_bytes)
    table.add_row("size", size(benchmark.a_bytes), size(benchmark.b_bytes), ratio)
    calls = benchmark.mix.calls if benchmark.mix else 1
    call = fed(benchmark.inputs, benchmark.signature, benchmark.threads, calls)
    return Group(
        table,
        *map(plain, mix_lines(benchmark.mix)),
        *map(plain, benchmark.samples.lines if benchmark.samples else ()),
        plain(f"{call}, through {benchmark.loader}."),
        plain(
            f"Medians and quartiles of {benchmark.latency.rounds} rounds and "
            f"{benchmark.start_up.rounds} start-ups, in {benchmark.clock}."
        ),
    )


def _spread(spread: Spread, unit: float) -> str:
    median, low, high = (figure(each * unit) for each in (spread.median, spread.low, spread.high))
    return f"{median} ({low}-{high})"
