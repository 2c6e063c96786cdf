"""Store shared weights the way round in which products read them fast, and only that way.

Without oneDNN, a transpose flag on a large matrix can cost ten times the product. Where the matrix
is an embedding table too, its lookups take columns instead of rows, which costs next to nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from tfgraft_api import (
    GROWTH_ALLOWANCE,
    ROUNDING,
    Expr,
    Graph,
    GrapplerItem,
    Node,
    Replacement,
    Rewriter,
    Shape,
    Tensor,
    Value,
    analysis,
    decline,
    op,
    ops,
)
from tfgraft_passes.layers.layer import is_precise
from tfgraft_passes.layers.matrix_products import unflatten

_BROADCASTING_PRODUCTS = ("BatchMatMulV2", "BatchMatMulV3")
_Respelling: TypeAlias = Callable[[Value], Replacement]


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    """It looks at all functions at once, since the file stores equal weights only once."""
    if graph.function is not None or item.settings.device != "CPU":
        return
    constants = (node.output for body in graph.library.graphs for node in body.find("Const"))
    matrices = list(filter(_is_large_matrix, constants))
    sizes = {value.likely_shape for value in matrices if _is_read_transposed(value)}
    copies: dict[Hashable, list[Value]] = defaultdict(list)
    for value in matrices:
        if value.constant and value.likely_shape in sizes:
            copies[value.constant.key].append(value)
    rewriter = Rewriter(item, ROUNDING)
    for values in copies.values():
        if not any(map(_is_read_transposed, values)):
            continue
        with rewriter.transaction(values[0].node) as edit:
            respellings = [dict(_respellings(value)) for value in values]
            upright = Tensor.of(np.ascontiguousarray(values[0].array.T))
            for value, users in zip(values, respellings, strict=True):
                # For a moment the users are wrong: they still expect the weights as they were.
                edit.replace(value.node, upright)
                value.node.graph.retire_name(value.node, "transposed")
                for user, respell in users.items():
                    edit.replace(user, respell(value.node.output))


def _is_large_matrix(value: Value) -> bool:
    tensor = value.constant
    is_matrix = tensor is not None and len(tensor.shape) == 2 and is_precise(value)
    return is_matrix and tensor is not None and tensor.nbytes > GROWTH_ALLOWANCE


def _uses(weights: Value) -> Iterator[tuple[Node, int]]:
    """Past a step that only puts an axis of size 1 in front, as `tf.matmul` does with a list."""
    for user, index in weights.uses:
        yield from user.output.uses if _adds_an_axis(user, weights) else [(user, index)]


def _adds_an_axis(node: Node, weights: Value) -> bool:
    if node.op not in ("Pack", "ExpandDims", "Reshape") or not node.is_pure or node.is_preserved:
        return False
    is_for_products = all(u.op in _BROADCASTING_PRODUCTS for u in node.consumers)
    is_fixed = all(value.constant is not None for value in node.inputs)
    return is_for_products and is_fixed and node.output.likely_shape == (1, *_sizes(weights))


def _sizes(weights: Value) -> Shape:
    return weights.likely_shape or Shape()


def _is_read_transposed(weights: Value) -> bool:
    return any(_is_flagged(*use) or _is_a_transpose(use[0]) for use in _uses(weights))


def _is_flagged(user: Node, index: int) -> bool:
    return user.op in ops.MATRIX_PRODUCTS and analysis.transposes(user.output)[index]


def _is_a_transpose(user: Node) -> bool:
    perm = user.inputs[1].constant if user.op == "Transpose" else None
    return perm is not None and perm.array.tolist() == [1, 0]


def _respellings(weights: Value) -> Iterator[tuple[Node, _Respelling]]:
    uses = list(_uses(weights))
    if weights.node.is_preserved or len(dict(uses)) < len(uses):
        raise decline("the weights are preserved, or are multiplied by themselves")
    for user, index in uses:
        if not user.is_pure:
            raise decline(f'"{user.name}" needs the weights as they are')
        if _is_flagged(user, index):
            shape = None if user.op == "MatMul" else user.inputs[1 - index].shape
            if user.inputs[index] is not weights and len(shape or ()) < 3:
                raise decline(f'the weights may give "{user.name}" its rank')
            yield user, partial(_product, user, index, shape)
        elif _is_a_transpose(user):
            yield user, lambda upright: upright
        elif index == 0 and _takes_rows(user) and (rank := user.inputs[1].rank) is not None:
            yield user, partial(_lookup, user, rank)
        else:
            raise decline(f'"{user.name}" needs the weights as they are')


def _takes_rows(node: Node) -> bool:
    if node.op not in ops.GATHERS or node.attrs.get("batch_dims"):
        return False
    return all(axis.constant and axis.array.tolist() == 0 for axis in node.inputs[2:])


def _product(node: Node, index: int, shape: Shape | None, upright: Value) -> Expr:
    """`shape` is that of the other operand. The 2-D kernel is the faster one."""
    x, (inner, outer) = node.inputs[1 - index], _sizes(upright).static or ()
    is_dense = (
        index == 1 and node.op in _BROADCASTING_PRODUCTS and not analysis.transposes(node.output)[0]
    )
    if is_dense and shape and len(shape) > 2 and shape[-1] == inner and x.dtype is upright.dtype:
        return unflatten(op.MatMul(op.Reshape(x, [-1, inner]), upright), x, shape[:-1], [outer])
    attrs = {**node.attrs, analysis.transpose_flags(node.output)[index]: False}
    return op[node.op](*((x, upright) if index else (upright, x)), **attrs)


def _lookup(node: Node, rank: int, upright: Value) -> Expr:
    columns = op.GatherV2(upright, node.inputs[1], 1)
    return op.Transpose(columns, [*range(1, rank + 1), 0]) if rank else columns
