"""After freezing, the runtime's patterns match where they are right, and nowhere else."""

from contextlib import closing
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from tests.passes.fuzz import search
from tests.passes.fuzz.judging import rewrite
from tests.passes.fuzz.settings import VARIABLES
from tests.passes.random_graphs import optimized
from tfgraft.testing import parse_graph
from tfgraft.testing.running import Trial
from tfgraft.tools.conformance.cases import Case
from tfgraft_api import EXACT

SECOND_HALF = "x = Split(-1, both, num_split=2)[1]"
LAYER = "h = BiasAdd(MatMul(x, random(float32[4, 4])), random(float32[4]))"


def norm(shape, axes, held, epsilon=1e-3, squares="SquaredDifference(x, m)", source=None):
    first = f"both = Placeholder(float32[{shape}]); {source}" if source else ""
    return f"""
        {first or f"x = Placeholder(float32[{shape}])"}
        variable_gamma = random(float32[{held}]); variable_beta = random(float32[{held}])
        m = Mean(x, [{axes}], keep_dims=True)
        f = Mul(Rsqrt(AddV2(Mean({squares}, [{axes}], keep_dims=True), {epsilon})), variable_gamma)
        y = AddV2(Mul(x, f), Sub(variable_beta, Mul(m, f)))
    """


def activation(number, text):
    return f"x = Placeholder(float32[None, 4]); variable = Const({number}); {LAYER}; y = {text}"


def hard_swish(sixth):
    return f"""
        x = Placeholder(float32[None, 2, 2, 4]); variable = Const({sixth})
        conv = Conv2D(x, random(float32[1, 1, 4, 4]), strides=[1, 1, 1, 1], padding="SAME")
        h = BiasAdd(conv, random(float32[4]))
        y = Mul(Mul(h, variable), Relu6(AddV2(h, 3.0)))
    """


def scores(queries):
    return f"""
        both = Placeholder(float32[2, 2, 3, 6]); mask = Placeholder(float32[2, 1, 1, 3])
        halves = Split(-1, both, num_split=2); variable = Const(0.3)
        y = AddV2(BatchMatMulV2(Mul(halves[{queries}], variable), halves[0]), mask)
    """


def padded(paddings, channels, step, number):
    return f"""
        x = Placeholder(float32[2, 4, 4, 3]); variable = Const({number})
        more = {step}(Pad(x, {paddings}), variable); w = random(float32[3, 3, {channels}, 2])
        y = Conv2D(more, w, strides=[1, 1, 1, 1], padding="VALID")
    """


GELU = "Mul(Mul(AddV2(Erf(Mul(h, variable)), 1.0), 0.5), h)"
TANH_GELU = (
    "Mul(Mul(0.5, h), AddV2(1.0, Tanh(Mul(0.7978846, AddV2(h, Mul(variable, Pow(h, 3.0)))))))"
)
ANY_BATCH = norm("None, 3, 3, 4", "1, 2", "4")
RIGHT = {
    "an instance norm": norm("2, 3, 3, 4", "1, 2", "4"),
    "a channels-first instance norm": norm("1, 4, 3, 3", "2, 3", "1, 4, 1, 1", 1e-5),
    "a layer norm with the assumed epsilon": norm("None, 8", "1", "8"),
    "a GELU": activation(0.70710678, GELU),
    "a GELU through Tanh": activation(0.044715, TANH_GELU),
    "a hard swish": hard_swish(1 / 6),
    "a leaky ReLU": activation(0.2, "Maximum(h, Mul(h, variable))"),
    "a ReLU6": activation(0.168, "Mul(Relu6(h), variable)"),
    "scaled scores": scores(0),
}
MISTAKEN = {
    "a group norm": norm("None, 2, 4, 3, 3", "2, 3, 4", "1, 2, 4, 1, 1"),
    "a group norm with squares": norm(
        "None, 2, 4, 5", "2, 3", "2, 4, 1", squares="Square(Sub(x, m))"
    ),
    "a gamma along the width": norm("None, 4, 3, 4", "2, 3", "4"),
    "an instance norm of a second output": norm("None, 3, 3, 8", "1, 2", "4", source=SECOND_HALF),
    "a layer norm with another epsilon": norm("None, 8", "1", "8", 0.1),
    "a layer norm with one gamma": norm("None, 8", "1", "()"),
    "nearly a GELU": activation(0.7, GELU),
    "nearly a GELU through Tanh": activation(0.04, TANH_GELU),
    "nearly a hard swish": hard_swish(0.16),
    "a slope above 1": activation(1.5, "Maximum(h, Mul(h, variable))"),
    "a divisor below 1": activation(0.5, "Maximum(RealDiv(h, variable), h)"),
    "a slope with more axes": activation([[[0.2]]], "Maximum(h, Mul(h, variable))"),
    "a leaky ReLU of a second output": f"""
        both = Placeholder(float32[None, 4]); {SECOND_HALF}; variable = Const(0.2)
        y = Maximum(x, Mul(x, variable))
    """,
    "padded channels, scaled": padded([[0, 0], [1, 1], [1, 1], [0, 1]], 4, "Mul", 0.3),
    "a padded batch, plus 0": padded([[1, 0], [0, 0], [0, 0], [0, 0]], 3, "AddV2", 0.0),
    "scores of a second output": scores(1),
    "scores whose scale has more axes": """
        q = Placeholder(float32[2, 2, 3, 3]); mask = Placeholder(float32[2, 1, 1, 3])
        variable = Const(float32[1, 1, 1, 1, 1](0.3))
        y = AddV2(RealDiv(BatchMatMulV2(q, Neg(q)), variable), mask)
    """,
    "scores that the mask broadcasts": scores(0).replace("[2, 2, 3, 6]", "[1, 2, 3, 6]"),
}


