import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfgraft
from tests.host.commands import run
from tests.host.verification.models import save_v2, v1
from tests.running import run_graph
from tfgraft.model.reading import read_model
from tfgraft.transforms import flattening
from tfgraft.transforms import inlining as inlining
from tfgraft_api import StatusError

CNN = "fixtures/models/tiny_cnn"
RELU = "tiny_cnn/re_lu/Relu"
ROW = np.float32([[1, -2]])


def cut(model, *inputs, **options):
    result = tfgraft.optimize(model, inputs=inputs, cut=True, **options)
    assert result.report.verification.status == "verified"
    assert not result.report.left_out
    assert not any("not verified" in note for note in result.report.notes)
    return result


def input_keys(result):
    return set(result.written.meta_graphs[0].signature_def["serving_default"].inputs)


def call(result, **inputs):
    loaded = tf.saved_model.load(result.written.path)
    tensors = {key: tf.constant(value) for key, value in inputs.items()}
    [output] = loaded.signatures["serving_default"](**tensors).values()
    return output.numpy()


@pytest.fixture(scope="module")
def activation_and_scores():
    """From TensorFlow's own freezing and loading, which share nothing with ours."""
    image = np.random.default_rng(0).random((2, 16, 16, 3), np.float32)
    loaded = tf.saved_model.load(CNN)
    signature = loaded.signatures["serving_default"]
    frozen = convert_variables_to_constants_v2(signature).graph.as_graph_def()
    [name] = [node.name for node in frozen.node if node.name.endswith(RELU)]
    [activation] = run_graph(frozen, {"image:0": image}, [f"{name}:0"])
    return activation, signature(image=tf.constant(image))["scores"].numpy()


def test_a_keras_export_is_cut_into_a_frozen_graph(tmp_path, activation_and_scores):
    activation, scores = activation_and_scores
    out = tmp_path / "tail.pb"
    result = run("optimize", CNN, out, "--inputs", RELU, "--cut")
    assert result.exit_code == 0, result.output
    assert "verified" in result.stdout.lower()
    assert "not verified" not in result.stdout.lower()
    graph_def = v1.GraphDef.FromString(out.read_bytes())
    assert [node.name for node in graph_def.node if node.op == "Placeholder"] == [RELU]
    [found] = run_graph(graph_def, {f"{RELU}:0": activation}, ["StatefulPartitionedCall_1:0"])
    np.testing.assert_allclose(found, scores, atol=1e-5)


