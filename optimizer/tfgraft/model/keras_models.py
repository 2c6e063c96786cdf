"""Export a model of Keras 2 or Keras 3, and call its `predict` with a signature's keys."""

from __future__ import annotations

import keyword
import logging
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfgraft.model.keras_files import gist
from tfgraft.model.model import KerasSignature
from tfgraft.model.signature_defs import DEFAULT_SIGNATURE, SPARSE_PARTS

Arrays = dict[str, NDArray[Any]]


def keras_of(model: object) -> Any:
    """The package that it is a model of, or None."""
    loaded = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
    return next((keras for keras in loaded if isinstance(model, keras.Model)), None)


def export_predict(model: Any, folder: Path) -> KerasSignature:
    """Write what `model.export` would, but of the step that `predict` runs.

    The stock export does not say `training=False`, so augmentation layers stay on in it.
    """
    keras = keras_of(model)
    specs = _input_specs(model, keras)

    def step(*args: Any) -> Any:
        if len(args) > 1:  # Such a model has no `predict`.
            return model(*args, training=False)
        outputs = model.predict_step(_as_data(args[0]))
        members = outputs.values() if isinstance(outputs, Mapping) else outputs
        is_deep = tf.nest.is_nested(outputs) and any(map(tf.nest.is_nested, members))
        return tf.nest.flatten(outputs) if is_deep else outputs  # A signature is flat.

    step.__name__ = "__call__"
    serve = tf.function(step, input_signature=specs, autograph=False)
    trace = serve.get_concrete_function()
    root = tf.__internal__.tracking.AutoTrackable()
    for name in ("variables", "trainable_variables", "non_trainable_variables"):
        weights = (v.value if keras.__name__ == "keras" else v for v in getattr(model, name))
        setattr(root, name, [each for each in weights if isinstance(each, tf.Variable)])
    root._captured = captured_by(trace)
    is_lone = isinstance(specs[0], list) and len(specs) == len(specs[0]) == 1
    root.serve = _with_or_without_list(serve, specs[0][0]) if is_lone else serve
    tf.saved_model.save(root, str(folder), dict.fromkeys(("serve", DEFAULT_SIGNATURE), serve))
    return _signature_of(trace)


def captured_by(trace: Any) -> list[Any]:
    """The variables and tables that must be saved with a concrete function."""
    # The handle of a table knows the table only through this weak reference.
    owners = (getattr(handle, "_parent_trackable", None) for handle in trace.captured_inputs)
    return [*trace.variables, *(owner() for owner in owners if owner)]


def _with_or_without_list(serve: Any, spec: tf.TensorSpec) -> Any:
    """`predict` takes a lone input either way."""
    either = tf.function(lambda inputs: serve(tf.nest.flatten(inputs)), autograph=False)
    either.get_concrete_function(spec)
    either.get_concrete_function([spec])
    return either


def save_keras_2(model: Any, folder: Path) -> KerasSignature:
    """With the model's own functions, and outputs that are named after its layers."""
    from tf_keras.src.saving.legacy.saving_utils import trace_model_call

    tf.saved_model.save(model, str(folder))
    trace = trace_model_call(model)
    # The trace's dictionary is sorted by now, which `predict`'s outputs are not.
    return _signature_of(trace, model.output_names or _unnamed_outputs(model, trace))


def _unnamed_outputs(model: Any, trace: Any) -> list[str]:
    from tf_keras.src.engine.compile_utils import create_pseudo_output_names

    args, kwargs = trace.structured_input_signature
    call = tf.function(lambda *args, **kwargs: model(*args, **kwargs | {"training": False}))
    outputs = call.get_concrete_function(*args, **kwargs).structured_outputs
    return list(create_pseudo_output_names(outputs))


