"""The example backend, with its kernel, and the example quantizer."""

import json
import re
import runpy
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import tfgraft
from tests.host.commands import graph_def, run
from tests.host.plugins.fakes import plugin_of
from tests.host.plugins.native.compiling import ROOT, compile_plugin
from tfgraft.plugins.native.op_libraries import using_op_libraries
from tfgraft.plugins.registry import Registry
from tfgraft.runtime.worker import Worker
from tfgraft.testing import parse_graph
from tfgraft.testing.running import fair_trials
from tfgraft.testing.trials import trials_for
from tfgraft.tools.conformance.cases import Case
from tfgraft.tools.conformance.checker import Checker
from tfgraft.verification import Measure, Status
from tfgraft_api import ROUNDING, Graph, Rewriter, StatusError, partition

BACKEND, QUANTIZER = ROOT / "examples/acme_backend.py", ROOT / "examples/quantize.py"
THREE_ENGINES = """
    x = Placeholder(float32[None, 7, 6, 2])
    a = Relu(Conv2D(x, random(float32[3, 2, 2, 4]), strides=[1, 2, 1, 1], padding="SAME"))
    b = Relu(Conv2D(Tanh(a), random(float32[2, 3, 4, 3]), strides=[1, 1, 2, 1], padding="VALID"))
    y = BiasAdd(MatMul(Reshape(Tanh(b), [-1, 18]), random(float32[18, 5])), random(float32[5]))
"""
IN_STOCK_TENSORFLOW = """
import sys, numpy as np, tensorflow as tf
library, feeds, *models = sys.argv[1:]
tf.load_op_library(library)
answers = []
for model in models:
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.compat.v1.saved_model.load(session, ["serve"], model)
        answers.append(session.run("Prediction:0", {"Features:0": np.load(feeds)["Features"]}))
np.testing.assert_allclose(*answers, atol=1e-5)
assert "tfgraft" not in sys.modules
"""
LIVE = """
import sys, numpy as np, tensorflow as tf, tfgraft
library, plugin = sys.argv[1:]
tf.load_op_library(library)
x, w = np.random.default_rng(0).normal(size=(2, 4, 4)).astype("float32")
spec = [tf.TensorSpec([None, 4])]
layer = tf.function(lambda x: tf.nn.relu(tf.matmul(x, w)), input_signature=spec, autograph=False)
ran = []
def spy(params):
    params.device_type = "CPU"
    params.optimizer.optimize_func = lambda state, graph, item: ran.extend(graph.op_types)
tf.config.optimizer.set_experimental_options({"min_graph_nodes": -1, "remapping": False})
with tfgraft.install(plugin), tfgraft.install(spy):
    np.testing.assert_allclose(layer(x), np.maximum(x @ w, 0), atol=1e-5)
assert "AcmeEngine" in ran, ran
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_plugin("examples/acme_engine.c", tmp_path_factory.mktemp("acme") / "libacme.so")


def corrupting(position, damage):
    """The backend, but for one engine's blob."""
    backend = runpy.run_path(BACKEND)["optimize"]

    def optimize(state, graph, item):
        backend(state, graph, item)
        for engine in graph.find("AcmeEngine")[position:][:1]:
            graph.update_attrs(engine, blob=damage(engine.attrs["blob"]))

    return plugin_of(optimize)


def zeroed_weights(blob):
    """Those of the first layer, which follow its 14 integers."""
    count = int(np.frombuffer(blob, np.int32, 14)[-1])
    return blob[:56] + bytes(4 * count) + blob[56 + 4 * count :]


def run_python(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "PluginWarning" not in done.stderr


def test_without_the_library_the_summary_says_that_no_kernel_ran():
    result = tfgraft.optimize(graph_def(THREE_ENGINES), plugins=[BACKEND])
    assert result.report.after.ops["AcmeEngine"] == 3
    assert result.report.verification.status is Status.VERIFIED
    assert "no kernel of theirs was run. --op-library" in result.report.verification.summary


@pytest.mark.slow
def test_mnist_is_verified_with_the_kernel_and_runs_in_tensorflow(real_models, library, tmp_path):
    folder, out = real_models / "mnist-conv", tmp_path / "out"
    model = folder / "saved_model"
    result = run("optimize", model, out, "--plugin", BACKEND, "--op-library", library, "--json")
    assert result.exit_code == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["verification"]["status"], report["verification"]["references"]) == (
        "verified",
        [],
    )
    assert "The kernels of AcmeEngine were run." in report["verification"]["summary"]
    assert {"Conv2D", "MatMul"}.isdisjoint(report["after"]["ops"])
    assert report["speed"]
    weights = 4 * (6 * 6 * 6 + 5 * 5 * 6 * 12 + 4 * 4 * 12 * 24 + 1176 * 200 + 200 * 10)
    assert weights < sum(file.stat().st_size for file in out.rglob("*")) < 1.1 * weights
    run_python(IN_STOCK_TENSORFLOW, library, folder / "feeds.serving_default.npz", model, out)

    damaged = tfgraft.optimize(model, plugins=[corrupting(0, zeroed_weights)], verify=False)
    damaged.save(tmp_path / "damaged")
    assert tfgraft.verify(model, tmp_path / "damaged", op_library=library).status is Status.MISMATCH


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "effect"),
    [(zeroed_weights, "output 0 has 0 for "), (lambda blob: blob[:-1], "it fails: .*is damaged")],
    ids=["zeroed", "cut short"],
)
def test_a_corrupted_blob_is_a_mismatch_that_names_its_node(library, damage, effect):
    with pytest.raises(StatusError, match="the kernel of AcmeEngine gives other results") as error:
        tfgraft.optimize(
            graph_def(THREE_ENGINES), plugins=[corrupting(1, damage)], op_library=library
        )
    assert re.search(f"at 1 of 3 nodes:\n +b/AcmeEngine: {effect}", error.value.message)


