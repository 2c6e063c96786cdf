"""What the passes for feature columns must do and must not. The fuzzer has the variety."""

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.passes.fuzz.judging import examine
from tests.passes.fuzz.settings import COLUMNS, case_of
from tests.passes.random_graphs import run_default_passes
from tfgraft.plugins.pipeline import Pipeline
from tfgraft.plugins.registry import Registry
from tfgraft.testing import assert_declines, parse_graph
from tfgraft.testing.running import Plan, Trial, disagreement, run_trials
from tfgraft_api import EXACT, ROUNDING, Graph, Interface, Settings
from tfgraft_passes import BuiltinPass
from tfgraft_passes.features import one_hots, safe_lookups, siblings

WORDS = ["a", "b", "c"]
ONE_HOT = """
ids = Placeholder(int32[None])
y = MatMul(OneHot(ids, 64, 1.0, 0.0), weights)
"""
WEIGHTS = {"weights": np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)}


def rewritten(graph_def, interface, requests, **settings):
    """The graph after the default passes. It must answer and fail as the original does."""
    graph = Graph.from_graph_def(graph_def)
    graph.interface = interface
    plan, trials = Plan.of(graph), [Trial(repr(feeds), feeds) for feeds in requests]
    run_default_passes(graph, **settings)
    expected, actual = (
        run_trials(each, plan, trials) for each in (graph_def, graph.to_graph_def())
    )
    for outcome in zip(trials, expected, actual, strict=True):
        assert disagreement(*outcome, ROUNDING) is None
    return graph, expected


def examples(*rows):
    """Each row gives all features the same words and the same numbers."""
    messages = [tf.train.Example() for _ in rows]
    for message, (words, numbers) in zip(messages, rows, strict=True):
        for index in range(12):
            features = message.features.feature
            features[f"word{index}"].bytes_list.value.extend(word.encode() for word in words)
            features[f"id{index}"].int64_list.value.extend(numbers)
    return {"examples": np.array([each.SerializeToString() for each in messages], object)}


def model(encode, key, count=12, parts=1):
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        feature = tf.io.VarLenFeature(tf.string if key == "word" else tf.int64)
        strings = tf.compat.v1.placeholder(tf.string, [None], "examples")
        parsed = tf.io.parse_example(strings, {f"{key}{i}": feature for i in range(count)})
        tables = [np.array_split(rng.normal(size=(5, 2)).astype("f"), parts) for _ in range(count)]
        found = [
            tf.nn.safe_embedding_lookup_sparse(
                list(map(tf.constant, table)), ids.with_values(encode(ids.values))
            )
            for table, ids in zip(tables, parsed.values(), strict=True)
        ]
        tf.concat(found, 1, "y") if count > 1 else tf.identity(found[0], "y")
        tf.compat.v1.tables_initializer("init")
    return graph.as_graph_def(), Interface(("examples",), ("y",), ("init",))


def hashed(words):
    return tf.strings.to_hash_bucket_fast(words, 5)


def listed(words):
    entries = tf.lookup.KeyValueTensorInitializer(WORDS, np.arange(3))
    return tf.lookup.StaticVocabularyTable(entries, 1).lookup(words)


REQUESTS = [examples((["a", "", "a"], [4, -1, 4]), ([], []), (["z"], [-3]), ([], [])), examples()]


@pytest.mark.parametrize(("encode", "parts"), [(hashed, 1), (hashed, 2), (listed, 1)])
def test_ids_that_are_proved_valid_need_one_op(encode, parts):
    graph, _ = rewritten(*model(encode, "word", count=1, parts=parts), REQUESTS)
    assert graph.count("SparseSegmentMeanWithNumSegments") == 1
    gone = ("Where", "SparseReshape", "SparseFillEmptyRows", "Unique", "Select", "SelectV2")
    assert not graph.find(*gone, "GatherV2", "LookupTableSizeV2", "DynamicPartition")


def test_merged_features_are_pruned_once_and_cannot_read_each_others_tables():
    graph, outcomes = rewritten(*model(tf.identity, "id", 4), [*REQUESTS, examples(([], [5]))])
    assert graph.count("SparseSegmentMeanWithNumSegments") == graph.count("Where") == 1
    assert [isinstance(each, str) for each in outcomes] == [False, False, True]


@pytest.mark.parametrize("settings", [{"accuracy": EXACT}, {"portable": True}, {"device": "GPU"}])
def test_other_targets_keep_the_safe_lookup(settings):
    graph, _ = rewritten(*model(hashed, "word", count=1), [], **settings)
    assert graph.count("SparseFillEmptyRows") == graph.count("Where") == 1