def _input_specs(model: Any, keras: Any) -> list[Any]:
    """One for each argument. A batch may have any size, unless the model's state has one."""
    if not model.built:
        raise ValueError("The model has not yet been built.")
    if getattr(model, "inputs", None):
        is_lone = len(model.inputs) == 1 and (
            isinstance(model, keras.Sequential) or keras.__name__ == "tf_keras"
        )
        inputs = model.inputs if isinstance(model, keras.Sequential) else model.input
        arguments = [model.inputs[0] if is_lone and not isinstance(inputs, Mapping) else inputs]
    elif keras.__name__ == "keras":
        from keras.src.export.export_utils import get_input_signature

        arguments = get_input_signature(model)
    else:
        raise ValueError("The shapes of the model's inputs are unknown.")
    has_state = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())

    def spec(each: Any) -> Any:
        if isinstance(each, Mapping):
            return {key: spec(value) for key, value in each.items()}
        if isinstance(each, list | tuple):
            return (tuple if isinstance(each, tuple) else list)(map(spec, each))
        batch, *sizes = each.shape
        shape = [batch if has_state else None, *sizes]
        if isinstance(ragged := getattr(each, "type_spec", None), tf.RaggedTensorSpec):
            return tf.RaggedTensorSpec(shape, each.dtype, ragged.ragged_rank)
        return tf.TensorSpec(shape, each.dtype, each.name and _as_input_key(each.name))

    return [spec(each) for each in arguments]


def _as_input_key(name: str) -> str:
    """It must do for a node and for a Python parameter, which "User Id" and "class" do not."""
    key = re.sub(r"[^\w./-]", "_", name, flags=re.ASCII)
    return key if key[0].isalnum() and not keyword.iskeyword(key) else f"input_{key}"


def _signature_of(trace: Any, output_keys: Sequence[str] | None = None) -> KerasSignature:
    outputs = trace.structured_outputs
    if output_keys is None and hasattr(outputs, "_fields"):
        output_keys = outputs._fields
    elif output_keys is None and isinstance(outputs, Mapping):
        output_keys = sorted(outputs)
    elif output_keys is None:
        output_keys = [f"output_{index}" for index in range(len(tf.nest.flatten(outputs)))]
    arguments = trace.structured_input_signature[0]
    return KerasSignature(arguments, tuple(trace._arg_keywords), tuple(output_keys))


def _as_data(inputs: Any) -> Any:
    """Keras would take the second of two inputs for the labels."""
    return (inputs,) if isinstance(inputs, list | tuple) else inputs


def predictions(
    model: Any, signature: KerasSignature, requests: Sequence[Arrays]
) -> list[Arrays | str]:
    """What `predict` gives for each in turn, or why it fails. The model is left as it was."""
    results: list[Arrays | str] = []
    with _restoring(model), tf.device("CPU"):
        model.jit_compile = False  # The export runs without, and XLA rounds in its own way.
        model.predict_function = None
        for feeds in requests:
            try:
                results.append(_predict(model, signature, feeds))
            except Exception as error:  # It runs the caller's code, which may raise anything.
                results.append(gist(error))
    return results


def _predict(model: Any, signature: KerasSignature, feeds: Arrays) -> Arrays:
    if len(signature.arguments) != 1:
        raise ValueError("the model takes several arguments, and predict passes one")
    tensors = [tf.constant(feeds[key]) for key in signature.input_keys]
    [inputs] = tf.nest.pack_sequence_as(signature.arguments, tensors, expand_composites=True)
    # A dataset keeps the batch whole and its types as they are. It would stack a list.
    data = tf.data.Dataset.from_tensors(_as_data(tf.__internal__.nest.list_to_tuple(inputs)))
    outputs = tf.nest.flatten(model.predict(data, verbose=0))
    results: Arrays = {}
    for key, output in zip(signature.output_keys, outputs, strict=True):
        if isinstance(output, tf.SparseTensor):
            results |= {f"{key}#{part}": getattr(output, part).numpy() for part in SPARSE_PARTS}
        elif isinstance(output, tf.RaggedTensor):
            parts = enumerate(tf.nest.flatten(output, expand_composites=True))
            results |= {f"{key}#{index}": part.numpy() for index, part in parts}
        else:
            results[key] = np.asarray(output)
    return results


@contextmanager
def _restoring(model: Any) -> Iterator[None]:
    """`predict` sets attributes, and moves on the states of recurrent layers and seeds."""
    attributes = dict(vars(model))
    states = [getattr(layer, "states", None) for layer in model._flatten_layers()]
    variables = tf.nest.flatten([model.non_trainable_variables, states])
    values = [(each, each.numpy()) for each in variables if hasattr(each, "assign")]
    tf.get_logger().addFilter(_is_not_about_retracing)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(_is_not_about_retracing)
        for name in vars(model).keys() - attributes.keys():
            del vars(model)[name]
        vars(model).update(attributes)
        for variable, value in values:
            variable.assign(value)


def _is_not_about_retracing(record: logging.LogRecord) -> bool:
    """Our requests have many shapes, which is nothing that the caller could mend."""
    return "retracing" not in record.getMessage()
