"""The two walks that every analysis is built on."""

from tfgraft.testing import parse_graph
from tfgraft_api import Graph, bottom_up, reachable

DIAMOND = {"top": ["left", "right"], "left": ["foot"], "right": ["foot", "side"], "foot": ["top"]}


def _below(name):
    return DIAMOND.get(name, [])


def test_reachable_gives_each_item_once_and_the_nearest_first():
    assert list(reachable(["top", "top"], _below)) == ["top", "left", "right", "foot", "side"]
    assert list(reachable(["top"], _below, steps=1)) == ["top", "left", "right", "foot"]


def test_bottom_up_computes_each_item_once_and_cuts_a_cycle():
    known, computed = {"side": 10}, []

    def count(name):
        computed.append(name)
        return 1 + sum(known.get(operand, 0) for operand in _below(name))

    assert bottom_up("top", _below, count, known) == 15
    assert bottom_up("right", _below, count, known) == 12
    assert computed == ["foot", "left", "right", "top"]


def test_neither_walk_recurses():
    known = {0: 0}
    assert bottom_up(50_000, lambda n: [n - 1], lambda n: known[n - 1] + 2, known) == 100_000
    assert len(reachable([50_000], lambda n: [n - 1] if n else [])) == 50_001


def test_a_function_whose_result_waits_is_written_alike_after_reading():
    graph = parse_graph("""
        def f(a: float32[2]):
            second = Cos(a)
            first = Sin(a)
            check = CheckNumerics(AddV2(first, second), message="m")
            return Neg(a)
        y = PartitionedCall([Placeholder(float32[2])], f=f)
    """)
    function = graph.library["f"]
    function.body.add_control_edge(function.body["check"], function.results[0])
    written = graph.to_graph_def()
    assert Graph.from_graph_def(written).to_graph_def() == written
