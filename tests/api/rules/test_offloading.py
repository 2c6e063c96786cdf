"""`offload`, and what a backend is told of a region."""

import json
import pickle
import zlib

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpDef

import tfgraft
from tests.host.commands import graph_def
from tests.host.plugins.fakes import plugin_of
from tfgraft.plugins.pipeline import PluginError, run_plugin
from tfgraft.plugins.registry import Registry
from tfgraft.testing import assert_declines, assert_rewrites, parse_graph
from tfgraft.testing.stock_ops import in_stock_ops
from tfgraft.tools.conformance.cases import Case, compare_trials
from tfgraft.verification import Status
from tfgraft_api import (
    EXACT,
    ROUNDING,
    Graph,
    Rewriter,
    Settings,
    StatusError,
    analysis,
    declare_op,
    op,
    ops,
    partition,
)

X = "x = Placeholder(float32[None, 32])\n"
SHARING = X + "w = random(float32[32, 32]); y = Tanh(MatMul(Exp(Relu(MatMul(x, w))), w))"


def is_supported(node):
    return node.op not in ("Exp", "Placeholder")


def offloading(op_type, /, across_outputs=False, **attrs):
    def optimize(state, graph, item):
        for region in partition(graph, is_supported, across_outputs=across_outputs):
            Rewriter(item, EXACT).offload(region, op_type, **attrs)

    return optimize


def test_the_weights_are_stored_once_and_each_region_is_its_nodes_reference():
    def compile_weights(state, graph, item):
        for region in partition(graph, is_supported):
            (weights,) = region.as_graph().find("Const")
            Rewriter(item, EXACT).offload(region, "BlobEngine", blob=weights.output.array.data)

    model = graph_def(SHARING)
    result = tfgraft.optimize(model, plugins=[plugin_of(compile_weights)])
    assert result.report.verification.status is Status.VERIFIED
    assert result.report.verification.references == ("BlobEngine",)
    written = result.graph_def
    assert not written.library.function
    assert "Const" not in [node.op for node in written.node]
    blobs = [node.attr["blob"].s for node in written.node if node.op == "BlobEngine"]
    assert blobs == [Graph.from_graph_def(model)["w"].output.array.tobytes()] * 2
    assert pickle.loads(pickle.dumps(result)).graph_def == written


def test_a_backend_gets_a_graph_with_shapes_and_the_model_a_guard():
    def backend(state, graph, item):
        (region,) = partition(graph, is_supported)
        part = region.as_graph()
        assert [value.name for value in region.inputs] == ["e", "x"]
        assert [part.value(name).shape for name in part.interface.feeds] == [
            graph["x"].output.shape
        ] * 2
        assert part.interface.fetches == ("y",)
        assert part["a"].output.shape.as_list() == [None, 2, 16]
        stored = Graph.from_graph_def(part.to_graph_def())
        assert stored["input"].declared_shape.as_list() == [None, 32]
        Rewriter(item, EXACT).offload(region, "ShapedEngine")
        assert graph["y"].output.shape.as_list() == [None, 2, 16]
        with pytest.raises(StatusError, match="no longer in the graph"):
            region.as_graph()

    assert_rewrites(
        backend,
        X + "e = Exp(x); a = Reshape(Sub(e, x), [-1, 2, 16]); y = Neg(a)",
        X + "g = EnsureShape(x, shape=[None, 32])\n"
        "y = Identity(ShapedEngine(Exp(g), g, Tin=[float32, float32], Tout=[float32]), T=float32)",
        run=False,
    )


def test_a_backend_may_reason_about_sizes_and_calibrate_before_it_compiles():
    seen = []

    def optimize(state, graph, item):
        x, flat = graph["x"].output, graph["flat"].output
        assert flat.shape[0] == x.shape[0] * x.shape[1]
        assert str(flat.shape[0]) == "batch*length"
        assert analysis.axis_map(flat.node)
        for (values,) in item.observe([x]):
            seen.append(values)
        for region in partition(graph, is_supported):
            Rewriter(item, ROUNDING).offload(
                region, "CalibratedEngine", blob=seen[0].max().tobytes()
            )

    text = "x = Placeholder(float32[None, None, 4]); flat = Reshape(x, [-1, 4]); y = Tanh(flat)"
    samples = {"x": np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 23}
    result = tfgraft.optimize(graph_def(text), plugins=[plugin_of(optimize)], samples=samples)
    assert result.report.verification.status is Status.VERIFIED
    (engine,) = Graph.from_graph_def(result.graph_def).find("CalibratedEngine")
    assert engine.attrs["blob"] == np.float32(1).tobytes()


