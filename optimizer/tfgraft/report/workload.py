"""Words and figures that every view of a timing uses."""

from collections.abc import Mapping, Sequence

from tfgraft.execution.figures import Mix
from tfgraft.model.formatting import counted, show_shape, some


def figure(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(seconds * 1000)} ms"


def flop_count(count: int) -> str:
    scales = ((10**12, "T"), (10**9, "G"), (10**6, "M"), (10**3, "k"), (1, ""))
    scale, prefix = next(pair for pair in scales if max(count, 1) >= pair[0])
    return f"{round(count / scale, 1):g} {prefix}FLOPs"


def shapes(inputs: Mapping[str, Sequence[int | None]]) -> str:
    return some([f"{key} {show_shape(shape)}" for key, shape in inputs.items()]) or "nothing"


def fed(
    inputs: Mapping[str, list[int]], signature: str | None, threads: int, calls: int = 1
) -> str:
    """A sentence without its full stop."""
    called = f'the signature "{signature}"' if signature else "the graph"
    mix = f"a mix of {calls} calls, such as {shapes(inputs)}," if calls > 1 else shapes(inputs)
    return f"Fed {mix} to {called}, on {counted(threads, 'thread')}"


def mix_lines(mix: Mix | None) -> list[str]:
    if mix is None:
        return []
    median = f"{duration(mix.a_median)} -> {duration(mix.b_median)}"
    slowest = f"{duration(mix.a_p95)} -> {duration(mix.b_p95)}"
    return [f"Requests  median {median}, 95th percentile {slowest}"]
