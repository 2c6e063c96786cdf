import json
from dataclasses import asdict

import numpy as np
import pytest
import tensorflow as tf

from tests.host.plugins.fakes import traced
from tests.host.verification.models import check, graph, reasons, v1, weights
from tfgraft.execution.sandbox import Sandbox
from tfgraft.execution.sessions import is_wide
from tfgraft.model.options import Options
from tfgraft.model.reading import read_model
from tfgraft.verification import Status, Verifier
from tfgraft_api import StatusError

X = "x = Placeholder(float32[None, 4]); "
DENSE = X + "y = Softmax(MatMul(Relu(MatMul(x, a)), b))"


def dense(factor=1.0):
    return graph(DENSE, a=weights(4, 8) * np.float32(factor), b=weights(8, 3, seed=1))


def test_equal_models_are_verified_and_the_result_is_json():
    verification = check(X + "y = Square(x)", X + "y = Mul(x, x)", exact=True)
    data = json.loads(json.dumps(asdict(verification), allow_nan=False))
    assert data["status"] == "verified"
    assert [(o["name"], o["absolute_error"]) for o in data["outputs"]] == [("y:0", 0)]


def test_one_percent_in_one_weight_tensor_is_a_mismatch():
    verification = check(dense(), dense(1.01))
    assert verification.status == Status.MISMATCH
    assert verification.outputs[0].relative_error > 1e-3
    assert '"y:0" has' in verification.summary


def test_the_tolerance_can_be_set():
    assert check(dense(), dense(1.001), tolerance=0.5).status == Status.VERIFIED
    assert check(dense(), dense(1.000001), tolerance=1e-9).status == Status.MISMATCH


def test_rounding_passes_unless_exact():
    before, after = X + "y = RealDiv(x, 3.0)", X + "y = Mul(x, 1/3)"
    assert check(before, after).status == Status.VERIFIED
    assert check(before, after, exact=True).status == Status.MISMATCH


def test_rounding_that_the_model_amplifies_is_no_mismatch():
    """The two columns nearly tie, so the last bit decides the winner and the difference."""
    w = np.repeat(weights(4, 1), 2, axis=1) * np.float32([1, 1 + 2e-7])
    rest = "; y = ArgMax(p, 1); s = Split(1, p, num_split=2); gap = Sub(s, s[1]); fetch(y, gap, p)"
    before = graph(X + "p = Mul(MatMul(x, w), 1.7)" + rest, w=w)
    after = graph(X + "p = MatMul(x, w)" + rest, w=w * np.float32(1.7))
    outputs = ["y", "gap", "p"]
    assert check(before, after, outputs=outputs, exact=True).status == Status.MISMATCH
    assert check(before, after, outputs=outputs).status == Status.VERIFIED


def test_a_reciprocal_ahead_of_floor_is_a_mismatch():
    before, after = X + "y = Floor(RealDiv(x, 41.0))", X + "y = Floor(Mul(x, 1/41))"
    assert check(before, after).status == Status.MISMATCH


def test_freezing_that_lets_the_runtime_use_a_reciprocal_is_a_mismatch():
    def build(divisor):
        x = v1.placeholder(tf.float32, [None, 4], name="x")
        tf.floor(x / divisor(41.0), name="y")
        v1.global_variables_initializer()

    before, after = traced(lambda: build(tf.Variable)), traced(lambda: build(tf.constant))
    verification = check(before, after, outputs=["y"], keep=["init"])
    assert verification.status == Status.MISMATCH
    assert "on the default runtime" in verification.summary


def test_weights_that_cancel_at_realistic_magnitudes_are_a_mismatch():
    w = weights(4, 3)
    before = graph(X + "y = MatMul(RealDiv(Sub(x, 1.7e9), 3600.0), w)", w=w)
    bias = (-1.7e9 / 3600 * w.astype(float).sum(axis=0)).astype(np.float32)
    after = graph(X + "y = BiasAdd(MatMul(x, w), b)", w=w / np.float32(3600), b=bias)
    assert check(before, after).status == Status.MISMATCH


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (X + "z = Relu(x)", 'The node "y" is gone'),
        (X + "y = Reshape(Relu(x), [1, 4])", "fails where the original runs"),
        (X + "y = Cast(Relu(x), DstT=float64)", "has type float64"),
        (X + "y = AddV2(Relu(x), Placeholder(float32[4]))", "must feed"),
    ],
)
def test_a_broken_result_is_a_mismatch(after, words):
    verification = check(X + "y = Relu(x)", after)
    assert verification.status == Status.MISMATCH
    assert words in verification.summary


def test_a_result_that_does_not_load_is_a_mismatch():
    after = graph(X + "y = Relu(x)")
    after.node[1].attr["T"].type = tf.int32.as_datatype_enum
    assert check(X + "y = Relu(x)", after).status == Status.MISMATCH


