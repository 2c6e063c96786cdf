"""The attributes that say in which order a node takes its operands' axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfgraft_api.graph.node import Node, Value


def is_channels_first(node: Node | Value) -> bool:
    """Whether its `data_format` puts the channels right after the batch."""
    return bool(node.attrs.get("data_format", "").startswith("NC"))


def transpose_flags(product: Node | Value) -> tuple[str, str]:
    """The names of a matrix product's attributes that transpose its two operands."""
    return ("transpose_a", "transpose_b") if product.op == "MatMul" else ("adj_x", "adj_y")


def transposes(product: Node | Value) -> tuple[bool, bool]:
    """Whether a matrix product swaps the last two axes of each operand."""
    first, second = transpose_flags(product)
    return product.attrs.get(first, False), product.attrs.get(second, False)
