"""How much is asked of a large model, for which each call and each first call of a trace is dear.

Every entry of the result runs on the default runtime, through every loader. What a large model
is spared is the repetition: of the same calls in every setting, and for every trace of a network.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tfgraft.execution.loaders import Loader
from tfgraft.verification.entry_points import EntryPoint
from tfgraft.verification.search import Call
from tfgraft_api import ops

LARGE_MODEL_BYTES = 2**25
"""Above this, a model gets fewer guesses, and each further trace of a network gets one call."""
_PACKAGING = ops.PLAIN_CALLS | {"Identity", "NoOp", "Cast", "Pack", "Const", "Placeholder"}
_PACKAGING |= ops.VARIABLES


def is_another_trace(entry: EntryPoint, earlier: Iterable[EntryPoint]) -> bool:
    """Whether it seems to be one of those again, under another name or with other types."""
    return any(_outline(entry) == _outline(other) for other in earlier)


def _outline(entry: EntryPoint) -> object:
    return entry.ops - _PACKAGING, len(entry.inputs)


def calls_worth_making(calls: Sequence[Call], loader: Loader, grappler: bool) -> list[Call]:
    """Of a large model without state, in one setting."""
    by_entry: dict[EntryPoint, list[Call]] = {}
    for call in calls:
        by_entry.setdefault(call.entry, []).append(call)
    chosen: list[Call] = []
    for entry, own in by_entry.items():
        is_main_loader = loader is entry.loaders[0]
        if is_main_loader and grappler:
            chosen += own
        elif grappler or (is_main_loader and entry is calls[0].entry and entry.is_signature):
            chosen += _one_for_each_output(own)
    return chosen


def calls_for_other_setting(
    calls: Sequence[Call], loader: Loader, is_large: bool, has_state: bool
) -> dict[int, Call]:
    """By position. Each entry runs in its main loader, and a large network in one trace only."""
    every = list(dict.fromkeys(call.entry for call in calls))
    entries = [
        entry
        for index, entry in enumerate(every)
        if loader is entry.loaders[0] and not (is_large and is_another_trace(entry, every[:index]))
    ]
    needs_all = has_state and bool(entries)
    return {at: call for at, call in enumerate(calls) if needs_all or call.entry in entries}


def _one_for_each_output(calls: Sequence[Call]) -> list[Call]:
    """The second call has more than one row, where the model takes that. A sample comes first."""
    by_outputs: dict[tuple[str, ...], list[Call]] = {}
    for call in calls:
        by_outputs.setdefault(call.outputs, []).append(call)
    return [
        [call for call in alike[:2] if call.is_extra == alike[0].is_extra][-1]
        for alike in by_outputs.values()
    ]
