"""A table with one other value must show, however its keys reach it."""

import numpy as np
import pytest
import tensorflow as tf

from tests.host.plugins.fakes import traced
from tests.host.verification.models import check, reasons, save_v1, v1
from tfgraft.verification import Status

IDS = np.array([700101, 700205, 912004])
WORDS = np.array(["été", "ash", "elm"], object)


def static(keys, last):
    initializer = tf.lookup.KeyValueTensorInitializer(tf.constant(keys), [1.0, 2.0, last])
    return tf.lookup.StaticHashTable(initializer, -1.0)


def fed(dtype, *shape):
    return v1.placeholder(dtype, shape)


def integers(last):
    return static(IDS, last).lookup(fed(tf.int64, None))


def one_at_a_time(last):
    return static(IDS, last).lookup(fed(tf.int64))


def cast_and_reshaped(last):
    return static(IDS, last).lookup(tf.reshape(tf.cast(fed(tf.float32, None, 2), tf.int64), [-1]))


def parsed_from_text(last):
    return static(IDS, last).lookup(tf.strings.to_number(fed(tf.string, None), tf.int64))


def spelled_as_text(last):
    return static(IDS.astype(str), last).lookup(tf.as_string(fed(tf.int32, None)))


def split_into_words(last):
    words = tf.strings.split(tf.strings.lower(fed(tf.string, None)))
    return static(WORDS, last).lookup(words.flat_values)


def in_a_branch_of_a_function(last):
    table = static(IDS, last)
    either = lambda x: tf.cond(tf.size(x) > 99, lambda: tf.zeros(1), lambda: table.lookup(x))  # noqa: E731
    return tf.function(either, autograph=False)(fed(tf.int64, None))


def in_a_loop(last):
    return tf.map_fn(static(IDS, last).lookup, fed(tf.int64, None), fn_output_signature=tf.float32)


def features_of_examples(last):
    features = {"tag": tf.io.VarLenFeature(tf.string), "id": tf.io.FixedLenFeature([], tf.int64)}
    parsed = tf.io.parse_example(fed(tf.string, None), features)
    return static(WORDS, 3.0).lookup(parsed["tag"].values) + static(IDS, last).lookup(parsed["id"])


def two_tables_for_one_input(last):
    x = fed(tf.int64, None)
    return static(IDS + 7, 3.0).lookup(x) + static(IDS, last).lookup(x)


def beside_an_input_that_refuses_its_constant(last):
    other, found = fed(tf.int32), integers(last)
    with tf.control_dependencies([tf.debugging.assert_none_equal(other, 77)]):
        return tf.identity(found)


def compared_with_a_word(last):
    is_it = tf.function(lambda x: tf.equal(x, "Zürich"), autograph=False)(fed(tf.string, None))
    return tf.where(is_it, last, 0.0)


def compared_with_ids(last):
    return tf.where(tf.equal(fed(tf.int64, None, 1), tf.expand_dims(IDS, 0)), last, 0.0)


def with_its_initializer(build, last):
    return traced(lambda: (tf.identity(build(last), name="y"), v1.tables_initializer()))


@pytest.mark.parametrize(
    "build",
    [
        *(integers, one_at_a_time, cast_and_reshaped, parsed_from_text, spelled_as_text),
        *(split_into_words, in_a_branch_of_a_function, in_a_loop, features_of_examples),
        *(two_tables_for_one_input, beside_an_input_that_refuses_its_constant),
        *(compared_with_a_word, compared_with_ids),
    ],
)
def test_keys_are_hit(build):
    same, other = (with_its_initializer(build, last) for last in (3.0, 4.0))
    verification = check(same, outputs=["y"])
    assert (verification.status, verification.unchecked) == (Status.VERIFIED, ())
    assert check(same, other, outputs=["y"]).status == Status.MISMATCH


def test_a_table_that_is_never_hit_is_unchecked_until_samples_hit_it():
    def build(last):
        return static(IDS, last).lookup(v1.placeholder(tf.int64, [None], "x") * 5, name="find")

    model = with_its_initializer(build, 3.0)
    verification = check(model, outputs=["y"])
    assert reasons(verification) == {
        "y:0": "it was the same for every input that was tried",
        'the table that "find/LookupTableFindV2" reads': (
            "no input that was tried hit one of its keys"
        ),
    }
    assert "--samples" in verification.advice
    assert check(model, outputs=["y"], samples={"x": [700205 // 5]}).unchecked == ()


def test_integer_keys_in_a_file_are_hit(tmp_path):
    def save(name, last):
        (file := tmp_path / f"{name}.txt").write_text(f"700101\t1\n912004\t{last}\n")

        def build():
            lines = tf.lookup.TextFileInitializer(str(file), tf.int64, 0, tf.int64, 1)
            x = fed(tf.int64, None)
            return {"x": x}, {"y": tf.lookup.StaticHashTable(lines, -1).lookup(x)}

        return save_v1(tmp_path / name, build)

    assert check(save("a", 2), save("b", 3)).status == Status.MISMATCH


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, -1, -2),
        lambda: tf.lookup.experimental.MutableHashTable(
            tf.int64, tf.int64, 0, experimental_is_anonymous=True
        ),
    ],
    ids=["dense", "anonymous"],
)
@pytest.mark.parametrize("is_signature", [True, False], ids=["signature", "saved function"])
def test_restored_keys_are_hit(tmp_path, make, is_signature):
    def save(name, last):
        module = tf.Module()
        module.table = make()
        module.table.insert(IDS, np.array([1, 2, last]))
        spec = tf.TensorSpec([None], tf.int64)
        find = tf.function(
            lambda x: module.table.lookup(x), input_signature=[spec], autograph=False
        )
        module.find = None if is_signature else find
        tf.saved_model.save(module, str(tmp_path / name), find if is_signature else {})
        return tmp_path / name

    verification = check(original := save("a", 3))
    assert (verification.status, verification.unchecked) == (Status.VERIFIED, ())
    assert check(original, save("b", 4)).status == Status.MISMATCH


def test_a_graph_def_that_lost_the_restore_op_of_its_table_is_a_mismatch(tmp_path):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
        tf.identity(table.lookup(fed(tf.int64, None)), name="y")
        session.run(table.insert(IDS, IDS))
        v1.train.Saver().save(session, str(tmp_path / "model"))
    (path := tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    pruned = v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["y"])
    verification = check(path, pruned, outputs=["y"])
    assert verification.status == Status.MISMATCH
    assert "add --keep save/restore_all" in verification.summary
