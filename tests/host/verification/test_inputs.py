"""Each graph is scaled by a factor, and a wrong factor must show on the inputs that are found."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.host.plugins.fakes import traced
from tests.host.verification.models import check, v1, weights
from tfgraft.execution import sandbox
from tfgraft.verification import Status
from tfgraft_api import StatusError


def embedding():
    return tf.gather(weights(7, 3), v1.placeholder(tf.int32, [None, None]))


def embedding_of_floats_in_a_function():
    look_up = tf.function(lambda x: tf.gather(weights(7, 3), tf.cast(x, tf.int32)), autograph=False)
    return look_up(v1.placeholder(tf.float32, [None, 5]))


def examples():
    features = {
        "size": tf.io.FixedLenFeature([3], tf.float32),
        "kind": tf.io.FixedLenFeature([], tf.int64),
        "extra": tf.io.VarLenFeature(tf.float32),
    }
    parsed = tf.io.parse_example(v1.placeholder(tf.string, [None]), features)
    return tf.reduce_sum(parsed["size"]) * tf.reduce_sum(parsed["extra"].values)


def sequence_examples():
    context = {"scale": tf.io.FixedLenFeature([2], tf.float32)}
    steps = {"x": tf.io.FixedLenSequenceFeature([2], tf.float32)}
    once, each, _ = tf.io.parse_sequence_example(v1.placeholder(tf.string, [None]), context, steps)
    return once["scale"][:, None] * each["x"]


def csv_lines():
    lines, required = (
        v1.placeholder(tf.string, [None]),
        [tf.constant([], each) for each in (tf.float32, tf.string, tf.int32)],
    )
    size, word, count = tf.io.decode_csv(lines, required, ";", select_cols=[0, 2, 3])
    return size * tf.cast(tf.strings.length(word) + count, tf.float32)


def picture_in_base64():
    return tf.cast(tf.io.decode_png(tf.io.decode_base64(v1.placeholder(tf.string, []))), tf.float32)


def picture_in_an_example():
    features = {"image": tf.io.FixedLenFeature([], tf.string)}
    parsed = tf.io.parse_single_example(v1.placeholder(tf.string, []), features)
    return tf.cast(tf.io.decode_jpeg(parsed["image"]), tf.float32)


def dataset_in_memory():
    @tf.function(autograph=False)
    def total(texts):
        numbers = tf.data.Dataset.from_tensor_slices(texts).map(tf.strings.to_number)
        return numbers.batch(2).reduce(0.0, lambda total, batch: total + tf.reduce_sum(batch))

    return total(v1.placeholder(tf.string, [None]))


def batched_by_the_server():
    batched = tf.nondifferentiable_batch_function(1, 128, 100)(tf.tanh)
    return tf.reshape(batched(v1.placeholder(tf.float32, [None, 2])), [-1])


def tokens_written_by_xla():
    return xla.dynamic_update_slice(tf.zeros([2, 8]), v1.placeholder(tf.float32, [2, 1]), [0, 2])


def sound():
    return tf.audio.decode_wav(v1.placeholder(tf.string), 1, 400).audio


def picture():
    return tf.cast(tf.io.decode_jpeg(v1.placeholder(tf.string, [])), tf.float32)


def number_as_text():
    return tf.strings.to_number(v1.placeholder(tf.string, [None]))


def unknown_rank():
    return tf.nn.conv2d(v1.placeholder(tf.float32), weights(3, 3, 5, 2), 1, "VALID")


def size_found_by_trying():
    return tf.reshape(v1.placeholder(tf.float32, [None, None, None]), [1, 28 * 28])


def size_named_by_an_error():
    return v1.placeholder(tf.float32, [None, None]) * weights(1, 19) @ weights(19, 2)


def empty_when_small():
    image = v1.placeholder(tf.float32, [None, None, None, 1])
    return tf.nn.avg_pool2d(tf.nn.avg_pool2d(image, 32, 32, "VALID"), 2, 2, "VALID")


def dropout():
    keep = v1.placeholder(tf.float32)
    return tf.nn.dropout(v1.placeholder(tf.float32, [None, 9]), rate=1 - keep)


def above_a_threshold():
    scores = tf.sigmoid(v1.placeholder(tf.float32, [None, 9]) / 1000 - 9)
    return tf.boolean_mask(scores, scores > v1.placeholder(tf.float32, []))


def asserted_positive():
    x = v1.placeholder(tf.float32, [None, 9])
    with tf.control_dependencies([tf.debugging.assert_greater(x, 0.0)]):
        return tf.identity(x)


def scaled(build, factor):
    return traced(lambda: tf.multiply(build(), factor, name="y"))


@pytest.mark.parametrize(
    "build",
    [
        *(embedding, embedding_of_floats_in_a_function, examples, sound, picture, number_as_text),
        *(sequence_examples, csv_lines, picture_in_base64, picture_in_an_example),
        *(dataset_in_memory, batched_by_the_server, tokens_written_by_xla),
        *(size_named_by_an_error, empty_when_small),
        *(unknown_rank, size_found_by_trying, dropout, above_a_threshold, asserted_positive),
    ],
)
def test_inputs_suit_the_graph(build):
    same, other = scaled(build, 1.0), scaled(build, 1.01)
    assert check(same, outputs=["y"]).status == Status.VERIFIED
    assert check(same, other, outputs=["y"]).status == Status.MISMATCH


def test_several_sizes_are_tried():
    x = "x = Placeholder(float32[1, None]); "
    assert check(x + "y = Size(x)", x + "y = Const(32)").status == Status.MISMATCH


def test_a_convolution_is_not_compared_on_less_than_its_window():
    """oneDNN returns uninitialized memory there, in the shape of the input."""
    text = """
        x = Placeholder(float32[None, None, None, 2])
        small = Reshape(x, [1, 1, 1, 2])
        y = Conv2D(small, random(float32[2, 2, 2, 2]), strides=[1, 1, 1, 1], padding="VALID")
    """
    verification = check(text)
    assert (verification.status, verification.outputs) == (Status.NOT_VERIFIED, ())


def attention(penalty=-1e4, last_position=199):
    ids, mask = (v1.placeholder(tf.int32, [None, None]) for _ in range(2))
    positions = tf.minimum(tf.range(tf.shape(ids)[1]), last_position)
    h = tf.gather(weights(9, 4), ids) + tf.gather(weights(200, 4, seed=1), positions)
    scores = tf.matmul(h, h, transpose_b=True) + (1 - tf.cast(mask[:, None], tf.float32)) * penalty
    tf.matmul(tf.nn.softmax(scores), h, name="y")


@pytest.mark.parametrize("fault", [{"penalty": -3.0}, {"last_position": 198}])
def test_sequences_are_padded_and_as_long_as_the_table_of_positions(fault):
    wrong = traced(lambda: attention(**fault))
    assert check(traced(attention), wrong, outputs=["y"]).status == Status.MISMATCH


def test_results_that_are_too_large_are_not_tried_again(monkeypatch):
    monkeypatch.setattr(sandbox, "_RESULT_BYTES", 0)
    requests, run = [], sandbox.Sandbox.run
    monkeypatch.setattr(sandbox.Sandbox, "run", lambda *a: requests.append(a) or run(*a))
    assert "too many to compare" in check("x = Placeholder(float32[9999]); y = Tanh(x)").summary
    assert len(requests) == 1


def test_many_unknown_sizes_are_each_small():
    x = "x = Placeholder(float32[None, None, None, None, None, None]); "
    is_small = x + "y = LessEqual(Size(x), 1000000)"
    assert check(is_small, x + "y = Const(True)").problems == ()


def test_an_input_with_a_default_is_fed_and_left_out():
    text = "d = PlaceholderWithDefault({}, shape=[]); y = Neg({})"
    original = text.format("2.0", "d")
    assert check(original, text.format("3.0", "d"), outputs=["y"]).status == Status.MISMATCH
    assert check(original, text.format("2.0", "2.0"), outputs=["y"]).status == Status.MISMATCH


def test_ones_that_one_input_needs_are_not_all_that_the_other_gets():
    def build(activation):
        x, keep = (v1.placeholder(tf.float32, [1, 64], name) for name in ("x", "keep"))
        with tf.control_dependencies([tf.debugging.assert_equal(keep, 1.0)]):
            tf.multiply(activation(x), keep, name="y")

    models = (traced(lambda each=each: build(each)) for each in (tf.abs, tf.square))
    assert check(*models, outputs=["y"]).status == Status.MISMATCH


def test_flags_are_tried_one_at_a_time():
    x = "x = Placeholder(float32[2]); a = Placeholder(bool[()]); b = Placeholder(bool[()]); "
    models = (x + f"y = SelectV2({flag}, x, Neg(x))" for flag in ("LogicalAnd(a, b)", "a"))
    assert check(*models).status == Status.MISMATCH


@pytest.mark.parametrize(
    "cleaned",
    [
        'StaticRegexReplace(x, pattern="[[:punct:]]", rewrite="")',
        'StaticRegexReplace(x, pattern="[^[:ascii:]]", rewrite="")',
        "StringStrip(x)",
        'SelectV2(Less(StringLength(x), 1), "missing", x)',
    ],
)
def test_text_has_punctuation_accents_and_blanks(cleaned):
    x = "x = Placeholder(string[1]); "
    assert check(f"{x}y = {cleaned}", x + "y = Identity(x)").status == Status.MISMATCH


def test_a_tensor_in_mid_graph_is_fed():
    x = "x = Placeholder(float32[None, 2]); m = Abs(x); "
    before, after = x + "y = Relu(m)", x + "y = Identity(m)"
    assert check(before, after).status == Status.VERIFIED
    assert check(before, after, inputs=["m"]).status == Status.MISMATCH


FUSSY = "x = Placeholder(float32[None]); y = Reshape(x, [70, 150])"


def test_samples_verify_what_guesses_cannot(tmp_path):
    verification = check(FUSSY)
    assert verification.status == Status.NOT_VERIFIED
    assert ".npz file. The names are: x:0" in verification.advice
    np.savez(tmp_path / "samples.npz", x=np.arange(10_500))
    assert check(FUSSY, samples=tmp_path / "samples.npz").status == Status.VERIFIED
    assert check(FUSSY, samples={"x:0": [0.5] * 10_500}).status == Status.VERIFIED


def test_strings_in_samples(tmp_path):
    x = "x = Placeholder(string[None]); "
    before = x + 'y = Equal(x, ["a\\0", "", "b"]); z = Equal(x, ["é", "", "b"]); fetch(y, z)'
    encoded = {"x#bytes": np.frombuffer(b"a\0b", np.uint8), "x#lengths": [2, 0, 1]}
    for arrays, output in [(encoded, "y"), ({"x": ["é", "", "b"]}, "z")]:
        np.savez(path := tmp_path / f"{output}.npz", **arrays)
        text = before.replace("fetch(y, z)", f"equal = All({output}, 0)")
        assert check(text, outputs=["equal"], samples=path).status == Status.VERIFIED


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"z": [1.0]}, 'hold "z", which is no input. The inputs are: x:0'),
        ({"x": [[1.0]]}, r"takes float32\[\?\], but the value has shape \[1, 1\]"),
        ({"x": ["one"]}, "does not fit"),
        ({"x": np.array([{}], object)}, "no arrays of Python objects"),
        ({"x#bytes": np.zeros(3, np.uint8), "x#lengths": [1]}, "must add up"),
        ({}, "not an archive of arrays"),
    ],
)
def test_bad_samples_are_errors(tmp_path, arrays, words):
    np.savez(tmp_path / "samples.npz", **arrays)
    with pytest.raises(StatusError, match=words):
        check(FUSSY, samples=tmp_path / "samples.npz")


def test_unreadable_samples_are_errors(tmp_path):
    (tmp_path / "one.npy").write_text("1.0")
    for name in ("one.npy", "missing.npz"):
        with pytest.raises(StatusError, match=f"{name} cannot be read"):
            check(FUSSY, samples=tmp_path / name)


def test_a_bare_array_is_no_samples():
    with pytest.raises(StatusError, match=r"samples is of the type ndarray.*Give a dictionary"):
        check(FUSSY, samples=np.ones(2))
