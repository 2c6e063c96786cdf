"""Small models of the kinds that a page must hold up on."""

import numpy as np
import tensorflow as tf

import tfgraft
from tests.host.commands import graph_def
from tests.host.model.builders import MODELS, module, save_module, weights
from tests.passes.recurrent.test_recurrent import OUTPUTS, lstm_cell, recurrent_graph


def dense(x, kernel, name):
    with tf.name_scope(name):
        return tf.nn.relu(tf.nn.bias_add(x @ kernel, weights(kernel.shape[1])))


def cnn(folder):
    return tfgraft.optimize(MODELS / "tiny_cnn")


def v1_loop(folder):
    model = recurrent_graph(lstm_cell(32), units=32, length=20, batch=1, v1=True)
    return tfgraft.optimize(model, outputs=OUTPUTS)


def nested_calls(folder):
    """Its loop is in a function marked as Keras 2 marks its recurrent layers."""
    marks = {"api_implements": "cell_1", "api_preferred_device": "CPU"}
    first, second = (tf.Variable(weights(160, 160, seed=n), name=f"kernel{n}") for n in (1, 2))

    @tf.function(autograph=False, experimental_attributes=marks)
    def recurrent(x):
        def step(count, x):
            return count + 1, tf.tanh(tf.matmul(x, second, name="inner"))

        return tf.while_loop(lambda count, _: count < 40, step, (0, x))[1]

    @tf.function(autograph=False)
    def network(x):
        return recurrent(dense(x, first, "layer"))

    root = module(first=first, second=second)
    return tfgraft.optimize(save_module(folder / "m", root, network, tf.TensorSpec([4, 160])))


def signatures(folder):
    """The one that is timed is the smaller. Both share a weight that is moved to the checkpoint."""
    root = module(kernel=tf.Variable(weights(200, 200), name="block/kernel"))
    root.network = tf.function(lambda x: dense(x, root.kernel, "block"), autograph=False)

    def serve(x):
        return {"y": tf.sin(root.network(x))}

    def another(x):
        return {"y": tf.cos(tf.sin(tf.tanh(dense(tf.exp(x), root.kernel, "block"))))}

    root.serve, root.another = (
        tf.function(each, input_signature=[tf.TensorSpec([8, 200])], autograph=False)
        for each in (serve, another)
    )
    tf.saved_model.save(root, folder / "m", {"serving_default": root.serve, "a": root.another})
    return tfgraft.optimize(folder / "m")


def padded(folder):
    """Its requests take the fast form of `skip-padding`."""
    text = """
        ids = Placeholder(int32[None, 128])
        x = GatherV2(random(float32[9, 256]), ids, 0)
        product = MatMul(Reshape(x, [-1, 256]), random(float32[256, 2500]))
        real = Cast(NotEqual(ExpandDims(ids, 2), 0), DstT=float32)
        y = Sum(Mul(Reshape(Tanh(product), [-1, 128, 2500]), real), 1)
    """
    ids = np.pad(np.full((1, 8), 3, np.int32), [(0, 0), (0, 120)])
    return tfgraft.optimize(graph_def(text), samples=[{"ids": ids}])


KINDS = {each.__name__: each for each in (cnn, v1_loop, nested_calls, signatures, padded)}
