"""The lines that say what a run gained."""

from tfgraft.driver.speed import Speed
from tfgraft.execution.figures import Timing
from tfgraft.report.workload import duration, fed, mix_lines

_NOTICEABLE_SECONDS = 0.05
"""Start-up is timed once, which cannot tell a smaller gap from chance."""
_NOTICEABLE_SHARE = 0.1
"""Of the arithmetic. Respelling a layer or folding a norm into it already saves a few percent."""


def slower_lines(speed: Speed) -> list[str]:
    """What comes before all else, if the result lost."""
    if not speed.latency.is_slower:
        return []
    longer = 1 / speed.latency.speedup.median - 1
    return [f"Slower: a call of the result takes {longer:.0%} longer than one of the original."]


def speed_lines(speed: Speed) -> list[str]:
    """The latency first."""
    latency, start_up = speed.latency, speed.start_up
    gap = abs(start_up.a_seconds.median - start_up.b_seconds.median)
    start_up_change = change(start_up) if gap >= _NOTICEABLE_SECONDS else None
    calls = speed.mix.calls if speed.mix else 1
    guessed = " These sizes are a guess: --samples gives yours." if speed.sizes_are_guessed else ""
    return [
        f"Latency   {_both(latency)}: {change(latency) or _no_change(latency)}",
        *mix_lines(speed.mix),
        f"Start-up  {_both(start_up)}: {start_up_change or 'about the same'}",
        *_skipped(skipped_share(speed)),
        f"{fed(speed.inputs, speed.signature, speed.threads, calls)}.{guessed}",
        *([speed.advice] if speed.advice else []),
    ]


def skipped_share(speed: Speed) -> str | None:
    """Of the arithmetic, as a percentage, if it is worth telling."""
    share = speed.skipped_arithmetic or 0
    return f"{min(share, 0.99):.0%}" if share >= _NOTICEABLE_SHARE else None


def _skipped(share: str | None) -> list[str]:
    return [f"Skipped   {share} of the arithmetic on the timed requests"] if share else []


def change(timing: Timing) -> str | None:
    """None if it is within the noise."""
    if timing.is_faster:
        return f"{timing.speedup.median:.2f} times as fast"
    return f"slower, at {timing.speedup.median:.2f} of the speed" if timing.is_slower else None


def _no_change(timing: Timing) -> str:
    if not timing.is_noisy:
        return "no measurable change"
    low, high = timing.speedup.low, timing.speedup.high
    return f"too noisy to tell, at {low:.2f} to {high:.2f} of the speed; tfgraft bench times longer"


def _both(timing: Timing) -> str:
    return f"{duration(timing.a_seconds.median)} -> {duration(timing.b_seconds.median)}"
