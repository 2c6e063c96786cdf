"""Edges: the ops at which the last bit of an operand can decide the answer.

A step, such as `Floor`, is one for any operand. A pole, such as `Sqrt`, is one only for an operand
that may have cancelled to 0, as `total / limit - 1` does at the limit.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tfgraft_api import ops
from tfgraft_api.analysis.flow import Flow, passed_to
from tfgraft_api.analysis.intervals import Range
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import reachable
from tfgraft_api.graph.tensor import Array

SUMS = frozenset({"Add", "AddV2", "AddN", "Sub", "BiasAdd"})
QUOTIENTS = frozenset({"Div", "RealDiv", "DivNoNan", "Xdivy"})
INEXACT = ops.PRODUCTS | ops.FUSED_BATCH_NORMS
"""TensorFlow leaves the order of their sums open, so the last bit is not to be relied on."""

_STEP_FAMILIES = ("FakeQuant", "Quantize", "NonMaxSuppression")
_LIKE_STEPS = frozenset(
    {
        *("Acos", "Acosh", "Asin", "Atanh", "Erfinv", "Log1p", "Ndtri", "Xlog1py"),  # At 1 or -1.
        *("Cos", "Sin", "Tan"),  # Of a large number, such as a time.
    }
)
_POLES = {
    **dict.fromkeys(("Log", "Sqrt", "Rsqrt", "Reciprocal", "Inv", "Pow"), (0,)),
    **dict.fromkeys(("Lgamma", "Digamma", "Angle"), (0,)),
    **dict.fromkeys(("Xlogy", *QUOTIENTS), (1,)),
    "Atan2": (0, 1),
}
"""For each op that magnifies errors near 0, the operands for which it does."""
_CANCELLING = SUMS | {"SquaredDifference", "Sum", "Mean", "Cumsum", "Log"}
_AWAY_FROM_ZERO = frozenset({"Exp", "Sigmoid", "Softplus", "Softmax", "Cosh"})
_HANDING_ON = (*ops.IDENTITIES, *ops.RESHAPES, "Cast")
_FINEST_BY_HAND = 2**-8


def is_step(node: Node) -> bool:
    if node.op == "Cast":
        return not is_float(node.output)
    return node.op in ops.DISCONTINUOUS or node.op.startswith(_STEP_FAMILIES)


def is_float(value: Value) -> bool:
    return value.dtype is not None and bool(value.dtype.is_floating or value.dtype.is_complex)


def pole_operands(node: Node) -> list[Value]:
    """Those that may be near 0, where the node magnifies their errors."""
    if node.op not in _POLES or _is_whole_power(node):
        return []
    operands = (node.inputs[index] for index in _POLES[node.op])
    return [v for v in operands if is_float(v) and not v.constant and not is_padded_spread(v)]


def is_padded_spread(value: Value) -> bool:
    """Whether it is a normalization's `variance + epsilon`, or the root of that."""
    value = value.behind(*_HANDING_ON, "Sqrt")
    if value.op not in ops.ADDS:
        return False
    first, second = value.inputs
    return any(_is_spread(a) and _is_positive(b) for a, b in ((first, second), (second, first)))


def has_edges(library: Library, poles: bool) -> bool:
    return any(_step_operands(node) or (poles and pole_operands(node)) for node in _edges(library))


def ahead_of_edges(library: Library, flow: Flow, poles: bool) -> set[Value]:
    """The values whose last bit reaches an edge, with no convolution or matrix product between."""
    edges = list(_edges(library))
    near_zero = flow.upstream(
        (value for node in edges if poles for value in pole_operands(node)),
        lambda v: keeps_last_bit(v) and v.op not in _AWAY_FROM_ZERO and not is_padded_spread(v),
    )
    sums = [v for v in near_zero if v.op in _CANCELLING and not is_padded_spread(v)]
    stepped = [value for node in edges for value in _step_operands(node)]
    return flow.upstream([*stepped, *sums], keeps_last_bit)


def keeps_last_bit(value: Value) -> bool:
    """Whether the last bit of its operands can be relied on to show in it."""
    return value.op not in INEXACT and value.op not in ops.FROM_SHAPES


def feeds_an_edge(value: Value) -> bool:
    """Whether the value reaches an edge with no convolution or matrix product between."""
    found = reachable([value], lambda each: (v for use in each.uses for v in _next_values(*use)))
    uses = ((each, user) for each in found for user in each.consumers)
    return any(each in _step_operands(user) or each in pole_operands(user) for each, user in uses)


def has_chosen_weights(product: Value) -> bool:
    """Whether they are round numbers or all of one size, as in a Sobel or a box filter.

    Unlike learned ones, they can give a sum with no rounding error, such as 0 for a flat window.
    """
    operands = (value.constant for value in product.inputs)
    arrays = [each.array.reshape(-1) for each in operands if each and each.dtype.is_floating]
    return any(_are_chosen(weights[:64]) and _are_chosen(weights) for weights in arrays)


def _are_chosen(weights: Array) -> bool:
    sizes = np.abs(weights[weights != 0].astype(np.float64))
    are_round = (np.floor(sizes / _FINEST_BY_HAND) == sizes / _FINEST_BY_HAND).all()
    return bool(are_round or sizes.min() == sizes.max())


def _next_values(user: Node, index: int) -> Iterator[Value]:
    if user.op in ops.CALLS:
        yield from passed_to(user)[index]
    elif user.op == "_Retval" and (function := user.graph.function):
        for call in user.graph.library.callers().get(function.name, ()):
            yield from call.outputs
            if call.op in ops.LOOPS:
                yield from (argument.output for argument in function.arguments)
    elif user.op not in ops.PRODUCTS and user.op not in ops.FROM_SHAPES:
        yield from user.outputs


def _edges(library: Library) -> Iterator[Node]:
    for graph in library.graphs:
        yield from graph.find(*filter(_may_be_an_edge, graph.op_types))


def _may_be_an_edge(op: str) -> bool:
    is_listed = op in ops.DISCONTINUOUS or op in _LIKE_STEPS or op in _POLES
    return is_listed or op.startswith(_STEP_FAMILIES)


def _step_operands(node: Node) -> list[Value]:
    return list(filter(is_float, node.inputs)) if is_step(node) or node.op in _LIKE_STEPS else []


def _is_whole_power(node: Node) -> bool:
    exponent = node.inputs[1].behind(*_HANDING_ON).constant if node.op == "Pow" else None
    return exponent is not None and any(map(exponent.is_all, (2, 3, 4)))


def _is_spread(value: Value) -> bool:
    """A mean of squares. Keras subtracts a squared mean from it, and clips that at 0."""
    value = value.behind(*_HANDING_ON, "Sqrt", "Maximum")
    if value.op == "Sub" and _is_square(value.inputs[1]):
        value = value.inputs[0].behind(*_HANDING_ON)
    return value.op in ("Mean", "Sum") and _is_square(value.inputs[0])


def _is_square(value: Value) -> bool:
    if value.op == "Pow":
        return (exponent := value.inputs[1].constant) is not None and exponent.is_all(2)
    is_self_product = value.op == "Mul" and value.inputs[0] is value.inputs[1]
    return is_self_product or value.op in ("Square", "SquaredDifference")


def _is_positive(value: Value) -> bool:
    tensor = value.behind(*_HANDING_ON).constant
    return tensor is not None and tensor.dtype.is_floating and Range.of(tensor).low > 0
