"""The axis maps of products, convolutions and the other ops that their attributes decide."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfgraft_api import ops
from tfgraft_api.graph.axes.axis_map import AxisMap, letters, mapped
from tfgraft_api.graph.axes.elements import sizes_in
from tfgraft_api.graph.flags import is_channels_first, transposes
from tfgraft_api.graph.size import Dim

if TYPE_CHECKING:
    from tfgraft_api.graph.node import Node, Value

_SAME = "...->..."


def matrix_product(node: Node) -> AxisMap | None:
    swaps_left, swaps_right = transposes(node)
    left, right = "ki" if swaps_left else "ik", "jk" if swaps_right else "kj"
    run = "" if node.op == "MatMul" else "..."
    broadcasting = "" if node.op == "BatchMatMul" else "."
    return mapped(node, f"{run}{left},{run}{right}->{run}ij", summed="k", broadcasting=broadcasting)


def sparse_product(node: Node) -> AxisMap | None:
    return mapped(node, f"n?,n,?,{'jk' if node.attrs['adjoint_b'] else 'kj'}->?j", summed="n")


def einsum(node: Node) -> AxisMap | None:
    equation = node.attrs["equation"]
    before, arrow, after = equation.partition("->")
    names = set(equation).difference(".,->")
    if not arrow or not all(name.isalpha() for name in names):
        return None
    tensors = [*before.split(","), after]
    diagonal = {name for name in names for tensor in tensors if tensor.count(name) > 1}
    summed, whole = ("".join(sorted(each)) for each in (names - set(after) - diagonal, diagonal))
    return mapped(node, equation, summed=summed, whole=whole, broadcasting=".")


def windowed(node: Node) -> AxisMap | None:
    """Convolutions and pools. An axis with a window of one position and no stride is kept apart."""
    attrs, pixels = node.attrs, "dhw" if "3D" in node.op else "hw"
    image = _image(node, pixels, "c")
    if node.op in ops.POOLS:
        sizes, others, channels = dict(zip(image, attrs["ksize"], strict=False)), "", "c"
    else:
        weights = node.inputs[1].constant
        sizes = {"b": 1, **dict(zip(pixels, weights.shape if weights else (), strict=False))}
        # With groups, the filter has fewer channels than the image, and its outputs are not alike.
        others, channels = f",{'?' * len(pixels)}ko", "o"
        if node.op == "DepthwiseConv2dNative":
            others, channels, sizes["c"] = ",??cm", "(cm)", 1
    strides = dict(zip(image, attrs["strides"], strict=False))
    pads = attrs.get("explicit_paddings", ())
    padded = {name for at, name in enumerate(image) if any(pads[2 * at : 2 * at + 2])}
    plain = {name for name in image if sizes.get(name) == 1 == strides.get(name)} - padded
    if node.op in ops.CONVOLUTIONS:
        plain.add("c")  # No window moves along the channels.
    window = "".join(name for name in image if name not in plain)
    text = f"{image}{others}->{_image(node, pixels, channels)}"
    return mapped(node, text, window=window, whole="mo")


def transposed_convolution(node: Node) -> AxisMap | None:
    """The filter has the result's channels for one of `g` groups."""
    pixels = "dhw" if "3D" in node.op else "hw"
    before, after = _image(node, pixels, "c"), _image(node, pixels, "(go)")
    return mapped(node, f"_,{'?' * len(pixels)}o?,{before}->{after}", window=pixels, whole="o")


def between_pixels_and_channels(node: Node) -> AxisMap | None:
    image = _image(node, "??", "?")
    return mapped(node, f"{image}->{image}")


def bias(node: Node) -> AxisMap | None:
    tensor = "bc..." if is_channels_first(node) else "...c"
    if node.op == "BiasAddGrad":
        return mapped(node, f"{tensor}->c", summed="b.")
    return mapped(node, f"{tensor},c->{tensor}")


def batch_norm(node: Node) -> AxisMap | None:
    tensor = "bc..." if is_channels_first(node) else "...c"
    if not node.attrs["is_training"]:  # Its other outputs then mean nothing.
        return mapped(node, f"{tensor},c->{tensor},_")
    has_history = node.attrs["exponential_avg_factor"] != 1
    return mapped(node, f"{tensor},c,c,_->{tensor},c,c,_", whole="b.c" if has_history else "b.")


