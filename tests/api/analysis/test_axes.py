"""Symbolic shapes, following an axis, and rebuilding along it."""

import numpy as np
import pytest

import tfgraft
from tests.host.plugins.fakes import plugin_of
from tfgraft.runtime.item import HostItem
from tfgraft.testing import parse_graph
from tfgraft.testing.random_graphs import random_graph, seeds_for
from tfgraft.testing.running import Plan, Trial, run_trials
from tfgraft_api import (
    EXACT,
    ROUNDING,
    Decline,
    Rewriter,
    Settings,
    Symbol,
    analysis,
    ancestors,
    declare_op,
    in_blocks,
    op,
    ops,
    partition,
    with_axes,
)
from tfgraft_api.analysis import Position
from tfgraft_api.analysis.frames import Frames

TOKENS = """
x = Placeholder(float32[None, None, 4]); flat = Reshape(x, [-1, 4])
dense = Relu(MatMul(flat, random(float32[4, 6])))
leading = Slice(Shape(x), [0], [2]); back = Reshape(dense, ConcatV2([leading, [6]], 0))
"""


def opened(text):
    graph = parse_graph(text)
    return graph, HostItem(graph, Settings())


def guards(graph):
    return {
        node.inputs[0].name: node.attrs["shape"].as_list() for node in graph.find("EnsureShape")
    }


def test_sizes_multiply_and_print_by_name():
    graph, _ = opened(TOKENS)
    x, flat, back = (graph[name].output for name in ("x", "flat", "back"))
    assert flat.shape[0] == x.shape[0] * x.shape[1] == x.shape[1] * x.shape[0] != x.shape[0]
    assert back.shape == [*x.shape[:2], 6]
    assert 2 * x.shape[0] * 3 == x.shape[0] * 6
    assert (str(flat.shape), str(back.shape.product)) == ("[batch*length, 4]", "6*batch*length")
    assert str(analysis.axis_map(flat.node)) == "[a, b, c], _ -> [a*b, c]"
    assert str(analysis.axis_map(graph["dense"].inputs[0].node)) == "[i, k], [k, j] -> [i, j]"


def test_sizes_that_may_broadcast_are_not_equal():
    graph, _ = opened(
        "x = Placeholder(float32[None]); z = Placeholder(float32[None]); y = Mul(x, z)"
    )
    assert str(graph["y"].output.shape) == "[broadcast(x.batch, z.batch)]"
    assert not analysis.follow(graph["y"].output, 0).nodes


@pytest.mark.parametrize(
    ("other", "is_sure"),
    [("0.0", True), ("Neg(x)", True), ("[1.0, 2.0]", False), ("ConcatV2([x, x], 0)", False)],
)
def test_a_comparison_that_takes_any_shapes_may_give_a_scalar(other, is_sure):
    graph, _ = opened(
        f"x = Placeholder(float32[None]); y = Equal(x, {other}, incompatible_shape_error=False)"
    )
    assert (analysis.axis_map(graph["y"]) is not None) == is_sure
    assert graph.value("y").shape == (graph.value("x").shape if is_sure else None)


def test_an_op_that_drops_an_axis_cannot_have_its_axes_moved():
    graph, _ = opened("x = Placeholder(float32[None, 2, 3, 4]); y = Mean(x, [3])")
    assert with_axes(graph["y"], [0, 0, 1], graph["y"].inputs) is None


def test_a_product_that_overflows_in_a_cast_is_no_size():
    graph, _ = opened(
        "x = Placeholder(float32[None]); wide = Mul(Size(x, out_type=int64), int64(4294967296))\n"
        "y = Cast(wide, DstT=int32)"
    )
    assert analysis.sizes_in(graph.value("wide")) is not None
    assert analysis.sizes_in(graph.value("y")) is None


def test_ops_without_a_map():
    graph, _ = opened("x = Placeholder(float32[2, 2]); y = MatrixInverse(x)")
    assert [analysis.axis_map(node) for node in graph] == [None, None]


def test_a_new_node_has_its_shape_at_once():
    graph, _ = opened("x = Placeholder(float32[None, 8, 8, 3]); y = Neg(x)")
    x = graph["x"].output
    batch, weights = x.shape[0], graph.add_constant(np.ones((3, 3, 3, 5), "float32"))
    conv = graph.add("Conv2D", [x, weights], {"strides": [1, 2, 2, 1], "padding": "VALID"}).output
    rows = graph.add("Reshape", [conv, graph.add_constant([-1, 5, 5])]).output
    flat = graph.add("Reshape", [conv, graph.add_constant([-1, 5])]).output
    inverse = graph.add("MatrixInverse", [rows]).output
    assert (conv.shape, flat.shape, inverse.shape) == ([batch, 3, 3, 5], [batch * 9, 5], rows.shape)


