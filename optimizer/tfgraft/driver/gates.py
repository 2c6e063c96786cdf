"""`--require-verified` and `--min-speedup`: a result that misses one is not written."""

from __future__ import annotations

from tfgraft.driver.speed import Speed
from tfgraft.model.formatting import some
from tfgraft.verification import Status, Verification
from tfgraft_api import Code, StatusError


def require_verified(found: Verification) -> None:
    """In full, since what was left out may be what is served."""
    if found.status is not Status.VERIFIED:
        lines = [f"the result is not verified. {found.summary}", found.advice]
    elif found.unchecked:
        reasons = dict.fromkeys(gap.reason.removesuffix(".") for gap in found.unchecked)
        lines = [
            "the result is verified only in part.",
            f"Not checked: {some([gap.name for gap in found.unchecked])}: {'; '.join(reasons)}.",
            found.advice,
            "--signatures and --outputs leave out what you do not serve.",
        ]
    else:
        return
    raise _missed("--require-verified", *lines)


def require_speedup(speed: Speed | str, least: float) -> None:
    """`speed` may be the reason why the result was not timed."""
    flag = f"--min-speedup {least:g}"
    if isinstance(speed, str):
        raise _missed(flag, f"the result could not be timed: {speed}.")
    ratio = speed.latency.speedup
    if ratio.median < least:
        rounds = f"half of {speed.latency.rounds} rounds gave {ratio.low:.2f} to {ratio.high:.2f}"
        is_close = ratio.median + speed.latency.margin >= least
        doubt = "That is within the noise, so a quieter machine may pass it." if is_close else None
        measured = f"the speed-up is {ratio.median:.3f}; {rounds}."
        raise _missed(flag, measured, doubt, speed.advice)


def _missed(flag: str, *lines: str | None) -> StatusError:
    text = "\n  ".join(filter(None, [*lines, "Nothing was written."]))
    return StatusError(Code.FAILED_PRECONDITION, f"{flag}: {text}")
