"""The same work again: on a part of an axis, in blocks, or with the axes in other places."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfgraft_api import ops
from tfgraft_api.analysis.axes import Operand, Track, axis_map
from tfgraft_api.graph.axes.arrays import AXIS_OPERAND, PER_AXIS
from tfgraft_api.graph.axes.axis_map import Role
from tfgraft_api.graph.axes.elements import SPELLED_BY
from tfgraft_api.graph.flags import is_channels_first
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import bottom_up
from tfgraft_api.graph.size import product
from tfgraft_api.rules.declining import Decline
from tfgraft_api.rules.expression import Expr, Operation, op
from tfgraft_api.rules.size_reader import SizeReader

Parts: TypeAlias = Mapping[Operand, Value | Expr]


def again(node: Node, *operands: Any, **attrs: Any) -> Expr:
    """The node's op on other operands, with its attributes unless others are given."""
    return Expr(Operation((node.op,), operands, {**node.attrs, **attrs}, twin_of=node))


def rebuild(track: Track, parts: Parts) -> dict[Node, Expr]:
    """The track's nodes on some positions of its axis: `parts` replaces each of `track.inputs`."""
    made: dict[Node, Expr] = {}
    sizes = SizeReader(anywhere=True)

    def sources(node: Node) -> list[Node]:
        inner = (v.node for index, v in enumerate(node.inputs) if (node, index) in track.operands)
        return [source for source in inner if source in track.nodes]

    def twin(node: Node) -> Expr:
        if node.custom_gradient:
            raise Decline(f'"{node.name}" has a custom gradient')
        operands: list[Any] = [
            made[value.node][value.port]
            if (node, index) in track.operands and value.node in track.nodes
            else parts.get((node, index), value)
            for index, value in enumerate(node.inputs)
        ]
        if node.op in SPELLED_BY:
            operands[SPELLED_BY[node.op]] = _shape_of_part(node, track, parts, sizes)
        return again(node, *operands)

    for node in track.nodes:
        bottom_up(node, sources, twin, made)
    return made


def in_blocks(
    track: Track, starts: Sequence[int], parts: Parts | None = None
) -> dict[Node, tuple[Any, ...]]:
    """For `replace_all`: the track's outputs, computed for one block of its axis after another.

    `starts` says where each block but the first begins. The result is right for any size, also
    one that leaves the last blocks empty. `parts` stands in for operands, before they are cut.
    """
    inputs, outputs, parts = track.inputs, track.outputs, parts or {}
    steps: dict[Value, int] = {}
    for value in (*(node.inputs[index] for node, index in inputs), *outputs):
        place = track.positions.get(value)
        if place is None or place.outer != 1 or not isinstance(place.inner, int):
            raise Decline("at the region's rim, the axis is missing or interleaved with another")
        steps[value] = place.inner
    # Later blocks then repeat position 0, so that they are never empty.
    repeats = any(map(_fails_when_empty, track.nodes))

    def cut(start: int, stop: int | None, is_later: bool) -> Parts:
        block, cuts = dict(parts), dict[Value | Expr, Expr]()
        for (node, index), place in inputs.items():
            whole, step = parts.get((node, index), node.inputs[index]), steps[node.inputs[index]]
            part = _sliced(whole, place.axis, start * step, None if stop is None else stop * step)
            if repeats and is_later:
                part = op.ConcatV2([_sliced(whole, place.axis, 0, step), part], place.axis)
            block[node, index] = cuts.setdefault(whole, part)
        return block

    bounds = enumerate(zip([0, *starts], [*starts, None], strict=True))
    blocks = [cut(*each, is_later=number > 0) for number, each in bounds] if starts else [parts]
    made = [rebuild(track, block) for block in blocks]

    def joined(value: Value) -> Expr:
        first, *later = (twins[value.node][value.port] for twins in made)
        axis = track.positions[value].axis
        if repeats:
            later = [_sliced(piece, axis, steps[value], None) for piece in later]
        return op.ConcatV2([first, *later], axis) if later else first

    return {
        node: tuple(joined(value) if value in outputs else None for value in node.outputs)
        for node in dict.fromkeys(value.node for value in outputs)
    }


