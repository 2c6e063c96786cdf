"""The text of a random graph while it is being written, and what is known of its tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from random import Random
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Size: TypeAlias = int | str
"""A number, or a name for a size that changes from run to run. Inputs have only N and M."""
Sizes: TypeAlias = tuple[Size, ...]
Step: TypeAlias = Callable[["Scope"], None]

FLOAT = "float32"
CHECK_MESSAGE = "a planted check failed"
_MOST_AXES = 6
_MOST_ELEMENTS = 400
_FIRST_SIZES: Sizes = ("N", "N", 1, 2)
_OTHER_SIZES: Sizes = (1, 2, 2, 3, 4, "M")


@dataclass(frozen=True)
class Var:
    name: str
    dtype: str
    shape: Sizes
    is_rounded: bool = False
    """Whether it comes from a sum whose order is open, so that no jump may depend on it."""
    is_invariant: bool = False
    """Whether it enters a v1 loop from outside, and so is there even after the last turn."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def port(self, index: int) -> Var:
        return replace(self, name=f"{self.name}[{index}]")

    def __str__(self) -> str:
        return self.name


@dataclass
class Script:
    steps: Sequence[Step]
    rng: Random = field(default_factory=Random)
    functions: list[str] = field(default_factory=list)
    inputs: list[Var] = field(default_factory=list)
    optional_feeds: list[Var] = field(default_factory=list)
    fetches: list[str] = field(default_factory=list)
    initializers: list[str] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    numbers: Iterator[int] = field(default_factory=itertools.count)
    marks: dict[str, set[str]] = field(default_factory=dict)
    """What is notable about some of the nodes, for counting what a search has covered."""
    traits: set[str] = field(default_factory=set)
    """The same, of the whole graph."""
    allows_v1: bool = True
    """Whether control flow may be made of `Switch` and `Merge` nodes."""
    is_compiled: bool = False
    """Whether XLA compiles a part of the graph."""

    @contextmanager
    def limited_to(self, steps: Sequence[Step], allows_v1: bool = True) -> Iterator[None]:
        before = self.steps, self.allows_v1
        self.steps, self.allows_v1 = steps, allows_v1 and self.allows_v1
        yield
        self.steps, self.allows_v1 = before


