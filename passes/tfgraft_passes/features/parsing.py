"""Stop parsing the sparse features that nothing reads. TFX parses all that its schema has."""

from tfgraft_api import Decline, Expr, Node, Transaction, again
from tfgraft_passes.features.sweep import Facts


def drop_unread_features(node: Node, edit: Transaction, facts: Facts) -> None:
    """A dense feature stays, since a request that lacks it is refused."""
    types = node.attrs["sparse_types"]
    count = len(types)
    parts = [node.outputs[at : 3 * count : count] for at in range(count)]
    kept = [at for at in range(count) if any(value.uses for value in parts[at])]
    if len(kept) == count or not any(value.uses for value in node.outputs):
        raise Decline("every sparse feature is read, or no feature is")
    examples, names, *rest = node.inputs
    attrs = {"sparse_types": [types[at] for at in kept]}
    if node.op == "ParseExample":
        keys = [rest[at] for at in kept]
        new = again(node, examples, names, *keys, *rest[count:], Nsparse=len(kept), **attrs)
    elif rest[0].constant is not None and rest[0].constant.shape == (count,):
        new = again(
            node, examples, names, rest[0].array[kept], *rest[1:], num_sparse=len(kept), **attrs
        )
    else:
        raise Decline("the features' names are no constant")
    ports = [part * count + at for part in range(3) for at in kept]
    ports += range(3 * count, len(node.outputs))
    moved: dict[int, Expr] = {old: new[port] for port, old in enumerate(ports)}
    edit.replace(node, tuple(moved.get(port) for port in range(len(node.outputs))))
