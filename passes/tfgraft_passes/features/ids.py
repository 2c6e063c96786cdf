"""Simplify the computing of ids, by what is proved of their range and of their vocabulary."""

from tfgraft_api import Decline, Node, Transaction, Value, again, op, ops
from tfgraft_passes.constants import is_scalar
from tfgraft_passes.features.sweep import Facts


def _only_number(value: Value, facts: Facts) -> int | None:
    """The integer or flag that every element is sure to be."""
    if not (value.dtype.is_integer or value.dtype.is_bool):
        return None
    found = facts.ranges.of(value)
    return int(found.low) if found.low == found.high else None


def _take_proved_branch(node: Node, edit: Transaction, facts: Facts) -> None:
    if (flag := _only_number(node.inputs[0], facts)) is None:
        raise Decline("either branch may be chosen")
    chosen = node.inputs[1 if flag else 2]
    if chosen.shape is None or chosen.shape != node.output.shape:
        raise Decline("the branch may be broadcast")
    edit.replace(node, chosen)


def _broadcast_default(node: Node, edit: Transaction, facts: Facts) -> None:
    flags, default, ids = node.inputs
    if default.op not in ("Fill", "ZerosLike") or (number := _only_number(default, facts)) is None:
        raise Decline("it does not choose a tensor that is filled with one id")
    if not ids.dtype.is_integer or ids.shape is None or default.shape != ids.shape:
        raise Decline("the default may broadcast the ids")
    edit.replace(node, again(node, flags, number, ids))


def _drop_zero_offset(node: Node, edit: Transaction, facts: Facts) -> None:
    for ids, offset in (node.inputs, node.inputs[::-1]):
        if _only_number(offset, facts) == 0 and ids.shape and ids.shape == offset.shape:
            return edit.replace(node, ids)
    raise Decline("it does not add integer zeros")


def _fold_proved_size(node: Node, edit: Transaction, facts: Facts) -> None:
    if (number := _only_number(node.output, facts)) is None or node.output.rank != 0:
        raise Decline("it is not always the same integer")
    edit.replace(node, number)


def _count_vocabulary(node: Node, edit: Transaction, facts: Facts) -> None:
    """A word that is not found gets `bucket + size`. Where the lookup works, the size is known."""
    is_found, found, other = node.inputs
    if found.op not in ops.TABLE_FINDS or other.op not in ops.ADDS:
        raise Decline("it does not give buckets to the words outside a vocabulary")
    (handle, words, _), (bucket, count) = found.inputs, other.inputs
    is_own = count.op in ops.TABLE_SIZES and count.inputs[0] is handle
    if not is_own or (size := facts.ranges.table(handle).size) is None:
        raise Decline("the vocabulary's size is not known")
    is_tested = is_found.op == "NotEqual" and is_found.inputs[0] is found
    is_hashed = bucket.op in ops.HASH_BUCKETS and bucket.inputs[0].behind("AsString") is words
    has_one_bucket = is_hashed and bucket.attrs["num_buckets"] == 1
    is_last = is_tested and has_one_bucket and is_scalar(is_found.inputs[1].constant, -1)
    if is_last and facts.ranges.of(found).is_within(-1, size):
        ids = op.FloorMod(found, size + 1)
    else:
        ids = again(node, is_found, found, op.AddV2(bucket, size))
    edit.replace(node, ids, absorbed=[count.node])


def share_vocabulary(node: Node, edit: Transaction, facts: Facts) -> None:
    """The wide and the deep part of a model each make a table of the same words."""
    handle, words, default = node.inputs
    entries = facts.ranges.table(handle).entries
    for twin in words.consumers if entries else ():
        is_alike = twin.op == node.op and twin.inputs[1:] == [words, default]
        if not is_alike or twin.serial >= node.serial:
            continue
        is_beside = {*twin.control_inputs} == {*node.control_inputs}
        if is_beside and facts.ranges.table(twin.inputs[0]).entries == entries:
            both = again(twin, *twin.inputs)
            table = [handle.node] if handle.op == "HashTableV2" else []
            return edit.replace_all({twin: both, node: both}, absorbed=table)
    raise Decline("no equal table is asked for the same words")


STEPS = (
    (ops.SELECTS, _count_vocabulary),
    (ops.SELECTS, _take_proved_branch),
    (["SelectV2"], _broadcast_default),
    (ops.ADDS, _drop_zero_offset),
    (["Maximum", "Minimum"], _fold_proved_size),
)
