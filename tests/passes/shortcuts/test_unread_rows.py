"""Every kind of selection, after every kind of layer: the same answers and the same errors."""

import textwrap

import numpy as np
import pytest

from tfgraft.plugins.pipeline import Pipeline
from tfgraft.plugins.registry import Registry
from tfgraft.testing import assert_declines, parse_graph, render_graph
from tfgraft.testing.running import Plan, Trial, disagreement, run_trials
from tfgraft_api import ROUNDING, Settings
from tfgraft_passes import PASSES
from tfgraft_passes.shortcuts import unread_rows, worth

INPUTS = """
    x = Placeholder(float32[None, None, 4]); mask = Placeholder(float32[None, None])
    at = Placeholder(int32[None]); places = Placeholder(int32[None, 2]); keep(x, mask, at, places)
    s = Shape(x); b = GatherV2(s, 0, 0); t = GatherV2(s, 1, 0); rows = Reshape(x, [-1, 4])
    w = random(float32[4, 4]); order = int32([0, 2, 1, 3])
"""
LAYERS = {
    "flat": "h = Reshape(Tanh(MatMul(rows, w)), Pack([b, t, 4]))",
    "einsum": 'h = Tanh(AddV2(Einsum([x, w], equation="btc,cd->btd"), x))',
    "time-major": """
        turned = Reshape(Transpose(x, [1, 0, 2]), [-1, 4])
        h = Transpose(Reshape(Tanh(MatMul(turned, w)), Pack([t, b, 4])), [1, 0, 2])
    """,
    "positions": """
        table = GatherV2(random(float32[9, 4]), Range(0, t, 1), 0)
        h = Tanh(Softplus(AddV2(BatchMatMulV2(x, w), table)))
    """,
    "a mask that may broadcast": "h = Tanh(BatchMatMulV2(Mul(x, ExpandDims(mask, 2)), w))",
    "attention": """
        heads = Pack([b, -1, 2, 2]); keys = Transpose(Reshape(x, heads), order)
        queries = Transpose(Reshape(MatMul(rows, w), heads), order)
        penalty = Reshape(mask, Pack([b, 1, 1, t]))
        odds = Softmax(Sub(BatchMatMulV2(queries, keys, adj_y=True), penalty))
        mixed = Reshape(Transpose(BatchMatMulV2(odds, keys), order), [-1, 4])
        h = Reshape(Tanh(AddV2(MatMul(mixed, w), rows)), s)
    """,
}
ALL_BUT = "begin_mask=1, end_mask=1"
SELECTIONS = {
    "first": f"y = StridedSlice(h, [0, 0], [0, 1], [1, 1], {ALL_BUT}, shrink_axis_mask=2)",
    "from the end": f"y = StridedSlice(h, [0, -2], [0, -1], [1, 1], {ALL_BUT}, shrink_axis_mask=2)",
    "by the shape": f"""
        last = Pack([0, Sub(GatherV2(Shape(h), 1, 0), 1)])
        y = StridedSlice(h, last, AddV2(last, 1), [1, 1], {ALL_BUT}, shrink_axis_mask=2)
    """,
    "range": "y = StridedSlice(h, [0, -2], [0, 0], [1, 1], begin_mask=1, end_mask=3)",
    "backwards": "y = StridedSlice(h, [0, 0], [0, 0], [1, -3], begin_mask=3, end_mask=3)",
    "several axes": """
        y = StridedSlice(h, [0, 0, 1, 0], [0, 0, 2, 4], [1, 1, 1, 1],
            new_axis_mask=1, ellipsis_mask=2, shrink_axis_mask=4)
    """,
    "slice": "y = Slice(h, [0, 1, 0], [-1, 2, -1])",
    "gather": "y = GatherV2(h, [2, 0], 1)",
    "gather of any number": "y = GatherV2(h, places, -2)",
    "one for each example": "y = GatherV2(h, at, 1, batch_dims=1)",
    "two for each example": "y = GatherV2(h, places, 1, batch_dims=1)",
    "coordinates": "y = GatherNd(h, Pack([Range(0, b, 1), at], axis=1))",
    "flat rows": "y = GatherV2(Reshape(h, [-1, 4]), Reshape(at, [-1]), 0)",
    "top k": "top, best = TopKV2(mask, 2); y = GatherV2(h, best, 1, batch_dims=1)",
    "where": "y = GatherNd(h, Where(Greater(mask, 0.7)))",
    "two readers": "y = GatherV2(h, 0, 1); z = GatherV2(h, at, 1, batch_dims=1)",
    "squeezed": f"""
        y = Squeeze(StridedSlice(h, [0, 0], [0, 1], [1, 1], {ALL_BUT}), squeeze_dims=[1])
    """,
    "one part": "p0, part, p2, p3 = Split(2, h, num_split=4); y = Neg(part)",
    "one of a list": "p0, p1, part, p3 = Unpack(h, axis=-1, num=4); y = Neg(part)",
}
ACROSS_EXAMPLES = list(SELECTIONS)[9:16]
"""They pick from the batch and the tokens as one axis, which ends where those change places."""
SIZES = [(2, 6), (3, 3), (1, 2), (2, 1), (0, 3), (2, 0)]


