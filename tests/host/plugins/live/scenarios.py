"""Claims about live plugins. Each group runs in a process of its own, given the group's name.

A claim prints its name when it holds. The plugins here change results on purpose, which is how a
claim can tell that TensorFlow ran their output.
"""

import atexit
import ctypes
import operator
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.plugins.fakes import plugin_of
from tfgraft.plugins.live import installation
from tfgraft.runtime import c_api
from tfgraft_api import (
    ANY_DEVICE,
    EXACT,
    FAST_MATH,
    Code,
    Rewriter,
    RuleSet,
    StatusError,
    declare_op,
    op,
    rule,
)

v1 = tf.compat.v1
EXAMPLES = Path(__file__).parents[4] / "examples"
GROUPS = {}


def claim(group):
    return lambda check: GROUPS.setdefault(group, []).append(check)


def swap(old, new, accuracy=EXACT, **registration):
    swapped = rule(op[old]("x"), accuracy=accuracy)(lambda x: op[new](x))
    return plugin_of(RuleSet(swapped), **registration)


def recorder(seen):
    return plugin_of(lambda state, graph, item: seen.update(graph.op_types))


def traced_sine(value=0.0):
    """0 as TensorFlow computes it, and 1 if Sin has become Cos."""
    return float(tf.function(lambda x: tf.sin(x + x), autograph=False)(tf.constant(value)))


@claim("working")
def it_runs_for_tf_function_until_it_is_removed():
    assert traced_sine() == 0
    handle = tfgraft.install(swap("Sin", "Cos"))
    assert traced_sine() == 1
    handle.remove()
    handle.remove()
    assert traced_sine() == 0


@claim("working")
def it_runs_in_branches_and_loops():
    @tf.function(autograph=False)
    def looping(x):
        def step(i, total):
            return i + 1, total + tf.cond(i > 0, lambda: tf.sin(x), lambda: x)

        return tf.while_loop(lambda i, _: i < 3, step, [0, 0.0])[1]

    with tfgraft.install(swap("Sin", "Cos")):
        assert looping(tf.constant(0.0)) == 2


@claim("working")
def it_runs_for_keras_predict_and_fit():
    import keras

    model = keras.Sequential([keras.Input([1]), keras.layers.Lambda(tf.sin), keras.layers.Dense(1)])
    model.set_weights([np.ones([1, 1]), np.zeros([1])])
    model.compile(keras.optimizers.SGD(0.25), "mse", jit_compile=False)
    zeros = np.zeros([4, 1], "f")
    with tfgraft.install(swap("Sin", "Cos")):
        assert model.predict(zeros, verbose=0).tolist() == [[1]] * 4
        assert model.fit(zeros, zeros, epochs=2, verbose=0).history["loss"] == [1, 0]


@claim("working")
def it_runs_for_a_session():
    with tfgraft.install(swap("Sin", "Cos")), v1.Session(graph=tf.Graph()) as session:
        x = v1.placeholder(tf.float32)
        y = tf.sin(tf.abs(x) * x)
        assert session.run([y, y + 1], {x: 0}) == [1, 2]


@claim("working")
def a_sessions_feeds_are_not_taken_for_constants():
    from tfgraft_passes import constant_folding

    with tfgraft.install(plugin_of(constant_folding.optimize)), v1.Session(graph=tf.Graph()) as run:
        fed = tf.constant(4.0)
        assert run.run(tf.negative(tf.sqrt(fed)) * 2, {fed: 9.0}) == -6


@claim("working")
def it_runs_for_tf_data():
    with tfgraft.install(swap("Sin", "Cos")):
        dataset = tf.data.Dataset.from_tensor_slices([0.0, 0.0])
        dataset = dataset.map(lambda x: tf.sin(x + x), num_parallel_calls=2).prefetch(1)
        assert list(dataset.as_numpy_iterator()) == [1, 1]


