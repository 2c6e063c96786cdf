"""What a checkpoint holds for a table is in the result, or the run is refused."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.training.saving.saveable_object import SaveableObject, SaveSpec

import tfgraft
from tests.host.model.builders import (
    call_v1,
    call_v2,
    checkpoint_keys,
    convert,
    count,
    edit_saved_model,
    module,
    run_frozen,
    save_module,
    save_v1,
    v1,
    v1_graph,
)
from tfgraft.model.reading import read_model
from tfgraft_api import StatusError

lookup = tf.lookup.experimental
IDS = np.array([700101, 912004, 5])
SPEC = tf.TensorSpec([None], tf.int64, "x")
VALUES = np.array([7.0, 8.0], np.float32)


def mutable(**options):
    return lookup.MutableHashTable(tf.int64, tf.float32, -1.0, **options)


def dense(**options):
    return lookup.DenseHashTable(tf.int64, tf.float32, -1.0, 0, -1, 8, **options)


def of_vectors():
    return lookup.MutableHashTable(tf.int64, tf.float32, [-1.0])


def fill(table):
    return table.insert(IDS[:2], VALUES.reshape(2, *table._default_value.shape))


def save_filled(path, make, serve=lambda table, x: table.lookup(x)):
    root = module(table=make())
    fill(root.table)
    return save_module(path, root, lambda x: serve(root.table, x), SPEC)


def answers(frozen, original):
    """With no op run first."""
    signature = read_model(original).meta_graphs[0].signature_def["serving_default"]
    return run_frozen(frozen, signature.outputs["y"].name, {signature.inputs["x"].name: IDS})


@pytest.mark.parametrize("make", [mutable, dense, of_vectors])
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_tf2_table_is_carried_into_either_format(tmp_path, make, is_saved_again):
    original = save_filled(tmp_path / "in", make)
    if is_saved_again:
        loaded = tf.saved_model.load(str(original))
        tf.saved_model.save(loaded, str(original := tmp_path / "again"), loaded.serve)
    result = tfgraft.optimize(original, verify=False)
    result.save(tmp_path / "out.pbtxt")
    assert answers(tmp_path / "out.pbtxt", original).ravel().tolist() == [7, 8, -1]
    result.save(tmp_path / "out")
    for call in (call_v1, call_v2):
        assert call(tmp_path / "out", x=IDS)["y"].ravel().tolist() == [7, 8, -1]


@pytest.mark.parametrize("make", [mutable, dense])
def test_a_table_behind_a_cut_is_carried(tmp_path, make):
    serve = lambda table, x: table.lookup(tf.negative(x, name="ids"))  # noqa: E731
    original = save_filled(tmp_path / "in", make, serve)
    result = tfgraft.optimize(original, inputs=["ids"], cut=True)
    assert (result.report.verification.status, result.report.left_out) == ("verified", [])
    result.save(tmp_path / "out")
    signature = result.written.meta_graphs[0].signature_def["serving_default"]
    [(key, fed)] = signature.inputs.items()
    for call in (call_v1, call_v2):
        assert call(tmp_path / "out", **{key: IDS})["y"].tolist() == [7, 8, -1]
    result.save(tmp_path / "out.pb")
    frozen = run_frozen(tmp_path / "out.pb", signature.outputs["y"].name, {fed.name: IDS})
    assert frozen.tolist() == [7, 8, -1]


@pytest.mark.parametrize("make", [mutable, dense])
def test_a_v1_checkpoint_gives_a_table_its_contents(tmp_path, make):
    with v1_graph() as session:
        table = make(name="scores")
        tf.identity(table.lookup(v1.placeholder(tf.int64, [None], "x")), name="y")
        session.run(fill(table))
        v1.train.Saver().save(session, str(tmp_path / "model"))
    tfgraft.optimize(tmp_path / "model.meta", outputs=["y"]).save(tmp_path / "out.pb")
    assert run_frozen(tmp_path / "out.pb", "y:0", {"x:0": IDS}).tolist() == [7, 8, -1]
    for file in tmp_path.glob("model.[id]*"):
        file.unlink()
    with pytest.raises(StatusError, match=r'table "scores" cannot be frozen: no checkpoint'):
        convert(tmp_path / "model.meta", tmp_path / "empty.pb", outputs=["y"])


def test_a_table_that_is_opened_by_its_shared_name_is_carried(tmp_path):
    with v1_graph() as session:
        session.run(fill(table := mutable()))
        twin = tf.raw_ops.MutableHashTableV2(
            key_dtype=tf.int64, value_dtype=tf.float32, shared_name=table.resource_handle.op.name
        )
        x = v1.placeholder(tf.int64, [None])
        y = tf.raw_ops.LookupTableFindV2(table_handle=twin, keys=x, default_value=-1.0)
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y})
    convert(original, tmp_path / "out")
    assert call_v1(tmp_path / "out", x=IDS)["y"].tolist() == [7, 8, -1]
    convert(original, tmp_path / "out.pb")
    assert answers(tmp_path / "out.pb", original).tolist() == [7, 8, -1]


def test_a_variable_that_only_fills_a_table_is_frozen(tmp_path):
    with v1_graph() as session:
        x = v1.placeholder(tf.int64, [None], "x")
        initializer = tf.lookup.KeyValueTensorInitializer(IDS[:2], v1.Variable(VALUES))
        y = tf.identity(tf.lookup.StaticHashTable(initializer, -1.0).lookup(x), name="y")
        start = v1.tables_initializer()
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y}, main_op=start)
    convert(original, tmp_path / "out.pb")
    assert run_frozen(tmp_path / "out.pb", "y:0", {"x:0": IDS}, [start.name]).tolist() == [7, 8, -1]


def remember(table, x):
    table.insert(x[:1], [1.0])
    return table.lookup(x)


@pytest.mark.parametrize("make", [mutable, dense])
def test_a_table_that_calls_change_is_refused_unless_it_starts_empty(tmp_path, make):
    with pytest.raises(StatusError, match=r'table "Mutable\w+" cannot be frozen: .*Insert'):
        convert(save_filled(tmp_path / "in", make, remember), tmp_path / "out.pb")
    root = module(table=make())
    empty = save_module(tmp_path / "empty", root, lambda x: remember(root.table, x), SPEC)
    convert(empty, tmp_path / "out.pb")
    assert answers(tmp_path / "out.pb", empty).tolist() == [1, -1, -1]


def test_an_anonymous_table_needs_the_objects_of_a_saved_model(tmp_path):
    serve = lambda table, x: table.lookup(tf.identity(x, name="ids"))  # noqa: E731
    original = save_filled(tmp_path / "in", lambda: mutable(experimental_is_anonymous=True), serve)
    convert(original, tmp_path / "out")
    assert call_v2(tmp_path / "out", x=IDS)["y"].tolist() == [7, 8, -1]
    with pytest.raises(StatusError, match=r'table "\w+" is anonymous'):
        convert(original, tmp_path / "out.pb")
    with pytest.raises(StatusError, match=r'table "\w+" is anonymous.*--cut'):
        tfgraft.optimize(original, inputs=["ids"], cut=True, verify=False)


def test_state_of_any_other_kind_is_refused_by_name(tmp_path):
    with v1_graph() as session:
        handle = tf.raw_ops.MutableHashTable(key_dtype=tf.int64, value_dtype=tf.float32, name="old")
        x = v1.placeholder(tf.int64, [None])
        y = tf.raw_ops.LookupTableFind(table_handle=handle, keys=x, default_value=-1.0)
        saved = tf.raw_ops.LookupTableExport(
            table_handle=handle, Tkeys=tf.int64, Tvalues=tf.float32
        )

        class Saveable(SaveableObject):
            def restore(self, tensors, shapes):
                return tf.raw_ops.LookupTableImport(
                    table_handle=handle, keys=tensors[0], values=tensors[1]
                )

        specs = [SaveSpec(tensor, "", f"old-{i}") for i, tensor in enumerate(saved)]
        saver = v1.train.Saver([Saveable(handle, specs, "old")])
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y}, saver=saver)
    with pytest.raises(StatusError, match=r'"old" cannot be frozen: .* a way of its own'):
        convert(original, tmp_path / "out.pb")


def test_a_table_of_an_unregistered_op_is_never_dropped(tmp_path):
    def to_a_vendors_ops(meta_graph):
        for node in meta_graph.graph_def.node:
            if "Table" in node.op:
                node.op = f"Vendor{node.op}"

    with v1_graph() as session:
        session.run(fill(table := mutable(name="scores")))
        x = v1.placeholder(tf.int64, [None])
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": table.lookup(x)})
    edit_saved_model(original, to_a_vendors_ops)
    convert(original, tmp_path / "out")
    assert checkpoint_keys(tmp_path / "out") == ["scores-keys", "scores-values"]
    assert count(tmp_path / "out", "VendorLookupTableImportV2") == 1
    with pytest.raises(StatusError, match=r'table "scores" cannot be frozen'):
        convert(original, tmp_path / "out.pb")


def test_variables_of_one_name_are_told_apart(tmp_path):
    root = module(layers=[tf.Variable(2.0), tf.Variable(3.0)], bias=tf.Variable(1.0, name="bias"))
    serve = lambda x: x * root.layers[0] * root.layers[1] + root.bias  # noqa: E731
    frozen = convert(save_module(tmp_path / "in", root, serve), tmp_path / "out").frozen_variables
    assert frozen == ["Variable (layers/0)", "Variable (layers/1)", "bias"]
