"""The ops that read only some positions of a tensor, each as a way to read the same of another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tfgraft_api import Dim, Expr, Node, Shape, Value, again, analysis, op, ops

USUAL_LENGTH = 64
"""What an axis of unknown size is taken to have, in judging whether a shortcut pays."""
OPS = ("StridedSlice", "Slice", "Split", "SplitV", "Unpack", "Gather", "GatherV2", "GatherNd")
_LONGEST = 2**31 - 1
_AT_MOST_ONE = (slice(0, 1, 1), slice(None, 1, 1), slice(-1, None, 1))

Operand: TypeAlias = Value | Expr
Spell: TypeAlias = Callable[[Sequence[Dim]], Any]
"""Gives the vector of those sizes at run time."""
_Number: TypeAlias = int | Expr


@dataclass(frozen=True)
class Selection:
    """`result` needs only some positions of the `axes` of a tensor, which count as one axis."""

    result: Value
    axes: range
    pick: Callable[[Operand, int], Expr]
    """Those positions along an axis of another tensor. It fails where the original would."""
    count: _Number
    """How many they are."""
    share: float | None
    """Of all positions, roughly. None if they may even be more, since some may come twice."""
    finish: Callable[[Operand], Operand]
    """The result, from the picked positions in the last of the axes. The others have size 1."""
    is_an_end: bool = False
    """Whether it is the first or the last position, which an axis that broadcasts has too."""
    is_gathered: bool = False


def selections(node: Node, spell: Spell) -> Iterator[Selection]:
    """One for each output in use and each axis of which that reads a part."""
    if (shape := source(node).shape) is None:
        return
    if node.op == "StridedSlice":
        yield from _strided(node, shape, spell)
    elif node.op == "Slice":
        yield from _sliced(node, shape, spell)
    elif node.op in ("Split", "SplitV", "Unpack"):
        yield from _parts(node, shape)
    else:
        yield from _gathered(node, shape, spell)


def source(node: Node) -> Value:
    return node.inputs[1 if node.op == "Split" else 0]


def _strided(node: Node, shape: Shape, spell: Spell) -> Iterator[Selection]:
    attrs, strides, result = node.attrs, analysis.known_sizes(node.inputs[3]), node.output.shape
    if strides is None or result is None or not analysis.axis_map(node) or not strides.all():
        return
    begins, ends = (_entries(vector, len(strides)) for vector in node.inputs[1:3])

    def has(mask: str, entry: int) -> bool:
        return bool(attrs[f"{mask}_mask"] >> entry & 1)

    entries = range(len(strides))
    spanned = len(shape) - sum(not has("ellipsis", e) and not has("new_axis", e) for e in entries)
    cuts: dict[int, tuple[int, int, slice]] = {}
    axis = out = 0
    for entry in entries:
        if has("ellipsis", entry):
            axis, out = axis + spanned, out + spanned
        elif has("new_axis", entry):
            out += 1
        else:
            start = None if has("begin", entry) else begins[entry]
            part = slice(start, None if has("end", entry) else ends[entry], int(strides[entry]))
            if has("shrink_axis", entry) or part not in (slice(None, None, 1), slice(0, None, 1)):
                cuts[entry] = axis, out, part
            axis, out = axis + 1, out + (not has("shrink_axis", entry))

    def rest(entry: int, picked: Operand) -> Operand:
        """What the node does to the other axes."""
        if len(cuts) == 1 and not attrs["new_axis_mask"]:
            return picked
        masks = {name: attrs[name] | 1 << entry for name in ("begin_mask", "end_mask")}
        masks["shrink_axis_mask"] = attrs["shrink_axis_mask"] & ~(1 << entry)
        steps = np.where(np.arange(len(strides)) == entry, 1, strides)
        return again(node, picked, *node.inputs[1:3], _vector(list(steps), node.inputs[3]), **masks)

    for entry, (axis, out, part) in cuts.items():
        finish = partial(rest, entry)
        if has("shrink_axis", entry):
            if part.step == 1 and part.start is not None:
                yield _one(node.output, shape, axis, part.start, out, finish)
        elif part in _AT_MOST_ONE and _has_one(node.output, out):
            yield _one(node.output, shape, axis, part.start or 0, None, finish)
        else:
            pick = partial(_cut, part, node.inputs[1])
            yield from _some(node.output, shape, axis, out, part, pick, finish, spell)


def _has_one(value: Value, axis: int) -> bool:
    """Whether that size is 1, or else all that reads the value fails."""
    shape = value.shape or Shape()
    squeezed = (
        user.attrs["squeeze_dims"] if user.op == "Squeeze" else () for user in value.consumers
    )
    is_squeezed = all(axis in axes or axis - len(shape) in axes for axes in squeezed)
    return shape[axis] == 1 or (is_squeezed and not value.node.is_preserved)


def _sliced(node: Node, shape: Shape, spell: Spell) -> Iterator[Selection]:
    like = node.inputs[1]
    if node.output.shape is None or any(v.shape != (len(shape),) for v in node.inputs[1:]):
        return
    begins, counts = (_entries(vector, len(shape)) for vector in node.inputs[1:])

    def rest(axis: int, picked: Operand) -> Operand:
        starts, sizes = [*begins], [*counts]
        starts[axis], sizes[axis] = 0, -1
        return op.Slice(picked, _vector(starts, like), _vector(sizes, like))

    def pick(entry: int, x: Operand, axis: int) -> Expr:
        # Unlike a `StridedSlice`, a `Slice` fails if it reaches beyond the end.
        positions = op.Range(0, op.GatherV2(spell([shape[entry]]), 0, 0), 1)
        bounds = (_vector([each[entry]], like) for each in (begins, counts))
        return op.GatherV2(x, op.Slice(positions, *bounds), axis)

    for axis, (begin, count) in enumerate(zip(begins, counts, strict=True)):
        finish = partial(rest, axis)
        if count == 1 and isinstance(begin, int) and begin >= 0:
            yield _one(node.output, shape, axis, begin, None, finish)
        elif isinstance(count, int) and (begin, count) != (0, -1):
            picking = partial(pick, axis)
            yield from _some(
                node.output, shape, axis, axis, slice(begin, None), picking, finish, spell
            )


def _parts(node: Node, shape: Shape) -> Iterator[Selection]:
    """Only where the sizes are known to add up, since the node checks that."""
    if node.op == "Unpack":
        axis = node.attrs["axis"]
    elif (given := node.inputs[0 if node.op == "Split" else 2].constant) and given.size == 1:
        axis = given.array.item()
    else:
        return
    if node.is_preserved or node.control_outputs or not -len(shape) <= axis < len(shape):
        return
    axis %= len(shape)
    counts = [1 if node.op == "Unpack" else v.shape and v.shape[axis] for v in node.outputs]
    sizes = [count for count in counts if isinstance(count, int)]
    if len(sizes) < len(counts) or (total := sum(sizes)) != shape[axis] or not total:
        return
    for value, size, end in zip(node.outputs, sizes, np.cumsum(sizes).tolist(), strict=True):
        if value.uses and node.op == "Unpack":
            yield _one(value, shape, axis, value.port, axis, _as_it_is)
        elif value.uses:
            pick = partial(_cut, slice(end - size, end, 1), None)
            yield Selection(value, range(axis, axis + 1), pick, size, size / total, _as_it_is)


def _gathered(node: Node, shape: Shape, spell: Spell) -> Iterator[Selection]:
    given, result = node.inputs[1], node.output.shape
    if result is None or given.shape is None or (axes := _gathered_axes(node, shape)) is None:
        return
    batch = node.attrs.get("batch_dims", 0)
    is_plain = node.op != "GatherNd" and not batch
    if is_plain and given.constant and not given.shape and 0 <= given.array < _LONGEST:
        yield _one(node.output, shape, axes[0], given.array.item(), axes[0], _as_it_is)
        return
    read = Shape(result[axes.start : len(result) - len(shape) + axes.stop])
    whole = Shape(shape[axes.start : axes.stop])
    indices: Operand = given
    if not is_plain:  # The node itself picks from the numbers of the rows, and checks its indices.
        sizes = spell(whole)
        numbers = op.Reshape(op.Range(0, op.Prod(sizes, [0]), 1), sizes)
        if node.op == "GatherNd":
            indices = op.GatherNd(numbers, given)
        else:
            indices = op.GatherV2(numbers, given, axes[-1], batch_dims=batch)
    flat = indices if len(read) == 1 else op.Reshape(indices, [-1])
    skipped = axes[-1] if batch else 0
    yield Selection(
        node.output,
        axes,
        lambda x, axis: op.GatherV2(x, flat, axis),
        op.Size(flat) if read.size is None else read.size,
        _gathered_share(read[skipped:], whole[skipped:], given),
        _as_it_is if len(read) == len(axes) == 1 else lambda x: op.Reshape(x, spell(result)),
        is_gathered=True,
    )


def _gathered_axes(node: Node, shape: Shape) -> range | None:
    """If each example has indices of its own, they pick from all the axes up to theirs."""
    if analysis.axis_map(node) is None:
        return None
    if node.op == "GatherNd":
        depth = (node.inputs[1].shape or Shape([0]))[-1]
        return range(depth) if isinstance(depth, int) and 0 < depth <= len(shape) else None
    axis = node.inputs[2].array.item() % len(shape) if node.op == "GatherV2" else 0
    return range(0 if node.attrs.get("batch_dims") else axis, axis + 1)


def _gathered_share(read: Sequence[Dim], whole: Sequence[Dim], indices: Value) -> float | None:
    (count, unknown), (total, unknown_total) = map(analysis.factorize, (read, whole))
    if not total:
        return 1
    if unknown == unknown_total:
        return count / total
    if not unknown - unknown_total and (count <= total or _are_distinct(indices)):
        return min(count / total / USUAL_LENGTH, 0.5)
    return 0.5 if _are_distinct(indices) else None


def _are_distinct(indices: Value) -> bool:
    origin = indices.behind("Cast", *ops.RESHAPES, *ops.IDENTITIES)
    if origin.constant:
        return len(np.unique(origin.array)) == origin.constant.size
    is_a_choice = origin.op == "Where" or origin.op.startswith("NonMaxSuppression")
    return is_a_choice or (origin.op == "TopKV2" and origin.port == 1)


def _one(
    result: Value,
    shape: Shape,
    axis: int,
    index: _Number,
    dropped: int | None,
    rest: Callable[[Operand], Operand],
) -> Selection:
    """One position. If the result has no axis for it, `dropped` says where that would be."""
    like = result.inputs[1] if result.op == "StridedSlice" else None

    def pick(x: Operand, along: int) -> Expr:
        stop = index + 1 if isinstance(index, int) else op.AddV2(index, 1)
        row = _cut(slice(index, stop, 1), like, x, along, shrink_axis_mask=1 << along)
        return op.ExpandDims(row, along)

    def finish(x: Operand) -> Operand:
        return rest(x) if dropped is None else op.Squeeze(rest(x), squeeze_dims=[dropped])

    share = 1 / max(_length(shape[axis]), 1)
    return Selection(result, range(axis, axis + 1), pick, 1, share, finish, index in (0, -1))


def _some(
    result: Value,
    shape: Shape,
    axis: int,
    out: int,
    part: slice,
    pick: Callable[[Operand, int], Expr],
    finish: Callable[[Operand], Operand],
    spell: Spell,
) -> Iterator[Selection]:
    """A range, if it is known about how long. `out` is its axis in the result."""
    size, length = (result.shape or Shape())[out], max(_length(shape[axis]), 1)
    if isinstance(size, int):
        yield Selection(result, range(axis, axis + 1), pick, size, size / length, finish)
    elif not isinstance(part.start, Expr) and not isinstance(part.stop, Expr):
        positions = op.Range(0, op.GatherV2(spell([shape[axis]]), 0, 0), 1)
        count, share = op.Size(pick(positions, 0)), len(range(length)[part]) / length
        yield Selection(result, range(axis, axis + 1), pick, count, share, finish)


def _cut(part: slice, like: Value | None, x: Operand, axis: int, **masks: int) -> Expr:
    start, stop = (_vector([*[0] * axis, each or 0], like) for each in (part.start, part.stop))
    earlier = (1 << axis) - 1
    masks["begin_mask"] = earlier | (part.start is None) << axis
    masks["end_mask"] = earlier | (part.stop is None) << axis
    return op.StridedSlice(x, start, stop, _vector([*[1] * axis, part.step], like), **masks)


def _entries(vector: Value, count: int) -> list[_Number]:
    sizes = analysis.sizes_in(vector)
    known = list(sizes) if sizes is not None and sizes.shape == (count,) else [None] * count
    return [n if isinstance(n, int) else op.GatherV2(vector, at, 0) for at, n in enumerate(known)]


def _vector(entries: list[Any], like: Value | None) -> Any:
    if any(isinstance(entry, Expr) for entry in entries):
        return op.Pack(entries)
    return np.array(entries, like.dtype.as_numpy_dtype if like else np.int32)


def _length(size: Dim) -> int:
    number, unknown = analysis.factorize([size])
    return number * USUAL_LENGTH if unknown else number


def _as_it_is(picked: Operand) -> Operand:
    return picked
