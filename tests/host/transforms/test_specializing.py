import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import run
from tests.host.plugins.fakes import traced
from tests.host.verification.models import graph, save_v1, save_v2, v1
from tests.running import run_graph
from tfgraft_api import StatusError

X = "x = Placeholder(float32[None, 4]); "
ROW = np.float32([[1, -2, 3, -4]])


def optimize(model, **options):
    result = tfgraft.optimize(graph(model) if isinstance(model, str) else model, **options)
    assert result.report.verification.status == "verified"
    assert not result.report.left_out
    return result


def ops_of(result):
    return set(result.report.after.ops)


def nodes_of(result):
    return {node.name: node for node in result.graph_def.node}


def test_a_fixed_shape_folds_what_depends_on_it():
    result = optimize(X + "y = Mul(x, Cast(Size(x), DstT=float32))", set_shape={"x": [3, -1]})
    assert "Size" not in ops_of(result)
    assert tf.TensorShape(nodes_of(result)["x"].attr["shape"].shape) == [3, 4]


def v1_dropout(x, keep):
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


def cast_dropout(x, keep):
    mask = tf.random.uniform(tf.shape(x)) >= 1 - keep
    return x * (1 / keep) * tf.cast(mask, x.dtype)


def v2_dropout(x, keep):
    return tf.nn.dropout(x, 1 - keep)


def stateless_dropout(x, keep):
    return tf.nn.experimental.stateless_dropout(x, 1 - keep, seed=[1, 2])


def spatial_dropout(x, keep):
    return tf.nn.dropout(x, 1 - keep, noise_shape=[1, 4])


@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize(
    "dropout", [v1_dropout, cast_dropout, v2_dropout, stateless_dropout, spatial_dropout]
)
def test_dropout_that_keeps_everything_goes(dropout, batch):
    def build():
        x, keep = v1.placeholder(tf.float32, [batch, 4]), v1.placeholder(tf.float32, [], "keep")
        tf.tanh(dropout(x, keep), name="y")

    result = optimize(traced(build), outputs=["y"], set_value={"keep": "1"})
    assert ops_of(result) <= {"Placeholder", "EnsureShape", "Tanh"}


@pytest.mark.parametrize("version_2", [False, True])
def test_a_false_training_flag_takes_its_branch_away(version_2):
    def build():
        x = v1.placeholder(tf.float32, [None, 4])
        training = v1.placeholder_with_default(True, [], "training")
        tf.tanh(tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x), name="y")

    try:
        (v1.enable_control_flow_v2 if version_2 else v1.disable_control_flow_v2)()
        graph_def = traced(build)
    finally:
        v1.enable_control_flow_v2()
    result = optimize(graph_def, outputs=["y"], set_value={"training": "False"})
    assert ops_of(result) <= {"Placeholder", "Identity", "Tanh"}


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ("int64[2]", "[1, 2]", [1, 2]),
        ("int32[2]", " 1,2 ", [1, 2]),
        ("float32[...]", "-inf", -np.inf),
        ("float32[None]", np.arange(2), [0, 1]),
        ("bool[()]", "TRUE", True),
        ("bool[()]", 0, False),
        ("string[()]", "[1]", b"[1]"),
        ("string[2]", "['a', 'é']", [b"a", "é".encode()]),
    ],
)
def test_values_as_people_write_them(declared, given, expected):
    text = f"p = Placeholder({declared}); y = Identity(p)"
    result = tfgraft.optimize(graph(text), set_value={"p": given}, verify=False)
    assert run_graph(result.graph_def, {}, ["y:0"])[0].tolist() == expected


MODEL = X + "n = Placeholder(int32[()]); m = Abs(x); y = MatMul(m, float32[4, 2](1.0)); z = Neg(n)"
FREE = "x = Placeholder(float32[None, None]); y = MatMul(x, float32[4, 2](1.0))"


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (MODEL, {"set_shape": {"x": [1, 5]}}, r"shape \[\?, 4\], which \[1, 5\] does not fit"),
        (MODEL, {"set_shape": {"x": "1,4"}}, "must be a list of sizes"),
        (FREE, {"set_shape": {"x": [1, 5]}}, r'"y" would get \[1, 5\] and \[4, 2\]'),
        (MODEL, {"set_shape": {"xx": [1]}}, 'no input "xx". Did you mean "x"'),
        (MODEL, {"set_value": {"m": 1}}, '"m" is no input'),
        (MODEL, {"set_value": {"n": "1.5"}}, r"takes int32\[\], which '1.5' does not fit"),
        (MODEL, {"set_value": {"n": 2**31}}, "2147483648 does not fit"),
        (MODEL, {"set_value": {"n": "exit()"}}, "does not fit"),
        (MODEL, {"set_value": {"x": "1e39"}}, "does not fit"),
        (MODEL, {"set_value": {"x": "[1, 2]"}}, r"float32\[\?, 4\], but the value has shape \[2\]"),
        (MODEL, {"cut": True}, "--cut needs --inputs"),
        (MODEL, {"rename": {"x": "y"}}, 'already has an input or output "y"'),
        (MODEL, {"rename": {"x": "a b"}}, '"a b" cannot be a name'),
        (MODEL, {"rename": {"m": "k"}}, 'no input or output "m"'),
        (MODEL, {"set_device": "/the gpu"}, "is no device name"),
        (MODEL, {"strip": ["check"]}, "neither 'checks' nor 'debug'"),
        (MODEL, {"weights": "int4"}, "'float16' or 'int8'"),
    ],
)
def test_what_does_not_fit_is_an_error(text, options, words):
    with pytest.raises(StatusError, match=words):
        tfgraft.optimize(graph(text), **options)


