"""What is sure of a sparse tensor's indices, from the ops that made them."""

from __future__ import annotations

from dataclasses import dataclass

from tfgraft_api import Dim, Expr, Replacement, Shape, Value, analysis, op, ops
from tfgraft_passes.constants import is_scalar
from tfgraft_passes.features.sweep import Facts

PARSERS = ("ParseExample", "ParseExampleV2")
ID_TYPES = ("int32", "int64")
_MAKERS = ("SparseCross", "SparseCrossHashed", "SparseCrossV2", "StringSplit", "StringSplitV2")


@dataclass(frozen=True)
class Layout:
    """The indices are in order, none comes twice, and all are inside the sizes."""

    sizes: tuple[Dim, ...]
    count: Dim
    is_full: bool = False
    """Whether every place has an entry."""

    @classmethod
    def of(cls, indices: Value, facts: Facts) -> Layout | None:
        """None for indices that a caller feeds, which may be in any order."""
        steps = []
        while (indices.op == "SparseReshape" and indices.port == 0) or filter_of(indices):
            steps.append(indices)
            indices = indices.inputs[0]
        layout = _made(indices, facts)
        for step in reversed(steps):
            layout = layout and layout._after(step)
        return layout

    def _after(self, step: Value) -> Layout | None:
        if step.op != "SparseReshape":
            return Layout(self.sizes, step.shape[0]) if step.shape else None
        sizes = sizes_of(step.node.outputs[1])
        fits = sizes_of(step.inputs[1]) == self.sizes
        return Layout(sizes, self.count, self.is_full) if sizes and fits else None


def sizes_of(shape: Value) -> tuple[Dim, ...] | None:
    sizes = analysis.sizes_in(shape)
    return None if sizes is None or None in list(sizes.flat) else tuple(sizes.flat)


def is_row_lookup(value: Value) -> bool:
    if value.op not in ops.GATHERS or value.attrs.get("batch_dims"):
        return False
    return all(is_scalar(axis.constant, 0) for axis in value.inputs[2:])


def filter_of(value: Value) -> Value | None:
    """The vector of flags, if the value is those rows of its first operand that they choose."""
    places = value.inputs[1] if is_row_lookup(value) else None
    if places is None or (found := places.behind(*ops.RESHAPES)).op != "Where":
        return None
    return found.inputs[0] if places.rank == found.inputs[0].rank == 1 else None


def is_true(flags: Value, facts: Facts) -> bool:
    return flags.dtype.is_bool and facts.ranges.of(flags).is_within(1, 1)


def indices_behind(rows: Value) -> Value | None:
    """The `indices` of `indices[:, 0]`."""
    if rows.op == "Cast" and rows.dtype.name in ID_TYPES:
        rows = rows.inputs[0]
    if rows.op != "StridedSlice" or rows.attrs["new_axis_mask"] or rows.inputs[0].rank != 2:
        return None
    begin, strides = (analysis.known_sizes(rows.inputs[at]) for at in (1, 3))
    if begin is None or strides is None or strides.tolist() != [1, 1] or begin[1] != 0:
        return None
    masks = tuple(rows.attrs[f"{name}_mask"] for name in ("ellipsis", "begin", "end"))
    is_column = rows.attrs["shrink_axis_mask"] == 2 and masks in ((0, 1, 1), (1, 0, 0))
    return rows.inputs[0] if is_column else None


def rows_of(indices: Value | Expr) -> Expr:
    masks = {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2}
    return op.StridedSlice(indices, [0, 0], [0, 1], [1, 1], **masks)


def row_count(indices: Value, shape: Value, facts: Facts) -> Replacement:
    """As an int32, and if possible from the batch, so that all features share it."""
    sizes = sizes_of(shape)
    if spelling := sizes and facts.sizes.scalar(sizes[0], indices):
        return spelling.expression
    return op.Cast(op.StridedSlice(shape, [0], [1], [1], shrink_axis_mask=1), DstT="int32")


def _made(indices: Value, facts: Facts) -> Layout | None:
    if indices.op == "Where":
        flags, shape = indices.inputs[0], indices.inputs[0].shape
        if not shape or not indices.shape:
            return None
        is_full = is_true(flags, facts)
        return Layout(tuple(shape), shape.product if is_full else indices.shape[0], is_full)
    if indices.op == "Transpose":
        return _one_in_each_row(indices, facts)
    features = len(indices.attrs["sparse_types"]) if indices.op in PARSERS else 1
    if indices.op not in (*PARSERS, *_MAKERS) or indices.port >= features:
        return None
    values, dense_shape = indices.node.outputs[indices.port + features :: features][:2]
    sizes = sizes_of(dense_shape)
    return Layout(sizes, values.shape[0]) if sizes and values.shape else None


def _one_in_each_row(indices: Value, facts: Facts) -> Layout | None:
    """`transpose([range(n), zeros])`, as a bucketized number gets."""
    both, order = indices.inputs[0], analysis.known_sizes(indices.inputs[1])
    both = both.inputs[0] if both.op == "Cast" and both.dtype == "int64" else both
    if order is None or order.tolist() != [1, 0] or both.op != "Pack" or both.attrs["axis"]:
        return None
    rows, *columns = both.inputs
    if rows.op != "Range" or not all(facts.ranges.of(each).is_within(0, 0) for each in columns):
        return None
    start, _, step = (operand.constant for operand in rows.inputs)
    if not rows.dtype.is_integer or not is_scalar(start, 0) or not is_scalar(step, 1):
        return None
    shape = rows.shape and Shape([rows.shape[0], *[1] * len(columns)])
    return Layout(tuple(shape), shape[0], is_full=True) if shape else None
