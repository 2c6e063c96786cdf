"""Guesses at the inputs and attributes that an op takes, from the names in its definition."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft.testing.literals import random_array
from tfgraft_api import Attributes, DType, Tensor, ops
from tfgraft_api.rules.expression import Many, Operation

_Option = TypeVar("_Option")

_PER_CHANNEL = ("bias", "scale", "offset", "mean", "variance")
_FLAGS = ("transpose_a", "transpose_b", "adj_x", "adj_y")
_AXES = ("axis", "dim", "dimension", "split_dim", "concat_dim")
_PARAMETERS = (
    *(*_AXES, "reduction_indices", "perm", "shape", "dims", "multiples", "paddings", "crops"),
    *("block_shape", "begin", "end", "strides", "size", "size_splits", "k", "depth", "input_sizes"),
)
_IMAGE_OPS = ops.CONVOLUTIONS | ops.TRANSPOSED_CONVOLUTIONS | ops.POOLS | ops.FUSED_BATCH_NORMS
_EQUATIONS = (
    *("ab,bc->ac", "ab,cb->ac", "abc,cd->abd", "abc,cde->abde", "abcd,cde->abe"),
    *("abc,acd->abd", "abc,adc->abd", "abcd,abed->abce", "aecd,abcd->acbe"),
)
_ATTRIBUTES: Mapping[str, Sequence[Any]] = {
    "padding": ("SAME", "VALID"),
    "mode": ("REFLECT", "SYMMETRIC"),
    "DstT": (tf.float32, tf.float16, tf.float64, tf.int32, tf.int64, tf.bool),
    "alpha": (0.2, 0.01, 1.5),
    "epsilon": (1e-4, 0.1),
    "axis": (0, 1, -1),
    "num_split": (1, 2, 2),
    "block_size": (2,),
    "shrink_axis_mask": (0, 1),
}


class Chooser:
    """Seeded choices. Each option has its turn before any has a second."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.sizes: Sequence[int] = ()
        self.numbers: Sequence[float] = ()
        self._left: dict[Hashable, list[int]] = {}

    def __call__(self, question: Hashable, options: Sequence[_Option]) -> _Option:
        left = self._left.setdefault((question, len(options)), [])
        left += [] if left else self.rng.permutation(len(options)).tolist()
        return options[left.pop()]

    def size(self) -> int:
        return self("size", self.sizes)


@dataclass(frozen=True)
class Kind:
    """What a consumer would like an operand to be."""

    dtype: DType
    rank: int
    shape: Sequence[int] | None = None
    is_weights: bool = False
    may_broadcast: bool = False
    is_positive: bool = False
    given: Any = None
    """The elements of a parameter, such as an axis."""

    def sizes(self, choose: Chooser) -> list[int]:
        if self.shape is not None:
            return list(self.shape)
        sizes = [choose.size() for _ in range(self.rank)]
        # A window must fit an image, but the image should stay small.
        return [min(sizes[0], 2), *[4] * (self.rank - 2), sizes[-1]] if self.rank > 3 else sizes


def constant(kind: Kind, choose: Chooser, name: str | None) -> Any:
    if kind.given is not None:
        return kind.given
    sizes = kind.sizes(choose)
    form = choose(("form", name), ("scalar", "special", "special", "vector", "full"))
    if kind.may_broadcast and form == "special":
        return choose(("number", name), choose.numbers)
    if kind.may_broadcast:
        sizes = {"scalar": [], "vector": sizes[-1:]}.get(form, sizes)
    low, high = (1, 3) if kind.is_positive or not kind.dtype.is_floating else (-1, 1)
    return random_array(choose.rng, kind.dtype, sizes, low, high)


def slots(
    op_def: OpDef, patterns: Sequence[Any], choose: Chooser
) -> list[tuple[OpDef.ArgDef, Any, int | None]]:
    """For each input: its argument, its pattern and, under `many`, which of them it is."""
    arguments = list(op_def.input_arg)
    listed = next((a for a in arguments if a.number_attr or a.type_list_attr), None)
    spare = len(arguments) - len(patterns) + 1
    count = max(spare + choose("count", (1, 2)), 0) if listed else spare
    inputs = [
        (pattern, item)
        for pattern in patterns
        for item in (range(count) if isinstance(pattern, Many) else [None])
    ]
    if listed:
        at = arguments.index(listed)
        arguments[at : at + 1] = [listed] * (len(inputs) - len(arguments) + 1)
    return [(argument, *each) for argument, each in zip(arguments, inputs, strict=True)]


