"""A model that is meant for another device is not rewritten for this CPU."""

import numpy as np
import pytest
import tensorflow as tf
from rich.console import Console
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig
from tensorflow.python.grappler import tf_optimizer

import tfgraft
from tests.host.model.builders import (
    all_nodes,
    assert_same_answers,
    module,
    save_module,
    save_v1,
    v1,
    v1_graph,
    weights,
)
from tfgraft.model.options import Options
from tfgraft.model.target import target_of
from tfgraft.report.terminal import render_report
from tfgraft_api import StatusError

IDS = np.int32([1, 5])


@pytest.mark.parametrize(
    ("tag", "placed", "options", "device", "source"),
    [
        ("serve", "", {}, "CPU", None),
        ("serve", "/cpu:0", {}, "CPU", None),
        ("serve", "/job:ps/task:0", {}, "CPU", None),
        ("serve", "/device:XLA_CPU:0", {}, "CPU", None),
        ("serve", "", {"device": "cpu"}, "CPU", "--device"),
        ("serve", "", {"device": "Gpu"}, "GPU", "--device"),
        ("serve", "", {"set_device": "/gpu:0"}, "GPU", "--set-device"),
        ("serve", "", {"device": "CPU", "set_device": "GPU:0"}, "GPU", "--set-device"),
        ("gpu", "", {}, "GPU", "its tags"),
        ("tpu", "", {"set_device": ""}, "TPU", "its tags"),
        ("gpu", "", {"set_device": "/cpu:0"}, "CPU", "--set-device"),
        ("serve", "/job:worker/device:GPU:1", {}, "GPU", "its placements"),
        ("serve", "/gpu:0", {"set_device": ""}, "CPU", None),
        ("gpu", "/gpu:0", {"device": "CPU"}, "CPU", "--device"),
    ],
)
def test_what_decides(tag, placed, options, device, source):
    meta_graph = MetaGraphDef(meta_info_def={"tags": [tag]})
    meta_graph.graph_def.node.add(device="/cpu:0")
    meta_graph.graph_def.library.function.add().node_def.add(device=placed)
    target = target_of(meta_graph, Options(**options))
    assert (target.device, target.source) == (device, source)


def test_a_device_is_a_type():
    with pytest.raises(StatusError, match="must be a device type"):
        target_of(MetaGraphDef(), Options(device="/gpu:0"))


def summary(report):
    console = Console(width=200, record=True)
    console.print(render_report(report))
    return console.export_text().splitlines()


