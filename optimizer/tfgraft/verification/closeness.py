"""How near a lossy model's floats are on the whole, which their largest error does not say."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfgraft.verification.comparison import finite_parts, largest_magnitude
from tfgraft.verification.result import Measure


@dataclass
class Closeness:
    """Of one output, over several calls."""

    _errors: float = 0.0
    _expected: float = 0.0
    _actual: float = 0.0
    """These three are sums of squares."""
    _rows: int = 0
    _same_winners: int = 0

    def add(self, expected: NDArray[Any], actual: NDArray[Any]) -> None:
        largest = largest_magnitude(expected, actual)
        for want, got in finite_parts(expected, actual):
            is_masked = (np.abs(want) > largest) & np.isclose(got, want, rtol=0.01, atol=0)
            if is_masked.any():
                want, got = want[~is_masked], got[~is_masked]
            self._errors += float(np.square(got - want).sum())
            self._expected += float(np.square(want).sum())
            self._actual += float(np.square(got).sum())
        if expected.ndim and expected.shape[-1] > 1 and expected.dtype.kind != "c":
            is_same = np.asarray(expected.argmax(axis=-1) == actual.argmax(axis=-1))
            self._rows += is_same.size
            self._same_winners += int(is_same.sum())

    def measured_by(self, wanted: Measure) -> Measure:
        """What `loss` gives for that measure."""
        return Measure.RMS if wanted.of(None, self.cosine, self.top1_agreement) is None else wanted

    def loss(self, measure: Measure) -> float:
        return measure.of(self.rms_error, self.cosine, self.top1_agreement) or 0.0

    @property
    def rms_error(self) -> float:
        """The root mean square of the errors, over that of the expected values."""
        if not self._expected:
            return math.inf if self._errors else 0.0
        return math.sqrt(self._errors / self._expected)

    @property
    def cosine(self) -> float | None:
        lengths = math.sqrt(self._expected) * math.sqrt(self._actual)
        product = (self._expected + self._actual - self._errors) / 2
        return min(product / lengths, 1.0) if 0 < lengths < math.inf else None

    @property
    def top1_agreement(self) -> float | None:
        """The share of rows, along the last axis, whose largest element stays in its place."""
        return self._same_winners / self._rows if self._rows else None