@pytest.mark.slow
def test_each_wrong_node_is_named_in_a_loop_and_where_the_outputs_hide_it(library):
    model = graph_def("""
        def more(i: int32, a: float32[None, 4]): return Less(i, 2)
        def step(i: int32, a: float32[None, 4]):
            looped = Relu(MatMul(a, random(float32[4, 4])))
            return AddV2(i, 1), Exp(looped)
        x = Placeholder(float32[None, 4])
        hidden = Relu(MatMul(x, random(float32[4, 4])))
        steps, last = While([0, x], cond=more, body=step)
        y = AddV2(last, Mul(Tanh(hidden), 1e-20))
    """)

    def optimize(state, graph, item):
        for region in partition(graph, lambda node: node.op in ("Const", "MatMul", "Relu")):
            blob = np.int32([1, *[2, 1, 1, 4] * 2, 1, 1, 1, 1, 0]).tobytes()  # Only the Relu.
            Rewriter(item, ROUNDING).offload(region, "AcmeEngine", blob=blob)

    with pytest.raises(StatusError, match="at 2 of 2 nodes") as error:
        tfgraft.optimize(model, plugins=[plugin_of(optimize)], passes=[], op_library=library)
    named = re.findall(r"(\S+): output 0 has", error.value.message)
    assert sorted(named) == ["hidden/AcmeEngine", "looped/AcmeEngine@step"]


@pytest.mark.slow
def test_plugins_check_runs_the_kernel(library):
    graph = parse_graph(THREE_ENGINES)
    case = Case(
        graph.to_graph_def(), graph.interface, fair_trials(graph, trials_for(graph, ROUNDING, {}))
    )
    with using_op_libraries([library]), closing(Worker()) as worker:
        sound, faulty = (
            Checker(Registry().register(plugin), worker=worker).examine(case)
            for plugin in (BACKEND, corrupting(1, zeroed_weights))
        )
    assert sound == (True, None, None)
    assert "it changes what the graph does" in faulty.fault.message


@pytest.mark.slow
def test_a_reference_stands_in_where_the_library_has_no_cpu_kernel(tmp_path):
    source = tmp_path / "npu.c"
    source.write_text((ROOT / "examples/acme_engine.c").read_text().replace('"CPU"', '"NPU"'))
    library = compile_plugin(source, tmp_path / "libnpu.so")
    result = tfgraft.optimize(graph_def(THREE_ENGINES), plugins=[BACKEND], op_library=library)
    found = result.report.verification
    assert (found.status, found.references) == (Status.VERIFIED, ("AcmeEngine",))


@pytest.mark.slow
def test_the_backend_works_live(library):
    run_python(LIVE, library, BACKEND)


@pytest.mark.slow
def test_the_quantizer_on_cifar(real_models):
    model = real_models / "cifar-frozen/model.pb"
    images = np.random.default_rng(0).random((16, 32, 32, 3), "float32")
    result = tfgraft.optimize(model, plugins=[QUANTIZER], samples={"Input": images})
    found = result.report.verification
    assert (found.status, found.measure) == (Status.VERIFIED, Measure.RMS)
    assert 0 < found.loss < 0.05
    graph = Graph.from_graph_def(result.graph_def)
    first, second = graph.find("FakeQuantWithMinMaxArgs")
    assert (first.attrs["min"], first.attrs["max"]) == (0, images.max())
    assert second.attrs["max"] != first.attrs["max"]
    assert len(np.unique(graph["Output"].inputs[1].array[:, 0])) <= 255


def test_the_quantizer_without_samples_says_why_it_did_nothing():
    notes = tfgraft.optimize(
        graph_def(THREE_ENGINES), plugins=[QUANTIZER], verify=False
    ).report.notes
    assert "no --samples gave its input a range" in " ".join(notes)


@pytest.mark.slow
def test_the_quantizer_in_a_saved_models_functions():
    images = np.random.default_rng(0).random((8, 16, 16, 3), "float32")
    model = ROOT / "fixtures/models/tiny_cnn"
    report = tfgraft.optimize(model, plugins=[QUANTIZER], samples={"image": images}).report
    assert report.verification.status is Status.VERIFIED
    assert report.after.ops["FakeQuantWithMinMaxArgs"]
