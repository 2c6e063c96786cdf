"""Files of each Keras and each age load, and none of them runs code."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfgraft
from tests.host.model.builders import call_v1
from tests.host.model.keras_layers import IDS, IMAGE, SEQUENCE, VECTOR
from tfgraft.model.keras_configs import NotStock, prepare_config
from tfgraft.model.keras_files import load_keras_file
from tfgraft.model.reading import read_model
from tfgraft_api import StatusError

pytestmark = pytest.mark.usefixtures("keras_in_this_process")
EACH_KERAS = pytest.mark.parametrize("package", [keras, tf_keras], ids=["keras3", "keras2"])


def dense(package, activation="hard_sigmoid"):
    x = package.Input((4,), name="x")
    return package.Model(x, package.layers.Dense(2, activation, bias_initializer="ones")(x))


def edit_hdf5(path, edit, **attributes):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        edit(config)
        file.attrs.update(attributes, model_config=json.dumps(config))


def edit_archive(path, name, edit):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for each, data in (members | {name: edit(members[name])}).items():
            archive.writestr(each, data)


def edit_weights(path, edit):
    """In HDF5, or in the HDF5 inside an archive."""

    def edited(data):
        (inner := path.with_name("inner.h5")).write_bytes(data)
        edit_weights(inner, edit)
        return inner.read_bytes()

    if zipfile.is_zipfile(path):
        edit_archive(path, "model.weights.h5", edited)
    else:
        with h5py.File(path, "r+") as file:
            edit(file)


def assert_loads_as(path, model, x):
    np.testing.assert_allclose(load_keras_file(path)(x), model(x), 1e-6)


def optimized(path):
    tfgraft.optimize(path, verify=False).save(out := path.with_name("out"))
    return out


@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
def test_a_keras_2_file_computes_what_keras_2_does(tmp_path, name):
    layers, ids = tf_keras.layers, tf_keras.Input((4,), name="ids")
    both = layers.Add()([layers.Embedding(9, 4, mask_zero=True)(ids), layers.Embedding(9, 4)(ids)])
    pooled = layers.GlobalAveragePooling1D()(both)
    model = tf_keras.Model(ids, layers.Dense(2, "hard_sigmoid")(pooled))
    model.save(str(tmp_path / name))
    (tmp_path / name).chmod(0o444)
    out, x = optimized(tmp_path / name), IDS.astype("float32")
    np.testing.assert_allclose(call_v1(out, ids=x)["output_0"], model(x), 1e-5)
    np.testing.assert_allclose(tf.saved_model.load(str(out)).serve(x), model(x), 1e-5)


def test_a_lone_input_in_a_list_is_served_with_or_without_it(tmp_path):
    model = dense(keras)
    keras.Model([model.input], model.output).save(tmp_path / "m.keras")
    loaded = tf.saved_model.load(str(optimized(tmp_path / "m.keras")))
    for inputs in (VECTOR, [VECTOR]):
        np.testing.assert_allclose(loaded.serve(inputs), model(VECTOR), 1e-5)


@EACH_KERAS
def test_inputs_that_are_named_after_any_column_are_served(tmp_path, package):
    keys = {"User Id": "User_Id", "class": "input_class", "_größe": "input__gr__e", "a-b": "a-b"}
    inputs = {name: package.Input((4,), name=name) for name in keys}
    model = package.Model(inputs, package.layers.Concatenate()(list(inputs.values())))
    model.save(str(tmp_path / "m.keras"))
    out, columns = optimized(tmp_path / "m.keras"), {n: VECTOR + i for i, n in enumerate(keys)}
    [got] = call_v1(out, **{keys[name]: each for name, each in columns.items()}).values()
    np.testing.assert_array_equal(got, model(columns))
    np.testing.assert_array_equal(tf.saved_model.load(str(out)).serve(columns), got)


def test_a_ragged_input_of_keras_2_stays_ragged(tmp_path):
    x, rows = tf_keras.Input((None,), ragged=True), tf.ragged.constant([[1.0, 2.0], [4.0]])
    tf_keras.Model(x, tf.reduce_mean(x, 1)).save(tmp_path / "m.h5")
    loaded = tf.saved_model.load(str(optimized(tmp_path / "m.h5")))
    np.testing.assert_array_equal(loaded.serve(rows), [1.5, 4])


@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
def test_tensorflows_own_initializers_are_stock(tmp_path, name):
    kernel, bias = tf.random_normal_initializer(), tf.compat.v1.truncated_normal_initializer()
    layer = tf_keras.layers.Dense(2, kernel_initializer=kernel, bias_initializer=bias)
    (model := tf_keras.Sequential([tf_keras.Input((4,)), layer])).save(str(tmp_path / name))
    assert_loads_as(tmp_path / name, model, VECTOR)


def test_a_sequential_file_from_before_input_layers_loads(tmp_path):
    model = tf_keras.Sequential([tf_keras.layers.Dense(2, input_shape=(4,), name="first")])
    model.save(tmp_path / "m.h5")
    as_list = lambda config: config.update(config=config["config"]["layers"][1:])  # noqa: E731
    edit_hdf5(tmp_path / "m.h5", as_list, keras_version=np.bytes_("2.1.4"))
    [got] = call_v1(optimized(tmp_path / "m.h5"), first_input=VECTOR).values()
    np.testing.assert_allclose(got, model(VECTOR), 1e-5)


@pytest.mark.parametrize("group", ["_layer_checkpoint_dependencies/", "layers\\"])
def test_an_archive_of_tensorflow_2_13_or_of_windows_loads(tmp_path, group):
    def move(file):
        for name in list(file["layers"]):
            file.move(f"layers/{name}", group + name)
        del file["layers"]

    (model := dense(tf_keras)).save(str(path := tmp_path / "m.keras"))
    edit_archive(path, "config.json", lambda text: text.replace(b'"tf_keras.', b'"keras.'))
    edit_weights(path, move)
    assert_loads_as(path, model, VECTOR)


@pytest.mark.parametrize(
    ("new", "old"), [(b'"Orthogonal"', b'"OrthogonalInitializer"'), (b'"keras.', b'"keras_core.')]
)
def test_an_early_keras_3_file_loads(tmp_path, new, old):
    model = keras.Sequential([keras.Input((5, 4)), keras.layers.SimpleRNN(2)])
    model.save(tmp_path / "m.keras")
    edit_archive(tmp_path / "m.keras", "config.json", lambda text: text.replace(new, old))
    assert_loads_as(tmp_path / "m.keras", model, SEQUENCE)


def as_written_by(path, version):
    edit_archive(path, "metadata.json", lambda text: json.dumps({"keras_version": version}))


@pytest.mark.parametrize(("version", "is_random"), [("3.15.1", False), ("3.16.0", True)])
def test_a_stored_training_argument_counts_only_if_it_did_for_its_writer(
    tmp_path, version, is_random
):
    x = keras.Input((5, 4))
    keras.Model(x, keras.layers.Dropout(0.5)(x, training=True)).save(path := tmp_path / "m.keras")
    as_written_by(path, version)
    assert np.array_equal(load_keras_file(path)(SEQUENCE, training=False), SEQUENCE) != is_random


def test_early_augmentation_layers_do_what_they_did(tmp_path):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.RandomRotation(0.1),
            layers.RandomShear(0.5),
            layers.RandomCrop(4, 8),
        ]
    )
    model.save(path := tmp_path / "m.keras")
    with_range = b'"value_range": [0, 255], "factor"'
    edit_archive(path, "config.json", lambda text: text.replace(b'"factor"', with_range))
    as_range = b'"x_factor": [-0.5, 0.5]'
    edit_archive(path, "config.json", lambda text: text.replace(b'"x_factor": 0.5', as_range))
    as_written_by(path, "3.4.1")
    np.testing.assert_allclose(load_keras_file(path)(IMAGE, training=False), IMAGE[:, 2:6], 1e-6)


def test_recurrent_layers_of_an_early_keras_3_hand_their_masks_on(tmp_path):
    layers = keras.layers
    rest = [layers.SimpleRNN(2, return_sequences=True), layers.SimpleRNN(2)]
    model = keras.Sequential([keras.Input((None,)), layers.Embedding(9, 2, mask_zero=True), *rest])
    model.save(path := tmp_path / "m.keras")
    as_written_by(path, "3.4.1")
    np.testing.assert_allclose(load_keras_file(path)(IDS[:1]), model(IDS[:1, :3]), 1e-5)


def test_keras_3_hdf5_keeps_its_ops_and_its_lists_of_axes(tmp_path):
    x = keras.Input((5, 4))
    inner = keras.Sequential([keras.layers.Dense(2), keras.layers.Softmax(axis=[1, 2])])
    model = keras.Model(x, inner(x + keras.ops.sin(x)))
    model.save(tmp_path / "m.h5")
    assert_loads_as(tmp_path / "m.h5", model, SEQUENCE)


@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
def test_tensorflow_calls_between_keras_2_layers_load(tmp_path, name):
    x = tf_keras.Input((5, 4))
    y = tf.concat([tf.nn.relu6(x[:, 1:] * 2.0), tf.reduce_mean(x, 1, keepdims=True)], 1)
    y = tf.RaggedTensor.from_tensor(tf.cast(tf.raw_ops.Sin(x=y), tf.float32)).to_tensor()
    (model := tf_keras.Model(x, y)).save(str(tmp_path / name))
    assert_loads_as(tmp_path / name, model, SEQUENCE)


def op_layer(op):
    node = {"name": "node", "op": op, "input": ["x"], "attr": {"T": {"type": "DT_FLOAT"}}}
    return {"class_name": "TensorFlowOpLayer", "config": {"name": "node", "node_def": node}}


def test_an_op_layer_of_tensorflow_2_3_loads(tmp_path):
    def replace_last(config):
        config["config"]["layers"][-1].update(op_layer("Tanh"))

    x = tf_keras.Input((4,))
    tf_keras.Model(x, tf_keras.layers.ReLU(name="tf_op_layer_node")(x)).save(tmp_path / "m.h5")
    edit_hdf5(tmp_path / "m.h5", replace_last)
    assert_loads_as(tmp_path / "m.h5", np.tanh, VECTOR)


def test_a_nested_models_custom_loss_is_no_obstacle(tmp_path):
    (inner := dense(tf_keras, tf.nn.silu)).compile(loss=lambda true, guess: guess)
    with pytest.warns(UserWarning, match="lambda"):
        (model := tf_keras.Sequential([tf_keras.Input((4,)), inner])).save(f"{tmp_path}/m.keras")
    assert_loads_as(tmp_path / "m.keras", model, VECTOR)


def entry(name, config=None, /, **more):
    return {"class_name": name, "config": config or {}, **more}


def function(module, name, **more):
    return entry("function", name, module=module, **more)


@pytest.mark.parametrize(
    ("package", "config"),
    [
        (tf_keras, entry("Lambda", {"function": ["code", None, None], "function_type": "lambda"})),
        (tf_keras, entry("__lambda__", {"value": "code"})),
        (tf_keras, entry("__typespec__", module="shutil", spec_name="rmtree")),
        (tf_keras, entry("TensorShape", module="shutil", registered_name="rmtree")),
        (tf_keras, entry(None, module="antigravity")),
        (tf_keras, entry("DropoutWrapper")),
        (tf_keras, entry("Attention", module=None)),
        (tf_keras, entry("Dense", module="keras_tuner")),
        (tf_keras, entry("Dense", module="keras.layers", registered_name="deserialize")),
        (tf_keras, entry("Dense", {"activation": "deserialize"})),
        (tf_keras, entry("Dense", {"activation": function("shutil", "rmtree")})),
        (tf_keras, entry("Dense", {"activation": function("mine", "relu")})),
        (tf_keras, entry("Dense", {"kernel_initializer": function("keras.utils", "get_file")})),
        (tf_keras, function("keras.activations", "relu", registered_name="deserialize")),
        (tf_keras, entry("TFOpLambda", {"function": "io.write_file"})),
        (tf_keras, entry("TFOpLambda", {"function": "raw_ops.ReadFile"})),
        (tf_keras, entry("TFOpLambda", {"function": "nn.fixed_unigram_candidate_sampler"})),
        (tf_keras, entry("TFOpLambda", {"function": "keras.utils.get_file"})),
        (tf_keras, entry("SlicingOpLambda", {"function": "load_op_library"})),
        (tf_keras, op_layer("WriteFile")),
        (tf_keras, entry("ClassMethod", {"cls_symbol": "data.Dataset", "method_name": "from_x"})),
        (tf_keras, entry("InstanceMethod", {"attr_name": "tofile"})),
        (tf_keras, entry("StringLookup", {"vocabulary": "words.txt"})),
        (tf_keras, entry("VocabularyFileCategoricalColumn")),
        (keras, entry("Lambda", {"function": function("keras.config", "set_floatx")})),
        (keras, entry("Lambda", {"function": entry("set_floatx", module="keras.config")})),
        (keras, entry("Lambda", {"function": entry("config.set_floatx", module="keras")})),
        (keras, entry("Dense", {"activation": function("builtins", "deserialize")})),
        (keras, entry("deserialize")),
    ],
)
def test_what_is_not_stock_is_found_at_any_depth(package, config):
    wrapped = entry("Sequential", [entry("TimeDistributed", {"layer": config})])
    with pytest.raises(NotStock):
        prepare_config(wrapped, package)


@pytest.mark.parametrize("name", ["m.h5", "m.json"])
def test_a_call_that_would_write_a_file_is_never_made(tmp_path, name):
    written = tmp_path / "written"

    def add_call(config):
        call = entry("TFOpLambda", {"name": "write", "function": "io.write_file"}, name="write")
        call["inbound_nodes"] = [["_CONSTANT_VALUE", -1, str(written), {"contents": "text"}]]
        config["config"]["layers"].append(call)
        (tmp_path / "m.json").write_text(json.dumps(config | {"keras_version": "2.9.0"}))

    dense(tf_keras).save(tmp_path / "m.h5")
    edit_hdf5(tmp_path / "m.h5", add_call)
    with pytest.raises(StatusError, match=r'(?s)"tf\.io\.write_file".*tf_keras\.saving\.load'):
        read_model(tmp_path / name)
    assert not written.exists()


@EACH_KERAS
@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
@pytest.mark.parametrize("kind", ["link", "storage"])
def test_weights_are_not_taken_from_another_file(tmp_path, package, name, kind):
    def link(file):
        if kind == "link":
            file["more"] = h5py.ExternalLink(str(tmp_path / "other"), "/")
        else:
            file.create_dataset("deep/more", (1,), "u1", external=[(str(tmp_path / "other"), 0, 1)])

    dense(package).save(str(tmp_path / name))
    edit_weights(tmp_path / name, link)
    with pytest.raises(StatusError, match='has a link for "more"'):
        read_model(tmp_path / name)


def test_hdf5_without_its_learned_vocabulary_is_refused(tmp_path):
    (lookup := keras.layers.IntegerLookup()).adapt(IDS)
    keras.Sequential([keras.Input((4,), dtype="int64"), lookup]).save(tmp_path / "m.h5")
    with pytest.raises(StatusError, match=r"lacks the vocabulary.*\.keras file"):
        read_model(tmp_path / "m.h5")


def test_convolutions_from_theano_are_refused(tmp_path):
    tf_keras.Sequential([tf_keras.layers.Conv1D(2, 2, input_shape=(5, 4))]).save(tmp_path / "m.h5")
    edit_hdf5(tmp_path / "m.h5", lambda config: None, backend="theano")
    with pytest.raises(StatusError, match="Theano, which flips"):
        read_model(tmp_path / "m.h5")


@pytest.mark.parametrize(
    ("package", "weights"),
    [(tf_keras, "m.h5"), (tf_keras, "m.weights.h5"), (keras, "m.weights.h5")],
)
def test_an_architecture_gets_in_with_the_weights_of_its_name(tmp_path, package, weights):
    (architecture := tmp_path / "m.json").write_text((model := dense(package)).to_json(indent=2))
    with pytest.raises(StatusError, match=r"Put its weights beside it as .*m\.h5"):
        read_model(architecture)
    model.save_weights(str(tmp_path / weights))
    with pytest.raises(StatusError, match=r"NAME\.json and NAME\.h5"):
        read_model(tmp_path / weights)
    [got] = call_v1(optimized(architecture), x=VECTOR).values()
    np.testing.assert_allclose(got, model(VECTOR), 1e-5)
    (tmp_path / "m_weights.h5").touch()
    with pytest.raises(StatusError, match="Move the wrong one away"):
        read_model(architecture)


def test_a_tensorflow_js_model_is_named(tmp_path):
    (tmp_path / "model.json").write_text('{"modelTopology": {"class_name": "Sequential"}}')
    with pytest.raises(StatusError, match="tensorflowjs_converter"):
        read_model(tmp_path / "model.json")