@pytest.fixture(autouse=True)
def any_saving_pays(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 0)


def graph_of(layer, selection):
    text = "\n".join(map(textwrap.dedent, (INPUTS, LAYERS[layer], SELECTIONS[selection])))
    return text + ("\nfetch(y, z)" if "z =" in text else "\nfetch(y)")


def rewritten(text):
    graph = parse_graph(text)
    pipeline = Pipeline(graph, Settings(accuracy=ROUNDING))
    passes = [each for each in PASSES if each.name in ("unread-rows", "gathered-rows")]
    assert any(pipeline.run_plugin(Registry().register(p.init_graph, p.name)) for p in passes)
    return graph


def requests():
    rng = np.random.default_rng(0)

    def request(batch, length, mask_length, low, high):
        feeds = {
            "x": rng.standard_normal((batch, length, 4), "float32"),
            "mask": rng.random((batch, mask_length), "float32"),
            "at": rng.integers(low, high, batch, "int32"),
            "places": rng.integers(low, high, (batch, 2), "int32"),
        }
        return Trial(f"sizes {batch}, {length}, {mask_length}; indices {low} to {high}", feeds)

    for batch, length in SIZES:
        yield request(batch, length, length, 0, max(length, 1))
    yield from (request(2, 9, 9, *indices) for indices in [(0, 9), (9, 10), (-1, 0)])
    yield from (request(2, 5, 1, 0, 5), request(2, 1, 5, 0, 5), request(2, 5, 7, 0, 5))


def pairs():
    """The quick ones have each layer and each selection."""
    for number, selection in enumerate(SELECTIONS):
        for other, layer in enumerate(LAYERS):
            if layer == "time-major" and selection in ACROSS_EXAMPLES:
                continue
            is_quick = number % len(LAYERS) == other
            yield pytest.param(layer, selection, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("layer", "selection"), list(pairs()))
def test_the_answers_and_the_errors_stay(layer, selection):
    text = graph_of(layer, selection)
    original, graph, trials = parse_graph(text), rewritten(text), list(requests())
    assert "h" not in graph, render_graph(graph)
    plan = Plan.of(original)
    expected, actual = (run_trials(each.to_graph_def(), plan, trials) for each in (original, graph))
    assert not isinstance(expected[0], str), expected[0]
    for trial, want, got in zip(trials, expected, actual, strict=True):
        assert isinstance(want, str) == isinstance(got, str), (trial.label, want, got)
        assert not disagreement(trial, want, got, ROUNDING), render_graph(graph)


def test_a_small_model_gets_no_shortcut(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 1)
    text = graph_of("flat", "first")
    assert_declines(unread_rows.optimize, text, "too little work", accuracy=ROUNDING)


def test_rows_that_something_else_reads_are_still_computed():
    text = graph_of("einsum", "first") + "\nz = Sum(h, 1)\nfetch(z)"
    assert_declines(unread_rows.optimize, text, accuracy=ROUNDING)


@pytest.mark.parametrize("has_one_reader", [False, True])
def test_the_work_is_not_copied_for_many_selections(has_one_reader):
    parts = (f"Neg(all[{n}])" if has_one_reader else f"GatherV2(h, {n}, 1)" for n in range(9))
    text = f"""
        h = Tanh(BatchMatMulV2(Placeholder(float32[2, 64, 32]), random(float32[32, 32])))
        {"all = Unpack(h, axis=1, num=64)" if has_one_reader else ""}
        y = AddN([{", ".join(parts)}])
    """
    assert_declines(unread_rows.optimize, text, accuracy=ROUNDING)


def test_the_queries_are_picked_but_not_the_keys():
    (softmax,) = rewritten(graph_of("attention", "first")).find("Softmax")
    assert softmax.output.shape.as_list() == [None, 2, 1, None]
