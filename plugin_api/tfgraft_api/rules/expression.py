"""`op.X(...)`: one spelling for what a rule matches and for what it puts there instead."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from tfgraft_api import ops
from tfgraft_api.graph.node import Value
from tfgraft_api.graph.order import bottom_up

if TYPE_CHECKING:
    from tfgraft_api.rules.known_ops import KnownOps  # A stub, for editors.
else:
    KnownOps = object

Replacement: TypeAlias = Any
"""An `Expr`, a `Value`, a `Tensor`, an array or a number; or a tuple of those, one per output."""


@dataclass(frozen=True, eq=False)
class Operation:
    """One node of an expression. Used twice, it is still built once."""

    op_types: tuple[str, ...]
    arguments: tuple[Any, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def operands(self) -> list[Any]:
        return [x for each in self.arguments for x in (each if is_operand_list(each) else [each])]

    @cached_property
    def upstream(self) -> list[Operation]:
        """The operations that it consumes and theirs, each after those that it consumes."""
        done: dict[Operation, None] = {}
        bottom_up(self, lambda each: _operations_among(each.operands), lambda _: None, done)
        return list(done)[:-1]


@dataclass(frozen=True, eq=False)
class Expr:
    """One output of an operation."""

    operation: Operation
    port: int = 0
    capture: str | None = None
    is_single_use: bool = False

    def named(self, name: str) -> Expr:
        """In a pattern, hand the matched `Value` to the rule as the parameter `name`."""
        return replace(self, capture=name)

    def single_use(self) -> Expr:
        """In a pattern, match only if nothing outside the match needs this node."""
        return replace(self, is_single_use=True)

    def outputs(self, count: int) -> tuple[Expr, ...]:
        """That many outputs of the node. To replace a node that has none, the node itself."""
        return tuple(self[port] for port in range(max(count, 1)))

    def __getitem__(self, port: int) -> Expr:
        """Another output of the same node."""
        return Expr(self.operation, port, self.capture, self.is_single_use)

    __iter__ = None  # Or `a, b = op.Split(...)` would ask for outputs without end.


@dataclass(frozen=True)
class ConstantCapture:
    name: str


@dataclass(frozen=True)
class Approximation:
    number: float
    tolerance: float


@dataclass(frozen=True)
class ListCapture:
    name: str


@dataclass(frozen=True, eq=False)
class Choice:
    patterns: tuple[Any, ...]


def const(name: str) -> ConstantCapture:
    """Match a constant that nobody feeds. The rule reads its `.array`."""
    return ConstantCapture(name)


def approx(number: float, tolerance: float = 1e-6) -> Approximation:
    """Match a scalar constant within that relative tolerance, or as near as its type allows."""
    return Approximation(number, tolerance)


def many(name: str) -> ListCapture:
    """Match all the inputs that the other arguments leave over, as a list."""
    return ListCapture(name)


def any_of(*patterns: Any) -> Choice:
    """Match any of these. A capture that the matching one lacks is None."""
    return Choice(patterns)


class _OpFactory(KnownOps):
    """`op.Mul(a, b)`, or `op["Mul"](a, b)`. In a pattern, `op["Add", "AddV2"]` matches either."""

    def __getattr__(self, op_type: str) -> Callable[..., Expr]:
        if op_type.startswith("__"):
            raise AttributeError(op_type)
        return self[op_type]

    def __dir__(self) -> Iterable[str]:
        return ops.public_names()

    def __getitem__(self, op_types: str | Collection[str]) -> Callable[..., Expr]:
        if isinstance(op_types, set | frozenset):  # Such as a trait. Its order must not vary.
            op_types = sorted(op_types)
        types = (op_types,) if isinstance(op_types, str) else tuple(op_types)
        return lambda *arguments, **attrs: Expr(Operation(types, arguments, attrs))


op = _OpFactory()


EMBEDDED = "_tfgraft_embedded"


def embedded(array: Any) -> Expr:
    """A constant that stays in a SavedModel's graph, however large, so that kernels see it."""
    return op["Const"](value=array, **{EMBEDDED: True})


def is_operand_list(argument: Any) -> bool:
    """Whether a list holds several inputs, as opposed to the numbers of one constant."""
    return isinstance(argument, list | tuple) and any(
        isinstance(item, Value | Expr) for item in argument
    )


def operations_in(results: tuple[Any, ...]) -> list[Operation]:
    """Each operation once, after those that it consumes."""
    return list({each: None for top in _operations_among(results) for each in (*top.upstream, top)})


def _operations_among(items: Iterable[Any]) -> list[Operation]:
    return [item.operation for item in items if isinstance(item, Expr)]


def values_in(results: Sequence[Any]) -> list[Value]:
    """The values of the graph that a replacement is, or consumes."""
    inner = [item for operation in operations_in(tuple(results)) for item in operation.operands]
    return [item for item in (*results, *inner) if isinstance(item, Value)]