@pytest.mark.parametrize("version", [1, 2])
def test_a_sparse_feature_that_nothing_reads_is_not_parsed(version):
    with tf.Graph().as_default() as graph:
        common = {
            "serialized": tf.compat.v1.placeholder(tf.string, [None], "examples"),
            "names": tf.constant([], tf.string),
            "sparse_keys": ["word0", "id0", "word1"],
            "sparse_types": [tf.string, tf.int64, tf.string],
            "dense_keys": ["absent"],
            "dense_defaults": [[1.5]],
            "dense_shapes": [[1]],
        }
        ragged = {"ragged_keys": [], "ragged_value_types": [], "ragged_split_types": []}
        if version == 1:
            parsed = tf.raw_ops.ParseExample(**common)
        else:
            parsed = tf.raw_ops.ParseExampleV2(**common, **ragged, num_sparse=3)
        read = parsed.sparse_values[1], parsed.sparse_shapes[2], parsed.dense_values[0]
        names = tuple(tf.identity(each).op.name for each in read)
    result, _ = rewritten(graph.as_graph_def(), Interface(("examples",), names), REQUESTS)
    (parser,) = result.find("ParseExample", "ParseExampleV2")
    assert list(parser.attrs["sparse_types"]) == [tf.int64, tf.string]


def test_an_id_outside_a_one_hot_counts_for_nothing():
    original = parse_graph(ONE_HOT, WEIGHTS)
    ids = np.array([0, 63, 64, -1, -2, 2**31 - 1, -(2**31)], np.int32)
    graph, _ = rewritten(original.to_graph_def(), original.interface, [{"ids": ids}])
    assert not graph.find("OneHot", "MatMul")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (ONE_HOT.replace("weights", "float32[64, 3](inf)"), "not finite"),
        (f"w = Const(weights){ONE_HOT.replace('weights', 'w')}z = Neg(w)", "can be looked up"),
        (ONE_HOT.replace("64", "8").replace("weights", "random(float32[8, 3])"), "wide enough"),
        (ONE_HOT.replace("0.0)", "0.5)"), "no one-hots"),
    ],
)
def test_one_hots_that_stay(text, reason):
    assert_declines(one_hots.optimize, text, reason, constants=WEIGHTS)


@pytest.mark.parametrize("join", ["AddN([{}])", "ConcatV2([{}], 1)"])
def test_weights_that_another_function_holds_are_stored_once(join):
    tables = {f"t{n}": WEIGHTS["weights"] * (n + 2) for n in range(12)}
    ids = "; ".join(f"i{n} = FloorMod(Placeholder(int32[None]), 64)" for n in range(12))
    terms = ", ".join(f"GatherV2(t{n}, i{n}, 0)" for n in range(12))
    text = f"""
        def other(a: float32):
            return AddN([a, weights, {", ".join(tables)}])
        {ids}
        z = PartitionedCall([Placeholder(float32[64, 3])], f=other, _noinline=True)
        y = {join.format(terms)}; product = MatMul(OneHot(i0, 64, 1.0, 0.0), weights)
    """
    graph = parse_graph(text, tables | WEIGHTS)
    run_default_passes(graph)
    held = (node.tensor for each in graph.library.graphs for node in each.find("Const"))
    assert len({tensor.key for tensor in held if tensor.size > 100}) == 13
    assert not graph.find("OneHot", "MatMul")


def test_traces_that_join_the_same_tables_still_merge_them():
    tables = {f"t{n}": WEIGHTS["weights"] * (n + 2) for n in range(12)}
    joined = f"ConcatV2([{', '.join(f'GatherV2({table}, {{0}}, 0)' for table in tables)}], 1)"
    text = f"""
        def other(a: int32):
            return {joined.format("Reshape(a, [-1])")}
        ids = Placeholder(int32[None])
        y = {joined.format("ids")}; z = PartitionedCall([ids], f=other, _noinline=True)
    """
    graph = parse_graph(text, tables)
    run_default_passes(graph)
    assert [each.count("GatherV2") for each in graph.library.graphs] == [1, 1]


def test_rows_are_still_filled_for_entries_that_are_fed():
    text = """
        fed = Placeholder(int64[None, 2]); shape = Placeholder(int64[2])
        places, ids, is_empty, _ = SparseFillEmptyRows(fed, Placeholder(int64[None]), shape, 0)
        rows = StridedSlice(places, [0, 0], [0, 1], [1, 1], ellipsis_mask=1, shrink_axis_mask=2)
        sums = SparseSegmentSum(random(float32[5, 2]), ids, rows)
        y = Select(is_empty, ZerosLike(sums), sums)
    """
    assert_declines(safe_lookups.optimize, text, "out of order")