def compared(node: Node) -> AxisMap | None:
    """Python's `==` and `!=` give one scalar for shapes that do not broadcast, and no error."""
    if not node.attrs["incompatible_shape_error"]:
        left, right = (value.shape for value in node.inputs)
        if left is None or right is None:
            return None
        pairs = zip(reversed(left), reversed(right), strict=False)
        if not all(one == other or 1 in (one, other) for one, other in pairs):
            return None
    return mapped(node, _SAME, broadcasting=".")


def selected(node: Node) -> AxisMap | None:
    """The condition of a `Select` is a scalar, has the shape of the others, or picks their rows."""
    rank = node.inputs[0].rank
    if rank == 0:
        return mapped(node, ",...->...")
    return mapped(node, "n,n...->n..." if rank == 1 else _SAME)


def each_to_its_own(node: Node) -> AxisMap | None:
    """`IdentityN`."""
    ranks = [value.rank for value in node.inputs]
    names = iter(letters(sum(filter(None, ranks))))
    tensors = ("_" if r is None else "".join(next(names) for _ in range(r)) for r in ranks)
    return mapped(node, "{0}->{0}".format(",".join(tensors)))


def with_scalars(node: Node) -> AxisMap | None:
    """Each operand has the shape of the result, or is a scalar."""
    operands = ",".join("" if value.rank == 0 else "..." for value in node.inputs)
    return mapped(node, f"{operands}->...")


def ensured(node: Node) -> AxisMap | None:
    """A slice along an axis whose size is checked would fail the check."""
    if (shape := node.attrs["shape"]) is None:
        return mapped(node, _SAME)
    names = letters(len(shape))
    sizes = {name: size for name, size in zip(names, shape, strict=True) if isinstance(size, int)}
    return mapped(node, "{0}->{0}".format("".join(names)), whole="".join(sizes), sizes=sizes)


def segments(node: Node) -> AxisMap | None:
    """`UnsortedSegmentSum` and its like. The ids cover the first axes of the data."""
    if (rank := node.inputs[1].rank) is None:
        return None
    ids = "".join(letters(rank))
    summed = ids if node.op.endswith("Sum") else ""
    return mapped(
        node, f"{ids}...,{ids},_->z...", summed=summed, sizes=_size_named_z(node.inputs[2])
    )


def counted_segments(node: Node) -> AxisMap | None:
    return mapped(node, "?...,n,n,_->z...", sizes=_size_named_z(node.inputs[3]))


def _size_named_z(scalar: Value) -> dict[str, Dim | None]:
    count = sizes_in(scalar)
    return {"z": count.item()} if count is not None and not count.ndim else {}


def bin_counts(node: Node) -> AxisMap | None:
    ids, depth, weights = node.inputs
    is_plain = weights.constant is not None and not weights.constant.size and ids.rank == 2
    return mapped(node, "b?,_->bz" if is_plain else "_->_", sizes=_size_named_z(depth))


def densified(node: Node) -> AxisMap | None:
    if (sizes := sizes_in(node.inputs[1])) is None or sizes.ndim != 1:
        return mapped(node, "_->_")
    names = letters(len(sizes))
    return mapped(node, f"_->{''.join(names)}", sizes=dict(zip(names, sizes, strict=True)))


def parsed(node: Node) -> AxisMap | None:
    """Sparse and ragged results, and padding to the longest, tie the examples together."""
    attrs = node.attrs
    shapes, sparse = attrs["dense_shapes"], len(attrs["sparse_types"])
    dense = ["_" if shape is None else "..." + "?" * len(shape) for shape in shapes]
    names = node.inputs[1].constant
    is_dense = len(dense) == len(node.outputs) and all(s is not None and s.size for s in shapes)
    whole = "" if is_dense and names is not None and not names.size else "."
    return mapped(node, f"...,_->{','.join([*['_'] * 3 * sparse, *dense, '_'])}", whole=whole)


def _image(node: Node, pixels: str, channels: str) -> str:
    return f"b{channels}{pixels}" if is_channels_first(node) else f"b{pixels}{channels}"
