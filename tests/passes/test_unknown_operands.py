"""No pass may fail on what an unregistered op gives, of which not even the rank is known."""

import random

import pytest

from tests.passes.random_graphs import run_default_passes
from tests.passes.test_examples import FAMILIES
from tfgraft.testing.notation import parse_graph
from tfgraft_api import Accuracy, Graph

TOKENIZED = """
    x = Placeholder(int64[None])
    y = Sub(StridedSlice(x, [1], [0], [1], end_mask=1), StridedSlice(x, [0], [-1], [1]))
    z = StridedSlice(x, [-1], [0], [1], shrink_axis_mask=1)
"""


def with_unregistered(graph, names):
    """A copy in which each of those nodes hands its result on through an unregistered op."""
    graph_def = graph.to_graph_def()
    for node in graph_def.node:
        node.input[:] = [f"{name}/custom" if name in names else name for name in node.input]
    for name in names:
        graph_def.node.add(name=f"{name}/custom", op="SomeTokenizer", input=[name])
    copy = Graph.from_graph_def(graph_def)
    copy.interface = graph.interface
    return copy


def check(graph, draws, rng):
    used = [node for node in graph if node.outputs and node.outputs[0].uses]
    used = [
        n for n in used if n.op not in ("NextIteration", "LoopCond") and not n.outputs[0].is_ref
    ]
    choices = [[node.name for node in used if node.op == "Placeholder"]]
    choices += [[node.name] for node in rng.sample(used, min(draws, len(used)))]
    for names in filter(None, choices):
        changed = with_unregistered(graph, names)
        run_default_passes(changed, accuracy=Accuracy.FAST_MATH)
        changed.to_graph_def()


def test_slices_of_a_tokenizer():
    changed = with_unregistered(parse_graph(TOKENIZED), ["x"])
    run_default_passes(changed)
    assert (changed.count("SomeTokenizer"), changed.count("StridedSlice")) == (1, 3)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_examples_behind_an_unregistered_op(family):
    rng = random.Random(0)
    for example in FAMILIES[family]:
        if example.fires:
            text, constants = example.check.args[1], example.check.keywords.get("constants")
            check(parse_graph(text, constants), 8, rng)
