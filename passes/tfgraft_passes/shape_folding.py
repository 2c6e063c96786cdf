"""Replace arithmetic on shapes by its result, also where some sizes are unknown."""

from itertools import islice

import numpy as np

from tfgraft_api import (
    EXACT,
    Array,
    Replacement,
    RuleSet,
    Shape,
    Value,
    analysis,
    decline,
    many,
    op,
    ops,
    rule,
)

_SIZE_ARITHMETIC = ("Shape", "StridedSlice", "Slice", "Gather", "GatherV2", "Prod")


@rule(op[_SIZE_ARITHMETIC](many("inputs")).named("result"), accuracy=EXACT)
def fold_known_sizes(result: Value) -> Replacement:
    numbers = analysis.known_sizes(result)
    return decline("it is not made of known sizes") if numbers is None else numbers


@rule(op["ShapeN", "Unpack"](many("inputs")).named("first"), accuracy=EXACT)
def fold_known_outputs(first: Value) -> Replacement:
    node = first.node
    numbers = tuple(analysis.known_sizes(value) if value.uses else None for value in node.outputs)
    if any(n is None and value.uses for n, value in zip(numbers, node.outputs, strict=True)):
        return decline("some outputs in use are not made of known sizes")
    return numbers if any(n is not None for n in numbers) else decline("no output is in use")


@rule(op.Rank("x"), accuracy=EXACT)
def fold_rank(x: Value) -> Replacement:
    return decline("the rank is unknown") if x.rank is None else x.rank


@rule(op.Size("x").named("size"), accuracy=EXACT)
def fold_size(x: Value, size: Value) -> Replacement:
    count = None if x.shape is None else x.shape.size
    return decline("the size is unknown") if count is None or count > size.dtype.max else count


@rule(op.Shape("x").named("shape"), accuracy=EXACT)
def share_shape_with_input(x: Value, shape: Value) -> Replacement:
    """Only where that shape is taken anyway: a new consumer would break the runtime's fusions."""
    source: Value | None = x
    while source := source and _input_of_same_shape(source):
        if any(user.op == "Shape" for user, _ in islice(source.uses, 16)):
            return op.Shape(source, out_type=shape.dtype)
    return decline("no earlier value of the same shape has its shape taken")


def _input_of_same_shape(value: Value) -> Value | None:
    if not value.node.is_pure:
        return None
    if value.op in ops.ELEMENTWISE or value.op in ("ZerosLike", "OnesLike"):
        return value.inputs[0]
    if value.op == "Fill" and value.inputs[0].op == "Shape" and value.inputs[0].node.is_pure:
        return value.inputs[0].inputs[0]
    if value.op in ops.BROADCASTING:
        arrays = [each for each in value.inputs if each.constant is None or each.constant.shape]
        return arrays[0] if len(arrays) == 1 else None
    return None


@rule(op.BroadcastGradientArgs("left", "right"), accuracy=EXACT)
def fold_broadcast_of_equal_shapes(left: Value, right: Value) -> Replacement:
    """Gradients sum over the axes that were broadcast. Between equal shapes there are none."""
    if left is not right:
        one, other = analysis.sizes_in(left), analysis.sizes_in(right)
        if one is None or other is None or None in one.flat or one.tolist() != other.tolist():
            return decline("the shapes might differ")
    return np.zeros(0), np.zeros(0)


@rule(op.Reshape("x", "target"), accuracy=EXACT)
def reshape_to_constant(x: Value, target: Value) -> Replacement:
    """A computed target with one unknown size becomes a constant with -1 in its place."""
    if target.constant is not None:
        return decline("the target is constant already")
    if (sizes := analysis.sizes_in(target)) is None or sizes.ndim != 1:
        return decline("the target is not made of sizes")
    if (shape := x.shape) is not None and shape == list(sizes):
        return x
    numbers = _with_minus_one(sizes, x)
    if numbers is None:
        return decline(f"-1 cannot stand for the unknown sizes in {list(sizes)}")
    return op.Reshape(x, np.array(numbers, target.dtype.as_numpy_dtype))


def _with_minus_one(target: Array, x: Value) -> list[int] | None:
    """The target with -1 for its unknown size, if that gives the same result or the same error."""
    fixed = [size for size in target if isinstance(size, int)]
    unknown = [size for size in target if not isinstance(size, int)]
    if not unknown:
        return fixed
    if len(unknown) > 1 or unknown[0] is None or min(fixed, default=1) < 1:
        return None
    # Otherwise the original fails for some sizes, and -1 would quietly accept them.
    if x.shape is None or x.shape.product != Shape(target).product:
        return None
    return [size if isinstance(size, int) else -1 for size in target]


RULES = RuleSet(
    fold_known_sizes,
    fold_known_outputs,
    fold_rank,
    fold_size,
    share_shape_with_input,
    fold_broadcast_of_equal_shapes,
    reshape_to_constant,
)
