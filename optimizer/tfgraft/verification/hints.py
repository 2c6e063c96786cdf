"""What the ops that use an input say about the values that suit it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfgraft.execution.graph_index import TensorName
from tfgraft.model.shapes import Dims
from tfgraft.verification.encoded import Encoder, encoder_for
from tfgraft.verification.keys import KeyUses, key_uses
from tfgraft.verification.tracing import Traced, Use, VariableReader, uses_of
from tfgraft_api import Graph, analysis, ops

_DIVISIONS = ("RealDiv", "Div", "FloorDiv", "FloorMod", "DivNoNan")
_THRESHOLDS = {
    **dict.fromkeys(("Greater", "GreaterEqual"), 1),
    **dict.fromkeys(("NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5"), 4),
}
_ORDERINGS = ("Less", "LessEqual", "Greater", "GreaterEqual")
_DECODE_ANY_SHAPE = ("DecodeRaw", "DecodeCSV", "DecodeBase64")
_UNKNOWN_LIMIT = 2


@dataclass
class Hints:
    shape: Dims = None
    index_limit: int | None = None
    encoder: Encoder | None = None
    centre: NDArray[Any] | None = None
    """What is subtracted from it, as in a normalization."""
    spread: NDArray[Any] | None = None
    divisor: NDArray[Any] | None = None
    is_denominator: bool = False
    is_threshold: bool = False
    """Something must exceed it."""
    is_mask: bool = False
    """It is subtracted from 1, as the ones and zeros that mark padding are."""
    is_length: bool = False
    """It is an integer that is compared with what is no constant, as with a range of positions."""
    paddings: list[float] = field(default_factory=list)
    """The numbers that it is compared with, as ids and time steps are to tell padding."""
    keys: KeyUses = field(default_factory=KeyUses)

    @property
    def is_tested(self) -> bool:
        return bool(self.paddings)


def hints_for(body: Graph, tensor: TensorName, read_variable: VariableReader) -> Hints:
    outputs = body[tensor.node].outputs if tensor.node in body else ()
    if tensor.port >= len(outputs):
        return Hints()
    start = Traced(outputs[tensor.port])
    hints = Hints(keys=key_uses(start, read_variable))
    for use in uses_of(start):
        if use.same_shape and hints.shape is None:
            hints.shape = _shape_wanted(use)
        if not use.same_values:
            continue
        hints.encoder = hints.encoder or encoder_for(use, read_variable)
        if (limit := _index_limit(use, read_variable)) is not None:
            hints.index_limit = min(limit, hints.index_limit or limit)
        if (use.node.op, use.index) == ("Sub", 1) and not hints.is_mask:
            minuend = use.operand(0, read_variable)
            hints.is_mask = minuend is not None and minuend.ravel().tolist() == [1]
        if use.node.op in _ORDERINGS and start.value.dtype in (tf.int32, tf.int64):
            other = use.operand(1 - use.index, read_variable)
            hints.is_length |= other is None or other.size > 1
        hints.paddings += _tested_for(use, read_variable)
        hints.is_denominator |= use.node.op in _DIVISIONS and use.index == 1
        hints.is_threshold |= _THRESHOLDS.get(use.node.op) == use.index
        if use.node.op in _DIVISIONS and use.index == 0 and hints.divisor is None:
            hints.divisor = use.operand(1, read_variable)
        if use.node.op in ("Sub", "Add", "AddV2", "BiasAdd") and hints.centre is None:
            hints.centre, hints.spread = _normalization(use, read_variable)
        if use.node.op.startswith("FusedBatchNorm") and use.index == 0 and hints.centre is None:
            hints.centre, variance = use.operand(3, read_variable), use.operand(4, read_variable)
            hints.spread = None if variance is None else np.sqrt(np.abs(variance))
    return hints


def _tested_for(use: Use, read_variable: VariableReader) -> list[float]:
    """The empty string counts as 0."""
    if use.node.op == "Cast":
        return [0] if use.node.attrs["DstT"] is tf.bool else []
    dtype = use.node.inputs[0].dtype
    is_above = (use.node.op, use.index) == ("Greater", 0) and dtype in (tf.int32, tf.int64)
    if use.node.op not in ("Equal", "NotEqual") and not is_above:
        return []
    other = use.operand(1 - use.index, read_variable)
    if other is None or other.size != 1:
        return []
    return [other.item() or 0] if other.dtype.kind in "fiu" or not other.item() else []


def _shape_wanted(use: Use) -> Dims:
    op = use.node.op
    if (op, use.index) in (("Switch", 1), ("If", 0), ("StatelessIf", 0)):
        return ()
    if op == "ParseExample" and use.index == 0:
        return (None,)
    if op.startswith(("Decode", "ParseSingle")) and op not in _DECODE_ANY_SHAPE:
        return ()
    if use.index != 0 or op not in ("MatMul", *ops.CONVOLUTIONS):
        return None
    weights = use.operand_shape(1)
    if op == "MatMul":
        is_transposed = use.node.attrs["transpose_b"]
        inner = weights[int(is_transposed)] if weights and len(weights) == 2 else None
        return (inner, None) if use.node.attrs["transpose_a"] else (None, inner)
    channels = weights[-2] if weights and len(weights) > 2 else None
    space = (None,) * (3 if op == "Conv3D" else 2)
    channels_first = analysis.is_channels_first(use.node)
    return (None, channels, *space) if channels_first else (None, *space, channels)


def _index_limit(use: Use, read_variable: VariableReader) -> int | None:
    if use.node.op in ops.LOOKUPS and use.index == 1:
        axis = use.operand(2, read_variable) if use.node.op == "GatherV2" else None
        position = int(axis.flat[0]) if axis is not None and axis.size else 0
        shape = use.operand_shape(0) or ()
        return (shape[position] if -len(shape) <= position < len(shape) else None) or _UNKNOWN_LIMIT
    if use.node.op == "OneHot" and use.index == 0:
        depth = use.operand(1, read_variable)
        return max(int(depth.flat[0]), 1) if depth is not None and depth.size else _UNKNOWN_LIMIT
    if use.node.op == "SparseSoftmaxCrossEntropyWithLogits" and use.index == 1:
        return _UNKNOWN_LIMIT
    return None


def _normalization(
    use: Use, read_variable: VariableReader
) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
    """The mean and the deviation in (x - mean) / deviation, however that is spelled."""
    shift = use.operand(1 - use.index, read_variable)
    if shift is None or shift.dtype.kind != "f":
        return None, None
    centre = shift if use.node.op == "Sub" else -shift
    for scaling in uses_of(use.result()):
        if scaling.same_values and scaling.node.op in ("Mul", "RealDiv", "Div"):
            factor = scaling.operand(1 - scaling.index, read_variable)
            if factor is not None and factor.all():
                return centre, 1 / factor if scaling.node.op == "Mul" else factor
    return centre, None
