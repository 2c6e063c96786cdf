"""Going on without a built-in pass that fails, or that changes the model's results."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tfgraft.driver.float_layers import CostlyWeightsError, keeping_in_float
from tfgraft.model.model import Format
from tfgraft.model.options import Options
from tfgraft.plugins.manager import TransformError
from tfgraft.plugins.pipeline import PluginError
from tfgraft.plugins.schedule import Schedule
from tfgraft.runtime.platforms import LeftOutWarning
from tfgraft.runtime.shortages import causes
from tfgraft_api import Code, StatusError
from tfgraft_api.rules.references import BrokenReferenceError

T = TypeVar("T")

_LONGEST_EVIDENCE = 300


class BuiltInPassError(StatusError):
    """One of our own passes is at fault. The run can go on without it."""

    def __init__(self, name: str, reason: str, evidence: str) -> None:
        super().__init__(Code.INTERNAL, f'the pass "{name}" is at fault:\n  {evidence}')
        self.name = name
        headline = evidence.partition("\n")[0][:_LONGEST_EVIDENCE].removesuffix(".")
        self.note = f"Left out, because {reason}: {name}. {headline}."


@dataclass
class LeftOut:
    """What one run does without: passes, and the compression of some weights."""

    notes: dict[str, str] = field(default_factory=dict)
    """For each, by name, the summary's line."""
    float_weights: list[str] = field(default_factory=list)

    def applied_to(self, options: Options, passes: Schedule) -> tuple[Options, Schedule]:
        if "freezing" in self.notes:
            options = replace(options, keep_variables=True)
        return options, keeping_in_float(passes.without(self.notes), self.float_weights)

    def until_right(self, work: Callable[[], T]) -> T:
        """Do the work again, without each pass or weight that it finds at fault."""
        while True:
            try:
                return work()
            except CostlyWeightsError as error:
                self.float_weights += error.names
                continue
            except BuiltInPassError as error:
                if error.name in self.notes:
                    raise
                self.notes[error.name] = note = error.note
            warnings.warn(note, LeftOutWarning, stacklevel=1)


@contextmanager
def catching_built_ins(passes: Schedule, target: Format) -> Iterator[None]:
    """Turns the failure of an optional built-in pass into a `BuiltInPassError`.

    A protection is not optional: without it, the result may be wrong where it is served.
    """
    try:
        yield
    except PluginError as error:
        if not passes.is_built_in(error.plugin):
            raise
        for cause in causes(error):
            if isinstance(cause, BrokenReferenceError):  # Ours was only the first to use it.
                raise StatusError(cause.code, f"{cause}\n  Nothing was written.") from cause
        raise BuiltInPassError(error.plugin.name, "it failed", f"It {error.what}") from error
    except TransformError as error:
        if error.name != "freezing" or target is not Format.SAVED_MODEL:
            raise
        raise BuiltInPassError(error.name, "it failed", f"It {error.what}") from error
