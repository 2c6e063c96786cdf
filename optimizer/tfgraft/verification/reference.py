"""One meta graph of the original: the calls to make, and what it answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.execution.allowlist import RANDOM, any_in
from tfgraft.execution.graph_index import GraphIndex, TensorName
from tfgraft.execution.loaders import Arrays, Loader
from tfgraft.execution.sandbox import (
    SAMPLE_TIMEOUT_FACTOR,
    Cause,
    Failure,
    LoadSpec,
    Sandbox,
    bytes_in,
    unload,
)
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.opening import choose_meta_graphs
from tfgraft.model.options import Options
from tfgraft.model.samples import Samples
from tfgraft.model.target import target_of
from tfgraft.runtime.progress import counting
from tfgraft.runtime.worker import Worker, borrowed_worker
from tfgraft.verification.binding import Binding, in_original
from tfgraft.verification.budget import LARGE_MODEL_BYTES, is_another_trace
from tfgraft.verification.entry_points import EntryPoint, EntryPointFinder
from tfgraft.verification.guesses import Guesser
from tfgraft.verification.hints import hints_for
from tfgraft.verification.initializers import setup_steps
from tfgraft.verification.jitter import Jitter, add_jitter
from tfgraft.verification.lookups import FINDS, LookupLog, Site, add_watchers, sites_run_by
from tfgraft.verification.positions import longest_sequence
from tfgraft.verification.reach import reach_of_outputs
from tfgraft.verification.repertoire import Effort
from tfgraft.verification.samples import Unused, by_tensor, with_assumptions, with_samples
from tfgraft.verification.saved_functions import saved_functions, unused_traces
from tfgraft.verification.screening import Screening
from tfgraft.verification.search import Call, Found, Search
from tfgraft.verification.traffic import read_samples, read_warm_up
from tfgraft.verification.windows import CONVOLUTIONS, add_window_checks
from tfgraft.verification.words import known_words
from tfgraft_api import Code, Graph, Lossy, Node, StatusError, suggestion

Outcomes = list[Arrays | Failure]

_MAX_LOSSES = 6
"""The crashes and timeouts that all signatures together may cause."""


class Reference:
    def __init__(
        self,
        model: StoredModel,
        meta_graph: MetaGraphDef,
        options: Options,
        samples: Samples,
        worker: Worker,
        lossy: Lossy | None = None,
    ) -> None:
        self.lossy = lossy
        self.options = options = by_tensor(options, meta_graph)
        self.target = target_of(meta_graph, options)
        self.worker = worker
        self.tags = sorted(meta_graph.meta_info_def.tags)
        self.graph = GraphIndex(meta_graph.graph_def)
        _check_names(self.graph, options)
        steps = setup_steps(model, meta_graph, self.graph, options)
        self.samples = samples
        sample_bytes = max((bytes_in(each.arrays) for each in samples.calls), default=0)
        self.spec = LoadSpec(model, meta_graph, steps, sample_bytes)
        self.timeout_factor = SAMPLE_TIMEOUT_FACTOR if samples else 1.0
        self._model = model
        self._meta_graph = meta_graph
        self.is_large = model.size > LARGE_MODEL_BYTES
        objects = meta_graph.object_graph_def
        self._has_objects = model.format is Format.SAVED_MODEL and bool(objects.nodes)
        functions = (
            [*saved_functions(objects, self.graph, options.signatures)] if self._has_objects else []
        )
        unused = unused_traces(objects, self.graph, functions)
        self._new_sandbox = partial(Sandbox, self.spec, worker, unused=unused)
        self._sandbox = self._new_sandbox()
        self._watched: Sandbox | None = None
        self._log: LookupLog | None = None
        self._losses: Counter[bool] = Counter()
        """By `Call.is_extra`, so that our own calls never keep a sample from running."""
        self._found: dict[EntryPoint, Found] = {}
        self._size_limits: frozenset[int] | None = None
        self._outcomes: dict[object, Outcomes] = {}
        self.failures: dict[Loader, Failure] = {}
        """Why a loader cannot load it."""
        self.entries: list[EntryPoint] = []
        self.unused_samples: Unused = {}
        if self._start(Loader.SESSION) or (self._has_objects and self._start(Loader.OBJECTS)):
            entries = [with_assumptions(e, options) for e in (*self._find_entries(), *functions)]
            warm_ups = read_warm_up(model, options)
            self.entries, self.unused_samples = with_samples(entries, samples.calls, warm_ups)

    @property
    def has_state(self) -> bool:
        """Whether a call may change what the next one gives."""
        return any(entry.writes_state or entry.is_random for entry in self.entries)

    def close(self) -> None:
        self._sandbox.close()
        if self._watched:
            self._watched.close()

    def _start(self, loader: Loader) -> bool:
        if loader in self.failures:
            return False
        if failure := self._sandbox.start(loader, grappler=False, fresh=False):
            self.failures[loader] = failure
        return failure is None

    def _find_entries(self) -> Iterator[EntryPoint]:
        finder = EntryPointFinder(self.graph, self._sandbox.describe, self.options)
        offered = tuple(Loader) if self._has_objects else (Loader.SESSION,)
        loaders = tuple(loader for loader in offered if loader not in self.failures)
        if any(op.startswith("Anonymous") and "Table" in op for op in self.graph.ops):
            loaders = loaders[::-1]  # In a session, such a table is empty again in every call.
        return finder.entries(self._model, self._meta_graph, loaders)

    def expect_tests(self, size_limits: frozenset[int]) -> None:
        """A result has run-time tests, so the search must try to get to both sides of each."""
        if self._size_limits is None or not size_limits <= self._size_limits:
            self._size_limits = size_limits.union(self._size_limits or ())
            self._found.clear()
            self._outcomes.clear()

    def found(self, entry: EntryPoint) -> Found:
        """Every entry is searched with one loader, and the others make the same calls."""
        if entry not in self._found:
            searched = (other for other, found in self._found.items() if found.moved)
            is_repeat = self.is_large and is_another_trace(entry, searched)
            longest = None if is_repeat else longest_sequence(self._traced_nodes(entry))
            effort = Effort(self.is_large, is_repeat, longest, lossy=self.lossy is not None)
            self._found[entry] = self.search(entry, replace(effort, size_limits=self._size_limits))
        return self._found[entry]

    def answering_loader(self, entry: EntryPoint, wanted: Loader) -> Loader:
        """The wanted one, unless only the other can run the original."""
        found = self.found(entry)
        return found.loader if wanted is found.unusable or wanted in self.failures else wanted

    @property
    def screenings(self) -> list[Screening]:
        """What the searches so far made of the samples."""
        return [found.screening for found in self._found.values()]

    def calls_so_far(self, entry: EntryPoint) -> list[Call]:
        return self._found[entry].calls if entry in self._found else []

    def search(self, entry: EntryPoint, effort: Effort) -> Found:
        first, *others = entry.loaders
        found = self._search_with(first, entry, effort)
        if others and found.other_loader_could_help:
            second = self._search_with(others[0], entry, effort)
            if second.calls and len(second.reasons) < len(found.reasons):
                return replace(second, unusable=first)
        return found

    def _search_with(self, loader: Loader, entry: EntryPoint, effort: Effort) -> Found:
        is_watched = _needs_watching(entry, effort)
        watched = self._start_watching(loader) if is_watched else None
        if not watched and not self._start(loader):
            reason = f"{loader} cannot load the original: {self.failures[loader].reason}"
            reasons = dict.fromkeys(entry.outputs, reason)
            return Found(reasons=reasons, loader=loader, other_loader_could_help=True)
        sandbox = watched or self._sandbox
        inputs = entry.inputs
        body = self._traced_body(entry)
        hints = {i.key: hints_for(body, i.tensor, sandbox.read_variable) for i in inputs}
        takes_text = any(each.dtype.kind == "O" for each in inputs)
        words = known_words(self._model, self.graph) if takes_text else ()
        run = partial(self._try, sandbox, in_original(entry, loader))
        guesser = Guesser(inputs, hints, words, self._log if watched else None)
        reach = reach_of_outputs(self.graph, entry)
        found = replace(Search(entry, guesser, reach, run, effort).run(), loader=loader)
        return replace(found, answers={}) if watched else found

    def _start_watching(self, loader: Loader) -> Sandbox | None:
        if not (self._watched and self._log):
            self._watched = self._new_sandbox(instrument=_watch)
            self._log = LookupLog(self.graph, self._watched.source.folder)
        failure = self._watched.start(loader, grappler=False, fresh=False)
        self._log.take()  # What loading looked up is no call's doing.
        return None if failure else self._watched

    def tables_never_hit(self, entries: Sequence[EntryPoint]) -> list[Site]:
        """The lookups whose tables could hold anything, for all that these entries' calls show."""
        if self._log is None:
            return []
        called = [e for e in entries if self.found(e).calls and not e.ops.isdisjoint(FINDS)]
        sites = [site for e in called for site in sites_run_by(self.graph, self._nodes_of(e))]
        return self._log.never_hit(sites, {each for e in called for each in self.found(e).lookups})

    @cached_property
    def _traced(self) -> Graph:
        """For following inputs to their uses, which only suggests values to try."""
        with suppress(StatusError):  # TensorFlow may load what we find malformed.
            return Graph.from_graph_def(self._meta_graph.graph_def)
        return Graph()

    def _traced_body(self, entry: EntryPoint) -> Graph:
        if entry.body is None:
            return self._traced
        function = self._traced.library.get(entry.body)
        return function.body if function else Graph()

    def _traced_nodes(self, entry: EntryPoint) -> list[Node]:
        body = self._traced_body(entry)
        if entry.body:
            return list(body.nodes)
        return [body[node.name] for node in self._nodes_of(entry) if node.name in body]

    def _nodes_of(self, entry: EntryPoint) -> list[NodeDef]:
        if entry.body:
            return [NodeDef(op=entry.body)]
        ends = [*entry.outputs.values(), *(f"^{name}" for name in entry.targets)]
        return self.graph.needed_by(ends, {i.tensor for i in entry.inputs if not i.optional})

    def _try(self, sandbox: Sandbox, binding: Binding, call: Call) -> Arrays | Failure:
        """However many entries crash or never end, only a few are waited for."""
        if self._losses[call.is_extra] >= _MAX_LOSSES:
            return Failure(Cause.LOST, "too many other calls crashed or did not finish")
        outcome = binding.run(call, sandbox, 1.0 if call.is_extra else self.timeout_factor)
        self._losses[call.is_extra] += isinstance(outcome, Failure) and outcome.cause is Cause.LOST
        return outcome

    def calls(self, entries: Sequence[EntryPoint]) -> list[Call]:
        """The entries take turns, twice over if they write state, so each sees the others' work."""
        turns = zip_longest(*(self.found(entry).calls for entry in entries))
        calls = [call for turn in turns for call in turn if call is not None]
        return calls * 2 if any(entry.writes_state for entry in entries) else calls

    def expected(self, entries: Sequence[EntryPoint], loader: Loader) -> Outcomes:
        """What `calls` should give. Without state, the search has seen that, in some loader."""
        answers = [self.found(call.entry).answers.get(call) for call in self.calls(entries)]
        known: Outcomes = [each for each in answers if each is not None]
        is_enough = len(known) == len(answers) and not self.has_state
        return known if is_enough else self.outcomes(entries, loader)

    @cached_property
    def may_be_random(self) -> bool:
        """Also where the calls are not, but an initializer is."""
        is_in_setup = any_in(RANDOM, self.graph.ops_run_by(self.graph.main.node_defs))
        return is_in_setup or any(entry.is_random for entry in self.entries)

    def outcomes(
        self,
        entries: Sequence[EntryPoint],
        loader: Loader,
        *,
        grappler: bool = False,
        jitter: Jitter | None = None,
        attempt: int = 0,
    ) -> Outcomes:
        """What `calls` give from a fresh state. Each is computed once."""
        key = (tuple(entries), loader, grappler, jitter, attempt)
        if key not in self._outcomes:
            calls = self.calls(entries)
            bindings = {entry: in_original(entry, loader) for entry in entries}
            sandbox = self._sandbox
            if jitter:
                disturb = partial(add_jitter, jitter=jitter)
                sandbox = self._new_sandbox(instrument=disturb)
            failure = sandbox.start(loader, grappler=grappler, fresh=self.has_state or attempt > 0)
            self._outcomes[key] = replay(calls, bindings, sandbox, failure, self.timeout_factor)
            if jitter:
                sandbox.close()
        return self._outcomes[key]