@dataclass
class Scope:
    """The main graph, a function body, or a branch or loop body of v1 control flow."""

    script: Script
    depth: int = 0
    lines: list[str] = field(default_factory=list)
    pool: list[Var] = field(default_factory=list)
    """The tensors that later steps may use."""
    pivot: str | None = None
    """In v1 control flow, what a node must wait for if nothing else ties it to the scope."""
    resource: str | None = None
    reference: str | None = None
    last_effect: str | None = None
    """Effects wait for each other in turn, so that a run has only one right outcome."""

    @property
    def rng(self) -> Random:
        return self.script.rng

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *options: T) -> T:
        return self.rng.choice(options)

    def choose(self, topic: str, options: Sequence[str]) -> str:
        """Like `one_of`, and it notes the choice as a trait."""
        choice = self.rng.choice(options)
        self.script.traits.add(f"{topic} {choice}")
        return choice

    def take_steps(self, count: int) -> None:
        for _ in range(count):
            self.rng.choice(self.script.steps)(self)

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self.script.numbers)}"

    def let(self, expression: str) -> str:
        """Name an expression of the notation. It is not tied into any v1 control flow."""
        self.lines.append(f"{(name := self.fresh('t'))} = {expression}")
        return name

    def node(
        self,
        op: str,
        *inputs: object,
        after: Sequence[object] = (),
        prefix: str = "t",
        **attrs: object,
    ) -> str:
        """Write one line. Inputs and attributes are spelled by `str`."""
        operands = _vars_in(inputs)
        self.script.used.update(operand.name for operand in operands)
        waits = [*after, self.pivot] if all(v.is_invariant for v in operands) else after
        if names := [str(wait).partition("[")[0] for wait in waits if wait]:
            attrs["after"] = names
        parts = [*map(_spell, inputs), *(f"{key}={_spell(v)}" for key, v in attrs.items())]
        name = self.fresh(prefix)
        self.lines.append(f"{name} = {op}({', '.join(parts)})")
        return name

    def apply(
        self,
        op: str,
        *inputs: object,
        gives: Sizes | None = None,
        of_type: str | None = None,
        after: Sequence[object] = (),
        **attrs: object,
    ) -> Var:
        """Like `node`, for an output that is like the first input unless told otherwise."""
        operands = _vars_in(inputs)
        return Var(
            self.node(op, *inputs, after=after, prefix="t", **attrs),
            of_type or operands[0].dtype,
            operands[0].shape if gives is None else gives,
            any(operand.is_rounded for operand in operands),
        )

    def offer(self, var: Var) -> Var:
        if (
            var.rank <= _MOST_AXES
            and math.prod(s if isinstance(s, int) else 3 for s in var.shape) <= _MOST_ELEMENTS
        ):
            self.pool.append(var)
        return self.mark("rank 6", var) if var.rank == _MOST_AXES else var

    def mark(self, trait: str, var: Var) -> Var:
        self.script.marks.setdefault(var.name.partition("[")[0], set()).add(trait)
        return var

    def fetch_sometimes(self, var: Var) -> None:
        """For a tensor that other steps could not use."""
        if not self.depth and self.chance(0.6):
            self.script.fetches.append(var.name)

    def literal(self, value: object, dtype: str = "int32") -> Var:
        return self.apply("Const", f"{dtype}({value})", gives=(), of_type=dtype)

    def constant(self, dtype: str, shape: Sizes, low: float = -1, high: float = 1) -> Var:
        low, high = (low, high) if "float" in dtype else (0, 3)
        text = f"random({spec(dtype, shape)}, {low}, {high})"
        return self.apply("Const", text, gives=shape, of_type=dtype)

    def uniform(self, dtype: str, shape: Sizes, value: object) -> Var:
        return self.apply("Const", f"{spec(dtype, shape)}({value})", gives=shape, of_type=dtype)

    def source(self, dtype: str, shape: Sizes) -> Var:
        """A new input, which may declare less than is true. Inner scopes get a constant."""
        if self.depth or self.chance(0.08):
            fixed = tuple(size if isinstance(size, int) else 2 for size in shape)
            return self.offer(self.constant(dtype, fixed))
        return self.offer(self.input(dtype, shape))

    def input(self, dtype: str, shape: Sizes) -> Var:
        var = Var(self.fresh("x"), dtype, shape)
        self.lines.append(f"{var} = Placeholder({self.declaration(var)})")
        self.script.inputs.append(var)
        return var

    def declaration(self, var: Var) -> str:
        if self.chance(0.1):
            return f"{var.dtype}[...]"
        is_vague = self.chance(0.2)
        return spec(
            var.dtype, tuple("?" if is_vague and self.chance(0.5) else s for s in var.shape)
        )

    def find(self, wanted: Callable[[Var], object]) -> Var | None:
        """Mostly the newest that fits, which makes the chains that rules look for."""
        fitting = [var for var in self.pool if wanted(var)]
        if not fitting:
            return None
        return fitting[-1] if self.chance(0.6) else self.rng.choice(fitting)

    def pick(self, wanted: Callable[[Var], object] = bool) -> Var:
        """Like `find`, but if nothing fits, a new float32 tensor of rank 1 to 3."""
        return self.find(wanted) or self.source(FLOAT, self.new_shape())

    def new_shape(self) -> Sizes:
        rest = [self.rng.choice(_OTHER_SIZES) for _ in range(self.rng.randrange(3))]
        return (self.rng.choice(_FIRST_SIZES), *rest)


def spec(dtype: str, shape: Sizes) -> str:
    return f"{dtype}[{', '.join(map(str, declared(shape))) or '()'}]"


def declared(shape: Sizes) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in shape]


def product(sizes: Sequence[Size]) -> Size:
    number = math.prod(size for size in sizes if isinstance(size, int))
    names = sorted(size for size in sizes if isinstance(size, str))
    if not names or not number:
        return number
    return names[0] if len(names) == number == 1 else f"({'*'.join(names)}*{number})"


def total(first: Size, second: Size) -> Size:
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    return f"({first}+{second})" if second else first


def with_size(shape: Sizes, axis: int, *sizes: Size) -> Sizes:
    """The shape with those sizes in place of one."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _vars_in(inputs: Sequence[object]) -> list[Var]:
    groups = (item if isinstance(item, list) else [item] for item in inputs)
    return [item for group in groups for item in group if isinstance(item, Var)]


def _spell(item: object) -> str:
    return f"[{', '.join(map(_spell, item))}]" if isinstance(item, list) else str(item)
