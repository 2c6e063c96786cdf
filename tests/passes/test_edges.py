"""What cancels exactly in the original still does, after freezing, the passes and the runtime."""

import numpy as np
import pytest

from tests.passes.fuzz.judging import examine
from tests.passes.fuzz.settings import VARIABLES
from tests.passes.random_graphs import optimized
from tfgraft.testing import parse_graph
from tfgraft.testing.running import Trial
from tfgraft.tools.conformance.cases import Case
from tfgraft_api import ROUNDING

VALID = 'strides=[1, 1, 1, 1], padding="VALID"'
LEVELS = np.arange(1, 201, dtype="f") / 10
RATIO = "variable = Const(41.0); r = RealDiv(x, variable); y = "
MOMENTS = """m = Mean(x, [-1], keep_dims=True); d = Sub(x, StopGradient(m))
    squares = Mean(Square(d), [-1], keep_dims=True)
    v = Maximum(Sub(squares, Square(Mean(d, [-1], keep_dims=True))), 0.0); y = """
EDGE_FILTER = f"variable = float32[1, 2, 1, 16]({[1] * 16 + [-1] * 16}); "
CASES = {
    **{
        text: (RATIO + text, [[41, 41]])
        for text in (
            "Sqrt(Sub(r, 1.0))",
            "Log(Abs(Sub(1.0, r)))",
            "DivNoNan(x, Sub(r, 1.0))",
            "Pow(Relu(Sub(1.0, r)), 0.25)",
            "Sqrt(Log(r))",
            "Acosh(r)",
            "Mul(Sub(r, 1.0), 1e6)",
            "Sin(Mul(Abs(r), 1e6))",
        )
    },
    "a shifted difference": (
        "variable = Const(0.3); y = AddV2(Sub(x, ReverseV2(x, [1])), variable)",
        [[1e7, 1e7 + 1]],
    ),
    "a batch norm far from 0": (
        """variable_mean = Const([1e5]); variable = Const([0.3])
    y = FusedBatchNormV3(x, variable, variable, variable_mean, variable, is_training=False)[0]""",
        [[[[1e5], [1e5 + 1]]]],
    ),
    "z-scores of flat rows": (MOMENTS + "DivNoNan(Sub(x, m), Sqrt(v))", np.outer(LEVELS, [1] * 24)),
    "flat rows with a tiny epsilon": (
        MOMENTS + "Mul(Sub(x, m), Rsqrt(AddV2(v, 1e-12)))",
        np.outer(LEVELS, [1] * 24),
    ),
    "flat rows whose mean is a quotient": (
        """variable = Const(24.0); d = Sub(x, RealDiv(Sum(x, [-1], keep_dims=True), variable))
    y = Mul(d, Rsqrt(AddV2(Mean(Square(d), [-1], keep_dims=True), 1e-12)))""",
        np.outer(LEVELS, [1] * 24),
    ),
    "a scale before an edge filter": (
        EDGE_FILTER + f"y = Sign(Conv2D(Mul(x, 0.3), variable, {VALID}))",
        np.outer(LEVELS, [1, 1]).reshape(-1, 1, 2, 1),
    ),
    "a scale after an edge filter": (
        EDGE_FILTER + f"y = Sign(Mul(Conv2D(x, variable, {VALID}), 0.3))",
        np.outer(LEVELS, [1, 1]).reshape(-1, 1, 2, 1),
    ),
    "a projection of the mean": (
        """variable = random(float32[3, 8]); z = MatMul(Mul(Sub(x, 2.3), [0.7, 1.1, 1.9]), variable)
    y = DivNoNan(z, Sqrt(Sum(Square(z), [1], keep_dims=True)))""",
        [[2.3] * 3],
    ),
}


def with_input(shape, text):
    return parse_graph(f"\n    x = Placeholder(float32{list(shape)})\n    {text}\n    fetch(y)")


@pytest.mark.parametrize(("text", "x"), CASES.values(), ids=CASES)
def test_the_answer_at_an_edge_is_the_same(text, x, tmp_path):
    graph = with_input(np.shape(x), text)
    case = Case(graph.to_graph_def(), graph.interface, [Trial("an edge", {"x": np.float32(x)})])
    verdict = examine(case, VARIABLES, tmp_path)
    assert (verdict.kind, verdict.detail) == ("clean", "")


@pytest.mark.parametrize(
    "text",
    [
        RATIO + "Sqrt(r)",
        RATIO + "Sqrt(Sub(MatMul(r, random(float32[2, 2])), 1.0))",
        RATIO + "Mul(r, Rsqrt(AddV2(Mean(Square(Sub(r, 1.0)), [1], keep_dims=True), 1e-6)))",
        RATIO + "Reciprocal(AddV2(Pow(Sub(MatMul(r, random(float32[2, 2])), 1.0), 2.0), 1.0))",
    ],
)
def test_a_divisor_away_from_any_edge_is_frozen(text, tmp_path):
    graph = with_input((1, 2), text)
    case = Case(graph.to_graph_def(), graph.interface, [Trial("ones", {"x": np.ones((1, 2), "f")})])
    assert "frozen variables" in examine(case, VARIABLES, tmp_path).features


@pytest.mark.parametrize(
    ("weights", "end", "is_folded"),
    [
        ("random(float32[2, 2])", "Floor", True),
        ("float32[2, 2](1)", "Tanh", True),
        ("float32[2, 2](1)", "Floor", False),
    ],
)
def test_only_chosen_weights_ahead_of_an_edge_take_no_scale(weights, end, is_folded):
    graph = with_input((1, 2), f"y = {end}(RealDiv(MatMul(x, {weights}), 41.0))")
    result = optimized(graph.to_graph_def(), graph.interface, ROUNDING)[0]
    assert bool(result.find("RealDiv")) != is_folded
