"""Random work on tensors that repeat along any axis, with sizes known or not."""

from random import Random

import numpy as np
import pytest
import tensorflow as tf

from tests.passes.random_graphs import optimized
from tfgraft.execution.sessions import open_session
from tfgraft_api import ROUNDING, Interface
from tfgraft_passes.shortcuts import worth

SIZES = [(1, 3, 2), (2, 3, 2), (3, 3, 3), (1, 1, 1), (1, 0, 2), (0, 2, 2), (2, 2, 0)]
"""The rows that are repeated, the number of copies, and the length of another axis."""


def sizes(x):
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def repeated(rng, x, count):
    match rng.randrange(4):
        case 0:
            return tf.tile(x, [count, 1, 1])
        case 1:
            return tf.repeat(x, count, 0)
        case 2:
            return tf.broadcast_to(x, [count, *sizes(x)[1:]])
    return tf.reshape(tf.tile(x[None], [count, 1, 1, 1]), [count * sizes(x)[0], *sizes(x)[1:]])


def weights(rng, *shape):
    return np.random.default_rng(rng.getrandbits(32)).uniform(-1, 1, shape).astype(np.float32)


def step(rng, x, other):
    """Takes and gives [rows, length, width]."""
    (rows, length, width), axis = sizes(x), rng.randrange(3)

    def flat():
        product = tf.reshape(x, [rng.choice([-1, rows * length]), width]) @ weights(rng, width, 2)
        return tf.reshape(tf.nn.bias_add(product, weights(rng, 2)), [rows, length, 2])

    def time_major():
        turned = tf.reshape(tf.transpose(x, [1, 0, 2]), [length * rows, width])
        product = tf.reshape(turned @ weights(rng, width, 3), [length, rows, 3])
        return tf.transpose(product, [1, 0, 2])

    def stacked():
        parts = [x[..., 0], other[..., 0], x[..., -1]]
        return tf.reshape(tf.stack(parts, 2)[..., None] * weights(rng, 3, 2), [rows, length, 6])

    steps = [
        *(flat, flat, time_major, stacked),
        *[lambda: tf.concat(rng.sample([x, other, tf.tanh(x)], 3), -1)] * 3,
        lambda: tf.einsum("abc,cd->abd", x, weights(rng, width, 2)),
        lambda: tf.sin(x * weights(rng, width)),
        lambda: x * other[..., :1],
        lambda: tf.matmul(x, other[..., :1] * weights(rng, width), transpose_b=True) @ x,
        lambda: x - tf.reduce_sum(x, axis, keepdims=True),
        lambda: tf.cumsum(x, axis),
        lambda: tf.reverse(x, [axis]),
        lambda: x + tf.fill([rows, 1, width], 0.5) * tf.cast(sizes(x)[axis], tf.float32),
        lambda: tf.add(*tf.split(tf.concat([x, -x * x], 2), 2, 2)),
    ]
    return rng.choice(steps)()


def model(seed):
    rng = Random(seed)
    known = [size if rng.random() < 0.3 else None for size in SIZES[seed % 2]]
    with tf.Graph().as_default() as graph:
        a, b = (tf.compat.v1.placeholder(tf.float32, [known[0], known[2], 2], n) for n in "ab")
        distinct = tf.compat.v1.placeholder(tf.float32, [None, known[2], 2], "distinct")
        count = known[1] or tf.shape(tf.compat.v1.placeholder(tf.float32, [None], "copies"))[0]
        values = [distinct, repeated(rng, b, count), repeated(rng, a, count)]
        for _ in range(rng.randint(2, 7)):
            values.append(step(rng, rng.choice(values[-2:]), rng.choice(values)))
        tf.identity(values[-1] @ weights(rng, values[-1].shape[-1], 2), "y")
        tf.identity(rng.choice(values[1:]), "z")
    return graph.as_graph_def(), known


def requests(known, names):
    for each in SIZES:
        rows, count, length = (fixed or size for fixed, size in zip(known, each, strict=True))
        for total in {rows * count, count}:
            shapes = dict.fromkeys("ab", (rows, length, 2))
            shapes |= {"distinct": (total, length, 2), "copies": (count,)}
            yield {f"{name}:0": weights(Random(name), *shapes[name]) for name in names}


def is_moved_rightly(seed):
    before, known = model(seed)
    inputs = [node.name for node in before.node if node.op == "Placeholder"]
    graph, is_settled = optimized(before, Interface(tuple(inputs), ("y", "z")), ROUNDING)
    assert is_settled, seed
    after = graph.to_graph_def()
    with open_session(before, grappler=False) as old, open_session(after, grappler=False) as new:
        for feeds in requests(known, inputs):
            try:
                expected = old.run(["y:0", "z:0"], feeds)
            except tf.errors.InvalidArgumentError:
                continue
            for want, got in zip(expected, new.run(["y:0", "z:0"], feeds), strict=True):
                limit = 1e-4 * np.abs(want).max(initial=1)
                np.testing.assert_allclose(got, want, atol=limit, strict=True, err_msg=str(seed))
    events = graph.library.journal.events
    return any(each.plugin == "repeated-rows" and each.action != "declined" for each in events)


@pytest.mark.slow
def test_results_stay_whatever_is_done_with_the_copies(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 0)
    assert sum(map(is_moved_rightly, range(60))) > 30