def test_a_shape_that_follows_from_an_undone_edit_is_forgotten():
    graph, item = opened(
        "x = Placeholder(float32[None, 2]); z = Placeholder(float32[None, 2]); y = Neg(x)"
    )
    x, z = graph.value("x"), graph.value("z")
    assert x.shape != z.shape
    with Rewriter(item, EXACT).transaction():
        graph.set_input(graph["y"], 0, z)
        assert graph.value("y").shape == z.shape
        raise Decline("on second thought")
    assert graph.value("y").shape == x.shape


@pytest.mark.parametrize(
    ("read", "guarded"),
    [
        (lambda graph: graph.value("back").shape, {"x": [None, None, 4]}),
        (lambda graph: analysis.sizes_in(graph.value("leading")), {"x": [None, None, 4]}),
        (lambda graph: analysis.follow(graph.value("back"), 0), {"x": [None, None, 4]}),
        (lambda graph: analysis.axis_map(graph["y"]), {"z": [None]}),
        (lambda graph: graph.value("back").likely_shape, {}),
    ],
)
def test_every_read_is_guarded(read, guarded):
    graph, item = opened(f"{TOKENS}z = Placeholder(float32[3]); y = Neg(z)")
    with analysis.unguarded(graph):
        assert graph.value("y").shape == [3]
    with Rewriter(item, EXACT).transaction() as edit:
        read(graph)
        edit.replace(graph["y"], op.Mul(graph.value("z"), -1))
    assert guards(graph) == guarded


def test_the_arguments_of_a_region_have_shapes_that_the_caller_guards():
    graph, item = opened("x = Placeholder(float32[None, 4]); y = Exp(Tanh(Neg(x)))")
    rewriter = Rewriter(item, EXACT)
    (region,) = partition(graph, lambda node: node.op in ("Neg", "Tanh"))
    (inner,) = graph.library[rewriter.outline(region).functions[0]].body.find("Neg")
    with rewriter.transaction(inner) as edit:
        assert inner.output.shape == [graph.value("x").likely_shape[0], 4]
        edit.replace(inner, op.Mul(inner.inputs[0], [-1.0] * 4))
    assert guards(graph) == {"x": [None, 4]}


def test_an_axis_is_followed_into_a_product_and_out_of_it():
    graph, _ = opened(f"{TOKENS}y = Softmax(Transpose(back, [0, 2, 1]))")
    batch, length, _ = graph.value("x").shape
    tokens, rows = (analysis.follow(graph.value("x"), axis) for axis in (1, 0))
    assert tokens.positions[graph.value("dense")] == Position(0, outer=batch)
    assert rows.positions[graph.value("dense")] == Position(0, inner=length)
    assert graph["y"] in rows.nodes
    assert tokens.outputs == [graph["y"].inputs[0]]


KEPT = "output_shapes=[[], [None, 4]]"
FUNCTIONS = """
def dense(a: float32):
    return Tanh(MatMul(a, random(float32[4, 4])))
def centered(a: float32):
    return Sub(a, Mean(a, [0]))
def declared(a: float32[5, 4]):
    return Neg(a)
def regrouped(a: float32):
    return Reshape(Reshape(a, [-1, 2, 2]), [-1, 4])
def reshaped(a: float32):
    return Reshape(a, [-1, 4])
def test(i: int32, a: float32):
    return Less(i, 3)
def until_small(i: int32, a: float32):
    return LogicalAnd(Less(i, 3), Greater(Sum(a, [0, 1]), 0.0))
def step(i: int32, a: float32):
    return AddV2(i, 1), PartitionedCall([a], f=dense)
def growing(i: int32, a: float32):
    return AddV2(i, 1), ConcatV2([a, a], 0)
x = Placeholder(float32[None, 4]); p = Placeholder(bool[()])
"""
declare_op(
    "AxesSwish",
    inputs=["x: float"],
    outputs=["y: float"],
    reference=lambda x: op.Mul(x, op.Softmax(x)),
)


@pytest.mark.parametrize(
    ("call", "axes"),
    [
        ("PartitionedCall([x], f=dense)", [0]),
        ("PartitionedCall([x], f=centered)", [1]),
        ("PartitionedCall([x], f=declared)", []),
        ("PartitionedCall([x], f=regrouped)", [0]),
        ("PartitionedCall([x], f=reshaped)", [0]),
        ("StatelessIf(p, [x], then_branch=dense, else_branch=dense)", [0]),
        ("StatelessIf(p, [x], then_branch=dense, else_branch=centered)", []),
        (f"StatelessWhile([0, x], cond=test, body=step, {KEPT})", [0]),
        (f"StatelessWhile([0, x], cond=until_small, body=step, {KEPT})", []),
        (f"StatelessWhile([0, x], cond=test, body=growing, {KEPT})", []),
        ("AxesSwish(x)", [0]),
    ],
)
def test_calls_loops_and_declared_ops_get_their_maps_from_their_bodies(call, axes):
    graph, _ = opened(f"{FUNCTIONS}y = {call}")
    tracks = [analysis.follow(graph.value("x"), axis) for axis in (0, 1)]
    assert [axis for axis, track in enumerate(tracks) if graph["y"] in track.nodes] == axes


