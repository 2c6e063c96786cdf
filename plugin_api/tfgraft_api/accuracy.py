"""How closely a rewrite keeps a model's results."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, TypeAlias, get_args

from tfgraft_api.status import Code, StatusError


class Accuracy(IntEnum):
    """The kinds of equality. A run allows one level and those below it."""

    EXACT = 0
    """The same bits for every input."""
    ROUNDING = 1
    """Re-rounds only a convolution, matrix product, normalization or recurrent cell."""
    FAST_MATH = 2
    """Anything else that is equal in real arithmetic."""


EXACT = Accuracy.EXACT
"""Short for `Accuracy.EXACT`."""
ROUNDING = Accuracy.ROUNDING
"""Short for `Accuracy.ROUNDING`."""
FAST_MATH = Accuracy.FAST_MATH
"""Short for `Accuracy.FAST_MATH`."""

LossMeasure: TypeAlias = Literal["largest", "rms", "cosine", "top1"]
_MEASURES: tuple[LossMeasure, ...] = get_args(LossMeasure)
"""From the strictest to the most lenient."""


@dataclass(frozen=True)
class Lossy:
    """No equality at all, as with float16. Verification holds the model to the tolerance.

    For each float output, the `measure` is "largest": the largest error over the largest value;
    "rms": the errors' root mean square over the values'; "cosine": 1 less the cosine similarity;
    or "top1": the share of rows whose largest element moves. Where an output has no cosine or no
    rows, "rms" holds. The tolerance is also the share of ids, classes or strings that may change.
    """

    tolerance: float
    """The most that an output may differ, in that measure."""
    measure: LossMeasure = "largest"

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, int | float) or not 0 < self.tolerance < 1:
            message = f"a tolerance is a relative error between 0 and 1, not {self.tolerance!r}."
            raise StatusError(Code.FAILED_PRECONDITION, message)
        if self.measure not in _MEASURES:
            message = (
                f"a measure is one of {', '.join(map(repr, _MEASURES))}, not {self.measure!r}."
            )
            raise StatusError(Code.FAILED_PRECONDITION, message)

    @property
    def name(self) -> str:
        measure = "" if self.measure == "largest" else f', "{self.measure}"'
        return f"Lossy({self.tolerance:g}{measure})"


Promise: TypeAlias = Accuracy | Lossy
"""What a rule, a transaction or a plugin gives as its `accuracy`."""
KINDS = "EXACT, ROUNDING, FAST_MATH or Lossy(tolerance)"


def objection(promise: Promise | None, allowed: Accuracy) -> str | None:
    """Why a run must refuse such a rewrite. Naming a lossy plugin is consent, but for `--exact`."""
    if isinstance(promise, Accuracy):
        is_refused = promise > allowed
        return f"its accuracy, {promise.name}, is not allowed in this run" if is_refused else None
    if allowed is not EXACT:
        return None
    return f"{'it is lossy' if promise else 'it states no accuracy'}, which --exact rules out"


def loosest(promises: list[Promise]) -> Promise:
    """The accuracy of all those rewrites together."""
    levels = [promise for promise in promises if isinstance(promise, Accuracy)]
    return loss_of(promises) or max(levels, default=EXACT)


def loss_of(promises: Iterable[Promise | None]) -> Lossy | None:
    """What the lossy ones promise together: the largest tolerance, in the most lenient measure."""
    if not (lossy := [promise for promise in promises if isinstance(promise, Lossy)]):
        return None
    measure = max((each.measure for each in lossy), key=_MEASURES.index)

    def tolerance(each: Lossy) -> float:
        is_squared = measure == "cosine" != each.measure  # An error of e turns a vector by about e.
        return each.tolerance**2 / 2 if is_squared else each.tolerance

    return Lossy(max(map(tolerance, lossy)), measure)
