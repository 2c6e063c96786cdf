"""The histories of nodes that went together: a fused loop, and constants that were merged."""

import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import graph_def
from tests.host.model.builders import MODELS
from tests.passes.recurrent.test_recurrent import OUTPUTS, gru_cell, lstm_cell, recurrent_graph


def fused(cell=None, **sizes):
    model = recurrent_graph(cell or lstm_cell(), **sizes)
    return tfgraft.optimize(model, outputs=OUTPUTS, verify=False)


def stories(result, is_wanted):
    [explainer] = result.explainers
    nodes = [node for graph in explainer.before.library.graphs for node in graph if is_wanted(node)]
    assert nodes
    return list(map(explainer.explain, nodes))


def is_of_the_cell(node):
    is_kernel = node.tensor is not None and len(node.tensor.shape) == 2
    return is_kernel or node.op in ("MatMul", "Tanh", "StatelessWhile", "LoopCond")


@pytest.mark.parametrize("v1", [True, False])
def test_a_cell_and_its_kernels_lead_to_the_fused_op(v1):
    for found in stories(fused(v1=v1, length=5, batch=2), is_of_the_cell):
        assert [each.op for each in found.now] == ["BlockLSTM"], found
        assert found.summary.startswith("It was fused by lstm into")
        assert (found.steps[-1].by, found.steps[-1].text[:19]) == ("lstm", "added the BlockLSTM")


@pytest.mark.parametrize("v1", [True, False])
def test_a_loop_that_stays_beside_the_fused_op_is_told_of(v1):
    for found in stories(fused(lstm_cell(32), units=32, v1=v1), is_of_the_cell):
        assert [each.op for each in found.now] == ["BlockLSTM", "StatelessWhile", "StatelessIf"]
        assert "one of the two. As for the loop, it runs only for batches" in found.summary
        assert "to choose between those" in found.steps[-1].text


def test_a_loop_that_is_left_is_not_called_fused():
    result = fused(gru_cell(), length=9, batch=1)
    [gate] = stories(result, lambda node: node.op == "Tanh")
    assert gate.outcome == "kept"
    hoisted, recurrent = stories(result, lambda node: node.op == "MatMul")
    assert any(step.text == "added the MatMul to do this work" for step in hoisted.steps)
    assert recurrent.outcome == "kept"


def test_a_merged_constant_says_that_it_was_shared():
    text = "x = Placeholder(float32[2]); a = Const([2.0, 3.0]); b = Const([2.0, 3.0]); "
    result = tfgraft.optimize(graph_def(text + "y = Pow(Atan2(x, a), b)"), verify=False)
    [found] = result.explain("b")
    assert found.summary == 'It was shared. Its consumers read an equal constant, "a" (Const).'
    assert [step.text for step in found.steps] == ['replaced it by "a"']


@pytest.mark.parametrize("model", ["tiny_cnn", "tiny_cnn.pb"])
def test_a_constant_that_was_merged_and_folded_stays_with_its_own_layer(model):
    result = tfgraft.optimize(MODELS / model, verify=False)
    epsilons = stories(result, lambda node: node.name.endswith("batchnorm/add/y"))
    layers = [[place.node.split("/")[1] for place in each.now] for each in epsilons]
    assert layers == [["conv2d"], ["depthwise_conv2d"], ["conv2d_1"]]


def test_work_that_is_moved_out_of_a_loop_is_followed():
    text = """
        def test(n: int32, total: float32, w: float32):
            return Less(n, 3)
        def step(n: int32, total: float32, w: float32):
            steady = Sin(w)
            return AddV2(n, 1), Mul(total, steady), w
        x = Placeholder(float32[2]); v = Placeholder(float32[2])
        _, y, _ = StatelessWhile([0, x, v], cond=test, body=step)
        out = Tanh(y)
    """
    [found] = tfgraft.optimize(graph_def(text), verify=False).explain("steady")
    assert [(each.function, each.op) for each in found.now] == [(None, "Sin")]


def test_a_large_constant_is_followed_to_the_checkpoint(tmp_path):
    module = tf.Module()
    module.kernel = tf.Variable(tf.random.stateless_normal([200, 200], [0, 0]), name="kernel")
    module.run = tf.function(lambda x: tf.maximum(x, module.kernel))
    signature = module.run.get_concrete_function(tf.TensorSpec([200]))
    tf.saved_model.save(module, tmp_path, signature)
    [found] = tfgraft.optimize(tmp_path, verify=False).explain("kernel")
    assert {each.op for each in found.now} == {"ReadVariableOp"}
    assert found.steps[-1].text == "moved the constant to the checkpoint"


def test_a_fused_batch_norm_leads_to_the_convolution_and_to_the_bias():
    text = """
        x = Placeholder(float32[1, 4, 4, 2])
        own = Const([0.5, 0.25]); scale = Const([2.0, 3.0]); offset = Const([4.0, 5.0])
        mean = Const([6.0, 7.0]); variance = Const([8.0, 9.0])
        conv = Conv2D(x, random(float32[1, 1, 2, 2]), strides=[1, 1, 1, 1], padding="SAME")
        biased = BiasAdd(conv, own)
        norm = FusedBatchNormV3(biased, scale, offset, mean, variance, is_training=False)
        y = Tanh(norm[0])
    """
    result = tfgraft.optimize(graph_def(text), verify=False)
    expected = dict.fromkeys(["scale", "variance"], ("Conv2D",)) | {"norm": ("Conv2D", "BiasAdd")}
    expected |= dict.fromkeys(["offset", "mean", "own", "biased"], ("BiasAdd",))
    now = {name: tuple(each.op for each in result.explain(name)[0].now) for name in expected}
    assert now == expected
    assert result.explain("norm")[0].summary.startswith("Its scale was folded into")


def test_a_written_out_batch_norm_does_too():
    result = tfgraft.optimize(MODELS / "tiny_cnn", verify=False)
    homes = {"gamma": "Conv2D", "moving_variance": "Conv2D", "beta": "BiasAdd"}
    for name, op in (homes | {"moving_mean": "BiasAdd"}).items():
        [found] = result.explain(f"batch_normalization/{name}")
        assert [each.op for each in found.now] == [op]
