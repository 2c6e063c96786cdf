import json
from contextlib import closing
from pathlib import Path

import pytest

from tests.host.commands import run
from tests.host.plugins.native.compiling import compile_faulty, compile_plugin
from tests.host.tools.conformance import broken_plugins as broken
from tfgraft.model.reading import read_model
from tfgraft.plugins.registry import Registry
from tfgraft.testing import parse_graph
from tfgraft.testing.trials import trials_for
from tfgraft.tools.conformance import Check, Status, check_plugin
from tfgraft.tools.conformance.cases import Case
from tfgraft.tools.conformance.checker import Checker
from tfgraft_api import ROUNDING, op
from tfgraft_passes import PASSES

ROOT = Path(__file__).parents[4]
slow = pytest.mark.slow


def statuses(result):
    return {row.check: row.status for row in result.rows}


@pytest.mark.parametrize(
    ("plugin", "check", "words"),
    [
        (broken.forgets_its_device, Check.REGISTRATION, "device_type"),
        (broken.shares_one_state(), Check.LIFECYCLE, "KeyError"),
        (broken.crashes, Check.WELL_FORMED, "broken_plugins.py, line"),
        (broken.leaves_a_dangling_input, Check.WELL_FORMED, '"nowhere", which does not exist'),
        (broken.renames_outputs, Check.PRESERVED, "removed the node"),
        (broken.numbers_nodes_across_runs(), Check.DETERMINISM, "two different graphs"),
        (broken.takes_relu6_for_abs, Check.RESULTS, "changes what the graph does"),
        (broken.overstates_its_accuracy, Check.RESULTS, "-0 for 0"),
        (broken.hides_a_mistake_behind_fast_math, Check.RESULTS, "changes what the graph does"),
        (broken.tanh_in_float16(1e-6), Check.RESULTS, "changes what the graph does"),
        (broken.fuses_into_swish(op.Mul("x", op.Sigmoid("y"), T="float32")), Check.RESULTS, "chan"),
        (broken.offloads(broken.negates_the_results), Check.RESULTS, "changes what"),
        (broken.ignores_feeds, Check.FEEDS, "changes what the graph does"),
        (broken.drops_control_edges, Check.CONTROL_EDGES, "where the original fails"),
        pytest.param(broken.swaps_branches, Check.CONDITIONALS, "changes what", marks=slow),
        pytest.param(broken.takes_loops_for_one_turn, Check.LOOPS, "changes what", marks=slow),
        pytest.param(
            broken.shares_calls_whatever_their_arguments, Check.FUNCTIONS, "changes", marks=slow
        ),
    ],
)
def test_a_broken_plugin_fails_for_its_own_reason(plugin, check, words, tmp_path):
    result = check_plugin(plugin, graphs=40, folder=tmp_path)
    assert result.failure.check is check
    assert words in result.failure.message
    assert [c for c, status in statuses(result).items() if status is Status.FAILED] == [check]


def test_a_failing_graph_is_shrunk_and_overwrites_nothing(tmp_path):
    first, second = (
        check_plugin(broken.takes_relu6_for_abs, graphs=40, folder=tmp_path).failure
        for _ in range(2)
    )
    assert first.file != second.file
    graph_def = read_model(first.file).meta_graphs[0].graph_def
    assert [node.op for node in graph_def.node][1:] == ["Relu6"]
    assert first.flags[-2:] == ("--outputs", graph_def.node[1].name)


@pytest.mark.parametrize(
    "plugin",
    [
        broken.tanh_in_float16(1e-2),
        broken.fuses_into_swish(op.Mul("x", op.Sigmoid("x"), T="float32")),
        broken.offloads(),
    ],
    ids=["lossy", "declared op", "regions"],
)
def test_a_vendors_sound_plugin_is_compared_and_passes(plugin, tmp_path):
    result = check_plugin(plugin, graphs=2, folder=tmp_path)
    assert result.failure is None
    assert statuses(result)[Check.RESULTS] is Status.PASSED


def test_a_plugin_that_changes_nothing_is_told_so(tmp_path):
    result = check_plugin(broken.plugin(broken.idle), graphs=2, folder=tmp_path)
    assert result.failure is None
    assert statuses(result)[Check.RESULTS] is Status.NOT_EXERCISED
    assert "never changed a graph" in result.notes[0]


def test_ops_without_a_kernel_are_not_compared_and_no_failure(tmp_path):
    result = check_plugin(broken.lowers_to_its_own_op, graphs=8, folder=tmp_path)
    assert result.failure is None
    assert Status.NOT_COMPARED in statuses(result).values()
    assert "AcmeNeg" in result.notes[0]


