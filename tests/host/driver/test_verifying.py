"""Each pass is held to its own promise, whatever runs after it."""

import ctypes
import sys
from itertools import chain, repeat
from pathlib import Path

import pytest
import tensorflow as tf

import tfgraft
from tests.host.plugins.fakes import plugin_of
from tests.host.verification.models import graph, save_v2
from tfgraft_api import (
    EXACT,
    Lossy,
    Rewriter,
    RuleSet,
    StatusError,
    declare_op,
    op,
    ops,
    partition,
    rule,
)

MODEL = "x = Placeholder(float32[None, 8]); y = Tanh(Square(x))"

tanh_of_square = declare_op(
    "VerifiedTanhSquare",
    inputs=["x: T"],
    outputs=["y: T"],
    attrs=["T: {float}"],
    reference=lambda x: op.Tanh(op.Mul(x, x)),
)


def named(name, work):
    def init_graph(params):
        plugin_of(work)(params)

    init_graph.__name__ = name
    return init_graph


def rewriting(name, pattern, replacement, accuracy=EXACT):
    return named(name, RuleSet(rule(pattern, accuracy=accuracy)(replacement)))


def report_of(*plugins, **options):
    return tfgraft.optimize(graph(MODEL), plugins=plugins, **options).report


def scaling(name, factor, accuracy):
    return rewriting(name, op.Tanh("x"), lambda x: op.Mul(exp_tanh(x), factor), accuracy)


def exp_tanh(x):
    return op.Sub(op.Mul(op.Sigmoid(op.AddV2(x, x)), 2.0), 1.0)


SLIGHTLY_WRONG = rewriting("slip", op.Square("x"), lambda x: op.Mul(op.Mul(x, x), 1.01))
UNDECLARED = rewriting("vendor", op.Tanh("x"), lambda x: op.UndeclaredTanh(x, T=x.dtype))


def test_a_reference_stands_in_for_a_declared_op():
    fuse = rewriting("fuse", op.Tanh(op.Square("x")), lambda x: tanh_of_square(x))
    report = report_of(fuse)
    assert "VerifiedTanhSquare" in report.after.ops
    assert report.verification.status == "verified"
    assert report.verification.references == ("VerifiedTanhSquare",)
    assert "References stood in" in report.verification.summary
    assert not any("does not know" in note for note in report.notes)


def test_a_wrong_fusion_is_blamed():
    fuse = rewriting("fuse", op.Tanh("x"), lambda x: tanh_of_square(x))
    with pytest.raises(StatusError, match=r'plugin "fuse" .* changes the model\'s results'):
        report_of(fuse)


def offload(state, graph, item):
    for region in partition(graph, lambda node: node.op in ("Tanh", "Square"), min_size=2):
        Rewriter(item, EXACT).outline(region, "UndeclaredRegion")


def test_a_region_stands_in_for_the_op_that_runs_it():
    verification = report_of(named("offload", offload)).verification
    assert (verification.status, verification.references) == ("verified", ("UndeclaredRegion",))


def test_a_region_stands_in_inside_a_saved_function(tmp_path):
    def serve(x):
        square = tf.square(x)
        return tf.tanh(square) - square

    model = save_v2(tmp_path / "model", serve)
    found = tfgraft.optimize(model, plugins=[named("offload", offload)]).report.verification
    assert (found.status, found.unchecked) == ("verified", ())
    assert found.references == ("UndeclaredRegion",)


def test_the_graph_before_an_undeclared_op_is_verified():
    verification = report_of(UNDECLARED).verification
    assert (verification.status, verification.earlier.status) == ("not verified", "verified")
    assert "no reference: UndeclaredTanh" in verification.summary
    assert 'without "vendor" and later plugins was verified' in verification.summary


HALF = rule(op.Tanh("x", T="float32"), accuracy=Lossy(0.05))(
    lambda x: op.Cast(op.Tanh(op.Cast(x, DstT="float16")), DstT="float32")
)


def squaring(factor):
    return rule(op.Square("x"), accuracy=EXACT)(lambda x: op.Mul(op.Mul(x, x), factor))


def beside_a_lossy_rule(exact, where):
    def lossy_by_default(params):
        plugin_of(RuleSet(HALF, exact))(params)
        params.accuracy = Lossy(0.05)

    lossy_by_default.__name__ = "exact"
    return {
        "one plugin": [named("exact", RuleSet(HALF, exact))],
        "a lossy plugin": [lossy_by_default],
        "a later plugin": [named("half", RuleSet(HALF)), named("exact", RuleSet(exact))],
    }[where]


@pytest.mark.parametrize("where", ["one plugin", "a lossy plugin", "a later plugin"])
def test_a_lossy_rule_hides_no_exact_one_on_the_same_output(where):
    verification = report_of(*beside_a_lossy_rule(squaring(1.0), where)).verification
    assert (verification.status, verification.tolerance) == ("verified", 0.05)
    assert "without its lossy edits was verified" in verification.summary
    with pytest.raises(StatusError, match=r'plugin "exact" .* changes the model\'s results'):
        report_of(*beside_a_lossy_rule(squaring(1.01), where))


def test_a_plugin_may_depend_on_lossy_edits():
    def needs_halves(state, graph, item):
        assert graph.find("Cast")

    verification = report_of(named("half", RuleSet(HALF)), named("next", needs_halves)).verification
    assert (verification.status, verification.earlier.status) == ("verified", "verified")
    assert 'without "half" and later plugins' in verification.summary


