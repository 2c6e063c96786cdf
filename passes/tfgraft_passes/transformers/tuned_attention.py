"""For `--tune`: attention in parts whose scores fit the cache, whatever lengths are declared."""

from tfgraft_api import ROUNDING, Expr, Graph, GrapplerItem, Rewriter, analysis, decline
from tfgraft_passes.transformers.attention import SplittableAttention

_GROUP_SIZES = (1, 4)
_BLOCK_STARTS = (384, 768, 1152)
_MOST_PARTS = 64
_BLOCKS = "heads and blocks of queries"


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if not item.settings.tune:
        return
    rewriter = Rewriter(item, ROUNDING)
    for softmax in graph.find("Softmax"):
        with analysis.unguarded(graph):
            likely = SplittableAttention.around(softmax)
            if likely is None or not _in_parts(likely, item.settings.xla):
                continue
        *inner, last = likely.nodes
        with rewriter.transaction(last) as edit:
            options = _in_parts(SplittableAttention.around(softmax) or likely, item.settings.xla)
            if (label := item.choose(last, options)) is None:
                raise decline("no alternative was faster")
            edit.replace(last, options[label], absorbed=inner)


def _in_parts(attention: SplittableAttention, may_compile: bool) -> dict[str, Expr]:
    heads = attention.head_count
    options = {
        f"heads {size} at a time": attention.in_parts(heads // size)
        for size in _GROUP_SIZES
        if heads % size == 0 and 1 < heads // size <= _MOST_PARTS
    }
    length = attention.scores.usual[-2]
    starts = [start for start in _BLOCK_STARTS if not isinstance(length, int) or start < length]
    if options and attention.queries and starts and heads * (len(starts) + 1) <= _MOST_PARTS:
        options[_BLOCKS] = attention.in_parts(heads, starts)
    # XLA gains more from all heads at once, and would not get them.
    return {k: v for k, v in options.items() if k == _BLOCKS} if may_compile else options
