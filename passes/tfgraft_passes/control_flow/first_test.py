"""What a loop's condition says the first time, where that is known without running the model."""

from collections.abc import Mapping, Sequence

from tfgraft_api import GrapplerItem, Node, Tensor, Value, bottom_up
from tfgraft_passes.compilation import may_differ_from_cpu

_MOST_BYTES = 1 << 10


def is_true(predicate: Tensor) -> bool:
    """As `If` and `While` see it: a scalar by its value, and anything else unless it is empty."""
    return bool(predicate.size if predicate.shape else predicate.array.item())


def while_starts(loop: Node, item: GrapplerItem) -> bool | None:
    """Whether a `While` runs its body at least once. None if that is not known."""
    if (test := loop.graph.library.get(loop.attrs["cond"].name)) is None:
        return None
    given = zip(test.arguments, loop.inputs, strict=True)
    starts = {argument.output: value.constant for argument, value in given}
    return first_verdict(test.results[0].inputs[0], starts, item)


def first_verdict(
    predicate: Value, starts: Mapping[Value, Tensor | None], item: GrapplerItem
) -> bool | None:
    """`starts` holds what is known of the loop's variables."""
    known = dict(starts)

    def compute(value: Value) -> Tensor | None:
        if not (inputs := [known.get(operand) for operand in _operands(value)]):
            return value.constant
        tensors = [each for each in inputs if each is not None and each.nbytes <= _MOST_BYTES]
        if len(tensors) < len(inputs) or may_differ_from_cpu(value.node, tensors, item):
            return None
        results = item.evaluate(value.node, tensors, _MOST_BYTES)
        return None if results is None else results[value.port]

    verdict = bottom_up(predicate, _operands, compute, known)
    return None if verdict is None else is_true(verdict)


def _operands(value: Value) -> Sequence[Value]:
    return value.inputs if value.node.is_pure else ()