def test_each_meta_graph_has_its_own_device(tmp_path):
    with v1_graph() as session:
        x = v1.placeholder(tf.float32, [None, 2, 1024, 8], name="x")
        y = tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        builder = v1.saved_model.Builder(str(tmp_path / "in"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.add_meta_graph(["serve", "gpu"], signatures)
        builder.save()
    result = tfgraft.optimize(tmp_path / "in", verify=False)
    graphs = (each.graph_def for each in result.written.meta_graphs)
    on_cpu, on_gpu = (sum(node.op == "Softmax" for node in graph.node) for graph in graphs)
    assert on_cpu > on_gpu == 1
    devices = "CPU for the graph tagged serve; GPU for the graph tagged serve,gpu (from its tags)"
    assert f"Device    {devices}" in summary(result.report)


def test_a_model_that_is_placed_on_a_gpu_is_verified_but_not_timed_or_tuned():
    with tf.Graph().as_default() as graph, tf.device("/gpu:0"):
        x = v1.placeholder(tf.float32, [128, 256], name="x")
        tf.nn.relu(x @ weights(256, 1024) * weights(1024), name="y")
    report = tfgraft.optimize(graph.as_graph_def(), tune=True).report
    assert (report.verification.status, report.left_out) == ("verified", [])
    assert "meant for the device GPU" in report.why_not_timed
    assert not any(decision.label for decision in report.tuning)
    assert "Device    GPU (from its placements)" in summary(report)


def test_no_barrier_for_onednn_is_written_for_a_gpu(tmp_path):
    w = tf.Variable(weights(1100, 1024))
    serve = lambda x: tf.nn.bias_add(tf.einsum("abc,cd->abd", x, w), weights(1024))  # noqa: E731
    save_module(tmp_path / "in", module(w=w), serve, tf.TensorSpec([1, 9, 1100]))
    for device in ("CPU", "GPU"):
        tfgraft.optimize(tmp_path / "in", device=device, verify=False).save(tmp_path / device)
        has_barrier = any("barrier" in node.name for node in all_nodes(tmp_path / device))
        assert has_barrier == (device == "CPU")


def selected_for_a_gpu(meta_graph):
    """The functions that TensorFlow's selector leaves called, if every call is on a GPU."""
    meta_graph = MetaGraphDef.FromString(meta_graph.SerializeToString())
    graph = meta_graph.graph_def
    functions = {each.signature.name: each for each in graph.library.function}
    marked = {name for name, each in functions.items() if "api_implements" in each.attr}
    nodes = [
        *graph.node,
        *(n for name in functions.keys() - marked for n in functions[name].node_def),
    ]
    calls = [node for node in nodes if "f" in node.attr and node.attr["f"].func.name in marked]
    probe = MetaGraphDef(graph_def={"library": graph.library, "versions": graph.versions})
    for number, call in enumerate(calls):
        node = probe.graph_def.node.add(name=f"call_{number}", op=call.op, attr=call.attr)
        node.device = "/job:localhost/replica:0/task:0/device:GPU:0"
        for index, dtype in enumerate(call.attr["Tin"].list.type):
            node.input.append(f"{node.name}_{index}")
            source = probe.graph_def.node.add(name=node.input[-1], op="Placeholder")
            source.attr["dtype"].type, source.attr["shape"].shape.unknown_rank = dtype, True
        probe.collection_def["train_op"].node_list.value.append(node.name)
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.function_optimization = RewriterConfig.OFF
    config.graph_options.rewrite_options.min_graph_nodes = -1
    selected = tf_optimizer.OptimizeGraph(config, probe)
    return [functions[n.attr["f"].func.name] for n in selected.node if "f" in n.attr]


@pytest.mark.slow
def test_keras_2_layers_keep_twins_that_the_runtime_selects(tmp_path):
    import tf_keras

    layers = [tf_keras.layers.LSTM(96, return_sequences=True), tf_keras.layers.GRU(96)]
    net = tf_keras.Sequential([tf_keras.Input((5, 4), name="x"), *layers])
    net.export(str(tmp_path / "in"))
    for options in ({"set_device": "/gpu:0"}, {"device": "gpu", "weights": "int8"}):
        result = tfgraft.optimize(tmp_path / "in", **options)
        assert result.report.frozen_variables
        assert (result.report.verification.status, result.report.left_out) == ("verified", [])
        selected = selected_for_a_gpu(result.written.meta_graphs[0])
        assert len(selected) >= 2
        assert all(any("CudnnRNN" in n.op for n in each.node_def) for each in selected)


@pytest.mark.slow
def test_the_twin_of_a_masked_layer_still_loads(tmp_path):
    import tf_keras

    layers = [tf_keras.layers.Embedding(9, 4, mask_zero=True), tf_keras.layers.GRU(8)]
    net = tf_keras.Sequential([tf_keras.Input((None,), dtype="int32", name="x"), *layers])
    net.export(str(tmp_path / "in"))
    tfgraft.optimize(tmp_path / "in", device="GPU", verify=False).save(tmp_path / "out")
    loaded, ids = tf.saved_model.load(str(tmp_path / "out")), np.int32([[1, 5, 0]])
    np.testing.assert_allclose(loaded.serve(ids), net(ids), atol=1e-6)


def test_twins_that_take_a_variable_keep_one_signature(tmp_path):
    w = tf.Variable([2.0])

    def twin(device):
        marks = {"api_implements": "scale", "api_preferred_device": device}
        return tf.function(lambda x: x * w, experimental_attributes=marks)

    def serve(x):
        twin("GPU").get_concrete_function(x).add_to_graph()
        return twin("CPU")(x)

    save_module(tmp_path / "in", module(w=w), serve)
    for_gpu = tfgraft.optimize(tmp_path / "in", device="GPU", verify=False)
    selected = selected_for_a_gpu(for_gpu.written.meta_graphs[0])
    assert {each.attr["api_preferred_device"].s for each in selected} == {b"GPU"}
    assert tfgraft.optimize(tmp_path / "in", verify=False).report.frozen_variables


def longest_axes(path):
    """Of the floats that a call makes on each device. CPU:0 stands for a GPU, the default."""
    config = v1.ConfigProto(device_count={"CPU": 2, "GPU": 0})
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        signature = v1.saved_model.load(session, ["serve"], str(path)).signature_def[
            "serving_default"
        ]
        metadata, options = v1.RunMetadata(), v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        feeds = {signature.inputs["x"].name: IDS}
        session.run(signature.outputs["y"].name, feeds, options, metadata)
    return {
        (each.device[-5:], max(size.size for size in output.tensor_description.shape.dim))
        for each in metadata.step_stats.dev_stats
        for node in each.node_stats
        for output in node.output
        if output.tensor_description.shape.dim and output.tensor_description.dtype == tf.float32
    }


@pytest.mark.parametrize("kind", ["table", "lookup", "function", "reference"])
@pytest.mark.parametrize("options", [{}, {"weights": "int8"}])
def test_a_pinned_table_stays_and_only_its_rows_travel(tmp_path, kind, options):
    with (
        tf.Graph().as_default(),
        v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session,
    ):
        x = v1.placeholder(tf.int32, [None], name="x")
        with tf.device("" if kind == "lookup" else "/cpu:1"):
            table = v1.Variable(weights(4096, 64), use_resource=kind != "reference")
        if kind == "function":
            rows = tf.function(lambda ids: tf.gather(table, ids))(x)
        else:
            with tf.device("" if kind == "table" else "/cpu:1"):
                rows = tf.gather(table, x)
        save_v1(session, tmp_path / "in", {"x": x}, {"y": tf.tanh(rows)})
    tfgraft.optimize(tmp_path / "in", verify=False, **options).save(tmp_path / "out")
    assert longest_axes(tmp_path / "out") == {("CPU:1", 64), ("CPU:0", 64)}


def test_a_saved_device_of_a_variable_is_kept(tmp_path):
    root = module(table=tf.Variable(weights(4096, 64)))
    root.serve = tf.function(
        lambda x: {"y": tf.gather(root.table, x)}, [tf.TensorSpec([None], tf.int32)]
    )
    policy = tf.saved_model.experimental.VariablePolicy.SAVE_VARIABLE_DEVICES
    options = tf.saved_model.SaveOptions(experimental_variable_policy=policy)
    tf.saved_model.save(root, tmp_path / "in", root.serve, options)
    result = tfgraft.optimize(tmp_path / "in", verify=False)
    result.save(tmp_path / "out")
    [meta_graph] = result.written.meta_graphs
    variables = [n.variable for n in meta_graph.object_graph_def.nodes if n.HasField("variable")]
    handles = [node for node in meta_graph.graph_def.node if node.op == "VarHandleOp"]
    assert [each.device[-5:] for each in (*variables, *handles)] == ["CPU:0"] * 2
    assert_same_answers(tmp_path / "in", tmp_path / "out", x=IDS)
