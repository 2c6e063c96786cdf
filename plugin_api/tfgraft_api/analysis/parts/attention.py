"""`softmax(query key' ...) value` in any spelling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeAlias

from tfgraft_api import ops
from tfgraft_api.analysis.parts.algebra import is_plain, number, scaling
from tfgraft_api.graph.flags import transposes
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import reachable

Order: TypeAlias = tuple[int, ...]

_STEPS = ops.ELEMENTWISE | ops.BROADCASTING | {"Identity"}


@dataclass(frozen=True)
class Attention:
    """`softmax(scale * query @ key' + biases) @ value`, whose scores nothing else needs."""

    nodes: tuple[Node, ...]
    """The first product, the steps over the scores, with the softmax, and the second product."""
    query: Value
    key: Value
    value: Value
    orders: tuple[Order, Order, Order, Order]
    """Four transposes. Three give those operands the axes [batches..., positions, depth], and the
    last gives a result with such axes those of `output`."""
    scale: float = 1.0
    biases: tuple[Value, ...] = ()
    """They are added to the scaled scores, whose axes are [batches..., queries, keys]."""
    mask: Value | None = None
    """Booleans. Where they are false, the softmax gets `fill` in place of a score."""
    fill: float = 0.0
    """The score at a masked position."""
    zeroes_masked: bool = False
    """Whether the softmax's result is also set to 0 there, which shows in a row with no keys."""

    @property
    def output(self) -> Value:
        """The result."""
        return self.nodes[-1].output

    @classmethod
    def find(cls, graph: Graph) -> Iterator[Attention]:
        """Each attention, unless it does more to its scores than these fields can say."""
        for softmax in graph.find("Softmax"):
            if not softmax.is_removed and (found := cls.around(softmax)):
                yield found

    @classmethod
    def around(cls, softmax: Node) -> Attention | None:
        """The attention that this softmax is in, if it is in one."""
        nodes = attention_nodes(softmax)
        found = _with_operands(nodes) if nodes else None
        for before, step in pairwise(nodes[:-1]):
            if not found or step is softmax or step.op == "Identity":
                continue
            ahead = nodes[nodes.index(step) : nodes.index(softmax)]
            if not ahead:
                found = _weighted(found, before.output, step.output)
            elif not _is_idle_shift(ahead):
                found = _scored(found, before.output, step.output)
        return found


def attention_nodes(softmax: Node) -> tuple[Node, ...]:
    """The `nodes` of the attention around a softmax, whatever its element-wise steps, or none."""
    before, after = _steps_before(softmax.inputs[0]), _steps_after(softmax.output)
    return (*before, softmax, *after) if before and after and softmax.is_pure else ()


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
    return is_plain(value.node) and not value.has_other_consumers and len(value.uses) == 1


def _is_product(node: Node) -> bool:
    is_einsum = node.op == "Einsum" and len(node.inputs) == 2
    return node.is_pure and (is_einsum or node.op in ops.BATCHED_PRODUCTS)


def _with_operands(nodes: tuple[Node, ...]) -> Attention | None:
    first, last = nodes[0], nodes[-1]
    scored, mixed = _letters(first), _letters(last)
    if not scored or not mixed or len({len(each) for each in (*scored, *mixed)}) != 1:
        return None
    *batch, queries, keys = list(scored[2])
    side = int(queries not in scored[0])
    query, key = _order(scored[side], [*batch, queries]), _order(scored[1 - side], [*batch, keys])
    weights = int(last.inputs[0] is not nodes[-2].output)
    *batch, queries, keys = list(mixed[weights])
    value, result = _order(mixed[1 - weights], [*batch, keys]), _order(mixed[2], [*batch, queries])
    if not (query and key and value and result):
        return None
    depths = scored[side][query[-1]], scored[1 - side][key[-1]]
    added = mixed[1 - weights][value[-1]], mixed[2][result[-1]]
    if len(set(depths)) > 1 or len(set(added)) > 1:
        return None
    orders = query, key, value, tuple(map(result.index, range(len(result))))
    operands, scale = [first.inputs[side], first.inputs[1 - side]], 1.0
    for index, operand in enumerate(operands):
        if _is_inner(operand) and (scaled := scaling(operand)):
            operands[index], scale = scaled[0], scale * scaled[1]
    return Attention(nodes, operands[0], operands[1], last.inputs[1 - weights], orders, scale)


def _letters(product: Node) -> list[str] | None:
    """A letter for each axis of the operands and of the result."""
    if product.op == "Einsum":
        equation = product.attrs["equation"]
    else:
        left, right = transposes(product)
        equation = f"...{'ki' if left else 'ik'},...{'jk' if right else 'kj'}->...ij"
    found = []
    parts = equation.replace("->", ",").split(",")
    for part, value in zip(parts, (*product.inputs, product.output), strict=False):
        if "..." in part:
            if (rank := value.rank) is None:
                return None
            part = part.replace("...", "0123456789"[: max(rank - len(part) + 3, 0)])
        found.append(part)
    is_regular = len(found) == 3 and all(len(set(part)) == len(part) > 1 for part in found)
    return found if is_regular else None


def _order(letters: str, leading: Sequence[str]) -> Order | None:
    """The transpose that puts those axes first, and the one other axis last."""
    others = [letter for letter in letters if letter not in leading]
    return tuple(map(letters.index, [*leading, *others])) if len(others) == 1 else None


def _is_idle_shift(steps: Sequence[Node]) -> bool:
    """Whether the first of those up to the softmax adds a number that the softmax does not see.

    A large one would round the scores off, and a later mask's fill would not move with them.
    """
    shifts = [found for found in map(number, steps[0].inputs) if found is not None]
    largest = 0 if any(step.op in ops.SELECTS for step in steps) else 1
    return steps[0].op in ops.ADDS and any(abs(shift) <= largest for shift in shifts)


def _scored(so_far: Attention, scores: Value, step: Value) -> Attention | None:
    """With one more step ahead of the softmax."""
    other = step.inputs[step.inputs[0] is scores and len(step.inputs) > 1]
    if so_far.mask:
        return None
    if step.op in ops.ADDS:
        return replace(so_far, biases=(*so_far.biases, other))
    if step.op == "SelectV2" and step.inputs[1] is scores:
        if (fill := step.inputs[2].constant) is None or fill.shape:
            return None
        return replace(so_far, mask=step.inputs[0], fill=float(fill.array))
    scaled = None if so_far.biases else scaling(step)
    return scaled and replace(so_far, scale=so_far.scale * scaled[1])


def _weighted(so_far: Attention, weights: Value, step: Value) -> Attention | None:
    """With one more step behind the softmax."""
    is_masked = step.op == "SelectV2" and list(step.inputs[:2]) == [so_far.mask, weights]
    return (
        replace(so_far, zeroes_masked=True) if is_masked and number(step.inputs[2]) == 0 else None
    )
