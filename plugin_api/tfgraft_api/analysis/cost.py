"""An estimate of what one run of a node costs: its arithmetic, and the memory that it moves."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tfgraft_api import ops
from tfgraft_api.graph.node import Node, Value

FullShape: TypeAlias = Sequence[int] | None
"""A tensor's shape in one run. None if it is not known."""

_PER_OUTPUT = {
    **dict.fromkeys((ops.ELEMENTWISE | ops.BROADCASTING | {"BiasAdd"}) - {"Cast", "SelectV2"}, 1),
    **dict.fromkeys((*ops.FUSED_BATCH_NORMS, "Swish"), 2),
    **dict.fromkeys(("Softmax", "LogSoftmax", "LayerNorm", "InstanceNorm", "Mish"), 5),
}
_FREE = ops.VIEWS.union(
    ops.SHAPE_QUERIES,
    ops.INPUTS,
    ops.FUNCTION_ENDS,
    ops.V1_CONTROL_FLOW,
    ops.VARIABLES,
    ops.CALLS,
    {"Const", "IdentityN", "NoOp", "ReadVariableOp"},
) - {*ops.NUMERIC_CHECKS}
_PICKING = frozenset({"Gather", "GatherV2", "GatherNd", "ResourceGather", "Slice", "StridedSlice"})
"""Of their first input, these read only as much as they write."""
_RUNTIME_NAME = re.compile(r"_(?:Mkl)?(?:Native)?(?:PadWith)?(?:Fused)?(\w+?)(?:WithBias)?")


@dataclass(frozen=True)
class Cost:
    """A figure is None if it depends on a size that is not known."""

    flops: int | None = 0
    """Floating-point operations. A multiply-add counts as two."""
    bytes: int | None = 0
    """Read and written, counting each tensor once."""

    def __add__(self, other: Cost) -> Cost:
        return Cost(_sum(self.flops, other.flops), _sum(self.bytes, other.bytes))


class _UnsizedError(Exception):
    """A size that the estimate needs is not known."""


def node_cost(node: Node, sizes: Callable[[Value], FullShape] | int = 1) -> Cost:
    """The cost of one node, without the functions that it calls. It sets no shape guard.

    `sizes` gives each value's shape, or is the size to assume for each free dimension.
    """

    def sizes_of(value: Value) -> FullShape:
        if callable(sizes):
            return sizes(value)
        shape = value.likely_shape
        return None if shape is None else [n if isinstance(n, int) else sizes for n in shape]

    if node.op in _FREE:
        return Cost()
    values = (*node.inputs, *node.outputs)
    inputs, outputs = list(map(sizes_of, node.inputs)), list(map(sizes_of, node.outputs))
    widths = [4 if value.dtype is None else value.dtype.size for value in values]
    cost = op_cost(node.op, node.attrs, inputs, outputs, widths)
    dtype = node.output.dtype if node.outputs else None
    return cost if dtype and dtype.is_floating else Cost(0, cost.bytes)


def op_cost(
    op: str,
    attrs: Mapping[str, Any],
    inputs: Sequence[FullShape],
    outputs: Sequence[FullShape],
    element_bytes: int | Sequence[int] = 4,
) -> Cost:
    """The cost of an op at those shapes. It may be one of the runtime's, such as `_FusedMatMul`.

    `element_bytes` is one width for all, or a width for each input and then each output.
    """
    op = _stock_op(op)
    if op in _FREE:
        return Cost()
    try:
        flops: int | None = _flops(op, attrs, inputs, outputs)
    except (_UnsizedError, IndexError):  # The latter for a rank that the op would refuse.
        flops = None
    tensors = [*inputs, *outputs]
    if op in _PICKING and inputs and outputs:
        tensors[0] = outputs[0]
    elif op in ops.FUSED_BATCH_NORMS:  # The other outputs are for training.
        del tensors[len(inputs) + 1 :]
    widths = [element_bytes] * len(tensors) if isinstance(element_bytes, int) else element_bytes
    if any(sizes is None for sizes in tensors):
        return Cost(flops, None)
    return Cost(flops, sum(_count(t) * width for t, width in zip(tensors, widths, strict=False)))


def _stock_op(op: str) -> str:
    """The op that does the main work of one that the runtime has put in its place."""
    name = match[1] if (match := _RUNTIME_NAME.fullmatch(op)) and op not in _FREE else op
    return "FusedBatchNormV3" if name != op and name.startswith("BatchNorm") else name


def _flops(
    op: str, attrs: Mapping[str, Any], inputs: Sequence[FullShape], outputs: Sequence[FullShape]
) -> int:
    if op in ops.REDUCTIONS:
        return _count(inputs[0])
    if op in ops.TRANSPOSED_CONVOLUTIONS:
        return _count(inputs[2]) * _per_pixel(op, inputs[1])
    if op == "Einsum":
        return _einsum(attrs["equation"], list(map(_known, inputs)), _count(outputs[0]))
    if op in ops.RECURRENT_CELLS:
        x, *weights = {"LSTMBlockCell": (0, 3), "GRUBlockCell": (0, 2, 3)}.get(op, (1, 4))
        return 2 * _count(_known(inputs[x])[:-1]) * sum(_count(inputs[w]) for w in weights)
    if op in ops.CONVOLUTIONS:
        each = _per_pixel(op, inputs[1])
    elif op in ops.MATRIX_PRODUCTS:
        is_transposed = attrs.get("transpose_b") or attrs.get("adj_y")
        each = 2 * _known(inputs[1])[-1 if is_transposed else -2]
    elif op in ops.POOLS:
        each = math.prod(attrs["ksize"])
    else:
        each = len(inputs) - 1 if op == "AddN" else _PER_OUTPUT.get(op, 0)
    each += len(attrs.get("fused_ops", ()))
    return each and each * _count(outputs[0])


def _per_pixel(op: str, filter_sizes: FullShape) -> int:
    """The work for one element of a convolution's output."""
    sizes = _known(filter_sizes)
    return 2 * math.prod(sizes[:2] if op.startswith("Depthwise") else sizes[:-1])


def _einsum(equation: str | bytes, operands: list[Sequence[int]], elements: int) -> int:
    """Two for each output element and each step along the axes that are summed away."""
    text = equation.decode() if isinstance(equation, bytes) else equation
    left, _, result = text.partition("->")
    summed: dict[str, int] = {}
    for labels, shape in zip(left.split(","), operands, strict=False):
        head, _, tail = labels.partition("...")
        pairs = [*zip(head, shape, strict=False), *zip(tail[::-1], shape[::-1], strict=False)]
        summed |= {label: size for label, size in pairs if label not in result}
    return 2 * elements * math.prod(summed.values())


def _known(sizes: FullShape) -> Sequence[int]:
    if sizes is None:
        raise _UnsizedError
    return sizes


def _count(sizes: FullShape) -> int:
    return math.prod(_known(sizes))


def _sum(a: int | None, b: int | None) -> int | None:
    return None if a is None or b is None else a + b
