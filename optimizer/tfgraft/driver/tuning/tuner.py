"""Answering the passes' questions: first with a survey of them all, then as timing has decided."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tfgraft.driver.tuning.microbenchmarks import (
    AS_IT_IS,
    Microbenchmark,
    Timer,
    distinct,
    key_of,
    limit_growth,
)
from tfgraft.driver.tuning.real_values import RealValues
from tfgraft.driver.tuning.records import Decision
from tfgraft.driver.tuning.sizes import WorkloadSizes
from tfgraft.driver.tuning.variants import UntimableError, VariantBuilder, region_of
from tfgraft.transforms.freezing.packing import Packing
from tfgraft_api import Graph, GrapplerItem, Node, RegionEdit, Replacement, node_cost

_MOST_CLUTTER = 16 << 20
"""Between two runs of a layer, the other weights push its own out of the caches. A part's timing
imitates that, with as many bytes as the model's weights have, up to this."""
_FLOPS_PER_BYTE = 8
_SHARE_FOR_REGIONS = 0.4


@dataclass(frozen=True)
class Plan:
    """Which offers one version of the model takes. The default takes none."""

    name: str = "untuned"
    replaces: bool = False
    edits: bool = False
    tries: str | None = None


class Tuner:
    """A `Chooser`. Its first run of the passes changes nothing, and notes what they offer."""

    def __init__(self, budget_seconds: float, threads: int = 1, has_checkpoint: bool = False):
        self.plan = Plan()
        self.feeds: Mapping[str, Sequence[int]] = {}
        self.fetches: Sequence[str] = ()
        self.real_values: RealValues | None = None
        self._packing: Packing | None = None
        self.decisions: list[Decision] = []
        """Those of the latest run of the passes."""
        self.overruled: list[Decision] = []
        """Those of a version that lost, which the report still shows."""
        self.whole_model_edits: dict[str, None] = {}
        """The labels of the edits that only a whole model's timing can judge."""
        self.editors: set[str] = set()
        """The passes that offer edits of regions."""
        self._timer, self._has_checkpoint = Timer(budget_seconds, threads), has_checkpoint
        self._is_surveying = True
        self._benchmarks: dict[Hashable, Microbenchmark] = {}
        self._by_weights: dict[Hashable, Microbenchmark] = {}
        """For a copy of a layer in a function that the workload does not run."""
        self._copied: set[Hashable] = set()
        self._weights: dict[Hashable, int] = {}
        self._reset()

    def _reset(self) -> None:
        self._sizes = WorkloadSizes(self.feeds, self.fetches, self.real_values)
        self._asked: dict[tuple[Graph, str], dict[str, Microbenchmark | None]] = defaultdict(dict)
        self._changed: set[tuple[Graph, str]] = set()
        self._weighed: set[Graph] = set()

    @contextmanager
    def running(self, packing: Packing | None = None) -> Iterator[None]:
        """For one run of the passes. Afterwards the graph goes; the timings stay.

        `packing` says how the original read its weights.
        """
        self._packing = (packing or Packing()) if self._has_checkpoint else None
        self.decisions = list(self.overruled)
        self._reset()
        try:
            yield
        finally:
            self._reset()

    def time_offers(self) -> None:
        """End the survey, and time what it found, the costliest first."""
        self._is_surveying = False
        reserve = self._timer.seconds_left * _SHARE_FOR_REGIONS * bool(self.editors)
        for benchmark in sorted(self._benchmarks.values(), key=lambda benchmark: -benchmark.cost):
            self._timer.run(benchmark, reserve)
        for weights in self._copied.intersection(self._by_weights):
            self._by_weights[weights].is_copied = True
        limit_growth(self._benchmarks.values(), sum(self._weights.values()))

    def choose(
        self, item: GrapplerItem, node: Node, options: Mapping[str, Replacement]
    ) -> str | None:
        if not (self._is_surveying or self.plan.replaces) or not self._is_new(item, node):
            return None
        region, rule = region_of(node, options), _asker(node)
        weights = (rule, *(t.key for each in region for v in each.inputs if (t := v.constant)))
        if not self._sizes.runs(node.graph):
            return self._follow(node, weights, options)
        try:
            _check_kernels(item)
            builder = VariantBuilder(self._sizes, self._packing)
            variants = distinct(list(options), builder.replaced(region, options))
        except UntimableError as obstacle:
            self.decisions.append(Decision(node.name, rule, obstacle=str(obstacle)))
            return None
        key = key_of(variants)
        if self._is_surveying and len(variants) > 1:
            benchmark = self._benchmarks.setdefault(
                key, Microbenchmark(variants, self._clutter(node.graph))
            )
            self._by_weights[weights] = benchmark
            self._enter(benchmark, region)
        elif key in self._benchmarks:  # Any other is a part of an alternative.
            return self._decide(node, self._benchmarks[key])
        return None

    def choose_edit(
        self, item: GrapplerItem, region: Sequence[Node], edits: Mapping[str, RegionEdit]
    ) -> str | None:
        """Timed when asked, since the regions depend on what has been chosen so far."""
        last = region[-1]
        self.editors.add(_asker(last))
        if not self.plan.edits or not self._sizes.runs(last.graph) or not self._is_new(item, last):
            return None
        try:
            _check_kernels(item)
            if not self._is_sized(region):
                raise UntimableError("its sizes do not follow from those of the inputs")
            builder = VariantBuilder(self._sizes, self._packing)
            others = {label: edit for label, edit in edits.items() if label != AS_IT_IS}
            ways = [edits.get(AS_IT_IS), *others.values()]
            variants = distinct(list(others), builder.edited(region, ways, item.settings))
        except UntimableError as obstacle:
            self.decisions.append(Decision(last.name, _asker(last), obstacle=str(obstacle)))
            return None
        benchmark = self._benchmarks.setdefault(
            key_of(variants), Microbenchmark(variants, self._clutter(last.graph))
        )
        if not benchmark.is_over:
            self._timer.run(benchmark)
        return self._decide(last, benchmark)

    def tries(self, item: GrapplerItem, label: str, nodes: Sequence[Node]) -> bool:
        if not (self._is_surveying or self.plan.tries == label) or item.settings.device != "CPU":
            return False
        if not self._sizes.runs(nodes[-1].graph) or not self._is_sized(nodes):
            return False
        self.whole_model_edits[label] = None
        return not self._is_surveying

    def _is_new(self, item: GrapplerItem, node: Node) -> bool:
        """Asking again could go round in circles."""
        place, function = (node.graph, node.name), node.graph.function
        if _asker(node) in self._asked[place] or place in self._changed:
            return False
        self._asked[place][_asker(node)] = None
        return not (function and function.is_outlined)

    def _is_sized(self, nodes: Sequence[Node]) -> bool:
        values = (value for node in nodes for value in (*node.inputs, *node.outputs))
        return all(self._sizes.exact(value) is not None for value in values)

    def _enter(self, benchmark: Microbenchmark, region: Sequence[Node]) -> None:
        root = region[-1]
        benchmark.count += 1
        for cost in (node_cost(node, self._sizes.likely) for node in region):
            benchmark.cost += (cost.flops or 0) + (cost.bytes or 0) * _FLOPS_PER_BYTE
        asked = self._asked[root.graph, root.name]
        for rival in filter(None, asked.values()):
            rival.rivals.add(benchmark)
            benchmark.rivals.add(rival)
        asked[_asker(root)] = benchmark

    def _follow(self, node: Node, weights: Hashable, options: Mapping[str, object]) -> str | None:
        """Spelled alike, the copies of a layer go on sharing their weights."""
        self._copied.add(weights)
        benchmark = self._by_weights.get(weights)
        if benchmark is None or benchmark.is_costly or not benchmark.is_best:
            return None
        self._changed.add((node.graph, node.name))
        return benchmark.winner if benchmark.winner in options else None

    def _decide(self, node: Node, benchmark: Microbenchmark) -> str | None:
        label, gain = (benchmark.winner, benchmark.gain) if benchmark.is_best else (None, 1.0)
        if label:
            self._changed.add((node.graph, node.name))
        decision = Decision(
            node.name, _asker(node), label, gain, benchmark.times, benchmark.obstacle
        )
        self.decisions.append(decision)
        return label

    def _clutter(self, graph: Graph) -> int:
        """Between two runs of a layer, all of the other weights pass through the caches."""
        if self._is_surveying and graph not in self._weighed:
            self._weighed.add(graph)
            tensors = filter(None, (node.tensor for node in graph.find("Const")))
            self._weights |= {(graph.function_name, t.key): t.nbytes for t in tensors}
        return min(sum(self._weights.values()), _MOST_CLUTTER)


def _asker(node: Node) -> str:
    journal = node.graph.library.journal
    return journal.rule or journal.plugin


def _check_kernels(item: GrapplerItem) -> None:
    if item.is_compiled or item.settings.device != "CPU":
        raise UntimableError("it will not run on TensorFlow's own CPU kernels")