def test_a_lossy_plugin_may_edit_the_graph_directly_beside_its_exact_rules():
    def direct(params):
        def optimize(state, graph, item):
            RuleSet(squaring(1.0))(state, graph, item)
            graph_def = graph.to_graph_def()
            (factor,) = (node for node in graph_def.node if node.op == "Const")
            factor.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(1.01))
            return graph_def

        plugin_of(optimize)(params)
        params.accuracy = Lossy(0.05)

    verification = report_of(direct).verification
    assert (verification.status, verification.earlier.status) == ("verified", "verified")
    assert verification.outputs[0].relative_error > 1e-3


def register(name, *specs):
    """What loading a vendor's library does. The specs are its input, output and attributes."""
    folder = Path(tf.sysconfig.get_lib())
    libraries = [ctypes.CDLL(folder / f"libtensorflow_{n}.so.2") for n in ("framework", "cc")]

    def call(symbol, *arguments):
        function = next(getattr(each, symbol) for each in libraries if hasattr(each, symbol))
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    builder = call("TF_NewOpDefinitionBuilder", name.encode())
    for kind, spec in zip(chain(["Input", "Output"], repeat("Attr")), specs, strict=False):
        call(f"TF_OpDefinitionBuilderAdd{kind}", builder, spec.encode())
    call("TF_RegisterOpDefinition", builder, call("TF_NewStatus"))
    assert ops.is_registered(name)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's libraries")
def test_references_and_regions_stand_in_where_the_library_is_loaded():
    def offload(state, graph, item):
        for region in partition(graph, lambda node: node.op in ("Tanh", "Square"), min_size=2):
            Rewriter(item, EXACT).outline(region, "LoadedRegion")

    tanh = declare_op(
        "LoadedTanh", inputs=["x: float"], outputs=["y: float"], reference=lambda x: op.Tanh(x)
    )
    register("LoadedTanh", "x: float", "y: float")
    register("LoadedRegion", "x: Tin", "y: Tout", "Tin: list(type)", "Tout: list(type)", "f: func")
    report = report_of(rewriting("fuse", op.Tanh("x"), lambda x: tanh(x)))
    assert (report.verification.status, report.verification.references) == (
        "verified",
        ("LoadedTanh",),
    )
    assert any("needs kernels for these ops" in note for note in report.notes)
    found = report_of(named("offload", offload)).verification
    assert (found.status, found.references) == ("verified", ("LoadedRegion",))
    with pytest.raises(StatusError, match="changes the model's results"):
        report_of(rewriting("fuse", op.Square("x"), lambda x: tanh(x)))


PLUGIN_FILE = """
from tfgraft_api import *

FACTOR = {factor}
declare_op("{name}", inputs=["x: float"], outputs=["y: float"],
           reference=lambda x: op.Mul(op.Tanh(x), FACTOR))

def init_graph(params):
    params.device_type = "CPU"
    lower = rule(op.Tanh("x"), accuracy=EXACT)(lambda x: op.{name}(x))
    params.optimizer.optimize_func = RuleSet(lower)
"""


def test_a_plugin_file_can_be_edited_and_loaded_again(tmp_path, recwarn):
    (file := tmp_path / "acme.py").write_text(PLUGIN_FILE.format(name="EditedTanh", factor=2.0))
    with pytest.raises(StatusError, match="changes the model's results"):
        report_of(file)
    file.write_text(PLUGIN_FILE.format(name="EditedTanh", factor=1.0))
    assert report_of(file).verification.status == "verified"
    assert not [each for each in recwarn if "EditedTanh" in str(each.message)]


def test_the_plugins_of_one_run_must_agree_on_an_op(tmp_path):
    files = {name: tmp_path / f"{name}.py" for name in ("first", "alike", "other")}
    for file, factor in zip(files.values(), (1.0, 1.0, 2.0), strict=True):
        file.write_text(PLUGIN_FILE.format(name="SharedTanh", factor=factor))
    assert report_of(files["first"], files["alike"]).verification.status == "verified"
    with (
        pytest.warns(UserWarning, match=r"alike\.py:5, and then differently at .*other\.py:5"),
        pytest.raises(StatusError, match=r"other\.py:5, and then differently at .*first\.py:5"),
    ):
        report_of(files["other"], files["first"])


@pytest.mark.parametrize("later", [UNDECLARED, scaling("lossy", 1.01, Lossy(0.1))])
def test_a_later_plugin_hides_no_fault(later):
    with pytest.raises(StatusError, match=r'plugin "slip" .* changes the model\'s results'):
        report_of(SLIGHTLY_WRONG, later)


def test_a_lossy_plugin_is_held_to_its_tolerance():
    verification = report_of(scaling("lossy", 1.01, Lossy(0.1))).verification
    assert (verification.status, verification.tolerance) == ("verified", 0.1)
    assert verification.earlier.tolerance < 1e-3
    assert '"lossy" is lossy, so the tolerance was 0.1' in verification.summary
    with pytest.raises(StatusError, match=r'(?s)plugin "lossy" .* loses too much.* is 0.001,'):
        report_of(scaling("lossy", 1.01, Lossy(0.001)))
