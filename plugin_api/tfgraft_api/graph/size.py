"""Sizes that are known only at run time, and what can be proved of them.

Whatever is said of a tensor's sizes holds for every input on which it is computed without an
error, empty ones too. Equal sizes are one object, so comparing them is cheap.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, Self, TypeAlias
from weakref import WeakValueDictionary

_MOST_PARTS = 16
"""Each layer of a network may add one to a broadcast."""
_serials = count()
_derived: WeakValueDictionary[Any, Any] = WeakValueDictionary()
_remembered = lru_cache(maxsize=1024, typed=True)
"""Every layer of a network asks the same of the same few sizes."""


class Symbol:
    """A size that is known only at run time. Two compare equal only if they are sure to be."""

    __slots__ = ("__weakref__", "name", "serial")

    def __init__(self, name: str = "") -> None:
        self.name, self.serial = name, next(_serials)

    def __mul__(self, other: Dim) -> Dim:
        is_a_size = isinstance(other, Symbol) or (isinstance(other, int) and other >= 0)
        return product([self, other]) if is_a_size else NotImplemented

    __rmul__ = __mul__

    @property
    def usual(self) -> Dim:
        """What it is in a tensor that is not empty."""
        return self

    @property
    def operands(self) -> Sequence[Dim]:
        """The sizes that it is computed from."""
        return ()

    @property
    def divisors(self) -> Sequence[Dim]:
        """Those that `given` takes to be more than 0."""
        return ()

    def given(self, sizes: Mapping[Dim, Dim]) -> Dim:
        """What it is if its operands are those."""
        return self

    def __repr__(self) -> str:
        return self.name or "?"


Dim: TypeAlias = int | Symbol
"""A size: an integer or a `Symbol`. Sizes can be multiplied."""


class _Derived(Symbol):
    """There is one for each definition."""

    __slots__ = ("parts",)
    parts: tuple[Any, ...]

    @property
    def operands(self) -> Sequence[Dim]:
        return self.parts

    def _printed(self, formula: str) -> str:
        """A formula of formulas would soon fill a page."""
        is_nested = any(isinstance(part, _Derived) for part in self.parts)
        return super().__repr__() if is_nested else formula.format(*self.parts)

    @classmethod
    def of(cls, *parts: Hashable) -> Self:
        if (found := _derived.get((cls, parts))) is None:
            found = _derived[cls, parts] = cls()
            found.parts = parts
        assert isinstance(found, cls)
        return found


class _Product(_Derived):
    """A number, and then symbols."""

    def given(self, sizes: Mapping[Dim, Dim]) -> Dim:
        return product(sizes[part] for part in self.parts)

    def __repr__(self) -> str:
        return "*".join(repr(part) for part in self.parts if part != 1)


class _Broadcast(_Derived):
    """Whichever of some symbols is not 1."""

    def given(self, sizes: Mapping[Dim, Dim]) -> Dim:
        return broadcast([sizes[part] for part in self.parts])

    def __repr__(self) -> str:
        return self._printed(f"broadcast({', '.join(['{}'] * len(self.parts))})")


class _Quotient(_Derived):
    """What a -1 stands for: the source's and the other symbols, then the number of each side."""

    @property
    def operands(self) -> Sequence[Dim]:
        return [*self.parts[0], *self.parts[1]]

    @property
    def divisors(self) -> Sequence[Dim]:
        return list(self.parts[1])

    def given(self, sizes: Mapping[Dim, Dim]) -> Dim:
        source, others = (
            product([number, *(sizes[size] for size in symbols)])
            for symbols, number in zip(self.parts[:2], self.parts[2:], strict=True)
        )
        return quotient(source, others) or self


class _Implied(_Derived):
    """What a -1 stands for: the first part, unless a factor of the second is 0.

    `Reshape` leaves sizes of 0 out when it works that out. Further parts tell such sizes apart.
    """

    @property
    def usual(self) -> Dim:
        size: Dim = self.parts[0]
        return size.usual if isinstance(size, Symbol) else size

    @property
    def operands(self) -> Sequence[Dim]:
        return self.parts[:2]

    @property
    def divisors(self) -> Sequence[Dim]:
        return self.parts[1:2]

    def given(self, sizes: Mapping[Dim, Dim]) -> Dim:
        return sizes[self.parts[0]]


class OneIfEmpty(_Implied):
    """`max(size, 1 - other)` for the parts `size, other`: the size, or 1 if both are 0."""

    def __repr__(self) -> str:
        return self._printed("max({}, 1 - {})")


