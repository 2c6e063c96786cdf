"""`softmax(query key' ...) value` in any spelling, whole or for some of the scores at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfgraft_api import Expr, Node, Shape, Value, analysis, in_blocks, op, ops, reachable
from tfgraft_passes.layers.layer import BATCHED_PRODUCTS, is_precise

_STEPS = ops.ELEMENTWISE | ops.BROADCASTING


@dataclass(frozen=True)
class Attention:
    nodes: tuple[Node, ...]
    """The first product, the steps over the scores, with the softmax, and the second product."""
    scores: Shape
    heads: analysis.Track | None
    """The last batch axis whose size is a known multiple: the heads, or heads times batch."""
    queries: analysis.Track | None

    @classmethod
    def around(cls, softmax: Node) -> Attention | None:
        """None unless nothing else needs the scores."""
        before, after = _steps_before(softmax.inputs[0]), _steps_after(softmax.output)
        if not before or not after or not softmax.is_pure or not is_precise(softmax.output):
            return None
        nodes, scores = (*before, softmax, *after), softmax.output.shape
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


def _steps_before(scores: Value) -> list[Node] | None:
    """From the nearest product on."""

    def operands(value: Value) -> list[Value]:
        return list(filter(_is_inner, value.inputs)) if value.op in _STEPS else []

    inner = reachable(filter(_is_inner, [scores]), operands)
    product = next((value for value in inner if _is_product(value.node)), None)
    if product is None:
        return None
    steps = reachable([product], lambda step: [] if step is scores else [step.consumers[0].output])
    return [value.node for value in steps]


def _steps_after(value: Value) -> list[Node] | None:
    steps: list[Node] = []
    while _is_inner(value):
        (user,) = value.consumers
        steps.append(user)
        if _is_product(user):
            return steps if user.output.uses or user.is_preserved else None
        if user.op not in _STEPS:
            break
        value = user.output
    return None


def _is_inner(value: Value) -> bool:
    node = value.node
    is_plain = node.is_pure and not node.custom_gradient and not value.has_other_consumers
    return is_plain and len(value.uses) == 1


def _is_product(node: Node) -> bool:
    is_einsum = node.op == "Einsum" and len(node.inputs) == 2
    return node.is_pure and (is_einsum or node.op in BATCHED_PRODUCTS)