def _needs_watching(entry: EntryPoint, effort: Effort) -> bool:
    """Whether a guess may miss a table, or be too small for a convolution."""
    varies = effort.only_batch is None
    shapes = [i.shape for i in entry.inputs if i.value is None or (varies and i.is_sampled)]
    guesses_sizes = any(shape is None or None in shape[1:] for shape in shapes)
    return not entry.ops.isdisjoint((*FINDS, *(CONVOLUTIONS if guesses_sizes else ())))


def _watch(graph_def: GraphDef) -> None:
    add_watchers(graph_def)
    add_window_checks(graph_def)


@contextmanager
def references(
    model: StoredModel, options: Options, lossy: Lossy | None = None
) -> Iterator[list[Reference]]:
    """One for each meta graph that the options choose."""
    samples = read_samples(model, options)
    with ExitStack() as resources:
        worker = resources.enter_context(borrowed_worker())
        resources.callback(unload, worker)
        opened = [
            resources.enter_context(
                closing(Reference(model, each, options, samples, worker, lossy))
            )
            for each in choose_meta_graphs(model, options)
        ]
        loaded = [reference for reference in opened if reference.entries]
        named = set(map(TensorName.parse, options.inputs))
        for (sample, name), reason in loaded[0].unused_samples.items() if loaded else ():
            is_unused = all((sample, name) in reference.unused_samples for reference in loaded)
            if is_unused and not _is_idle_input(name, named, loaded):
                where = f" This is in {sample.places[0].text}." if samples.given > 1 else ""
                raise StatusError(Code.INVALID_ARGUMENT, reason + where)
        yield opened


