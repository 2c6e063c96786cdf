"""Keep the rows of a dense layer flat through what follows it, up to the next dense layer.

An op that treats each row by itself does not mind how the rows are grouped. Once it comes right
after a layer, scales can fold into the weights, and oneDNN can fuse it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from networkx.utils import UnionFind

from tfgraft_api import (
    ROUNDING,
    Expr,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    Shape,
    SizeReader,
    Transaction,
    Value,
    analysis,
    decline,
    op,
    with_axes,
)


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if not graph.count("MatMul") or not graph.count("Reshape"):
        return
    sizes, rewriter = SizeReader(), Rewriter(item, ROUNDING)
    with analysis.unguarded(graph):
        regions = _regions(graph, sizes)
    for region in regions:
        with rewriter.transaction(region[0]) as edit:
            if _reshapes_saved(region) <= 0 or not all(_works_on_rows(n, sizes) for n in region):
                raise decline("it would take as many reshapes as before")
            _flatten(region, sizes, edit)


def _regions(graph: Graph, sizes: SizeReader) -> list[list[Node]]:
    """Connected ops on rows that start from a regrouped matrix, each in order."""
    groups: UnionFind[Node] = UnionFind()
    members = []
    for node in graph:
        starts = [v.node for v in node.inputs if v.node in groups.parents or _matrix_behind(v)]
        if starts and _works_on_rows(node, sizes):
            members.append(node)
            groups.union(node, *starts)
    regions: dict[Node, list[Node]] = {}
    for node in members:
        regions.setdefault(groups[node], []).append(node)
    return list(regions.values())


def _reshapes_saved(region: list[Node]) -> int:
    inside, saved = set(region), 0
    for entry in {v for node in region for v in _grouped(node) if v.node not in inside}:
        if _matrix_behind(entry):
            saved += not _is_needed_grouped(entry, inside)
        else:
            saved -= not any(map(_flattens, entry.consumers))
    for value in (value for node in region for value in node.outputs):
        saved += any(map(_flattens, value.consumers))
        saved -= _is_needed_grouped(value, inside)
    return saved


def _flatten(region: list[Node], sizes: SizeReader, edit: Transaction) -> None:
    """Each op in turn gives a regrouped matrix, which the next one looks behind."""
    targets = {n: [sizes.target(_shape(value), value) for value in n.outputs] for n in region}
    matrices: dict[Value, Value | Expr] = {}
    for node in region:
        for value in _grouped(node):
            if value not in matrices:
                matrices[value] = _matrix_behind(value) or op.Reshape(
                    value, [-1, _shape(value)[-1]]
                )
        if (flat := _on_matrices(node, [matrices.get(v, v) for v in node.inputs])) is None:
            raise decline("a rank is no longer known")
        uses = [use for value in node.outputs for use in value.uses]
        flattening = {user for user, _ in uses if _flattens(user)}
        edit.replace(node, tuple(map(op.Reshape, flat.outputs(len(node.outputs)), targets[node])))
        for user, index in uses:
            if (regrouped := user.inputs[index]).op == "Reshape":
                matrices[regrouped] = regrouped.inputs[0]
        for user, _ in uses:
            if user in flattening and user.inputs[0] in matrices:
                edit.replace(user, matrices[user.inputs[0]])


def _on_matrices(node: Node, operands: list[Any]) -> Expr | None:
    return with_axes(node, [*[0] * (len(_shape(node.output)) - 1), 1], operands)


def _works_on_rows(node: Node, sizes: SizeReader) -> bool:
    if not node.is_pure or node.custom_gradient or not _on_matrices(node, list(node.inputs)):
        return False
    shapes = [_shape(value) for value in (*node.outputs, *_grouped(node))]
    if not all(_has_rows(shape) and _have_the_same_rows(shape, shapes[0]) for shape in shapes):
        return False
    return all(sizes.target(_shape(value), value) is not None for value in node.outputs)


def _have_the_same_rows(shape: Shape, other: Shape) -> bool:
    """Or else both have none."""
    rows, others = Shape(shape[:-1]), Shape(other[:-1])
    return (
        len(rows) == len(others) and rows.product == others.product and rows.usual == others.usual
    )


def _grouped(node: Node) -> Iterator[Value]:
    """The operands that have rows, or may. The others are the same for every row."""
    return (v for v in dict.fromkeys(node.inputs) if v.rank is None or v.rank > 1)


def _matrix_behind(value: Value) -> Value | None:
    if value.op != "Reshape" or not value.node.is_pure or value.node.custom_gradient:
        return None
    return value.inputs[0] if _has_the_rows_of(value.inputs[0], value, value) else None


def _flattens(node: Node) -> bool:
    is_reshape = node.op == "Reshape" and node.is_pure
    return is_reshape and _has_the_rows_of(node.output, node.inputs[0], node.output)


def _has_the_rows_of(matrix: Value, grouped: Value, reshape: Value) -> bool:
    flat, shape = _shape(matrix), _shape(grouped)
    return (
        len(flat) == 2
        and _has_rows(shape)
        and flat[-1] == shape[-1]
        and analysis.cannot_fail(reshape)
    )


def _is_needed_grouped(value: Value, inside: set[Node]) -> bool:
    outside = (user for user in value.consumers if user not in inside)
    return value.node.is_preserved or any(user.op != "Reshape" for user in outside)


def _shape(value: Value) -> Shape:
    return value.shape or Shape()


def _has_rows(shape: Shape) -> bool:
    return len(shape) > 2 and isinstance(shape[-1], int) and shape[-1] > 0
