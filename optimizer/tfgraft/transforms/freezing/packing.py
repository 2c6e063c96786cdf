"""oneDNN packs a constant's weights once, and a variable's in every call. Never make that worse.

Passes rewrite and rename weights, so those of the original are known by their number of elements.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfgraft.transforms.barrier import add_barrier
from tfgraft_api import Library, Node, Tensor, Value, ops

_MOST_FUSED_BYTES = 4 << 20
"""Above this, a fused product of variable weights may take twice as long as an unfused one."""
_PACKING = ("MatMul", *ops.CONVOLUTIONS)
_BIASES = ("BiasAdd", "Add", "AddV2")


def packed_sizes(library: Library) -> set[int]:
    """Of the constant weights that oneDNN can pack once."""
    return {weights.size for node, weights in _layers(library) if _may_pack(node)}


def fused_sizes(library: Library) -> set[int]:
    """Of the constant weights whose product the runtime fuses with a bias."""
    return {weights.size for node, weights in _layers(library) if _bias_uses(node)}


def is_packed(weights: Value) -> bool:
    return any(index == 1 and _may_pack(user) for user, index in weights.uses)


def keep_unfused(weights: Value, tensor: Tensor) -> None:
    """For weights that are no constant. Their transpose flag suits the fused kernel."""
    for user, index in list(weights.uses) if tensor.nbytes > _MOST_FUSED_BYTES else ():
        if index == 1 and (uses := _bias_uses(user)) and not user.attrs["transpose_b"]:
            add_barrier(user.output, uses)


def _layers(library: Library) -> Iterator[tuple[Node, Tensor]]:
    for node in (node for graph in library.graphs for node in graph.find(*_PACKING)):
        if weights := node.inputs[1].behind(*ops.IDENTITIES).constant:
            yield node, weights


def _may_pack(node: Node) -> bool:
    return node.op in ops.CONVOLUTIONS or bool(_bias_uses(node))


def _bias_uses(node: Node) -> list[tuple[Node, int]]:
    return [use for use in node.output.uses if use[0].op in _BIASES] if node.op == "MatMul" else []
