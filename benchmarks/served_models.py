"""Seeded models of the kinds that servers run, and requests like the ones that they get.

Each is saved as NAME, and each request beside it as NAME.WORKLOAD.npz or .tfrecord.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

IDS = 5000
Requests = dict[str, dict[str, np.ndarray]]
Built = tuple[keras.Model, Requests]


def _sentences(rng: np.random.Generator, width: int, pads_start: bool) -> Requests:
    """The id 0 pads. Lengths are spread as those of English sentences are."""

    def request(lengths: np.ndarray) -> dict[str, np.ndarray]:
        is_real = np.arange(width) < lengths[:, None]
        tokens = rng.integers(1, IDS, is_real.shape, "int32") * is_real
        return {"tokens": np.ascontiguousarray(tokens[:, ::-1]) if pads_start else tokens}

    return {
        "fixed": request(np.array([26])),
        "ragged": request(rng.lognormal(3.1, 0.5, 32).astype(int)),
        "full": request(np.array([width])),
    }


def padded_lstm(rng: np.random.Generator) -> Built:
    tokens = keras.Input((200,), dtype="int32", name="tokens")
    vectors = layers.Embedding(IDS, 128, mask_zero=True)(tokens)
    classes = layers.Dense(5, activation="softmax")(layers.LSTM(128)(vectors))
    return keras.Model(tokens, classes), _sentences(rng, 200, pads_start=True)


def padded_encoder(rng: np.random.Generator) -> Built:
    length, width, heads = 128, 256, 4
    tokens = keras.Input((length,), dtype="int32", name="tokens")
    is_real = keras.ops.not_equal(tokens, 0)
    x = layers.Embedding(IDS, width)(tokens) + rng.normal(0, 0.05, (length, width)).astype("f")
    for _ in range(4):
        attention = layers.MultiHeadAttention(heads, width // heads)
        x = layers.LayerNormalization()(x + attention(x, x, attention_mask=is_real[:, None, :]))
        wide = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(wide))
    logits = layers.Dense(5)(layers.GlobalAveragePooling1D()(x, mask=is_real))
    return keras.Model(tokens, logits), _sentences(rng, length, pads_start=False)


def ranker(rng: np.random.Generator, tiles: bool = False) -> Built:
    """One user and 256 candidates. Either the request repeats the user, or the graph does."""
    widths = {"user_history": 50} | {f"user_{n:02}": 1 for n in range(16)}
    widths |= {f"item_{n:02}": 1 for n in range(8)}
    inputs = {key: keras.Input((n,), dtype="int32", name=key) for key, n in widths.items()}
    tile = layers.Lambda(lambda x: tf.tile(x[0], [tf.shape(x[1])[0], 1]), lambda shapes: shapes[0])
    history, *ids = (
        tile([x, inputs["item_00"]]) if tiles and key.startswith("user") else x
        for key, x in inputs.items()
    )
    seen = layers.Dense(64, activation="relu")(layers.Embedding(IDS, 64)(history))
    fields = [layers.Flatten()(layers.Embedding(IDS, 32)(each)) for each in ids]
    x = layers.Concatenate()([layers.GlobalAveragePooling1D()(seen), *fields])
    for units, activation in (512, "relu"), (256, "relu"), (64, "relu"), (1, "sigmoid"):
        x = layers.Dense(units, activation=activation)(x)
    distinct = {key: rng.integers(1, IDS, (256, n), "int32") for key, n in widths.items()}
    users = (key for key in widths if key.startswith("user"))
    one_user = distinct | {key: distinct[key][[0] * (1 if tiles else 256)] for key in users}
    requests = {"one_user": one_user} | ({} if tiles else {"distinct": distinct})
    return keras.Model(list(inputs.values()), x), requests


def unet(rng: np.random.Generator) -> Built:
    def level(x: keras.KerasTensor, width: int) -> keras.KerasTensor:
        convolution = partial(layers.Conv2D, width, 3, padding="same", activation="relu")
        x = convolution()(x)
        if width == 128:
            return x
        coarse = layers.UpSampling2D()(level(layers.MaxPooling2D()(x), 2 * width))
        return convolution()(layers.Concatenate()([coarse, x]))

    image = keras.Input((128, 128, 3), name="image")
    model = keras.Model(image, layers.Conv2D(2, 1, activation="softmax")(level(image, 16)))
    return model, {"one": {"image": rng.random((1, 128, 128, 3), "float32")}}


_HASHED = ("tags", *(f"hashed_{n}" for n in range(12)))
_LISTED = tuple(f"listed_{n}" for n in range(8))
_NUMBERS = tuple(f"number_{n}" for n in range(13))
_WORDS = tuple(f"word{n}" for n in range(50))


def _score(examples: tf.Tensor) -> tf.Tensor:
    """Wide and deep, as an Estimator builds it."""
    v1, fc = tf.compat.v1, tf.feature_column
    hashed = [fc.categorical_column_with_hash_bucket(key, IDS) for key in _HASHED]
    listed = [
        fc.categorical_column_with_vocabulary_list(key, _WORDS, num_oov_buckets=1)
        for key in _LISTED
    ]
    numbers = [fc.numeric_column(key, default_value=0.0) for key in _NUMBERS]
    deep = numbers + [fc.embedding_column(each, 16) for each in hashed]
    deep += [fc.indicator_column(each) for each in listed]
    wide = listed + [fc.bucketized_column(each, [-1.0, -0.3, 0.3, 1.0]) for each in numbers[:4]]
    wide.append(fc.crossed_column(_HASHED[1:3], IDS))
    features = v1.parse_example(examples, fc.make_parse_example_spec(deep + wide))
    x = v1.feature_column.input_layer(features, deep)
    for units, activation in (128, tf.nn.relu), (64, tf.nn.relu), (1, tf.identity):
        kernel = v1.get_variable(f"kernel_{units}", [x.shape[1], units])
        x = activation(tf.nn.bias_add(x @ kernel, v1.get_variable(f"bias_{units}", [units])))
    return tf.sigmoid(x + v1.feature_column.linear_model(features, wide))


def _example(rng: np.random.Generator) -> bytes:
    """It has up to five tags. Three in a hundred of the other words are missing."""
    example = tf.train.Example()
    for key in _HASHED + _LISTED:
        count = rng.integers(6) if key == "tags" else rng.binomial(1, 0.97)
        example.features.feature[key].bytes_list.value.extend(
            map(str.encode, rng.choice(_WORDS, count))
        )
    for key in _NUMBERS:
        example.features.feature[key].float_list.value.append(rng.normal())
    return example.SerializeToString()


def _save_feature_columns(rng: np.random.Generator, path: Path) -> None:
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        examples = v1.placeholder(tf.string, [None], name="examples")
        outputs = {"score": _score(examples)}
        for variable in v1.global_variables():
            variable.load(rng.normal(0, 0.1, variable.shape), session)
        tables = v1.tables_initializer()
        v1.saved_model.simple_save(session, str(path), {"examples": examples}, outputs, tables)
    for workload, rows in {"one": 1, "batch": 200}.items():
        with tf.io.TFRecordWriter(f"{path}.{workload}.tfrecord") as records:
            for _ in range(rows):
                records.write(_example(rng))


def _save_keras(
    make: Callable[[np.random.Generator], Built], rng: np.random.Generator, path: Path
) -> None:
    keras.utils.set_random_seed(0)
    model, requests = make(rng)
    model.export(str(path), verbose=False)
    for workload, arrays in requests.items():
        np.savez(f"{path}.{workload}.npz", **arrays)


_SAVERS = {
    "padded_lstm": partial(_save_keras, padded_lstm),
    "padded_encoder": partial(_save_keras, padded_encoder),
    "ranker": partial(_save_keras, ranker),
    "tiled_ranker": partial(_save_keras, partial(ranker, tiles=True)),
    "unet": partial(_save_keras, unet),
    "feature_columns": _save_feature_columns,
}


def build(name: str, path: Path) -> None:
    _SAVERS[name](np.random.default_rng(0), path)
