"""Keeping the runtime's own Grappler from folding a scale into a convolution where that harms.

It does so once it sees constant weights and knows the shapes, as freezing or a guard lets it. In
`(conv * a) * b` it first turns the inner product into the constant `a * b`, but keeps the image's
shape on record for it, and aborts the process if that has an unknown size. It also does not check
that the scaled weights stay in range, or that a sum which was exact still is.
"""

import numpy as np

from tfgraft.transforms.barrier import add_barrier
from tfgraft_api import Graph, Node, analysis, ops
from tfgraft_api.graph.node import DO_NOT_REMOVE

_SCALINGS = ("Mul", "MulNoNan", "RealDiv", "Div")
_BATCH_NORMS = ops.FUSED_BATCH_NORMS  # Respelled as a Mul.
_SUMS = ("Add", "AddV2", "Sub", "BiasAdd")
_OFTEN_IDLE = (
    *("Identity", "StopGradient", "PreventGradient", "Snapshot", "Cast", "Neg", "Pow", "AddN"),
    *("Reshape", "Squeeze", "Transpose", "ReverseV2", "Tile", "Slice", "StridedSlice", "Pad"),
)
_EXTREME_FACTOR = 1e18


def protect_scaled_convolutions(graph: Graph) -> None:
    """Mark each convolution that is scaled twice, or by an extreme factor, as one to leave."""
    for conv in graph.find("Conv2D", "Conv3D"):
        if conv.inputs[1].op in ops.VARIABLE_READS or DO_NOT_REMOVE in conv.annotations:
            continue
        users = _users(conv)
        is_exact = analysis.has_chosen_weights(conv.output) and analysis.feeds_an_edge(conv.output)
        if is_exact and conv.inputs[0].behind(*ops.RESHAPES, "Transpose").op in _SCALINGS:
            add_barrier(conv.inputs[0], [(conv, 0)])
        is_scaled = users and all(user.op in _SCALINGS for user in users)
        if is_scaled and (is_exact or any(map(_is_risky, users))):
            graph.annotate(conv, {DO_NOT_REMOVE: True})


def _is_risky(scaling: Node) -> bool:
    """Grappler inlines functions first, so the second scaling may be in another one."""
    if any(
        user.op in (*_SCALINGS, *_BATCH_NORMS, "_Retval") or user.is_call
        for user in _users(scaling)
    ):
        return True
    factors = (np.abs(v.array.astype(np.float64)) for v in scaling.inputs if v.constant)
    return any(
        ((sizes > _EXTREME_FACTOR) | ((sizes > 0) & (sizes < 1 / _EXTREME_FACTOR))).any()
        for sizes in factors
    )


def _users(node: Node) -> list[Node]:
    """Past the steps that Grappler may remove first. It folds nothing into a shared value."""
    users = node.output.consumers
    while len(users) == 1 and _may_be_idle(users[0]):
        users = users[0].output.consumers
    return users


def _may_be_idle(node: Node) -> bool:
    if node.op in _SUMS:
        return any(value.constant and not value.array.any() for value in node.inputs)
    return node.op in _OFTEN_IDLE
