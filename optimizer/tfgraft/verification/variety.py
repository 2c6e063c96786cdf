"""Whether an output varied. Two unrelated detectors agree, as long as both find nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfgraft.execution.loaders import Arrays
from tfgraft.verification.comparison import ROUNDING, compare, is_informative
from tfgraft.verification.entry_points import Input
from tfgraft.verification.reach import Reach


@dataclass(frozen=True)
class _Answer:
    array: NDArray[Any]
    fed_shapes: Mapping[str, tuple[int, ...]]


class Variety:
    """Of one entry's outputs, over the calls that are added."""

    def __init__(self, inputs: Sequence[Input], reach: Mapping[str, Reach]) -> None:
        self._batched = [i.key for i in inputs if i.shape is None or i.shape[:1] == (None,)]
        self._reach = reach
        self._answers: dict[str, list[_Answer]] = defaultdict(list)
        self._varied = {key for key in reach if reach[key] is Reach.NONE}

    def add(self, feeds: Arrays, results: Arrays) -> None:
        self._varied.update(self.newly_varied(feeds, results))
        for key in results.keys() - self._varied:
            self._answers[key].append(_answer(feeds, results[key]))

    def newly_varied(self, feeds: Arrays, results: Arrays) -> list[str]:
        """The outputs that this call would be the first to vary."""
        still = (key for key in results if key not in self._varied)
        return [key for key in still if self._varies(key, _answer(feeds, results[key]))]

    def has_varied(self, output: str) -> bool:
        """One that no input reaches need not. Where one call is all there is, its elements must."""
        answers = self._answers[output]
        return output in self._varied or (len(answers) == 1 and not is_blank(answers[0].array))

    def follows_values(self, output: str) -> bool:
        return self._reach[output] is Reach.VALUES

    def _varies(self, key: str, new: _Answer) -> bool:
        earlier = self._answers[key]
        if not self.follows_values(key):
            return any(_differ(each.array, new.array) for each in earlier)
        return self._rows_differ(new) or any(_differ_by_values(each, new) for each in earlier)

    def _rows_differ(self, answer: _Answer) -> bool:
        array, shapes = answer.array, answer.fed_shapes
        is_batch = array.ndim and any(
            shapes.get(k, ())[:1] == array.shape[:1] for k in self._batched
        )
        if not is_batch:
            return False
        rows = _without_row_numbers(array)
        return _differ_where_both_are(rows[:-1], rows[1:])


def is_blank(array: NDArray[Any]) -> bool:
    """Whether it holds one value throughout, as padding does. A lone element is blank if zero."""
    if not is_informative(array):
        return True
    return not array.item() if array.size == 1 else bool((array == array.flat[:1]).all())


def _without_row_numbers(array: NDArray[Any]) -> NDArray[Any]:
    """A detector may list each image's index, even where it found nothing."""
    if array.dtype.kind not in "fiu" or len(array) < 2:
        return array
    numbers = np.arange(len(array)).reshape(-1, *[1] * (array.ndim - 1))
    return np.where((array == numbers).all(axis=0), array.dtype.type(0), array)


def _answer(feeds: Arrays, array: NDArray[Any]) -> _Answer:
    return _Answer(array, {key: feed.shape for key, feed in feeds.items()})


def _differ_by_values(first: _Answer, second: _Answer) -> bool:
    """More padding for a larger input is no other answer."""
    a, b = first.array, second.array
    if a.shape != b.shape and (first.fed_shapes == second.fed_shapes or not (a.size and b.size)):
        return True
    return _differ_where_both_are(a, b)


def _differ_where_both_are(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if a.ndim != b.ndim:
        a, b = a.reshape(-1), b.reshape(-1)
    corner: Any = (*map(slice, np.minimum(a.shape, b.shape)), ...)
    return is_informative(a[corner]) and is_informative(b[corner]) and _differ(a[corner], b[corner])


def _differ(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return not compare(a, b, ROUNDING).matches
