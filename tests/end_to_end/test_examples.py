"""The Python examples, and a plugin from outside. The C example is in tests/host/plugins/native."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import graph_def, run
from tfgraft.testing import assert_declines, assert_rewrites, parse_graph
from tfgraft.verification import Status

ROOT = Path(__file__).parents[2]
OUTSIDE_PLUGIN = """\
from tfgraft_api import EXACT, RuleSet, decline, op, rule


@rule(op.Cumsum("x", 0, exclusive=False, T="int32"), accuracy=EXACT)
def sum_of_one_row(x):
    if not x.shape or x.shape[0] != 1:
        return decline("there may be several rows")
    return x


def init_graph(params):
    params.device_type = "CPU"
    params.optimizer.optimize_func = RuleSet(sum_of_one_row)
"""


def example(name):
    return runpy.run_path(ROOT / "examples" / f"{name}.py")["init_graph"]


def test_the_rule():
    plugin = example("square_as_product")
    x = "x = Placeholder(float32[None]);"
    assert_rewrites(plugin, f"{x} y = Square(x)", f"{x} y = Mul(x, x)")
    assert_declines(plugin, "x = Placeholder(int32[2]); y = Square(x)", "int")


def test_the_pass_that_uses_shapes():
    plugin = example("drop_idle_reverses")
    x = "x = Placeholder(float32[None, 3]); column = Sum(x, [1], keep_dims=True);"
    guarded = x.replace("Sum(x", "Sum(EnsureShape(x, shape=[None, 3])")
    assert_rewrites(plugin, f"{x} y = Neg(ReverseV2(column, [-1]))", f"{guarded} y = Neg(column)")
    assert_declines(plugin, f"{x} y = ReverseV2(column, [0])", "has shape [batch, 1]")
    assert_declines(plugin, "x = Placeholder(float32[...]); y = ReverseV2(x, [0])", "not known")


def test_the_lowering_runs_for_its_device_alone():
    inputs = "a = Placeholder(float32[4]); b = Placeholder(float32[4]);"
    before = f"{inputs} y = SquaredDifference(a, b)"
    plugin = example("acme_lowering")
    assert_rewrites(plugin, before, f"{inputs} d = AddV2(a, Neg(b)); y = Mul(d, d)")
    for device, last_op in ("ACME", "Mul"), ("CPU", "SquaredDifference"):
        graph_def = parse_graph(before).to_graph_def()
        result = tfgraft.optimize(graph_def, plugins=[plugin], device=device, verify=False)
        assert result.graph_def.node[-1].op == last_op


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_is_short_and_imports_public_names_alone(path):
    text = path.read_text()
    assert len(text.splitlines()) < 50
    imported = set(re.findall(r"^(?:from|import) (\S+)", text, re.MULTILINE))
    assert imported - {"numpy"} == {"tfgraft_api"}


def verified(model, name, **options):
    result = tfgraft.optimize(model, plugins=[ROOT / "examples" / f"{name}.py"], **options)
    assert result.report.verification.status is Status.VERIFIED, result.report.verification.summary
    return result


def ops_in(result):
    bodies = [result.graph_def.node, *(f.node_def for f in result.graph_def.library.function)]
    return [node.op for body in bodies for node in body]


def test_the_fusion():
    plugin, x = example("fuse_swish"), "x = Placeholder(float32[None, 3]);"
    assert_rewrites(plugin, f"{x} y = Mul(Sigmoid(x), x)", f"{x} y = AcmeSwish(x)")
    assert_declines(plugin, f"{x} s = Sigmoid(x); y = Mul(x, s); z = Neg(s)", "needed elsewhere")
    assert "AcmeSwish" in ops_in(verified(graph_def(f"{x} y = Mul(x, Sigmoid(x))"), "fuse_swish"))


@pytest.mark.parametrize(
    ("before", "addend", "activation"),
    [
        ("{}", "", "Identity"),
        ("Tanh({})", "", "Tanh"),
        ("AddV2(x, {})", "x, ", "Identity"),
        ("Relu(AddV2({}, x))", "x, ", "Relu"),
    ],
)
def test_the_remapper(before, addend, activation):
    start = "x = Placeholder(float32[None, 3]); w = random(float32[3, 3]); b = random(float32[3]);"
    assert_rewrites(
        example("remapper"),
        f"{start} y = {before.format('BiasAdd(MatMul(x, w, transpose_b=True), b)')}",
        f'{start} y = AcmeDense(x, w, b, {addend}transpose_b=True, activation="{activation}")',
    )


def test_the_layout_pass_leaves_transposes_at_the_ends_alone():
    text = """
        x = Placeholder(float32[1, 9, 8, 2])
        a = Conv2D(x, random(float32[3, 3, 2, 4]), strides=[1, 2, 1, 1], padding="SAME")
        b = Relu(BiasAdd(a, random(float32[4])))
        c = Conv2D(b, random(float32[3, 3, 4, 3]), strides=[1, 1, 1, 1], padding="VALID")
        y = BiasAdd(c, random(float32[3]))
    """
    found = ops_in(verified(graph_def(text), "channels_first"))
    assert [found.count(op) for op in ("AcmeConvNchw", "Conv2D", "Transpose")] == [2, 0, 2]


def test_the_pass_that_works_in_blocks():
    assert len((ROOT / "examples/in_blocks.py").read_text().splitlines()) < 30
    plain = tfgraft.optimize(ROOT / "fixtures/models/tiny_cnn", verify=False)
    samples = {"image": np.random.default_rng(0).random((5, 16, 16, 3), "float32")}
    blocks = verified(ROOT / "fixtures/models/tiny_cnn", "in_blocks", samples=samples)
    assert ops_in(blocks).count("Conv2D") == 3 * ops_in(plain).count("Conv2D") > 0


@pytest.mark.slow
def test_the_pass_that_works_in_blocks_on_minilm(pretrained):
    result = verified(pretrained / "minilm", "in_blocks", samples=pretrained / "minilm.batch.npz")
    assert ops_in(result).count("Erfc") == 3 * 12  # Six layers, for int32 and for int64.


def test_the_partitioner():
    x = "x = Placeholder(float32[None, 3])\n"
    assert_rewrites(
        example("offload_regions"),
        x + "a = Tanh(Neg(x)); y = Pow(a, Relu(a))",
        "def region(input: float32):\n    a = Tanh(Neg(input))\n    return a, Relu(a)\n"
        + x
        + "a, b = AcmeRegion([x], f=region); y = Pow(a, b)",
        plugin_options={"op": "AcmeRegion"},
    )


@pytest.mark.slow
@pytest.mark.parametrize("op", [{}, {"op": "AcmeRegion"}], ids=["calls", "vendor op"])
def test_the_partitioner_in_a_saved_models_functions(op):
    model = ROOT / "fixtures/models/tiny_cnn"
    result = verified(model, "offload_regions", plugin_options=op, keep_variables=True)
    assert op.get("op", "PartitionedCall") in ops_in(result)


@pytest.mark.slow
@pytest.mark.parametrize("op", [{}, {"op": "AcmeRegion"}], ids=["calls", "vendor op"])
@pytest.mark.parametrize("name", ["mtcnn", "face-mask", "kws-crnn", "lstm-frozen"])
def test_the_partitioner_keeps_the_results_of_real_models(real_models, name, op):
    case = json.loads((real_models / name / "case.json").read_text())
    names = {side: case.get(side, []) for side in ("inputs", "outputs")}
    model = real_models / name / case["model"]
    result = verified(model, "offload_regions", plugin_options=op, **names)
    assert op.get("op", "PartitionedCall") in ops_in(result)


@pytest.mark.parametrize("by", ["path", "entry point"])
def test_a_short_plugin_from_outside_rewrites_by_inferred_shape(tmp_path, monkeypatch, by):
    assert len(OUTSIDE_PLUGIN.splitlines()) < 20
    (tmp_path / "one_row.py").write_text(OUTSIDE_PLUGIN)
    if by == "entry point":
        (info := tmp_path / "rows-1.0.dist-info").mkdir()
        (info / "METADATA").write_text("Name: rows\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("[tfgraft.plugins]\nrows = one_row\n")
        monkeypatch.syspath_prepend(tmp_path)
    model, out = tmp_path / "model.pb", tmp_path / "out.pb"
    graph = parse_graph("""
        x = Placeholder(int32[None, 3])
        one = Cumsum(Max(x, [0], keep_dims=True), 0)
        several = Cumsum(x, 0)
    """)
    model.write_bytes(graph.to_graph_def().SerializeToString())
    plugin = tmp_path / "one_row.py" if by == "path" else "rows"
    result = run("optimize", model, out, "--plugin", plugin)
    assert result.exit_code == 0, result.output
    assert "Verified" in result.stdout
    nodes = tf.compat.v1.GraphDef.FromString(out.read_bytes()).node
    assert [node.name for node in nodes if node.op == "Cumsum"] == ["several"]


def test_the_table_of_names_covers_the_header():
    header = Path(tf.sysconfig.get_include(), "tensorflow/c/experimental/grappler/grappler.h")
    code = re.sub(r"//.*", "", header.read_text())
    names = set(re.findall(r"\bT[FP]_\w+", code)) - {"TF_CAPI_EXPORT", "TF_OFFSET_OF_END"}
    table = (ROOT / "docs/reference/c-api.md").read_text().partition("## Names")[2]
    assert len(names) > 25
    assert [name for name in names if f"`{name}`" not in table] == []
