"""Rows that are equal in the user's samples, and the run-time test that they are in a request."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import reduce
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from networkx.utils import UnionFind

from tfgraft_api import (
    Array,
    Dim,
    Expr,
    Graph,
    GrapplerItem,
    Library,
    Node,
    Shape,
    StatusError,
    Value,
    analysis,
    calls,
    op,
    ops,
)
from tfgraft_passes.shortcuts.repetition import (
    Columns,
    Repeated,
    count_or_all,
    first_rows,
    picked,
    size_of,
)

_COSTLY = ops.PRODUCTS.union(
    ops.CALLS, ops.V1_CONTROL_FLOW, ("OneHot", "Tile", "BroadcastTo", "Transpose")
)
_BITS = {"float16": "int16", "bfloat16": "int16", "float32": "int32", "float64": "int64"}
_COMPARABLE = {*_BITS, "bool", "string", "uint8", "int8", "int16", "int32", "int64"}
_asked: WeakKeyDictionary[Graph, set[str]] = WeakKeyDictionary()
"""Observing starts a sandbox, so a later round does not ask about the same values again."""
_Answers: TypeAlias = dict[Hashable, tuple[float, list[Array | None]]]
"""By the types and shapes of a graph's entrances: the rows, and the flags of each entrance."""
_answers: WeakKeyDictionary[Library, _Answers] = WeakKeyDictionary()
_told: WeakKeyDictionary[Graph, set[Hashable]] = WeakKeyDictionary()
"""The single rows behind a test have the kind of the many ahead of it, and need no other."""


class Seen(NamedTuple):
    rows: float
    """In an average request."""
    repeat: dict[Value, Array]
    """For each value a flag for each position along its second axis, or one for all."""


def in_samples(graph: Graph, item: GrapplerItem) -> Seen | None:
    """What most requests of several rows repeat.

    The samples run one of a Keras model's traces. The others get the same answer, since weights
    that only some of them split would be stored twice.
    """
    if not _may_repeat(graph):
        return None
    if (answers := _answers.get(graph.library)) is None:
        answers = _answers[graph.library] = {}
        for other in filter(_may_repeat, graph.library.graphs):
            _ask(_entrances(other), item.for_graph(other), answers)
    values = _entrances(graph)
    _ask(values, item, answers)
    kind, told = _kind_of(values), _told.setdefault(graph, set())
    if (answer := answers.get(kind)) is None or kind in told:
        return None
    told.add(kind)
    pairs = zip(values, answer[1], strict=True)
    return Seen(answer[0], {value: flags for value, flags in pairs if flags is not None})


def _ask(values: list[Value], item: GrapplerItem, answers: _Answers) -> None:
    if (names := {value.name for value in values}) != _asked.get(item.graph):
        _asked[item.graph] = names
        if seen := _observed(values, item):
            answers[_kind_of(values)] = seen.rows, list(map(seen.repeat.get, values))


def _may_repeat(graph: Graph) -> bool:
    return any(map(graph.count, ops.PRODUCTS)) and _runs_once(graph)


def _kind_of(values: list[Value]) -> Hashable:
    return tuple((value.dtype, *(value.likely_shape or Shape()).as_list()) for value in values)


def _observed(values: list[Value], item: GrapplerItem) -> Seen | None:
    requests = 0
    rows, totals = Counter[int](), dict[Value, Array]()
    with suppress(StatusError):  # The samples only choose, so the model does without.
        for arrays in item.observe(values) if values else ():
            most = Counter(len(each) for each in arrays if each.ndim and len(each) > 1)
            if not most:
                continue
            ((count, _),) = most.most_common(1)
            requests, rows[count] = requests + 1, rows[count] + 1
            for value, array in zip(values, arrays, strict=True):
                if array.shape[:1] == (count,) and array.size:
                    totals[value] = totals.get(value, 0) + _equal_columns(value, array)
    repeat = {value: total > requests / 2 for value, total in totals.items()}
    found = {value: flags for value, flags in repeat.items() if flags.any()}
    return Seen(float(np.mean(list(rows.elements()))), found) if found else None


def _runs_once(graph: Graph) -> bool:
    callers = graph.library.callers().get(graph.function.name, ()) if graph.function else ()
    return all(map(calls.called_function, callers))


def _entrances(graph: Graph) -> list[Value]:
    """Where the request's own small tensors meet the real work: parsed, hashed and joined."""
    inputs = graph.function.arguments if graph.function else graph.find(*ops.INPUTS)
    work = analysis.descendants(filter(_is_costly, graph.nodes))
    # The gradient by such an input would be that of all the rows together, and in the first.
    differentiable = analysis.descendants(n for n in inputs if n.output.dtype.is_floating)
    return [
        value
        for node in analysis.descendants(inputs)
        for value in (() if node in work else node.outputs)
        if any(user in work for user in value.consumers)
        and value.dtype is not None
        and value.dtype.name in _COMPARABLE
        and not (value.dtype.is_floating and node in differentiable)
        and (value.likely_shape or [1])[0] != 1
        and analysis.sizes_in(value) is None
    ]


def _is_costly(node: Node) -> bool:
    if node.op == "Reshape":
        before, after = (v.likely_shape or () for v in (node.inputs[0], node.output))
        return before[:1] != after[:1]
    if node.op in ops.LOOKUPS:
        return bool(node.output.dtype.is_floating)
    return node.op in _COSTLY


def _equal_columns(value: Value, array: Array) -> Array:
    equal, shape = array == array[:1], value.likely_shape or ()
    if array.ndim > 1 and shape[1:2] == array.shape[1:2]:
        return np.asarray(equal.all(axis=(0, *range(2, array.ndim))), np.int64)
    return np.asarray(equal.all(), np.int64).reshape(1)


def tested(
    repeat: Mapping[Value, Array], equal_sizes: UnionFind[Dim | None]
) -> tuple[Expr, dict[Value, Repeated]]:
    """The number of copies, and what is copied: the first row, or else all of them, once.

    So a request whose rows differ goes through the same nodes, and no weight is needed twice.
    """
    chosen = {x: x if flags.all() else picked(x, 1, flags) for x, flags in repeat.items()}
    rows = {x: equal_sizes[(x.shape or [None])[0]] for x in repeat}
    alike: dict[Hashable, list[Value]] = {}
    for x in repeat:
        alike.setdefault((rows[x], x.dtype, x.rank if x.rank in (1, 2) else x), []).append(x)
    tests = [_have_equal_rows(some[0], [chosen[x] for x in some]) for some in alike.values()]
    count, *others = (size_of(x, 0) for x in {size: x for x, size in rows.items()}.values())
    is_repeated = reduce(op.LogicalAnd, [*tests, *(op.Equal(each, count) for each in others)])
    end, found = count_or_all(is_repeated, 1, 0), {}
    for x, flags in repeat.items():
        columns = None if flags.all() else Columns(1, flags, picked(x, 1, ~flags), True)
        found[x] = Repeated.of(x, first_rows(chosen[x], 0, end), 0, columns)
    return op.SelectV2(is_repeated, count, 1), found


def _have_equal_rows(like: Value, parts: list[Value | Expr]) -> Expr:
    x, rank = parts[0], like.rank or 0
    if len(parts) > 1:
        x, rank = op.Pack(parts, axis=1) if rank == 1 else op.ConcatV2(parts, 1), 2
    if like.dtype.name in _BITS:  # NaN equals itself, and 0.0 differs from -0.0.
        x = op.Bitcast(x, type=_BITS[like.dtype.name])
    return op.All(op.Equal(x, first_rows(x, 0, [1])), list(range(rank)))
