from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.plugins.fakes import traced
from tests.host.verification.models import graph, save_v2, v1, weights
from tests.running import run_graph
from tfgraft.driver.float_layers import weights_to_keep
from tfgraft.verification import Status
from tfgraft_api import StatusError

DENSE = "x = Placeholder(float32[None, 64]); y = MatMul(x, w)"


def compress(text, w, kind, **options):
    return tfgraft.optimize(graph(text, w=w), weights=kind, passes=[], **options)


def stored_type(result):
    constants = [node for node in result.graph_def.node if node.op == "Const"]
    largest = max(constants, key=lambda node: node.ByteSize())
    return tf.as_dtype(largest.attr["dtype"].type).name


@pytest.mark.parametrize(("kind", "share", "error"), [("float16", 0.52, 1e-3), ("int8", 0.3, 2e-2)])
def test_the_file_shrinks_and_the_error_is_reported(kind, share, error):
    report = compress(DENSE, weights(64, 64), kind).report
    assert report.after.bytes < share * report.before.bytes
    assert report.verification.status == "verified"
    assert error / 100 < report.verification.outputs[0].relative_error < error
    assert f"Large weights: 1 as {kind}." in report.notes


def test_too_much_error_fails_and_says_how_much():
    with pytest.raises(
        StatusError, match=r"tolerance is 0.0001, and the relative RMS error was 0.0"
    ):
        compress(DENSE, weights(64, 64), "int8", tolerance=1e-4)


def test_only_the_layers_that_cost_too_much_stay_in_float():
    layers = {f"w{index}": weights(64, 64, seed=index) / 8 for index in range(6)}
    for name in ("w1", "w4"):  # One huge row, on which nothing arrives, leaves the rest few levels.
        layers[name][0] = 100
    text = "x = Placeholder(float32[None, 64]); y0 = Identity(x)"
    for index, name in enumerate(layers):
        text += f"; y{index + 1} = MatMul(Mul(y{index}, mask), {name})"
    model = graph(text, mask=np.float32(np.arange(64) > 0), **layers)
    report = tfgraft.optimize(model, weights="int8", passes=[]).report
    assert sorted(report.float_weights) == ["y2/Const", "y5/Const"]
    assert "Large weights: 4 as int8." in report.notes
    assert report.verification.status == "verified"


@pytest.mark.parametrize(
    ("outlier", "tolerance", "counts"), [(1000, 100, [1]), (1, 50, range(50, 65)), (1, 0, [0])]
)
def test_the_search_for_costly_weights_takes_few_trials(outlier, tolerance, counts):
    costs, trials = {f"w{index}": 1 for index in range(100)} | {"w37": outlier}, []

    def trial(in_float, is_quick):
        trials.append(loss := sum(cost for name, cost in costs.items() if name not in in_float))
        return SimpleNamespace(loss=loss, status=Status.MISMATCH if loss > tolerance else None)

    kept = weights_to_keep(list(costs), trial)
    assert len(trials) <= 22
    assert len(kept) in counts
    assert not kept or trial(kept, is_quick=False).loss <= tolerance


def test_samples_are_not_advised_to_one_who_gave_them():
    with pytest.raises(StatusError, match=r"Raise --tolerance to accept it\.$"):
        compress(DENSE, weights(64, 64), "int8", tolerance=1e-4, samples={"x": weights(2, 64)})


def test_the_gate_is_the_error_on_the_whole_and_not_the_largest():
    def against(change):
        text, offsets = "x = Placeholder(float32[1, 1000]); y = AddV2(x, w)", weights(1000)
        offsets[0] = 10
        models = (graph(text, w=w) for w in (offsets, offsets + np.float32(change)))
        return tfgraft.verify(*models, weights="int8", samples={"x": np.zeros((1, 1000))})

    one_stray, all_noisy = against(np.eye(1000)[1] * 3), against(weights(1000, seed=1) / 2)
    assert (one_stray.status, all_noisy.status) == ("verified", "mismatch")
    [stray], [noisy] = one_stray.outputs, all_noisy.outputs
    assert stray.relative_error > 0.25 > noisy.relative_error
    assert (noisy.rms_error, noisy.cosine) == pytest.approx((0.48, 0.9), abs=0.03)
    assert (noisy.top1_agreement, against(np.eye(1000)[1] * 20).outputs[0].top1_agreement) == (1, 0)


IMAGE = "x = Placeholder(float32[1, 8, 8, 64]); "
WINDOW = 'strides=[1, 1, 1, 1], padding="SAME"'


