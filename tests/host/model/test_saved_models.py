"""What a written SavedModel holds, and that stock loaders take it."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.model.builders import (
    MODELS,
    X,
    all_nodes,
    assert_same_answers,
    call_v1,
    call_v2,
    checkpoint_keys,
    contents,
    convert,
    count,
    edit_saved_model,
    module,
    run_frozen,
    save_module,
    v1_graph,
    weights,
)
from tfgraft.model.reading import read_model
from tfgraft_api import StatusError

ROWS = tf.TensorSpec([None, 256], tf.float32, name="x")
BATCH = weights(2, 256)
IMAGE = weights(2, 16, 16, 3)


@pytest.fixture(scope="module")
def keras_export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    keras.utils.set_random_seed(0)
    layers = [keras.Input([256], name="x"), keras.layers.Dense(256), keras.layers.Dense(2)]
    model = keras.Sequential(layers)
    model.export(str(folder / "in"), verbose=False)
    convert(folder / "in", folder / "out")
    return folder, model(BATCH).numpy()


def test_a_keras_export_works_through_every_door(keras_export, tmp_path):
    folder, expected = keras_export
    loaded = tf.saved_model.load(str(folder / "out"))
    layer = keras.layers.TFSMLayer(str(folder / "out"))
    tf.saved_model.save(loaded, str(tmp_path / "again"), signatures=loaded.signatures)
    calls = [
        call(path, x=BATCH)
        for call in (call_v1, call_v2)
        for path in (folder / "out", tmp_path / "again")
    ]
    for actual in (loaded.serve(BATCH), layer(BATCH), *(c["output_0"] for c in calls)):
        np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert layer(keras.Input([256])).shape == (None, 2)
    assert [variable.shape for variable in loaded.variables] == [(256, 256)]
    assert list(loaded.trainable_variables) == []


def test_its_signatures_and_serve_share_one_body(keras_export):
    copies = len(checkpoint_keys(keras_export[0] / "in")) // 4  # Keras 3.13 exports two of each.
    assert count(keras_export[0] / "out", "MatMul") == 2 * copies


def test_the_same_input_gives_the_same_bytes_and_a_new_fingerprint(keras_export, tmp_path):
    folder, _ = keras_export
    convert(folder / "in", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(folder / "out")
    old, new = (
        tf.saved_model.experimental.read_fingerprint(str(folder / n)) for n in ("in", "out")
    )
    assert old.saved_model_checksum != new.saved_model_checksum
    assert old.checkpoint_hash != new.checkpoint_hash


def test_a_result_can_be_optimized_again(keras_export, tmp_path):
    folder, _ = keras_export
    convert(folder / "out", tmp_path / "twice")
    assert checkpoint_keys(tmp_path / "twice") == checkpoint_keys(folder / "out")
    assert_same_answers(folder / "in", tmp_path / "twice", x=BATCH)


def test_a_checkpoint_without_variables_still_has_a_saver_to_run(tmp_path):
    root = module(w=tf.Variable(2.0))
    convert(save_module(tmp_path / "in", root, lambda x: x * root.w), tmp_path / "out")
    stored = read_model(tmp_path / "out")
    saver = stored.meta_graphs[0].saver_def
    assert checkpoint_keys(tmp_path / "out") == []
    with v1_graph() as session:
        tf.import_graph_def(stored.meta_graphs[0].graph_def, name="")
        session.run(saver.restore_op_name, {saver.filename_tensor_name: str(stored.checkpoint)})
    assert_same_answers(tmp_path / "in", tmp_path / "out", x=X)


def test_the_list_of_ops_is_that_of_the_new_graph(keras_export):
    out = keras_export[0] / "out"
    listed = read_model(out).meta_graphs[0].meta_info_def.stripped_op_list.op
    assert [op.name for op in listed] == sorted({node.op for node in all_nodes(out)})


def save_with_a_variable(path, serve):
    """Only a function that had a variable may get its weights from the checkpoint."""
    root = module(w=tf.Variable(2.0))
    return save_module(path, root, lambda x: serve(x * root.w), ROWS)


@pytest.mark.parametrize(
    "serve",
    [
        lambda x, w: tf.function(lambda y: y @ w())(x) @ w(),
        lambda x, w: tf.cond(x[0, 0] > 0, lambda: x @ w(), lambda: -x),
        lambda x, w: tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y @ w()), (0, x))[1],
        lambda x, w: tf.function(lambda y: y @ w(), jit_compile=True)(x),
        lambda x, w: x @ tf.cast(tf.constant(weights(256, 256), tf.float16), tf.float32),
    ],
    ids=["twice", "branch", "loop", "xla", "float16"],
)
def test_a_large_constant_is_stored_once(tmp_path, serve):
    matrix = lambda: tf.constant(weights(256, 256))  # noqa: E731
    plain = save_module(tmp_path / "plain", tf.Module(), lambda x: serve(x, matrix), ROWS)
    convert(plain, tmp_path / "captured")
    assert read_model(tmp_path / "captured").size < 30_000 + 256 * 256 * 4
    assert_same_answers(plain, tmp_path / "captured", x=BATCH)
    original = save_with_a_variable(tmp_path / "in", lambda x: serve(x, matrix))
    convert(original, tmp_path / "out")
    assert len(checkpoint_keys(tmp_path / "out")) == 1
    assert (tmp_path / "out/saved_model.pb").stat().st_size < 30_000
    assert_same_answers(original, tmp_path / "out", x=BATCH)


def test_a_large_constant_stays_in_a_function_that_cannot_take_more_arguments(tmp_path):
    def serve(x):
        rows = tf.data.Dataset.from_tensors(x).map(lambda y: y @ tf.constant(weights(256, 256)))
        return rows.get_single_element()

    original = save_with_a_variable(tmp_path / "in", serve)
    convert(original, tmp_path / "out")
    assert checkpoint_keys(tmp_path / "out") == []
    assert_same_answers(original, tmp_path / "out", x=BATCH)


def test_a_large_divisor_ahead_of_a_floor_stays_a_constant(tmp_path):
    serve = lambda x: tf.floor(x[:, :, None] / tf.constant(weights(256, 256)))  # noqa: E731
    convert(save_with_a_variable(tmp_path / "in", serve), tmp_path / "out")
    assert checkpoint_keys(tmp_path / "out") == []


def test_a_huge_constant_that_takes_no_room_is_not_spelled_out(tmp_path):
    original = save_module(
        tmp_path / "in", tf.Module(), lambda x: x + tf.constant(1.0, shape=[7, 1])
    )

    def inflate(meta_graph):
        for node in (n for f in meta_graph.graph_def.library.function for n in f.node_def):
            if node.op == "Const" and len(node.attr["value"].tensor.tensor_shape.dim) == 2:
                node.attr["value"].tensor.tensor_shape.dim[0].size = 10**12

    edit_saved_model(original, inflate)
    convert(original, tmp_path / "out")
    assert read_model(tmp_path / "out").size < 10_000


@pytest.mark.parametrize("keep_variables", [False, True])
def test_signatures_narrows_the_model(tmp_path, keep_variables):
    convert(
        MODELS / "tiny_cnn", tmp_path / "out", signatures=[" serve"], keep_variables=keep_variables
    )
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    assert list(loaded.signatures) == ["serve"]
    assert loaded.serve(IMAGE)["scores"].shape == (2, 10)
    assert "serving_default" not in read_model(tmp_path / "out").meta_graphs[0].signature_def
    assert_same_answers(MODELS / "tiny_cnn", tmp_path / "out", key="serve", image=IMAGE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signatures": ["serving_defualt"]}, 'Did you mean "serving_default"'),
        ({"tags": ["train"]}, 'no graph is tagged "train". The model has: "serve"'),
        ({"keep": ["serve_imgae"]}, '--keep: .*Did you mean "serve_image"'),
        ({"outputs": ["serve_image:1"]}, "--outputs: .*only output 0"),
    ],
)
def test_a_wrong_name_gets_a_suggestion(tmp_path, options, message):
    with pytest.raises(StatusError, match=message):
        convert(MODELS / "tiny_cnn", tmp_path / "out", **options)


def test_a_model_of_functions_alone_keeps_them(tmp_path):
    root = module(w=tf.Variable(weights(256, 256)))
    root.f = tf.function(lambda x: x @ root.w, input_signature=[ROWS])
    tf.saved_model.save(root, str(tmp_path / "in"), signatures={})
    assert len(convert(tmp_path / "in", tmp_path / "out").frozen_variables) == 1
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    np.testing.assert_array_equal(loaded.f(BATCH), root.f(BATCH))
    assert len(convert(tmp_path / "out", tmp_path / "twice").frozen_variables) == 1


def test_a_smaller_weight_that_many_functions_use_is_stored_once(tmp_path):
    root = module(w=tf.Variable(weights(256, 32)))
    root.functions = [tf.function(lambda x, n=n: x @ root.w + n, [ROWS]) for n in range(3)]
    tf.saved_model.save(root, str(tmp_path / "in"), signatures={})
    convert(tmp_path / "in", tmp_path / "out")
    assert len(checkpoint_keys(tmp_path / "out")) == 1
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    np.testing.assert_array_equal(loaded.functions[2](BATCH), root.functions[2](BATCH))


@pytest.mark.slow
def test_weights_over_2_gib_stay_in_the_checkpoint(tmp_path):
    root = module(tables=[tf.Variable(tf.fill([190_000_000], value)) for value in (1.0, 2.0, 3.0)])
    serve = lambda x: sum(tf.gather(t, tf.cast(x * x, tf.int32)) for t in root.tables)  # noqa: E731
    original = save_module(tmp_path / "in", root, serve)
    del root.tables[:]
    convert(original, tmp_path / "out")
    assert call_v2(tmp_path / "out", x=X)["y"].tolist() == [6, 6, 6]
    with pytest.raises(StatusError, match="Write a SavedModel"):
        convert(original, tmp_path / "out.pb")
    for folder in (original, tmp_path / "out"):
        shutil.rmtree(folder)


def test_a_frozen_graph_leaves_out_a_signature_that_repeats_another(keras_export, tmp_path):
    folder, expected = keras_export
    model = convert(folder / "in", tmp_path / "out.pb")
    assert model.notes[1] == 'Signature "serve" was left out: it repeats "serving_default".'
    [signature] = model.meta_graphs[0].signatures.values()
    feeds = {signature.inputs["x"].name: BATCH}
    actual = run_frozen(tmp_path / "out.pb", signature.outputs["output_0"].name, feeds)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_frozen_graph_keeps_signatures_that_only_look_alike(tmp_path):
    root = module(a=tf.Variable(2.0), b=tf.Variable(3.0))
    scale = tf.function(lambda x, v: x * v)
    by_a = tf.function(lambda x: scale(x, root.a), [ROWS])
    by_b = tf.function(lambda x: scale(x, root.b), [ROWS])
    tf.saved_model.save(root, str(tmp_path / "in"), {"a": by_a, "b": by_b})
    assert list(convert(tmp_path / "in", tmp_path / "out.pb").meta_graphs[0].signatures) == [
        "a",
        "b",
    ]


def dense_on_rows(x, w):
    return tf.nn.bias_add(tf.matmul(x, w), weights(w.shape[1]))


def dense_on_sequences(x, w):
    return dense_on_rows(tf.reshape(x, [-1, 2, 256]), w)


@pytest.mark.parametrize(
    ("dense", "units", "feeds_the_bias"),
    [
        (dense_on_sequences, 1024, "MatMul"),
        (dense_on_sequences, 8192, "Identity"),
        (dense_on_rows, 8192, "MatMul"),
        (lambda x, w: tf.reshape(dense_on_rows(x, w), [-1, 2, 8192]), 8192, "Identity"),
    ],
)
def test_a_very_large_product_is_fused_only_if_it_was_for_plain_rows(
    tmp_path, dense, units, feeds_the_bias
):
    root = module(w=tf.Variable(weights(256, units)))
    original = save_module(tmp_path / "in", root, lambda x: dense(x, root.w), ROWS)
    x = weights(4, 256)
    tfgraft.optimize(original, verify=False).save(tmp_path / "out")
    nodes = {node.name: node for node in all_nodes(tmp_path / "out")}
    biased = [node for node in nodes.values() if node.op == "BiasAdd"]
    assert {nodes[node.input[0].partition(":")[0]].op for node in biased} == {feeds_the_bias}
    assert_same_answers(original, tmp_path / "out", x=x)


def test_variables_of_a_packed_constants_size_still_move(tmp_path):
    root = module(w=tf.Variable(weights(256, 256) + 1))
    serve = lambda x: dense_on_rows(dense_on_rows(x, tf.constant(weights(256, 256))), root.w)  # noqa: E731
    convert(save_module(tmp_path / "in", root, serve, ROWS), tmp_path / "out")
    assert len(checkpoint_keys(tmp_path / "out")) == 1


def test_weights_that_the_runtime_packed_once_stay_constants(tmp_path):
    original = save_with_a_variable(
        tmp_path / "in", lambda x: dense_on_rows(x, tf.constant(weights(256, 256)))
    )
    convert(original, tmp_path / "out")
    assert not checkpoint_keys(tmp_path / "out")
    assert_same_answers(original, tmp_path / "out", x=BATCH)
