"""Attention's scores are its largest tensor, so a step over them is worth avoiding."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfgraft_api import (
    EXACT,
    ROUNDING,
    Array,
    Graph,
    GrapplerItem,
    Replacement,
    Rewriter,
    RuleSet,
    Transaction,
    Value,
    any_of,
    const,
    decline,
    op,
    ops,
    reachable,
    rule,
)
from tfgraft_passes.layers.affine import as_affine
from tfgraft_passes.layers.layer import Layer, is_precise

_PRODUCTS = ops.MATRIX_PRODUCTS | {"Einsum"}
_MOVING = ops.RESHAPES | {"Transpose"}
_SMALLEST_SCALE = 2**-10


class _Columns(NamedTuple):
    layer: Layer
    columns: slice
    path: tuple[Value, ...]
    """The values that scaling the columns changes."""


@rule(
    op["Softmax", "LogSoftmax"](op["Add", "AddV2", "Sub"]("x", const("shift"))).named("result"),
    accuracy=ROUNDING,
)
def drop_shift_before_softmax(x: Value, shift: Value, result: Value) -> Replacement:
    """Hugging Face adds 1e-9. A large shift would have rounded the scores off."""
    if not is_precise(x) or shift.array.ndim or not abs(shift.array) <= 1:
        return decline("the shift is no small float32 or float64 scalar")
    return op[result.op](x)


@rule(
    op.SelectV2(
        op.LogicalAnd(op.Fill(op.Shape("x"), True), "mask"),
        any_of("x", op.Mul("x", const())).named("scores"),
        "fill",
    ),
    accuracy=EXACT,
)
def mask_without_ones(mask: Value, scores: Value, fill: Value) -> Replacement:
    """Keras 3 first makes the mask as large as the scores, to which it would broadcast anyway."""
    return op.SelectV2(mask, scores, fill)


@rule(
    op.RealDiv(
        op.Exp(op.Sub("x", "top")).named("odds"),
        op.Sum("odds", const(), keep_dims=True).named("total"),
    ),
    accuracy=ROUNDING,
)
def join_softmax(x: Value, top: Value, total: Value) -> Replacement:
    """Other passes look for the op."""
    top = top.behind("StopGradient", "Identity")
    if top.op != "Max" or top.inputs[0] is not x or not top.attrs["keep_dims"]:
        return decline("what is subtracted is not the largest score")
    if not (is_precise(x) and _reduces_last_axis(top) and _reduces_last_axis(total)):
        return decline("it is not along the last axis, in float32 or float64")
    return op.Softmax(x)


def _reduces_last_axis(reduction: Value) -> bool:
    x, given = reduction.inputs
    axes = given.array.ravel().tolist() if given.constant else []
    return axes == [-1] or axes == [(x.rank or 0) - 1]


RULES = RuleSet(drop_shift_before_softmax, mask_without_ones, join_softmax)


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if not (graph.count("Softmax") or graph.count("Exp")):
        return
    RULES(state, graph, item)
    rewriter = Rewriter(item, ROUNDING)
    for node in graph.find("Mul", "RealDiv"):
        step = None if node.is_removed else as_affine(node.output)
        if step is None or step.scale.ndim or not _SMALLEST_SCALE <= step.scale <= 1:
            continue
        if found := _layer_behind(step.source):
            with rewriter.transaction(node) as edit:
                layer, columns, path = found
                for value in path:
                    graph.retire_name(value.node, "scaled")
                _scale(layer, columns, step.scale, edit)
                left, right = node.inputs
                edit.replace(node, right if left.constant else left)


def _layer_behind(value: Value) -> _Columns | None:
    """Columns of a dense layer that the value is proportional to, and that nothing else reads."""
    path = _moves_before(value)
    is_product = path[-1].op in _PRODUCTS and _dense_layer(path[-1]) is None
    paths = [(*path, *_moves_before(each)) for each in path[-1].inputs] if is_product else [path]
    return next(filter(None, map(_columns_at_the_end, paths)), None)


def _moves_before(value: Value) -> tuple[Value, ...]:
    return tuple(reachable([value], lambda each: each.inputs[:1] if each.op in _MOVING else ()))


def _columns_at_the_end(path: tuple[Value, ...]) -> _Columns | None:
    if not all(map(_is_private, path)):
        return None
    if (part := path[-1]).op != "Split":
        layer = _dense_layer(part) if len(path) > 1 else None
        return _Columns(layer, slice(None), path) if layer else None
    # One layer may give the queries, keys and values side by side.
    (axis, whole), count = part.inputs, len(part.node.outputs)
    layer = _dense_layer(whole) if _is_private(whole) else None
    if layer is None or axis.constant is None or layer.channels % count:
        return None
    width = layer.channels // count
    is_last = axis.array.tolist() in (1, -1)
    columns = slice(part.port * width, (part.port + 1) * width)
    return _Columns(layer, columns, (*path, whole)) if is_last else None


def _dense_layer(value: Value) -> Layer | None:
    product = value.inputs[0] if value.op == "BiasAdd" else value
    if product.op != "MatMul" or not _is_private(product):
        return None
    return Layer.of(product, None if product is value else value)


def _is_private(value: Value) -> bool:
    """Whether one operand alone sees its elements."""
    node = value.node
    readers = [user for user, _ in value.uses if user.op not in ops.SHAPE_QUERIES]
    is_plain = node.is_pure and not node.is_preserved and not node.custom_gradient
    return is_plain and len(readers) == 1


def _scale(layer: Layer, columns: slice, scale: Array, edit: Transaction) -> None:
    factors = np.ones(layer.channels)
    factors[columns] = scale
    if (weights := layer.scaled_outputs(factors)) is None:
        raise decline("the scaled weights underflow")
    scaled = layer.product_with(layer.x, weights)
    if layer.biased:
        scaled = layer.with_bias(scaled, layer.biases * factors)
    edit.replace((layer.biased or layer.product).node, scaled, absorbed=[layer.product.node])
