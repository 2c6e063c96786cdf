"""Edits of a TF2 signature hold for both loaders."""

import numpy as np
import pytest
import tensorflow as tf

from tests.host.model.builders import X, call_v1, call_v2, convert, module
from tfgraft.transforms import signatures
from tfgraft_api import StatusError, Tensor


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = module(w=tf.Variable(2.0))
    specs = [tf.TensorSpec([None], tf.float32, "a"), tf.TensorSpec([], tf.int32, "b")]
    root.serve = tf.function(
        lambda a, b: {"product": a * root.w * tf.cast(b, tf.float32), "successor": b + 1}, specs
    )
    path = tmp_path_factory.mktemp("signatures") / "in"
    tf.saved_model.save(root, str(path), signatures=root.serve)
    return path


def value(part, key):
    return part.graph.value(part.signatures["serving_default"].inputs[key].name)


def assert_outputs(path, expected, **feeds):
    for call in (call_v1, call_v2):
        np.testing.assert_equal(call(path, **feeds), expected)


def test_keys_can_be_renamed_out_of_their_order(original, tmp_path):
    def edit(part):
        assert signatures.rename_key(part, "a", "z")
        assert signatures.rename_key(part, "successor", "next")
        assert not signatures.rename_key(part, "missing", "m")
        signatures.rename_node(part, value(part, "b").node, "count")

    model = convert(original, tmp_path / "out", edit)
    assert model.meta_graphs[0].signatures["serving_default"].inputs["b"].name == "count:0"
    assert_outputs(tmp_path / "out", {"product": X * 6, "next": 4}, z=X, b=3)


def test_a_pinned_input_leaves_the_signature_but_not_other_functions(original, tmp_path):
    edit = lambda part: signatures.set_input_value(part, value(part, "b"), Tensor.of(3))  # noqa: E731
    convert(original, tmp_path / "out", edit)
    assert_outputs(tmp_path / "out", {"product": X * 6, "successor": 4}, a=X)
    assert tf.saved_model.load(str(tmp_path / "out")).serve(X, 9)["successor"] == 10


def test_a_shape_reaches_the_body_of_the_signature(original, tmp_path):
    edit = lambda part: signatures.set_input_shape(part, value(part, "a"), [3])  # noqa: E731
    [part] = convert(original, tmp_path / "out", edit).meta_graphs
    bodies = [function for function in part.graph.library if function.body.find("Mul")]
    assert [body.arguments[0].declared_shape.as_list() for body in bodies] == [[None], [3]]
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    assert loaded.signatures["serving_default"].structured_input_signature[1]["a"].shape == [3]
    assert_outputs(tmp_path / "out", {"product": X * 6, "successor": 4}, a=X, b=3)


def test_a_shape_that_the_trace_does_not_fit_is_refused(original, tmp_path):
    with pytest.raises(StatusError, match='"a" was traced for the shape'):
        convert(
            original,
            tmp_path / "out",
            lambda p: signatures.set_input_shape(p, value(p, "a"), [1, 3]),
        )
