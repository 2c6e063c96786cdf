"""When `--weights` loses too much: which weights stay in float, so that the rest may shrink."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Protocol

from tfgraft.driver.costliest import costliest
from tfgraft.plugins.schedule import Schedule
from tfgraft.transforms.compressing import Compression, compression
from tfgraft.verification import Status, Verification

_SPARE_SPLITS = 2
"""Beyond those that find one weight among all. Each trial runs every pass again."""


class Trial(Protocol):
    def __call__(self, in_float: Collection[str], *, is_quick: bool) -> Verification: ...


class CostlyWeightsError(Exception):
    """The run can meet its tolerance, if these weights stay in float."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(", ".join(names))
        self.names = names


def keeping_in_float(passes: Schedule, names: Collection[str]) -> Schedule:
    """Beside those that it keeps already."""
    transforms = [
        compression(each.dtype, each.in_float.union(names))
        if isinstance(each, Compression) and not each.in_float.issuperset(names)
        else each
        for each in passes.transforms
    ]
    return replace(passes, transforms=transforms)


def weights_to_keep(weights: Sequence[str], trial: Trial) -> list[str]:
    """The costliest, until the rest meet the tolerance. Empty if none would be left."""

    def loss_from(group: Sequence[str]) -> float:
        return trial(set(weights).difference(group), is_quick=True).loss

    def is_enough(kept: Sequence[str]) -> bool:
        return trial(kept, is_quick=False).status is not Status.MISMATCH

    if len(weights) < 2:
        return []
    ranked = costliest(weights, loss_from, len(weights).bit_length() + _SPARE_SPLITS)
    *choices, _ = accumulate(list(group) for group, _ in ranked)
    enough = bisect_left(choices, True, key=is_enough)
    return choices[enough] if enough < len(choices) else []
