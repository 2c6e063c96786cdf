"""Compressed weights are widened as the model is loaded, and never in a call."""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfgraft
from tests.host.model.builders import (
    all_nodes,
    call_v1,
    call_v2,
    module,
    save_module,
    save_v1,
    v1,
    v1_graph,
    weights,
)
from tfgraft.driver.optimization import run
from tfgraft.model.options import Options
from tfgraft.model.reading import read_model

pytestmark = pytest.mark.slow

IDS = np.int32([3, 1, 4])
SPEC = tf.TensorSpec([None], tf.int32, name="x")
ROWS, WIDTH = 42_000, 64  # Above the 10 MB at which the last of the runtime's folders gives up.


def decoder(ids, table, step):
    """A tied table, and a weight that is read in a loop and in a function."""

    @tf.function(autograph=False)
    def advance(state):
        return tf.tanh(state @ step)

    state = tf.gather(table, ids) * 200
    [state] = tf.while_loop(lambda _: True, lambda s: [advance(s)], [state], maximum_iterations=2)
    return tf.matmul(state, table, transpose_b=True)


def save(kind, path):
    make = tf.constant if kind == "constants" else tf.Variable
    values = weights(ROWS, WIDTH), weights(WIDTH, WIDTH)
    if kind == "v1":
        with v1_graph() as session:
            x = v1.placeholder(tf.int32, [None], name="x")
            return save_v1(session, path, {"x": x}, {"y": decoder(x, *map(make, values))})
    held = [*map(make, values)]
    return save_module(path, module(held=held), lambda x: decoder(x, *held), SPEC)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    return {kind: save(kind, folder / kind) for kind in ("v1", "v2", "constants")}


@pytest.fixture(scope="module")
def compressed(originals, tmp_path_factory):
    out = tmp_path_factory.mktemp("compressed") / "out"
    result = tfgraft.optimize(originals["v2"], weights="int8", samples={"x": IDS})
    assert result.report.verification.status == "verified"
    result.save(out)
    return out


def run_traced(path, original):
    """The answer, and the ops that the call ran after the runtime had optimized them."""
    signature = read_model(original).meta_graphs[0].signature_def["serving_default"]
    with v1_graph() as session:
        if path.is_dir():
            v1.saved_model.load(session, ["serve"], str(path))
        else:
            tf.import_graph_def(read_model(path).meta_graphs[0].graph_def, name="")
        metadata, options = v1.RunMetadata(), v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        feeds = {signature.inputs["x"].name: IDS}
        y = session.run(signature.outputs["y"].name, feeds, options, metadata)
    labels = (n.timeline_label for each in metadata.step_stats.dev_stats for n in each.node_stats)
    return y, {label.partition(" = ")[2].partition("(")[0] for label in labels}


def write(model, out, **options):
    return run(read_model(model), Options(verify=False, **options), out).report


def assert_close(actual, expected):
    assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("kind", "out", "options"),
    [
        ("v1", "out", {"weights": "int8"}),
        ("v1", "out.pb", {"weights": "int8"}),
        ("v2", "out", {"weights": "float16"}),
        ("v2", "out.pb", {"weights": "float16"}),
        ("v2", "out", {"weights": "int8", "portable": True}),
        ("constants", "out", {"weights": "int8"}),
    ],
)
def test_no_call_widens_a_weight(originals, tmp_path, kind, out, options):
    original, out = originals[kind], tmp_path / out
    report = write(original, out, **options)
    assert (
        report.after.bytes < {"int8": 0.3, "float16": 0.52}[options["weights"]] * ROWS * WIDTH * 4
    )
    expected = call_v1(original, x=IDS)["y"]
    y, ops = run_traced(out, original)
    assert_close(y, expected)
    assert any("Tanh" in op for op in ops)
    assert not ops & {"Cast", "ConcatV2"}
    if out.is_dir():
        assert_close(call_v2(out, x=IDS)["y"], expected)


def test_a_function_outlives_the_loaded_model(compressed):
    serve = tf.saved_model.load(compressed).serve
    gc.collect()
    assert_close(serve(IDS)["y"], call_v1(compressed, x=IDS)["y"])


def test_the_result_can_be_saved_frozen_and_optimized_again(compressed, tmp_path):
    expected, loaded = call_v1(compressed, x=IDS)["y"], tf.saved_model.load(compressed)
    frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
    assert_close(frozen(tf.constant(IDS))[0], expected)
    tf.saved_model.save(loaded, tmp_path / "saved", loaded.signatures)
    write(compressed, tmp_path / "twice")
    for path in (tmp_path / "saved", tmp_path / "twice"):
        for call in (call_v1, call_v2):
            assert_close(call(path, x=IDS)["y"], expected)
    write(compressed, tmp_path / "twice.pb")
    assert_close(run_traced(tmp_path / "twice.pb", compressed)[0], expected)


def test_keras_loads_the_result(compressed):
    assert_close(keras.layers.TFSMLayer(str(compressed))(IDS)["y"], call_v1(compressed, x=IDS)["y"])


def test_the_saver_writes_what_it_reads(compressed, tmp_path):
    with v1_graph() as session:
        saver = v1.saved_model.load(session, ["serve"], str(compressed)).saver_def
        session.run(saver.save_tensor_name, {saver.filename_tensor_name: str(tmp_path / "again")})
    stored, again = map(
        tf.train.load_checkpoint, (compressed / "variables/variables", tmp_path / "again")
    )
    keys = again.get_variable_to_shape_map()
    assert len(keys) == 2
    for key in keys:
        np.testing.assert_allclose(again.get_tensor(key), stored.get_tensor(key), rtol=1e-6)


def test_a_loader_in_graph_mode_widens_with_its_tables(compressed):
    with v1_graph() as session:
        y = tf.saved_model.load(compressed).serve(IDS)["y"]
        session.run(v1.global_variables_initializer())
        session.run(v1.tables_initializer())
        assert_close(session.run(y), call_v1(compressed, x=IDS)["y"])


@pytest.mark.parametrize("signatures", [1, 2])
def test_a_portable_result_has_a_plain_saver_and_one_copy_of_a_weight(tmp_path, signatures):
    w = tf.Variable(weights(512, 512))
    net = tf.function(lambda x: {"y": tf.tanh(x @ w)})
    specs = [tf.TensorSpec([rows + 1, 512], name="x") for rows in range(signatures)]
    traces = {f"rows_{spec.shape[0]}": net.get_concrete_function(spec) for spec in specs}
    tf.saved_model.save(module(w=w), tmp_path / "in", traces)
    report = write(tmp_path / "in", tmp_path / "out", weights="int8", portable=True)
    assert report.after.bytes < 0.3 * report.before.bytes
    assert not any(node.op == "Rint" for node in all_nodes(tmp_path / "out"))
    x = weights(1, 512) / 4
    assert_close(call_v2(tmp_path / "out", key="rows_1", x=x)["y"], net(x)["y"])
