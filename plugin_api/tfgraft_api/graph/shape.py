"""Static shapes. A shape of unknown rank is None."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto

from tfgraft_api.graph.size import Dim, Symbol, product


class Shape(tuple[Dim, ...]):
    """A tuple of sizes. Two shapes compare equal only if they are sure to be equal."""

    __slots__ = ()

    @classmethod
    def of(cls, sizes: Iterable[Dim | None]) -> Shape:
        """A shape from sizes in which None or a negative number means unknown."""
        return cls(map(_dim, sizes))

    @classmethod
    def from_proto(cls, proto: TensorShapeProto) -> Shape | None:
        return None if proto.unknown_rank else cls.of(dim.size for dim in proto.dim)

    @property
    def static(self) -> tuple[int, ...] | None:
        """The sizes, if all are known."""
        known = [dim for dim in self if isinstance(dim, int)]
        return tuple(known) if len(known) == len(self) else None

    @property
    def size(self) -> int | None:
        """The number of elements, if known."""
        return None if (sizes := self.static) is None else math.prod(sizes)

    @property
    def product(self) -> Dim:
        """The number of elements, known or not."""
        return product(self)

    @property
    def usual(self) -> Shape:
        """The sizes when the tensor is not empty. A -1 in a reshape may be 1 when it is."""
        return Shape(size.usual if isinstance(size, Symbol) else size for size in self)

    def as_list(self) -> list[int | None]:
        """The sizes, with None for an unknown one."""
        return [dim if isinstance(dim, int) else None for dim in self]

    def broadcasts_to(self, other: Sequence[Dim]) -> bool:
        """Whether broadcasting against `other` is sure to give `other`."""
        pairs = zip(reversed(self), reversed(other), strict=False)
        return len(self) <= len(other) and all(mine in (1, theirs) for mine, theirs in pairs)

    def satisfies(self, declared: Sequence[Dim] | None) -> bool:
        """Whether this shape is sure to have the rank and the known sizes of `declared`."""
        if declared is None:
            return True
        return len(self) == len(declared) and all(
            isinstance(theirs, Symbol) or mine == theirs
            for mine, theirs in zip(self, declared, strict=True)
        )

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __repr__(self) -> str:
        return repr(list(self))


def shape_proto(sizes: Iterable[Dim | None] | None) -> TensorShapeProto:
    if sizes is None:
        return TensorShapeProto(unknown_rank=True)
    known = Shape.of(sizes).as_list()
    return TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in known])


def _dim(size: Dim | None) -> Dim:
    if isinstance(size, Symbol):
        return size
    return Symbol() if size is None or size < 0 else int(size)
