"""`metric=`: the user's own measure of a result, such as recall or AUC."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from tfgraft.execution.loaders import Arrays
from tfgraft.model.options import Metric, Options
from tfgraft.verification.budget import is_another_trace
from tfgraft.verification.entry_points import EntryPoint
from tfgraft.verification.result import MetricCheck
from tfgraft.verification.search import Call
from tfgraft_api import Code, StatusError

METRIC_TOLERANCE = 0.01


def measured_entry(entries: Iterable[EntryPoint], options: Options) -> EntryPoint | None:
    """The one whose outputs the metric is given. `entries` has the default signature first."""
    return min(
        (entry for entry in entries if entry.outputs),
        key=lambda entry: (
            entry.body is not None,
            -sum(each.entry == entry.name for each in entry.samples),
            not entry.samples,
            entry.is_signature == bool(options.outputs),
        ),
        default=None,
    )


def speaks_for(measured: EntryPoint, entry: EntryPoint) -> bool:
    """Whether the entry seems to be the measured one again, as `serve` is in a Keras export."""
    is_alike = entry.body is not None or entry.outputs.keys() == measured.outputs.keys()
    return is_alike and is_another_trace(entry, [measured])


def check_metric(answers: Mapping[Call, tuple[Arrays, Arrays]], options: Options) -> MetricCheck:
    """`answers` has the original's and the result's, for each call in order."""
    assert options.metric
    pairs = [[_real_rows(call, each) for each in pair] for call, pair in answers.items()]
    original, result = (_joined([pair[side] for pair in pairs]) for side in (0, 1))
    baseline = _score(options.metric, original, original)
    if baseline is None:
        message = "metric gives no finite number for the original's outputs against themselves."
        raise StatusError(Code.INVALID_ARGUMENT, message)
    allowed = METRIC_TOLERANCE if options.tolerance is None else options.tolerance
    return MetricCheck(baseline, _score(options.metric, original, result), allowed)


class _Outputs(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        """As in the options, "y" is the tensor "y:0"."""
        if f"{key}:0" in self:
            return self[f"{key}:0"]
        raise KeyError(f"{key} is none of the outputs: {', '.join(self)}")


def _real_rows(call: Call, answer: Arrays) -> Arrays:
    """Without those that were repeated to fill a fixed batch."""
    if not (sample := call.sample):
        return answer
    filled = (sample.fixed_batch,)
    return {k: a[: sample.rows] if a.shape[:1] == filled else a for k, a in answer.items()}


def _joined(answers: Sequence[Arrays]) -> Mapping[str, Any]:
    """Each output's rows in one array, or in a list if their shapes differ."""
    joined: dict[str, Any] = {}
    for key in dict.fromkeys(key for answer in answers for key in answer):
        parts = [np.atleast_1d(answer[key]) for answer in answers if key in answer]
        is_even = len({part.shape[1:] for part in parts}) == 1
        joined[key] = np.concatenate(parts) if is_even else [row for p in parts for row in p]
    return joined


def _score(metric: Metric, original: Mapping[str, Any], result: Mapping[str, Any]) -> float | None:
    """The metric gets copies, since it may sort or normalize them in place."""
    try:
        score = float(metric(_Outputs(deepcopy(original)), _Outputs(deepcopy(result))))
    except Exception as error:
        message = f"metric must take two mappings of outputs and give a number, but: {error!r}"
        raise StatusError(Code.INVALID_ARGUMENT, message) from error
    return score if math.isfinite(score) else None
