"""Exports and runs models with an old TensorFlow, so it keeps to Python 3.7.

old_tensorflow.py export FOLDER    writes FOLDER/NETWORK.FORMAT for each of both
old_tensorflow.py run FOLDER       writes each model's answers, or its error, beside it
"""

import sys
import traceback
from pathlib import Path

import numpy as np
import tensorflow as tf

v1, layers = tf.compat.v1, tf.keras.layers


def dense():
    return [
        layers.Dense(256, input_shape=[96], use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Dropout(0.5),
        layers.Dense(128),
        layers.BatchNormalization(),
        layers.Dense(5, activation="softmax"),
    ]


def convolutional():
    return [
        layers.ZeroPadding2D(1, input_shape=[16, 16, 3]),
        layers.Conv2D(48, 3, strides=2),
        layers.BatchNormalization(),
        layers.ReLU(6.0),
        layers.ZeroPadding2D(((0, 1), (0, 1))),
        layers.DepthwiseConv2D(3, strides=2, use_bias=False),
        layers.BatchNormalization(),
        layers.Conv2D(64, 3, padding="same", dilation_rate=2),
        layers.BatchNormalization(),
        layers.Flatten(),
        layers.Dense(5),
    ]


def lstm():
    return [
        layers.Embedding(400, 48, input_length=12),
        layers.LSTM(72, return_sequences=True, recurrent_activation="sigmoid"),
        layers.LSTM(9, recurrent_activation="sigmoid"),
        layers.Dense(5),
    ]


def gru():
    return [layers.GRU(80, input_shape=[12, 24], reset_after=True), layers.Dense(5)]


def constant():
    def project(x):
        return tf.matmul(x, np.random.RandomState(2).randn(96, 256).astype(np.float32)) * 0.5

    return [layers.Lambda(project, input_shape=[96]), layers.Dropout(0.5)]


def features():
    def look_up(x):
        rng, words = np.random.RandomState(2), tf.strings.as_string(x)
        found = [tf.one_hot(tf.strings.to_hash_bucket_fast(words[:, 0], 64), 64)]
        for start in range(0, 24, 2):
            places = tf.where(x[:, start : start + 2] > 0)
            ids = tf.strings.to_hash_bucket_fast(tf.gather_nd(words, places), 50)
            sparse = tf.SparseTensor(
                places, ids, tf.shape(x[:, start : start + 2], out_type=tf.int64)
            )
            table = tf.constant(rng.randn(50, 4), tf.float32)
            found.append(tf.reshape(tf.nn.safe_embedding_lookup_sparse([table], sparse), [-1, 4]))
        return tf.concat(found, 1)

    return [layers.Lambda(look_up, input_shape=[24]), layers.Dense(5)]


NETWORKS = {
    "constant": (constant, lambda rng: rng.randn(3, 96)),
    "dense": (dense, lambda rng: rng.randn(3, 96)),
    "convolutional": (convolutional, lambda rng: rng.randn(3, 16, 16, 3)),
    "lstm": (lstm, lambda rng: rng.randint(400, size=(3, 12))),
    "features": (features, lambda rng: rng.randn(3, 24)),
    "gru": (gru, lambda rng: rng.randn(3, 12, 24)),
}


def example(network):
    return NETWORKS[network][1](np.random.RandomState(0)).astype(np.float32)


def build(network):
    rng = np.random.RandomState(1)
    model = tf.keras.Sequential(NETWORKS[network][0]())
    model.set_weights(
        [
            rng.uniform(0.5, 1.5, w.shape) if w.ndim == 1 else rng.normal(0, 0.1, w.shape)
            for w in model.get_weights()
        ]
    )
    return model


def export_graphs(network, folder):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        v1.keras.backend.set_session(session)
        model = build(network)
        x = v1.placeholder(tf.float32, model.input_shape, name="x")
        y = tf.identity(model(x, training=False), name="y")
        v1.saved_model.simple_save(session, f"{folder}/{network}.v1", {"x": x}, {"y": y})
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    (folder / f"{network}.pb").write_bytes(frozen.SerializeToString())


def export_objects(network, folder):
    root = tf.Module()
    root.model = model = build(network)
    signature = [tf.TensorSpec(model.input_shape, name="x")]
    root.serve = tf.function(lambda x: {"y": model(x, training=False)}, input_signature=signature)
    tf.saved_model.save(root, f"{folder}/{network}.v2", signatures=root.serve)


def answers(path):
    """From each of the loaders that take the format."""
    x = example(path.name.split(".")[0])
    with tf.Graph().as_default(), v1.Session() as session:
        if path.suffix == ".pb":
            tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
            return [session.run("y:0", {"x:0": x})]
        meta_graph = v1.saved_model.load(session, ["serve"], str(path))
        signature = meta_graph.signature_def["serving_default"]
        found = [session.run(signature.outputs["y"].name, {signature.inputs["x"].name: x})]
    loaded = tf.compat.v2.saved_model.load(str(path))
    functions = [loaded.signatures["serving_default"]]
    functions += [loaded.serve] if path.suffix == ".v2" else []
    return found + [function(x=tf.constant(x))["y"].numpy() for function in functions]


def export(folder):
    v1.enable_v2_behavior()
    for network in NETWORKS:
        export_objects(network, folder)
    v1.disable_v2_behavior()
    for network in NETWORKS:
        export_graphs(network, folder)


def run(folder):
    v1.enable_v2_behavior()
    for path in [path for path in folder.iterdir() if path.suffix in (".pb", ".v1", ".v2")]:
        try:
            np.save(f"{path}.npy", answers(path))
        except Exception:
            Path(f"{path}.error").write_text(traceback.format_exc())


if __name__ == "__main__":
    {"export": export, "run": run}[sys.argv[1]](Path(sys.argv[2]))
