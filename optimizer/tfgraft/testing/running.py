"""Running two graphs on the same inputs, and saying how their outcomes differ."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from tfgraft.execution.sessions import as_array, make_callable, open_session
from tfgraft.model.options import Options
from tfgraft.verification import comparison
from tfgraft.verification.closeness import Closeness
from tfgraft.verification.judging import tolerance_for
from tfgraft_api import Accuracy, Array, Graph, Lossy, Value
from tfgraft_api.accuracy import Promise

Names: TypeAlias = tuple[str, ...]
Outcome: TypeAlias = dict[str, Array] | str
"""The fetched tensors by name, or the message of the error that the run ended in."""

INIT = "init"
# In inference, a batch norm may leave these outputs uninitialized.
_JUNK = ("reserve_space_1", "reserve_space_2", "reserve_space_3", "batch_mean", "batch_variance")


@dataclass(frozen=True)
class Trial:
    label: str
    """What is special about the inputs, to follow "on"."""
    feeds: Mapping[str, Array]
    breaks_declarations: bool = False
    """Whether a shape differs from the declared one, so that a guard may refuse it."""
    is_for_exact_only: bool = False
    noise: float = 0
    """The error that the original's own rounding may cause on these inputs, if it is unusual."""


@dataclass(frozen=True)
class Plan:
    """What to run in each trial: `setup`, and then the rest."""

    fetches: Names
    targets: Names
    setup: Names

    @classmethod
    def of(cls, graph: Graph) -> Plan:
        """The fetches and the kept nodes, of which one named "init" is the set-up."""
        names = [name for name in (*graph.interface.fetches, *graph.interface.keep) if name != INIT]
        values = [value for name in names for value in _values(graph, name)]
        fetches = [f"{v.node.name}:{v.port}" for v in values if _is_plain(v)]
        targets = [name for name in names if ":" not in name and not graph[name].is_fed]
        return cls(tuple(fetches), tuple(targets), (INIT,) if INIT in graph else ())


def _values(graph: Graph, name: str) -> Sequence[Value]:
    return [graph.value(name)] if ":" in name else graph[name].outputs


def _is_plain(value: Value) -> bool:
    return value.dtype not in (tf.resource, tf.variant) and value.label.split(":")[0] not in _JUNK


def run_trials(
    graph_def: GraphDef, plan: Plan, trials: Iterable[Trial], *, grappler: bool = False
) -> list[Outcome]:
    """Raises ValueError or OpError if the graph does not load, or does not end."""
    with open_session(graph_def, grappler=grappler) as session:
        return run_in_session(session, plan, trials)


def run_in_session(
    session: tf.compat.v1.Session, plan: Plan, trials: Iterable[Trial]
) -> list[Outcome]:
    runner = cache(partial(make_callable, session))

    def run(trial: Trial) -> Outcome:
        fed = tuple(name if ":" in name else f"{name}:0" for name in trial.feeds)
        fetches = tuple(name for name in dict.fromkeys(plan.fetches) if name not in fed)
        if plan.setup:
            runner((), (), plan.setup)()
        if not fetches and not plan.targets:
            return {}
        call = runner(fed, fetches, plan.targets)
        try:
            arrays = call(*(np.array(array) for array in trial.feeds.values()))
        except tf.errors.DeadlineExceededError:
            raise  # Each further trial would take as long.
        except tf.errors.OpError as error:
            return first_line(error)
        return {name: as_array(a).copy() for name, a in zip(fetches, arrays, strict=True)}

    return [run(trial) for trial in trials]


def fair_trials(graph: Graph, trials: Iterable[Trial]) -> list[Trial]:
    """oneDNN gives a convolution with an empty result the wrong shape, in any spelling."""
    op_types = (op for body in graph.library.graphs for op in body.op_types)
    is_unreliable = IsMklEnabled() and any("Conv" in op for op in op_types)
    return [trial for trial in trials if not (is_unreliable and _may_give_nothing(trial))]


def _may_give_nothing(trial: Trial) -> bool:
    """An empty batch, or an image that may have become smaller than a filter."""
    arrays = trial.feeds.values()
    is_thin = trial.breaks_declarations and any(a.ndim == 4 and 1 in a.shape[1:] for a in arrays)
    return is_thin or not all(array.size for array in arrays)


def first_line(error: Exception) -> str:
    message = error.message if isinstance(error, tf.errors.OpError) else str(error)
    return message.strip().partition("\n")[0]


def disagreement(
    trial: Trial, expected: Outcome, actual: Outcome, accuracy: Promise, noise: float = 0
) -> str | None:
    """A clause that says how the second outcome is wrong, or None if it is right.

    An error below `noise` is accepted even in a result that is close to zero.
    """
    if isinstance(expected, str):
        if isinstance(actual, str) or trial.breaks_declarations:
            return None
        return f"on {trial.label} it gives a result where the original fails with: {expected}"
    if isinstance(actual, str):
        return None if trial.breaks_declarations else f"on {trial.label} it fails with: {actual}"
    for name, want in expected.items():
        difference = _compare(want, actual[name], accuracy)
        if not difference.matches and not difference.absolute < noise:
            return f'on {trial.label} "{name}" {difference.description}'
    return None


def _compare(expected: Array, actual: Array, accuracy: Promise) -> comparison.Difference:
    if accuracy is Accuracy.EXACT:
        return comparison.compare(expected, actual, comparison.EXACT)
    tolerance = comparison.ROUNDING
    if isinstance(accuracy, Lossy):
        tolerance = tolerance_for(Options(), accuracy)
    # Whether infinities meet and give NaN depends on the order of summation.
    expected, actual = _all_nan(expected), _all_nan(actual)
    found = comparison.compare(expected, actual, tolerance)
    if found.matches and tolerance.overall is not None and comparison.is_float(expected.dtype):
        closeness = Closeness()
        closeness.add(expected, actual)
        if (loss := closeness.loss(tolerance.measure)) > tolerance.overall:
            description = f"has a {closeness.measured_by(tolerance.measure)} of {loss:.2g}"
            return replace(found, matches=False, description=description)
    return found


def _all_nan(array: Array) -> Array:
    if not comparison.is_float(array.dtype):
        return array
    return np.where(np.isfinite(array), array, np.array(np.nan, array.dtype))
