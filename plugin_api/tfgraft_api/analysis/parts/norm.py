"""A normalization by its input's own statistics: a layer, RMS or instance norm."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tfgraft_api import ops
from tfgraft_api.analysis.parts.algebra import (
    Expansion,
    Terms,
    first_below,
    is_plain,
    near_above,
    number,
    product_of,
    unknown,
)
from tfgraft_api.graph.flags import is_channels_first
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import bottom_up

_ROOTS = ("Rsqrt", "Sqrt", "Pow", *sorted(ops.FUSED_BATCH_NORMS))


@dataclass(frozen=True)
class Norm:
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, with statistics over `axes`."""

    x: Value
    output: Value
    """The result."""
    nodes: tuple[Node, ...]
    """Those that compute it, producers first."""
    axes: tuple[int, ...]
    """In order, and counted from the end: a layer norm has `(-1,)`."""
    epsilon: float
    is_centered: bool
    """False for an RMS norm, which takes the mean to be 0."""
    gamma: Value | None = None
    """It and `beta` broadcast against `x`. None where there is no such step."""
    beta: Value | None = None
    mean: Value | None = None
    """It and `variance` are None where the graph has no such value, as in Keras 2's fused form."""
    variance: Value | None = None

    @classmethod
    def find(cls, graph: Graph) -> Iterator[Norm]:
        """Each norm, up to the last step that scales or shifts it by weights."""
        for root in graph.find(*_ROOTS):
            if not root.is_removed and (bare := _bare(root.output)):
                yield from map(partial(_widest, bare), first_below(bare.output, partial(_at, bare)))

    @classmethod
    def at(cls, output: Value) -> Norm | None:
        """The norm that gives this value, if one does."""
        sources = (each.inputs[0] if each.op == "Reshape" else each for each in near_above(output))
        found = (_bare(source) for source in sources if source.op in _ROOTS)
        return next(filter(None, (_at(bare, output) for bare in found if bare)), None)


def _bare(root: Value) -> Norm | None:
    """The statistics of a norm. For now its `output` is the root, or what a fused op gives."""
    if root.port or not is_plain(root.node):
        return None
    if root.op in ops.FUSED_BATCH_NORMS:
        return _fused(root)
    if root.op == "Pow" and number(root.inputs[1]) not in (0.5, -0.5):
        return None
    variance, epsilon = root.inputs[0], 0.0
    if _is(variance, *ops.ADDS):
        variance, term = sorted(variance.inputs, key=lambda value: number(value) is not None)
        if (epsilon := number(term) or 0.0) <= 0:
            return None
    if (found := _spread(variance)) is None:
        return None
    x, axes, mean = found
    values: dict[Value, None] = {x: None}
    bottom_up(root, lambda value: value.inputs, lambda value: None, values)
    nodes = tuple(value.node for value in values if value is not x and not value.constant)
    return Norm(x, root, nodes, axes, epsilon, bool(mean), mean=mean, variance=variance)


def _spread(variance: Value) -> tuple[Value, tuple[int, ...], Value | None] | None:
    """What this is the variance of, over which axes, and around which mean."""
    if _is(variance, "Maximum") and number(variance.inputs[1]) == 0:
        variance = variance.inputs[0]
    squares, excess = variance.inputs if _is(variance, "Sub") else (variance, None)
    if (axes := _axes(squares)) is None:
        return None
    squares = squares.inputs[0]
    base = _base(squares)
    difference = base if base and _is(base, "Sub") else squares
    sides = difference.inputs if _is(difference, "Sub", "SquaredDifference") else ()
    pairs = [(x, _held(mean)) for x, mean in (sides, sides[::-1])] if sides else []
    x, mean = next((pair for pair in pairs if _is_mean(pair[1], pair[0], axes)), (base, None))
    if x is None or (base is None and squares.op != "SquaredDifference"):
        return None
    if excess is None:
        return x, axes, mean
    # The square of the mean of what was squared: of x itself, or of a rounding error.
    average = (root := _base(excess)) and _held(root)
    if not average or _axes(average) != axes:
        return None
    if mean is None:
        return (x, axes, average) if average.inputs[0] is x else None
    error = average.inputs[0]
    is_error = _is(error, "Sub") and error.inputs[0] is x
    return (x, axes, mean) if is_error and _is_mean(_held(error.inputs[1]), x, axes) else None