@pytest.mark.parametrize(
    ("inputs", "outputs", "attrs"),
    [
        (["x: float"], ["y: float"], []),
        (["x: T"], ["y: U"], ["T: type", "U: type"]),
        (["xs: N * float"], ["ys: M * float"], ["N: int", "M: int"]),
        (["xs: A"], ["ys: B"], ["A: list(type)", "B: list(type)"]),
    ],
)
def test_the_type_attributes_follow_the_ops_definition(inputs, outputs, attrs):
    declare_op("TypedEngine", inputs=inputs, outputs=outputs, attrs=[*attrs, "blob: string"])
    graph = parse_graph(SHARING)
    run_plugin(
        Registry().register(plugin_of(offloading("TypedEngine", blob=b""))), graph, Settings()
    )
    assert graph.count("TypedEngine") == 2
    assert in_stock_ops(graph).count("MatMul") == 2


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("y = Sub(x, Exp(x))", "has the inputs (x), and the region has 2"),
        ("y = Cast(x, DstT=int32)", "gives (float32), and the region (int32)"),
        ("y = Cast(Placeholder(int32[2]), DstT=float32)", "takes float32, but its input"),
    ],
)
def test_a_region_that_the_op_does_not_fit_is_declined(text, reason):
    declare_op("UnaryEngine", inputs=["x: float"], outputs=["y: float"])
    assert_declines(offloading("UnaryEngine"), X + text, reason)


@pytest.mark.parametrize(
    ("op_type", "attrs", "message"),
    [
        ("StrictEngine", {}, "needs the attribute 'blob'"),
        ("StrictEngine", {"blub": b""}, 'no attribute "blub". Did you mean "blob"'),
        ("StrictEngine", {"blob": 3}, "takes a string, not 3"),
        (op.Neg, {}, "an op is given by its name"),
    ],
)
def test_misuse_is_an_error(op_type, attrs, message):
    declare_op("StrictEngine", inputs=["x: float"], outputs=["y: float"], attrs=["blob: string"])
    plugin = Registry().register(plugin_of(offloading(op_type, **attrs)))
    with pytest.raises(PluginError, match=message):
        run_plugin(plugin, parse_graph(SHARING), Settings())


@pytest.mark.parametrize("given", [lambda r: [r], lambda r: r[-1], iter, lambda r: [r[-1].name]])
def test_what_is_no_region_is_an_error(given):
    def optimize(state, graph, item):
        Rewriter(item, EXACT).offload(given(partition(graph, is_supported)[0]), "AnyEngine")

    with pytest.raises(PluginError, match="a region is one of those that partition gives"):
        run_plugin(Registry().register(plugin_of(optimize)), parse_graph(SHARING), Settings())


def test_a_second_engine_behind_an_output_does_not_take_the_first_ones_reference():
    def optimize(state, graph, item):
        for _ in range(2):
            Rewriter(item, EXACT).offload([graph["y"]], "AnyEngine", blob=graph["y"].op)

    graph = parse_graph(X + "y = Neg(x)")
    run_plugin(Registry().register(plugin_of(optimize)), graph, Settings())
    assert graph.count("AnyEngine") == 2
    assert sorted(each.body.count("Neg") for each in graph.library.offloaded.values()) == [0, 1]


@pytest.mark.parametrize(
    ("text", "regions"),
    [
        ("a = Neg(x); y = Abs(a); z = Tanh(a)", ["a y z"]),
        ("a = Neg(x); y = Abs(a); z = Mul(a, Placeholder(float32[2]))", ["a", "y", "z"]),
        ('a = Neg(x); y = Abs(a); z = Mul(a, CheckNumerics(x, message=""))', ["a", "y", "z"]),
        ("a = Neg(x); b = Abs(a); y = Tanh(b); z = Sin(a); feed(x, b)", ["a", "y", "z"]),
    ],
)
def test_outputs_share_a_region_only_if_they_need_the_same_inputs_and_checks(text, regions):
    found = partition(parse_graph(X + text), is_supported, across_outputs=True)
    assert sorted(" ".join(node.name for node in region) for region in found) == regions


@pytest.mark.parametrize("seed", range(12))
def test_offloading_any_regions_keeps_the_results(seed):
    def offload_most(state, graph, item):
        rewriter = Rewriter(item, EXACT)
        for region in partition(
            graph, lambda n: zlib.crc32(n.name.encode()) % 5, across_outputs=True
        ):
            assert rewriter.offload(region, "AnyEngine", blob=b"") or item.is_compiled

    case = Case.random([seed])
    graph = case.open()
    run_plugin(Registry().register(plugin_of(offload_most)), graph, Settings())
    assert compare_trials(case, in_stock_ops(graph).to_graph_def(), ROUNDING).problem is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["face-mask", "mtcnn", "lstm-frozen", "half-plus-two-tf2"])
def test_real_models_are_verified_through_their_regions(real_models, name):
    case = json.loads((real_models / name / "case.json").read_text())
    names = {side: case.get(side, []) for side in ("inputs", "outputs")}
    plugin = plugin_of(offloading("AnyEngine", across_outputs=True, blob=b""))
    result = tfgraft.optimize(real_models / name / case["model"], plugins=[plugin], **names)
    assert result.report.verification.status is Status.VERIFIED
    assert result.report.verification.references == ("AnyEngine",)
    if name == "face-mask":
        assert result.report.after.ops["AnyEngine"] == 1


