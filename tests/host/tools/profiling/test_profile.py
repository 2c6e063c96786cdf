import json

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import MARKUP, graph_def, run, write_graph
from tfgraft.execution.graph_index import GraphIndex
from tfgraft.execution.tracing import Kernel
from tfgraft.report.page import render_profile_page
from tfgraft.tools.profiling import totals
from tfgraft.tools.profiling.records import Profile
from tfgraft_api import Cost, StatusError

DENSE = """
    x = Placeholder(float32[None, 3])
    w = random(float32[3, 4])
    b = random(float32[4])
    y = Relu(BiasAdd(MatMul(x, w), b))
"""


def nodes_of(**seconds):
    kernels = [
        Kernel(name.replace("_", "/"), "Mul", [], [], [], each, 1, Cost(10**9, 0))
        for name, each in seconds.items()
    ]
    return totals.by_node(kernels, GraphIndex(graph_def(DENSE)))


def test_a_fused_product_counts_for_its_layer():
    text = "x = Placeholder(float32[2, 3]); m = MatMul(x, random(float32[3, 4]))"
    text += "; y = Relu(BiasAdd(m, random(float32[4])))"
    found = tfgraft.profile(graph_def(text, m="dense/MatMul", y="activation/Relu"))
    [node] = [node for node in found.nodes if node.flops]
    assert (node.node, node.product, node.scope) == ("activation/Relu", "dense/MatMul", "dense")


@pytest.mark.parametrize(
    "sizes", [{"set_shape": {"x": [5, -1]}}, {"samples": {"x": np.ones((5, 3), np.float32)}}]
)
def test_a_fused_op_shows_as_one_at_the_given_sizes(sizes):
    found = tfgraft.profile(graph_def(DENSE), **sizes)
    [node] = [node for node in found.nodes if node.flops]
    assert (node.node, node.function, node.fused_ops) == ("y", None, ["BiasAdd", "Relu"])
    assert "FusedMatMul" in node.op
    assert (node.input_shapes, node.output_shapes) == ([[5, 3], [3, 4], [4]], [[5, 4]])
    assert found.flops == 5 * 4 * (2 * 3 + 2)
    assert node.gflops_per_second == pytest.approx(node.flops / node.seconds / 1e9)


def test_nodes_in_calls_branches_and_loops_are_traced_to_their_functions():
    @tf.function(autograph=False, experimental_attributes={"_noinline": True})
    def step(x):
        with tf.name_scope("cell"):
            return tf.cond(x[0] > -9, lambda: tf.sin(x, name="wave"), lambda: tf.cos(x))

    @tf.function(autograph=False)
    def model(x):
        with tf.name_scope("net"):
            return tf.while_loop(lambda i, x: i < 7, lambda i, x: (i + 1, step(x)), (0, x))[1]

    traced = model.get_concrete_function(tf.TensorSpec([4])).graph.as_graph_def()
    for node in traced.node:
        node.attr.pop("_lower_using_switch_merge", None)
    found = tfgraft.profile(traced, outputs=["Identity"])
    [sine] = [node for node in found.nodes if node.op == "Sin"]
    assert (sine.runs, sine.flops, sine.node) == (7, 28, "cell/cond/wave")
    assert "cond_true" in sine.function
    assert sine.scope == "net/while/cell/cond"
    assert "Cos" not in [each.op for each in found.ops]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["CPU", "GPU"])
def test_a_function_with_twins_is_traced_inside_unless_the_runtime_swaps_it(device):
    def twin(preferred, wave):
        marks = {"api_implements": "wave_1", "api_preferred_device": preferred}
        function = tf.function(lambda x: wave(x), autograph=False, experimental_attributes=marks)
        return function.get_concrete_function(tf.TensorSpec([4]))

    twins = {"CPU": twin("CPU", tf.cumsum), "GPU": twin("GPU", tf.math.cumprod)}
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [4])
        tf.tanh(tf.exp(twins[device](tf.abs(x))), name="y")  # A smaller graph is not optimized.
        for each in twins.values():
            each.add_to_graph()
    ran = {each.op for each in tfgraft.profile(graph.as_graph_def(), outputs=["y"]).ops}
    assert "Cumprod" not in ran
    assert "Cumsum" in ran or device == "GPU"


