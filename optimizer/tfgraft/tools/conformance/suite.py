"""The checks in their order, and what becomes of the first failure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from tfgraft.model.model import Format, StoredModel
from tfgraft.model.options import Options, PluginSource
from tfgraft.model.reading import read_model
from tfgraft.plugins import failures
from tfgraft.plugins.discovery import locate
from tfgraft.plugins.native.op_libraries import using_op_libraries
from tfgraft.plugins.registry import Registry
from tfgraft.plugins.schedule import built_in_pass
from tfgraft.runtime.progress import announce
from tfgraft.runtime.shortages import shortage_behind
from tfgraft.testing.random_graphs import FEATURES, seeds_for
from tfgraft.tools.conformance.cases import Case
from tfgraft.tools.conformance.checker import Checker, Fault, Verdict
from tfgraft.tools.conformance.coverage import Coverage
from tfgraft.tools.conformance.patterns import cases_from_pattern
from tfgraft.tools.conformance.reproducing import reproduce
from tfgraft.tools.conformance.result import Check, Conformance, Failure, Row, Status
from tfgraft.transforms.converting import convert
from tfgraft_api import StatusError
from tfgraft_api.rules.rule_set import ONLY_TUNED

_FEWEST_FIRINGS = 12
"""In graphs from a rule's pattern, so that each alternative has a turn, whatever --graphs is."""
_ATTEMPTS_PER_FIRING = 15


def check_plugin(
    source: PluginSource,
    models: Sequence[Path] = (),
    *,
    graphs: int,
    folder: Path = Path(),
    options: Options = Options(),  # noqa: B008 - it is frozen
) -> Conformance:
    """Check a plugin, or a built-in pass by name, on `graphs` random graphs for each check.

    `options` says how the `models` are used. A failing graph is written to `folder`.
    """
    options.check()
    stored = [read_model(path) for path in models]
    builtin = built_in_pass(source)
    source = builtin.init_graph if builtin else source
    located = locate(source, options.plugin_timeout)
    result = Conformance(builtin.name if builtin else located.name, [Row(Check.REGISTRATION)])
    registry = Registry(options.plugin_timeout, options.plugin_options)
    try:
        plugin = registry.register(located, result.plugin)
    except StatusError as error:
        _fail(result, Failure(Check.REGISTRATION, error.message))
        return result
    registry.check_options()
    checker = Checker(plugin, keeps_checks=builtin is None or builtin.is_default)
    passes, plugins = ([builtin.name], []) if builtin else ([], [source])
    options = replace(
        options, passes=passes, plugins=plugins, device=checker.device, fast_math=not builtin
    )
    with using_op_libraries(options.op_library), closing(checker.worker):
        _Suite(checker, result, folder, is_built_in=builtin is not None).run(
            graphs, stored, options
        )
    return result