def _is_idle_input(name: str, named: set[TensorName], opened: Sequence[Reference]) -> bool:
    """One that `--inputs` names and no output reads. A request may well hold it."""
    read = (each for reference in opened for entry in reference.entries for each in entry.inputs)
    return TensorName.parse(name) in named and not any(each.is_named(name) for each in read)


def main_reference(opened: Sequence[Reference]) -> Reference:
    return max(opened, key=lambda reference: "serve" in reference.tags)


def _check_names(graph: GraphIndex, options: Options) -> None:
    nodes = graph.main.nodes
    for flag in ("inputs", "outputs", "keep"):
        for node, port in map(TensorName.parse, getattr(options, flag)):
            if node not in nodes:
                message = f'--{flag}: the graph has no node "{node}". {suggestion(node, nodes)}'
                raise StatusError(Code.NOT_FOUND, message)
            outputs = graph.output_types(nodes[node])
            if port and graph.op_def(nodes[node]) and port >= len(outputs):
                message = f'--{flag}: the node "{node}" has no output {port}.'
                raise StatusError(Code.OUT_OF_RANGE, message)


def replay(
    calls: Sequence[Call],
    bindings: Mapping[EntryPoint, Binding],
    sandbox: Sandbox,
    fatal: Failure | None,
    timeout_factor: float,
) -> Outcomes:
    """After a `fatal` failure to start, or a crash that loses the state, every call fails."""
    outcomes: Outcomes = []
    for call in counting(calls, "call"):
        outcomes.append(fatal or bindings[call.entry].run(call, sandbox, timeout_factor))
        if isinstance(last := outcomes[-1], Failure) and last.cause is Cause.LOST:
            fatal = last
    return outcomes
