"""Check that a Keras file's configuration names nothing but stock classes and harmless ops.

Keras 2 imports and calls whatever a file names, and has no safe mode for HDF5. Keras 3's safe mode
checks classes, but lets through any public function that is not on its list of harmful ones.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.util import tf_export

from tfgraft_api import ops

Config = dict[str, Any]


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns.split()))


_DATA = _any_of("__(tuple|tensor|keras_tensor|numpy|bytes|ellipsis|slice)__ TensorShape TypeSpec")
_KERAS_2_MODULES = re.compile(
    r"(tf_)?keras((\.src)?\.(layers|engine|models|initializers|regularizers|constraints"
    r"|mixed_precision|feature_column|premade_models|experimental)(\.[a-z]\w*)*)?"
    r"|tensorflow\.python\.ops\.init_ops(_v2)?"
)
_KERAS_2_UNLISTED = _any_of(
    r"""
    Functional Model Sequential LinearModel WideDeepModel Policy AddLoss AddMetric
    BatchNormalizationV[12] CuDNN(GRU|LSTM) TensorFlowOpLayer (TF|Slicing)OpLambda ClassMethod
    Instance(Method|Property) SequenceFeatures (Sequence)?NumericColumn
    (Bucketized|Crossed|Embedding|Indicator)Column
    (Hashed|Identity|Sequence|VocabularyList|Weighted)CategoricalColumn
    """
)
_TF_FUNCTIONS = _any_of(
    r"""
    (__operators__|bitwise|dtypes|image|linalg|math|quantization|ragged|sets|signal)\.\w+
    (sparse|strings|nn|random)\.(?!\w*sampler)\w+ debugging\.(assert_\w+|check_numerics)
    io\.(decode_(?!proto)|parse_)\w+ audio\.decode_wav
    arg_?(max|min|sort) batch_gather batch_to_space(_nd)? bitcast boolean_mask broadcast_\w+ cast
    clip_by_\w+ concat convert_to_tensor (real|truncate|floor_)?div dynamic_(partition|stitch)
    edit_distance einsum ensure_shape expand_dims extract_volume_patches eye fill gather(_nd)?
    histogram_fixed_width\w* identity(_n)? linspace meshgrid norm one_hot (ones|zeros)(_like)? pad
    range rank repeat reshape reverse(_sequence)? roll scatter_nd searchsorted sequence_mask
    shape(_n)? size (strided_)?slice sort space_to_batch(_nd)? split squeeze (un|parallel_)?stack
    stop_gradient tensor_scatter_nd_\w+ tensordot tile to_(float|double|int32|int64) transpose
    truncatemod unique(_with_counts)? unravel_index where
    """
)
_TENSOR_MEMBERS = _any_of(
    r"""
    (flat_)?values indices dense_shape (nested_)?(row_(splits|lengths|starts|limits)|value_rowids)
    uniform_row_length nrows bounding_shape merge_dims to_(tensor|sparse) with_\w+ from_\w+
    """
)
_KERAS_3_OPS = ("numpy", "nn", "core", "math", "image", "linalg")
_PLUMBING = ("get", "serialize", "deserialize")
_RENAMED_IN_KERAS_3 = {"OrthogonalInitializer": "Orthogonal"}


class NotStock(Exception):
    """Its text names the thing: 'the class "Doubling"'."""


def prepare_config(config: Config, keras: ModuleType) -> None:
    """Raise `NotStock`, or else edit the configuration so that this Keras loads it."""
    is_keras_2 = keras.__name__ == "tf_keras"
    for entry in _dictionaries(config):
        name = str(entry.get("class_name"))
        is_data = _DATA.fullmatch(name) and "module" not in entry
        if "class_name" in entry and entry.keys() & {"config", "module"} and not is_data:
            entry.pop("compile_config", None)  # A nested model's loss may be custom.
            if is_keras_2:
                _check_keras_2(entry, name, keras)
            else:
                _update_keras_3(entry, name, keras)
                _check_keras_3(entry)


def update_early_config(config: Config, release: tuple[int, ...]) -> None:
    """Make today's Keras 3 predict what a release before 3.16 did."""
    for entry in _dictionaries(config):
        name, options = entry.get("class_name"), entry.get("config")
        if not isinstance(options, dict):
            continue
        # Each augmentation layer was given `training=True`, and `predict` overrode that.
        for call in entry.get("inbound_nodes", ()):
            call.get("kwargs", {}).pop("training", None)
        if name == "RandomRotation":
            options.pop("value_range", None)
        elif name == "RandomShear":  # Its ranges were written in a form that cannot be read.
            options.update(x_factor=0.0, y_factor=0.0)
        elif name == "RandomCrop" and (0,) < release < (3, 6):
            entry.update(class_name="Resizing", registered_name=None)
            options["crop_to_aspect_ratio"] = True
            options.pop("seed", None)


def _dictionaries(config: object) -> Iterator[Config]:
    """Each is searched after the caller has edited it."""
    pending = [config]
    while pending:
        each = pending.pop()
        if isinstance(each, dict):
            yield each
            pending += each.values()
        elif isinstance(each, list):
            pending += each


def _update_keras_3(entry: Config, name: str, keras: ModuleType) -> None:
    entry["class_name"] = _RENAMED_IN_KERAS_3.get(name, name)
    if isinstance(module := entry.get("module"), str):
        entry["module"] = re.sub(r"^keras_core\b", "keras", module)
    elif "module" not in entry and (module := _module_of(entry, keras)):
        entry["module"] = module


