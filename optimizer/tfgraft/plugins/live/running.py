"""Running plugins on a graph from Grappler, so that only a sound graph goes back."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import NoReturn

from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft.plugins.idleness import why_unchanged
from tfgraft.plugins.live.activity import Activity
from tfgraft.plugins.pipeline import Pipeline, PluginError
from tfgraft.plugins.registry import Plugin
from tfgraft_api import Code, Graph, Interface, Node, StatusError, ops
from tfgraft_api.accuracy import objection
from tfgraft_api.graph.compatibility import Compatibility, features_in
from tfgraft_api.graph.reading import record_origins


class PluginWarning(RuntimeWarning):
    """A live plugin failed, or asked for something that cannot be done live."""


def run_plugins(
    plugins: Iterable[Activity],
    graph_def: GraphDef,
    fetches: Sequence[str],
    preserved: Collection[str],
) -> GraphDef | None:
    """The graph after those plugins that succeed, or None if they changed nothing."""
    graph = _read(graph_def)
    graph.interface = Interface(_feeds(graph, fetches, preserved), tuple(fetches), tuple(preserved))
    journal = graph.library.journal
    edits = journal.edits
    for activity in plugins:
        try:
            with journal.transaction():
                changed, why = _run_and_complete(activity, graph)
        except StatusError as error:
            activity.record(failed=True, why=str(error).partition("\n")[0].rstrip("."))
            warn(f"{error}\n  TensorFlow goes on without them.")
        else:
            activity.record(changed=changed, why=why)
    return graph.to_graph_def() if journal.edits != edits else None


def warn(message: str) -> None:
    warnings.warn(message, PluginWarning, stacklevel=2)


def _read(graph_def: GraphDef) -> Graph:
    """Grappler sends functions without their bodies, so they pass through as templates do."""
    graph = Graph()
    graph.library.versions.CopyFrom(graph_def.versions)
    graph.library.templates = {stub.signature.name: stub for stub in graph_def.library.function}
    graph.assign(graph_def)
    record_origins(graph.library)
    graph.library.compatibility = Compatibility(features_in(graph.library))
    graph.touched.clear()  # No plugin is to blame for these nodes.
    return graph


def _feeds(graph: Graph, fetches: Sequence[str], preserved: Collection[str]) -> tuple[str, ...]:
    """The C API does not tell the feeds, so these are all the nodes that may be fed."""
    if graph.find("_Arg", "_Retval"):
        return tuple(node.name for node in graph.find("_Arg"))
    fetched = set(fetches)

    def may_be_fed(node: Node) -> bool:  # A session does not both feed and fetch a tensor.
        return any(v.uses and f"{node.name}:{v.port}" not in fetched for v in node.outputs)

    return tuple(name for name in preserved if name in graph and may_be_fed(graph[name]))


def _run_and_complete(activity: Activity, graph: Graph) -> tuple[bool, str | None]:
    """Whether the plugin changed the graph and, if it is known, why not."""
    plugin, journal = activity.plugin, graph.library.journal
    devices = {node.name: node.device for node in graph.nodes}
    journal.events.clear()
    journal.records_declines = True
    journal.explains_mismatch = lambda node: not activity.changes
    pipeline = Pipeline(graph, activity.settings, observer=_refuse_to_observe)
    changed = pipeline.run_plugin(plugin)
    unstated = objection(None, activity.settings.accuracy)
    refusal = pipeline.refused.get(plugin)
    if any(event.detail == unstated for event in journal.events):
        refusal = unstated
    if refusal and not activity.has_warned_of_accuracy:
        activity.has_warned_of_accuracy = True
        warn(f"{plugin} was left out: {refusal}.")
    if changed:
        _complete(plugin, graph, devices)
    return changed, refusal or why_unchanged(journal.events, plugin.name)


def _refuse_to_observe(graph: Graph, values: object) -> NoReturn:
    raise StatusError(
        Code.FAILED_PRECONDITION,
        "item.observe has no samples in a live plugin. Use tfgraft optimize with --samples.",
    )


def _complete(plugin: Plugin, graph: Graph, devices: dict[str, str]) -> None:
    library = graph.library
    for op in graph.op_types:
        if not ops.is_registered(op) and op not in library:
            raise _refusal(plugin, f"used the op {op}, which this process has not registered")
    if added := [function.name for function in library]:
        raise _refusal(plugin, f'added the function "{added[0]}", which Grappler would discard')
    _place_new_nodes(graph, devices)
    if strange := {node.device for node in graph.nodes}.difference(devices.values()):
        raise _refusal(
            plugin, f'used the device "{min(strange)}", which the graph is not placed on'
        )


def _place_new_nodes(graph: Graph, devices: dict[str, str]) -> None:
    """TensorFlow has placed the graph already, and does not come back for new nodes."""
    fallback = next(filter(None, devices.values()), "")
    for node in graph:
        if not node.device:
            neighbours = (other.device for other in (*node.producers, *node.consumers))
            graph.set_device(
                node, devices.get(node.name) or next(filter(None, neighbours), fallback)
            )


def _refusal(plugin: Plugin, deed: str) -> StatusError:
    return PluginError(plugin, Code.FAILED_PRECONDITION, f"{deed}.")
