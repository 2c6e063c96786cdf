"""What every plugin must leave as it is, with nothing said on the command line."""

import pytest
import tensorflow as tf

import tfgraft
from tests.host.plugins.fakes import plugin_of
from tfgraft.testing import parse_graph
from tfgraft_api import StatusError
from tfgraft_api.graph.checks import is_device_name

GRAPH = """
x = Placeholder(float32[2]); label = Placeholder(float32[2])
t = Tanh(x); y = Neg(t); loss = Sub(y, label)
"""


def optimize(edit, graph_def=None, **options):
    plugin = plugin_of(lambda state, graph, item: edit(graph))
    graph_def = graph_def or parse_graph(GRAPH).to_graph_def()
    return tfgraft.optimize(graph_def, plugins=[plugin], verify=False, **options).graph_def


@pytest.mark.parametrize("options", [{}, {"outputs": "y"}, {"inputs": "label"}])
def test_a_placeholder_cannot_be_renamed(options):
    with pytest.raises(StatusError, match='removed the node "x", an input'):
        optimize(lambda graph: graph.rename(graph["x"], "z"), **options)


def test_a_placeholder_that_no_output_needs_goes():
    result = optimize(lambda graph: None, outputs="y")
    assert [node.name for node in result.node if node.op == "Placeholder"] == ["x"]


def test_a_placeholder_that_a_rewrite_leaves_unused_can_still_be_fed():
    text = "x = Placeholder(float32[2]); z = Placeholder(float32[2]); y, _ = IdentityN([x, z])"
    graph_def = parse_graph(f"{text}; out = Neg(y)").to_graph_def()
    result = optimize(lambda graph: graph.set_input(graph["out"], 0, graph.value("x")), graph_def)
    assert {node.name for node in result.node} == {"x", "z", "out"}


@pytest.mark.parametrize("device", ["NPU0", "CPU:0", "/device:NPU:x", "/cpu:0/gpu:0", 0])
def test_a_malformed_device_is_the_plugins_error(device):
    with pytest.raises(StatusError, match=f'plugin .* the node "t" has the device {device!r}'):
        optimize(lambda graph: graph.set_device(graph["t"], device))


def test_a_malformed_device_that_the_model_came_with_is_not():
    graph_def = parse_graph(GRAPH).to_graph_def()
    for node in graph_def.node:
        node.device = "NPU0"
    result = optimize(lambda graph: graph.rename(graph["t"], "u"), graph_def)
    assert "u" in [node.name for node in result.node]


@pytest.mark.parametrize(
    "device",
    [
        *("", "/cpu:0", "/CPU:*", "/device:CPU", "/device:NPU:3", "/job:localhost/task:0/gpu:2"),
        *("CPU:0", "/cpu", "/npu:0", "device:CPU:0", "/device:", "/task:x", "/cpu:0 ", "/job:1a"),
    ],
)
def test_device_names_are_those_that_tensorflow_places(device):
    graph_def = parse_graph("y = Neg(Const(1.0))").to_graph_def()
    graph_def.node[-1].device = device
    try:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
            # Python tidies the name up. A server reads it as it is written.
            graph.get_operation_by_name("y")._set_device_from_string(device)
            config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
            with tf.compat.v1.Session(config=config) as session:
                session.run("y:0")
        is_placed = True
    except (ValueError, tf.errors.OpError):
        is_placed = False
    assert is_device_name(device) == is_placed