def turn(argument: OpDef.ArgDef) -> int:
    """The data come first, since the weights must fit them, and the parameters must fit both."""
    return (
        2 if argument.name in _PARAMETERS else argument.name in (*_PER_CHANNEL, "filter", "indices")
    )


def required_attributes(op_def: OpDef, operation: Operation, choose: Chooser) -> dict[str, Any]:
    """Those for which the pattern lists values, and those that decide the operands' shapes."""
    attrs = {
        name: choose(allowed, allowed.values)
        for name, allowed in operation.attrs.items()
        if allowed.values
    }
    for attr in op_def.attr:
        if attr.name in _FLAGS and attr.name not in attrs:
            attrs[attr.name] = choose((operation, attr.name), (False, False, True))
        elif attr.name == "equation" and attr.name not in attrs:
            attrs[attr.name] = choose((operation, attr.name), _EQUATIONS)
    decoded = Attributes.of(op_def.name, attrs)
    return {name: decoded[name] for name in attrs}


def with_other_attributes(
    op_def: OpDef,
    operation: Operation,
    attrs: Mapping[str, Any],
    data: Tensor | None,
    choose: Chooser,
) -> dict[str, Any]:
    """An attribute that the pattern does not name may have any value, and a rule may forget so."""
    decided = dict(attrs)
    shape = data.shape if data else ()
    for attr in op_def.attr:
        options = () if attr.name in decided else _values_of(attr, shape, decided)
        if options and attr.name in operation.attrs:
            tests = operation.attrs[attr.name].tests
            values = (Attributes.of(op_def.name, {attr.name: v})[attr.name] for v in options)
            options = [value for value in values if any(test(value) for test in tests)]
        if options:
            decided[attr.name] = choose((operation, attr.name), options)
    return decided


def _values_of(
    attr: OpDef.AttrDef, shape: Sequence[Any], attrs: Mapping[str, Any]
) -> Sequence[Any]:
    if attr.name in ("strides", "ksize", "dilations"):
        steps = {"ksize": (2, 3), "strides": (1, 1, 2), "dilations": (1, 1, 1, 2)}[attr.name]
        pixels, is_first = len(shape) - 2, attrs.get("data_format", "").startswith("NC")
        if attr.name == "dilations" and max(attrs.get("strides", [1])) > 1:
            return ()
        return [[1, 1, *[n] * pixels] if is_first else [1, *[n] * pixels, 1] for n in steps]
    if attr.type == "shape":
        return [shape]
    if attr.name == "num":
        return shape[:1]
    if attr.type == "bool" and not attr.name.startswith(("use_", "grad_")):
        return False, True
    return _ATTRIBUTES.get(attr.name, ())


def kind_of(
    op_def: OpDef,
    argument: OpDef.ArgDef,
    attrs: Mapping[str, Any],
    result: Kind,
    earlier: Sequence[Tensor],
    choose: Chooser,
) -> Kind:
    """`result` is what is wanted of the op. `earlier` are its operands so far, the data first."""
    op, name = op_def.name, argument.name
    dtype = _type_of(op_def, argument, attrs, result, earlier, choose)
    shape = list(earlier[0].array.shape) if earlier else []
    if name in _PARAMETERS:
        return Kind(
            dtype, 1, given=choose((op, name), _parameters(op, name, shape, result, earlier))
        )
    if op == "Einsum":
        parts = attrs["equation"].partition("->")[0].replace("...", "z").split(",")
        known = dict(zip(parts[0], shape, strict=False))
        sizes = [known.get(letter) or choose.size() for letter in parts[len(earlier)]]
        return Kind(dtype, len(sizes), sizes, is_weights=bool(earlier))
    if not earlier:
        return _first(op, name, replace(result, dtype=dtype), choose)
    channels = shape[1 if attrs.get("data_format", "").startswith("NC") else -1] if shape else 1
    if name in _PER_CHANNEL:
        return Kind(dtype, 1, [channels], is_weights=True, is_positive=name == "variance")
    if name == "filter":
        window = [choose("window", (1, 2, 3, 3))] * (len(shape) - 2)
        sides = [channels, choose.size()][:: -1 if op in ops.TRANSPOSED_CONVOLUTIONS else 1]
        return Kind(dtype, len(shape), [*window, *sides], is_weights=True)
    if op in ops.MATRIX_PRODUCTS:
        swaps = [attrs[flag] for flag in _FLAGS if flag in attrs]
        sides = [shape[-2 if swaps[0] else -1], choose.size()][:: -1 if swaps[1] else 1]
        batch = shape[:-2] if op == "BatchMatMul" or choose("batched", (0, 1)) else []
        return Kind(dtype, len(batch) + 2, [*batch, *sides], is_weights=not batch)
    if name == "indices":
        return Kind(dtype, 1)
    if name == "constant_values":
        return Kind(dtype, 0, [], is_weights=True, may_broadcast=True)
    return Kind(dtype, len(shape), shape, may_broadcast=op in ops.BROADCASTING)


