"""The report of one run, as plain data."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from tfgraft.model.graph_defs import bodies

if TYPE_CHECKING:
    from tfgraft.driver.explanation.records import Explanation
    from tfgraft.driver.speed import Speed
    from tfgraft.driver.tuning import Decision, FinalComparison
    from tfgraft.model.model import StoredModel
    from tfgraft.model.target import Target
    from tfgraft.plugins.manager import PassReport
    from tfgraft.verification import Verification


@dataclass(frozen=True)
class ModelStatistics:
    """What a stored model holds. `nodes` and `ops` count function bodies too."""

    path: str | None
    format: str
    nodes: int
    functions: int
    bytes: int
    ops: dict[str, int]

    @classmethod
    def of(cls, model: StoredModel) -> ModelStatistics:
        graphs = [meta_graph.graph_def for meta_graph in model.meta_graphs]
        functions = [function for graph in graphs for function in graph.library.function]
        ops = Counter(node.op for graph in graphs for body in bodies(graph) for node in body)
        path = None if model.given_path is None else str(model.given_path)
        counts = dict(sorted(ops.items()))
        return cls(path, str(model.format), ops.total(), len(functions), model.size, counts)


@dataclass(frozen=True)
class Report:
    """What one run did, and what it gained.

    `before` and `after` each have a model's `nodes`, `functions`, `bytes` and counts of `ops`.
    `frozen_variables` and `dropped_functions` are names, `notes` are the summary's remarks, and
    `seconds` is how long the run took.
    """

    before: ModelStatistics
    after: ModelStatistics
    passes: list[PassReport]
    """Their added and removed nodes make up the difference between `before` and `after`."""
    left_out: list[str]
    """Built-in passes that verification found at fault."""
    frozen_variables: list[str]
    dropped_functions: list[str]
    guarded_inputs: list[str]
    """Inputs that now refuse a shape other than their declared one."""
    rank_checked_inputs: list[str]
    """Those of `guarded_inputs` that refuse only another number of axes."""
    libraries: list[str]
    """Compiled plugins whose kernels the result needs."""
    tuning: list[Decision]
    """Each part that `--tune` considered, with its timings."""
    contest: FinalComparison | None
    """How tuning ended. None without `--tune`."""
    verification: Verification | None
    """None if it was turned off."""
    speed: Speed | None
    """The `latency`, `start_up` and `mix` as in a `Benchmark`, and the share of
    `skipped_arithmetic`. None if the models were not timed."""
    why_not_timed: str | None
    """The reason, if timing was tried and gave no `speed`."""
    notes: list[str]
    seconds: float
    explanations: list[Explanation] = field(default_factory=list)
    """For the nodes that `explain` names."""
    float_weights: list[str] = field(default_factory=list)
    """Those that `--weights` left in float32 to meet the tolerance, the costliest first."""
    targets: list[Target] = field(default_factory=list)
    """The device that each meta graph of the result is for."""

    @property
    def speedup(self) -> float | None:
        """The original's latency over the result's, if they were timed."""
        return self.speed.latency.speedup.median if self.speed else None

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"speedup": self.speedup, **asdict(self)}