@pytest.mark.parametrize(
    ("text", "axis", "shapes"),
    [
        (f"{TOKENS}y = Tanh(back)", 0, [(5, 3, 4), (1, 2, 4), (0, 2, 4), (3, 0, 4)]),
        (f"{TOKENS}y = Tanh(back)", 1, [(2, 5, 4), (3, 1, 4), (0, 3, 4), (3, 0, 4)]),
        (
            f"{FUNCTIONS}y = Neg(StatelessWhile([0, x], cond=test, body=step, {KEPT})[1])",
            0,
            [(5, 4), (1, 4)],
        ),
    ],
    ids=["batch", "tokens", "loop"],
)
def test_blocks_give_the_same_result(text, axis, shapes):
    graph = checked_in_blocks(text, "x", axis, shapes)
    assert graph.count("MatMul") + graph.count("StatelessWhile") == 3


PAIR = "x = Placeholder(float32[None, 4]); pair = IdentityN([x, Neg(x)]); y = Mul(pair[0], pair[1])"


@pytest.mark.parametrize(
    ("text", "start", "shape"),
    [
        ("x = Placeholder(float32[1, 4]); y = Mul(x, Neg(x))", "y", (1, 4)),
        (PAIR, "y", (5, 4)),
        (
            'x = Placeholder(float32[None, 4]); y = MirrorPad(x, [[0, 0], [1, 1]], mode="REFLECT")',
            "x",
            (1, 4),
        ),
    ],
    ids=["an axis of size 1", "two results of one node", "an op that refuses an empty block"],
)
def test_blocks_of_unusual_regions_give_the_same_result(text, start, shape):
    checked_in_blocks(text, start, 0, [shape])


def test_a_track_never_takes_in_a_result_that_its_node_leaves_whole():
    graph, _ = opened(PAIR)
    track = analysis.follow(graph.value("x"), 0, within=[graph["pair"], graph["y"]])
    assert list(track.nodes) == [graph["pair"]]


def checked_in_blocks(text, start, axis, shapes):
    graph, item = opened(text)
    before, rewriter = graph.to_graph_def(), Rewriter(item, ROUNDING)
    with rewriter.transaction(graph["y"]) as edit:
        track = analysis.follow(graph.value(start), axis)
        edit.replace_all(in_blocks(track, [2, 4]), absorbed=track.nodes)
    assert graph["y"].op == "ConcatV2"
    rng, plan = np.random.default_rng(0), Plan(("y:0",), (), ())
    trials = [Trial("", {"x": rng.normal(size=shape).astype("float32")}) for shape in shapes]
    outcomes = (run_trials(each, plan, trials) for each in (before, graph.to_graph_def()))
    for want, got in zip(*outcomes, strict=True):
        np.testing.assert_allclose(got["y:0"], want["y:0"], atol=1e-6, strict=True)
    return graph


@pytest.mark.parametrize("number", range(60))
def test_what_is_said_of_sizes_holds_when_a_random_graph_runs(number):
    made = random_graph(seeds_for(number), allows_v1=False)
    (graph, _), frames = opened(made.text), Frames()
    needed = [node for node in ancestors(graph.preserved) if node.is_pure and not frames.of(node)]
    values = [v for node in needed for v in node.outputs[:1] if v.dtype.is_numpy_compatible]
    values += [node.output for node in graph.find("Placeholder")]
    plan = Plan(tuple(f"{v.node.name}:0" for v in values), (), Plan.of(graph).setup)
    trials = [trial for trial in made.trials if not trial.breaks_declarations]
    for trial, outcome in zip(trials, run_trials(graph.to_graph_def(), plan, trials), strict=True):
        if isinstance(outcome, str):
            continue
        arrays = {**outcome, **{f"{name}:0": array for name, array in trial.feeds.items()}}
        real = {}
        for value in (value for value in values if value.shape is not None):
            for size, actual in zip(value.shape, arrays[f"{value.node.name}:0"].shape, strict=True):
                assert real.setdefault(size, actual if isinstance(size, Symbol) else size) == actual
        for size, actual in real.items():
            factor, unknown = analysis.factorize([size])
            if unknown.keys() <= real.keys():
                assert factor * np.prod([real[each] for each in unknown.elements()]) == actual


@pytest.mark.slow
def test_a_plugin_finds_that_minilms_scores_are_square(pretrained):
    shapes = []

    def look(state, graph, item):
        for softmax in graph.find("Softmax"):
            scores = next(node for node in ancestors([softmax]) if node.op in ops.MATRIX_PRODUCTS)
            shapes.append(scores.output.shape)

    tfgraft.optimize(pretrained / "minilm", plugins=[plugin_of(look)], verify=False)
    assert len(shapes) == 12  # Six layers, for int32 and for int64.
    assert all(isinstance(queries, Symbol) and queries == keys for *_, queries, keys in shapes)