@pytest.mark.slow
def test_a_stateful_loop_that_is_no_control_output_is_traced_inside():
    @tf.function(autograph=False)
    def loop(x):
        def step(count, x):
            return count + 1, tf.sin(x + tf.random.uniform([4]))

        return tf.while_loop(lambda count, _: count < 7, step, (0, x))[1]

    model = tf.function(lambda x: tf.tanh(tf.exp(loop(x))), autograph=False)
    traced = model.get_concrete_function(tf.TensorSpec([4])).graph.as_graph_def()
    for function in traced.library.function:
        function.control_ret.clear()
        function.signature.ClearField("control_output")
        for node in function.node_def:
            node.input[:] = [each for each in node.input if not each.startswith("^")]
    found = tfgraft.profile(traced, outputs=["Identity"])
    assert [node.runs for node in found.nodes if node.op == "Sin"] == [7]


def test_scopes_add_up_their_nodes_and_list_the_slowest_branch_first():
    nodes = nodes_of(net_a_x=1, net_b_only_x=2, net_b_only_y=3, loose=4)
    scopes = [(each.scope, each.seconds, each.share) for each in totals.by_scope(nodes)]
    assert scopes == [("net", 6, 0.6), ("net/b/only", 5, 0.5), ("net/a", 1, 0.1)]
    [total] = totals.by_op(nodes)
    assert (total.op, total.nodes, total.gflops_per_second) == ("Mul", 4, 0.4)


def test_an_op_that_may_do_harm_is_never_run(tmp_path):
    target = tmp_path / "written"
    text = f'x = Placeholder(float32[1]); w = WriteFile("{target}", "hi"); y = Abs(x, after=[w])'
    with pytest.raises(StatusError, match="WriteFile, which is not known to be harmless"):
        tfgraft.profile(graph_def(text))
    assert not target.exists()


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"set_shape": {"z": [1, 3]}}, '"z" is no input. The inputs are: x'),
        ({"set_shape": {"x": [1, 4]}}, "does not fit"),
        ({"samples": {"z": np.ones(3)}}, "no input"),
    ],
)
@pytest.mark.parametrize("tool", ["profile", "inspect"])
def test_sizes_that_fit_no_input_are_refused(tool, keywords, words):
    with pytest.raises(StatusError, match=words):
        getattr(tfgraft, tool)(graph_def(DENSE), **keywords)


def test_the_command_prints_data_and_tables_and_keeps_an_existing_page(tmp_path):
    model, page = (
        write_graph(tmp_path / "dense.pb", DENSE + "    z = Tanh(y)"),
        tmp_path / "page.html",
    )
    data = json.loads(run("profile", model, "--threads", 2, "--json", "--html", page).stdout)
    seconds = [each["seconds"] for each in data["ops"]]
    assert seconds == sorted(seconds, reverse=True)
    assert "Tanh" in [each["op"] for each in data["ops"]]
    assert "Tanh([1, 4])" in page.read_text()
    assert "Tanh([8, 4]) -> [8, 4]" in run("profile", model, "--set-shape", "x=8,3").stdout
    assert "--force" in run("profile", model, "--html", page).stderr


def test_names_stay_text_in_the_page():
    nodes = nodes_of(**{MARKUP: 1})
    scopes = totals.by_scope(nodes)
    found = Profile(None, MARKUP, {MARKUP: [1]}, 1, 1, 1, 0, totals.by_op(nodes), scopes, nodes)
    page = render_profile_page(found)
    assert "&lt;img" in page
    assert "<img" not in page
