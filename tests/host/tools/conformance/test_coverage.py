"""`plugins check` builds graphs from each rule's pattern, and reports on each rule."""

from itertools import islice
from pathlib import Path

import pytest

from tests.host.commands import run
from tests.host.tools.conformance.broken_plugins import plugin
from tfgraft.testing import parse_graph
from tfgraft.tools.conformance import Check, Status, check_plugin
from tfgraft.tools.conformance.patterns import cases_from_pattern
from tfgraft_api import (
    EXACT,
    ROUNDING,
    RuleSet,
    alternatives,
    analysis,
    any_of,
    approx,
    const,
    decline,
    many,
    op,
    ops,
    optional,
    rule,
)
from tfgraft_api.rules.matching import matches

EXAMPLES = Path(__file__).parents[4] / "examples"
DENSE = op.BiasAdd(op.MatMul("x", const("w"), T="float32").named("product"), "b")
CONV = op.Conv2D("x", const("w"), padding=any_of("SAME", "VALID"), strides=lambda s: max(s) == 2)


@pytest.mark.parametrize(
    "patterns",
    [
        [op.Relu(DENSE)],
        [op.Relu6(op.FusedBatchNormV3(CONV, many(const("statistics")), is_training=False))],
        [op.MaxPool(op.BiasAdd(op.DepthwiseConv2dNative(op.Pad("x", const("p")), "w"), "b"))],
        [op.Conv2DBackpropInput("sizes", "w", "x")],
        [op.Conv3D("x", "w")],
        [op.BatchMatMulV2(op.Softmax(op.Mul(op.BatchMatMulV2("q", "k"), const("s"))), "v")],
        [op.Einsum(["x", const("w")], equation="abc,cde->abde")],
        [op.Rsqrt(op.AddV2(op.Mean(op.Square("x"), const("axes"), keep_dims=True), approx(1e-6)))],
        [op.Reshape(op.Transpose("x", [0, 2, 1]), const("target"))],
        [op.MatMul(op.Reshape("x", "target"), "w")],
        [op.ConcatV2(many(op.Relu("parts")), const("axis"))],
        [op.Sum(op.GatherV2(const("table"), "ids", 0), "axes")],
        [op.Tanh(op.Split(1, "x", num_split=2)[1])],
        [op.SelectV2(op.Greater("x", 0), "x", op.Mul("x", const("slope")))],
        [op.Cast(op.Cast("x", SrcT="uint8"), DstT="float16")],
        [op.ResizeBilinear("x", const("size"))],
        [op.Squeeze(op.ExpandDims("x", "axis"))],
        [op.StridedSlice("x", many("bounds"))],
        [op.Mul("gate", op.Neg(op.Sigmoid("x").named("gate")))],
        [op.MatMul("x", const("q")), op.MatMul("x", const("k"))],
    ],
    ids=lambda patterns: repr(patterns[0]),
)
def test_a_pattern_gives_graphs_that_it_matches(patterns):
    subject = rule(*patterns, accuracy=ROUNDING)(lambda: 0)
    graphs = [case.open() for case in islice(cases_from_pattern(subject, 180), 3)]
    assert len(graphs) == 3
    assert all(any(any(matches(subject, node)) for node in graph) for graph in graphs)


@rule(op.Square("x", T="float32"), accuracy=EXACT)
def square(x):
    return op.Mul(x, x)


@rule(op.Relu(DENSE), accuracy=ROUNDING)
def drops_the_bias(x, w, product):
    return op.Relu(op.MatMul(x, w, **product.attrs))


@rule(DENSE, accuracy=ROUNDING)
def forgets_the_transposes(x, w, b):
    return op.AddV2(op.MatMul(x, w), b)


@rule(optional(op["Relu", "Elu"](DENSE).named("activated")), accuracy=ROUNDING)
def takes_elu_for_relu(product, b, activated):
    return (op.Relu if activated else op.Identity)(op.AddV2(product, b))


@pytest.mark.parametrize("wrong", [drops_the_bias, forgets_the_transposes, takes_elu_for_relu])
def test_a_wrong_rule_does_not_hide_behind_a_right_one(wrong, tmp_path):
    failure = check_plugin(plugin(RuleSet(square, wrong)), graphs=1, folder=tmp_path).failure
    assert failure.check is Check.RESULTS
    assert "MatMul" in failure.graph


def only_for(name):
    @rule(op.Cosh("x"), accuracy=EXACT)
    def by_name(x):
        return op.Cosh(op.Neg(x)) if x.name == name else decline(f"it is not {name}")

    return by_name


@pytest.mark.slow
def test_a_rule_that_never_fires_fails_even_inside_a_pass_and_beside_its_namesake(tmp_path):
    rules = RuleSet(only_for("x"), only_for("rare"))
    result = check_plugin(plugin(lambda *arguments: rules(*arguments)), graphs=1, folder=tmp_path)
    assert [(row.rule, row.status) for row in result.rules] == [
        ("by_name", Status.PASSED),
        ("by_name #2", Status.NOT_EXERCISED),
    ]
    assert result.failure.check is Check.RULES
    assert '"by_name #2" never fired: it is not rare' in result.failure.message


@pytest.mark.slow
def test_a_model_can_exercise_a_rule(tmp_path):
    graph = parse_graph("rare = Placeholder(float32[2]); y = Cosh(rare)")
    (model := tmp_path / "model.pb").write_bytes(graph.to_graph_def().SerializeToString())
    result = check_plugin(plugin(RuleSet(only_for("rare"))), [model], graphs=1, folder=tmp_path)
    assert (result.failure, result.rules[0].fired) == (None, 1)


@pytest.mark.slow
def test_what_a_rule_asks_for_is_tried_and_one_for_tuning_need_not_fire(tmp_path):
    @rule(op[ops.ADDS]("x", const("c"), T="float32"), accuracy=EXACT)
    def narrow(x, c):
        if c.array.ndim or c.array != 0.375 or not x.shape or x.shape[-1] != 24:
            return decline("it has other numbers")
        return op.Sub(x, -0.375)

    @rule(op.Maximum("ids", 0), accuracy=EXACT)
    def proved(ids):
        is_idle = ids.dtype.is_integer and analysis.Ranges().of(ids).is_within(low=0)
        return ids if is_idle else decline("it may be negative")

    tuned = rule(op.Cosh("x"), accuracy=EXACT)(lambda x: alternatives({"same": op.Cosh(x)}))
    result = check_plugin(plugin(RuleSet(narrow, proved, tuned)), graphs=1, folder=tmp_path)
    assert result.failure is None
    assert [row.status for row in result.rules] == [*[Status.PASSED] * 2, Status.NOT_EXERCISED]


@pytest.mark.slow
def test_the_command_shows_each_rule():
    done = run("plugins", "check", EXAMPLES / "remapper.py", "--graphs", "2")
    assert done.exit_code == 0, done.output
    (row,) = (line.split() for line in done.stdout.splitlines() if "fuse_dense" in line)
    assert row[1] == "passed"
    assert int(row[2]) == int(row[3]) >= 12