@pytest.mark.parametrize(
    ("text", "shape", "axis"),
    [
        (DENSE, (64, 64), 1),
        (DENSE.replace("w)", "w, transpose_b=True)"), (64, 64), 0),
        (DENSE.replace("x, w)", "w, x, transpose_b=True)"), (64, 64), 0),
        ("x = Placeholder(int32[None]); y = GatherV2(w, x, 0)", (64, 64), 0),
        (IMAGE + f"y = Conv2D(x, w, {WINDOW})", (1, 1, 64, 64), 3),
        (IMAGE + f"y = DepthwiseConv2dNative(x, w, {WINDOW})", (5, 5, 64, 1), 2),
        (IMAGE + f"y = Conv2DBackpropInput([1, 8, 8, 64], w, x, {WINDOW})", (1, 1, 64, 64), 2),
        (IMAGE + "y = BatchMatMulV2(x, w, adj_y=True)", (64, 64), 0),
        (IMAGE + 'y = Einsum([x, w], equation="bhwk,jk->bhwj")', (64, 64), 0),
        ("x = Placeholder(int32[None]); y = GatherV2(w, x, 1)", (64, 64), 1),
    ],
)
def test_each_channel_has_its_own_scale(text, shape, axis):
    magnitudes = np.float32([0, *np.logspace(-6, 6, 63)])
    w = np.moveaxis(np.moveaxis(weights(*shape), axis, -1) * magnitudes, -1, axis)
    result = compress(text, w, "int8", verify=False)
    name = next(node.name for node in result.graph_def.node if node.op == "Mul")
    [restored] = run_graph(result.graph_def, {}, [f"{name}:0"])
    others = tuple(each for each in range(w.ndim) if each != axis)
    assert (np.abs(restored - w).max(others) <= np.abs(w).max(others) / 253).all()


@pytest.mark.parametrize(
    ("text", "w", "kind", "stored"),
    [
        (DENSE, weights(64, 8), "int8", "float32"),
        (DENSE, weights(64, 64) * 1e5, "float16", "float32"),
        (DENSE, weights(64, 64) * 1e-8, "float16", "float32"),
        (DENSE, np.where(np.eye(64), -np.inf, weights(64, 64)), "int8", "float32"),
        (DENSE, np.arange(4096, dtype=np.float32).reshape(64, 64), "float16", "float32"),
        ("x = Placeholder(float32[64]); y = Less(x, w)", weights(64, 64), "float16", "float32"),
        ("x = Placeholder(float32[64]); y = AddV2(x, w)", weights(64, 64), "int8", "float16"),
    ],
)
def test_what_does_not_fit_keeps_its_precision(text, w, kind, stored):
    assert stored_type(compress(text, w, kind, verify=False)) == stored


def test_a_weight_inside_a_v1_loop_stays_inside():
    def build():
        x = v1.placeholder(tf.float32, [1, 64])
        y = v1.while_loop(lambda x: True, lambda x: x @ weights(64, 64), [x], maximum_iterations=2)
        tf.identity(y, name="y")

    try:
        v1.disable_control_flow_v2()
        graph_def = traced(build)
    finally:
        v1.enable_control_flow_v2()
    result = tfgraft.optimize(graph_def, outputs=["y"], weights="int8", passes=[])
    assert (stored_type(result), result.report.verification.status) == ("int8", "verified")


def test_a_saved_model_shrinks(tmp_path):
    first, second = tf.Variable(weights(2, 256)), tf.Variable(weights(256, 256))
    model = save_v2(tmp_path / "model", lambda x: x @ first @ second, [first, second])
    report = tfgraft.optimize(model, weights="int8", passes=[]).report
    assert report.after.bytes < 0.32 * report.before.bytes
    assert report.verification.status == "verified"


def test_the_weights_tolerance_hides_no_fault_of_a_plugin():
    def init_graph(params):
        params.device_type = "CPU"
        params.optimizer.optimize_func = lambda *_: graph(DENSE, w=weights(64, 64) * 1.01)

    with pytest.raises(StatusError, match="changes the model's results"):
        compress(DENSE, weights(64, 64), "int8", plugins=[init_graph])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "share"), [("float16", 0.55), ("int8", 0.32)])
def test_face_mask(real_models, kind, share):
    report = tfgraft.optimize(real_models / "face-mask/model.pb", weights=kind).report
    assert report.after.bytes <= share * report.before.bytes
    assert report.verification.status == "verified"
