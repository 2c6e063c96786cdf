"""One trip from a stored model to a staged copy, through the pass manager."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from tfgraft.driver.baseline import Baseline
from tfgraft.driver.explanation.names import named_by
from tfgraft.driver.observing import Observer
from tfgraft.driver.portability import Portability
from tfgraft.driver.summary import ModelStatistics
from tfgraft.driver.tuning import Decision, Tuner
from tfgraft.model.history import History
from tfgraft.model.model import Model, StoredModel
from tfgraft.model.options import Options
from tfgraft.model.reading import read_model
from tfgraft.model.releases import release_notes
from tfgraft.model.staging import Staging
from tfgraft.model.target import CPU, Target, device_types
from tfgraft.plugins.dumps import PassDumps
from tfgraft.plugins.idleness import why_unchanged
from tfgraft.plugins.manager import MAX_ROUNDS, PassManager, PassReport, roles
from tfgraft.plugins.native.op_libraries import op_libraries_in_use
from tfgraft.plugins.pipeline import PluginError
from tfgraft.plugins.references import foreign_ops, offloaded_regions, with_references
from tfgraft.plugins.schedule import Pass, Schedule
from tfgraft.runtime.progress import announce
from tfgraft.transforms.converting import Conversion
from tfgraft.transforms.old_guards import spell_guards_as_assertions, too_new_guards
from tfgraft.transforms.outputs import drop_other_outputs
from tfgraft.transforms.specializing import specialize
from tfgraft.transforms.transform import Transform
from tfgraft_api import Accuracy, Code, Event, Graph, Lossy, Settings, StatusError, ops
from tfgraft_api.analysis.provenance import link_arguments
from tfgraft_api.graph.node import GUARD_SUFFIX


@dataclass(frozen=True)
class Attempt:
    """What came of it. The graphs themselves are let go, to make room for verification."""

    written: StoredModel
    targets: list[Target]
    schedule: Schedule
    """The passes that ran."""
    passes: list[PassReport]
    histories: list[History]
    lossy: dict[Pass, Lossy]
    foreign_ops: dict[str, Pass]
    """The result's ops that TensorFlow does not have, each with the plugin that brought it in."""
    libraries: list[Path]
    """The compiled plugins that had a hand in the result."""
    frozen_variables: list[str]
    dropped_functions: list[str]
    compressed_weights: list[str]
    guarded_inputs: dict[str, bool]
    """For each, whether its guard checks a size, and not only the rank."""
    decisions: list[Decision]
    notes: list[str]

    @cached_property
    def with_references(self) -> tuple[StoredModel, set[str]]:
        """The result with references in the place of vendors' ops, and those ops."""
        return with_references(self.written)

    @property
    def unrunnable(self) -> dict[str, Pass]:
        """Those of `foreign_ops` that have neither a kernel from `--op-library` nor a reference."""
        left = set().union(*map(foreign_ops, self.with_references[0].meta_graphs))
        left -= op_libraries_in_use().runnable
        return {op: plugin for op, plugin in self.foreign_ops.items() if op in left}


def attempt(
    baseline: Baseline,
    options: Options,
    schedule: Schedule,
    staging: Staging,
    tuner: Tuner,
    dumps: PassDumps | None,
) -> Attempt:
    announce("Opening the graph")
    model = baseline.open(options)
    histories = list(map(History, model.meta_graphs))
    conversion = Conversion(baseline.model, options)
    manager = PassManager(
        model,
        _settings(options),
        tuner if options.tune else None,
        {target.tags: target.device for target in conversion.targets},
        observer=Observer(baseline.model, baseline.options, model),
        explains=named_by(options.explain),
        stored_nodes=ModelStatistics.of(baseline.source).nodes,
    )
    freezing = Transform("freezing", conversion.freeze)

    if baseline.is_flattened:
        manager.run_pass(Transform("flattening", baseline.flattening, is_checked=False))
    manager.run_pass(Transform("preparing", conversion.prepare))
    if baseline.source.has_fewer_outputs:
        manager.run_pass(Transform("choosing-outputs", drop_other_outputs))
    for library in model.libraries:
        link_arguments(library)
    portability = Portability(model)
    manager.run_pass(freezing)
    manager.run_pass(Transform("specializing", partial(specialize, options=options)))

    schedule = schedule.for_devices(_device_types(model, options, conversion.targets))
    for library in model.libraries:
        library.journal.records_declines = True
    with _with_way_out(schedule), manager.dumping(dumps), tuner.running(conversion.packing):
        manager.run(schedule, in_each_round=[freezing])

    inner = _loops_and_branches(model)
    guarded_inputs = _guarded_inputs(graph for graph in model.graphs if graph not in inner)
    guarded_inside = _guarded_inputs(inner)
    if too_new_guards(model):
        manager.run_pass(Transform("old-guards", spell_guards_as_assertions))
    # Writing adds a saver and the like, of which these must not speak.
    notes = [*chain(*map(release_notes, model.libraries)), *portability.notes(options)]
    if any(guarded_inside.values()):
        notes.append("Shape check added in a loop or branch, so inputs need their declared sizes.")
    elif guarded_inside:
        notes.append("Rank check added in a loop or branch, so inputs need their declared rank.")
    manager.run_pass(Transform("writing", partial(_write, conversion, staging)))

    for history, meta_graph in zip(histories, model.meta_graphs, strict=True):
        history.end(meta_graph, roles(meta_graph))
    written = replace(read_model(staging.path), offloaded=offloaded_regions(model.libraries))
    present = set().union(*map(foreign_ops, written.meta_graphs))
    foreign = {op: plugin for op, plugin in manager.foreign_ops.items() if op in present}
    libraries = [p.library for p in schedule.others if p.library and p in manager.active]
    notes += () if libraries else _foreign_op_notes(list(foreign))
    notes += {text: None for each in model.libraries for text in each.journal.suggestions}
    events = [event for each in histories for event in each.events]
    notes += _pass_notes(manager, schedule, events)
    if options.drop_padding and not any(e.plugin == "drop-padding" and e.is_change for e in events):
        notes.append(
            "--drop-padding changed nothing. It needs frozen weights, and an output of the shape "
            "[batch, length, ...] after attention with a mask."
        )
    return Attempt(
        written=written,
        targets=conversion.targets,
        schedule=schedule,
        passes=list(manager.reports.values()),
        histories=histories,
        lossy=manager.lossy,
        foreign_ops=foreign,
        libraries=libraries,
        frozen_variables=model.frozen_variables,
        dropped_functions=model.dropped_functions,
        compressed_weights=model.compressed_weights,
        guarded_inputs=guarded_inputs,
        decisions=tuner.decisions,
        notes=[*model.notes, *schedule.notes, *notes],
    )


