"""Compiled plugins. The quick tests make the child's calls in this process."""

import gc
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.grappler.costs.op_performance_data_pb2 import OpInfo

import tfgraft
from tests.host.commands import run
from tests.host.plugins.native.compiling import compile_faulty, compile_plugin
from tests.running import run_graph
from tfgraft.plugins.native import placement
from tfgraft.plugins.native import plugin as native_plugin
from tfgraft.verification import Status
from tfgraft_api import Code, StatusError, TriState

v1 = tf.compat.v1
CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
PARAMS = "TP_OptimizerRegistrationParams"


class ThisProcess:
    def call(self, function, *arguments, timeout):
        return function(*arguments)

    def close(self):
        pass


@pytest.fixture
def without_a_child(monkeypatch):
    monkeypatch.setattr(native_plugin, "Worker", ThisProcess)


def small_graph(op=tf.raw_ops.Neg):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        tf.tanh(op(x=x, name="middle"), name="y")
    return graph.as_graph_def()


def graph_with_a_function(op=tf.raw_ops.Neg):
    body = tf.function(lambda a: op(x=a, name="inner"), input_signature=[tf.TensorSpec([2, 3])])
    with tf.Graph().as_default() as graph:
        tf.tanh(body(v1.placeholder(tf.float32, [2, 3], name="x")), name="y")
    return graph.as_graph_def()


def optimize(graph_def, library, **options):
    defaults = {"outputs": ["y"], "passes": [], "verify": False}
    return tfgraft.optimize(graph_def, plugins=[library], **defaults | options)


def spy_on(folder, graph_def, **options):
    """The result, and the (word, bytes) that the plugin recorded."""
    log = folder / "log"
    library = compile_plugin("fixtures/plugins/spy.c", folder / "spy.so", LOG=f'"{log}"')
    result = optimize(graph_def, library, **options)
    lines = (line.partition(" ") for line in log.read_text().splitlines())
    return result, [(word, bytes.fromhex(data)) for word, _, data in lines]


def recorded(facts, wanted):
    return [data for word, data in facts if word == wanted]


def children():
    tasks = Path("/proc/self/task").glob("*/children")
    return {pid for task in tasks for pid in task.read_text().split()}


@pytest.mark.usefixtures("without_a_child")
class TestRegistration:
    @pytest.mark.parametrize(
        ("fault", "message"),
        [
            (
                "PARAMS_SIZE",
                f"struct_size field in {PARAMS} must be set to "
                "TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE.",
            ),
            ("NO_DEVICE_TYPE", f"'device_type' field in {PARAMS} must be set."),
            (
                "OPTIMIZER_SIZE",
                "struct_size field in TP_Optimizer must be set to TP_OPTIMIZER_STRUCT_SIZE.",
            ),
            ("NO_OPTIMIZE_FUNC", "'optimize_func' field in TP_Optimizer must be set."),
            (
                "CONFIGS_SIZE",
                "struct_size field in TP_OptimizerConfigs must be set to "
                "TP_OPTIMIZER_CONFIGS_STRUCT_SIZE.",
            ),
        ],
    )
    def test_tensorflows_five_checks(self, tmp_path, fault, message):
        with pytest.raises(StatusError) as refusal:
            tfgraft.Registry().register(compile_faulty(tmp_path, fault))
        assert (refusal.value.code, refusal.value.message) == (Code.FAILED_PRECONDITION, message)

    @pytest.mark.parametrize(
        ("fault", "code", "message"),
        [
            ("BAD_VERSION", Code.FAILED_PRECONDITION, "'major_version' .* is 99"),
            ("BAD_TRI_STATE", Code.FAILED_PRECONDITION, "'remapping' .* not 7"),
            ("NO_DESTROY_FUNC", Code.FAILED_PRECONDITION, "'destroy_func' .* must be set"),
            ("INIT_ERROR", Code.UNAVAILABLE, "^no accelerator was found"),
            (
                "MISSING_SYMBOL",
                Code.FAILED_PRECONDITION,
                f"libmissing_symbol.so: undefined symbol: symbol_of_another_tensorflow\n"
                f"TensorFlow {tf.__version__} is installed, .* probably built for another",
            ),
        ],
    )
    def test_other_refusals(self, tmp_path, fault, code, message):
        with pytest.raises(StatusError, match=message) as refusal:
            tfgraft.Registry().register(compile_faulty(tmp_path, fault))
        assert refusal.value.code == code

    def test_a_file_that_is_no_library(self, tmp_path):
        (tmp_path / "notes.so").write_text("not a library\n" * 10)
        with pytest.raises(StatusError, match=r"cannot load .*notes\.so") as refusal:
            tfgraft.Registry().register(tmp_path / "notes.so")
        assert "built for" not in refusal.value.message

    def test_a_library_that_is_no_plugin(self, tmp_path):
        library = tmp_path / "other.so"
        compile_plugin("examples/modern_ops.c", library, TF_InitGraph="Other")
        with pytest.raises(StatusError, match="exports no TF_InitGraph"):
            tfgraft.Registry().register(library)

    @pytest.mark.parametrize("timeout", [0, -1, float("nan")])
    def test_a_timeout_that_is_no_time(self, tmp_path, timeout):
        (tmp_path / "a.so").touch()
        with pytest.raises(StatusError, match="positive number of seconds"):
            tfgraft.Registry(timeout).register(tmp_path / "a.so")

    def test_params_mirror_what_the_library_wrote(self, tmp_path):
        library = compile_plugin("fixtures/plugins/spy.c", tmp_path / "a.so", LOG='""')
        plugin = tfgraft.Registry().register(library)
        params, configs = plugin.params, plugin.params.optimizer_configs
        assert (plugin.library, params.device_type, params.patch_version) == (library, "CPU", 7)
        assert {name: state for name, state in configs.states().items() if state} == {
            "constant_folding": TriState.OFF,
            "scoped_allocator_optimization": TriState.ON,
        }


