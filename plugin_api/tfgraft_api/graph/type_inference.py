"""Filling in the attributes that follow from a new node's inputs, such as `T` and `N`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, starmap
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft_api import ops
from tfgraft_api.graph.attributes import Attributes, Encoded, forget_outdated, interned
from tfgraft_api.graph.node import Value
from tfgraft_api.graph.signature import input_ports
from tfgraft_api.graph.tensor import DType, Tensor


def complete_attributes(
    op: str, inputs: Sequence[Value | Sequence[Value]], attrs: Mapping[str, Any]
) -> tuple[list[Value], Attributes, Tensor | None]:
    """The flat inputs, the attributes, and a constant's tensor."""
    if op == "Const":
        value = attrs["value"]
        tensor = value if isinstance(value, Tensor) else Tensor.of(value, attrs.get("dtype"))
        return [], _constant_attributes(tensor.dtype), tensor
    follow_definitions(op)
    groups = [[item] if isinstance(item, Value) else list(item) for item in inputs]
    flat = [value for group in groups for value in group]
    given = Attributes.of(op, attrs)
    if ops.definition(op) is None:
        return flat, given, None
    dtypes = tuple([value.dtype for value in flat])
    return flat, _completed(op, given.written, tuple(map(len, groups)), dtypes), None


@lru_cache(maxsize=4096)
def arrange(op: str, given: Encoded, groups: tuple[int, ...]) -> list[tuple[OpDef.ArgDef, slice]]:
    """Each argument and its inputs, which come in groups of those lengths.

    A lone list argument takes the surplus.
    """
    op_def: OpDef = ops.definition(op)
    arguments, total = op_def.input_arg, sum(groups)
    is_list = [bool(argument.number_attr or argument.type_list_attr) for argument in arguments]
    if sum(is_list) <= 1:
        counts = [total - len(arguments) + 1 if many else 1 for many in is_list]
    elif len(groups) == len(arguments) and any(length != 1 for length in groups):
        counts = list(groups)
    else:
        counts = [_declared_count(argument, interned(op, given)) for argument in arguments]
    if sum(counts) != total or min(counts, default=0) < 0:
        names = ", ".join(argument.name for argument in arguments)
        raise TypeError(f"{op} takes the inputs ({names}), but was given {total}")
    bounds = pairwise(accumulate(counts, initial=0))
    return list(zip(arguments, starmap(slice, bounds), strict=True))


def expected_type(value: Value) -> DType | None:
    """The value's type or, for the output of an unregistered op, the one its consumers take."""
    taken = ((input_ports(node.attrs), index) for node, index in value.uses)
    return value.dtype or next((ports[index].dtype for ports, index in taken if ports), None)


def follow_definitions(op: str | None = None) -> None:
    """A plugin may declare an op, or load its library, at any time. Without `op`, for all ops."""
    if forget_outdated(op):
        arrange.cache_clear()
        _completed.cache_clear()


def _declared_count(argument: OpDef.ArgDef, attrs: Mapping[str, Any]) -> int:
    if argument.type_list_attr in attrs:
        return len(attrs[argument.type_list_attr])
    return int(attrs.get(argument.number_attr, 1))


@lru_cache(maxsize=4096)
def _completed(
    op: str, given: Encoded, groups: tuple[int, ...], dtypes: tuple[DType, ...]
) -> Attributes:
    op_def: OpDef = ops.definition(op)
    implied: dict[str, Any] = {}
    for argument, span in arrange(op, given, groups):
        group = dtypes[span]
        known = [dtype for dtype in group if dtype is not None]
        if argument.number_attr:
            implied[argument.number_attr] = len(group)
        if argument.type_list_attr and len(known) == len(group):
            implied[argument.type_list_attr] = known
        if argument.type_attr and known:
            implied.setdefault(argument.type_attr, known[0])
    attrs = interned(op, given).updated(implied)
    if missing := [attr.name for attr in op_def.attr if attr.name not in attrs]:
        raise TypeError(f"{op} needs the attribute {missing[0]!r}")
    return attrs


@lru_cache
def _constant_attributes(dtype: tf.DType) -> Attributes:
    return Attributes.of("Const", {"dtype": dtype})
