"""Keeping oneDNN from fusing a normalization that its kernels would get wrong.

It does so once gamma, beta and epsilon are constants, and checks little else. A layer norm gets the
epsilon 0.001, where BERT has 1e-12. A group norm over the last axes is run as an instance norm.
"""

import math
from collections.abc import Iterator

from tfgraft.plugins.protections.spellings import (
    SCALINGS,
    SUMS,
    number,
    operands,
    plain,
    users,
)
from tfgraft.transforms.barrier import add_barrier
from tfgraft_api import Graph, Value, ops, reachable

_ASSUMED_EPSILON = 0.001
_AXES_AFTER_CHANNELS = {(1, 2): 0, (1, 2, 3): 0, (2, 3): 2, (2, 3, 4): 3}
"""For the axes of each instance norm that oneDNN knows."""
_LONGEST_TAIL = 16


def protect_norms(graph: Graph) -> None:
    """Put a barrier under the root in `rsqrt(mean(squared_difference(x, mean)) + epsilon)`."""
    for root in graph.find("Rsqrt", "Sqrt", "Pow"):  # Grappler makes the first of the others.
        total = plain(root.inputs[0])
        terms = operands(total) if total.op in ops.ADDS else []
        for variance, epsilon in zip(terms, reversed(terms), strict=True):
            if (found := _centered(variance)) and _may_go_wrong(
                root.output, *found, variance, epsilon
            ):
                add_barrier(root.inputs[0], [(root, 0)])
                break


def _centered(variance: Value) -> tuple[Value, Value] | None:
    """The input and its mean, if Grappler may make the value the mean of a `SquaredDifference`."""
    if variance.op != "Mean":
        return None
    difference = squares = plain(variance.inputs[0])
    if squares.op != "SquaredDifference":
        is_self_product = squares.op == "Mul" and len(set(operands(squares))) == 1
        if not is_self_product and squares.op not in ("Square", "Pow"):
            return None
        difference = plain(squares.inputs[0])
        if difference.op != "Sub" or len(set(users(difference))) > 1:
            return None
    first, second = operands(difference)
    pairs = ((first, second), (second, first))
    return next(((x, mean) for x, mean in pairs if mean.op == "Mean"), None)


def _may_go_wrong(root: Value, x: Value, mean: Value, variance: Value, epsilon: Value) -> bool:
    own, others = (plain(each.inputs[1]).constant for each in (mean, variance))
    if own is None or others is None:
        return True
    axes = tuple(own.array.reshape(-1).tolist())
    if len(axes) != 1 and axes not in _AXES_AFTER_CHANNELS:
        return False
    is_one_input = not x.port and plain(mean.inputs[0]) is x  # Its patterns forget the port.
    are_alike = axes == tuple(others.array.reshape(-1).tolist()) and variance.attrs["keep_dims"]
    if not is_one_input or not are_alike or (padding := number(epsilon)) is None:
        return True
    if len(axes) == 1 and not math.isclose(padding, _ASSUMED_EPSILON, rel_tol=1e-6):
        return True
    if (shapes := _parameter_shapes(root, x, mean)) is None:
        return True
    if not shapes:
        return False
    # The kernels read gamma and beta as one number for each channel, whatever their shapes.
    trailing = _AXES_AFTER_CHANNELS.get(axes, 0)
    channels = math.prod(shapes[0])
    fitting = (channels, *[1] * trailing)
    padded = fitting if len(axes) == 1 else (*[1] * (len(axes) + 1 - trailing), *fitting)
    if any(shape not in (fitting, padded) for shape in shapes):
        return True
    sizes = list(x.likely_shape or ())
    if len(sizes) <= trailing or sizes[-1 - trailing] != channels:
        return True
    # The instance norm divides by the batch size, so an empty batch kills the process.
    may_be_empty = not isinstance(sizes[0], int) or not sizes[0]
    return len(axes) > 1 and may_be_empty and _had_variables(x.node.graph)


def _had_variables(graph: Graph) -> bool:
    """If not, the original was fused as well, and would be faster than the result."""
    return any(event.plugin == "freezing" for event in graph.library.journal.events)


def _scaled_or_shifted(value: Value) -> Iterator[Value]:
    for user in users(value):
        has_constant = any(each.constant for each in map(plain, user.inputs))
        goes_on = user.op in SUMS and has_constant if value.op in ops.ADDS else True
        if goes_on and user.op in (*SCALINGS, *SUMS):
            yield user.output


def _parameter_shapes(root: Value, x: Value, mean: Value) -> list[tuple[int, ...]] | None:
    """Of all that scales and shifts the normalized input. None if any of that is no constant."""
    tail = list(reachable([root], _scaled_or_shifted, _LONGEST_TAIL))
    if len(tail) > _LONGEST_TAIL:
        return None
    shapes = []
    for operand in (each for value in tail[1:] for each in operands(value)):
        if operand.constant:
            shapes.append(operand.array.shape)
        elif operand not in (*tail, x, mean) and not {x, mean} >= set(operands(operand) or [root]):
            return None
    return shapes
