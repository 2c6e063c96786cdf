"""The form that a plugin for another device sees, and what the example makes of it."""

import importlib
import itertools
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfgraft
from tests.passes.random_graphs import run_default_passes
from tests.passes.transformers.test_transformers import LAYERS, WIDTH, Parts
from tfgraft.runtime.item import HostItem
from tfgraft.testing import parse_graph
from tfgraft.testing.random_graphs.served import served_graph
from tfgraft.verification import Status
from tfgraft_api import ROUNDING, Graph, Interface, Settings, analysis, ops
from tfgraft_passes.shortcuts import worth

EXAMPLE = Path(__file__).parents[3] / "examples/fuse_transformer.py"


def exported(layer):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, None, WIDTH], "x")
        mask, parts = tf.compat.v1.placeholder(tf.float32, [None, None], "mask"), Parts()
        tf.identity(layer(parts, layer(parts, x, mask), mask), "y")
    return graph.as_graph_def()


def counts(graph):
    kinds = analysis.Norm, analysis.Gelu, analysis.Attention
    return [len(list(kind.find(graph))) for kind in kinds]


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("device", ["CPU", "ACME"])
def test_the_parts_are_found_after_the_passes(layer, device):
    graph = Graph.from_graph_def(exported(layer))
    graph.interface = Interface(feeds=("x", "mask"), fetches=("y",))
    run_default_passes(graph, accuracy=ROUNDING, device=device)
    assert counts(graph) == [4, 2, 2]
    is_canonical = device != "CPU"
    assert all(gelu.is_usual == is_canonical for gelu in analysis.Gelu.find(graph))
    if is_canonical:
        norms = {(n.x.rank, bool(n.gamma and n.beta), n.axes) for n in analysis.Norm.find(graph)}
        assert norms == {(3, True, (-1,))}


@pytest.mark.parametrize(("device", "is_whole"), [("CPU", False), ("ACME", True)])
def test_the_next_layer_takes_over_a_parts_scale_only_on_a_cpu(device, is_whole):
    graph = parse_graph("""
        x = Placeholder(float32[None, 4]); c = Sub(x, Mean(x, [-1], keep_dims=True))
        n = Mul(c, Rsqrt(AddV2(Mean(Square(c), [-1], keep_dims=True), 0.01)))
        h = MatMul(Mul(n, random(float32[4], 1, 2)), random(float32[4, 4]))
        y = MatMul(Mul(Mul(h, AddV2(Erf(Mul(h, 0.70710678)), 1.0)), 0.5), random(float32[4, 4]))
    """)
    run_default_passes(graph, accuracy=ROUNDING, device=device)
    (norm,), (gelu,) = analysis.Norm.find(graph), analysis.Gelu.find(graph)
    assert bool(norm.gamma) == gelu.is_usual == is_whole


@pytest.mark.slow
@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_the_parts_of_keras_layers_are_whole(library):
    keras = importlib.import_module(library)
    x, mask = keras.Input((None, 8)), keras.Input((None, None), dtype="bool")
    h = keras.layers.LayerNormalization()(x)
    h = h + keras.layers.MultiHeadAttention(2, 4)(h, h, attention_mask=mask)
    h = keras.layers.Dense(8)(keras.layers.Dense(16, activation="gelu")(h))
    model = keras.Model([x, mask], keras.layers.LayerNormalization()(h))
    rng = np.random.default_rng(0)
    model.set_weights([rng.uniform(-1, 1, each.shape) for each in model.get_weights()])
    specs = tf.TensorSpec([None, None, 8]), tf.TensorSpec([None, None, None], tf.bool)
    traced = tf.function(lambda x, mask: model([x, mask])).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    samples = {"x": rng.normal(size=(2, 3, 8)).astype("f"), "mask": np.tri(3, dtype=bool)[None]}

    result = tfgraft.optimize(frozen, outputs=["Identity"], device="ACME", samples=samples)
    assert result.report.verification.status is Status.VERIFIED
    graph = Graph.from_graph_def(result.graph_def)
    graph.interface = Interface(feeds=("x", "mask"), fetches=("Identity",))
    HostItem(graph, Settings())
    assert counts(graph) == [2, 1, 1]
    assert all(n.axes == (-1,) and n.gamma and n.beta for n in analysis.Norm.find(graph))


@pytest.mark.slow
def test_only_a_cpu_gets_work_that_depends_on_the_values(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 0)

    def deciding(graph):
        kinds = *ops.CONDITIONALS, "Where", "Unique", "UniqueV2"
        return sum(len(body.find(*kinds)) for body in graph.library.graphs)

    added = {"CPU": 0, "ACME": 0}
    for seed, device in itertools.product(range(16), added):
        graph = parse_graph(served_graph(seed).text)
        before = deciding(graph)
        run_default_passes(graph, accuracy=ROUNDING, device=device)
        added[device] += deciding(graph) > before
    assert added["CPU"] > 0 == added["ACME"]


def fused_ops(model, **options):
    result = tfgraft.optimize(model, plugins=[EXAMPLE], device="ACME", **options)
    assert result.report.verification.status is Status.VERIFIED, result.report.verification.summary
    bodies = [result.graph_def.node, *(f.node_def for f in result.graph_def.library.function)]
    found = [node.op for body in bodies for node in body]
    assert not {"Softmax", "Rsqrt"} & set(found)
    return [found.count(op) for op in ("AcmeLayerNorm", "AcmeAttention", "Transpose")]


def test_the_example_takes_under_15_lines_beside_its_declarations():
    text = EXAMPLE.read_text()
    assert len(list(filter(None, text[text.index("def fuse") :].splitlines()))) < 15


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_the_example_fuses_each_spelling(layer):
    assert fused_ops(exported(layer), outputs=["y"]) == [4, 2, 8]


@pytest.mark.slow
def test_the_example_fuses_minilm(pretrained):
    found = fused_ops(pretrained / "minilm", samples=pretrained / "minilm.batch.npz")
    assert found == [2 * 13, 2 * 6, 2 * 24]  # It has a signature for int32, and one for int64.