def _fused(batch_norm: Value) -> Norm | None:
    """Keras 2 makes each row a channel of one image, which it normalizes as in training."""
    image, scale, offset = batch_norm.inputs[:3]
    is_rows = batch_norm.attrs["is_training"] and is_channels_first(batch_norm)
    if not (is_rows and _is_filled(scale, 1) and _is_filled(offset, 0)):
        return None
    if (sizes := image.shape) is None or len(sizes) != 4 or sizes[0] != 1:
        return None
    norm = Norm(image, batch_norm, (batch_norm.node,), (-2, -1), batch_norm.attrs["epsilon"], True)
    views = [user.output for user in batch_norm.consumers if _is(user.output, "Reshape")]
    if not _is(image, "Reshape") or not views or batch_norm.has_other_consumers:
        return norm
    x, shape = image.inputs[0], views[0].shape or ()
    for count in range(1, len(shape) + 1) if shape == x.shape else ():
        row = [size for size in shape[-count:] if isinstance(size, int)]
        if len(row) == count and (math.prod(row), 1) == tuple(sizes[2:]):
            nodes, axes = (image.node, batch_norm.node, views[0].node), tuple(range(-count, 0))
            return replace(norm, x=x, output=views[0], nodes=nodes, axes=axes)
    return norm


def _at(bare: Norm, output: Value) -> Norm | None:
    """The norm with those statistics that gives this value."""
    expansion = Expansion(output, partial(_given, bare))
    terms = dict(expansion.terms)
    scaled = next((dict(term) for term in terms if ("x", 1) in term), {})
    gamma = next((name for name in scaled if isinstance(name, Value)), None)
    factors = ("spread", gamma) if gamma else ("spread",)
    if terms.pop(product_of("x", *factors), None) != 1:
        return None
    if bare.is_centered and terms.pop(product_of("mean", *factors), None) != -1:
        return None
    beta = next((name for term in terms for name, _ in term if isinstance(name, Value)), None)
    if terms != (unknown(beta) if beta else {}):
        return None
    nodes = tuple(dict.fromkeys((*bare.nodes, *expansion.nodes)))
    return replace(bare, output=output, nodes=nodes, gamma=gamma, beta=beta)


def _given(bare: Norm, value: Value) -> Terms | None:
    if value is bare.output and bare.variance is None:
        return {product_of("x", "spread"): 1, product_of("mean", "spread"): -1}
    if value is bare.output:
        is_inverse = value.op == "Rsqrt" or (value.op == "Pow" and value.inputs[1].array < 0)
        return unknown("spread", 1 if is_inverse else -1)
    if value is bare.x:
        return unknown("x")
    return unknown("mean") if _is_mean(value, bare.x, bare.axes) else None


def _widest(bare: Norm, norm: Norm) -> Norm:
    """A residual or a table of positions is no beta."""
    while norm.output.uses and not norm.output.has_other_consumers:
        (user,) = norm.output.consumers
        if not user.outputs or (wider := _at(bare, user.output)) is None:
            break
        added = {wider.gamma, wider.beta} - {norm.gamma, norm.beta}
        if not all(_is_per_feature(value, len(norm.axes)) for value in added if value):
            break
        norm = wider
    return norm


def _is_per_feature(value: Value, axes: int) -> bool:
    if value.constant is None:
        return len(value.likely_shape or ()) == 1  # A variable that is not frozen.
    return sum(size != 1 for size in value.constant.shape) <= axes


def _is(value: Value, *op_types: str) -> bool:
    return value.op in op_types and is_plain(value.node)


def _held(mean: Value) -> Value:
    """The gradient of a variance by the mean is 0, so stopping it changes nothing."""
    return mean.behind("StopGradient", "Identity")


def _base(square: Value) -> Value | None:
    is_product = _is(square, "Mul") and square.inputs[0] is square.inputs[1]
    is_power = _is(square, "Pow") and number(square.inputs[1]) == 2
    return square.inputs[0] if is_product or is_power or _is(square, "Square") else None


def _axes(mean: Value) -> tuple[int, ...] | None:
    if not _is(mean, "Mean") or not mean.attrs["keep_dims"] or not mean.inputs[1].constant:
        return None
    axes = mean.inputs[1].array.ravel().tolist()
    rank = mean.inputs[0].rank if max(axes, default=-1) >= 0 else 0
    if rank is None or not axes or max(axes) >= rank:
        return None
    return tuple(sorted({axis - rank if axis >= 0 else axis for axis in axes}))


def _is_mean(mean: Value, x: Value, axes: tuple[int, ...]) -> bool:
    return mean.op == "Mean" and mean.inputs[0] is x and _axes(mean) == axes


def _is_filled(value: Value, element: float) -> bool:
    tensor = (value.inputs[1] if value.op == "Fill" else value).constant
    return tensor is not None and tensor.is_all(element)
