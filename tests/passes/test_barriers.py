"""Graphs that the runtime would get wrong once the passes have tidied them."""

import os
import subprocess
import sys
from contextlib import closing
from itertools import count

import numpy as np
import pytest

from tests.passes.fuzz.search import Workers
from tests.passes.fuzz.settings import setting_of, uses_onednn
from tests.passes.random_graphs import optimized
from tfgraft.execution.sessions import open_session
from tfgraft.testing import parse_graph
from tfgraft.testing.running import Plan, Trial, run_trials
from tfgraft.tools.conformance.cases import Case
from tfgraft_api import ROUNDING

LOOP = """
    x = Placeholder(float32[2, 2])
    count = Merge([Enter(0, frame_name="loop"), next_count])
    carried = Merge([Enter(x, frame_name="loop"), next_value])
    goes_on = LoopCond(Less(count, Const(2, after=[count])))
    turn = Identity(Switch(count, goes_on)[1])
    ports = Switch(carried, goes_on)
    a = Identity(ports[1])
    next_count = NextIteration(AddV2(turn, Const(1, after=[turn])))
    next_value = NextIteration({})
    y = Neg(Exit(ports))
"""
SNAPSHOT = """
    x = Placeholder(float32[2, 2])
    v = VariableV2(float32[2, 2])
    init = Assign(v, float32[2, 2](3))
    snapshot = {0}(v{1})
    write = Assign(v, x, after=[snapshot])
    y = Sin({0}(snapshot{1}, after=[write]))
    fetch(y)
    keep(init)
"""
GRAPHS = {
    "a sum with itself": LOOP.format("AddV2(a, a)"),
    "a sum of three copies": LOOP.format("AddN([a, a, Neg(Neg(a))])"),
    "an unsigned number taken from zero": """
        x = Placeholder(float32[2, 2])
        y = Transpose(Sub(uint8([[0]]), Cast(x, DstT=uint8)), [0, 1])
    """,
    "a fetched negation of a negation": """
        x = Placeholder(float32[2, 2])
        turned = ExpandDims(Neg(x), -1)
        y = Neg(turned)
        z = Sin(Neg(turned))
    """,
    "a bias of one number before a wider constant": """
        x = Placeholder(float32[2, 2])
        image = Transpose(Reshape(x, [1, 4, 1, 1]), [0, 2, 3, 1])
        conv = Conv2D(image, float32[1, 1, 4, 1](2), strides=[1, 1, 1, 1], padding="SAME")
        y = Neg(AddV2(Sub(conv, 1.0), [[[[1.0, 2.0]]]]))
    """,
    "a snapshot that is scaled again": SNAPSHOT.format("Mul", ", 2.0"),
    "a snapshot that is negated again": SNAPSHOT.format("Neg", ""),
}
BIASED = """
    x = Placeholder(float32[2, 2])
    image = Sin(Mul(Reshape(x, [1, 2, 2, 1]), [1.0, 2.0]))
    two = Sum(Reshape(Cos(x), [2, 2]), 0)
    one = Sum(two, 0, keep_dims=True)
    y = Tanh({})
"""
GRAPHS |= {
    total: BIASED.format(total)
    for total in (
        "AddV2(Identity(BiasAdd(image, [1.0, 2.0])), random(float32[1, 2, 2, 1]))",
        "AddV2(Identity(BiasAdd(image, two)), [0.5])",
        "AddV2(Identity(BiasAdd(image, two, data_format='NCHW')), [1.0, -1.0])",
        "AddV2(Identity(BiasAdd(image, two, data_format='NCHW')), random(float32[1, 1, 2, 2]))",
        "BiasAdd(Identity(AddV2(image, one)), [1.0, -1.0])",
        "BiasAdd(Identity(AddV2(image, two)), [1.0, -1.0], data_format='NCHW')",
        "BiasAdd(Identity(BiasAdd(image, two, data_format='NCHW')), [1.0, -1.0])",
    )
}


@pytest.mark.parametrize("text", GRAPHS.values(), ids=GRAPHS)
def test_the_result_is_right_on_the_default_runtime(text):
    graph = parse_graph(text)
    once = optimized(graph.to_graph_def(), graph.interface, ROUNDING)[0].to_graph_def()
    plan, trials = Plan.of(graph), [Trial("ones", {"x": np.ones((2, 2), np.float32)})]
    (want,) = run_trials(graph.to_graph_def(), plan, trials)
    (got,) = run_trials(once, plan, trials, grappler=True)
    assert got["y:0"].tolist() == want["y:0"].tolist()
    assert optimized(once, graph.interface, ROUNDING)[0].to_graph_def() == once


@pytest.mark.parametrize(("length", "is_kept_apart"), [("-1", True), ("t", False)])
def test_scores_that_a_mask_widens_in_an_empty_batch_are_not_fused(length, is_kept_apart):
    graph = parse_graph(f"""
        x = Placeholder(float32[None, None, 4]); s = Shape(x)
        b = GatherV2(s, 0, 0); t = GatherV2(s, 1, 0); order = int32([0, 2, 1, 3])
        q = Transpose(Reshape(x, Pack([b, t, 2, 2])), order)
        k = Transpose(Reshape(Neg(x), Pack([b, {length}, 2, 2])), order)
        mask = ExpandDims(ExpandDims(Max(x, 2), 1), 1)
        y = AddV2(Mul(BatchMatMulV2(q, k, adj_y=True), 150.0), mask)
    """)
    result = optimized(graph.to_graph_def(), graph.interface, ROUNDING)[0]
    assert ("Mul" not in [value.op for value in result["y"].inputs]) == is_kept_apart