@pytest.mark.usefixtures("without_a_child")
class TestOptimizing:
    def test_the_plugin_gets_a_placed_graph_and_a_real_item(self, tmp_path):
        graph_def = small_graph()
        graph_def.node[1].device = "/gpu:1"
        graph_def.node.add(name="kept", op="NoOp")
        names = {"outputs": ["y", "middle"], "keep": ["kept"]}
        result, facts = spy_on(tmp_path, graph_def, device="CPU", **names)
        (given,) = map(v1.GraphDef.FromString, recorded(facts, "graph"))
        assert {node.name: node.device for node in given.node} == {
            **dict.fromkeys(["x", "y", "kept"], CPU),
            "middle": "/job:localhost/replica:0/task:0/device:GPU:1",
        }
        assert recorded(facts, "fetch") == [b"y", b"middle"]
        assert sorted(recorded(facts, "preserve")) == [b"kept", b"middle", b"x", b"y"]
        (tensor,) = map(OpInfo.TensorProperties.FromString, recorded(facts, "properties"))
        assert [dim.size for dim in tensor.shape.dim] == [-2, 3]
        assert result.events == []

    def test_one_state_serves_the_main_graph_and_each_function(self, tmp_path):
        _, facts = spy_on(tmp_path, graph_with_a_function())
        assert [fact for fact in facts if fact[0] in ("create", "optimize", "destroy")] == [
            ("create", b""),
            *[("optimize", b"state")] * 2,
            ("destroy", b"state"),
        ]
        main, body = map(v1.GraphDef.FromString, recorded(facts, "graph"))
        assert not main.library.function[0].node_def
        assert {"_Arg", "Neg", "_Retval"} <= {node.op for node in body.node}
        result = OpInfo.TensorProperties.FromString(recorded(facts, "properties")[1])
        assert [dim.size for dim in result.shape.dim] == [2, 3]

    def test_default_attributes_are_filled_in_and_unknown_ops_pass(self, tmp_path):
        graph_def = small_graph()
        del graph_def.node[0].attr["shape"]
        graph_def.node[1].op = "NobodyKnows"
        _, facts = spy_on(tmp_path, graph_def)
        (given,) = map(v1.GraphDef.FromString, recorded(facts, "graph"))
        assert given.node[0].attr["shape"].shape.unknown_rank
        assert given.node[1].op == "NobodyKnows"

    def test_its_configs_turn_off_built_in_passes(self, tmp_path):
        graph_def = small_graph(lambda x, name: x + tf.sqrt(2.0))
        result, _ = spy_on(tmp_path, graph_def, passes=["constant-folding"])
        assert "Sqrt" in {node.op for node in result.graph_def.node}

    def test_the_example_rewrites_and_pins_nothing(self, tmp_path):
        library = compile_plugin("examples/modern_ops.c", tmp_path / "modern.so")
        graph_def = small_graph(tf.raw_ops.Inv)
        graph_def.node[2].device = "/cpu:0"
        result = optimize(graph_def, library)
        nodes = [(node.op, node.device) for node in result.graph_def.node]
        assert nodes == [("Placeholder", ""), ("Reciprocal", ""), ("Tanh", "/cpu:0")]
        assert result.report.libraries == []

        result = optimize(graph_with_a_function(tf.raw_ops.Inv), library)
        assert result.graph_def.library.function[0].node_def[0].op == "Reciprocal"
        (y,) = run_graph(result.graph_def, {"x:0": np.full([2, 3], 4, "f")}, ["y:0"])
        np.testing.assert_allclose(y, np.tanh(0.25), rtol=1e-6)

    def test_weights_that_no_protobuf_holds_are_refused(self, tmp_path, monkeypatch):
        monkeypatch.setattr(placement, "MAX_PROTOBUF_BYTES", 100)
        graph_def = small_graph(lambda x, name: x @ np.eye(3, 30, dtype="f"))
        with pytest.raises(StatusError, match="--keep-variables"):
            spy_on(tmp_path, graph_def)

    def test_aborted_means_no_change(self, tmp_path):
        assert optimize(small_graph(), compile_faulty(tmp_path, "NO_CHANGE")).events == []

    @pytest.mark.parametrize(
        ("fault", "message"),
        [
            ("OPTIMIZE_ERROR", "failed: no such fusion"),
            ("GARBAGE", "is not a GraphDef"),
            ("DROPPED_FETCH", 'removed the node "y", an output'),
        ],
    )
    def test_a_bad_answer_names_the_library(self, tmp_path, fault, message):
        with pytest.raises(StatusError, match=rf"lib{fault.lower()}\.so.*{message}"):
            optimize(small_graph(), compile_faulty(tmp_path, fault))


