"""A 4-bit tensor can be cast, but no kernel gathers, joins or tiles one."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.dtypes import int4

from tests.passes.random_graphs import run_default_passes
from tests.running import run_graph
from tfgraft_api import Graph, Interface
from tfgraft_passes.shortcuts import worth

WEIGHTS = np.random.default_rng(0).random((6, 6), np.float32)


def narrow(x):
    return tf.cast(tf.cast(x, tf.int8), int4, "narrow")


def wide(x):
    return tf.abs(-tf.cast(tf.cast(x, tf.int8), tf.float32))


MODELS = {
    "gathered": lambda x: tf.gather(tf.sin(wide(narrow(x))), [1, 3], axis=1),
    "joined": lambda x: tf.concat([wide(narrow(x + n)) for n in range(6)], 1),
    "tiled": lambda x: wide(narrow(tf.tile(x, [5, 1]) @ WEIGHTS)),
}


@pytest.mark.parametrize("name", MODELS)
def test_they_are_not_moved(name, monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 0)
    with tf.Graph().as_default() as built:
        tf.identity(MODELS[name](tf.compat.v1.placeholder(tf.float32, [1, 6], "x")), "y")
    before = built.as_graph_def()
    graph = Graph.from_graph_def(before)
    kept = tuple(node.name for node in before.node if node.name.startswith("narrow"))
    graph.interface = Interface(("x",), ("y",), kept)
    run_default_passes(graph)
    feeds = {"x:0": np.ones((1, 6), np.float32)}
    fetches = ["y:0", "narrow:0"]
    want, got = (run_graph(each, feeds, fetches)[0] for each in (before, graph.to_graph_def()))
    np.testing.assert_allclose(got, want, rtol=1e-6)
