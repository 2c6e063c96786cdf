"""An attention, computed for some of the scores at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfgraft_api import Expr, Node, Shape, analysis, in_blocks, op
from tfgraft_passes.layers.layer import is_precise


@dataclass(frozen=True)
class SplittableAttention:
    nodes: tuple[Node, ...]
    """The first product, the steps over the scores, with the softmax, and the second product."""
    scores: Shape
    heads: analysis.Track | None
    """The last batch axis whose size is a known multiple: the heads, or heads times batch."""
    queries: analysis.Track | None

    @classmethod
    def around(cls, softmax: Node) -> SplittableAttention | None:
        """None unless nothing else needs the scores."""
        if not (nodes := analysis.attention_nodes(softmax)) or not is_precise(softmax.output):
            return None
        scores = softmax.output.shape
        if scores is None or len(scores) < 2:
            return None
        tracks = (analysis.follow(softmax.output, axis, nodes) for axis in range(len(scores) - 1))
        *batch, queries = (each if len(each.nodes) == len(nodes) else None for each in tracks)
        heads = [each for each in batch if each and _known_factor(each) > 1]
        return cls(nodes, scores, heads[-1] if heads else None, queries)

    @property
    def head_count(self) -> int:
        return _known_factor(self.heads) if self.heads else 1

    def in_parts(self, groups: int = 1, starts: Sequence[int] = ()) -> Expr:
        """The result, for so many groups of heads, and for blocks of queries, one after another.

        `groups` divides `head_count`. `starts` says where each block but the first begins, and
        needs `queries`. The result is right for any number of queries, also fewer.
        """
        last, heads = self.nodes[-1], self.heads if groups > 1 else None
        splits = {
            (node, index): op.Split(place.axis, node.inputs[index], num_split=groups)
            for (node, index), place in (heads.inputs if heads else {}).items()
        }
        track = self.queries if starts else self.heads
        assert track
        parts = ({key: split[group] for key, split in splits.items()} for group in range(groups))
        results: list[Expr] = [in_blocks(track, starts, each)[last][0] for each in parts]
        return op.ConcatV2(results, heads.positions[last.output].axis) if heads else results[0]


def _known_factor(track: analysis.Track) -> int:
    return analysis.factorize([track.size])[0]
