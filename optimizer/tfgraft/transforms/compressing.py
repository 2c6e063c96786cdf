"""Store large weights in fewer bits. Writing sees to it that they are widened only once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow as tf

from tfgraft.model.model import Format, Model
from tfgraft.runtime.inference import INFERENCE
from tfgraft.transforms.transform import Transform
from tfgraft.transforms.widening import Compressed, spell_out
from tfgraft_api import Array, Graph, Lossy, Node, analysis, ops
from tfgraft_api.analysis.flow import final_uses
from tfgraft_api.rules.expression import EMBEDDED

_ACCURACY = {"float16": Lossy(0.01, "rms"), "int8": Lossy(0.1, "rms")}
"""Relative RMS errors: about 20 times that of one weight, 2**-11 or 2**-8 of the largest."""
_MIN_ELEMENTS = 1024
_MIN_PER_CHANNEL = 8
"""With fewer, the scales would take most of what int8 saves."""
_FLOAT16_ERROR = 2**-10
_EXACT_USES = {
    *("Cast", "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "LowerBound"),
    *("UpperBound", "Assign", "AssignVariableOp", "InitializeTableV2", "LookupTableImportV2"),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Compression(Transform):
    dtype: str
    in_float: frozenset[str]
    """The weights to leave alone, named as in `Model.compressed_weights`."""


def compression(dtype: str, in_float: frozenset[str] = frozenset()) -> Compression:
    apply = partial(_compress_all, dtype, in_float)
    return Compression("compressing", apply, _ACCURACY[dtype], dtype=dtype, in_float=in_float)


def compression_accuracy(dtype: str) -> Lossy:
    return _ACCURACY[dtype]


def _compress_all(dtype: str, in_float: frozenset[str], model: Model) -> None:
    graphs = model.graphs
    copies: dict[Hashable, list[Node]] = defaultdict(list)
    for graph in graphs:
        graph.library.inference = INFERENCE  # For axis maps, even if no plugin has run.
        for key, node in _large(graph):
            copies[key].append(node)
    chosen = [nodes for nodes in copies.values() if nodes[0].name not in in_float]
    outcomes = [_compress(nodes, dtype) for nodes in chosen]
    names = (nodes[0].name for nodes, kind in zip(chosen, outcomes, strict=True) if kind)
    model.compressed_weights = list(dict.fromkeys(names))
    if model.format is Format.SAVED_MODEL and graphs[0].library.compatibility.is_portable:
        for nodes in copies.values():
            _keep_from_the_saver([node for node in nodes if isinstance(node.tensor, Compressed)])
    counts = [
        f"{outcomes.count(kind)} as {kind}" for kind in ("int8", "float16") if kind in outcomes
    ]
    if None in outcomes:
        counts.append(f"{outcomes.count(None)} left alone, whose values need more precision")
    model.notes.append(
        f"Large weights: {', '.join(counts)}."
        if counts
        else f"--weights changed nothing: the model has no float32 constant of {_MIN_ELEMENTS:,} "
        "elements or more. Variables are stored as they are."
    )


def _large(graph: Graph) -> Iterator[tuple[Hashable, Node]]:
    # Loaders read some kept constants straight from the graph.
    kept = graph.interface.kept_names
    for node in graph.find("Const"):
        tensor = node.output.constant
        if tensor is None or tensor.dtype is not tf.float32 or node.name in kept:
            continue
        if tensor.stored_bytes >= _MIN_ELEMENTS * tensor.dtype.size:
            yield tensor.key, node


def _compress(copies: list[Node], kind: str) -> str | None:
    """Returns how the weight is stored now, or None if as before."""
    array = copies[0].output.array
    uses = [use for node in copies for use in final_uses(node.output)]
    if not np.isfinite(array).all() or any(user.op in _EXACT_USES for user, _ in uses):
        return None
    if kind == "int8" and (axes := _axes_within_a_channel(array, uses)) is not None:
        tensor = Compressed.in_int8(array, axes)
    elif (halves := _as_float16(array)) is not None:
        tensor = Compressed(halves)
    else:
        return None
    for node in copies:
        node.graph.redefine(node, "Const", (), {"value": tensor})
    return next(iter(tensor.parts))


def _keep_from_the_saver(copies: list[Node]) -> None:
    """Converters read the checkpoint themselves. Only a shared weight must go there."""
    if len(copies) == 1:
        copies[0].graph.annotate(copies[0], {EMBEDDED: True})
    else:
        spell_out(copies, to_be_folded=False)


def _as_float16(array: Array) -> Array | None:
    with np.errstate(over="ignore"):
        halves = array.astype(np.float16)
    error = np.abs(halves - array)
    overflows_or_vanishes = error.max() > _FLOAT16_ERROR * np.abs(array).max()
    loses_whole_numbers = error.any() and (array == np.rint(array)).all()
    return None if overflows_or_vanishes or loses_whole_numbers else halves


def _axes_within_a_channel(array: Array, uses: list[tuple[Node, int]]) -> tuple[int, ...] | None:
    """None for what is used element by element: anchors and offsets need more than 8 bits."""
    if array.ndim < 2 or any(user.op in ops.BROADCASTING for user, _ in uses):
        return None
    channels = _channels(*uses[0], array.ndim) if uses else {array.ndim - 1}
    axes = tuple(axis for axis in range(array.ndim) if axis not in channels)
    return axes if np.prod([array.shape[axis] for axis in axes]) >= _MIN_PER_CHANNEL else None


def _channels(user: Node, index: int, rank: int) -> set[int]:
    """The axis that a lookup picks from, or those that a product hands to its result last."""
    is_lookup = user.op in ops.LOOKUPS
    with analysis.unguarded(user.graph):
        found = analysis.axis_map(user) if is_lookup or user.op in ops.PRODUCTS else None
    if found is None or len(axes := found.operands[index] or ()) != rank:
        return {0 if is_lookup else rank - 1}
    places = {factor: at for at, axis in enumerate(found.results[0] or ()) for factor in axis}
    kept = {axis: places[f] for axis, factors in enumerate(axes) for f in factors if f in places}
    if is_lookup:
        return set(range(rank)).difference(kept)
    return {axis for axis, place in kept.items() if place == kept[max(kept)]} or {rank - 1}
