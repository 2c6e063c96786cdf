import json
import shlex
import shutil
import subprocess

import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import MARKUP, graph_def, real_model_paths, run, write_graph
from tests.host.model.builders import MODELS, module, save_module, save_v1, v1, v1_graph, weights
from tfgraft.model.limits import MAX_FUNCTION_NESTING

DENSE = """
    x = Placeholder(float32[None, 3])
    w = random(float32[3, 4])
    y = Relu(MatMul(x, w))
"""


def summary(model):
    [graph] = tfgraft.inspect(model).graphs
    return graph


def described(tensors):
    return {tensor.name: (tensor.dtype, tensor.shape) for tensor in tensors}


def pasted(command):
    """The words that a shell makes of it."""
    script = f"tfgraft() {{ printf '%s\\0' \"$@\"; }}; {command}"
    printed = subprocess.run(["sh", "-c", script], capture_output=True, check=True, text=True)
    return printed.stdout.split("\0")[:-1]


def test_flops_are_counted_at_the_given_sizes(tmp_path):
    model = write_graph(tmp_path / "dense.pb", DENSE)
    assert "140 FLOPs a call, for x [5, 3]" in run("inspect", model, "--set-shape", "x=5,-1").stdout
    [one] = tfgraft.inspect(MODELS / "tiny_cnn").graphs
    [four] = tfgraft.inspect(MODELS / "tiny_cnn", samples={"image": tf.ones([4, 16, 16, 3])}).graphs
    assert four.flops.count == pytest.approx(4 * one.flops.count, rel=0.01)
    assert four.flops.at_shapes == {"image": (4, 16, 16, 3)}


def test_given_sizes_are_followed_through_shape_arithmetic():
    model = graph_def("""
        x = Placeholder(float32[None, None, 3])
        rows = Prod(GatherV2(Shape(x), [0, 1], 0), 0)
        y = MatMul(Reshape(x, Pack(rows, 3)), random(float32[3, 4]))
    """)
    [graph] = tfgraft.inspect(model, set_shape={"x": [2, 5, 3]}).graphs
    assert (graph.flops.count, graph.flops.unsized_nodes) == (2 * 10 * 3 * 4, 0)


def test_a_frozen_graph():
    found = tfgraft.inspect(graph_def(DENSE))
    [graph] = found.graphs
    assert (found.format, found.nodes, found.command) == ("GraphDef", 4, None)
    assert found.ops == {"Const": 1, "MatMul": 1, "Placeholder": 1, "Relu": 1}
    assert described(graph.inputs) == {"x": ("float32", (None, 3))}
    assert described(graph.outputs) == {"y": ("float32", (None, 4))}
    assert (graph.parameters, graph.flops.count) == (12, 2 * 12 + 4)
    assert [(each.name, each.bytes) for each in graph.largest_constants] == [("w", 48)]


def test_a_keras_export_costs_what_its_frozen_twin_does():
    saved, frozen = summary(MODELS / "tiny_cnn"), summary(MODELS / "tiny_cnn.pb")
    assert saved.tags == ["serve"]
    assert [signature.name for signature in saved.signatures] == ["serve", "serving_default"]
    assert described(saved.outputs) == {"scores": ("float32", (None, 10))}
    products = 2 * (16 * 16 * 8 * 27 + 8 * 8 * 8 * 9 + 8 * 8 * 16 * 8 + 16 * 10)
    assert products < saved.flops.count == frozen.flops.count < 1.1 * products
    assert saved.parameters == frozen.parameters == 216 + 72 + 144 + 170 + 4 * (8 + 8 + 16)
    assert (saved.variables[0].name, saved.variables[0].shape) == ("conv2d/kernel", (3, 3, 3, 8))


def test_shapes_are_followed_through_calls_that_declare_none():
    graph = summary(
        graph_def("""
            def widen(a: float32):
                return Tile(a, [1, 2])
            x = Placeholder(float32[None, 3])
            once = PartitionedCall([x], f=widen)
            y = Neg(PartitionedCall([Neg(once)], f=widen))
        """)
    )
    assert described(graph.outputs) == {"y": ("float32", (None, 12))}
    assert graph.flops.count == 6 + 12


def nested_calls(depth):
    functions = ["def f0(a: float32):\n    return Neg(a)"]
    functions += [
        f"def f{level}(a: float32):\n    return Neg(PartitionedCall([a], f=f{level - 1}))"
        for level in range(1, depth)
    ]
    call = f"x = Placeholder(float32[3]); y = PartitionedCall([x], f=f{depth - 1})"
    return graph_def("\n".join([*functions, call]))


