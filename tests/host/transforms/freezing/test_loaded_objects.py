"""What `tf.saved_model.load` returns keeps its structure, and its parts their lifetimes."""

import gc

import numpy as np
import pytest
import tensorflow as tf

from tests.host.model.builders import (
    VECTOR,
    X,
    call_v2,
    checkpoint_keys,
    convert,
    module,
    save_module,
    save_v1,
    v1,
    v1_graph,
    weights,
)
from tfgraft.model.reading import read_model

ROWS = tf.TensorSpec([None, 256], tf.float32, name="x")
BATCH, MATRIX = weights(2, 256), weights(256, 256)


def outline(item):
    if isinstance(item, list):
        return [outline(each) for each in item]
    return {key: outline(each) for key, each in item.items()} if isinstance(item, dict) else "item"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"signatures": ["serving_default"]},
        {"signatures": ["serving_default"], "keep_variables": True},
    ],
)
def test_containers_keep_their_lengths_and_keys(tmp_path, options):
    a, b, c = (tf.Variable(value) for value in (2.0, 3.0, 4.0))
    double = tf.function(lambda x: x * a, [VECTOR])
    root = module(
        heads=[module(run=double), module(w=a), double],
        factors=(b, c),
        nested={"_first": [a, [b, {"last": c}]], "variables": [a], "run": double},
        block=module(inner=module(kernels=[a, b])),
    )
    original = save_module(tmp_path / "in", root, lambda x: x * a * b * c)
    convert(original, tmp_path / "out", **options)
    convert(tmp_path / "out", tmp_path / "twice", **options)
    before = tf.saved_model.load(str(original))
    for name in ("out", "twice"):
        after = tf.saved_model.load(str(tmp_path / name))
        for attribute in ("heads", "factors", "nested"):
            assert outline(getattr(after, attribute)) == outline(getattr(before, attribute))
        assert len(after.block.inner.kernels) == 2
        if not options:
            np.testing.assert_array_equal(after.heads[-3].run(X), X * 2)


@pytest.mark.parametrize("constant", [MATRIX, tf.constant(MATRIX)], ids=["inline", "captured"])
def test_a_function_without_variables_gains_none(tmp_path, constant):
    root = module(w=tf.Variable(weights(256, 256, seed=1)))
    root.other = tf.function(lambda x: x @ root.w, [ROWS])
    root.also = tf.function(
        lambda x: tf.cond(x[0, 0] < 9, lambda: -x @ constant, lambda: x), [ROWS]
    )
    convert(save_module(tmp_path / "in", root, lambda x: x @ constant, ROWS), tmp_path / "out")
    assert len(checkpoint_keys(tmp_path / "out")) == 1
    assert read_model(tmp_path / "out").size < 2.2 * MATRIX.nbytes
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    functions = [loaded.serve, loaded.serve.get_concrete_function(), *loaded.signatures.values()]
    also = loaded.also
    del loaded
    gc.collect()
    for function in functions:
        np.testing.assert_allclose(function(tf.constant(BATCH))["y"], BATCH @ MATRIX, atol=1e-6)
    np.testing.assert_allclose(also(BATCH), -BATCH @ MATRIX, atol=1e-6)


def test_a_part_that_owned_its_variables_outlives_the_root_and_can_be_saved(tmp_path):
    encoder = module(w=tf.Variable(MATRIX))
    encoder.run = tf.function(lambda x: {"y": x @ encoder.w}, [ROWS])
    tf.saved_model.save(module(encoder=encoder), str(tmp_path / "in"), signatures={})
    convert(tmp_path / "in", tmp_path / "out")
    part = tf.saved_model.load(str(tmp_path / "out")).encoder
    gc.collect()
    tf.saved_model.save(part, str(tmp_path / "part"), signatures=part.run)
    for actual in (part.run(BATCH), call_v2(tmp_path / "part", x=BATCH)):
        np.testing.assert_allclose(actual["y"], BATCH @ MATRIX, atol=1e-6)


def test_a_signature_of_a_v1_model_outlives_the_loaded_object(tmp_path):
    with v1_graph() as session:
        x = v1.placeholder(tf.float32, [None, 256])
        save_v1(session, tmp_path / "in", {"x": x}, {"y": x @ MATRIX})
    convert(tmp_path / "in", tmp_path / "out")
    signature = tf.saved_model.load(str(tmp_path / "out")).signatures["serving_default"]
    gc.collect()
    np.testing.assert_allclose(signature(tf.constant(BATCH))["y"], BATCH @ MATRIX, atol=1e-6)