def _first(op: str, name: str, result: Kind, choose: Chooser) -> Kind:
    """The operand that the others are made to fit."""
    dtype = result.dtype
    if op in ops.ELEMENTWISE | ops.IDENTITIES | ops.BROADCASTING or op in ("Softmax", "AddN"):
        return replace(result, may_broadcast=op in ops.BROADCASTING, given=None)
    if op in _IMAGE_OPS or op.startswith(("Resize", "SpaceTo", "DepthTo", "BatchTo")):
        return Kind(dtype, 5 if "3D" in op else 4)
    if op in ops.MATRIX_PRODUCTS:
        return Kind(dtype, 2 if op == "MatMul" else max(result.rank, 3))
    if op == "Fill":
        return Kind(dtype, 0, [], is_weights=True, may_broadcast=True)
    shape = result.shape if op == "BiasAdd" else None
    return Kind(dtype, len(shape or ()) or max(result.rank, 2), shape, name == "params")


def _type_of(
    op_def: OpDef,
    argument: OpDef.ArgDef,
    attrs: Mapping[str, Any],
    result: Kind,
    earlier: Sequence[Tensor],
    choose: Chooser,
) -> DType:
    if argument.type or argument.type_attr in attrs:
        return tf.as_dtype(argument.type or attrs[argument.type_attr])
    if argument.name in (*_PARAMETERS, "indices"):
        return tf.int32
    allowed: Sequence[int] = next(
        (a.allowed_values.list.type for a in op_def.attr if a.name == argument.type_attr), []
    )
    is_shared = any(each.type_attr == argument.type_attr for each in op_def.output_arg)
    wanted = earlier[-1].dtype if earlier else result.dtype
    if not earlier and not is_shared:
        wanted = choose("operand type", (tf.float32, tf.float32, tf.int32, result.dtype))
    if op_def.name.startswith("Select") and len(earlier) == 1:
        wanted = result.dtype
    fits = not allowed or wanted.as_datatype_enum in allowed
    return wanted if fits else tf.float32 if 1 in allowed else tf.as_dtype(allowed[0])


def _parameters(
    op: str, name: str, shape: list[int], result: Kind, earlier: Sequence[Tensor]
) -> Sequence[Any]:
    """Values that suit data of that shape."""
    rank, count = len(shape), math.prod(shape)
    axes = list(range(rank))
    if op == "ReverseV2" or name == "reduction_indices":
        return [[-1], [0], [rank - 1], axes[1:-1], axes]
    if name in _AXES:
        return [-1, 0, rank - 1, min(rank - 1, 1)]
    if name == "perm":
        orders = [axes[::-1], axes, [*axes[:-2], *axes[:-3:-1]]]
        return [*orders, [0, *axes[2:], *axes[1:2]], [0, *axes[:0:-1][:1], *axes[1:-1]]]
    if op == "Reshape":
        wanted = result.shape or [1] * (result.rank - 2) + [-1, *shape[-1:]]
        return [wanted, wanted, [-1, *shape[-1:]], [shape[0], -1], [count], shape]
    if name in ("paddings", "crops") and "Batch" in op:
        return [[[0, 0], [0, 0]]]
    if name == "paddings":
        inner = [[[0, 0], *[amounts] * (rank - 2), [0, 0]][:rank] for amounts in ([1, 1], [0, 1])]
        return [*inner, [[0, 0]] * rank, [[1, 0]] * rank]
    if name == "input_sizes":
        channels = earlier[-1].shape[-2]
        return [[shape[0], *(size * n for size in shape[1:-1]), channels] for n in (1, 2)]
    if op.startswith("Resize"):
        return [[2 * size for size in shape[1:3]], shape[1:3]]
    others: dict[str, list[Any]] = {
        "multiples": [[2] * rank, [1] * rank, [2, *[1] * (rank - 1)]],
        "shape": [shape, [2, *shape]],
        "dims": [result.shape or [2, 3]],
        "block_shape": [[2, 2], [1, 1]],
        "begin": [[0] * rank, [0] * rank, [*[0] * (rank - 1), 1]],
        "end": [shape, [1] * rank],
        "strides": [[1] * rank],
        "size": [[-1] * rank, [1] * rank],
        "size_splits": [[1, -1]],
    }
    return others.get(name, [1, 2])
