"""After a mismatch, finding the nodes whose kernels differ from their references."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice, takewhile

from tfgraft.driver.attempt import Attempt
from tfgraft.driver.costliest import MOST_NAMED, costliest
from tfgraft.model.formatting import some
from tfgraft.model.model import StoredModel
from tfgraft.plugins.references import comparable_nodes, has_kernel, with_references
from tfgraft.verification import Status, Verification
from tfgraft_api import Code, Node, StatusError


def check_kernels(
    attempt: Attempt, found: Verification, verify: Callable[[StoredModel], Verification]
) -> None:
    """Raises an error if the mismatch is gone once references stand in for the kernels."""
    nodes = comparable_nodes(attempt.written)

    @cache
    def with_kernels_of(*places: str) -> Verification:
        def stays(node: Node) -> bool:
            return node.place in places and has_kernel(node)

        is_all = len(places) == len(nodes)
        return found if is_all else verify(with_references(attempt.written, stays)[0])

    def error_of(places: Sequence[str]) -> float:
        alone = with_kernels_of(*places)
        is_wrong = alone.status is Status.MISMATCH
        return alone.loss + is_wrong if is_wrong or attempt.lossy else 0

    if not nodes or with_kernels_of().status is not Status.VERIFIED:
        return
    ranked = takewhile(lambda each: each[1] > 0, costliest(list(nodes), error_of))
    culprits = [places for places, _ in islice(ranked, MOST_NAMED)]
    names = sorted({nodes[place] for places in culprits or [list(nodes)] for place in places})
    lines = [f"the kernel of {', '.join(names)} gives other results than its reference."]
    if culprits:
        lines.append("A node's kernel alone, with references for the other nodes, causes this:")
        lines += (f"  {some(each)}: {_effect(with_kernels_of(*each))}" for each in culprits)
    else:
        lines.append(f"No node alone is off by too much, but together: {found.summary}")
    lines.append("Nothing was written. Check the kernel, and the attributes that it is given.")
    if attempt.lossy:
        lines.append(f"The tolerance is {found.tolerance:g}. Raise --tolerance to accept the loss.")
    for plugin in dict.fromkeys(filter(None, map(attempt.foreign_ops.get, names))):
        lines.append(f"To go on without {plugin}, add --skip {plugin.name}.")
    raise StatusError(Code.OUT_OF_RANGE if attempt.lossy else Code.INTERNAL, "\n  ".join(lines))


def _effect(found: Verification) -> str:
    is_wrong = found.status is Status.MISMATCH
    return found.summary if is_wrong else f"the {found.measure} is {found.loss:.2g}."
