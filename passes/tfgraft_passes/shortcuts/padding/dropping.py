"""`--drop-padding`: outputs are zeros at the padded positions, which nothing then needs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce

from tfgraft_api import (
    EXACT,
    Expr,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    SizeReader,
    Symbol,
    Value,
    again,
    analysis,
    ancestors,
    decline,
    op,
    ops,
)
from tfgraft_passes.shortcuts.padding.flags import Flags, with_new_axes
from tfgraft_passes.shortcuts.padding.grid import (
    ROW,
    TOKEN,
    Grid,
    Work,
    grids_at,
    masked_reductions,
)
from tfgraft_passes.shortcuts.padding.masks import SMALLEST_PENALTY, Site, UnprovedError, site_of
from tfgraft_passes.shortcuts.padding.sizes import Speller

_BY_ROWS = {(ROW, analysis.Position(0)), (TOKEN, analysis.Position(1))}


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if not item.settings.drop_padding or not graph.count("Softmax"):
        return
    rewriter, work = Rewriter(item, EXACT), Work(graph)
    for end in list(padded_ends(graph)):
        x = given_by(end)
        if not work.is_heavy(x) or _is_masked(x, work):
            continue
        with rewriter.transaction(end) as edit:
            if x.dtype == "string":
                raise decline("it is text, which has no zero")
            with analysis.UsualSizes(graph):
                is_real = real_tokens(x, work)
            is_real = with_new_axes(is_real, [False, False, *[True] * ((x.rank or 0) - 2)])
            if end.op == "_Retval":
                graph.set_input(end, 0, edit.build(op.SelectV2(is_real, x, 0)))
            else:
                edit.replace(end, op.SelectV2(is_real, again(end, *end.inputs), 0))


def padded_ends(graph: Graph) -> Iterator[Node]:
    """The nodes that hand the model's outputs to its caller, and to nothing else."""
    if graph.function:
        results = enumerate(graph.function.results)
        return (node for port, node in results if _only_leaves(graph, port))
    fetched = dict.fromkeys(graph[name] for name in graph.interface.fetches)
    return (
        node for node in fetched if node.is_pure and len(node.outputs) == 1 and not node.is_used
    )


def given_by(end: Node) -> Value:
    return end.inputs[0] if end.op == "_Retval" else end.output


def _only_leaves(graph: Graph, port: int) -> bool:
    waiting = [(graph, port)]
    for body, index in waiting:
        for call in body.library.callers().get(body.function_name or "", ()):
            if call.op not in ops.PLAIN_CALLS:
                return False
            values = [call.outputs[index]]
            for user in (user for value in values for user in value.consumers):
                if user.op == "Identity":
                    values.append(user.output)
                elif user.op != "_Retval" or not call.graph.function:
                    return False
                elif (
                    next_up := (call.graph, call.graph.function.results.index(user))
                ) not in waiting:
                    waiting.append(next_up)
    return True


def _is_masked(x: Value, work: Work) -> bool:
    select = x.behind(*ops.IDENTITIES, *ops.RESHAPES)
    zero = select.inputs[2].constant if select.op in ops.SELECTS else None
    return zero is not None and zero.is_all(0) and not work.is_heavy(select.inputs[0])


def real_tokens(x: Value, work: Work) -> Expr:
    """`[rows, length]`: the positions of `x` that are a key for some query. Needs usual sizes."""
    before, tried = ancestors([x.node]), set[Value]()
    for node, axis in masked_reductions(x.node.graph, work):
        if node.op != "Softmax" or node not in before or node.inputs[0] in tried:
            continue
        for grid in grids_at(node, axis, work):
            tried.update(grid.layouts)
            layout = grid.layouts.get(x, frozenset())
            is_plain = layout == (_BY_ROWS if grid.rows != 1 else {(TOKEN, analysis.Position(1))})
            if is_plain and (sites := dict.fromkeys(_sites(before, grid, work))):
                return _open_keys(list(sites), grid, x)
    raise decline("it has no axis of tokens, after that of rows, that a softmax masks")


def _sites(nodes: dict[Node, None], grid: Grid, work: Work) -> Iterator[Site]:
    for x in (node.inputs[0] for node in nodes if node.op == "Softmax"):
        key = analysis.Position(len(x.shape or ()) - 1)
        if (TOKEN, key) in grid.layouts.get(x, ()):
            with suppress(UnprovedError):
                yield site_of(x, grid.layouts[x], key, grid, work)[0]


def _open_keys(sites: list[Site], grid: Grid, x: Value) -> Expr:
    reader = SizeReader(anywhere=True)

    def read(size: Symbol) -> Expr:
        if (spelling := reader.scalar(size, x)) is None:
            raise decline("the mask has its rows or tokens together with another axis")
        expression: Expr = spelling.expression
        return expression

    flags = Flags(grid, lambda value: value, Speller(read))
    is_open = reduce(op.LogicalOr, (flags.open_keys(site, SMALLEST_PENALTY) for site in sites))
    return op.Squeeze(is_open, squeeze_dims=[1])
