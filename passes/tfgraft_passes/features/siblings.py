"""Where many features are treated alike and then joined, join them first and treat them once.

Dense features stand side by side, in a matrix. The values of sparse ones go end to end.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from itertools import groupby
from typing import TypeAlias

import numpy as np

from tfgraft_api import (
    Array,
    Decline,
    Expr,
    Graph,
    GrapplerItem,
    Node,
    Replacement,
    Transaction,
    Value,
    again,
    bottom_up,
    op,
    ops,
    reachable,
)
from tfgraft_passes.dtypes import is_common
from tfgraft_passes.features.bags import merge_bags, merge_sums, merge_terms, owners
from tfgraft_passes.features.ids import share_vocabulary
from tfgraft_passes.features.layouts import sizes_of
from tfgraft_passes.features.sweep import Facts, sweep
from tfgraft_passes.shortcuts.worth import pays

_Siblings: TypeAlias = tuple[Value, ...]
"""For each feature, its value at the same step."""

_MERGEABLE = ops.CORRECTLY_ROUNDED.union(
    ops.HASH_BUCKETS,
    ops.SELECTS,
    ("AsString", "Bucketize", "FloorDiv", "FloorMod", "IsNan", "StringLower", "StringStrip"),
    ("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"),
    ("LogicalAnd", "LogicalNot", "LogicalOr"),
)
_WIDEST = 8
"""Of a dense feature. On wider ones the time goes to the elements, and not to starting the ops."""
_LEAST_SAVED = 5
"""In ops."""
_OPS_FOR_OWNERS = 5


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    steps = (
        (["LookupTableFindV2"], share_vocabulary),
        (["AddN"], merge_terms),
        (["AddN"], merge_sums),
        (["AddN", "ConcatV2", "Pack"], merge_bags),
        (["ConcatV2", "Pack"], _merge_siblings),
    )
    sweep(item, steps)


def _merge_siblings(node: Node, edit: Transaction, facts: Facts) -> None:
    parts = list(node.inputs[: node.attrs["N"]])
    if not pays(len(parts), 3) or sum(part.op in _MERGEABLE | ops.RESHAPES for part in parts) < 2:
        raise Decline("too few of its operands are computed element by element")
    axis = _joined_axis(node)
    alike: dict[Hashable, list[int]] = {}
    for kind, run in groupby(range(len(parts)), lambda at: _kind(parts[at], axis)):
        places = [at for at in run if len(parts[at].uses) == 1]
        if kind and places:  # End to end, what is merged cannot be split again cheaply.
            alike.setdefault(kind if axis else places[0], []).extend(places)
    others, placed, absorbed = dict(enumerate(parts)), dict[int, Expr](), []
    for places in alike.values():
        runs, merger = _runs(places), _Merger(tuple(parts[at] for at in places), node, axis)
        saved = merger.saved_ops() - (len(runs) > 1) * (1 + len(runs) / 4)
        if (axis or len(runs) == 1) and saved > 1 and pays(saved, _LEAST_SAVED):
            pieces = _split(merger.joined(), [[others.pop(at) for at in run] for run in runs])
            placed.update(zip((run[0] for run in runs), pieces, strict=True))
            absorbed += merger.nodes
    if not placed:
        raise Decline("merging the ops before it would save too few")
    joined = {**placed, **(_stacked(others) if node.op == "Pack" else others)}
    ordered = [joined[at] for at in sorted(joined)]
    edit.replace(node, op.ConcatV2(ordered, axis) if ordered[1:] else ordered[0], absorbed=absorbed)


def _runs(places: Iterable[int]) -> list[list[int]]:
    """Of neighbours."""
    return [[at for _, at in run] for _, run in groupby(enumerate(places), lambda p: p[1] - p[0])]


def _joined_axis(node: Node) -> int:
    """1 for side by side, and 0 for end to end."""
    axis = (node.attrs["axis"],) if node.op == "Pack" else sizes_of(node.inputs[-1])
    rank = node.output.rank
    if rank == 2 and axis in ((1,), (-1,)):
        return 1
    is_of_sizes = node.output.shape is not None and node.output.shape.static is not None
    if rank == 1 and node.op == "ConcatV2" and not is_of_sizes:
        return 0
    raise Decline("it does not join features")


def _split(joined: Expr, runs: list[list[Value]]) -> tuple[Expr, ...]:
    if len(runs) == 1:
        return (joined,)
    widths = [sum(map(_width, run)) for run in runs]
    return op.SplitV(joined, widths, 1, num_split=len(runs)).outputs(len(runs))


def _stacked(vectors: dict[int, Value]) -> dict[int, Expr]:
    """A matrix for each run of neighbours, by the place of its first."""
    runs = {run[0]: [vectors[at] for at in run] for run in _runs(vectors)}
    return {
        at: op.Pack(parts, axis=1) if parts[1:] else op.ExpandDims(parts[0], 1)
        for at, parts in runs.items()
    }


def _width(value: Value) -> int:
    """0 for what is no narrow feature."""
    shape = value.shape or ()
    width = {1: 1, 2: shape[-1]}.get(len(shape)) if shape else None
    return width if isinstance(width, int) and width <= _WIDEST else 0


def _kind(value: Value, axis: int) -> Hashable:
    """Equal for values that one op can compute together, and None if there is no such op."""
    is_reshape = bool(axis) and value.op in ops.RESHAPES
    if not (is_reshape or value.op in _MERGEABLE) or not _width(value) or not value.shape:
        return None
    if not all(is_common(each.dtype) for each in (value, *value.inputs)):
        return None
    if is_reshape:
        source = value.inputs[0]
        is_same = source.shape and (source.shape[0], _width(source)) == (
            value.shape[0],
            _width(value),
        )
        return ("reshape", source.rank) if is_same else None
    computed = [each for each in value.inputs if each.constant is None]
    sizes = {each.constant.size for each in value.inputs if each.constant}
    rows = {each.constant.shape[0] for each in value.inputs if each.constant and each.rank == 2}
    if not computed or any(each.shape != value.shape for each in computed):
        return None
    if sizes - {1, _width(value)} or rows - {1} or (sizes and value.op == "Select"):
        return None
    attrs = value.attrs.updated({"num_buckets": 1}) if value.op in ops.HASH_BUCKETS else value.attrs
    return value.op, attrs.key, value.rank, tuple(each in computed for each in value.inputs)


class _Merger:
    """Goes up from some operands of a join, for as long as their ops are alike and theirs alone."""

    def __init__(self, top: _Siblings, join: Node, axis: int) -> None:
        self._top, self._axis = top, axis
        self._merged = dict.fromkeys(filter(self._are_alike, reachable([top], self._above)))
        while True:
            inside = {join, *self.nodes}
            own = [each for each in self._merged if _are_only_for(each, inside)]
            if len(own) == len(self._merged):
                break
            self._merged = dict.fromkeys(own)
        self._steps = list(reachable([top], self._merged_above))
        self._leaves = [each for each in self._steps if each not in self._merged]
        self._built: dict[_Siblings, Expr] = {}
        self._owner: Expr | None = None

    @property
    def nodes(self) -> list[Node]:
        return [value.node for each in self._merged for value in each]

    def saved_ops(self) -> float:
        """A join costs more for each operand, and an input whose shape is read gets a guard."""
        merged = [each for each in self._steps if each in self._merged]
        saved = sum(len(each) - (each[0].op not in ops.RESHAPES) for each in merged)
        joins = sum(1 + len(each) / 4 for each in self._leaves[1:]) + 1
        guards = sum(value.op in ops.INPUTS for each in self._leaves for value in each)
        hashes = sum(len(set(_buckets(each))) > 1 for each in merged)
        varied = hashes + sum(not _are_equal(each) for step in merged for each in _constants(step))
        spreading = varied + _OPS_FOR_OWNERS if varied and not self._axis else 0
        return saved - joins - guards - hashes - spreading

    def joined(self) -> Expr:
        return bottom_up(self._top, self._merged_above, self._build, self._built)

    def _are_alike(self, siblings: _Siblings) -> bool:
        kinds = {_kind(each, self._axis) for each in siblings}
        is_one_kind = len(kinds) == 1 and None not in kinds and len({*siblings}) == len(siblings)
        return is_one_kind and math.lcm(*_buckets(siblings)) < 2**63

    def _above(self, siblings: _Siblings) -> list[_Siblings]:
        return _computed(siblings) if self._are_alike(siblings) else []

    def _merged_above(self, siblings: _Siblings) -> list[_Siblings]:
        return _computed(siblings) if siblings in self._merged else []

    def _build(self, siblings: _Siblings) -> Expr:
        first = siblings[0]
        if siblings not in self._merged:
            is_packed = self._axis and first.rank == 1
            return (
                op.Pack(list(siblings), axis=1)
                if is_packed
                else op.ConcatV2(list(siblings), self._axis)
            )
        if first.op in ops.RESHAPES:
            return self._built[_computed(siblings)[0]]
        operands = [
            self._built.get(each) or self._spread([value.array for value in each], siblings)
            for each in _operands(siblings)
        ]
        if len(set(buckets := _buckets(siblings))) > 1:
            # A remainder by a common multiple has the same remainder by each of them.
            hashed = again(first.node, *operands, num_buckets=math.lcm(*buckets))
            return op.FloorMod(
                hashed, self._spread([np.array(n, np.int64) for n in buckets], siblings)
            )
        return again(first.node, *operands)

    def _spread(self, constants: list[Array], siblings: _Siblings) -> Replacement:
        """An operand that gives each feature's elements their own constant."""
        flat = [each.reshape(-1) for each in constants]
        if _is_one_number(flat):
            return flat[0].reshape(())
        if self._axis:
            pairs = zip(flat, siblings, strict=True)
            return np.concatenate([np.broadcast_to(each, _width(value)) for each, value in pairs])
        if self._owner is None:
            shapes = op.ShapeN(list(self._leaves[0]), out_type="int64").outputs(len(siblings))
            self._owner = owners(op.ConcatV2(list(shapes), 0), len(siblings))
        return op.GatherV2(np.concatenate(flat), self._owner, 0)


def _operands(siblings: _Siblings) -> list[_Siblings]:
    count = 1 if siblings[0].op in ops.RESHAPES else None
    return list(zip(*(each.inputs[:count] for each in siblings), strict=True))


def _computed(siblings: _Siblings) -> list[_Siblings]:
    is_reshape = siblings[0].op in ops.RESHAPES
    return [each for each in _operands(siblings) if is_reshape or each[0].constant is None]


def _constants(siblings: _Siblings) -> list[_Siblings]:
    return [each for each in _operands(siblings) if each not in _computed(siblings)]


def _are_equal(constants: _Siblings) -> bool:
    return _is_one_number([each.array for each in constants])


def _is_one_number(arrays: list[Array]) -> bool:
    """By its text, which tells -0.0 from 0.0."""
    return all(each.size == 1 for each in arrays) and len({repr(a.item()) for a in arrays}) == 1


def _buckets(siblings: _Siblings) -> list[int]:
    return [each.attrs["num_buckets"] for each in siblings if each.op in ops.HASH_BUCKETS]


def _are_only_for(siblings: _Siblings, nodes: set[Node]) -> bool:
    return all(not v.node.is_preserved and nodes.issuperset(v.node.consumers) for v in siblings)
