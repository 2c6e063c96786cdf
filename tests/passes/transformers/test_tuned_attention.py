import numpy as np
import pytest

from tests.running import run_graph
from tfgraft.plugins.pipeline import Pipeline
from tfgraft.plugins.registry import Registry
from tfgraft.testing import parse_graph
from tfgraft.testing.choosing import FixedChooser
from tfgraft_api import Settings
from tfgraft_passes import PASSES

ATTENTION = """
x = Placeholder(float32[None, 8, None, 2])
y = BatchMatMulV2(Softmax(BatchMatMulV2(x, x, adj_y=True)), x)
"""


@pytest.mark.parametrize(
    ("label", "parts"),
    [("heads 1 at a time", 8), ("heads 4 at a time", 2), ("heads and blocks of queries", 32)],
)
def test_each_alternative_is_right_at_any_length(label, parts):
    graph = parse_graph(ATTENTION)
    (subject,) = (each for each in PASSES if each.name == "tuned-attention")
    pipeline = Pipeline(graph, Settings(tune=True), FixedChooser(label))
    pipeline.run_plugin(Registry().register(subject.init_graph))
    assert len(graph.find("Softmax")) == parts
    for length in (3, 400):
        feeds = {"x:0": np.random.default_rng(0).random((2, 8, length, 2), np.float32)}
        (want,), (got,) = (
            run_graph(each.to_graph_def(), feeds, ["y:0"])
            for each in (parse_graph(ATTENTION), graph)
        )
        np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)


def test_xla_is_left_all_heads_at_once():
    offered = []

    class Listener(FixedChooser):
        def choose(self, item, node, options):
            offered.extend(options)

    (subject,) = (each for each in PASSES if each.name == "tuned-attention")
    pipeline = Pipeline(parse_graph(ATTENTION), Settings(tune=True, xla=True), Listener(None))
    pipeline.run_plugin(Registry().register(subject.init_graph))
    assert offered == ["heads and blocks of queries"]
