"""Recurrent loops as people write them, through the whole pipeline."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.passes.gradients import assert_same_gradients
from tests.running import run_graph
from tfgraft_passes.recurrent import projection

WIDTH = 6
RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.uniform(-0.8, 0.8, shape).astype(np.float32)


def lstm_cell(units=4, width=WIDTH, order="ifgo", form="two products", activation=tf.tanh):
    kernel, recurrent, bias = random(width, 4 * units), random(units, 4 * units), random(4 * units)

    def sums(x, h):
        if form == "joined":
            joined = tf.matmul(tf.concat([h, x], 1), np.concatenate([recurrent, kernel]))
            return tf.split(joined + bias, 4, axis=-1)
        if form == "gate by gate":
            weights = zip(*(np.split(w, 4, -1) for w in (kernel, recurrent, bias)), strict=True)
            return [tf.matmul(h, r.T, transpose_b=True) + (x @ k + b) for k, r, b in weights]
        total = x @ kernel + h @ recurrent
        if form == "sliced, no bias":
            return [total[:, n * units : (n + 1) * units] for n in range(4)]
        return tf.split(tf.nn.bias_add(total, bias), 4, axis=1)

    def cell(x, h, c):
        gate = dict(zip(order, sums(x, h), strict=True))
        c = activation(gate["g"]) * tf.sigmoid(gate["i"]) + c * tf.sigmoid(gate["f"] + 1.0)
        return activation(c) * tf.sigmoid(gate["o"]), c

    return cell


def gru_cell(units=4):
    kernel, recurrent, bias = random(WIDTH, 2 * units), random(units, 2 * units), random(2 * units)

    def cell(x, h, c):
        z, g = tf.split(tf.nn.bias_add(x @ kernel + h @ recurrent, bias), 2, axis=1)
        return tf.sigmoid(z) * h + (1 - tf.sigmoid(z)) * tf.tanh(g), c

    return cell


def from_array(x):
    return tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x).read


READERS = {
    "array": from_array,
    "index": lambda x: lambda t: x[t],
    "gather": lambda x: lambda t: tf.gather(x, t),
    "batch major": lambda x: lambda t, by_batch=tf.transpose(x, [1, 0, 2]): by_batch[:, t, :],  # noqa: B008
}


def recurrent_graph(
    cell,
    *,
    units=4,
    width=WIDTH,
    length=None,
    batch=None,
    read="array",
    v1=False,
    steps=None,
    output_shape=None,
):
    """Takes x, h and c, and gives all outputs, the last output and state, and the steps run."""
    was_v2 = tf.compat.v1.control_flow_v2_enabled()
    (tf.compat.v1.disable_control_flow_v2 if v1 else tf.compat.v1.enable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, [length, batch, width], "x")
            h, c = (tf.compat.v1.placeholder(tf.float32, [batch, units], name) for name in "hc")
            count, element = steps or length or tf.shape(x)[0], READERS[read](x)

            def step(t, outputs, h, c):
                h, c = cell(element(t), h, c)
                return t + 1, outputs.write(t, h), h, c

            start = (0, tf.TensorArray(tf.float32, count, element_shape=output_shape), h, c)
            done, outputs, h, c = tf.while_loop(lambda t, *_: t < count, step, start)
            for name, value in zip(OUTPUTS, (outputs.stack(), h, c, done), strict=True):
                tf.identity(value, name)
    finally:
        (tf.compat.v1.enable_control_flow_v2 if was_v2 else tf.compat.v1.disable_control_flow_v2)()
    return graph.as_graph_def()


OUTPUTS = ("outputs", "last_h", "last_c", "count")


def optimized(graph_def, **options):
    result = tfgraft.optimize(graph_def, outputs=OUTPUTS, verify=False, **options)
    return result.graph_def


def ops_in(graph_def):
    return [node.op for node in graph_def.node]


def has_loop(graph_def):
    return bool({"While", "StatelessWhile", "LoopCond"}.intersection(ops_in(graph_def)))


def feeds(length=5, batch=3, state_batch=None, units=4, width=WIDTH):
    states = {name: random(batch if state_batch is None else state_batch, units) for name in "hc"}
    return {f"{k}:0": v for k, v in {"x": random(length, batch, width), **states}.items()}


def assert_same(before, after, given, outputs=OUTPUTS, atol=1e-6):
    fetches = [f"{name}:0" for name in outputs]
    expected, actual = run_graph(before, given, fetches), run_graph(after, given, fetches)
    for want, got in zip(expected, actual, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=atol, strict=True)


@pytest.mark.parametrize(
    ("form", "order", "read", "v1"),
    [
        ("two products", "ifgo", "array", False),
        ("joined", "igfo", "array", True),
        ("gate by gate", "ogfi", "index", False),
        ("sliced, no bias", "fiog", "gather", True),
        ("two products", "gifo", "batch major", False),
    ],
)
def test_lstm_is_fused_however_it_is_spelled(form, order, read, v1):
    before = recurrent_graph(lstm_cell(order=order, form=form), read=read, v1=v1)
    after = optimized(before)
    assert "BlockLSTM" in ops_in(after)
    assert not has_loop(after)
    assert_same(before, after, feeds())
    assert_same(before, after, feeds(length=1, batch=1))
    if not v1:
        assert_same_gradients(before, after, feeds(), OUTPUTS[:3])


@pytest.fixture(scope="module", params=[False, True], ids=["v2", "v1"])
def fused(request):
    before = recurrent_graph(lstm_cell(), v1=request.param)
    return before, optimized(before)


@pytest.mark.parametrize("sizes", [(4, 3, 1), (4, 1, 3), (4, 0, 0)], ids=str)
def test_batches_broadcast_as_in_the_loop(fused, sizes):
    assert_same(*fused, feeds(*sizes))


@pytest.mark.parametrize("state_batch", [3, 1])
def test_empty_sequence_gives_the_initial_state(fused, state_batch):
    assert_same(*fused, feeds(0, 3, state_batch), outputs=OUTPUTS[1:])


@pytest.mark.parametrize("sizes", [(4, 3, 1), (4, 1, 3), (0, 3, 3)], ids=str)
def test_gradients_of_broadcast_batches_and_of_no_steps(sizes):
    before = recurrent_graph(lstm_cell())
    assert_same_gradients(before, optimized(before), feeds(*sizes), OUTPUTS[1:3])


def test_state_that_is_joined_to_the_input_is_not_broadcast():
    before = recurrent_graph(lstm_cell(form="joined"))
    after = optimized(before)
    assert_same(before, after, feeds(0, 3, 1), outputs=OUTPUTS[1:])
    for graph_def in (before, after):
        with pytest.raises(tf.errors.InvalidArgumentError):
            run_graph(graph_def, feeds(4, 3, 1), ["last_h:0"])


def test_list_of_outputs_still_refuses_another_batch_size():
    before = recurrent_graph(lstm_cell(), output_shape=(2, 4))
    after = optimized(before)
    assert not has_loop(after)
    assert_same(before, after, feeds(batch=2))
    assert_same(before, after, feeds(length=0, batch=1))
    for graph_def in (before, after):
        with pytest.raises(tf.errors.InvalidArgumentError):
            run_graph(graph_def, feeds(batch=1), ["outputs:0"])


def test_large_states_are_not_clipped_and_nan_stays_in_its_row(fused):
    given = feeds()
    given["c:0"][0] = [50, -50, np.inf, 1e30]
    given["x:0"][2, 1, 0], given["x:0"][1, 2, 3] = np.nan, np.inf
    assert_same(*fused, given)


def test_odd_sizes_are_padded_so_that_the_kernel_logs_no_warning(capfd):
    before = recurrent_graph(lstm_cell(3, 5), units=3, width=5)
    after = optimized(before)
    given = feeds(batch=3, units=3, width=5)
    given["x:0"][1, 0, 0], given["x:0"][2, 1, 1] = np.inf, np.nan
    assert_same(before, after, given)
    assert "BlockLSTM" in ops_in(after)
    assert "inefficient" not in capfd.readouterr().err
    assert_same_gradients(before, after, feeds(batch=3, units=3, width=5), OUTPUTS[:3])


@pytest.mark.parametrize("cell", [lstm_cell(), gru_cell()], ids=["lstm", "gru"])
def test_loop_over_part_of_its_input(cell):
    before = recurrent_graph(cell, steps=4)
    after = optimized(before)
    assert_same(before, after, feeds(length=6))
    with pytest.raises(tf.errors.InvalidArgumentError):
        run_graph(after, feeds(length=3), ["last_h:0"])


def masked(cell):
    def step(x, h, c):
        keeps = x[:, :1] > 0
        return [tf.where(keeps, new, old) for new, old in zip(cell(x, h, c), (h, c), strict=True)]

    return step


def checked(cell):
    return lambda x, h, c: cell(x, h, tf.debugging.check_numerics(c, "state"))


def watched(cell):
    def step(x, h, c):
        with tf.control_dependencies([tf.debugging.check_numerics(x, "input")]):
            return cell(x, h, c)

    return step


@pytest.mark.parametrize(
    ("cell", "v1", "options"),
    [
        pytest.param(lstm_cell(activation=tf.nn.relu), False, {}, id="relu"),
        pytest.param(masked(lstm_cell()), False, {}, id="mask"),
        pytest.param(checked(lstm_cell()), False, {}, id="checked state"),
        pytest.param(watched(lstm_cell()), False, {}, id="check"),
        pytest.param(watched(lstm_cell()), True, {}, id="v1 check"),
        pytest.param(lambda x, h, c, f=lstm_cell(): f(x, c, h), False, {}, id="swapped"),  # noqa: B008
        pytest.param(lstm_cell(), False, {"portable": True}, id="portable"),
        pytest.param(lstm_cell(), False, {"exact": True}, id="exact"),
        pytest.param(lstm_cell(), False, {"device": "TPU"}, id="other device"),
    ],
)
def test_other_loops_stay(cell, v1, options):
    before = recurrent_graph(cell, v1=v1)
    after = optimized(before, **options)
    assert has_loop(after)
    assert_same(before, after, feeds())


@pytest.mark.parametrize("cell", [gru_cell(), masked(lstm_cell())], ids=["gru", "masked lstm"])
def test_input_projection_leaves_the_loop(cell, monkeypatch):
    before = recurrent_graph(cell)
    assert "MatMul" not in ops_in(optimized(before))
    monkeypatch.setattr(projection, "_CACHED_BYTES", 0)
    after = optimized(before)
    in_functions = [node.op for function in after.library.function for node in function.node_def]
    assert (ops_in(after).count("MatMul"), in_functions.count("MatMul")) == (1, 1)
    assert "BiasAdd" not in in_functions
    assert_same(before, after, feeds())
    assert_same(before, after, feeds(batch=0))
    assert_same(before, after, feeds(length=0), outputs=OUTPUTS[1:])
    assert_same_gradients(before, after, feeds(), OUTPUTS[:3])
    assert optimized(after) == after


def test_small_weights_are_projected_for_a_batch_of_one():
    before = recurrent_graph(gru_cell(), batch=1)
    after = optimized(before)
    assert "MatMul" in ops_in(after)
    assert_same(before, after, feeds(batch=1))


def ops_run(graph_def, given):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        trace, options = tf.compat.v1.RunMetadata(), tf.compat.v1.RunOptions(trace_level=1)
        session.run("last_h:0", given, options, trace)
    steps = (step for device in trace.step_stats.dev_stats for step in device.node_stats)
    return " ".join(step.timeline_label for step in steps)


@pytest.mark.parametrize("v1", [False, True], ids=["v2", "v1"])
def test_larger_cell_is_fused_only_for_small_batches_and_keeps_one_copy_of_its_weights(v1):
    sizes = {"units": 63, "width": 81}
    before = recurrent_graph(lstm_cell(**sizes), v1=v1, **sizes)
    after = optimized(before)
    assert after.ByteSize() < 1.1 * before.ByteSize()
    assert len(optimized(after).library.function) == len(after.library.function)
    for batch in (1, 8):
        given = feeds(batch=batch, **sizes)
        assert ("BlockLSTM(" in ops_run(after, given)) == (batch == 1)
        assert_same(before, after, given, atol=1e-4)
        assert_same(before, after, feeds(0, batch, **sizes), outputs=OUTPUTS[1:])


@pytest.mark.parametrize("sizes", [(3, 1, 1), (3, 200, 1), (0, 200, 200)], ids=str)
def test_gradients_pass_through_the_choice_by_batch_size(sizes):
    before = recurrent_graph(lstm_cell(16, 8), units=16, width=8)
    after = optimized(before)
    assert "StatelessIf" in ops_in(after)
    assert_same_gradients(before, after, feeds(*sizes, units=16, width=8), OUTPUTS[1:3])


@pytest.mark.parametrize(("batch", "is_fused"), [(1, True), (8, False)])
def test_declared_batch_size_settles_the_choice(batch, is_fused):
    sizes = {"units": 64, "width": 80}
    after = optimized(recurrent_graph(lstm_cell(**sizes), batch=batch, **sizes))
    assert ("BlockLSTM" in ops_in(after), has_loop(after)) == (is_fused, not is_fused)
    assert "StatelessIf" not in ops_in(after)


def test_lstm_with_large_input_weights_is_projected_instead():
    after = optimized(recurrent_graph(lstm_cell(width=60_000), width=60_000))
    assert has_loop(after)
    assert "MatMul" in ops_in(after)


def test_input_of_unknown_width_is_not_projected_ahead_of_a_loop_that_may_not_run():
    before = recurrent_graph(gru_cell(), width=None)
    after = optimized(before)
    assert "MatMul" not in ops_in(after)
    assert_same(before, after, feeds(length=0, width=WIDTH + 1), outputs=OUTPUTS[1:])


def keras_model():
    layers = keras.layers
    x, h, c = keras.Input((None, WIDTH)), keras.Input((4,)), keras.Input((4,))
    fixed = keras.Input((7, 3))
    outputs = [
        *layers.LSTM(4, return_sequences=True, return_state=True)(x, initial_state=[h, c]),
        layers.Bidirectional(layers.LSTM(5, use_bias=False))(x),
        layers.LSTM(2, go_backwards=True, return_sequences=True)(fixed),
        layers.RNN([layers.LSTMCell(4), layers.LSTMCell(2)])(fixed),
    ]
    return keras.Model([x, h, c, fixed], outputs)


@pytest.mark.slow
def test_keras_layers(tmp_path):
    keras.utils.set_random_seed(0)
    keras_model().export(tmp_path / "model", verbose=False)
    result = tfgraft.optimize(tmp_path / "model")
    used = [node.op for function in result.graph_def.library.function for node in function.node_def]
    assert (used.count("BlockLSTM"), used.count("While") + used.count("StatelessWhile")) == (6, 0)
    assert (result.report.verification.status, result.report.left_out) == ("verified", [])


@pytest.mark.slow
def test_keras_layers_keep_their_gradients_by_the_input(tmp_path):
    keras.utils.set_random_seed(0)
    layers, x = keras.layers, keras.Input((6, WIDTH))
    outputs = [
        layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x),
        layers.Bidirectional(layers.GRU(3))(x),
        layers.LSTM(4)(layers.Masking()(x)),
        layers.GRU(4, return_sequences=True)(layers.Masking()(x)),
        layers.SimpleRNN(2, go_backwards=True)(x),
    ]
    model = keras.Model(x, outputs)
    model.export(tmp_path / "model", verbose=False)
    tfgraft.optimize(tmp_path / "model", verify=False).save(tmp_path / "out")
    given = tf.constant(random(2, 6, WIDTH) * np.float32([1, 1, 0, 1, 1, 0])[:, None])

    def saliency(function):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(given)
            results = function(given)
        return [tape.gradient(result, given) for result in results]

    loaded = tf.saved_model.load(tmp_path / "out")
    for want, got in zip(saliency(model), saliency(loaded.serve), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.slow
def test_compiled_function_keeps_its_loop_and_still_compiles(tmp_path):
    module, layer = tf.Module(), keras.layers.LSTM(4)
    layer.build((2, 5, WIDTH))
    module.weights = [weight.value for weight in layer.weights]
    signature = [tf.TensorSpec((2, 5, WIDTH))]
    module.serve = tf.function(lambda x: layer(x), input_signature=signature, jit_compile=True)
    tf.saved_model.save(module, tmp_path / "model")
    tfgraft.optimize(tmp_path / "model", verify=False).save(tmp_path / "out")
    x = random(2, 5, WIDTH)
    np.testing.assert_allclose(tf.saved_model.load(tmp_path / "out").serve(x), layer(x), atol=1e-6)


@pytest.mark.slow
def test_model_with_its_variables_kept_still_trains(tmp_path):
    x = keras.Input((5, WIDTH))
    keras.Model(x, keras.layers.GRU(4)(x)).export(tmp_path / "model", verbose=False)
    tfgraft.optimize(tmp_path / "model", keep_variables=True, verify=False).save(tmp_path / "out")
    given = random(2, 5, WIDTH)

    def gradients(path):
        loaded = tf.saved_model.load(path)
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(loaded.serve(given))
        return tape.gradient(loss, list(loaded.trainable_variables))

    for want, got in zip(gradients(tmp_path / "model"), gradients(tmp_path / "out"), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