@pytest.mark.parametrize("keep_variables", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_keras_export_is_cut_into_a_saved_model(activation_and_scores, keep_variables):
    activation, scores = activation_and_scores
    result = cut(CNN, RELU, keep_variables=keep_variables)
    signatures = result.written.meta_graphs[0].signature_def
    assert set(signatures["serve"].inputs) == input_keys(result) == {RELU}
    assert "serve" in result.report.dropped_functions
    np.testing.assert_allclose(call(result, **{RELU: activation}), scores, atol=1e-5)
    [explanation] = result.explain(RELU)
    assert [(place.node, place.op) for place in explanation.now] == [(RELU, "Placeholder")]


@pytest.mark.slow
def test_other_options_take_the_name_of_the_cut(activation_and_scores):
    activation, scores = activation_and_scores
    result = cut(CNN, RELU, set_shape={RELU: activation.shape}, rename={RELU: "features"})
    np.testing.assert_allclose(call(result, features=activation), scores, atol=1e-5)


def test_a_lookup_ahead_of_the_cut_does_not_keep_the_old_input(tmp_path):
    table = tf.Variable([1.0, 2.0, 3.0])

    def served(x):
        found = tf.gather(table, tf.cast(x > 0, tf.int32))
        return tf.abs(found, name="middle") * table[2]

    result = cut(save_v2(tmp_path / "model", served, [table]), "middle")
    assert input_keys(result) == {"middle"}
    assert call(result, middle=ROW).tolist() == [[3, -6]]


def test_the_placeholder_has_the_sizes_that_tracing_knew(tmp_path):
    def served(x):
        middle = tf.boolean_mask(x, x[0] < 1e9, axis=1)
        middle = tf.abs(middle, name="middle")
        middle.set_shape([None, 2])
        return -middle

    result = cut(save_v2(tmp_path / "model", served), "middle")
    assert '"middle" is now an input: float32[?, 2].' in result.report.notes


def test_state_is_still_written(tmp_path):
    total = tf.Variable(0.0)

    def served(x):
        total.assign_add(1.0)
        return tf.multiply(x, total, name="middle") + total

    result = cut(save_v2(tmp_path / "model", served, [total]), "middle")
    assert call(result, middle=ROW).tolist() == [[2, -1]]


def test_a_table_is_still_filled_from_its_asset(tmp_path):
    (tmp_path / "words.txt").write_text(
        "zero\none\n1.000000\n"
    )  # The last is a number that x can be.
    lines = tf.lookup.TextFileIndex
    source = tf.lookup.TextFileInitializer(
        str(tmp_path / "words.txt"), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
    )
    table = tf.lookup.StaticHashTable(source, -1)

    def served(x):
        return table.lookup(tf.strings.as_string(x, name="words"))

    result = cut(save_v2(tmp_path / "model", served, [table]), "words")
    assert call(result, words=[["one", "two"]]).tolist() == [[1, -1]]


@pytest.fixture(scope="module")
def tangled(tmp_path_factory):
    def traced(function, **options):
        return tf.function(function, autograph=False, **options)

    twice = traced(lambda x: tf.exp(tf.sin(x, name="repeated") + x))
    other = traced(lambda x: tf.cos(x, name="namesake"))
    compiled = traced(lambda x: tf.tanh(x, name="compiled"), jit_compile=True)

    def served(x):
        [y] = tf.while_loop(lambda y: y[0, 0] < 3, lambda y: [tf.add(y, 9.0, name="looped")], [x])
        y = tf.cond(x[0, 0] > 0, lambda: tf.negative(y, name="branched"), lambda: y)
        left, right = tf.split(x, 2, axis=1, name="halves")
        y += left * right + tf.abs(other(x), name="namesake")
        return compiled(twice(twice(y)))

    return save_v2(tmp_path_factory.mktemp("tangled") / "model", served)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("while/looped", "inside a loop or branch.*While node"),
        ("cond/branched", "inside a loop or branch.*If node"),
        ("repeated", "computed by several calls"),
        ("namesake", "is in 2 functions.*namesake@"),
        ("compiled", "must stay whole"),
        ("halfs", 'Did you mean "halves"'),
        ("halves:2", "halves"),
        ("y", "a key of the signature"),
    ],
)
def test_what_cannot_be_cut_is_an_error(tangled, name, words):
    with pytest.raises(StatusError, match=words):
        tfgraft.optimize(tangled, inputs=[name], cut=True)


@pytest.mark.slow
def test_a_function_and_a_port_choose_the_tensor(tangled):
    library = read_model(tangled).meta_graphs[0].graph_def.library
    [function] = [f for f in library.function if any(n.op == "Cos" for n in f.node_def)]
    result = cut(tangled, f"namesake@{function.signature.name}", "halves:1")
    assert input_keys(result) == {"x", "namesake", "halves:1"}
    assert "Cos" not in result.report.after.ops


def test_a_fault_in_flattening_is_caught(monkeypatch):
    def faulty(graph, names):
        outside = inlining.inline_around(graph, names)
        [softmax] = graph.find("Softmax")
        graph.redefine(softmax, "Sigmoid", list(softmax.inputs))
        return outside

    monkeypatch.setattr(flattening, "inline_around", faulty)
    with pytest.raises(StatusError, match="inlining for --cut changes"):
        tfgraft.optimize(CNN, inputs=[RELU], cut=True)