def test_the_deepest_nesting_that_is_accepted():
    graph = summary(nested_calls(MAX_FUNCTION_NESTING))
    assert (graph.outputs[0].shape, graph.flops.count) == ((3,), 3 * MAX_FUNCTION_NESTING)


def test_a_recursive_function_is_counted_once():
    model = nested_calls(2)
    [call] = [n for f in model.library.function for n in f.node_def if n.op == "PartitionedCall"]
    call.attr["f"].func.name = "f1"
    graph = summary(model)
    assert (graph.outputs[0].shape, graph.flops.unsized_nodes) == (None, 1)


def test_a_size_that_a_loop_changes_is_unknown():
    graph = summary(
        graph_def("""
            def more(a: float32):
                return Less(Size(a), 100)
            def grow(a: float32):
                return Tile(a, [1, 2])
            x = Placeholder(float32[5, 3])
            y = While([x], cond=more, body=grow)
        """)
    )
    assert described(graph.outputs) == {"y": ("float32", (5, None))}
    assert graph.flops.has_loops


def test_variables_keep_their_shapes_inside_functions(tmp_path):
    root = module(table=tf.Variable(weights(7, 5)), kernel=tf.Variable(weights(5, 2)))
    ids = tf.TensorSpec([None], tf.int32, name="ids")
    path = save_module(tmp_path / "m", root, lambda x: tf.gather(root.table, x) @ root.kernel, ids)
    graph = summary(path)
    assert (graph.parameters, graph.flops.count, graph.flops.unsized_nodes) == (45, 20, 0)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ('y = Conv2D(x, float32[3,3,4,5](1), strides=[1,2,2,1], padding="SAME")', 2 * 80 * 36),
        (
            'y = DepthwiseConv2dNative(x, float32[3,3,4,2](1), strides=[1,1,1,1], padding="SAME")',
            2 * 512 * 9,
        ),
        (
            "y = Conv2DBackpropInput([1,16,16,5], float32[2,2,5,4](1), x, strides=[1,2,2,1], "
            'padding="SAME")',
            2 * 256 * 20,
        ),
        ("y = BatchMatMulV2(x, float32[6, 4](1), adj_y=True)", 2 * 64 * 6 * 4),
        ('y = Einsum([x, float32[4, 6](1)], equation="...c,cd->...d")', 2 * 64 * 6 * 4),
        ('y = MaxPool(x, ksize=[1,2,2,1], strides=[1,2,2,1], padding="VALID")', 64 * 4),
        ("y = Mean(x, [1, 2])", 256),
        ("y = Neg(Reshape(x, [-1, 4]))", 256),
        ("y = Neg(Shape(x))", 0),
    ],
)
def test_flops_by_op(text, count):
    graph = summary(graph_def(f"x = Placeholder(float32[None, 8, 8, 4]); {text}"))
    assert (graph.flops.count, graph.flops.unsized_nodes) == (count, 0)


def test_the_dearer_branch_is_counted():
    text = """
        def cheap(a: float32):
            return Neg(a)
        def dear(a: float32):
            return Neg(Exp(a))
        x = Placeholder(float32[10]); p = Placeholder(bool[()])
        y = If(p, [x], then_branch=cheap, else_branch=dear)
    """
    assert summary(graph_def(text)).flops.count == 20


def test_unknown_sizes_are_said_to_be_unknown(tmp_path):
    path = write_graph(tmp_path / "m.pb", "x = Placeholder(float32[None, None]); y = Exp(x)")
    assert "FLOPs unknown" in run("inspect", path).stdout


def test_a_training_graph_shows_its_prediction_and_loss(tmp_path):
    with v1_graph() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        guess = tf.nn.softmax(x @ tf.Variable(weights(3, 2), name="w"), name="guess")
        loss = tf.reduce_sum(guess * v1.placeholder(tf.float32, [None, 2], name="y"), name="loss")
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
    graph = summary(tmp_path / "model.meta")
    assert [each.name for each in graph.inputs] == ["x", "y"]
    assert [each.name for each in graph.outputs] == ["guess", "loss"]
    assert (graph.parameters, len(graph.variables)) == (6, 2)


