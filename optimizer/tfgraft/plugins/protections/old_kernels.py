"""Spellings that an old release's op allows, but for which it has no kernel."""

from tfgraft_api import EXACT, Expr, Graph, GrapplerItem, Rewriter, Value, analysis, op, ops

_LARGEST_ID = 2**31 - 1


def narrow_ids(state: object, graph: Graph, item: GrapplerItem) -> None:
    """The sparse segment ops got kernels for int64 ids along with their `Tsegmentids`."""
    rewriter, ranges = Rewriter(item, EXACT), analysis.Ranges()
    for node in graph.find(*ops.SEGMENT_LOOKUPS, *ops.COUNTED_SEGMENT_LOOKUPS):
        table, ids, *rest = node.inputs
        if ids.dtype == "int64" and graph.library.compatibility.too_new([(node.op, "Tsegmentids")]):
            with rewriter.transaction(node) as edit:
                edit.replace(node, op[node.op](table, _as_int32(ids, ranges), *rest))


def _as_int32(ids: Value, ranges: analysis.Ranges) -> Expr:
    """An id that is too large must not wrap around into the table."""
    found = ranges.of(ids)
    kept: Value | Expr = ids if found.high <= _LARGEST_ID else op.Minimum(ids, _LARGEST_ID)
    return op.Cast(kept if found.low >= -_LARGEST_ID else op.Maximum(kept, -1), DstT="int32")