def _fails_when_empty(node: Node) -> bool:
    """A vendor's kernel may, whatever its reference does."""
    op_types = {node.op, *node.graph.library.ops_run_by(node.functions)}
    return any(each in ops.REFUSE_EMPTY or ops.declaration(each) for each in op_types)


def _sliced(x: Value | Expr, axis: int, start: int, stop: int | None) -> Expr:
    begin, end, strides = [0] * axis + [start], [0] * axis + [stop or 0], [1] * (axis + 1)
    earlier_axes = (1 << axis) - 1
    open_ended = earlier_axes | 1 << axis if stop is None else earlier_axes
    return op.StridedSlice(x, begin, end, strides, begin_mask=earlier_axes, end_mask=open_ended)


def with_axes(node: Node, places: Sequence[int], operands: Sequence[Any]) -> Expr | None:
    """The node's op, for operands and results in which each axis has moved to its place there.

    Axes with one place are merged, so the op must keep them apart. None if it cannot be done.
    """
    found, operands = axis_map(node), list(operands)
    if found is None or any(each is None for each in operands):
        return None
    axes = found.results[0]
    if not axes or len(axes) != len(places):
        return None
    if any(len(each or ()) > len(axes) for each in found.operands):
        return None  # `places` says nothing of an axis that the op drops.
    is_apart = [[factor.role for factor in axis] == [Role.APART] for axis in axes]
    if any(places.count(place) > 1 and not is_apart[axis] for axis, place in enumerate(places)):
        return None
    if node.op in ops.FUSED_BATCH_NORMS or node.op in ("BiasAdd", "Softmax", "LogSoftmax"):
        channels = places[1 if is_channels_first(node) else -1]
        is_norm_merged = node.op in ops.FUSED_BATCH_NORMS and len(set(places)) < len(places)
        if channels != max(places) or places.count(channels) > 1 or is_norm_merged:
            return None
        if is_channels_first(node):
            last = "NDHWC" if "D" in node.attrs["data_format"] else "NHWC"
            return again(node, *operands, data_format=last)
    elif node.op in AXIS_OPERAND:
        given = node.inputs[AXIS_OPERAND[node.op]].array
        operands[AXIS_OPERAND[node.op]] = np.asarray(np.array(places, given.dtype)[given])
    elif node.op in PER_AXIS and (entries := node.inputs[1].constant):
        _, firsts = np.unique(places, return_index=True)
        operands[1] = entries.array[firsts]
    elif node.op not in ops.ELEMENTWISE | ops.BROADCASTING | ops.IDENTITIES - {"EnsureShape"}:
        return None
    return again(node, *operands)


def _shape_of_part(node: Node, track: Track, parts: Parts, sizes: SizeReader) -> Any:
    """For an op that is told the shape of its result, that of the result for a part."""
    value, dtype = node.output, node.inputs[SPELLED_BY[node.op]].dtype
    shape, (axis, outer, inner) = list(value.shape or ()), track.positions[value]
    shape[axis] = -1
    if node.op == "Reshape" and all(isinstance(size, int) and size for size in shape):
        return np.array(shape, dtype.as_numpy_dtype)
    shape[axis] = product([outer, inner])
    spelled = [sizes.scalar(size, value, dtype) for size in shape]
    plain = [(key, place.axis) for key, place in track.inputs.items() if place.fills_its_axis]
    if not all(spelled) or not plain:
        raise Decline(f'the sizes of "{node.name}" cannot be computed for a part')
    (user, index), along = plain[0]
    part = parts.get((user, index), user.inputs[index])
    size_of_part = op.GatherV2(op.Shape(part, out_type=dtype), along, 0)
    target = [each.expression for each in spelled if each]
    target[axis] = op.Mul(size_of_part, target[axis])
    return op.Pack(target)