@slow
def test_the_authors_model_shows_what_random_graphs_do_not(tmp_path):
    graph = parse_graph("""
        x = Placeholder(float32[1, 6, 6, 2])
        c = Relu(Conv2D(x, random(float32[3, 3, 2, 2]), strides=[1, 1, 1, 1], padding="SAME"))
        y = Softmax(Neg(MaxPool(c, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")))
    """)
    model = tmp_path / "model.pb"
    model.write_bytes(graph.to_graph_def().SerializeToString())
    failure = check_plugin(broken.breaks_only_max_pool, [model], graphs=1, folder=tmp_path).failure
    assert failure.check is Check.MODELS
    assert "model.pb" in failure.message
    graph_def = read_model(failure.file).meta_graphs[0].graph_def
    assert [node.op for node in graph_def.node] == ["Placeholder", "MaxPool"]


@slow
def test_a_sound_plugin_passes_on_a_saved_model(tmp_path):
    model = ROOT / "fixtures/models/tiny_cnn"
    result = check_plugin("dependencies", [model], graphs=1, folder=tmp_path)
    assert statuses(result)[Check.MODELS] is Status.PASSED


@slow
def test_a_reference_stands_in_for_a_vendors_op_in_a_model(tmp_path):
    model = tmp_path / "model.pb"
    graph_def = parse_graph("x = Placeholder(float32[2]); y = Mul(x, Sigmoid(x))").to_graph_def()
    model.write_bytes(graph_def.SerializeToString())
    plugin = broken.fuses_into_swish(op.Mul("x", op.Sigmoid("x"), T="float32"))
    result = check_plugin(plugin, [model], graphs=1, folder=tmp_path)
    assert statuses(result)[Check.MODELS] is Status.PASSED


@slow
def test_a_lossy_plugin_is_allowed_its_tolerance_on_a_model(tmp_path):
    model = tmp_path / "model.pb"
    graph_def = parse_graph("x = Placeholder(float32[64]); y = Tanh(x)").to_graph_def()
    model.write_bytes(graph_def.SerializeToString())
    result = check_plugin(broken.tanh_in_float16(1e-2), [model], graphs=1, folder=tmp_path)
    assert statuses(result)[Check.MODELS] is Status.PASSED


@slow
def test_a_model_with_ops_that_have_no_kernel_is_not_compared(tmp_path):
    model = tmp_path / "model.pb"
    graph_def = parse_graph("x = Placeholder(float32[2]); y = Abs(Neg(x))").to_graph_def()
    model.write_bytes(graph_def.SerializeToString())
    result = check_plugin(broken.lowers_to_its_own_op, [model], graphs=10, folder=tmp_path)
    assert result.failure is None
    assert statuses(result)[Check.MODELS] is Status.NOT_COMPARED


@slow
@pytest.mark.parametrize("name", [builtin.name for builtin in PASSES])
def test_every_built_in_pass_conforms(name, tmp_path):
    assert check_plugin(name, graphs=5, folder=tmp_path).failure is None


def test_the_command_passes_an_example_plugin():
    plugin = str(ROOT / "examples/square_as_product.py")
    done = run("plugins", "check", plugin, "--graphs", "8", "--json")
    assert done.exit_code == 0
    rows = json.loads(done.stdout)["rows"]
    assert {row["check"] for row in rows} == set(Check) - {Check.MODELS}
    assert sum(row["compared"] for row in rows) > 0


def test_the_command_shows_the_failing_graph(tmp_path):
    plugin = tmp_path / "[red]wrong.py"
    plugin.write_text(f"from {broken.__name__} import takes_relu6_for_abs as init_graph")
    done = run("plugins", "check", plugin, "--out", tmp_path)
    assert done.exit_code == 1
    assert "Failed equal results" in done.stdout
    assert "= Relu6(" in done.stdout
    assert "[red]wrong" in done.stdout
    assert (tmp_path / "[red]wrong-failure.pbtxt").is_file()


def test_the_command_names_a_plugin_that_does_not_exist():
    done = run("plugins", "check", "absent.py")
    assert done.exit_code == 1
    assert "no plugin file absent.py" in done.stderr


@slow
@pytest.mark.parametrize(
    ("factor", "dtype", "words"),
    [(-1, "float32", ""), (-2, "float32", '"y:0" has'), (-1, "int32", "cannot run the result")],
)
def test_a_compiled_plugin_is_compared_with_its_own_kernels(factor, dtype, words, tmp_path):
    """It replaces every Neg, but has a kernel only for floats."""
    library = compile_plugin("fixtures/plugins/own_kernel.c", tmp_path / "libgen.so", FACTOR=factor)
    graph = parse_graph(f"x = Placeholder({dtype}[3]); y = Neg(x)")
    case = Case(graph.to_graph_def(), graph.interface, trials_for(graph, ROUNDING, {}))
    checker = Checker(Registry().register(library))
    with closing(checker.worker):
        changed, fault, obstacle = checker.examine(case)
    assert changed
    assert obstacle is None
    assert words in fault.message if words else fault is None


@slow
def test_a_compiled_plugin_that_drops_an_output_fails(tmp_path):
    library = compile_faulty(tmp_path, "DROPPED_FETCH")
    assert check_plugin(library, graphs=2, folder=tmp_path).failure.check is Check.PRESERVED
