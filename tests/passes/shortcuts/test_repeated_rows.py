"""Rankers that repeat one user, in the graph or in the request, against the original."""

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.passes.gradients import assert_same_gradients
from tfgraft.execution.sessions import open_session
from tfgraft_passes.shortcuts import worth

WIDTH, WORDS = 4, 11
RNG = np.random.default_rng(0)
REPEATS = {
    "tile": lambda x, n: tf.tile(x, [n, 1]),
    "repeat": lambda x, n: tf.repeat(x, n, axis=0),
    "broadcast": lambda x, n: tf.broadcast_to(x, [n, tf.shape(x)[1]]),
    "gather": lambda x, n: tf.gather(x, tf.zeros([n], tf.int32)),
    "request": lambda x, n: x,
}


@pytest.fixture(autouse=True)
def _every_shortcut_pays(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 0)


def random(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def dense(x, units=WIDTH):
    return tf.nn.bias_add(tf.tensordot(x, random(x.shape[-1], units), 1), random(units))


def embedded(ids):
    if ids.dtype == tf.string:
        ids = tf.strings.to_hash_bucket_fast(ids, WORDS)
    return tf.gather(random(WORDS, WIDTH), ids) if ids.dtype.is_integer else dense(ids[..., None])


def ranker(repeat, dtype=tf.int32, between=lambda x: x):
    """With attention over the user's history. `Sin` marks the work on the user alone."""
    with tf.Graph().as_default() as graph:
        history = tf.compat.v1.placeholder(dtype, [None, None], "history")
        user = tf.compat.v1.placeholder(tf.int32, [None, 2], "user")
        items = tf.compat.v1.placeholder(tf.float32, [None, WIDTH], "items")
        history, user = (REPEATS[repeat](x, tf.shape(items)[0]) for x in (history, user))
        words = between(embedded(history))
        keys = tf.sin(dense(tf.maximum(words, tf.fill(tf.shape(words), -0.5))))
        queries = tf.tile(items[:, None], [1, tf.shape(keys)[1], 1])
        scores = dense(tf.tanh(dense(tf.concat([queries, keys, queries * keys], -1))), 1)
        interest = tf.reduce_sum(tf.nn.softmax(scores, 1) * keys, 1)
        first, second = tf.unstack(embedded(user), axis=1)
        fields = tf.reshape(tf.stack([first, items, second, interest], 1), [-1, 4 * WIDTH])
        tf.identity(dense(tf.nn.elu(fields * random(4 * WIDTH))), "y")
    return graph.as_graph_def()


def request(users=1, items=5, copies=1, length=3, dtype=np.int32):
    history, user = (
        np.tile(RNG.integers(WORDS, size=(users, n)), (copies, 1)) for n in (length, 2)
    )
    return {"history": history.astype(dtype), "user": np.int32(user), "items": random(items, WIDTH)}


def optimized(graph_def, **options):
    result = tfgraft.optimize(graph_def, outputs=["y"], verify=False, **options)
    assert not result.report.left_out
    return result.graph_def


def tensors(feeds):
    return {f"{name}:0": array for name, array in feeds.items()}


def outcome(session, feeds):
    try:
        return session.run("y:0", tensors(feeds))
    except tf.errors.InvalidArgumentError:
        return np.array(np.nan, np.float32)


def assert_same_or_both_fail(before, after, requests):
    with open_session(before, grappler=False) as old, open_session(after, grappler=True) as new:
        for feeds in requests:
            want, got = outcome(old, feeds), outcome(new, feeds)
            np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


def sines(graph_def, feeds):
    names = [f"{node.name}:0" for node in graph_def.node if node.op == "Sin"]
    with open_session(graph_def, grappler=False) as session:
        return sum(each.size for each in session.run(names, tensors(feeds))) // (3 * WIDTH)


@pytest.mark.parametrize("repeat", ["tile", "repeat", "broadcast", "gather"])
def test_what_the_graph_repeats_is_computed_once(repeat):
    before = ranker(repeat)
    after = optimized(before)
    assert (sines(before, request()), sines(after, request())) == (5, 1)
    products = [[node.op for node in each.node].count("MatMul") for each in (before, after)]
    assert products[1] > products[0], "the product of the joined parts is split"
    assert "AddN" not in [node.op for node in after.node], "with oneDNN it checks no shapes"
    sizes = [(1, 5), (1, 1), (1, 0), (0, 0), (5, 5), (2, 4), (2, 0), (0, 3)]
    no_candidates = {**request(1, 0), "user": np.int32([[WORDS, 0]])}
    requests = [*(request(*each) for each in sizes), request(length=0), no_candidates]
    assert_same_or_both_fail(before, after, requests)


def test_several_users_keep_their_order():
    with tf.Graph().as_default() as graph:
        a, b, items = (tf.compat.v1.placeholder(tf.float32, [None, WIDTH], name) for name in "abc")
        rows = [tf.tile(a, [3, 1]), tf.repeat(a, 3, 0), tf.repeat(b, 3, 0)]
        mixed = [dense(rows[0] + rows[1]), dense(rows[1] * rows[2])]
        tf.add_n([*mixed, *(dense(tf.concat([items, each], 1)) for each in rows)], "y")
    before = graph.as_graph_def()
    after = optimized(before)
    assert "ConcatV2" not in [node.op for node in after.node]
    sizes = [(n, n, 3 * n) for n in range(4)]
    requests = [{k: random(n, WIDTH) for k, n in zip("abc", each, strict=True)} for each in sizes]
    assert_same_or_both_fail(before, after, requests)


@pytest.mark.slow
def test_gradients_stay_and_a_second_run_changes_nothing():
    before = ranker("tile", tf.float32)
    after = optimized(before)
    feeds = request(dtype=np.float32)
    assert sines(after, feeds) == 1
    assert_same_gradients(before, after, tensors(feeds))
    assert optimized(after) == after


@pytest.mark.parametrize(
    "between",
    [
        lambda x: x - tf.reduce_mean(x * x, 0),
        lambda x: tf.cumsum(x, 0),
        lambda x: x * tf.cast(tf.shape(x)[0], tf.float32),
        lambda x: x + tf.cast(tf.range(tf.shape(x)[0]), tf.float32)[:, None, None],
    ],
    ids=["a norm across the batch", "a running sum", "the batch size", "the row number"],
)
def test_work_that_sees_the_other_rows_still_does(between):
    before = ranker("tile", between=between)
    assert_same_or_both_fail(before, optimized(before), [request(), request(items=0)])


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "kind"), [(tf.int32, np.int32), (tf.string, bytes)])
def test_what_the_samples_repeat_is_tested_for(dtype, kind):
    before, sample = ranker("request", dtype), request(copies=5, dtype=kind)
    after = optimized(before, samples=sample)
    distinct = request(5, dtype=kind)
    assert (sines(after, sample), sines(after, distinct)) == (1, 5)
    nearly = [
        {**sample, key: np.concatenate([sample[key][1:], distinct[key][:1]])} for key in sample
    ]
    unequal = [{**sample, key: sample[key][:rows]} for key in sample for rows in (1, 2)]
    small = [request(n, n, dtype=kind) for n in (0, 1)]
    assert_same_or_both_fail(before, after, [sample, distinct, *nearly, *unequal, *small])
    assert_same_gradients(before, after, tensors(sample))