def _module_of(entry: Config, keras: ModuleType) -> str | None:
    """HDF5 leaves it out. Keras then knows no ops, and drops an `axis` that is a list."""
    options = entry.get("config")
    # An InputLayer goes without: only then does a Sequential build itself before its weights come.
    if isinstance(options, dict) and "trainable" in options:
        is_stock = isinstance(vars(keras.layers).get(entry["class_name"]), type)
        return "keras.layers" if is_stock else None
    if "inbound_nodes" not in entry:
        return None
    modules = (import_module(f"keras.src.ops.{name}") for name in _KERAS_3_OPS)
    return next((each.__name__ for each in modules if entry["class_name"] in vars(each)), None)


def _check_keras_3(entry: Config) -> None:
    from keras.src.api_export import get_symbol_from_name

    is_function, module = entry["class_name"] == "function", str(entry.get("module"))
    name = str(entry.get("config") if is_function else entry["class_name"])
    if name in _PLUMBING:  # They lie among the layers and the activations.
        raise NotStock(f'the function "{name}"')
    # Keras also hands out a function that a file names as a class.
    is_function |= isinstance(get_symbol_from_name(f"{module}.{name}"), FunctionType)
    is_harmless = re.match(r"keras(\.src)?\.(activations|ops)\b", module) and "." not in name
    if is_function and module.partition(".")[0] == "keras" and not is_harmless:
        raise NotStock(f'the function "{module}.{name}"')


def _check_keras_2(entry: Config, name: str, keras: ModuleType) -> None:
    module, options = entry.get("module", "keras"), entry.get("config")
    if name == "function":
        _check_function(entry, keras)
        return
    is_stock = name in _public_classes(keras) or _KERAS_2_UNLISTED.fullmatch(name)
    is_from_keras = isinstance(module, str) and _KERAS_2_MODULES.fullmatch(module)
    registered = entry.get("registered_name") or name
    if not (is_stock and is_from_keras and registered == name):
        raise NotStock(f'the class "{name if registered == name else registered}"')
    if name == "Lambda":
        raise NotStock("a Lambda layer, which holds Python code")
    if isinstance(options, dict):
        _check_options(options, keras)
        _check_op_layer(name, options)


@cache
def _public_classes(keras: ModuleType) -> set[str]:
    layers = keras.layers
    modules = (layers, layers.experimental, keras.initializers, keras.regularizers)
    found = (each for module in (*modules, keras.constraints) for each in vars(module).items())
    return {name for name, value in found if isinstance(value, type)}


def _is_activation(name: object, keras: ModuleType) -> bool:
    found = (vars(module).get(str(name)) for module in (keras.activations, tf.nn, tf.math))
    is_function = any(isinstance(each, FunctionType) for each in found)
    return is_function and name not in _PLUMBING and not str(name).endswith("sampler")


def _check_function(entry: Config, keras: ModuleType) -> None:
    name, module = entry.get("config"), str(entry.get("module"))
    in_tensorflow = (vars(each).get(str(name)) for each in (tf.nn, tf.math))
    is_known = re.fullmatch(r"builtins|(tf_)?keras(\.src)?\.activations", module) or any(
        getattr(each, "__module__", "") == module for each in in_tensorflow
    )
    is_named_once = entry.get("registered_name") in (None, name, "function")
    if not (is_known and is_named_once and _is_activation(name, keras)):
        raise NotStock(f'the function "{name}"')


def _check_options(options: Config, keras: ModuleType) -> None:
    for key, value in options.items():
        if not isinstance(value, str):
            continue
        if key in ("vocabulary", "ckpt_to_load_from"):
            raise NotStock(f'the file "{value}", which is no part of the model')
        is_activation = _is_activation(value, keras) or value in _public_classes(keras)
        if key == "normalizer_fn" or (key.endswith("activation") and not is_activation):
            raise NotStock(f'the function "{value}"')


def _check_op_layer(name: str, options: Config) -> None:
    """Keras 2 wraps each TensorFlow call between layers in one of these, and loading runs it."""
    if name in ("TFOpLambda", "SlicingOpLambda"):
        if not _only_computes(function := str(options.get("function"))):
            raise NotStock(f'the function "tf.{function}"')
    elif name == "TensorFlowOpLayer":
        node = options.get("node_def")
        op = node.get("op") if isinstance(node, dict) else NodeDef.FromString(str(node).encode()).op
        if op not in ops.PURE and op not in ("RandomUniform", "RandomStandardNormal"):
            raise NotStock(f'the op "{op}"')
    elif name in ("ClassMethod", "InstanceMethod", "InstanceProperty"):
        member = str(options.get("method_name" if name == "ClassMethod" else "attr_name"))
        is_of_tensor = options.get("cls_symbol", "RaggedTensor") == "RaggedTensor"
        if not (is_of_tensor and _TENSOR_MEMBERS.fullmatch(member)):
            raise NotStock(f'the method "{member}"')


def _only_computes(name: str) -> bool:
    function = tf_export.get_symbol_from_name(name)
    if not isinstance(function, FunctionType):
        return False
    if name.startswith("raw_ops."):
        return name.removeprefix("raw_ops.") in ops.PURE
    canonical = tf_export.get_canonical_name_for_symbol(function) or ""
    return bool(_TF_FUNCTIONS.fullmatch(canonical))