def _settings(options: Options) -> Settings:
    accuracy = Accuracy.FAST_MATH if options.fast_math else Accuracy.ROUNDING
    accuracy = Accuracy.EXACT if options.exact else accuracy
    return Settings(
        accuracy=accuracy,
        portable=options.portable,
        tune=options.tune,
        xla=options.xla,
        drop_padding=options.drop_padding,
    )


def _device_types(model: Model, options: Options, targets: list[Target]) -> set[str]:
    pinned_to = device_types(node.device for graph in model.graphs for node in graph.nodes)
    return {options.device or CPU, *(target.device for target in targets), *pinned_to}


def _write(conversion: Conversion, staging: Staging, model: Model) -> None:
    conversion.finish(model)
    staging.clear()
    model.write(staging.path)


@contextmanager
def _with_way_out(schedule: Schedule) -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        if error.code == Code.DATA_LOSS and error.plugin not in schedule.others:
            # Constants are decoded on demand, so a pass is the first to meet a damaged one.
            raise StatusError(error.code, str(error.__cause__)) from error.__cause__
        error.message += "\n  Nothing was written."
        if error.plugin in schedule.passes:
            error.message += f" To go on without this plugin, add --skip {error.plugin.name}."
        raise


def _loops_and_branches(model: Model) -> set[Graph]:
    """Their bodies, and all that those call. A user feeds none of their arguments."""
    found = set()
    for library in model.libraries:
        nodes = (n for graph in library.graphs for n in graph.find(*ops.LOOPS, *ops.CONDITIONALS))
        called = library.reachable(name for node in nodes for name in node.functions)
        found |= {function.body for function in map(library.get, called) if function}
    return found


def _guarded_inputs(graphs: Iterable[Graph]) -> dict[str, bool]:
    guards = (node for graph in graphs for node in graph.find("EnsureShape"))
    found: dict[str, bool] = {}
    for node in guards:
        if name := node.name.rpartition(GUARD_SUFFIX)[0]:
            has_sizes = any(isinstance(size, int) for size in node.attrs["shape"] or ())
            found[name] = found.get(name, False) or has_sizes
    return dict(sorted(found.items()))


def _foreign_op_notes(names: list[str]) -> Iterator[str]:
    if declared := sorted(filter(ops.definition, names)):
        yield f"The result needs kernels for these ops wherever it runs: {', '.join(declared)}."
    if unknown := sorted(set(names).difference(declared)):  # A vendor's op, or a misspelt one.
        yield f"The result has ops that this TensorFlow does not know: {', '.join(unknown)}."


def _pass_notes(manager: PassManager, schedule: Schedule, events: list[Event]) -> Iterator[str]:
    if not manager.is_settled:
        yield f"The passes were stopped after {MAX_ROUNDS} rounds."
    for plugin in schedule.others:
        if reason := manager.refused.get(plugin):
            yield f'The plugin "{plugin.name}" was left out: {reason}.'
        elif plugin not in manager.active and not schedule.is_built_in(plugin):
            why = why_unchanged(events, plugin.name)
            yield f'The plugin "{plugin.name}" ran and changed nothing{f": {why}" if why else ""}.'