@dataclass
class _Suite:
    checker: Checker
    result: Conformance
    folder: Path
    is_built_in: bool
    """Many of their rules want very particular graphs, which the project's own tests give them."""
    coverage: Coverage = field(default_factory=Coverage)

    def run(self, count: int, models: Sequence[StoredModel], options: Options) -> None:
        self._check_lifecycle()
        for index, check in enumerate([Check.RESULTS, *map(Check, FEATURES)]):
            if not self.result.failure:
                self._tally(check, self._random_verdicts(check, index, count))
        if models and not self.result.failure:
            self._tally(Check.MODELS, (self._model_verdict(model, options) for model in models))
        if not self.result.failure:
            self._sum_up()
            self._check_rules()

    def _check_lifecycle(self) -> None:
        """Live in TensorFlow, several states exist at once, and some never see a graph."""
        self.result.rows.append(Row(Check.LIFECYCLE))
        optimizer = self.checker.plugin.params.optimizer
        create = optimizer.create_func or (lambda: None)
        destroy = optimizer.destroy_func or (lambda state: None)
        try:
            for _ in range(2):
                for state in [create(), create()]:
                    destroy(state)
        except (Exception, SystemExit) as error:
            if shortage := shortage_behind(error):
                raise shortage from None
            message = f"creating two states and destroying them fails: {failures.describe(error)}"
            _fail(self.result, Failure(Check.LIFECYCLE, message))

    def _random_verdicts(self, check: Check, index: int, count: int) -> Iterator[Verdict]:
        features = [check.value] if check in FEATURES else []
        fitted = () if features else self._fitted_cases(count)
        drawn = (Case.random(seeds_for(n * len(Check) + index), features) for n in range(count))
        for number, case in enumerate(chain(drawn, fitted), 1):
            announce(f"Checking {check}: graph {number}")
            verdict = self.coverage.watch(self.checker.examine, case)
            if verdict.fault:
                _fail(self.result, self._shrunk(case, verdict.fault))
            yield verdict

    def _fitted_cases(self, count: int) -> Iterator[Case]:
        """For each rule that the plugin has applied so far, until it has fired in enough."""
        wanted = max(count, _FEWEST_FIRINGS)
        for name, rule in list(self.coverage.rules.items()):
            row, before = self.coverage.rows[name], self.coverage.rows[name].fired
            for case in cases_from_pattern(rule, wanted * _ATTEMPTS_PER_FIRING):
                yield case
                if row.fired - before >= wanted:
                    break

    def _model_verdict(self, model: StoredModel, options: Options) -> Verdict:
        announce(f"Checking {model.given_path}")
        verdict = self.coverage.watch(self.checker.examine_model, model, options)
        if verdict.fault:
            message = f"on {model.given_path}, {verdict.fault.message}"
            failure = Failure(Check.MODELS, message)
            case = _frozen(model, options)
            if case and (fault := self.checker.examine(case).fault):
                failure = replace(self._shrunk(case, fault), check=Check.MODELS, message=message)
            _fail(self.result, failure)
        return verdict

    def _tally(self, check: Check, verdicts: Iterator[Verdict]) -> None:
        row, obstacles = Row(check), []
        for verdict in verdicts:
            if verdict.fault:
                return
            row.graphs += 1
            row.changed += verdict.changed
            row.compared += verdict.changed and not verdict.obstacle
            obstacles += [verdict.obstacle] if verdict.changed and verdict.obstacle else []
        if not row.compared:
            row.status = Status.NOT_COMPARED if row.changed else Status.NOT_EXERCISED
        is_first = all(earlier.status is not Status.NOT_COMPARED for earlier in self.result.rows)
        if obstacles and (check is Check.MODELS or (is_first and not row.compared)):
            self.result.notes.append(f"Not compared: {obstacles[0]}")
        self.result.rows.append(row)

    def _sum_up(self) -> None:
        """Every random graph is also a test of these two."""
        rows = [row for row in self.result.rows if row.check is not Check.MODELS]
        graphs, changed = sum(row.graphs for row in rows), sum(row.changed for row in rows)
        status = Status.PASSED if changed else Status.NOT_EXERCISED
        for check in (Check.WELL_FORMED, Check.DETERMINISM):
            self.result.rows.append(Row(check, status, graphs, changed))
        if not any(row.changed for row in self.result.rows):
            self.result.notes.append(
                "The plugin never changed a graph, so its rewrites are untested. "
                "Add --model with a model that it applies to."
            )

    def _check_rules(self) -> None:
        self.result.rules = list(self.coverage.rows.values())
        idle = [row for row in self.result.rules if not row.fired and row.reason != ONLY_TUNED]
        if idle and not self.is_built_in:
            causes = (
                f'"{row.rule}" never fired: {row.reason or "no graph had its pattern"}.'
                for row in idle
            )
            advice = "A rule that never fires is untested. Add --model with a model that it fits."
            _fail(self.result, Failure(Check.RULES, " ".join([*causes, advice])))
        elif self.result.rules:
            is_whole = all(row.fired for row in self.result.rules)
            self.result.rows.append(
                Row(Check.RULES, Status.PASSED if is_whole else Status.NOT_EXERCISED)
            )

    def _shrunk(self, case: Case, fault: Fault) -> Failure:
        announce("Shrinking a failing graph")
        return reproduce(self.checker, case, fault, self.folder)


def _fail(result: Conformance, failure: Failure) -> None:
    result.failure = failure
    passed = [row for row in result.rows if row.check is not failure.check]
    result.rows = [*passed, Row(failure.check, Status.FAILED)]


def _frozen(model: StoredModel, options: Options) -> Case | None:
    try:
        graph = convert(model, options, Format.GRAPH_DEF).meta_graphs[0].graph
    except StatusError:
        return None
    return Case(graph.to_graph_def(), graph.interface, None)
