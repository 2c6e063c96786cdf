"""oneDNN packs a constant's weights once, and a variable's in every call. Never make that worse."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from tfgraft.transforms.barrier import add_barrier
from tfgraft_api import Library, Node, Tensor, Value, ops

_MOST_FUSED_BYTES = 4 << 20
"""Above this, a fused product of variable weights may take twice as long as an unfused one."""
_BIASES = ("BiasAdd", "Add", "AddV2")


@dataclass(frozen=True)
class Packing:
    """How the original's weights were read. Passes rewrite them, so they go by their sizes."""

    constants: Counter[int] = field(default_factory=Counter)
    """How many constants of each size were packed once."""
    fused: Collection[int] = ()
    """The sizes of the upright weights that were fused with a bias, for one row per example.

    Unfusing loses a tenth at about eight rows. The tokens of a sequence are usually more.
    """

    def packed_among(self, constants: Iterable[Node]) -> set[Node]:
        """Those that are to stay constants. They are no more than the original had."""
        left, found = self.constants.copy(), set()
        for node in constants:
            if node.tensor and left[node.tensor.size] and _is_packed(node.output):
                left[node.tensor.size] -= 1
                found.add(node)
        return found

    def keep_unfused(self, weights: Value, tensor: Tensor) -> None:
        """For weights that are no constant."""
        if tensor.nbytes > _MOST_FUSED_BYTES and tensor.size not in self.fused:
            for product in _upright_products(weights):
                add_barrier(product.output, _bias_uses(product))


def packed_sizes(library: Library) -> Counter[int]:
    return Counter(tensor.size for value, tensor in _constants(library) if _is_packed(value))


def fused_sizes(library: Library) -> set[int]:
    return {
        tensor.size
        for value, tensor in _constants(library)
        if any(map(_is_fused_per_example, _upright_products(value)))
    }


def _constants(library: Library) -> list[tuple[Value, Tensor]]:
    """Each also behind its `Identity`, which the runtime removes."""
    values = (n.output for g in library.graphs for n in g.find("Const", "Identity"))
    return [(v, tensor) for v in values if (tensor := v.behind("Identity").constant)]


def _is_packed(weights: Value) -> bool:
    layers = (user for user, index in weights.uses if index == 1)
    return any(node.op in ops.CONVOLUTIONS or _bias_uses(node) for node in layers)


def _upright_products(weights: Value) -> list[Node]:
    """With a transpose flag, the fused kernel reads the weights as they are."""
    products = (user for user, index in weights.uses if index == 1 and user.op == "MatMul")
    return [node for node in products if not node.attrs["transpose_b"]]


def _is_fused_per_example(product: Node) -> bool:
    biased = [user for user, _ in _bias_uses(product)]
    return any(user.op != "Reshape" for node in biased for user in node.consumers)


def _bias_uses(node: Node) -> list[tuple[Node, int]]:
    return [use for use in node.output.uses if use[0].op in _BIASES] if node.op == "MatMul" else []
