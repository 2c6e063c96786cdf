"""Vendors' ops, with a declaration and without."""

import pytest

import tfgraft
from tfgraft.runtime.item import HostItem
from tfgraft.testing import assert_rewrites, parse_graph
from tfgraft_api import (
    EXACT,
    ROUNDING,
    Rewriter,
    RuleSet,
    Settings,
    StatusError,
    const,
    declare_op,
    decline,
    op,
    ops,
    rule,
)

X = "x = Placeholder(float32[2, 3])\n"

row_sums = declare_op(
    "AcmeRowSums",
    inputs=["parts: N * T"],
    outputs=["sums: T"],
    attrs=["T: {float, half}", "N: int >= 1", "keep: bool = false"],
    reference=lambda parts, keep: op.Sum(op.AddN(parts), 1, keep_dims=keep),
)


@rule(op.Sum("x", 1).named("total"), accuracy=ROUNDING)
def fuse(x, total):
    return row_sums([x], keep=total.attrs["keep_dims"])


@rule(op.Tanh("x"), accuracy=ROUNDING)
def lower_without_a_declaration(x):
    return op.AcmeUndeclaredTanh(x, T=x.dtype)


@rule(op.Size("x"), accuracy=EXACT)
def fold_size(x):
    return x.shape.size


def inline_references(state, graph, item):
    for node in graph.find("AcmeRowSums"):
        Rewriter(item).inline(node)


def test_the_reference_stands_in_for_the_op():
    before, after = (
        "y = Exp(Sum(x, 1, keep_dims=True))",
        "y = Exp(Sum(AddN([x]), 1, keep_dims=True))",
    )
    assert_rewrites([fuse, inline_references], X + before, X + after)


@pytest.mark.parametrize(
    ("lower", "before", "lowered", "size"),
    [
        (fuse, "Sum(x, 1)", "AcmeRowSums([guard])", 2),
        (lower_without_a_declaration, "Tanh(x)", "AcmeUndeclaredTanh(guard, T=float32)", 6),
    ],
)
def test_shapes_are_known_behind_a_vendors_op_and_guarded_before_it(lower, before, lowered, size):
    guard = X + "guard = EnsureShape(x, shape=[2, 3])\n"
    waits = "guard" if lower is fuse else "y"
    assert_rewrites(
        [RuleSet(lower), RuleSet(fold_size)],
        X + f"y = {before}; n = Size(y); fetch(y, n)",
        guard + f"y = {lowered}; n = Const({size}, after=[{waits}]); fetch(y, n)",
        run=False,
    )


def test_a_declaration_reads_like_register_op():
    declare_op(
        "AcmeEverything",
        inputs=["x: float", "rest: Tin"],
        outputs=["y: out_type"],
        attrs=[
            "Tin: list(type) >= 0",
            "out_type: {int32, int64} = DT_INT32",
            "padding: {'SAME', 'VALID'} = 'SAME'",
            "strides: list(int) = [1, 1]",
        ],
    )
    op_def = ops.definition("AcmeEverything")
    assert [attr.type for attr in op_def.attr] == ["list(type)", "type", "string", "list(int)"]
    assert op_def.input_arg[1].type_list_attr == "Tin"
    assert list(op_def.attr[3].default_value.list.i) == [1, 1]
    assert not ops.is_registered("AcmeEverything")


@pytest.mark.parametrize(
    ("name", "parts", "message"),
    [
        ("Relu", {}, "TensorFlow has that op already"),
        ("acme", {}, "capital letter"),
        ("AcmeBad", {"inputs": ["x: T"]}, 'attrs has no "T: type"'),
        ("AcmeBad", {"inputs": "x: float"}, "are lists"),
        ("AcmeBad", {"attrs": ["alpha: real"]}, "real is none of"),
        ("AcmeBad", {"inputs": ["x: float"], "reference": lambda a, b: a}, "must take the inputs"),
    ],
)
def test_a_bad_declaration_is_refused(name, parts, message):
    with pytest.raises(StatusError, match=message):
        declare_op(name, **parts)
    assert ops.declaration(name) is None


def test_a_pattern_is_checked_against_the_declaration():
    with pytest.raises(StatusError, match=r'no attribute "kept"\. Did you mean "keep"'):
        rule(row_sums("x", kept=True), accuracy=EXACT)(lambda x: x)


def test_a_declaration_that_was_replaced_by_another_cannot_be_used():
    def declare(factor, inputs=("x: float",)):
        def reference(x):
            return op.Mul(x, factor)

        return declare_op("AcmeScale", inputs=inputs, outputs=["y: float"], reference=reference)

    def check(scale):
        double = rule(op.AddV2("x", "x"), accuracy=EXACT)(lambda x: scale(x))
        assert_rewrites(double, X + "y = AddV2(x, x)", X + "y = AcmeScale(x)")

    first, again = declare(2.0), declare(2.0)
    check(first)
    check(again)
    for difference in ({"factor": 3.0}, {"factor": 2.0, "inputs": ["x: half"]}):
        declare(**difference)
        with pytest.raises(StatusError, match=r'"AcmeScale" was declared at .* then differently'):
            first("x")


halves = declare_op(
    "AcmeHalves",
    inputs=["x: float"],
    outputs=["y: float"],
    reference=lambda x: op.Reshape(x, [-1, 2, x.shape[-1] // 2]),
)


@rule(op.Reshape("x", const("target")), accuracy=EXACT)
def fuse_halves(x, target):
    return halves(x) if target.array.size == 3 else decline("it makes no halves")


TWO_WIDTHS = "a = Placeholder(float32[None, 4]); b = Placeholder(float32[None, 6]); "
HALVED = TWO_WIDTHS + "y = Reshape(Neg(a), [-1, 2, 2]); z = Reshape(b, [-1, 2, 3])"


def test_a_reference_may_read_the_shapes_of_each_nodes_inputs():
    assert_rewrites(fuse_halves, HALVED, TWO_WIDTHS + "y = AcmeHalves(Neg(a)); z = AcmeHalves(b)")
    graph = parse_graph(TWO_WIDTHS + "y = Neg(AcmeHalves(Neg(a))); z = AcmeHalves(Cumsum(b, 0))")
    rewriter = Rewriter(HostItem(graph, Settings()), EXACT)
    assert [graph.value(name).likely_shape.as_list() for name in "yz"] == [
        [None, 2, 2],
        [None, 2, 3],
    ]
    assert rewriter.inline(graph["z"])
    assert [guard.inputs[0].name for guard in graph.find("EnsureShape")] == ["b"]


@pytest.mark.slow
def test_a_reference_that_reads_shapes_stands_in_for_verification():
    def init_graph(params):
        params.device_type = "CPU"
        params.optimizer.optimize_func = RuleSet(fuse_halves)

    result = tfgraft.optimize(parse_graph(HALVED).to_graph_def(), plugins=[init_graph], passes=[])
    assert [node.op for node in result.graph_def.node].count("AcmeHalves") == 2
    assert result.report.verification.status.name == "VERIFIED"
