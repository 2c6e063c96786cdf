"""When `--weights` loses too much: which weights stay in float, so that the rest may shrink."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Protocol

from tfgraft.driver.costliest import costliest
from tfgraft.plugins.schedule import Schedule
from tfgraft.transforms.compressing import Compression, compression
from tfgraft.verification import Status, Verification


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

    kept: list[str] = []
    for group, _ in costliest(weights, loss_from) if len(weights) > 1 else ():
        kept += group
        if len(kept) < len(weights) and trial(kept, is_quick=False).status is not Status.MISMATCH:
            return kept
    return []
