"""What `--xla` may compile, and that XLA then computes what the CPU's kernels do."""

import numpy as np
import pytest

from tests.running import run_graph
from tfgraft.plugins.pipeline import Pipeline
from tfgraft.plugins.registry import Registry
from tfgraft.testing import parse_graph
from tfgraft.testing.choosing import FixedChooser
from tfgraft_api import ROUNDING, Settings, analysis
from tfgraft_passes import PASSES
from tfgraft_passes.xla import regions, support

INPUTS = "x = Placeholder(float32[None, 32]); n = Placeholder(int32[2]); "
HIDDEN = INPUTS + "h = Tanh(BiasAdd(MatMul(x, random(float32[32, 32])), random(float32[32]))); "


def compiled(text, label=regions.THROUGHOUT, xla=True):
    graph, (xla_pass,) = parse_graph(text), (each for each in PASSES if each.name == "xla")
    pipeline = Pipeline(graph, Settings(tune=True, xla=xla), FixedChooser(label))
    pipeline.run_plugin(Registry().register(xla_pass.init_graph))
    return graph


def compiled_ops(graph):
    return graph.library.ops_run_by(analysis.compiled_functions(graph.library))


def test_nothing_is_compiled_unless_asked_for():
    assert not compiled_ops(compiled(f"{HIDDEN}y = Exp(h)", xla=False))


@pytest.mark.parametrize("label", [regions.THROUGHOUT, regions.COMPILED])
def test_weights_stay_outside_and_other_sizes_still_run(label):
    text = f"{HIDDEN}y = Softmax(Reshape(Exp(h), Pack(GatherV2(Shape(x), 0, 0), 4, 8)))"
    graph = compiled(text, label)
    assert "Exp" in compiled_ops(graph)
    assert ("MatMul" in compiled_ops(graph)) == (label == regions.THROUGHOUT)
    assert max(node.tensor.size for node in graph.find("Const")) == 32 * 32
    for rows in (3, 0):
        feeds = {"x:0": np.random.default_rng(0).random((rows, 32), np.float32)}
        (want,), (got,) = (
            run_graph(each.to_graph_def(), feeds, ["y:0"]) for each in (parse_graph(text), graph)
        )
        np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    "step",
    [
        "GatherV2(h, n, 0)",
        "GatherNd(h, n)",
        'CheckNumerics(h, message="h")',
        "EnsureShape(h, shape=[2, 32])",
        "StatelessRandomUniform([2], n)",
        "Cast(h, DstT=int32)",
        "Cast(h, DstT=float16)",
        "FloorDiv(n, n)",
        "Slice(h, n, [1, 1])",
        "Reshape(h, n)",
    ],
)
def test_what_xla_would_not_check_or_would_compute_otherwise_stays_outside(step):
    graph = parse_graph(f"{HIDDEN}y = {step}")
    supported = support.supported_nodes(graph, ROUNDING)
    assert graph["h"] in supported
    assert graph["y"] not in supported


@pytest.mark.parametrize(("user", "is_open"), [("Floor(q)", False), ("MatMul(q, q)", True)])
def test_only_arithmetic_around_a_layer_may_round_anew(user, is_open):
    graph = parse_graph(f"{INPUTS}q = RealDiv(x, 0.1); y = {user}")
    assert (graph["q"] in support.supported_nodes(graph, ROUNDING)) == is_open


@pytest.mark.parametrize(("gate", "is_offered"), [("Erfc", True), ("Square", False)])
def test_two_steps_are_a_region_only_if_one_is_costly(gate, is_offered):
    text = f"{INPUTS}h = MatMul(x, random(float32[32, 32])); y = Mul(h, {gate}(h))"
    assert (gate in compiled_ops(compiled(text, regions.COMPILED))) == is_offered


def test_unusual_numbers_come_out_alike():
    unary = "Square Sqrt Rsqrt Reciprocal Exp Tanh Sigmoid Erf Erfc Relu LeakyRelu Abs"
    steps = [f"{name}(h)" for name in (*unary.split(), "Softmax", "LogSoftmax")]
    steps += [
        "Add(h, Mean(h, 1, keep_dims=True))",
        "RealDiv(h, h)",
        "SquaredDifference(h, 1.0)",
        "Mul(h, 0.0)",
    ]
    text = "x = Placeholder(float32[None, 1]); h = MatMul(x, [[1.0, 0.5]]); "
    text += f"y = ConcatV2([{', '.join(steps)}], 1)"
    graph = compiled(text)
    assert set(unary.split()) <= compiled_ops(graph)
    numbers = [np.nan, np.inf, -np.inf, 0, 1e-20, 1e-3, -3, 9, -9, 80, -80, 200, -200, 1e30]
    feeds = {"x:0": np.float32(numbers)[:, None]}
    (want,), (got,) = (
        run_graph(g.to_graph_def(), feeds, ["y:0"]) for g in (parse_graph(text), graph)
    )
    for index, step in enumerate(steps):
        np.testing.assert_allclose(got[:, 2 * index], want[:, 2 * index], 1e-5, 1e-7, err_msg=step)
