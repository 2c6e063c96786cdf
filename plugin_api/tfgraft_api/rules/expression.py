"""`op.X(...)`: one spelling for what a rule matches and for what it puts there instead."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

from tfgraft_api import ops
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import bottom_up
from tfgraft_api.status import Code, StatusError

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
    twin_of: Node | None = None
    """The node whose work it does again."""

    @cached_property
    def operands(self) -> list[Any]:
        return [x for each in self.arguments for x in (each if is_operand_list(each) else [each])]

    @cached_property
    def upstream(self) -> list[Operation]:
        """The operations that it consumes and theirs, each after those that it consumes."""
        done: dict[Operation, None] = {}
        bottom_up(self, lambda each: _operations_among(each.operands), lambda _: None, done)
        return list(done)[:-1]


def misuse(message: str) -> StatusError:
    return StatusError(
        Code.FAILED_PRECONDITION, message if message.endswith("?") else f"{message}."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Capturing:
    """What every pattern has."""

    capture: str | None = None
    is_single_use: bool = False

    def named(self, name: str) -> Self:
        """In a pattern, hand what was matched to the rule as the parameter `name`."""
        return replace(self, capture=name)

    def single_use(self) -> Self:
        """In a pattern, match only if nothing outside the match needs this node."""
        return replace(self, is_single_use=True)

    def _refuse_operator(self, other: object = None) -> NoReturn:
        raise misuse(
            "expressions have no operators: write op.Mul(a, b), or any_of(a, b) for either"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse_operator
    __truediv__ = __rtruediv__ = __matmul__ = __pow__ = __neg__ = __or__ = __ror__ = (
        _refuse_operator
    )


@dataclass(frozen=True, eq=False)
class Expr(Capturing):
    """One output of an operation, the one with the index `port`."""

    operation: Operation
    port: int = 0

    def outputs(self, count: int) -> tuple[Expr, ...]:
        """That many outputs of the node. To replace a node that has none, the node itself."""
        return tuple(self[port] for port in range(max(count, 1)))

    def __getitem__(self, port: int) -> Expr:
        """Another output of the same node."""
        if not isinstance(port, Integral) or port < 0:
            raise misuse(f"outputs are numbered from 0, so there is no output {port!r}")
        return Expr(self.operation, port, capture=self.capture, is_single_use=self.is_single_use)

    def __repr__(self) -> str:
        return f"op.{'|'.join(self.operation.op_types)}(...)"

    __iter__ = None  # Or `a, b = op.Split(...)` would ask for outputs without end.


@dataclass(frozen=True, eq=False)
class Constant(Capturing):
    """Any constant, or one that equals `literal` to within the relative `tolerance`."""

    literal: Any = None
    tolerance: float | None = None


@dataclass(frozen=True, eq=False)
class Many(Capturing):
    pattern: Any

    def __repr__(self) -> str:
        return f"many({self.pattern!r})"


@dataclass(frozen=True, eq=False)
class Choice(Capturing):
    patterns: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"any_of({', '.join(map(repr, self.patterns))})"


def const(name: str | None = None) -> Constant:
    """Match a constant that nobody feeds. The rule reads its `.array`."""
    return Constant(capture=name)


def approx(number: float | Sequence[float], tolerance: float = 1e-6) -> Constant:
    """Match a constant within that relative tolerance, or as near as its type allows."""
    if number is None or not isinstance(tolerance, Real):
        raise misuse(f"approx takes a number and a tolerance, not {number!r} and {tolerance!r}")
    return Constant(number, tolerance)


def many(pattern: Any) -> Many:
    """Match each input that the other arguments leave over. Every capture inside is a list."""
    return Many(pattern)


def any_of(*patterns: Any) -> Choice:
    """Match any of these, the longest first. A capture that the matching one lacks is None.

    It also gives the values that an attribute may have.
    """
    return Choice(patterns)


def optional(pattern: Expr) -> Choice:
    """Match that node, or else its first argument alone. The node's captures are then None."""
    if not isinstance(pattern, Expr) or not pattern.operation.arguments:
        raise misuse('optional takes an op around a pattern, as in optional(op.Relu("x"))')
    first = pattern.operation.arguments[0]
    return Choice((pattern, first[0] if is_pattern_list(first) else first))


class _OpFactory(KnownOps):
    """`op.Mul(a, b)`, or `op["Mul"](a, b)`. In a pattern, `op["Add", "AddV2"]` matches either."""

    def __getattr__(self, op_type: str) -> Callable[..., Expr]:
        if op_type.startswith("__"):
            raise AttributeError(op_type)
        return self[op_type]

    def __dir__(self) -> Iterable[str]:
        return ops.public_names()

    def __getitem__(self, op_types: str | Collection[str]) -> Callable[..., Expr]:
        types = (op_types,) if isinstance(op_types, str) else _op_names(op_types)
        return lambda *arguments, **attrs: Expr(Operation(types, arguments, attrs))


def _op_names(given: Any) -> tuple[str, ...]:
    names = list(given) if isinstance(given, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise misuse(f'op[...] takes the names of ops, as in op["Add", "AddV2"], not {given!r}')
    return tuple(sorted(names) if isinstance(given, Set) else names)  # The order must not vary.


op = _OpFactory()
"""`op.Mul(a, b)` is an `Expr`, for a pattern or a replacement. In a pattern, `op["Add",
"AddV2"]` is any of those ops."""


EMBEDDED = "_tfgraft_embedded"


def embedded(array: Any) -> Expr:
    """A constant that stays in a SavedModel's graph, however large, so that kernels see it."""
    return op["Const"](value=array, **{EMBEDDED: True})


def is_operand_list(argument: Any) -> bool:
    """Whether a list holds several inputs, as opposed to the numbers of one constant."""
    return isinstance(argument, list | tuple) and any(
        isinstance(item, Value | Expr) for item in argument
    )


def is_pattern_list(argument: Any) -> bool:
    """The same in a pattern, where a string is a capture."""
    return isinstance(argument, list | tuple) and any(
        isinstance(item, str | Capturing) for item in argument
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