@pytest.mark.slow
class TestInAChild:
    @pytest.mark.parametrize(
        ("fault", "words"),
        [
            ("INIT_CRASH", ["was killed by SIGSEGV in its TF_InitGraph"]),
            ("CRASH", ["was killed by SIGSEGV in its optimize_func"]),
            ("ABORT", ["was killed by SIGABRT", "the moon is full"]),
            ("HANG", ["did not finish in 5 s", "--plugin-timeout"]),
            ("NO_OPTIMIZE_FUNC", ["'optimize_func' field in TP_Optimizer must be set."]),
        ],
    )
    def test_a_failure_is_an_error_and_leaves_nothing(self, tmp_path, fault, words):
        library, model, out = compile_faulty(tmp_path, fault), tmp_path / "m.pb", tmp_path / "o.pb"
        model.write_bytes(small_graph().SerializeToString())
        before = children()
        arguments = ["optimize", model, out, "--plugin", library, "--plugin-timeout", "5"]
        result = run(*arguments, "--no-verify")
        assert result.exit_code == 1
        assert all(word in result.stderr for word in [str(library), *words]), result.stderr
        assert set(tmp_path.iterdir()) == {library, model}
        del result
        gc.collect()
        assert children() <= before

    def test_the_child_ends_with_the_run_and_prints_nothing(self, tmp_path, capfd):
        before = children()
        result, facts = spy_on(tmp_path, small_graph(), plugin_timeout=float("inf"))
        assert recorded(facts, "destroy") == [b"state"]
        assert children() <= before, result
        assert "a plugin may print" not in capfd.readouterr().out

    def test_the_child_ends_when_its_parent_is_killed(self, tmp_path):
        script = f"""
import os, pathlib, tfgraft
plugin = tfgraft.Registry().register({str(compile_faulty(tmp_path, "HANG"))!r})
print(pathlib.Path(f"/proc/self/task/{{os.getpid()}}/children").read_text(), flush=True)
input()
"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
            child = Path(f"/proc/{int(parent.stdout.readline())}/cwd")
            assert child.exists()
            os.kill(parent.pid, signal.SIGKILL)
        deadline = time.monotonic() + 60
        while child.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        assert not child.exists()

    def test_verification_loads_the_librarys_kernels(self, tmp_path):
        library = compile_plugin("fixtures/plugins/own_kernel.c", tmp_path / "own.so", FACTOR=-1)
        result = optimize(graph_with_a_function(), library, verify=True)
        inner, user = result.graph_def.library.function[0].node_def
        assert (inner.op, inner.device, user.device) == ("Gen", "/device:CPU:0", "")
        assert user.input == ["inner:y:0"]
        assert result.report.verification.status == Status.VERIFIED
        assert result.report.libraries == [str(library)]

    def test_a_wrong_kernel_is_caught(self, tmp_path):
        library = compile_plugin(
            "fixtures/plugins/own_kernel.c", tmp_path / "own.so", link=False, FACTOR=-2
        )
        with pytest.raises(StatusError, match=r"own\.so\) changes the model's results"):
            optimize(small_graph(), library, verify=True)
