"""`item.observe` shows a plugin what the user's requests compute."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import graph_def
from tests.host.model import builders
from tests.host.plugins.fakes import plugin_of, traced
from tfgraft.execution import observing
from tfgraft_api import StatusError

v1 = tf.compat.v1
X = np.array([1.0, -2.0, 3.0], np.float32)
SQUARED = "x = Placeholder(float32[None]); y = Abs(Square(x))"


def observed(model, op, samples=None, choose=lambda node: node.outputs, **options):
    """As lists, what is seen at the nodes of that op in every graph."""
    seen = []

    def optimize(state, graph, item):
        for node in graph.find(op):
            seen.extend([each.tolist() for each in arrays] for arrays in item.observe(choose(node)))

    samples = {"x": X} if samples is None else samples
    tfgraft.optimize(model, plugins=[plugin_of(optimize)], samples=samples, verify=False, **options)
    return seen


def test_a_frozen_graph_shows_its_inner_values_under_any_names():
    def both(node):
        return [node.output, node.inputs[0]]

    seen = observed(graph_def(SQUARED), "Square", choose=both, rename={"x": "z"}, passes=[])
    assert seen == [[[1, 4, 9], [1, -2, 3]]]


def test_without_samples_there_is_nothing():
    assert observed(graph_def(SQUARED), "Square", samples={}) == []


def test_a_row_that_the_model_rejects_costs_no_other(tmp_path):
    (tmp_path / "a.txt").write_text("2\n7\n1\n")
    lookup = graph_def("x = Placeholder(int32[None]); y = GatherV2([1.0, 2.0, 4.0], x, 0)")
    assert observed(lookup, "GatherV2", tmp_path / "a.txt") == [[[4]], [[2]]]


def test_the_graph_is_read_when_it_is_asked_for():
    seen = []

    def optimize(state, graph, item):
        [square] = graph.find("Square")
        results = item.observe([square.output])
        graph.redefine(square, "Neg", list(square.inputs), {})
        seen.extend(array.tolist() for (array,) in results)

    options = {"samples": {"x": X}, "verify": False, "passes": []}
    tfgraft.optimize(graph_def(SQUARED), plugins=[plugin_of(optimize)], **options)
    assert seen == [[1, 4, 9]]


@pytest.mark.parametrize("keep_variables", [False, True])
def test_a_v1_model_has_its_variables_and_tables(tmp_path, keep_variables):
    with builders.v1_graph() as session:
        x = v1.placeholder(tf.string, [None])
        entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.0, 2.0])
        found = tf.lookup.StaticHashTable(entries, 0.0).lookup(x)
        y = tf.square(found * v1.Variable(3.0, use_resource=False))
        builders.save_v1(
            session, tmp_path / "m", {"x": x}, {"y": y}, main_op=v1.tables_initializer()
        )
    seen = observed(tmp_path / "m", "Square", {"x": ["b", "?", "a"]}, keep_variables=keep_variables)
    assert seen == [[[36, 0, 9]]]


@pytest.fixture(scope="module")
def with_functions(tmp_path_factory):
    root = builders.module(scale=tf.Variable(2.0))
    root.unused = tf.function(lambda x: tf.sin(x), input_signature=[builders.VECTOR])

    def serve(x):
        start = (0, tf.square(x * root.scale))
        steps = tf.size(x)
        _, x = tf.while_loop(lambda i, _: i < steps, lambda i, y: (i + 1, -y), start)
        return tf.cond(x[0] > 0, lambda: tf.cos(x), lambda: tf.abs(x))

    return builders.save_module(tmp_path_factory.mktemp("observed") / "m", root, serve)


@pytest.mark.parametrize("keep_variables", [False, True])
def test_the_body_behind_a_signature(with_functions, keep_variables):
    assert observed(with_functions, "Square", keep_variables=keep_variables) == [[[4, 16, 36]]]


def test_a_loop_gives_its_values_in_each_step(with_functions):
    steps = [[[-4, -16, -36]], [[4, 16, 36]], [[-4, -16, -36]]]
    assert observed(with_functions, "Neg", passes=[]) == steps


@pytest.mark.parametrize(("op", "expected"), [("Abs", [[[4, 16, 36]]]), ("Cos", []), ("Sin", [])])
def test_what_the_samples_do_not_run_gives_nothing(with_functions, op, expected):
    assert observed(with_functions, op, passes=[]) == expected


def test_arguments_need_no_child(with_functions, monkeypatch):
    monkeypatch.setattr(observing, "Sandbox", None)
    assert observed(with_functions, "Mul", choose=lambda node: node.inputs[:1]) == [[X.tolist()]]


def test_v1_loops_and_branches():
    def build():
        x = v1.placeholder(tf.float32, [None], name="x")
        _, y = v1.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.square(y)), (0, x))
        v1.cond(y[0] > 0, lambda: -y, lambda: tf.cos(y))

    was_enabled = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    try:
        model = traced(build)
    finally:
        if was_enabled:
            v1.enable_control_flow_v2()
    assert observed(model, "Square", passes=[]) == [[[1, 4, 9]], [[1, 16, 81]]]
    assert observed(model, "Cos", passes=[]) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("k = Placeholder(float32[1]); y = Square(Mul(x, k))", '"k", which the samples leave out'),
        ("y = Square(Reshape(x, [2, -1]))", "cannot be observed on the samples: .*reshape"),
        ("y = Square(PyFunc([x], token='t', Tout=[float32]))", "needs the op PyFunc"),
    ],
)
def test_what_cannot_be_observed_is_an_error(text, words):
    with pytest.raises(StatusError, match=words):
        observed(graph_def(f"x = Placeholder(float32[None]); {text}"), "Square", passes=[])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["cifar-frozen", "kws-dscnn", "lstm-frozen", "mnist-conv", "taxi-estimator"]
)
def test_real_models_show_the_same_products_with_and_without_their_variables(real_models, name):
    case = json.loads((real_models / name / "case.json").read_text())
    feeds = sorted((real_models / name).glob("feeds.*npz"))[-1]
    options = {"inputs": case.get("inputs", []), "outputs": case.get("outputs", []), "passes": []}
    model = real_models / name / case["model"]
    frozen = observed(model, "MatMul", feeds, **options)
    assert frozen
    if model.is_dir():
        kept = observed(model, "MatMul", feeds, keep_variables=True, **options)
        for (ours,), (theirs,) in zip(frozen, kept, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
