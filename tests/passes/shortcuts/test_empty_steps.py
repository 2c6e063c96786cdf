"""Masked loops as people write them, against the original on every kind of padding."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfgraft
from tests.passes.gradients import assert_same_gradients
from tfgraft.execution.sessions import open_session
from tfgraft_passes.shortcuts import worth

WIDTH, LENGTH = 3, 9
OUTPUTS = ("outputs", "state")
RNG = np.random.default_rng(0)
KERNEL, RECURRENT = RNG.uniform(-1, 1, (2, WIDTH, WIDTH)).astype(np.float32)
MASKS = {
    "ids": lambda ids, x: lambda t: tf.not_equal(ids[:, t], 0)[:, None],
    "list": lambda ids, x: listed(tf.transpose(ids)[..., None] > 0),
    "values": lambda ids, x: lambda t: tf.reduce_any(tf.gather(x, t, axis=1) > 0, 1, True),
    "lengths": lambda ids, x: lambda t, n=lengths(ids): ~tf.tile(t >= n, [1, WIDTH]),  # noqa: B008
}


def lengths(ids):
    return tf.math.count_nonzero(ids, 1, keepdims=True, dtype=tf.int32)


def listed(x):
    return tf.TensorArray(x.dtype, tf.shape(x)[0]).unstack(x).read


def repeating(real, new, old, t):
    return [tf.where(real, new, old)] * 2


def zeroing(real, new, old, t):
    return tf.where(real, new, old), tf.where(real, new, tf.zeros_like(new))


def numbering(real, new, old, t):
    return repeating(real, new + tf.cast(t, tf.float32), old, t)


def masked_loop(mask="list", keep=repeating, spare=0, counts=False):
    with tf.Graph().as_default() as graph:
        ids = tf.compat.v1.placeholder(tf.int32, [None, None], "ids")
        x = tf.compat.v1.placeholder(tf.float32, [None, None, WIDTH], "x")
        start = tf.compat.v1.placeholder(tf.float32, [None, WIDTH], "start")
        steps, is_real = tf.shape(ids)[1], MASKS[mask](ids, x)
        read = listed(tf.transpose(tf.sin(x) @ KERNEL, [1, 0, 2])[::-1] * 2)

        def step(t, outputs, h):
            h, output = keep(is_real(t), tf.tanh(read(t) + h @ RECURRENT), h, t)
            return t + 1, outputs.write(t, output), h

        outputs = tf.TensorArray(tf.float32, steps + spare)
        done, outputs, h = tf.while_loop(lambda t, *_: t < steps, step, (0, outputs, start))
        tf.identity(outputs.stack(), "outputs")
        tf.identity(h + tf.cast(done, tf.float32) if counts else h, "state")
    return graph.as_graph_def()


def paddings(length=LENGTH):
    places = np.arange(length)
    yield from (places < [[2], [3]], places > [[6], [8]], places < [[length], [0]])
    yield from (np.zeros((2, length), bool), np.ones((1, length), bool))
    yield from (np.random.default_rng(seed).random((2, length)) < 0.2 for seed in range(4))


def request(real, states=None):
    x = RNG.uniform(0.1, 1, (*real.shape, WIDTH)) * real[..., None]
    start = RNG.uniform(-1, 1, (states or len(real), WIDTH))
    return {"ids:0": real.astype(np.int32), "x:0": np.float32(x), "start:0": np.float32(start)}


def optimized(graph_def, **options):
    result = tfgraft.optimize(graph_def, outputs=OUTPUTS, verify=False, **options)
    assert not result.report.left_out
    return result.graph_def


def steps_run(graph_def, feeds):
    with open_session(graph_def, grappler=False) as session:
        trace, options = tf.compat.v1.RunMetadata(), tf.compat.v1.RunOptions(trace_level=1)
        session.run("state:0", feeds, options, trace)
    steps = (step for device in trace.step_stats.dev_stats for step in device.node_stats)
    return sum("= Tanh(" in step.timeline_label for step in steps)


def assert_same_on_every_padding(before, after):
    requests = [request(real) for real in (*paddings(), np.ones((0, LENGTH), bool))]
    cases = [(feeds, OUTPUTS) for feeds in (*requests, request(np.zeros((3, 4), bool), states=1))]
    cases.append((request(np.ones((2, 0), bool)), OUTPUTS[1:]))
    with open_session(before, grappler=False) as old, open_session(after, grappler=True) as new:
        for feeds, names in cases:
            fetches = [f"{name}:0" for name in names]
            for want, got in zip(old.run(fetches, feeds), new.run(fetches, feeds), strict=True):
                np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


SHORT = request(np.arange(LENGTH) < [[2], [3]])


@pytest.mark.parametrize(
    ("mask", "keep", "spare"),
    [
        ("list", zeroing, 0),
        ("ids", repeating, 2),
        ("values", zeroing, 0),
        ("lengths", numbering, 0),
    ],
)
def test_only_the_real_steps_and_one_empty_one_are_run(mask, keep, spare):
    before = masked_loop(mask, keep, spare)
    after = optimized(before)
    assert steps_run(after, SHORT) == 4
    assert_same_on_every_padding(before, after)


@pytest.mark.slow
def test_gradients_stay_and_a_second_run_changes_nothing():
    before = masked_loop()
    after = optimized(before)
    assert_same_gradients(before, after, request(np.isin(range(LENGTH), [2, 6])[None]), OUTPUTS)
    assert optimized(after) == after


@pytest.mark.parametrize(
    ("loop", "options"),
    [
        ({"keep": lambda real, new, old, t: [tf.where(real, new, old * 0.9)] * 2}, {}),
        ({"keep": lambda real, new, old, t: (tf.where(real, new, old), new)}, {}),
        ({"keep": lambda r, new, old, t: (tf.where(r, new, old), old + tf.cast(t, "float32"))}, {}),
        ({"counts": True}, {}),
        ({}, {"portable": True}),
        ({}, {"exact": True}),
        ({}, {"device": "TPU"}),
    ],
    ids=["decay", "unmasked output", "numbered output", "count", "portable", "exact", "TPU"],
)
def test_other_loops_run_every_step(loop, options):
    assert steps_run(optimized(masked_loop(**loop), **options), SHORT) == LENGTH


def writes_in(graph_def):
    nodes = ((each, node) for each in graph_def.library.function for node in list(each.node_def))
    return [(function, node) for function, node in nodes if node.op == "TensorListSetItem"]


def test_a_list_that_grows_keeps_its_length():
    before = masked_loop(spare=-LENGTH)
    for _, write in writes_in(before):
        write.attr["resize_if_index_out_of_bounds"].b = True
    with open_session(optimized(before), grappler=False) as session:
        assert len(session.run("outputs:0", SHORT)) == LENGTH


def test_a_step_number_behind_an_identity_counts_turns_too():
    before = masked_loop()
    for function, write in writes_in(before):
        index = function.node_def.add(name="index", op="Identity", input=write.input[1:2])
        index.attr["T"].type = tf.int32.as_datatype_enum
        index.attr["_grappler_do_not_remove"].b = True
        write.input[1] = "index:output:0"
    after = optimized(before)
    assert steps_run(after, SHORT) == 4
    assert_same_on_every_padding(before, after)


def test_small_loop_runs_every_step(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 10)
    assert steps_run(optimized(masked_loop()), SHORT) == LENGTH


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras 3", "keras 2"])
@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_keras_layers(library, tmp_path):
    library.utils.set_random_seed(0)
    layers = library.layers
    ids, x = library.Input((None,), dtype="int32", name="ids"), library.Input((64, WIDTH), name="x")
    words = layers.Dense(4)(layers.Embedding(2, 4, mask_zero=True)(ids))
    outputs = [
        layers.GRU(3)(layers.Bidirectional(layers.LSTM(4, return_sequences=True))(words)),
        layers.SimpleRNN(3, return_sequences=True, go_backwards=True)(layers.Masking()(x)),
        layers.RNN([layers.LSTMCell(4), layers.GRUCell(2)])(layers.Masking()(x)),
    ]
    library.Model([ids, x], outputs).export(str(tmp_path / "model"))
    result = tfgraft.optimize(tmp_path / "model", verify=False)
    result.save(tmp_path / "out")
    bodies = {f.signature.name: f.node_def for f in result.graph_def.library.function}
    loops = [node.attr for body in bodies.values() for node in body if node.op.endswith("While")]
    # Some versions of Keras 3 give the GRU no mask.
    masked = [
        each for each in loops if any("Select" in n.op for n in bodies[each["body"].func.name])
    ]
    assert len(masked) >= 4
    for each in masked:
        assert "has_turns" in [node.name for node in bodies[each["cond"].func.name]]
    old, new = (tf.saved_model.load(tmp_path / name) for name in ("model", "out"))
    for real in itertools.islice(paddings(64), 6):
        given = [request(real)[name] for name in ("ids:0", "x:0")]
        for want, got in zip(old.serve(given), new.serve(given), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5, strict=True)