def test_tables_devices_and_assets(tmp_path):
    (vocabulary := tmp_path / "words.txt").write_text("a\nb\n")
    with v1_graph() as session:
        asset = tf.constant(str(vocabulary))
        words = tf.lookup.TextFileInitializer(asset, tf.string, -2, tf.int64, -1)
        x = v1.placeholder(tf.string, [None])
        y = tf.lookup.StaticHashTable(words, -1).lookup(x)
        with tf.device("/cpu:0"):
            y = tf.identity(y)
        path = save_v1(session, tmp_path / "m", {"x": x}, {"y": y}, assets_collection=[asset])
    graph = summary(path)
    assert [(table.key_dtype, table.value_dtype) for table in graph.tables] == [("string", "int64")]
    assert (graph.assets, graph.devices) == (["words.txt"], {"/device:CPU:0": 1})


def test_an_unregistered_op_is_listed():
    model = graph_def(DENSE)
    model.node.add(name="z", op="AcmeOp", input=["y"])
    model.node.add(name="out", op="AcmeOp", input=["z"])
    graph = summary(model)
    assert graph.unregistered_ops == {"AcmeOp": 2}
    assert described(graph.outputs) == {"out": (None, None)}


def test_json_is_what_python_gives():
    printed = json.loads(run("inspect", MODELS / "tiny_cnn", "--json").stdout)
    assert printed == json.loads(json.dumps(tfgraft.inspect(MODELS / "tiny_cnn").as_dict()))
    assert printed["graphs"][0]["inputs"][0]["shape"] == [None, 16, 16, 3]


def test_the_saver_s_strings_are_not_among_the_largest_constants():
    assert "string" not in {each.dtype for each in summary(MODELS / "tiny_cnn").largest_constants}


def test_a_name_that_fits_the_terminal_is_not_folded(tmp_path):
    path = write_graph(tmp_path / "m.pb", DENSE, y="StatefulPartitionedCall_1")
    assert (
        "output  StatefulPartitionedCall_1  float32[?, 4]"
        in run("inspect", path, columns=80).stdout
    )


def test_names_stay_text(tmp_path):
    printed = run("inspect", write_graph(tmp_path / "m.pb", DENSE, y=MARKUP)).stdout
    assert "[bold red]</script>" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize("name", ["it's a $(model) *.pb", "-dash.pb", "~tilde.pb", "graph.bin"])
def test_the_command_works_when_pasted(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_graph(tmp_path / name, DENSE)
    for attempt in range(2):  # The second must not collide with what the first wrote.
        command = run("inspect", "--", tmp_path / name if name[0] == "~" else name).stdout
        words = pasted(command.splitlines()[-1])
        assert words[-4:] == ["--inputs", "x", "--outputs", "y"]
        assert run(*words, "--no-verify").exit_code == 0
        assert len(list(tmp_path.iterdir())) == 2 + attempt


def test_the_command_does_not_write_into_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(MODELS / "tiny_cnn", tmp_path / "model"))
    assert run(*pasted(tfgraft.inspect(".").command), "--no-verify").exit_code == 0
    assert (tmp_path / "model_optimized" / "saved_model.pb").exists()


def test_the_command_names_a_version_after_its_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(MODELS / "tiny_cnn", "digits/1")
    assert tfgraft.inspect("digits/1").command.endswith(" digits_1_optimized")


def test_the_command_keeps_an_initializer(tmp_path):
    text = """
        v = VarHandleOp(float32[()], shared_name="v"); init = AssignVariableOp(v, 2.0)
        x = Placeholder(float32[3]); y = Mul(x, ReadVariableOp(v, dtype=float32))
    """
    assert "--outputs" not in tfgraft.inspect(write_graph(tmp_path / "m.pb", text)).command


def test_a_malformed_graph_is_refused(tmp_path):
    model = graph_def(DENSE)
    model.node[-1].input.append("x")
    (path := tmp_path / "m.pb").write_bytes(model.SerializeToString())
    result = run("inspect", path)
    assert result.exit_code == 1
    assert 'the Relu node "y" takes 1 inputs, but has 2' in result.stderr


@pytest.mark.slow
def test_every_real_model(real_models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, path in real_model_paths(real_models).items():
        printed = run("inspect", path)
        assert printed.exit_code == 0, name
        command = shlex.split(printed.stdout.splitlines()[-1])
        assert run(*command[1:], "--no-verify", "--passes", "pruning").exit_code == 0, name
        if "--outputs" in command:
            wanted = json.loads((path.parent / "case.json").read_text())["outputs"]
            assert {f"{each}:0" for each in command[-1].split(",")} == set(wanted), name
