"""The default passes on a graph in memory."""

from functools import cache, partial

from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft.execution.loaders import Request
from tfgraft.execution.observing import observe
from tfgraft.execution.workload import Workload
from tfgraft.model.graph_files import GraphDefModel
from tfgraft.model.model import Format, MetaGraph
from tfgraft.model.options import Options
from tfgraft.plugins.manager import PassManager
from tfgraft.plugins.schedule import schedule
from tfgraft_api import Graph, Settings


@cache
def default_passes():
    return schedule(Options())


def optimized(graph_def, interface, accuracy, samples=None, **settings):
    """`samples` is one request, by the names of the inputs."""
    graph = Graph.from_graph_def(graph_def)
    graph.interface = interface
    observer = _observer(interface, samples) if samples else None
    return graph, run_default_passes(graph, observer, accuracy=accuracy, **settings).is_settled


def _observer(interface, samples):
    feeds = {f"{name}:0": array for name, array in samples.items() if name in interface.feeds}
    spec = Workload.of_graph(GraphDef(), ()).spec
    return partial(observe, requests=[Request(feeds, interface.fetches)], original=spec)


def run_default_passes(graph, observer=None, **settings):
    model = GraphDefModel(Format.GRAPH_DEF, [MetaGraph((), graph, {})])
    manager = PassManager(model, Settings(**settings), observer=observer)
    unstated = graph.library.journal.unstated_edits
    manager.run(default_passes())
    assert not graph.library.journal.unstated_edits - unstated, "a pass stated no accuracy"
    assert not manager.refused
    return manager