@claim("working")
def one_source_that_reads_shapes_works_offline_and_live():
    source = EXAMPLES / "drop_idle_reverses.py"
    flip = tf.function(lambda x: tf.abs(tf.reverse(tf.exp(x), [0])), autograph=False)
    graph_def = flip.get_concrete_function(tf.TensorSpec([1, 3])).graph.as_graph_def()
    offline = tfgraft.optimize(graph_def, plugins=[source], passes=[], verify=False).graph_def
    assert "ReverseV2" not in {node.op for node in offline.node}

    def watch(state, graph, item):
        reverses.append(len(graph.find("ReverseV2")))

    no_grappler_help = plugin_of(watch, off=["constant_folding"])
    for rows, expected in (1, 0), (2, 1):
        reverses = []
        with tfgraft.install(source), tfgraft.install(no_grappler_help):
            assert flip(tf.zeros([rows, 3])).numpy().tolist() == [[1, 1, 1]] * rows
        assert reverses[-1] == expected


@claim("working")
def the_shapes_of_variables_are_known():
    shapes, weights = [], tf.Variable(tf.ones([3, 5]))

    def read_shapes(state, graph, item):
        shapes.extend(node.output.shape for node in graph.find("MatMul"))

    with tfgraft.install(plugin_of(read_shapes)):
        product = tf.function(lambda x: tf.matmul(x, weights), autograph=False)(tf.ones([2, 3]))
    assert shapes[0] == tuple(product.shape)


@claim("working")
def several_share_a_device_type_and_leave_one_by_one():
    first = tfgraft.install(swap("Sin", "Cos"))
    with tfgraft.install(swap("Cos", "Sigmoid", device_type=ANY_DEVICE)):
        assert traced_sine() == 0.5
        first.remove()
        assert traced_sine() == 0


@claim("working")
def a_plugin_for_another_device_does_not_run():
    with tfgraft.install(swap("Sin", "Cos", device_type="ACME")) as handle:
        assert traced_sine() == 0
    assert handle.runs == 0
    assert "never run: it is for ACME, and TensorFlow has only CPU" in handle.why_idle


@claim("working")
def the_handle_tells_what_the_plugin_did():
    with tfgraft.install(swap("Sin", "Cos")) as handle:
        tf.sin(1.0)
        assert "never run: TensorFlow has optimized no graph" in handle.why_idle
        tf.function(lambda x: tf.tan(x + x), autograph=False)(tf.constant(1.0))
        assert (handle.runs, handle.changes) == (2, 0)
        assert "found nothing to rewrite" in repr(handle)
        traced_sine()
    assert (handle.runs, handle.changes, handle.failures, handle.why_idle) == (4, 1, 0, None)


@claim("working")
def the_handle_tells_how_far_a_pattern_matched():
    of_a_negation = rule(op.Sin(op.Neg("x")), accuracy=EXACT)(lambda x: op.Neg(op.Sin(x)))
    with tfgraft.install(plugin_of(RuleSet(of_a_negation))) as handle:
        traced_sine()
    assert "not from Neg" in handle.why_idle


@claim("working")
def a_plugin_that_states_no_accuracy_is_left_out_of_an_exact_run():
    def edit_directly(state, graph, item):
        for node in graph.find("Sin"):
            graph.redefine(node, "Cos", node.inputs)

    def edit_with_a_rewriter(state, graph, item):
        for node in graph.find("Sin"):
            Rewriter(item).replace(node, op.Cos(*node.inputs))

    for optimize in edit_directly, edit_with_a_rewriter:
        with tfgraft.install(plugin_of(optimize), accuracy=EXACT) as handle:
            with pytest.warns(tfgraft.PluginWarning, match="left out: it states no accuracy"):
                assert traced_sine() == 0
            assert traced_sine() == 0
        assert "it states no accuracy" in handle.why_idle


@claim("working")
def a_declared_op_without_a_kernel_never_reaches_tensorflow():
    declare_op("AcmeSin", inputs=["x: float"], outputs=["y: float"], reference=lambda x: op.Sin(x))
    warns = pytest.warns(tfgraft.PluginWarning, match="AcmeSin, which this process has not")
    with tfgraft.install(swap("Sin", "AcmeSin")) as handle, warns:
        assert traced_sine() == 0
    assert handle.failures == handle.runs > 0
    assert "AcmeSin" in handle.why_idle


