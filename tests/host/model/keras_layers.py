"""One small model for each stock layer class of Keras 2 and of Keras 3."""

import re
from functools import partial

import numpy as np
import tensorflow as tf

from tests.host.model.builders import MODELS

WORDS = np.array([["a b", "c"], ["b", "zebra"], ["c a b", ""]], object)
IDS = np.array([[3, 4, 5, 0], [7, 0, 0, 0], [1, 2, 6, 8]], "int32")


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(3, *shape)).astype("float32")


VECTOR, SEQUENCE = floats(4), floats(5, 4)
IMAGE = np.random.default_rng(0).uniform(0, 255, (3, 8, 8, 3)).astype("float32")
PAIR = [SEQUENCE, floats(5, 4, seed=1)]
PADDED = SEQUENCE * (np.arange(5) < 3)[:, None].astype("float32")


def grid(name, *leading):
    """An input with as many axes as the 1D, 2D or 3D in the name."""
    return floats(*leading, *[4] * int(re.search(r"(\d)D", name)[1]), 2)


def layer_classes(keras):
    """By their own names, without aliases."""
    modules = [keras.layers, *filter(None, [getattr(keras.layers, "experimental", None)])]
    members = [each for module in modules for each in vars(module).values()]
    classes = [each for each in members if isinstance(each, type)]
    return {each.__name__: each for each in classes if issubclass(each, keras.layers.Layer)}


def _spread(layer, inputs):
    return layer(*inputs)