def test_an_empty_batch_keeps_its_length_when_it_is_split_into_heads():
    graph = parse_graph("""
        x = Placeholder(float32[None, None, 4])
        batch = Placeholder(int32[()])
        dense = BiasAdd(BatchMatMulV2(x, random(float32[4, 4])), random(float32[4]))
        y = Neg(Reshape(dense, Pack([batch, -1, 2, 2])))
    """)
    once = optimized(graph.to_graph_def(), graph.interface, ROUNDING)[0].to_graph_def()
    trial = Trial("no rows", {"x": np.ones((0, 6, 4), np.float32), "batch": np.int32(0)})
    (got,) = run_trials(once, Plan.of(graph), [trial], grappler=True)
    assert got["y:0"].shape == (0, 6, 2, 2)
    assert optimized(once, graph.interface, ROUNDING)[0].to_graph_def() == once


@pytest.mark.parametrize(
    "fed",
    [
        "fed = Transpose(Abs(Transpose(x, [1, 0])), [1, 0])",
        "both = IdentityN([x, x]); fed = AddV2(both[0], both[1])",
    ],
)
def test_a_fed_node_is_not_simplified_away(fed):
    graph = parse_graph(f"""
        x = Placeholder(float32[2, 2])
        {fed}
        y = Sin(fed)
        feed(fed)
    """)
    result = optimized(graph.to_graph_def(), graph.interface, ROUNDING)[0].to_graph_def()
    feeds = {"x": np.ones((2, 2), np.float32), "fed": np.zeros((2, 2), np.float32)}
    (got,) = run_trials(result, Plan.of(graph), [Trial("zeros", feeds)], grappler=True)
    assert not got["y:0"].any()


@pytest.mark.parametrize(
    ("fed", "name"),
    [
        ("fed = Range(0, size, 1); y = Neg(fed)", "fed:0"),
        ("fed = Unpack(Fill(Pack([2, size]), 1), num=2); y = Neg(fed[1])", "fed:1"),
        ("fed = Switch(Range(0, size, 1), Less(Sum(x, [0, 1]), 9.0)); y = Neg(fed[1])", "fed:1"),
    ],
)
def test_a_fed_node_accepts_the_shapes_that_it_did(fed, name):
    graph = parse_graph(f"""
        x = Placeholder(float32[None, 5])
        size = GatherV2(Cast(Shape(x, out_type=int64), DstT=int32), 1, 0)
        {fed}
        feed(fed)
    """)
    result = optimized(graph.to_graph_def(), graph.interface, ROUNDING)[0]
    assert not result.find("GatherV2")
    with open_session(result.to_graph_def(), grappler=True) as session:
        assert session.run("y:0", {name: [1, 2]}).tolist() == [-1, -2]
        assert session.run("y:0", {"x:0": np.zeros((1, 5))}).shape == (5,)
        assert session.graph.get_tensor_by_name(name).shape.as_list() == [None]


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "channels"), [(0, 1), (1, 0)])
def test_onednn_does_not_lose_the_padding_ahead_of_a_convolution(rows, channels):
    graph = parse_graph(f"""
        x = Placeholder(float32[1, 4, 4, {3 - channels}])
        padded = Identity(Pad(x, [[0, {rows}], [1, 1], [0, 0], [0, {channels}]]))
        y = Conv2D(padded, random(float32[2, 2, 3, 2]), strides=[1, 1, 1, 1], padding="VALID")
    """)
    feeds = {"x": np.ones(graph["x"].declared_shape.as_list(), np.float32)}
    case = Case(graph.to_graph_def(), graph.interface, [Trial("ones", feeds)])
    seed = next(n for n in count() if uses_onednn(n) and setting_of(n).name == "default")
    with closing(Workers(timeout=60)) as workers:
        assert workers.examine(seed, case).kind == "clean"


SKIP_OF_ANOTHER_SIZE = """
import sys, numpy as np, tensorflow as tf
tf.compat.v1.disable_eager_execution()
tf.import_graph_def(tf.compat.v1.GraphDef.FromString(sys.stdin.buffer.read()), name="")
for rows in (64, 63, 65):
    feeds = {"x:0": np.ones((1, 32, 32, 32)), "skip:0": np.ones((1, rows, 64, 2))}
    try:
        print(tf.compat.v1.Session().run("y:0", feeds).shape[1])
    except tf.errors.InvalidArgumentError:
        print("refused")
"""


@pytest.mark.slow
def test_onednn_refuses_a_skip_connection_of_another_size():
    graph = parse_graph("""
        x = Placeholder(float32[1, 32, 32, 32]); skip = Placeholder(float32[1, None, 64, 2])
        joined = ConcatV2([ResizeNearestNeighbor(x, [64, 64]), skip], 3)
        conv = Conv2D(joined, random(float32[3, 3, 34, 32]), strides=[1, 1, 1, 1], padding="SAME")
        y = Relu(BiasAdd(conv, random(float32[32])))
    """)
    once = optimized(graph.to_graph_def(), graph.interface, ROUNDING)[0].to_graph_def()
    assert "AddN" in [node.op for node in once.node]
    assert optimized(once, graph.interface, ROUNDING)[0].to_graph_def() == once
    printed = subprocess.check_output(
        [sys.executable, "-c", SKIP_OF_ANOTHER_SIZE],
        input=once.SerializeToString(),
        env={**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1"},
    )
    assert printed.split() == [b"64", b"refused", b"refused"]