@claim("working")
def fast_math_rules_need_leave():
    with tfgraft.install(swap("Sin", "Cos", FAST_MATH)) as handle:
        assert traced_sine() == 0
    assert "FAST_MATH, is not allowed" in handle.why_idle
    with tfgraft.install(swap("Sin", "Cos", FAST_MATH), accuracy=FAST_MATH):
        assert traced_sine() == 1


@claim("working")
def a_veto_lasts_as_long_as_its_plugin():
    def ops_after_grappler():
        with tfgraft.install(recorder(seen := set())):
            tf.function(lambda x: tf.abs(x) + tf.sqrt(2.0), autograph=False)(tf.constant(1.0))
        return seen

    tf.config.optimizer.set_experimental_options({"remapping": True})
    before = tf.config.optimizer.get_experimental_options()
    with tfgraft.install(swap("Sin", "Cos", off=["constant_folding", "remapping"])):
        assert "Sqrt" in ops_after_grappler()
    assert "Sqrt" not in ops_after_grappler()
    assert tf.config.optimizer.get_experimental_options() == before
    with pytest.warns(tfgraft.PluginWarning, match="cannot turn off memory_optimization"):
        tfgraft.install(swap("Sin", "Cos", off=["memory_optimization"])).remove()


@claim("working")
def a_plugin_may_use_tensorflow_itself():
    inner = []
    with tfgraft.install(plugin_of(lambda state, graph, item: inner.append(traced_sine()))):
        traced_sine()
    assert 1 <= len(inner) <= 2


@claim("working")
def new_nodes_get_a_device():
    def negate_cosine(state, graph, item):
        for node in graph.find("Sin"):
            graph.redefine(node, "Neg", [graph.add("Cos", node.inputs).output])

    with tfgraft.install(plugin_of(negate_cosine)):
        assert traced_sine() == -1


@claim("working")
def threads_may_trace_install_and_remove_at_once():
    def trace(index):
        with tfgraft.install(EXAMPLES / "drop_idle_reverses.py"):
            function = tf.function(lambda x: tf.reverse(tf.sin(x), [0]) + index, autograph=False)
            return function(tf.zeros([2])).numpy().tolist()

    with tfgraft.install(swap("Sin", "Cos")), ThreadPoolExecutor(6) as pool:
        assert list(pool.map(trace, range(24))) == [[index + 1] * 2 for index in range(24)]


def edited(edit):
    def optimize(state, graph, item):
        graph_def = graph.to_graph_def()
        for node in graph_def.node:
            if node.op == "Sin":
                edit(node)
        return graph_def

    return optimize


@claim("failing")
def bad_output_is_a_warning_and_the_graph_stays():
    def half_done(state, graph, item):
        for node in graph.find("Sin"):
            graph.redefine(node, "Exp", node.inputs)
        raise ValueError("half done")

    faults = {
        "does not exist": edited(lambda node: node.input.append("^nowhere")),
        "cycle": edited(lambda node: node.input.append(f"^{node.name}")),
        "takes 1 inputs": edited(lambda node: node.input.append(node.input[0])),
        "has not registered": edited(lambda node: setattr(node, "op", "Nonsense")),
        "device": edited(lambda node: setattr(node, "device", "/device:ACME:0")),
        "removed the node": lambda state, graph, item: v1.GraphDef(),
        "returned a int": lambda state, graph, item: 3,
        "half done": half_done,
        "SystemExit": lambda state, graph, item: sys.exit(1),
    }
    for words, optimize in faults.items():
        with tfgraft.install(plugin_of(optimize)), pytest.warns(tfgraft.PluginWarning, match=words):
            assert traced_sine() == 0


@claim("failing")
def there_are_no_samples_to_observe():
    observing = plugin_of(lambda state, graph, item: item.observe([]))
    with tfgraft.install(observing), pytest.warns(tfgraft.PluginWarning, match="has no samples"):
        assert traced_sine() == 0


