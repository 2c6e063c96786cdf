"""The axis maps of ops that are told which axes to work on. None if that is no constant."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

from tfgraft_api import ops
from tfgraft_api.graph.axes.axis_map import AxisMap, letters, mapped
from tfgraft_api.graph.axes.elements import known_sizes, sizes_in
from tfgraft_api.graph.size import Dim, Symbol, product, quotient

if TYPE_CHECKING:
    from tfgraft_api.graph.node import Node, Value

REDUCING = ops.REDUCTIONS | {"ArgMax", "ArgMin", "EuclideanNorm", "ReduceJoin"}
SCANNING = ("Cumprod", "Cumsum", "CumulativeLogsumexp", "ReverseV2")
AXIS_OPERAND = {
    **dict.fromkeys((*REDUCING, *SCANNING), 1),
    "Concat": 0,
    "ConcatV2": -1,
    "Split": 0,
    "SplitV": 2,
}
"""For each op, the operand that names the axes which it does not keep apart."""
PER_AXIS = {"MirrorPad": 0, "Pad": 0, "PadV2": 0, "Tile": 1}
"""Their second operand has an entry for each axis. This is the entry that leaves one alone."""


def along_axes(node: Node) -> AxisMap | None:
    index = AXIS_OPERAND[node.op] % len(node.inputs)
    data = 1 if index == 0 else 0
    names = _names(node.inputs[data])
    if names is None or (axes := _axes(node.inputs[index], len(names))) is None:
        return None
    chosen = "".join(names[axis] for axis in axes)
    operand = result = "".join(names)
    if node.op in REDUCING:
        result = _replaced(names, axes, "1" if node.attrs.get("keep_dims") else "")
    elif node.op not in SCANNING:
        operand = result = _replaced(names, axes, "?")
    operands = [operand if node.op.startswith("Concat") else "_"] * len(node.inputs)
    operands[data], operands[index] = operand, "_"
    summed = chosen if node.op == "Sum" else ""
    return mapped(node, f"{','.join(operands)}->{result}", summed=summed, whole=chosen)


def per_axis(node: Node) -> AxisMap | None:
    """A tiled axis is the product of the count and the old axis."""
    if node.op == "Tile":
        entries = sizes_in(node.inputs[1])
    else:
        pads = node.inputs[1].constant
        entries = abs(pads.array).sum(axis=1) if pads and len(pads.shape) == 2 else None
    if entries is None or entries.ndim != 1:
        return None
    names = letters(2 * len(entries))
    old, counts = names[: len(entries)], names[len(entries) :]
    changed = [axis for axis, entry in enumerate(entries) if entry != PER_AXIS[node.op]]
    if node.op != "Tile":
        return mapped(node, f"{''.join(old)},_->{_replaced(old, changed, '?')}")
    if any(isinstance(entry, int) and entry < 0 for entry in entries):
        return None
    result = (f"({counts[a]}{name})" if a in changed else name for a, name in enumerate(old))
    whole = "".join(old[axis] for axis in changed)
    sizes = dict(zip(counts, entries, strict=True))
    return mapped(node, f"{''.join(old)},_->{''.join(result)}", whole=whole, sizes=sizes)


def transposed(node: Node) -> AxisMap | None:
    order = known_sizes(node.inputs[1])
    if order is None or order.ndim != 1 or sorted(order) != list(range(len(order))):
        return None
    names = letters(len(order))
    return mapped(node, f"{''.join(names)},_->{''.join(names[axis] for axis in order)}")


def with_new_axis(node: Node) -> AxisMap | None:
    """`ExpandDims`, `Pack` and `OneHot`."""
    if (names := _names(node.inputs[0])) is None:
        return None
    where = node.inputs[1] if node.op == "ExpandDims" else [node.attrs["axis"]]
    if (axes := _axes(where, len(names) + 1)) is None or len(axes) != 1:
        return None
    size = {"ExpandDims": 1, "Pack": len(node.inputs)}.get(node.op)
    result = "".join([*names[: axes[0]], "1" if size == 1 else "z", *names[axes[0] :]])
    others = "" if node.op == "Pack" else ",_"
    return mapped(node, f"{''.join(names)}{others}->{result}", sizes={"z": size})


def without_axes(node: Node) -> AxisMap | None:
    """`Squeeze` and `Unpack`. Without a list of axes, a slice of one row would lose its axis."""
    names = _names(node.inputs[0])
    where = node.attrs["squeeze_dims"] if node.op == "Squeeze" else [node.attrs["axis"]]
    if names is None or (axes := _axes(where, len(names))) is None:
        return None
    return mapped(node, f"{''.join(names)}->{_replaced(names, axes, '')}" if axes else "_->_")


def gathered(node: Node) -> AxisMap | None:
    table, indices = node.inputs[0].rank, node.inputs[1].rank
    if table is None or indices is None:
        return None
    axes = _axes(node.inputs[2] if node.op == "GatherV2" else [0], table)
    batch = node.attrs.get("batch_dims", 0)
    batch += indices if batch < 0 else 0
    if not axes or not 0 <= batch <= min(axes[0], indices):
        return None
    names, axis = "".join(letters(table + indices)), axes[0]
    own = names[table + batch :]
    result = names[:axis] + own + names[axis + 1 : table]
    return mapped(node, f"{names[:table]},{names[:batch]}{own},_->{result}")


def gathered_nd(node: Node) -> AxisMap | None:
    names, shape = _names(node.inputs[0]), node.inputs[1].shape
    if names is None or not shape or not isinstance(depth := shape[-1], int):
        return None
    return mapped(node, f"{''.join(names)},...z->...{''.join(names[depth:])}")


def sliced(node: Node) -> AxisMap | None:
    begins, counts = map(sizes_in, node.inputs[1:])
    if begins is None or counts is None or begins.ndim != 1 or begins.shape != counts.shape:
        return None
    names = letters(2 * len(begins))
    old, new = names[: len(begins)], names[len(begins) :]
    kept = (begins == 0) & (counts == -1)
    result = "".join(a if is_kept else b for a, b, is_kept in zip(old, new, kept, strict=True))
    sizes = {name: size for name, size in zip(new, counts, strict=True) if _is_a_size(size)}
    return mapped(node, f"{''.join(old)},_->{result}", sizes=sizes)


def strided(node: Node) -> AxisMap | None:
    names = _names(node.inputs[0])
    begins, strides = sizes_in(node.inputs[1]), sizes_in(node.inputs[3])
    if names is None or strides is None or strides.ndim != 1:
        return None

    def has(mask: str, entry: int) -> bool:
        return bool(node.attrs[f"{mask}_mask"] >> entry & 1)

    def takes_all(entry: int) -> bool:
        is_from_0 = begins is not None and begins.shape == strides.shape and begins[entry] == 0
        return (has("begin", entry) or is_from_0) and has("end", entry) and strides[entry] == 1

    entries = range(len(strides))
    spanned = len(names) - sum(not has("ellipsis", e) and not has("new_axis", e) for e in entries)
    if spanned < 0 or sum(has("ellipsis", entry) for entry in entries) > 1:
        return None
    left, result = iter(names), list[str]()
    for entry in entries:
        if has("ellipsis", entry):
            result += islice(left, spanned)
        elif has("new_axis", entry):
            result.append("1")
        else:
            name = next(left)
            if not has("shrink_axis", entry):
                result.append(name if takes_all(entry) else "?")
    return mapped(node, f"{''.join(names)},_->{''.join([*result, *left])}")


def reshaped(node: Node) -> AxisMap | None:
    """The two shapes are cut into common factors from the left, as far as they have any."""
    source, target = node.inputs[0].shape, node.output.shape
    if source is None or target is None:
        return None
    if not product(source.usual) == product(target.usual) != 0:
        return mapped(node, f"{'?' * len(source)},_->{'?' * len(target)}")
    # For each of the two sides, and each axis: what is left of its size, and its factors so far.
    rest = [list(source.usual), list(target.usual)]
    tokens = [["" for _ in side] for side in rest]
    names, sizes = iter(letters(len(source) + len(target))), dict[str, Dim | None]()
    while all(uncut := [[axis for axis, size in enumerate(side) if size != 1] for side in rest]):
        firsts = [side[axes[0]] for side, axes in zip(rest, uncut, strict=True)]
        common = next((size for size in firsts if all(quotient(f, size) for f in firsts)), None)
        # Without one, such as in [6, 4] and [4, 6], the shortest equal runs are needed whole.
        runs = [axes[:1] for axes in uncut] if common else _equal_runs(rest, uncut)
        name = next(names)
        sizes[name] = common
        for side, side_tokens, run in zip(rest, tokens, runs, strict=True):
            for axis in run:
                side[axis] = (quotient(side[axis], common) or 1) if common else 1
                side_tokens[axis] += name if common else "?"
    before, after = ("".join(f"({factors})" for factors in side) for side in tokens)
    return mapped(node, f"{before},_->{after}", sizes=sizes)


def broadcast_to(node: Node) -> AxisMap | None:
    before, after = node.inputs[0].shape, node.output.shape
    if before is None or after is None or len(before) > len(after):
        return None
    names = letters(len(after))
    operand = ""
    for axis, size in enumerate(before, len(after) - len(before)):
        stretched = "1" if size == 1 else "?"
        operand += names[axis] if size == after[axis] else stretched
    return mapped(node, f"{operand},_->{''.join(names)}")


def counted(node: Node) -> AxisMap | None:
    """`Range`."""
    start, limit, step = (None if s is None else s.tolist() for s in map(sizes_in, node.inputs))
    is_plain = (start, step) == (0, 1) and _is_a_size(limit)
    return mapped(node, "_->n", sizes={"n": limit if is_plain else None})


def _equal_runs(sizes: list[list[Dim]], axes: list[list[int]]) -> list[list[int]]:
    first, second = (
        {product(side[axis] for axis in run[:end]): run[:end] for end in range(1, len(run) + 1)}
        for side, run in zip(sizes, axes, strict=True)
    )
    return next(([run, second[size]] for size, run in first.items() if size in second), axes)


def _names(value: Value) -> list[str] | None:
    return None if value.rank is None else letters(value.rank)


def _axes(given: Value | Sequence[int], rank: int) -> list[int] | None:
    if not isinstance(given, Sequence):
        if (tensor := given.constant) is None:
            return None
        given = tensor.array.ravel().tolist()
    return [axis % rank for axis in given] if all(-rank <= axis < rank for axis in given) else None


def _replaced(names: Sequence[str], axes: Sequence[int], token: str) -> str:
    return "".join(token if axis in axes else name for axis, name in enumerate(names))


def _is_a_size(size: object) -> bool:
    return isinstance(size, Symbol) or (isinstance(size, int) and size >= 0)
