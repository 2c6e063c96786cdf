"""An op's axis map, and the notation in which the table writes one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from itertools import count, islice
from string import ascii_letters
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tfgraft_api.graph.size import Dim, broadcast, product

if TYPE_CHECKING:
    from tfgraft_api.graph.node import Node


class Role(Enum):
    """What an op does along a factor."""

    APART = "kept apart"
    """Slicing each operand along it slices each result along it."""
    SUMMED = "summed"
    """The result is the sum of those for its slices."""
    WINDOW = "read through a window"
    """A position of the result needs some neighbouring ones, and the size may change."""
    WHOLE = "needed whole"
    """Every position may need all the others."""


class Factor(NamedTuple):
    """An axis, or a part of one, that has a `name` and a `role` in one node."""

    name: str
    role: Role
    broadcasts: bool = False
    """Whether an operand may have size 1 in its place."""


Axis: TypeAlias = tuple[Factor, ...]
"""A product of factors, the slowest first. An axis of size 1 may have none."""
Axes: TypeAlias = tuple[Axis, ...] | None
"""None for a tensor whose axes have nothing to do with any other's."""


@dataclass(frozen=True)
class AxisMap:
    """Writes each axis of a node's `operands` and `results` as a tuple of factors.

    A tensor that is None there, printed as `_`, shares no axis with another.
    """

    operands: tuple[Axes, ...]
    results: tuple[Axes, ...]
    sizes: Mapping[str, Dim | None] = field(default_factory=dict)
    """By name, those of the factors that are no whole axis of an operand."""

    def result_sizes(self, node: Node) -> Iterator[list[Dim | None] | None]:
        """For each result its sizes, with None for those that do not follow from the operands'."""
        seen: dict[Factor, list[Dim]] = {}
        for axes, value in zip(self.operands, node.inputs, strict=True):
            shape = value.shape if axes else None
            for axis, size in zip(axes or (), shape or (), strict=False):
                if len(axis) == 1 and axis[0].role is not Role.WINDOW:
                    seen.setdefault(axis[0], []).append(size)

        def size_of(factor: Factor) -> Dim | None:
            if factor.name in self.sizes or (sizes := seen.get(factor)) is None:
                return self.sizes.get(factor.name)
            if factor.broadcasts and len(sizes) > 1:
                return broadcast(sizes)
            return next((size for size in sizes if isinstance(size, int)), sizes[0])

        def size_along(axis: Axis) -> Dim | None:
            if len(axis) == 1:
                return size_of(axis[0])
            sizes = [size for size in map(size_of, axis) if size is not None]
            return product(sizes) if len(sizes) == len(axis) else None

        return (None if axes is None else list(map(size_along, axes)) for axes in self.results)

    def __repr__(self) -> str:
        def tensor(axes: Axes) -> str:
            names = ("*".join(factor.name for factor in axis) or "1" for axis in axes or ())
            return "_" if axes is None else f"[{', '.join(names)}]"

        operands, results = (", ".join(map(tensor, side)) for side in (self.operands, self.results))
        return f"{operands} -> {results}".strip()


_TOKEN = re.compile(r"\.\.\.|\([^)]*\)|.")


def letters(number: int) -> list[str]:
    """That many names of factors. The last letters of the alphabet are left for other use."""
    return [ascii_letters[n] if n < 20 else chr(0x100 + n) for n in range(number)]


def mapped(
    node: Node,
    text: str,
    *,
    summed: str = "",
    whole: str = "",
    window: str = "",
    broadcasting: str = "",
    sizes: Mapping[str, Dim | None] | None = None,
) -> AxisMap | None:
    """The map that a text such as "ik,kj->ij" gives for a node, or None if a run does not fit.

    A letter is a factor, "(bt)" a product, "1" an axis of size 1, "?" an axis that is unrelated
    to any other, "..." any number of axes, and "_" a tensor of unrelated axes. On each side, the
    last tensor stands for all that follow. A factor that is on both sides is kept apart, unless
    the keywords list its letter, or "." for the run.
    """
    tensors = text.partition("->")[0].split(",")
    written = tensors + tensors[-1:] * len(node.inputs)
    # The kernel refuses other ranks than a fixed one, so those need no guard.
    ranks = tuple(
        v.rank if "..." in t else None for v, t in zip(node.inputs, written, strict=False)
    )
    found = _parsed(text, ranks, len(node.outputs), summed, whole, window, broadcasting)
    return replace(found, sizes=sizes) if found and sizes else found


@lru_cache(maxsize=4096)
def _parsed(
    text: str,
    ranks: tuple[int | None, ...],
    outputs: int,
    summed: str,
    whole: str,
    window: str,
    broadcasting: str,
) -> AxisMap | None:
    before, after = text.split("->")
    operands, results = _tensors(before, len(ranks)), _tensors(after, outputs)
    runs = set()
    for tokens, rank in zip(operands, ranks, strict=True):
        if "..." in tokens:
            if rank is None or rank < len(tokens) - 1:
                return None
            runs.add(rank - len(tokens) + 1)
    if len(runs) > 1 and "." not in broadcasting:
        return None
    spare = (name for number in count(1) for name in letters(number)[-1:] if name not in text)
    roles = {Role.SUMMED: summed, Role.WHOLE: whole, Role.WINDOW: window}

    def factor(sign: str, name: str) -> Factor:
        usual = Role.APART if sign != "?" and sign in before and sign in after else Role.WHOLE
        role = next((role for role, signs in roles.items() if sign in signs), usual)
        return Factor(name, role, sign in broadcasting)

    run = [(factor(".", name),) for name in islice(spare, max(runs, default=0))]

    def axes_of(tokens: Sequence[str], rank: int | None) -> Axes:
        axes: list[Axis] = []
        for token in tokens:
            if token == "...":
                axes += run if rank is None else run[len(run) - (rank - len(tokens) + 1) :]
            else:
                signs = token.strip("(1)")
                axes.append(tuple(factor(s, next(spare) if s == "?" else s) for s in signs))
        return None if tokens == ["_"] else tuple(axes)

    return AxisMap(
        tuple(map(axes_of, operands, ranks)), tuple(axes_of(tokens, None) for tokens in results)
    )


def _tensors(side: str, number: int) -> list[list[str]]:
    tensors = [_TOKEN.findall(tensor) for tensor in side.split(",")]
    return (tensors + tensors[-1:] * number)[:number]