@claim("failing")
def one_failure_does_not_stop_the_next_plugin():
    broken = plugin_of(lambda state, graph, item: 1 / 0)
    with tfgraft.install(broken), tfgraft.install(swap("Sin", "Cos")):
        with pytest.warns(tfgraft.PluginWarning, match="ZeroDivisionError"):
            assert traced_sine() == 1
        with warnings.catch_warnings(action="error"):
            assert traced_sine() == 0


@claim("failing")
def a_bad_registration_is_an_exception():
    with pytest.raises(StatusError, match="'optimize_func' field in TP_Optimizer must be set"):
        tfgraft.install(plugin_of(None))


@claim("failing")
def ctrl_c_inside_a_plugin_reaches_the_caller():
    def interrupted_once(state, graph, item):
        if not sent.is_set():
            sent.set()
            signal.raise_signal(signal.SIGINT)

    sent = threading.Event()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tfgraft.install(plugin_of(interrupted_once)), pytest.raises(KeyboardInterrupt):
        traced_sine(), time.sleep(0.5)


@claim("failing")
def ctrl_c_before_the_callbacks_first_line_does_not_pass_for_an_empty_graph():
    # Two C calls in a row, with no Python between them to notice the signal.
    callback = c_api.OptimizeFunc(installation._dispatchers["CPU"]._optimize)
    status = c_api.function("TF_NewStatus")()
    calls = [
        (ctypes.CDLL(None)["raise"], signal.SIGINT),
        (callback, None, None, None, None, status),
    ]
    with pytest.raises(KeyboardInterrupt):
        list(starmap(operator.call, calls)), time.sleep(0.5)
    assert c_api.function("TF_GetCode")(status) == Code.ABORTED


@claim("vendor")
def a_clash_with_a_vendor_plugin_is_an_exception():
    from tensorflow.python.framework.load_library import load_pluggable_device_library

    load_pluggable_device_library(os.environ["VENDOR_LIBRARY"])
    with pytest.raises(StatusError, match="already has a graph plugin for device type CPU"):
        tfgraft.install(swap("Sin", "Cos"))
    assert traced_sine() == 0


@claim("vendor")
def so_is_one_whose_configs_tensorflow_cannot_combine_with_ours():
    with pytest.raises(StatusError, match="CPU that turns off some of its passes"):
        tfgraft.install(swap("Sin", "Cos", device_type="ACME"))


@claim("vendor")
def shapes_are_still_inferred_offline_without_the_vendor_plugin():
    log = Path(os.environ["VENDOR_LOG"])
    log.write_text("")
    with tf.Graph().as_default() as graph, tf.device("/cpu:0"):
        tf.abs(tf.reverse(v1.placeholder(tf.float32, [1]), [0]))
    source = EXAMPLES / "drop_idle_reverses.py"
    result = tfgraft.optimize(graph.as_graph_def(), plugins=[source], passes=[], verify=False)
    assert "ReverseV2" not in {node.op for node in result.graph_def.node}
    assert log.read_text() == ""


@claim("exiting")
def it_may_be_left_installed_and_running_at_exit():
    def slow(state, graph, item):
        if graph.find("Sin") and threading.current_thread().name == "tracer":
            inside.set()
            time.sleep(1)
            print("the plugin finished")

    inside = threading.Event()
    atexit.register(lambda: print("at exit:", traced_sine()))  # This runs after tfgraft's own.
    tfgraft.install(plugin_of(slow))
    tfgraft.install(swap("Sin", "Cos"))
    inner = tf.data.Dataset.from_tensors(0.0).repeat()
    dataset = inner.interleave(
        lambda x: tf.data.Dataset.from_tensors(x).map(lambda y: tf.sin(y + y)),
        num_parallel_calls=1,
    )
    globals()["still_prefetching"] = iterator = iter(dataset.prefetch(2))
    assert next(iterator) == 1
    threading.Thread(target=traced_sine, name="tracer", daemon=True).start()
    assert inside.wait(60)


if __name__ == "__main__":
    warnings.simplefilter("always", tfgraft.PluginWarning)
    for check in GROUPS[sys.argv[1]]:
        try:
            check()
            print(check.__name__, flush=True)
        except (Exception, pytest.fail.Exception):
            traceback.print_exc()
