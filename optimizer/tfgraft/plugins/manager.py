"""The pass manager: every change to a model is run, checked, timed and counted here."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tfgraft.model.model import MetaGraph, Model
from tfgraft.plugins import failures
from tfgraft.plugins.contract import BreachError, Contract, check_input
from tfgraft.plugins.dumps import PassDumps
from tfgraft.plugins.pipeline import Pipeline
from tfgraft.plugins.protections import PROTECTIONS, opening_feeds
from tfgraft.plugins.registry import Plugin
from tfgraft.plugins.schedule import Pass, Schedule
from tfgraft.runtime.item import Chooser, Observer
from tfgraft.runtime.progress import announce, counting
from tfgraft.runtime.shortages import shortage_behind
from tfgraft.transforms.transform import Transform
from tfgraft_api import (
    Code,
    Event,
    Library,
    Lossy,
    Node,
    Settings,
    Stage,
    StatusError,
    ops,
    split_name,
)
from tfgraft_api.accuracy import loss_of

MAX_ROUNDS = 25


class TransformError(StatusError):
    """One of the host's own passes crashed, or left a broken graph."""

    def __init__(self, name: str, what: str) -> None:
        super().__init__(Code.INTERNAL, f'the pass "{name}" {what}\n  Nothing was written.')
        self.name, self.what = name, what


@dataclass
class PassReport:
    """What one pass did to nodes, over all rounds and functions."""

    name: str
    seconds: float = 0.0
    added: int = 0
    removed: int = 0
    """The nodes of a function that is dropped count too."""
    rewritten: int = 0
    rules: dict[str, int] = field(default_factory=dict)
    """How many nodes each rule rewrote or replaced."""

    def count(self, growth: int, events: Sequence[Event]) -> None:
        """`growth` is how many more nodes the model has than before these events."""
        made = sum(e.action == "added" and e.op not in ops.FUNCTION_ENDS for e in events)
        self.added += max(made, growth)
        self.removed += max(made, growth) - growth
        self.rewritten += sum(event.action == "rewritten" for event in events)
        by_rule = (e.rule for e in events if e.rule and e.action in ("rewritten", "replaced"))
        self.rules = dict(Counter(self.rules) + Counter(by_rule))