@pytest.mark.parametrize(("count", "width"), [(3, 1), (12, 64)])
def test_few_or_wide_features_stay_apart(count, width):
    parts = (f"Mul(Neg(Placeholder(float32[None, {width}])), {n}.5)" for n in range(count))
    assert_declines(siblings.optimize, f"y = ConcatV2([{', '.join(parts)}], 1)", "too few")


def test_every_kind_of_feature_is_merged_at_once():
    parts = (
        f"Bucketize(Abs(Neg(Placeholder(float32[None, 1]))), boundaries=[{n // 12}.0])"
        for n in range(36)
    )
    graph = parse_graph(f"y = ConcatV2([{', '.join(parts)}], 1)")
    pipeline = Pipeline(graph, Settings(accuracy=ROUNDING))
    pipeline.run_plugin(Registry().register(BuiltinPass("", siblings.optimize, "").init_graph, "s"))
    assert graph.count("Bucketize") == 3


def test_a_check_of_a_shape_outlives_its_readers():
    original = parse_graph("""
        words = Placeholder(string[None])
        ids = EnsureShape(StringToHashBucketFast(words, num_buckets=5), shape=[2])
        y = Neg(Maximum(Max(ids, 0), 7))
    """)
    requests = [{"words": np.array(WORDS[:count], object)} for count in (2, 3)]
    graph, outcomes = rewritten(original.to_graph_def(), original.interface, requests)
    assert not graph.find("Max")
    assert [isinstance(each, str) for each in outcomes] == [False, True]


PARTITIONED = """
    ids = FloorMod(Placeholder({}[None]), 4); first = Const(random(float32[2, 3]))
    part = FloorMod(Cast(ids, DstT=int32), 2); row = FloorDiv(Cast(ids, DstT=int64), 2)
    r0, r1 = DynamicPartition(row, part, num_partitions=2)
    p0, p1 = DynamicPartition(Range(0, Size(ids), 1), part, num_partitions=2)
    found = GatherV2(first, r0, 0)
    y = ParallelDynamicStitch([p0, p1], [found, GatherV2(random(float32[2, 3]), r1, 0)])
"""
UNIQUE = """
    ids = Placeholder({}[None]); once, places = Unique(ids)
    y = SparseSegmentSum(GatherV2(random(float32[5, 2]), once, 0), places, [0, 0, 1])
"""


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (PARTITIONED.format("uint8"), "type"),
        (PARTITIONED.format("int32") + "    z = Neg(first)", "stored twice"),
        (UNIQUE.format("int16"), "type"),
    ],
)
def test_lookups_that_stay(text, reason):
    assert_declines(safe_lookups.optimize, text, reason)


@pytest.mark.parametrize(("producer", "id_type"), [(134, "int32"), (561, "int64")])
def test_ids_are_narrowed_for_a_release_without_kernels_for_int64(producer, id_type):
    original = parse_graph(UNIQUE.format("int64"))
    graph_def = original.to_graph_def()
    graph_def.versions.producer = producer
    for node in graph_def.node:
        for name in {"Tsegmentids", "sparse_gradient"} & {*node.attr}:
            del node.attr[name]
    requests = [{"ids": np.int64([4, last, 4])} for last in (0, 2**32, -(2**32))]
    graph, outcomes = rewritten(graph_def, original.interface, requests)
    assert not graph.find("Unique")
    assert graph["y"].inputs[1].dtype == id_type
    assert [isinstance(each, str) for each in outcomes] == [False, True, True]


@pytest.mark.slow
def test_random_models_are_clean_and_meet_every_pass(tmp_path):
    verdicts = {seed: examine(case_of(seed, COLUMNS), COLUMNS, tmp_path) for seed in range(8, 68)}
    assert not {seed: each for seed, each in verdicts.items() if each.kind != "clean"}
    fired = {name for each in verdicts.values() for name in each.passes}
    assert fired >= {"sparse-lookups", "one-hots", "sibling-features"}


@pytest.mark.slow
def test_a_tfx_export_loses_its_safe_lookups(real_models):
    report = tfgraft.optimize(real_models / "taxi-estimator" / "saved_model", verify=False).report
    assert report.before.ops["SparseFillEmptyRows"]
    assert not {"SparseFillEmptyRows", "SparseReshape", "Unique"} & report.after.ops.keys()