def test_a_cut_gives_placeholders_of_the_inferred_shape():
    result = optimize(MODEL, inputs=["m"], outputs=["y"], cut=True, passes=[])
    nodes = nodes_of(result)
    assert "x" not in nodes
    assert nodes["m"].op == "Placeholder"
    assert tf.TensorShape(nodes["m"].attr["shape"].shape).as_list() == [None, 4]


def test_a_cut_at_one_of_several_outputs_keeps_its_name():
    text = X + "s = Split(1, x, num_split=2); y = Sub(s, s[1]); z = Neg(s[1])"
    result = optimize(text, inputs=["s:1"], outputs=["y", "z"], cut=True)
    [y] = run_graph(result.graph_def, {"x:0": ROW, "s:1": [[1, 1]]}, ["y:0"])
    assert y.tolist() == [[0, -3]]
    alone = optimize(text, inputs=["s:1"], outputs=["z"], cut=True, set_shape={"s:1": [5, 2]})
    assert "Split" not in ops_of(alone)


def test_a_signature_follows_a_cut(tmp_path):
    def build():
        text = v1.placeholder(tf.string, [None])
        return {"text": text}, {"y": tf.tanh(tf.strings.to_number(text, name="number"))}

    result = optimize(save_v1(tmp_path / "model", build), inputs=["number"], cut=True)
    inputs = result.written.meta_graphs[0].signature_def["serving_default"].inputs
    assert {key: info.name for key, info in inputs.items()} == {"number": "number:0"}
    assert "StringToNumber" not in ops_of(result)


@pytest.mark.parametrize("options", [{"set_shape": {"a": [3]}}, {"set_value": {"a": "[1, 2]"}}])
def test_a_key_stands_for_its_tensor_in_every_signature(tmp_path, options):
    def build():
        x = v1.placeholder(tf.float32, [None])
        return {"a": x}, {"y": -x}, {"b": x}, {"y": abs(x)}

    result = optimize(save_v1(tmp_path / "model", build), **options)
    assert len(result.report.verification.outputs) == 2


def test_a_tf2_signature_follows_shape_and_names(tmp_path):
    model = save_v2(tmp_path / "model", lambda x: x / tf.cast(tf.size(x), tf.float32))
    result = optimize(model, set_shape={"x": [2, 2]}, rename={"x": "y", "y": "x"})
    result.save(tmp_path / "out")
    signature = tf.saved_model.load(tmp_path / "out").signatures["serving_default"]
    assert signature(y=tf.ones([2, 2]))["x"].numpy().tolist() == [[0.25] * 2] * 2
    assert "Size" not in ops_of(result)


def test_a_frozen_graph_takes_new_names_for_its_signature_s_keys(tmp_path):
    model, out = save_v2(tmp_path / "model", tf.negative), tmp_path / "out.pb"
    flags = ["--rename", "x=input", "--rename", "y=output"]
    result = run("optimize", model, out, *flags)
    assert "Verified: 1 output" in result.stdout
    graph_def = v1.GraphDef.FromString(out.read_bytes())
    assert run_graph(graph_def, {"input:0": [[1, 2]]}, ["output:0"])[0].tolist() == [[-1, -2]]


def test_renaming_swaps_takes_inner_names_and_names_one_output():
    text = X + "m = Abs(x); y = Neg(m); s = Split(1, x, num_split=2)"
    result = optimize(text, outputs=["y", "s:1"], rename={"x": "y", "y": "m", "s:1": "right"})
    m, right = run_graph(result.graph_def, {"y:0": ROW}, ["m:0", "right:0"])
    assert (m.tolist(), right.tolist()) == ([[-1, -2, -3, -4]], [[3, -4]])


def test_devices_are_set_and_cleared():
    text = X + 's = Placeholder(string[1]); y = Abs(x, device="/cpu:1"); n = StringLength(s)'
    pinned, cleared = (nodes_of(optimize(text, set_device=name)) for name in ("/gpu:0", ""))
    assert (pinned["y"].device, pinned["n"].device) == ("/device:GPU:0", "")
    assert {node.device for node in cleared.values()} == {""}


def checked(x):
    with tf.control_dependencies([tf.Assert(tf.reduce_all(x >= 0), [x]), tf.print(x)]):
        return tf.negative(v1.Print(tf.debugging.check_numerics(x, "x"), [x]))


def in_a_loop(x):
    try:
        v1.disable_control_flow_v2()
        return v1.while_loop(lambda x: True, lambda x: -checked(x), [x], maximum_iterations=2)
    finally:
        v1.enable_control_flow_v2()


@pytest.mark.parametrize("body", [checked, in_a_loop, tf.function(checked, autograph=False)])
def test_checks_and_debugging_go_only_when_asked(body):
    graph_def = traced(lambda: tf.abs(body(v1.placeholder(tf.float32, [None, 4], "x")), name="y"))
    checks, debugging = {"Assert", "CheckNumerics"}, {"Print", "PrintV2"}
    for strip, left in (([], checks | debugging), (["debug"], checks), (["checks"], debugging)):
        result = optimize(graph_def, outputs=["y"], strip=strip)
        assert ops_of(result) & (checks | debugging) == left
    assert run_graph(result.graph_def, {"x:0": ROW}, ["y:0"])[0].tolist() == [[1, 2, 3, 4]]


@pytest.mark.slow
def test_real_models(real_models):
    def ops_after(name, **options):
        return ops_of(optimize(real_models / name / "model.pb", **options))

    assert "RandomUniform" not in ops_after("lstm-frozen", set_value={"keep_prob": "1.0"})
    assert "Shape" not in ops_after("face-mask", set_shape={"data_1": [1, 260, 260, 3]})
    front_end = {"DecodeWav", "AudioSpectrogram", "Mfcc"}
    assert not front_end & ops_after("kws-dscnn", inputs=["Mfcc"], cut=True)
