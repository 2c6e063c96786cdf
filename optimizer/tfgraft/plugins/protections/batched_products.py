"""Keeping oneDNN from fusing `matmul(a, b) * scale + addend` where it would get that wrong.

A constant scale or divisor is enough for its pattern. It then reads the first output of whatever
makes an operand, and cannot broadcast the product to the addend's shape or the scale's rank.
"""

from tfgraft.plugins.protections.spellings import adds_axes, operands, plain, scaling
from tfgraft.transforms.barrier import add_barrier
from tfgraft_api import Graph, Shape, Value, ops


def protect_batched_products(graph: Graph) -> None:
    for total in graph.find(*ops.ADDS) if graph.count("BatchMatMulV2") else ():
        for index in 0, 1:
            term, addend = plain(total.inputs[index]), plain(total.inputs[1 - index])
            product = _unscaled(term)
            if product.op != "BatchMatMulV2":
                continue
            left = operands(product)[0]
            is_prescaled = _unscaled(left) is not left
            if product is term and not is_prescaled:
                continue
            is_misread = addend.port or (is_prescaled and _unscaled(left).port)
            is_widened = _has_wider_scale(term) or _has_wider_scale(left)
            if is_misread or is_widened or _is_broadcast(product, addend):
                add_barrier(total.inputs[index], [(total, index)])


def _unscaled(value: Value) -> Value:
    while step := scaling(value):
        value = step[0]
    return value


def _has_wider_scale(value: Value) -> bool:
    while step := scaling(value):
        if adds_axes(value.node):
            return True
        value = step[0]
    return False


def _is_broadcast(product: Value, addend: Value) -> bool:
    own, others = product.likely_shape or Shape(), addend.likely_shape or Shape()
    if not len(own) == len(others) == 4:
        return False
    # In an empty batch, the -1 of a reshape stands for 1.
    sizes = zip(own, own.usual, others, strict=True)
    return any(size == 1 != other or size != usual == other for size, usual, other in sizes)
