"""Running plugins on a graph and its functions, checking each and rolling back a failure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft.plugins import failures
from tfgraft.plugins.contract import BreachError, Contract, malformed
from tfgraft.plugins.registry import Plugin
from tfgraft.runtime.item import Chooser, HostItem, Observer
from tfgraft.runtime.shortages import shortage_behind
from tfgraft_api import Code, Decline, Graph, Settings, StatusError, TooNewError, analysis
from tfgraft_api.accuracy import Promise, objection
from tfgraft_api.rules.guards import Guards


class PluginError(StatusError):
    """A plugin failed or broke its contract. The graph is as it was before that plugin."""

    def __init__(self, plugin: Plugin, code: Code, what: str, advice: str = "") -> None:
        super().__init__(code, f"{plugin} {what}\n  Its changes were rolled back. {advice}".strip())
        self.plugin, self.what = plugin, what


@dataclass
class Pipeline:
    """Runs plugins on one main graph and its library."""

    graph: Graph
    settings: Settings
    chooser: Chooser | None = None
    observer: Observer | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    refused: dict[Plugin, str] = field(default_factory=dict)
    """Those whose edits were undone because the run does not allow their accuracy, and why."""
    _contract: Contract | None = None
    """It holds for as long as no plugin changes anything."""
    _seen: dict[tuple[Plugin, Graph], int] = field(default_factory=dict)

    def follow_interface(self, roles: Mapping[str, str]) -> None:
        """Call it once what is preserved may have changed, which no plugin can do."""
        self.roles, self._contract = roles, None

    def run_plugin(self, plugin: Plugin) -> bool:
        """Create, optimize the main graph and each function, destroy. True if anything changed."""
        library = self.graph.library
        journal = library.journal
        edits, journal.plugin = journal.edits, plugin.name
        unstated, journal.accuracy = journal.unstated_edits, plugin.params.accuracy
        contract = self._contract = self._contract or Contract(library, self.roles)
        try:
            with journal.transaction():
                if plugin.params.accuracy is not None:
                    self._check_accuracy(plugin.params.accuracy)
                with _state(plugin) as state:
                    older, untouchable = set(library), analysis.compiled_with_random_ops(library)
                    self._optimize(plugin, state, self.graph)
                    for function in library:
                        is_own_region = function.is_outlined and function not in older
                        is_open = not is_own_region and function.name not in untouchable
                        if library.get(function.name) is function and is_open:
                            self._optimize(plugin, state, function.body)
                if journal.unstated_edits != unstated:
                    self._check_accuracy(None)
                if journal.edits != edits:
                    contract.check()
        except Decline as refusal:
            if plugin.is_required:
                raise PluginError(plugin, Code.INTERNAL, f"failed: {refusal.reason}") from refusal
            self.refused[plugin] = refusal.reason
        except BreachError as breach:
            raise PluginError(plugin, breach.code, breach.message, breach.advice) from None
        except (Exception, SystemExit) as error:
            if shortage := shortage_behind(error):
                raise shortage from None
            what = f"failed: {failures.describe(error)}"
            raise PluginError(plugin, failures.code_of(error), what) from error
        finally:
            journal.plugin, journal.accuracy, journal.shape_reads = "", None, {}
        if journal.edits != edits:
            self._contract = None
        return journal.edits != edits

    def _check_accuracy(self, promise: Promise | None) -> None:
        if reason := objection(promise, self.settings.accuracy):
            raise Decline(reason)

    def _optimize(self, plugin: Plugin, state: Any, graph: Graph) -> None:
        journal = graph.library.journal
        # A pass may look across functions from the main graph, but not from a function's body.
        stamp = journal.edits if graph.function is None else graph.version
        if self._seen.get((plugin, graph)) == stamp:
            return
        if not graph.shapes.is_stale:
            self._seen[plugin, graph] = stamp
        item = HostItem(graph, self.settings, self.chooser, self.observer)
        peeks = journal.shape_peeks
        assert plugin.params.optimizer.optimize_func, "registration checks this"
        may_give_up = nullcontext() if plugin.is_required else _aborted_means_unchanged()
        with may_give_up, journal.transaction():
            _take_result(graph, plugin.params.optimizer.optimize_func(state, graph, item))
            if journal.shape_reads and journal.edits != journal.edits_at_first_read:
                Guards().enforce(journal.shape_reads)  # For edits outside any transaction.
        journal.shape_reads = {}
        if journal.shape_peeks == peeks:  # Fresher shapes would tell it nothing.
            self._seen[plugin, graph] = stamp


def run_plugin(plugin: Plugin, graph: Graph, settings: Settings) -> bool:
    """Run one plugin by itself. True if it changed anything."""
    return Pipeline(graph, settings).run_plugin(plugin)


@contextmanager
def _state(plugin: Plugin) -> Iterator[Any]:
    optimizer = plugin.params.optimizer
    destroy = optimizer.destroy_func or (lambda state: None)
    state = optimizer.create_func() if optimizer.create_func else None
    try:
        yield state
    except BaseException:
        with suppress(Exception):  # The first failure is the one to report.
            destroy(state)
        raise
    destroy(state)


@contextmanager
def _aborted_means_unchanged() -> Iterator[None]:
    try:
        yield
    except TooNewError:
        pass  # The report says what was missing.
    except StatusError as error:
        if error.code != Code.ABORTED:
            raise


def _take_result(graph: Graph, result: object) -> None:
    if result is None or result is graph:
        return
    if not isinstance(result, GraphDef):
        raise BreachError(
            f"returned a {type(result).__name__} from its optimize_func.",
            "Return a GraphDef, or edit the graph in place and return None.",
        )
    try:
        graph.assign(result)
    except StatusError as error:
        raise malformed(error.message) from None
