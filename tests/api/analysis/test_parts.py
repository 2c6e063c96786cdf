"""Whatever the spelling, the formula of a part that is found gives that part's output."""

import math

import numpy as np
import pytest

from tests.passes.layer_notation import graph as with_weights
from tfgraft.runtime.item import HostItem
from tfgraft.testing import parse_graph
from tfgraft.testing.running import Plan, Trial, run_trials
from tfgraft_api import Settings, analysis


def opened(text, shape="2, 3, 4"):
    graph = parse_graph(with_weights(shape, text))
    HostItem(graph, Settings())
    return graph


def arrays_of(graph, *values):
    """On seeded inputs. None stays None."""
    rng = np.random.default_rng(0)
    feeds = {
        node.name: rng.normal(size=node.declared_shape).astype("f")
        for node in graph.find("Placeholder")
    }
    names = [value and f"{value.node.name}:{value.port}" for value in values]
    plan = Plan(tuple(dict.fromkeys(filter(None, names))), (), ())
    (results,) = run_trials(graph.to_graph_def(), plan, [Trial("normal", feeds)])
    results |= {f"{name}:0": array for name, array in feeds.items()}
    return [name and results[name] for name in names]


def mean(of, axes="-1"):
    return f"Mean({of}, [{axes}], keep_dims=True)"


M = f"m = {mean('x')}; c = Sub(x, m); "
V = M + f"v = AddV2({mean('Square(c)')}, 0.01); "
MOMENTS = "f = Mul(Rsqrt(v), g4); y = AddV2(Mul(x, f), Sub(b4, Mul(m, f)))"
FUSED = (
    "n = FusedBatchNormV3(Reshape(x, [1, 6, 4, 1]), Fill([6], 1.0), Fill([6], 0.0), "
    'float32[0](0), float32[0](0), epsilon=0.01, data_format="NCHW"); '
)


@pytest.mark.parametrize(
    ("text", "has"),
    [
        (V + "y = BiasAdd(Mul(Mul(c, Rsqrt(v)), g4), b4)", "gb"),
        (V + "y = Add(b4, Mul(g4, RealDiv(c, Sqrt(v))))", "gb"),
        (V + "y = RealDiv(Mul(g4, c), Pow(v, 0.5))", "g"),
        (V + "y = AddV2(Mul(c, Pow(v, -0.5)), b4)", "b"),
        (V + "r = Rsqrt(v); y = AddV2(Mul(x, r), Mul(Neg(m), r))", ""),
        (V + "y = Mul(c, Rsqrt(v)); z = AddV2(y, p3x4)", ""),
        (V + "y = Mul(Mul(c, Rsqrt(v)), g4); z = AddV2(y, Tanh(x))", "g"),
        (V + "y = Mul(c, Rsqrt(v)); z = Mul(y, g4); fetch(y, z)", ""),
        (V + MOMENTS, "gb"),
        (V.replace("-1", "2") + MOMENTS, "gb"),
        (V.replace("-1", "0, 1") + MOMENTS, "gb"),
        (V.replace("Square(c)", "Mul(c, c)") + MOMENTS, "gb"),
        (V.replace("Square(c)", "Pow(c, 2.0)") + MOMENTS, "gb"),
        (V.replace("Square(c)", "SquaredDifference(StopGradient(m), x)") + MOMENTS, "gb"),
        (M + f"v = AddV2(Sub({mean('Square(x)')}, Square(m)), 0.01); " + MOMENTS, "gb"),
        (
            M
            + f"v = AddV2(Maximum(Sub({mean('Square(c)')}, Square({mean('c')})), 0.0), 0.01); "
            + MOMENTS,
            "gb",
        ),
        (f"y = Mul(Mul(x, Rsqrt(AddV2({mean('Square(x)')}, 0.01))), g4)", "g"),
        (FUSED + "y = AddV2(Mul(Reshape(n, Shape(x)), g4), b4)", "gb"),
        (FUSED.replace("n = ", "y = ") + "z = Reshape(y, [6, 4])", ""),
    ],
)
def test_a_norm(text, has):
    graph = opened(text)
    (norm,) = analysis.Norm.find(graph)
    assert norm == analysis.Norm.at(graph["y"].output)
    assert (bool(norm.gamma), bool(norm.beta)) == ("g" in has, "b" in has)
    x, gamma, beta, y = arrays_of(graph, norm.x, norm.gamma, norm.beta, norm.output)
    x = x - x.mean(norm.axes, keepdims=True) * norm.is_centered
    x = x / np.sqrt((x * x).mean(norm.axes, keepdims=True) + norm.epsilon)
    want = x * (gamma if norm.gamma else 1) + (beta if norm.beta else 0)
    np.testing.assert_allclose(y, want, atol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        V + "y = Mul(x, Rsqrt(v))",
        V + "y = Mul(c, Sqrt(v))",
        V + "y = Mul(Sub(m, x), Rsqrt(v))",
        V + "y = Mul(Sub(x, StopGradient(m)), Rsqrt(v))",
        V + f"y = Mul(Sub(x, {mean('x', 0)}), Rsqrt(v))",
        V + MOMENTS.replace("Mul(m, f)", "m"),
        V + MOMENTS + "; feed(x, m)",
        V.replace("0.01", "e4") + MOMENTS,
        V.replace("Square(c)", "Abs(c)") + MOMENTS,
        M + f"y = RealDiv(c, AddV2(Sqrt({mean('Square(c)')}), 0.01))",
        FUSED.replace("1.0", "2.0") + "y = Neg(n)",
    ],
)
def test_what_only_resembles_a_norm(text):
    assert not list(analysis.Norm.find(opened(text)))