@pytest.mark.parametrize("blob", [b"\xff\xfe", bytes(8), b'{"tile": 4}', b""])
def test_bytes_stay_bytes_and_text_stays_text(blob):
    graph = parse_graph(X)
    graph.add("Keeper", [graph["x"].output], {"blob": blob, "blobs": [blob], "mode": "fast"})
    for each in (graph, Graph.from_graph_def(graph.to_graph_def())):
        assert dict(each["Keeper"].attrs) == {"blob": blob, "blobs": (blob,), "mode": "fast"}


def test_each_node_keeps_which_of_its_strings_are_bytes():
    graph = parse_graph(X)
    for name, blob in {"binary": b"{}", "text": "{}", "changed": b"{}", "tiled": b"{}"}.items():
        graph.add("Keeper", [graph["x"].output], {"blob": blob}, name=name)
    graph.update_attrs(graph["changed"], blob="{}")
    graph.update_attrs(graph["tiled"], tile=4)
    read = Graph.from_graph_def(graph.to_graph_def())
    assert [node.attrs["blob"] for node in read.find("Keeper")] == [b"{}", "{}", "{}", b"{}"]
    assert not read["binary"].annotations


@pytest.mark.slow
@pytest.mark.parametrize("declared", [[None, 32], []])
def test_a_model_older_than_ensure_shape_is_guarded_by_an_assertion(declared):
    def optimize(state, graph, item):
        for region in partition(graph, lambda node: node.op == "Neg"):
            assert region.as_graph()["input"].output.shape.as_list() == declared
            assert Rewriter(item, EXACT).offload(region, "AnyEngine", blob=b"")

    model = graph_def(f"x = Placeholder(float32[{tuple(declared)}]); y = Neg(x)")
    model.versions.producer = 24  # TensorFlow 1.3
    result = tfgraft.optimize(model, plugins=[plugin_of(optimize)])
    assert result.report.verification.status is Status.VERIFIED
    assert result.report.guarded_inputs
    assert not any("TensorFlow 1." in note for note in result.report.notes)
    written = Graph.from_graph_def(result.graph_def)
    assert written.library.compatibility.release.name == "1.3"
    assert not written.find("EnsureShape")

    (engine,) = written.find("AnyEngine")
    written.redefine(engine, "Neg", engine.inputs)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = tf.compat.v1.placeholder(tf.float32)
        (y,) = tf.import_graph_def(written.to_graph_def(), {"x": fed}, ["y:0"])
        assert session.run(y, {fed: np.ones([size or 5 for size in declared])}).max() == -1
        for shape in [(5, 31), (32,), (5, 32, 1)]:
            with pytest.raises(tf.errors.InvalidArgumentError):
                session.run(y, {fed: np.ones(shape)})


def test_what_is_no_text_in_a_file_is_read_as_bytes():
    stored = graph_def(X + 'y = Stranger(x, blob="", mode="é")')
    stored.node[-1].attr["blob"].s = np.zeros(2).tobytes()
    assert dict(Graph.from_graph_def(stored)["y"].attrs) == {"blob": bytes(16), "mode": "é"}


def test_an_ops_defaults_follow_its_library(monkeypatch):
    def tile():
        return parse_graph(X + "y = Latecomer(x)")["y"].attrs.get("tile")

    assert tile() is None
    declare_op("Latecomer", inputs=["x: float"], outputs=["y: float"], attrs=["tile: int = 2"])
    assert tile() == 2
    loaded = OpDef.FromString(ops.definition("Latecomer").SerializeToString())
    loaded.attr[0].default_value.i = 4
    with monkeypatch.context() as patch:
        patch.setitem(ops.loaded.definitions, "Latecomer", loaded)
        assert tile() == 4
    assert tile() == 2


@pytest.mark.parametrize("as_expression", [False, True])
def test_any_output_of_an_undeclared_op_can_replace_a_fetch(as_expression):
    def engine(state, graph, item):
        x = graph["x"].output
        if as_expression:
            results = op.TwoHeads(x).outputs(2)
        else:
            results = [
                graph.value(f"{graph.add('TwoHeads', [x]).name}:0"),
                graph.value("TwoHeads:1"),
            ]
        rewriter = Rewriter(item)
        for name, result in zip("ab", results, strict=True):
            assert rewriter.replace(graph[name], result)

    graph = parse_graph(
        X + "a = Neg(x); b = ArgMax(x, 0); c = Sub(a, Cast(b, DstT=float32)); fetch(a, b, c)"
    )
    run_plugin(Registry().register(plugin_of(engine)), graph, Settings())
    assert (graph["b"].op, graph["b"].attrs["T"].name) == ("Identity", "int64")
    assert graph["b"].inputs[0].port == 1
