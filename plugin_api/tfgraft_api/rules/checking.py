"""Catching, with a suggestion, a pattern or an `op.X(...)` that cannot be what its author meant."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, cast

import numpy as np
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft_api import ops
from tfgraft_api.graph.attributes import encode
from tfgraft_api.graph.interface import suggestion
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.tensor import Array
from tfgraft_api.rules.expression import (
    Capturing,
    Choice,
    Constant,
    Expr,
    Many,
    Operation,
    is_pattern_list,
)
from tfgraft_api.rules.patterns import inner_patterns, name_of
from tfgraft_api.status import StatusError
from tfgraft_api.validation import check_callback

_ALIKE = 0.8


@dataclass(frozen=True, eq=False)
class Allowed:
    """What a pattern asks of one attribute: one of some values, or that a test passes."""

    values: tuple[Any, ...]
    tests: tuple[Callable[[Any], object], ...]


def checked_pattern(pattern: Any) -> Any:
    """With each literal as a `Constant`, lists of inputs spread, and attributes as `Allowed`.

    Raises `TypeError` for one that cannot match.
    """
    if isinstance(pattern, str):
        return pattern
    if not isinstance(pattern, Capturing):
        return Constant(_literal(pattern))
    if not isinstance(pattern.capture, str | None):
        raise TypeError(f"a capture's name is a string, not {pattern.capture!r}")
    if isinstance(pattern, Expr):
        return replace(pattern, operation=_checked_operation(pattern.operation, pattern.port))
    if isinstance(pattern, Constant):
        return replace(
            pattern, literal=None if pattern.literal is None else _literal(pattern.literal)
        )
    inner = tuple(map(checked_pattern, inner_patterns(pattern)))
    if not inner:
        raise TypeError("any_of() needs at least one pattern")
    if any(isinstance(each, Many) for each in inner):
        raise TypeError("many() goes right in an op.X(...), not in any_of(), optional() or many()")
    if isinstance(pattern, Many):
        return replace(pattern, pattern=inner[0])
    return replace(cast(Choice, pattern), patterns=inner)


def check_captures(patterns: Iterable[Any]) -> None:
    """A name stands for one value, or for a list, throughout."""
    kinds: dict[str, int] = {}

    def visit(pattern: Any, nesting: int) -> None:
        nesting += isinstance(pattern, Many)
        if (name := name_of(pattern)) is not None and kinds.setdefault(name, nesting) != nesting:
            raise TypeError(f"{name!r} is a list under many(), so it cannot also be used outside")
        for inner in inner_patterns(pattern):
            visit(inner, nesting)

    for pattern in patterns:
        visit(pattern, 0)


def _literal(given: Any) -> Array:
    try:
        array = np.asarray(given)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        kinds = "a name, a number, a list of numbers, const(), approx(), many(), any_of() or op.X()"
        raise TypeError(f"{given!r} is no pattern: use {kinds}")
    return array


def _checked_operation(operation: Operation, port: int) -> Operation:
    groups = (each if is_pattern_list(each) else [each] for each in operation.arguments)
    arguments = tuple(checked_pattern(argument) for group in groups for argument in group)
    open_ends = sum(isinstance(argument, Many) for argument in arguments)
    if open_ends > 1:
        raise TypeError(f"{operation.op_types[0]} has two many(), which cannot share the inputs")
    attrs = {name: _allowed(name, given) for name, given in operation.attrs.items()}
    for op_type in operation.op_types:
        check_name(op_type)
        check_attribute_names(op_type, operation)
        for name, allowed in attrs.items():
            for value in allowed.values:
                encode(op_type, name, value)
        if (op_def := ops.definition(op_type)) is not None:
            _check_counts(op_def, len(arguments) - open_ends, bool(open_ends), port)
    return Operation(operation.op_types, arguments, attrs)


def _allowed(name: str, given: Any) -> Allowed:
    options = given.patterns if isinstance(given, Choice) else (given,)
    if not options or any(isinstance(option, Capturing) for option in options):
        raise TypeError(f'the attribute "{name}" takes a value, any_of(values) or a function')
    tests = tuple(each for each in options if callable(each) and not isinstance(each, type))
    for test in tests:
        try:
            check_callback(test, (name,), f'the test of the attribute "{name}"')
        except StatusError as error:
            raise TypeError(error.message.rstrip(".")) from None
    return Allowed(tuple(each for each in options if not any(each is t for t in tests)), tests)


def _check_counts(op_def: OpDef, given: int, is_open: bool, port: int) -> None:
    lists = sum(bool(a.number_attr or a.type_list_attr) for a in op_def.input_arg)
    singles = len(op_def.input_arg) - lists
    if (given > singles and not lists) or (given < singles and not is_open):
        names = ", ".join(argument.name for argument in op_def.input_arg)
        raise TypeError(f"{op_def.name} takes the inputs ({names}), but was given {given}")
    has_lists = any(a.number_attr or a.type_list_attr for a in op_def.output_arg)
    if port and port >= len(op_def.output_arg) and not has_lists:
        raise TypeError(f"{op_def.name} has no output {port}")


def check_name(op_type: str, library: Library | None = None) -> None:
    """Any other unknown name is taken for a vendor's op."""
    if ops.definition(op_type) is not None or (library is not None and op_type in library):
        return
    if library is not None and any(graph.count(op_type) for graph in library.graphs):
        return
    if near := _near_misses(op_type):
        names = " or ".join(f'"{name}"' for name in near)
        raise TypeError(
            f'TensorFlow has no op "{op_type}". Did you mean {names}? '
            "If it is an op of your own, describe it with declare_op"
        )


def check_attribute_names(
    op_type: str, operation: Operation, library: Library | None = None
) -> None:
    """One that the model came with is no fault: a newer TensorFlow may have written it."""
    if not operation.attrs or (op_def := ops.definition(op_type)) is None:
        return
    known = [attr.name for attr in op_def.attr]
    for name in operation.attrs:
        is_in_use = library is not None and (op_type, name) in library.compatibility.used
        if name not in known and not name.startswith("_") and not is_in_use:
            hint = suggestion(name, known).rstrip(".")
            raise TypeError(f'{op_type} has no attribute "{name}". {hint}')


@lru_cache(maxsize=1024)
def _near_misses(op_type: str) -> list[str]:
    wanted = op_type.lower()
    same = [name for name in ops.public_names() if name.lower() == wanted]
    return same or [name for name in ops.public_names() if _is_a_slip(wanted, name.lower())][:3]


def _is_a_slip(typed: str, name: str) -> bool:
    """A vendor's prefix makes a name longer, or starts it differently. A slip does not."""
    if typed[:1] != name[:1] or abs(len(typed) - len(name)) > 1:
        return False
    return sorted(typed) == sorted(name) or SequenceMatcher(a=typed, b=name).ratio() >= _ALIKE