class PassManager:
    """Runs each pass on every meta graph of one model."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        chooser: Chooser | None = None,
        devices: Mapping[tuple[str, ...], str] | None = None,
        *,
        observer: Observer | None = None,
        explains: Callable[[Node], bool] = lambda node: False,
        stored_nodes: int | None = None,
    ) -> None:
        """`devices` says, by tags, which meta graphs are for another device than `settings`.

        For the nodes that `explains` picks, built-in passes too record how far their patterns
        matched. The reports add up from `stored_nodes`, which counts unopened meta graphs too.
        """
        self._explains = explains
        self._dumps: PassDumps | None = None
        self.reports: dict[str, PassReport] = {}
        self.active: set[Pass] = set()
        """The passes that have changed something."""
        self.lossy: dict[Pass, Lossy] = {}
        self.foreign_ops: dict[str, Pass] = {}
        """The ops that TensorFlow does not have, each with the pass that brought it in."""
        self.is_settled = True
        """False if the passes were still finding work after `MAX_ROUNDS`."""
        self._model = model
        own = {tags: replace(settings, device=device) for tags, device in (devices or {}).items()}
        self._pipelines = [
            Pipeline(each.graph, own.get(each.tags, settings), chooser, observer)
            for each in model.meta_graphs
        ]
        self._libraries = model.libraries
        self._is_input_checked = False
        self._known_ops = self._op_types()
        self._nodes = self._count_nodes() if stored_nodes is None else stored_nodes

    @property
    def refused(self) -> dict[Plugin, str]:
        """The plugins whose accuracy the run does not allow, and why."""
        return {p: why for pipeline in self._pipelines for p, why in pipeline.refused.items()}

    @contextmanager
    def dumping(self, dumps: PassDumps | None) -> Iterator[None]:
        """Dump the graphs now, and after each pass in the block that changes them."""
        if dumps:
            dumps.start_over(self._model)
        self._dumps = dumps
        yield
        self._dumps = None

    def run(self, schedule: Schedule, in_each_round: Sequence[Transform] = ()) -> None:
        opening = _required(opening_feeds(library.main for library in self._libraries))
        self._take_turns(schedule, Stage.FIRST)
        for plugins in schedule.rounds:
            self._settle(schedule, [*plugins, *in_each_round])
        # What an opened node computes is no longer fed, so the passes may now rewrite it.
        while schedule.rounds and self.active and self.run_pass(opening):
            self._settle(schedule, [*schedule.rounds[-1], *in_each_round])
        if self._take_turns(schedule, Stage.LAST):
            self._settle(schedule, schedule.clean_up)
        protections = (opening, *map(_required, PROTECTIONS)) if self.active else ()
        last: list[Pass] = [*protections, *schedule.transforms]
        for each in last:
            self.run_pass(each)

    def run_pass(self, each: Pass) -> bool:
        """True if it changed anything."""
        announce(f"Running {each.name}")
        with self._recording(each) as changed:
            if isinstance(each, Transform):
                self._apply(each)
            else:
                self._check_input()
                for pipeline in self._pipelines:
                    pipeline.run_plugin(each)
        if self._dumps:
            for library in changed:
                self._dumps.add(each.name, library.main)
        return bool(changed)

    def _take_turns(self, schedule: Schedule, stage: Stage) -> bool:
        changed = False
        for are_built_in, plugins in schedule.turns(stage):
            if are_built_in:
                changed |= self._settle(schedule, plugins)
                continue
            for plugin in plugins:
                changed |= self._run_round(schedule, [plugin])
        return changed

    def _settle(self, schedule: Schedule, passes: Sequence[Pass]) -> bool:
        for number in range(MAX_ROUNDS):
            if not self._run_round(schedule, passes):
                return number > 0
        self.is_settled = False
        return True

    def _run_round(self, schedule: Schedule, passes: Sequence[Pass]) -> bool:
        for graph in self._model.graphs:
            graph.shapes.refresh()
        changed = False
        for each in counting(passes, "pass"):
            explains = self._explains if schedule.is_built_in(each) else lambda node: True
            for library in self._libraries:
                library.journal.explains_mismatch = explains
            changed |= self.run_pass(each)
        return changed

    def _apply(self, transform: Transform) -> None:
        """Nothing is rolled back, since a run cannot go on without the transform."""
        journals = [library.journal for library in self._libraries]
        edits = [journal.edits for journal in journals]
        for journal in journals:
            journal.plugin, journal.accuracy = transform.name, transform.accuracy
        try:
            transform.apply(self._model)
        except (StatusError, OSError):  # These say what is wrong with the model, or a file.
            raise
        except Exception as error:
            if shortage := shortage_behind(error):
                raise shortage from None
            raise TransformError(transform.name, f"failed: {failures.describe(error)}") from error
        for journal in journals:
            journal.plugin, journal.accuracy = "", None
        if not transform.is_checked:
            return
        self._check_input()
        for meta_graph, pipeline, before in zip(
            self._model.meta_graphs, self._pipelines, edits, strict=True
        ):
            pipeline.follow_interface(roles(meta_graph))
            if meta_graph.graph.library.journal.edits != before:
                _check_output(transform, meta_graph.graph.library)

    def _check_input(self) -> None:
        """Once, so that no pass is blamed for a model that was malformed from the start."""
        if not self._is_input_checked:
            for library in self._libraries:
                check_input(library)
            self._is_input_checked = True

    @contextmanager
    def _recording(self, each: Pass) -> Iterator[list[Library]]:
        """Gives a list that, after the block, holds the libraries that were changed."""
        before = {it: (it.journal.edits, len(it.journal.events)) for it in self._libraries}
        changed: list[Library] = []
        report = self.reports.setdefault(each.name, PassReport(each.name))
        started = time.perf_counter()
        yield changed
        changed += [it for it, (edits, _) in before.items() if it.journal.edits != edits]
        events = [e for it in changed for e in it.journal.events[before[it][1] :] if e.is_change]
        if changed or isinstance(each, Transform):
            nodes, self._nodes = self._nodes, self._count_nodes()
            report.count(self._nodes - nodes, events)
        if changed:
            self._note_change(each, events)
        report.seconds += time.perf_counter() - started

    def _note_change(self, each: Pass, events: Sequence[Event]) -> None:
        self.active.add(each)
        own = each.accuracy if isinstance(each, Transform) else each.params.accuracy
        promises = {own, self.lossy.get(each), *(event.accuracy for event in events)}
        if loss := loss_of(promises):
            self.lossy[each] = loss
        for op in sorted(self._op_types() - self._known_ops):
            self._known_ops.add(op)
            if all(library.is_foreign(op) for library in self._libraries):
                self.foreign_ops[op] = each

    def _op_types(self) -> set[str]:
        return {op for graph in self._model.graphs for op in graph.op_types}

    def _count_nodes(self) -> int:
        return sum(map(_stored_nodes, self._libraries))


def roles(meta_graph: MetaGraph) -> dict[str, str]:
    """For each node that a signature names, a phrase that says so."""
    return {
        split_name(tensor.name)[0]: f'an {role} of signature "{key}"'
        for key, signature in meta_graph.signatures.items()
        for role, tensors in (("input", signature.inputs), ("output", signature.outputs))
        for tensor in tensors.values()
    }


def _required(protection: Plugin) -> Plugin:
    return replace(protection, is_required=True)


def _stored_nodes(library: Library) -> int:
    """A file has no nodes for a function's arguments, results and effects."""
    bodies = (function.body for function in library)
    return (
        len(library.main)
        + sum(len(body) - sum(map(body.count, ops.FUNCTION_ENDS)) - 1 for body in bodies)
        + sum(len(template.node_def) for template in library.templates.values())
    )


def _check_output(transform: Transform, library: Library) -> None:
    try:
        Contract(library, {}).check()
    except BreachError as breach:
        raise TransformError(transform.name, breach.message) from None
