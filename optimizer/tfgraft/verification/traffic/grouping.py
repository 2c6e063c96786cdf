"""Rows are joined into calls, and as many calls are kept as a run has time for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfgraft.execution.sandbox import bytes_in
from tfgraft.model.samples import Sample
from tfgraft.verification.traffic.callees import Callee
from tfgraft.verification.traffic.items import (
    FEWEST_REQUESTS,
    MOST_CALLS,
    MOST_ROWS_IN_A_CALL,
    drawn_from,
)

_FEWEST_CALLS_OF_ROWS = 8
_CALL_BYTES = 256 * 2**20
"""Of all values in a call of rows: about a fifth of a second of a transformer."""
_DECODED_BYTES = 256
"""For each byte of a string, which may be a picture of sizes that no shape shows."""


def grouped(samples: Sequence[Sample], callees: Mapping[str | None, Callee]) -> list[Sample]:
    """Neighbouring rows of the same shapes share a call. Nothing is padded or reordered."""
    calls = []
    for alike in _runs(samples):
        first = alike[0]
        size = first.fixed_batch or (_batch(first, callees[first.entry]) if alike[1:] else 1)
        calls += [_joined(alike[at : at + size]) for at in range(0, len(alike), size)]
    return calls


def affordable(
    calls: Sequence[Sample], callees: Mapping[str | None, Callee], sources: int
) -> list[Sample]:
    """Those that one of so many sources may have."""
    typical = calls[len(calls) // 2]
    most = _FEWEST_CALLS_OF_ROWS if typical.are_rows else FEWEST_REQUESTS
    if len(calls) * sources > most:
        cost = _cost(typical, callees[typical.entry], 1) if typical.entry in callees else 0
        most = max(most, min(MOST_CALLS, int(most * _CALL_BYTES / max(cost, 1))))
    return drawn_from(calls, max(1, most // sources))[0]


def _runs(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    run: list[Sample] = []
    for sample in samples:
        if run and not _may_join(run[0], sample):
            yield run
            run = []
        run.append(sample)
    yield from [run] if run else ()


def _may_join(a: Sample, b: Sample) -> bool:
    if not (a.are_rows and b.are_rows and a.batched):
        return False
    if (a.entry, a.batched, a.feeds.keys()) != (b.entry, b.batched, b.feeds.keys()):
        return False
    return all(
        array.shape == b.feeds[name].shape
        if name in a.batched
        else np.array_equal(array, b.feeds[name])
        for name, array in a.feeds.items()
    )


def _batch(row: Sample, callee: Callee) -> int:
    cost = _cost(row, callee, MOST_ROWS_IN_A_CALL)
    size = MOST_ROWS_IN_A_CALL
    while size > 1 and cost > _CALL_BYTES:
        size, cost = size // 2, cost / 2
    return size


def _cost(sample: Sample, callee: Callee, copies: int) -> float:
    """Of a call with so many copies of its rows."""
    arrays = sample.arrays
    shapes = {
        name: (len(array) * copies, *array.shape[1:]) if name in sample.batched else array.shape
        for name, array in arrays.items()
    }
    strings = {name: array for name, array in arrays.items() if array.dtype.kind == "O"}
    decodes = any(op.startswith("Decode") for op in callee.entry.ops)
    return callee.footprint(shapes).total + decodes * _DECODED_BYTES * copies * bytes_in(strings)


def _joined(rows: Sequence[Sample]) -> Sample:
    first = rows[0]
    if not (first.are_rows and first.batched):
        return first
    stacked = {name: np.concatenate([row.feeds[name] for row in rows]) for name in first.batched}
    places = tuple(row.places[0] for row in rows)
    return replace(first, feeds={**first.feeds, **stacked}, places=places).take(range(len(rows)))
