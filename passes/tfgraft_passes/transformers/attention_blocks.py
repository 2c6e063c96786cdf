"""Run attention whose scores outgrow the cache for one head and one block of queries at a time."""

import math
from collections.abc import Sequence

from tfgraft_api import ROUNDING, Graph, GrapplerItem, Node, Rewriter, analysis, decline, partition
from tfgraft_passes.transformers.attention import SplittableAttention
from tfgraft_passes.xla.regions import COMPILED, THROUGHOUT, compile_region
from tfgraft_passes.xla.support import supported_nodes

_FEWEST_SCORES = 1 << 20
"""For each head. Below this, oneDNN is faster on all of them at once."""
_SCORES_IN_A_BLOCK = 300_000
_MOST_PARTS = 128


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if item.settings.device != "CPU" or item.is_compiled:
        return
    with analysis.unguarded(graph):
        around = list(map(SplittableAttention.around, graph.find("Softmax")))
    found = [each for each in around if each and not _is_a_block(each)]
    may_compile = item.settings.xla and found
    supported = supported_nodes(graph, item.settings.accuracy) if may_compile else set()
    for attention in found:
        is_large = (_scores_per_head(attention) or 0) >= _FEWEST_SCORES
        if not (is_large and _compiles(attention, supported, item)):
            _split(attention.nodes, item)


def _compiles(attention: SplittableAttention, supported: set[Node], item: GrapplerItem) -> bool:
    """XLA tiles the whole of an attention better than it does the blocks."""
    nodes = set(attention.nodes)
    if not nodes <= supported:
        return False
    regions = partition(item.graph, nodes.__contains__)
    if (region := next((each for each in regions if set(each) == nodes), None)) is None:
        return False
    if item.tries(THROUGHOUT, region):
        return True
    if item.choose_edit(region, {"as it is": _split, COMPILED: compile_region}) != COMPILED:
        return False
    compile_region(region, item)
    return True


def _split(nodes: Sequence[Node], item: GrapplerItem) -> None:
    with Rewriter(item, ROUNDING).transaction(nodes[-1]) as edit:
        attention = SplittableAttention.around(next(node for node in nodes if node.op == "Softmax"))
        if attention is None or (scores := _scores_per_head(attention)) is None:
            raise decline("the length is unknown, and short sequences would be slower")
        if scores < _FEWEST_SCORES:
            raise decline("the scores of a head fit the cache")
        heads, queries = attention.head_count, attention.scores.usual[-2]
        blocks = min(math.ceil(scores / _SCORES_IN_A_BLOCK), _MOST_PARTS // heads)
        if attention.queries is None or blocks < 2:
            raise decline("a mask may or may not broadcast, or there are too many heads")
        assert isinstance(queries, int)
        *inner, last = attention.nodes
        rows = math.ceil(queries / blocks)
        edit.replace(last, attention.in_parts(heads, range(rows, queries, rows)), absorbed=inner)


def _scores_per_head(attention: SplittableAttention) -> int | None:
    queries, keys = attention.scores.usual[-2:]
    return queries * keys if isinstance(queries, int) and isinstance(keys, int) else None


def _is_a_block(attention: SplittableAttention) -> bool:
    operands = attention.queries.inputs if attention.queries else ()
    return any(node.inputs[index].op == "StridedSlice" for node, index in operands)