@pytest.mark.slow
def test_floats_are_compared_by_their_bits():
    with tf.Graph().as_default() as graph:
        x = tf.strings.to_number(tf.compat.v1.placeholder(tf.string, [None, 3], "x"))
        tf.sin(tf.atan(1 / dense(x)[..., None] / x[:, None]), "y")
    before, same = graph.as_graph_def(), {"x": np.array([[b"0", b"1", b"2"]] * 2)}
    after = optimized(before, samples=same)
    pairs = [(b"0", b"-0"), (b"nan", b"nan")]
    zeros, nans = (np.array([[one, b"1", b"2"], [other, b"1", b"2"]]) for one, other in pairs)
    assert [sines(after, {"x": each}) for each in (zeros, nans)] == [2, 1]
    assert_same_or_both_fail(before, after, [{"x": zeros}, {"x": nans}])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (tf.float32, {}),
        (tf.int32, {"portable": True}),
        (tf.int32, {"exact": True}),
        (tf.int32, {"device": "TPU"}),
    ],
    ids=["has a gradient", "portable", "exact", "TPU"],
)
def test_some_requests_are_not_tested(dtype, options):
    sample = request(copies=5, dtype=dtype.as_numpy_dtype)
    assert sines(optimized(ranker("request", dtype), samples=sample, **options), sample) == 5


@pytest.mark.slow
@pytest.mark.parametrize(("repeat", "copies"), [("tile", 1), ("request", 5)])
def test_small_models_are_left_alone(repeat, copies, monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 1)
    sample = request(copies=copies)
    assert sines(optimized(ranker(repeat), samples=sample), sample) == 5


@pytest.mark.parametrize(("layers", "copies"), [(1, 1), (50, 64)])
def test_a_small_share_of_the_work_is_left_alone(layers, copies, monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 1)
    with tf.Graph().as_default() as graph:
        user = tf.compat.v1.placeholder(tf.float32, [1, 64], "user")
        x = tf.compat.v1.placeholder(tf.float32, [64, 64], "items")
        weights = tf.constant(random(64, 64))
        x += tf.sin(tf.tile(user, [64, 1]) @ weights)
        for _ in range(layers):
            x = tf.tanh(x @ weights)
        tf.identity(x, "y")
    feeds = {"user": random(1, 64), "items": random(64, 64)}
    assert sines(optimized(graph.as_graph_def()), feeds) == copies * 64 // (3 * WIDTH)


def test_every_trace_splits_its_weights_alike_so_that_they_are_stored_once(tmp_path):
    table, weights = tf.Variable(random(WORDS, 256)), tf.Variable(random(512, 128))
    specs = [tf.TensorSpec([None], tf.int32, name) for name in ("user", "item")]

    def score(user, item):
        return tf.concat([tf.gather(table, user), tf.gather(table, item)], 1) @ weights

    module = tf.Module()
    module.weights = table, weights
    module.other = tf.function(lambda user, item: tf.tanh(score(user, item)), specs)
    module.serve = tf.function(score, specs)
    tf.saved_model.save(module, tmp_path / "ranker", module.serve)
    samples = {"user": np.full(8, 3, "int32"), "item": np.arange(8, dtype="int32")}
    report = tfgraft.optimize(tmp_path / "ranker", samples=samples, verify=False).report
    assert report.after.ops["MatMul"] == 4
    assert report.after.bytes < 1.1 * report.before.bytes