def _recipe(name, cls, keras):
    """A function from symbolic inputs to outputs, and values for them. None for a new class."""
    layers = keras.layers
    recipes = {
        r"Activation": lambda: (cls("hard_sigmoid"), VECTOR),
        r"ActivityRegularization|ELU|Flatten|Identity|(Leaky|P|Thresholded)?ReLU|Softmax"
        r"|((Sync)?Batch|Layer|RMS|Unit)Normalization": lambda: (cls(), SEQUENCE),
        r"InputLayer": lambda: (layers.Dense(2), VECTOR),
        r"Adaptive\w+Pooling\dD": lambda: (cls(2), grid(name)),
        r"(Average|Max)Pooling\dD|UpSampling\dD": lambda: (cls(2), grid(name)),
        r"Global\w+Pooling\dD": lambda: (cls(), grid(name)),
        r"(Cropping|ZeroPadding)\dD": lambda: (cls(1), grid(name)),
        r"(Separable)?Conv\dD(Transpose)?|LocallyConnected\dD": lambda: (cls(3, 2), grid(name)),
        r"DepthwiseConv\dD": lambda: (cls(2), grid(name)),
        r"ConvLSTM\dD": lambda: (cls(2, 2), grid(name, 2)),
        r"SpatialDropout\dD": lambda: (cls(0.5), grid(name)),
        r"(Alpha|Gaussian)?Dropout|GaussianNoise": lambda: (cls(0.5), VECTOR),
        r"Add|Average|Concatenate|Maximum|Minimum|Multiply|Subtract": lambda: (cls(), PAIR),
        r"(Additive)?Attention": lambda: (cls(), PAIR),
        r"Dot": lambda: (cls(2), PAIR),
        r"MultiHeadAttention": lambda: (lambda x: _spread(cls(2, 3), x), PAIR),
        r"GroupedQueryAttention": lambda: (lambda x: _spread(cls(3, 4, 2), x), PAIR),
        r"(Ternary)?Dense|RandomFourierFeatures|RepeatVector": lambda: (cls(3), VECTOR),
        r"EinsumDense": lambda: (cls("abc,cd->abd", (5, 3), bias_axes="d"), SEQUENCE),
        r"(Reversible)?Embedding": lambda: (
            lambda x: layers.GlobalAveragePooling1D()(cls(9, 3, mask_zero=True)(x)),
            IDS,
        ),
        r"Masking": lambda: (lambda x: layers.GlobalAveragePooling1D()(cls()(x)), PADDED),
        r"GRU|LSTM|SimpleRNN": lambda: (cls(3), SEQUENCE),
        r"(GRU|LSTM|SimpleRNN)Cell": lambda: (layers.RNN(cls(3)), SEQUENCE),
        r"RNN": lambda: (cls(layers.GRUCell(3), return_state=True), SEQUENCE),
        r"StackedRNNCells": lambda: (
            layers.RNN(cls([layers.SimpleRNNCell(2), layers.SimpleRNNCell(3)])),
            SEQUENCE,
        ),
        r"Bidirectional": lambda: (cls(layers.SimpleRNN(3)), SEQUENCE),
        r"TimeDistributed|SpectralNormalization": lambda: (cls(layers.Dense(3)), SEQUENCE),
        r"GroupNormalization": lambda: (cls(2), SEQUENCE),
        r"Normalization": lambda: (_adapted(cls(), 2 * VECTOR + 1), VECTOR),
        r"Lambda": lambda: (cls(keras.ops.sin if hasattr(keras, "ops") else lambda x: -x), VECTOR),
        r"Permute": lambda: (cls((2, 1)), SEQUENCE),
        r"Reshape": lambda: (cls((2, -1)), SEQUENCE),
        r"Rescaling": lambda: (cls(1 / 255, -0.5), IMAGE),
        r"(Center|Random)Crop|Resizing": lambda: (cls(4, 6), IMAGE),
        r"Pipeline": lambda: (cls([layers.RandomFlip(), layers.Rescaling(2.0)]), IMAGE),
        # By itself it returns its symbolic input, which Keras takes for a cycle.
        r"Equalization": lambda: (layers.TimeDistributed(cls()), IMAGE[:, None]),
        r"AugMix|AutoContrast|ContrastLimitedAdaptiveHistogramEqualization|CutMix"
        r"|MixUp|Mosaic|RandAugment|Solarization|Random(ElasticTransform|Erasing|Flip"
        r"|GaussianBlur|Grayscale|Invert|Perspective)": lambda: (cls(), IMAGE),
        r"Random(Brightness|ColorDegeneration|Contrast|Height|Hue|Rotation|Saturation|Sharpness"
        r"|Shear|Width|Zoom)": lambda: (cls(0.5), IMAGE),
        r"RandomColorJitter": lambda: (cls(brightness_factor=0.5, hue_factor=0.5), IMAGE),
        r"RandomPosterization": lambda: (cls(3), IMAGE),
        r"RandomTranslation": lambda: (cls(0.5, 0.5), IMAGE),
        r"MaxNumBoundingBoxes": lambda: (cls(4), IMAGE),
        r"MelSpectrogram": lambda: (cls(16, 8, num_mel_bins=4), floats(64)),
        r"STFTSpectrogram": lambda: (cls("psd", 16, 8, window=None), floats(64, 1)),
        r"CategoryEncoding": lambda: (cls(9, "count"), IDS),
        r"Discretization": lambda: (cls([-0.5, 0.0, 0.5]), VECTOR),
        r"HashedCrossing": lambda: (lambda x: cls(7)(tuple(x)), [IDS[:, :1], IDS[:, 1:2]]),
        r"DenseFeatures": lambda: (lambda x: cls([_buckets()])({"x": x}), VECTOR),
        r"DynamicLookup": lambda: (partial(cls(2, tf.constant([7, 3])), learn_vocab=False), IDS),
        r"DynamicEmbedding": lambda: (
            partial(cls(2, 3, tf.constant([7, 3])), learn_vocab=False),
            IDS,
        ),
        r"TFSMLayer": lambda: (cls(str(MODELS / "tiny_cnn")), floats(16, 16, 3)),
        r"Hashing": lambda: (cls(7), WORDS),
        r"IntegerLookup": lambda: (cls(vocabulary=[7, 3, 4]), IDS.astype("int64")),
        r"StringLookup": lambda: (cls(vocabulary=["c", "b"]), WORDS),
        r"TextVectorization": lambda: (
            cls(vocabulary=["c", "b", "a"], output_sequence_length=3),
            WORDS[:, :1],
        ),
    }
    return next((make() for key, make in recipes.items() if re.fullmatch(key, name)), None)


def _buckets():
    columns = tf.feature_column
    return columns.bucketized_column(columns.numeric_column("x", (4,)), [-0.5, 0.5])


def _adapted(layer, values):
    layer.adapt(values)
    return layer


def small_model(name, keras):
    """The model, with weights that are not their initial ones, and its inputs by their names."""
    keras.utils.set_random_seed(0)
    recipe = _recipe(name, layer_classes(keras)[name], keras)
    assert recipe, f"{name} has no case here."
    build, values = recipe
    arrays = values if isinstance(values, list) else [values]
    feeds = {f"x{index}": array for index, array in enumerate(arrays)}
    inputs = [
        keras.Input(each.shape[1:], dtype=each.dtype.name.replace("object", "string"), name=key)
        for key, each in feeds.items()
    ]
    inputs = inputs if isinstance(values, list) else inputs[0]
    model = keras.Model(inputs, build(inputs))
    random = np.random.default_rng(1)
    for weight in model.trainable_weights:
        weight.assign(weight + random.normal(0, 0.2, weight.shape).astype("float32"))
    return model, feeds