def barriers(text):
    graph = parse_graph(f"{text.rstrip()}; z = Neg(Identity(y))")
    result = optimized(graph.to_graph_def(), graph.interface, EXACT)[0]
    return [node.name for node in result.find("Identity") if node.is_preserved]


@pytest.mark.parametrize("text", RIGHT.values(), ids=RIGHT)
def test_a_right_fusion_is_left_open(text):
    assert not barriers(text)


@pytest.mark.parametrize("text", MISTAKEN.values(), ids=MISTAKEN)
def test_a_wrong_fusion_gets_one_barrier(text):
    assert len(barriers(text)) == 1


@pytest.fixture(scope="module")
def workers():
    with closing(search.Workers(timeout=60, setting=VARIABLES)) as started:
        yield started


def verdicts(workers, text, batch=2):
    """With oneDNN off and on."""
    graph, rng = parse_graph(text), np.random.default_rng(0)
    shapes = {node.name: node.declared_shape.as_list() for node in graph.find("Placeholder")}
    feeds = {x: np.float32(rng.normal(size=[s or batch for s in it])) for x, it in shapes.items()}
    case = Case(graph.to_graph_def(), graph.interface, [Trial("normal numbers", feeds)])
    return [workers.examine(seed, case) for seed in (0, 1)]


@pytest.mark.slow
def test_a_frozen_instance_norm_survives_an_empty_batch(workers):
    found = verdicts(workers, ANY_BATCH, batch=0)
    assert [(each.kind, each.detail) for each in found] == [("clean", "")] * 2


def test_an_instance_norm_that_was_fused_before_still_is():
    assert not barriers(ANY_BATCH)


def unprotected(seed, setting, original):
    """With `--exact`, so that no pass respells the pattern."""
    with patch("tfgraft.plugins.manager.PROTECTIONS", ()):
        return rewrite(original, replace(setting, accuracy=EXACT))


@pytest.mark.slow
@pytest.mark.parametrize("text", (RIGHT | MISTAKEN).values(), ids=RIGHT | MISTAKEN)
def test_the_result_is_right_under_both_onednn_settings(workers, text):
    assert [(each.kind, each.detail) for each in verdicts(workers, text)] == [("clean", "")] * 2


@pytest.mark.slow
@pytest.mark.parametrize("text", MISTAKEN.values(), ids=MISTAKEN)
def test_without_the_protections_it_is_wrong(workers, text, monkeypatch):
    monkeypatch.setattr(search, "_rewrite", unprotected)
    assert any(each.is_failure and each.kind != "exception" for each in verdicts(workers, text))
