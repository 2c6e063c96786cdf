"""Recognizing an embedding lookup: rows of a constant table, which one consumer takes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tfgraft_api import Tensor, Value, analysis, ops
from tfgraft_passes.constants import is_scalar
from tfgraft_passes.dtypes import is_common
from tfgraft_passes.layers.layer import is_shared

_MOST_ID_AXES = 3
"""Beside the batch. Merging may add one, and `SelectV2` is sure to broadcast only five."""


@dataclass(frozen=True)
class Lookup:
    ids: Value
    source: Value
    table: Tensor
    wraps: bool
    """Whether a negative id counts from the end, as in Keras 3."""
    op_count: int
    id_sizes: tuple[int, ...]
    sizes: tuple[int, ...]
    """The shapes of the ids and of the result, without the batch."""

    @classmethod
    def of(cls, result: Value) -> Lookup | None:
        gather = result.inputs[0] if result.op in ops.RESHAPES else result
        if gather.op not in ops.GATHERS or gather.attrs.get("batch_dims"):
            return None
        if analysis.is_marked_for_a_compiler(gather.node) or not is_common(gather.dtype):
            return None
        source, ids, *axis = gather.inputs
        if (table := source.constant) is None or not table.size or not table.shape:
            return None
        if is_shared(result, gather, source) or len(result.uses) != 1 or not _is_wide(ids):
            return None
        devices = {node.device for node in (gather.node, result.node, *result.consumers)}
        if len(devices) > 1 or not all(is_scalar(value.constant, 0) for value in axis):
            return None
        unwrapped = _before_wrapping(ids, _rows(table))
        id_sizes, sizes = _sizes_after_batch(unwrapped or ids), _sizes_after_batch(result)
        if id_sizes is None or sizes is None or len(id_sizes) > _MOST_ID_AXES:
            return None
        if math.prod(sizes) != math.prod(id_sizes) * table.size // _rows(table):
            return None
        op_count = 1 + (result is not gather) + 2 * (unwrapped is not None)
        return cls(
            unwrapped or ids, source, table, unwrapped is not None, op_count, id_sizes, sizes
        )

    @property
    def rows(self) -> int:
        return _rows(self.table)


def _before_wrapping(ids: Value, rows: int) -> Value | None:
    """The `i` of `where(i < 0, i + rows, i)`."""
    if ids.op not in ("Select", "SelectV2"):
        return None
    is_negative, wrapped, plain = ids.inputs
    if is_negative.op != "Less" or wrapped.op not in ops.ADDS:
        return None
    for step, number in ((is_negative, 0), (wrapped, rows)):
        if step.inputs[0] is not plain or not is_scalar(step.inputs[1].constant, number):
            return None
    return plain


def _is_wide(ids: Value) -> bool:
    """Whether the ids' type can number the rows of a merged table."""
    return ids.dtype is not None and ids.dtype.name in ("int32", "int64")


def _sizes_after_batch(value: Value) -> tuple[int, ...] | None:
    shape = value.shape
    sizes = tuple(size for size in (shape or ())[1:] if isinstance(size, int) and size)
    return sizes if shape and len(sizes) == len(shape) - 1 else None


def _rows(table: Tensor) -> int:
    return math.prod(size for size in table.shape[:1] if isinstance(size, int))
