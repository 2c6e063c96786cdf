"""What each pass saved: the difference between two traces, shared out by provenance.

No model between two passes is run. Work that goes on as the same op counts for the last pass that
built that node again. Other work counts for the pass that took it away, or that brought it in.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tfgraft.driver.explanation.explainer import Explainer
from tfgraft.driver.explanation.rebuilds import rebuilt_as, rebuilt_from
from tfgraft.report.page.times import NodeTimes, Run
from tfgraft_api import reachable
from tfgraft_api.graph.provenance import Provenance

NO_PASS = ""


@dataclass
class Saving:
    """In one call. Negative for a pass that added work."""

    seconds: float = 0.0
    flops: int = 0


def savings_by_pass(explainer: Explainer, before: NodeTimes, after: NodeTimes) -> dict[str, Saving]:
    """They add up to the whole difference, with that of the unchanged nodes under `NO_PASS`."""
    credit = _Credit(explainer)
    savings: dict[str, Saving] = defaultdict(Saving)
    for sign, runs, pass_of in (-1, after.runs, credit.maker), (1, before.runs, credit.remover):
        for run in runs:
            saving = savings[pass_of(run)]
            saving.seconds += sign * run.kernel.seconds
            saving.flops += sign * run.kernel.flops
    return dict(savings)


class _Credit:
    def __init__(self, explainer: Explainer) -> None:
        self._provenance = explainer.provenance
        self._goes_on: dict[Provenance, str] = {}
        self._set_aside = {
            self._provenance[node]: function.set_aside_by
            for function in explainer.after.library
            for node in function.body
        }

    def maker(self, run: Run) -> str:
        """The pass behind a kernel of the result. It is also credited with what that was before."""
        if not run.nodes:
            return NO_PASS
        line = self._line(self._provenance[run.nodes[0]])
        functions = filter(None, (node.graph.function for node in run.nodes))
        makers = _passes(line, "added")
        if not any(each.origin for each in line):
            found = makers[-1:]
        else:
            found = [*(each.sped_up_by for each in functions), *makers, *_passes(line, "rewritten")]
        name = next(filter(None, found), NO_PASS)
        for each in [*line, *(self._line(self._provenance[run.last]) if run.last else ())]:
            self._goes_on.setdefault(each, name)
        return name

    def remover(self, run: Run) -> str:
        """The pass that changed a kernel of the original, or else a call around it."""
        for it in (self._provenance[node] for node in run.nodes):
            if it in self._goes_on:
                return self._goes_on[it]
            *_, last = reachable([it], rebuilt_as)
            if not last.is_gone:
                changers = _passes(self._line(last), "added", "rewritten")
                return self._set_aside.get(last) or next(iter(changers), NO_PASS)
            if found := _passes([last], "replaced", "absorbed") or _passes([last], "removed"):
                return found[0]
        return NO_PASS

    @staticmethod
    def _line(it: Provenance) -> list[Provenance]:
        return list(reachable([it], rebuilt_from))


def _passes(line: Iterable[Provenance], *actions: str) -> list[str]:
    """Those that did one of these things, the latest first."""
    events = (event for each in line for event, _, _ in reversed(each.history))
    return [event.plugin for event in events if event.action in actions]
