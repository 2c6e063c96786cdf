"""Choosing, from a node's history, the steps that its explanation lists."""

from __future__ import annotations

from itertools import islice, pairwise, takewhile

from tfgraft.driver.explanation.records import Step
from tfgraft.driver.explanation.wording import step
from tfgraft_api import Event, ops, reachable
from tfgraft_api.graph.provenance import REMOVALS, Provenance
from tfgraft_passes import PASSES

_MOST_MISMATCHES = 4
_BUILT_IN = frozenset(each.name for each in PASSES)


def line_of(provenance: Provenance) -> list[Provenance]:
    """The node that this is a copy of, and so on, oldest first and itself last."""
    return list(reachable([provenance], lambda it: it.copy_of))[::-1]


def past(provenance: Provenance) -> list[Step]:
    """What led to a node of the result."""
    found = []
    for it, copy in pairwise([*line_of(provenance), None]):
        for event, other, _ in it.history if it else ():
            is_copy = event.action == "copied"
            if is_worth_telling(event) and (other is copy or not is_copy):
                found.append(step(event))
            if is_copy and other is copy:
                break
    return found


def future(provenance: Provenance, is_fused: bool) -> list[Step]:
    """What was done to a node of the original, and from then on to each of its successors."""
    found: dict[Step, None] = {}
    name, _, op = provenance.origin or ("", None, "")

    def tell(start: tuple[Provenance, int]) -> list[tuple[Provenance, int]]:
        it, since = start
        successors, later = set(it.successors), []
        # Skip the removal of a node that has a successor, and that of a fused node's function.
        skipped = REMOVALS if successors else ("dropped",) if is_fused else ()
        for event, other, length in it.history[since:]:
            if is_worth_telling(event) and event.action not in skipped:
                found[step(event._replace(node=event.node or name), other in successors)] = None
            # What a shared constant goes through later concerns its other readers.
            if other and other in successors and (event.action == "copied" or op != "Const"):
                later.append((other, length))
        return later

    reachable([(provenance, 0)], tell)
    return list(found)


def is_worth_telling(event: Event) -> bool:
    """Not that an argument moved up one place, or that the graph was written and read again."""
    is_renumbered = event.action == "rewritten" and event.op in ops.FUNCTION_ENDS
    return event.is_change and not is_renumbered and bool(event.op or event.function)


def left_alone(provenance: Provenance) -> list[Event]:
    """Declines and mismatches since its last rewrite. Earlier ones were about another op."""
    # Writing only renames the functions of a call.
    events = (
        e for e, _, _ in reversed(provenance.history) if e.plugin != "writing" or e.op != e.detail
    )
    return [e for e in takewhile(lambda e: e.action != "rewritten", events) if not e.is_change][
        ::-1
    ]


def refusals(nodes: list[Provenance]) -> tuple[list[Step], list[Step]]:
    """The declines, and each other rule's latest mismatch, the nearest first.

    Built-in rules are many, so a built-in pass gets one mismatch, and none if it declined.
    """
    events = [event for each in nodes for event in left_alone(each)]
    declines = [event for event in events if event.action == "declined"]
    latest = {(e.plugin, e.rule): e for e in events if e.action == "unmatched"}
    for event in declines:
        latest.pop((event.plugin, event.rule), None)
    nearest = sorted(latest.values(), key=lambda event: -event.matched)
    built_in: dict[str, Event] = {}
    for event in nearest:
        if event.plugin in _BUILT_IN and all(event.plugin != other.plugin for other in declines):
            built_in.setdefault(event.plugin, event)
    misses = [event for event in nearest if event.plugin not in _BUILT_IN]
    misses += islice(built_in.values(), _MOST_MISMATCHES)
    return list(dict.fromkeys(map(step, declines))), list(map(step, misses))
