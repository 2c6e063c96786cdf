"""Where the time goes before and after, for the page."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from tfgraft.driver.optimization import Optimization
from tfgraft.model.formatting import place
from tfgraft.tools.profiling.profiler import profile_workload
from tfgraft.tools.profiling.records import Profile


@dataclass(frozen=True)
class Times:
    tags: frozenset[str]
    """Of the meta graph that ran."""
    profiles: tuple[Profile, ...]
    """The original's, then the result's."""

    @classmethod
    def of(cls, result: Optimization, threads: int) -> Times:
        """Runs both models. Raises `StatusError` if they cannot be traced."""
        workloads = result.workloads()
        tags = frozenset(workloads[0].spec.meta_graph.meta_info_def.tags)
        return cls(tags, tuple(profile_workload(each, threads) for each in workloads))

    @property
    def ops(self) -> list[tuple[str, float, float]]:
        """Each op with its seconds in both, the slowest first."""
        old, new = ({each.op: each.seconds for each in it.ops} for it in self.profiles)
        rows = [(op, old.get(op, 0.0), new.get(op, 0.0)) for op in old | new]
        return sorted(rows, key=lambda row: -max(row[1:]))


def seconds_by_place(profile: Profile) -> dict[str, float]:
    """A call, a loop or a branch has the time of all that it runs."""
    seconds: dict[str, float] = defaultdict(float)
    for kernel in profile.nodes:
        for each in (*kernel.callers, place(kernel.product or kernel.node, kernel.function)):
            seconds[each] += kernel.seconds
    return seconds