class _Larger(_Derived):
    """The larger of two symbols."""

    def given(self, sizes: Mapping[Dim, Dim]) -> Dim:
        return larger(*(sizes[part] for part in self.parts)) or self

    def __repr__(self) -> str:
        return self._printed("max({}, {})")


def larger(one: Dim, other: Dim) -> Dim | None:
    """None for a number and a symbol."""
    if isinstance(one, int) and isinstance(other, int):
        return max(one, other)
    if isinstance(one, int) or isinstance(other, int):
        return None
    return one if one is other else _Larger.of(*_in_order([one, other]))


def factorize(sizes: Iterable[Dim]) -> tuple[int, Counter[Symbol]]:
    """The product of the sizes, as a number and the unknown sizes that it is multiplied by."""
    factors = [f for size in sizes for f in (size.parts if isinstance(size, _Product) else [size])]
    number = math.prod(factor for factor in factors if isinstance(factor, int))
    return number, Counter(factor for factor in factors if isinstance(factor, Symbol))


def product(sizes: Iterable[Dim]) -> Dim:
    return _product(*sizes)


@_remembered
def _product(*sizes: Dim) -> Dim:
    number, unknown = factorize(sizes)
    for size in list(unknown.elements()):
        # Where it differs from its usual value, another factor is 0.
        if isinstance(size, _Implied) and factorize([size.parts[1]])[1].keys() <= unknown.keys():
            others = (unknown - Counter([size])).elements()
            number, unknown = factorize([number, *others, size.parts[0]])
    return _multiplied(number, unknown)


@_remembered
def quotient(size: Dim, divisor: Dim) -> Dim | None:
    """The size that gives the first when it is multiplied by the second, if there is one."""
    (number, unknown), (by, by_unknown) = factorize([size]), factorize([divisor])
    if not by or number % by or by_unknown - unknown:
        return None
    return _multiplied(number // by, unknown - by_unknown)


def broadcast(sizes: Sequence[Dim]) -> Dim:
    if len(sizes) == 2 and (sizes[1] is sizes[0] or sizes[1] == 1):  # Nearly always.
        return sizes[0]
    parts: set[Symbol] = set()
    for size in sizes:
        if isinstance(size, _Broadcast) and len(size.parts) < _MOST_PARTS:
            parts.update(size.parts)
        elif isinstance(size, Symbol):
            parts.add(size)
        elif size != 1:
            return size
    parts -= {inner for part in parts if isinstance(part, _Broadcast) for inner in part.parts}
    parts -= {part for part in parts if isinstance(part, OneIfEmpty) and part.parts[0] in parts}
    return _Broadcast.of(*_in_order(parts)) if len(parts) > 1 else next(iter(parts), 1)


def implied_size(source: Iterable[Dim], others: Iterable[Dim]) -> Dim:
    """What -1 stands for in a reshape of `source`, beside those other sizes."""
    return _implied_size(tuple(source), tuple(others))


@_remembered
def _implied_size(source: tuple[Dim, ...], others: tuple[Dim, ...]) -> Dim:
    """If one of the others is 0, the kernel leaves out every 0, there and in the source."""
    source_symbols = [size for size in source if isinstance(size, Symbol)]
    other_symbols = [size for size in others if isinstance(size, Symbol)]
    source_number = math.prod(size for size in source if isinstance(size, int))
    other_number = math.prod(size for size in others if isinstance(size, int))
    key = tuple(source_symbols), tuple(other_symbols), source_number, other_number
    elements = _multiplied(*factorize(source)) if other_symbols else product(source)
    if not (usual := quotient(elements, _multiplied(*factorize(others)))):
        return _Quotient.of(*key)
    usual = product([usual])
    if not other_symbols:
        return usual
    if len(other_symbols) == 1 and (other := other_symbols[0]) in source_symbols:
        source_symbols.remove(other)
        if not source_symbols:
            return usual
        if source_symbols == [usual] and source_number == other_number:
            is_one_already = isinstance(usual, OneIfEmpty) and usual.parts[1] is other
            return usual if is_one_already else OneIfEmpty.of(usual, other)
    return _Implied.of(usual, _multiplied(*factorize(other_symbols)), *key)


def _multiplied(number: int, unknown: Counter[Symbol]) -> Dim:
    if not number or not unknown:
        return number
    factors = _in_order(unknown.elements())
    return factors[0] if number == len(factors) == 1 else _Product.of(number, *factors)


def _in_order(symbols: Iterable[Symbol]) -> list[Symbol]:
    return sorted(symbols, key=lambda symbol: symbol.serial)
