"""Reshapes, slices, tiles and pads that change nothing, or that can be done in one step."""

import math

import numpy as np

from tfgraft_api import (
    EXACT,
    Replacement,
    RuleSet,
    Shape,
    Value,
    analysis,
    any_of,
    const,
    decline,
    many,
    op,
    rule,
)

_REGROUPING = any_of(
    op.Reshape("x", const("inner_target")).named("inner"),
    op.ExpandDims("x", const("axis")).named("inner"),
    op.Squeeze("x").named("inner"),
)


@rule(op.Reshape("x", const("target")), accuracy=EXACT)
def drop_reshape_to_same_shape(x: Value, target: Value) -> Replacement:
    sizes = target.array.tolist()
    if target.array.ndim != 1 or (shape := x.shape) is None or len(shape) != len(sizes):
        return decline("the rank changes, or is unknown")
    differing = [size for size, own in zip(sizes, shape, strict=True) if size != own]
    # Beside a size of 0, -1 has no single meaning.
    if differing and (differing != [-1] or 0 in sizes or sizes.count(-1) > 1):
        return decline(f"{shape} is not sure to be {sizes}")
    return x


@rule(op.Reshape(_REGROUPING, const("target")), accuracy=EXACT)
def merge_reshapes(x: Value, inner: Value, inner_target: Value, target: Value) -> Replacement:
    if (target.array == 0).any():
        return decline("with a size of 0, the result can depend on the shape in between")
    is_subsumed = inner_target is not None and _accepts_all(inner_target, target)
    if not is_subsumed and not _cannot_fail(inner):
        return decline("the first step might reject an input that the second accepts")
    return op.Reshape(x, target)


@rule(
    op["ExpandDims", "Squeeze"](op.Reshape("x", const("target")), many("axis")).named("outer"),
    accuracy=EXACT,
)
def absorb_into_reshape(x: Value, target: Value, axis: list[Value], outer: Value) -> Replacement:
    sizes = target.array.tolist()
    if target.array.ndim != 1 or 0 in sizes or outer.inputs[0].has_other_consumers:
        return decline("the reshape has a size of 0, or is needed anyway")
    if outer.op == "Squeeze":
        axes = outer.attrs["squeeze_dims"]
        if not axes or not all(-len(sizes) <= a < len(sizes) and sizes[a] == 1 for a in axes):
            return decline("the squeezed sizes are not sure to be 1")
        sizes = np.delete(target.array, axes).tolist()
    else:
        position = axis[0].constant
        if position is None or position.size != 1:
            return decline("the axis is not constant")
        if not -len(sizes) - 1 <= position.array.item() <= len(sizes):
            return decline("the axis is out of range")
        sizes.insert(position.array.item() % (len(sizes) + 1), 1)
    return op.Reshape(x, np.array(sizes, target.array.dtype))


@rule(op.Squeeze(op.ExpandDims("x", const("axis"))).named("squeeze"), accuracy=EXACT)
def cancel_expand_and_squeeze(x: Value, axis: Value, squeeze: Value) -> Replacement:
    if list(squeeze.attrs["squeeze_dims"]) != axis.array.reshape(-1).tolist():
        return decline("another axis is squeezed")
    return x


@rule(op.Tile("x", const("multiples")), accuracy=EXACT)
def drop_single_tile(x: Value, multiples: Value) -> Replacement:
    if (multiples.array != 1).any() or multiples.shape != (x.rank,):
        return decline("it repeats, or the rank is unknown")
    return x


@rule(op["Pad", "PadV2", "MirrorPad"]("x", const("paddings"), many("fill")), accuracy=EXACT)
def drop_empty_padding(x: Value, paddings: Value) -> Replacement:
    if paddings.array.any() or paddings.shape != (x.rank, 2):
        return decline("it pads, or the rank is unknown")
    return x


@rule(op.Slice("x", const("begin"), const("size")), accuracy=EXACT)
def drop_whole_slice(x: Value, begin: Value, size: Value) -> Replacement:
    if begin.array.any() or (shape := x.shape) is None:
        return decline("it does not start at 0, or the shape is unknown")
    if not begin.shape == size.shape == (len(shape),):
        return decline("the bounds do not fit the rank")
    if any(wanted not in (-1, own) for wanted, own in zip(size.array.tolist(), shape, strict=True)):
        return decline("it might leave something out")
    return x


@rule(
    op.StridedSlice(
        "x", const("begin"), const("end"), const("strides"), shrink_axis_mask=0, new_axis_mask=0
    ).named("part"),
    accuracy=EXACT,
)
def drop_whole_strided_slice(
    x: Value, begin: Value, end: Value, strides: Value, part: Value
) -> Replacement:
    if strides.array.ndim != 1 or not begin.shape == end.shape == strides.shape:
        return decline("the bounds do not fit each other")
    attrs = part.attrs
    for axis, (start, stride) in enumerate(zip(begin.array, strides.array, strict=True)):
        starts_at_first = attrs["begin_mask"] >> axis & 1 or start == 0
        is_whole = starts_at_first and attrs["end_mask"] >> axis & 1
        if stride != 1 or not (is_whole or attrs["ellipsis_mask"] == 1 << axis):
            return decline(f"it might leave something out along axis {axis}")
    if (x.rank or 0) < max(strides.array.size, 1):
        return decline("the rank is unknown, or too small")
    return x


@rule(op.Split("axis", "x", num_split=1), accuracy=EXACT)
def drop_split_in_one(x: Value) -> Replacement:
    return x


@rule(op.BroadcastTo("x", const("target")), accuracy=EXACT)
def drop_broadcast_to_same_shape(x: Value, target: Value) -> Replacement:
    return x if x.shape == target.array.tolist() else decline("the shape might change")


@rule(op.EnsureShape(op.EnsureShape("x").named("inner")).named("outer"), accuracy=EXACT)
def drop_repeated_shape_check(inner: Value, outer: Value) -> Replacement:
    enforced: Shape | None = inner.attrs["shape"]
    if enforced is None or not enforced.satisfies(outer.attrs["shape"]):
        return decline("the second check is stricter")
    return inner


def _accepts_all(first: Value, second: Value) -> bool:
    """Whether every element count that fits the second target fits the first."""
    inner, outer = first.array.reshape(-1).tolist(), second.array.reshape(-1).tolist()
    if 0 in inner or inner.count(-1) > 1 or min(inner, default=0) < -1:
        return False
    if -1 in inner:
        return math.prod(outer) % math.prod(inner) == 0
    return math.prod(outer) == math.prod(inner)


def _cannot_fail(regrouping: Value) -> bool:
    source = regrouping.inputs[0]
    if regrouping.op == "ExpandDims":
        axis, rank = regrouping.inputs[1].array, source.rank
        return axis.size == 1 and rank is not None and -rank - 1 <= axis.item() <= rank
    if (shape := source.shape) is None:
        return False
    if regrouping.op == "Reshape":
        return analysis.cannot_fail(regrouping)
    axes = regrouping.attrs["squeeze_dims"]
    return all(-len(shape) <= axis < len(shape) and shape[axis] == 1 for axis in axes)


RULES = RuleSet(
    drop_reshape_to_same_shape,
    merge_reshapes,
    absorb_into_reshape,
    cancel_expand_and_squeeze,
    drop_single_tile,
    drop_empty_padding,
    drop_whole_slice,
    drop_whole_strided_slice,
    drop_split_in_one,
    drop_broadcast_to_same_shape,
    drop_repeated_shape_check,
)