CUBIC = "Tanh(Mul(0.7978846, AddV2(x, Mul(0.044715, Pow(x, 3.0)))))"
ERF = "Erf(RealDiv(x, 1.4142135))"


@pytest.mark.parametrize(
    ("text", "is_usual"),
    [
        ("y = Mul(Mul(0.5, x), Erfc(Mul(x, -0.70710678)))", True),
        (f"y = Mul(x, AddV2(0.5, Mul(0.5, {ERF})))", True),
        (f"y = RealDiv(Mul(x, AddV2({ERF}, 1.0)), 2.0)", True),
        (f"h = Mul(x, 0.5); y = AddV2(h, Mul(h, {ERF}))", True),
        ("h = Mul(x, -0.70710678); y = Mul(Mul(h, Erfc(h)), -0.70710678)", True),
        (f"y = Mul(Mul(x, 0.5), AddV2(1.0, {CUBIC}))", True),
        (f"y = Mul(Mul(x, 0.5), AddV2(1.0, {CUBIC.replace('0.044715', '0.05')}))", False),
        ("y = Mul(x, Erfc(x))", False),
        ("y = Mul(x, Sub(1.0, Erf(x)))", False),
    ],
)
def test_a_gelu(text, is_usual):
    graph = opened(text)
    (gelu,) = analysis.Gelu.find(graph)
    assert (gelu.x.name, gelu.output.name, gelu.is_usual) == ("x", "y", is_usual)
    x, y = arrays_of(graph, gelu.x, gelu.output)
    gate = np.tanh if gelu.is_approximate else np.vectorize(math.erf)
    want = gelu.factor * x * (1 + gate(gelu.slope * x + gelu.cube * x**3))
    np.testing.assert_allclose(y, want, atol=1e-5)


@pytest.mark.parametrize(
    "text",
    ["y = Mul(x, Erf(x))", "y = Mul(x, AddV2(2.0, Erf(x)))", "y = Mul(Exp(x), Erfc(x))"],
)
def test_what_only_resembles_a_gelu(text):
    assert not list(analysis.Gelu.find(opened(text)))


QKV = "k = Placeholder(float32[2, 3, 3, 4]); v = Placeholder(float32[2, 3, 3, 4]); "
SCORES = "BatchMatMulV2(x, k, adj_y=True)"


def attended(scores, weights="{}"):
    return f"y = BatchMatMulV2({weights.format(f'Softmax({scores})')}, v)"


@pytest.mark.parametrize(
    "text",
    [
        attended(f"AddV2(AddV2(RealDiv({SCORES}, 2.0), b3), 1e-9)"),
        attended("AddV2(c3x3, AddV2(BatchMatMulV2(Mul(x, 0.5), Transpose(k, [0, 1, 3, 2])), b3))"),
        "m = Greater(c3x3, 0.5); " + attended(f"SelectV2(m, {SCORES}, -1e9)"),
        "m = Greater(c3x3, 0.5); " + attended(f"SelectV2(m, AddV2({SCORES}, 1.0), 0.0)"),
        "m = Greater(c3x3, 0.9); "
        + attended(f"SelectV2(m, {SCORES}, -1e9)", "SelectV2(m, {}, 0.0)"),
        's = Softmax(Einsum([k, Mul(x, 0.5)], equation="aecd,abcd->acbe")); '
        'y = Einsum([s, v], equation="acbe,aecd->abcd")',
        's = Softmax(Einsum([x, k], equation="...qd,...kd->...qk")); '
        'y = Einsum([v, s], equation="bkhd,bhqk->dbqh")',
    ],
)
def test_an_attention(text):
    graph = opened(QKV + text, "2, 3, 3, 4")
    (found,) = analysis.Attention.find(graph)
    y, mask, *rest = arrays_of(
        graph, found.output, found.mask, found.query, found.key, found.value, *found.biases
    )
    query, key, value = map(np.transpose, rest[:3], found.orders)
    mask = True if mask is None else mask
    scores = np.where(mask, found.scale * query @ key.swapaxes(-1, -2) + sum(rest[3:]), found.fill)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights = weights / weights.sum(-1, keepdims=True) * (mask if found.zeroes_masked else 1)
    np.testing.assert_allclose(y, (weights @ value).transpose(found.orders[3]), atol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        attended(f"Tanh({SCORES})"),
        attended(f"Mul(AddV2({SCORES}, b3), 0.5)"),
        attended(SCORES, "Mul({}, b3)"),
    ],
)
def test_an_attention_with_other_steps_has_nodes_but_no_formula(text):
    graph = opened(QKV + text, "2, 3, 3, 4")
    assert not list(analysis.Attention.find(graph))
    assert analysis.attention_nodes(*graph.find("Softmax"))[-1].name == "y"


@pytest.mark.parametrize(
    ("text", "bias"),
    [
        ("y = BiasAdd(MatMul(x, w4x5), b5)", "b5"),
        ("y = Add(b5, MatMul(x, w5x4, transpose_b=True))", "b5"),
        ("y = MatMul(x, w4x5); z = AddV2(y, b3x5)", None),
        ("y = MatMul(x, w4x5); z = BiasAdd(y, b5); n = Neg(y)", None),
    ],
)
def test_a_layer(text, bias):
    graph = opened(text, "3, 4")
    (layer,) = analysis.Layer.find(graph)
    assert layer == analysis.Layer.at(graph["y"].output)
    assert (layer.x.name, layer.input_channels, layer.channels) == ("x", 4, 5)
    assert (layer.bias and layer.bias.name) == bias