def test_an_op_for_another_machine_is_not_verified():
    after = graph(X + "y = Relu(x)")
    after.node[1].op = "AcmeRelu"
    verification = check(X + "y = Relu(x)", after)
    assert verification.status == Status.NOT_VERIFIED
    assert "AcmeRelu, which is not registered" in verification.summary


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (X + "y = Mul(x, nan)", "not finite"),
        (X + "y = Slice(x, [0, 0], [0, 0])", "empty"),
        (X + "y = Mul(x, RandomUniform([4], dtype=float32))", "from run to run"),
        ("y = Less(RandomUniform([1], dtype=float32), 0.5)", "from run to run"),
        ("x = Placeholder(float16[2, 2]); y = MatrixDeterminant(x)", "kernel"),
    ],
)
def test_comparing_nothing_is_not_verified(text, words):
    verification = check(text)
    assert verification.status == Status.NOT_VERIFIED
    assert words in verification.summary


def test_an_op_for_another_machine_is_reported_though_some_calls_pass_it_by():
    def build():
        x, flag = v1.placeholder(tf.float32, [None, 4]), v1.placeholder(tf.bool, [])
        tf.identity(tf.cond(flag, lambda: tf.nn.relu(x), lambda: tf.abs(x)), name="y")

    after = traced(build)
    nodes = [*after.node, *(node for each in after.library.function for node in each.node_def)]
    next(node for node in nodes if node.op == "Relu").op = "AcmeRelu"
    verification = check(traced(build), after, outputs=["y"])
    assert [output.name for output in verification.outputs] == ["y:0"]
    assert "AcmeRelu" in reasons(verification)["y:0"]


@pytest.mark.parametrize("options", [{}, {"tolerance": 0.1}, {"weights": "int8"}])
@pytest.mark.parametrize("penalty", [-1e4, -1e9, float(np.finfo(np.float32).min)])
def test_masked_logits_hide_no_error_in_the_others(penalty, options):
    masked = X + f"y = AddV2(Mul(Tanh(x), {{}}), [0.0, 0.0, 0.0, {penalty}])"
    assert check(masked.format(1.0), masked.format(1.000001), **options).status == Status.VERIFIED
    assert check(masked.format(1.0), masked.format(1.5), **options).status == Status.MISMATCH


def test_outputs_beside_one_that_cannot_run_are_still_compared():
    def with_unknown_op(text):
        graph_def = graph(X + "odd = Neg(x); z = Abs(odd); " + text)
        next(node for node in graph_def.node if node.name == "odd").op = "AcmeOp"
        return graph_def

    verification = check(with_unknown_op("y = Relu(x)"))
    assert verification.status == Status.VERIFIED
    assert "AcmeOp" in reasons(verification)["z:0"]
    assert check(with_unknown_op("y = Relu(x)"), with_unknown_op("y = Abs(x)")).status == "mismatch"


def test_a_kept_training_op_runs_between_calls():
    def build(rate):
        x = v1.placeholder(tf.float32, [None, 4], name="x")
        loss = tf.reduce_sum(tf.tanh(x * tf.Variable([1.0, 2, 3, 4])), name="loss")
        v1.train.GradientDescentOptimizer(rate).minimize(loss, name="train")
        v1.global_variables_initializer()

    before, after = traced(lambda: build(0.1)), traced(lambda: build(0.2))
    assert check(before, after, outputs=["loss"], keep=["init"]).status == Status.VERIFIED
    assert check(before, after, outputs=["loss"], keep=["init", "train"]).status == "mismatch"


def test_the_original_runs_once_for_many_checks(monkeypatch):
    loads = []
    start = Sandbox.start
    monkeypatch.setattr(Sandbox, "start", lambda *a, **k: loads.append(a[0]) or start(*a, **k))
    with Verifier(read_model(dense()), Options()) as verifier:
        assert verifier.check(read_model(dense())).status == Status.VERIFIED
        of_the_first_check = set(loads)
        loads.clear()
        assert verifier.check(read_model(dense())).status == Status.VERIFIED
    assert (len(of_the_first_check), len(set(loads) - of_the_first_check)) == (2, 1)
    assert of_the_first_check.isdisjoint(loads)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": ["yy"]}, 'no node "yy". Did you mean "y"'),
        ({"inputs": ["x:3"]}, "has no output 3"),
        ({"signatures": ["serve"]}, 'no signature "serve"'),
    ],
)
def test_bad_options_are_errors(options, words):
    with pytest.raises(StatusError, match=words):
        check(dense(), **options)


@pytest.mark.parametrize(("count", "is_slow"), [(256, False), (257, True)])
def test_only_a_very_wide_node_turns_off_the_quadratic_stage(count, is_slow):
    wide = graph(X + f"y = AddN([{', '.join(['x'] * count)}])")
    assert is_wide(wide) == is_slow
    assert check(wide).status == Status.VERIFIED
