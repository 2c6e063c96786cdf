"""Proven ranges: they hold of what the kernels compute, and they are tight enough to use."""

import re
from collections import Counter
from functools import partial
from math import inf
from random import Random

import numpy as np
import pytest
import tensorflow as tf

from tfgraft.runtime.item import HostItem
from tfgraft.testing import assert_rewrites, parse_graph
from tfgraft_api import EXACT, Graph, Interface, Settings, analysis, decline, op, rule
from tfgraft_api.analysis import Range, Ranges
from tfgraft_api.analysis.intervals import any_of_type, float_info

raw = tf.raw_ops
INPUTS = """
x = Placeholder(float32[None, 4]); ids = Placeholder(int32[None]); words = Placeholder(string[None])
mask = Cast(Greater(x, 0.0), DstT=float32); unit = Mul(Relu6(mask), 1.0)
bucket = StringToHashBucketFast(words, num_buckets=1000)
centered = Sub(x, Mean(x, -1, keep_dims=True))
spread = AddV2(Mean(Square(centered), -1, keep_dims=True), 1e-12)
"""
INT32 = Range(-(2**31), 2**31 - 1)
NAN = True


def hosted(graph):
    """A graph whose shapes can be inferred."""
    HostItem(graph, Settings())
    return graph


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("Identity(x)", Range(-inf, inf, NAN)),
        ("Mul(Sub(1.0, mask), -10000.0)", Range(-10000, 0)),
        ("Mul(mask, Log(0.0))", Range(-inf, 0, NAN)),
        ("Relu(x)", Range(0, inf, NAN)),
        ("Relu6(Cast(ids, DstT=float32))", Range(0, 6)),
        ("Softmax(mask)", Range(0, 1)),
        ("Sigmoid(x)", Range(0, 1, NAN)),
        ("Rsqrt(mask)", Range(-inf, inf, NAN)),
        ("Sum(mask, 1)", Range(0, 4)),
        ("Max(mask, 1)", Range(0, 1)),
        ("Max(mask, 0)", Range(-inf, inf, NAN)),
        ("MatMul(mask, [[1.0, -2.0], [3.0, -1.0], [-1.0, 0.5], [1.0, 1.0]])", Range(-3, 5)),
        ("Einsum(mask, mask, equation='ab,cb->ac')", Range(0, 4)),
        ("Mul(centered, Rsqrt(spread))", Range(-2, 2, NAN)),
        ("Mul(x, Rsqrt(spread))", Range(-inf, inf, NAN)),
        ("GatherV2([2.0, -3.0], ids, 0)", Range(-3, 2)),
        ("Identity(bucket)", Range(0, 999)),
        ("GreaterEqual(GatherV2(bucket, ids, 0), 0)", Range(1, 1)),
        ("Cast(bucket, DstT=int8)", Range(-128, 127)),
        ("SelectV2(LogicalOr(Less(ids, 0), Greater(ids, 9)), 4, ids)", Range(0, 9)),
        ("SelectV2(LogicalAnd(Less(ids, 0), Greater(ids, 9)), 4, ids)", INT32),
        ("Select(LogicalNot(LessEqual(5, ids)), ids, ZerosLike(ids))", Range(INT32.low, 4)),
        ("SelectV2(NotEqual(bucket, 0), bucket, int64(7))", Range(1, 999)),
        ("SelectV2(NotEqual(bucket, 5), bucket, int64(7))", Range(0, 999)),
        ("GatherV2(ids, Reshape(Where(Greater(ids, -1)), [-1]), 0)", Range(0, INT32.high)),
        ("GatherV2(ids, Reshape(Where(Greater(ids, [[-1]])), [-1]), 0)", INT32),
        ("Max(bucket, 0)", Range(-(2**63), 999)),
        ("UpperBound([[0.0, 1.0]], x)", Range(0, 2)),
        ("Shape(x)", Range(0, INT32.high)),
        ("AddV2(Shape(x), 1)", INT32),
        ("Abs(ids)", INT32),
        ("FloorMod(ids, 7)", Range(0, 6)),
        ("Cast(Relu6(x), DstT=int32)", INT32),
        ("Floor(AddV2(RandomUniform(ids, dtype=float32), 1.0))", Range(1, 1)),
    ],
)
def test_what_is_proved(expression, expected):
    found = Ranges().of(hosted(parse_graph(f"{INPUTS}y = {expression}")).value("y"))
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high), rel=1e-4)
    assert found.may_be_nan == expected.may_be_nan


def test_an_assumption_holds_downstream_and_results_come_out_of_branches():
    graph = parse_graph("""
        def small(a: int32): return FloorMod(a, 3)
        def large(a: int32): return Minimum(Maximum(a, 5), 9)
        n = Placeholder(int32[()])
        next = AddV2(Minimum(n, 10), 1)
        chosen = StatelessIf(Less(n, 0), n, then_branch=small, else_branch=large)
    """)
    assert Ranges({graph.value("n"): Range(0, inf)}).of(graph.value("next")) == Range(1, 11)
    assert Ranges().of(graph.value("chosen")) == Range(0, 9)


@pytest.mark.parametrize(
    "text",
    [
        "c = Relu6(1.0); y = Neg(c); feed(c)",
        "c = Fill([2], 1.0); y = Neg(c); z = InplaceAdd(c, [0], [5.0])",
        "y = Neg(VariableV2(float32[2]))",
    ],
)
def test_nothing_is_known_of_what_is_fed_or_written_to(text):
    assert Ranges().of(parse_graph(text).value("y")) == Range(-inf, inf, NAN)


TABLE = "key_dtype=string, value_dtype=int64, shared_name='words'"
FILL = "LookupTableImportV2({}, string(['a', 'b']), {})".format
FROM_FILE = "InitializeTableFromTextFileV2(t, string('f'), key_index=-2, value_index={})".format
INT64 = Range(-(2**63), 2**63 - 1)


@pytest.mark.parametrize(
    ("fillers", "expected"),
    [
        ([FILL("t", "int64([3, 8])")], Range(-1, 8)),
        (
            [FILL("t", "int64([3, 8])"), FILL(f"HashTableV2({TABLE})", "int64([0, 9])")],
            Range(-1, 9),
        ),
        ([FILL("t", "int64([3, 8])"), FILL("Placeholder(resource[()])", "int64([0, 9])")], INT64),
        ([FILL("t", "Placeholder(int64[2])")], INT64),
        ([FROM_FILE("-1, vocab_size=7")], Range(-1, 6)),
        ([FROM_FILE("1")], INT64),
        ([], INT64),
    ],
)
def test_a_lookup_gives_its_default_or_what_fills_the_table(fillers, expected):
    lines = [f"fill{index} = {filler}" for index, filler in enumerate(fillers)]
    find = "y = LookupTableFindV2(t, Placeholder(string[2]), int64(-1))"
    text = "\n".join([f"t = HashTableV2({TABLE})", *lines, find])
    assert Ranges().of(parse_graph(text).value("y")) == expected
    assert Ranges().of(parse_graph(text.replace("Hash", "MutableHash")).value("y")) == INT64


@rule(op.Minimum("x", 5.0), accuracy=EXACT)
def drop_idle_ceiling(x):
    return x if Ranges().of(x).is_within(high=5) else decline("it may be reached")


def test_only_a_proof_that_needs_a_size_guards_it():
    ids = "i = Placeholder(int32[2, 4]); "
    ones = "Cast(Less({}, 0), DstT=float32)".format
    for reduce, source in (("Neg({})", "i"), ("Sum({}, 1)", "EnsureShape(i, shape=[2, 4])")):
        before = f"{ids}y = Abs(Minimum({reduce.format(ones('i'))}, 5.0))"
        assert_rewrites(drop_idle_ceiling, before, f"{ids}y = Abs({reduce.format(ones(source))})")


FLOATS = (tf.float32, tf.float32, tf.float64, tf.float16, tf.bfloat16)
INTEGERS = (tf.int32, tf.int64, tf.int8, tf.uint8)
MAGNITUDES = (0, 1e-40, 1e-20, 1e-7, 0.1, 0.5, 1, 1, 3, 7.9, 17, 88.5, 1e4, 2**31, 1e20, 3e38, inf)
SIDE = 8
EQUATIONS = (
    "ab,bc->ac",
    "ab,cb->ca",
    "...b,...b->...",
    "ab,ab->",
    "ab,cd->ad",
    "aa,bb->",
    "aa,ab->b",
)
EACH_OP_AS_IT_IS = tf.compat.v1.ConfigProto(
    graph_options={"place_pruned_graph": True, "rewrite_options": {"disable_meta_optimizer": True}}
)


def normalized(x, rng):
    c = x - (mean := tf.reduce_mean(x, -1, keepdims=True))
    squares = rng.choice([tf.square(c), c * c, tf.math.squared_difference(x, mean)])
    total = rng.choice([tf.reduce_mean, tf.reduce_sum])(squares, -1, keepdims=True)
    padded = rng.choice([tf.add, tf.maximum])(total, rng.choice([0, 1e-30, 1e-5]))
    return c * tf.math.rsqrt(padded) if rng.random() < 0.5 else c / tf.sqrt(padded)


def image(x):
    return tf.reshape(x, [1, 4, 4, 4])


def volume(x):
    return tf.reshape(x, [1, 2, 2, 4, 4])


def indices(x):
    return tf.where(x > 0)


def free(x):
    """The rows, as many as there may be."""
    return tf.boolean_mask(x, x[:, 0] > 0)


def words(x):
    return tf.as_string(tf.cast(x, tf.float32))


def _steps(op_types, step):
    return [partial(step, partial(_call, name)) for name in op_types.split()]


def _call(op_type, *operands, **attrs):
    return getattr(raw, op_type).__wrapped__(*operands, **attrs)


ON_NUMBERS = [
    *_steps(
        "Abs Neg Square Sign Round Relu Relu6 ZerosLike OnesLike Snapshot StopGradient Shape Size",
        lambda f, x, y, z, rng: f(x),
    ),
    *_steps(
        """Add AddV2 Sub Mul Div FloorDiv FloorMod Maximum Minimum SquaredDifference Less LessEqual
        Greater GreaterEqual Equal NotEqual""",
        lambda f, x, y, z, rng: f(x, y),
    ),
    *_steps(
        "Sum Mean Max Min Cumsum",
        lambda f, x, y, z, rng: f(rng.choice([x, free(x)]), rng.choice([0, -1])),
    ),
    *_steps("LogicalAnd LogicalOr", lambda f, x, y, z, rng: f(x < y, y <= z)),
    *_steps("All Any", lambda f, x, y, z, rng: f(free(x) <= y[0], 0)),
    *_steps("Select SelectV2", lambda f, x, y, z, rng: f(~(x < y), y, z)),
    lambda x, y, z, rng: x * x,
    lambda x, y, z, rng: tf.einsum(rng.choice(EQUATIONS), x, y),
    lambda x, y, z, rng: tf.einsum("ab->a", x),
    lambda x, y, z, rng: tf.function(tf.maximum)(x, y),
    lambda x, y, z, rng: tf.while_loop(lambda n, _: n < 2, lambda n, a: (n + 1, a - y), (0, x))[1],
    lambda x, y, z, rng: tf.add_n([x, y, z]),
    lambda x, y, z, rng: tf.nn.bias_add(x, y[0]),
    lambda x, y, z, rng: raw.ClipByValue(t=x, clip_value_min=y, clip_value_max=z),
    lambda x, y, z, rng: tf.cast(x, rng.choice([*FLOATS, *INTEGERS, tf.bool])),
    lambda x, y, z, rng: raw.Cast(x=x, DstT=rng.choice(FLOATS), Truncate=True),
    lambda x, y, z, rng: tf.matmul(x, y, rng.random() < 0.5, rng.random() < 0.5),
    lambda x, y, z, rng: raw.BatchMatMulV2(x=x, y=y, adj_x=rng.random() < 0.5, adj_y=True),
    lambda x, y, z, rng: tf.matmul(free(x), free(x), transpose_a=True),
    lambda x, y, z, rng: tf.concat([tf.split(x, 2)[1], tf.unstack(tf.stack([y, z]))[1][:4]], 0),
    lambda x, y, z, rng: tf.pad(tf.pad(x, [[1, 0]] * 2, constant_values=y[0, 0]), [[1, 0]] * 2),
    lambda x, y, z, rng: tf.one_hot(tf.range(SIDE), SIDE, x[0, 0], y[0, 0]),
    lambda x, y, z, rng: tf.fill([SIDE, SIDE], tf.identity_n([x, y])[1][0, 0]),
    lambda x, y, z, rng: tf.unique(tf.nn.top_k(tf.linalg.band_part(x, 1, 1))[0][:, 0])[0],
    lambda x, y, z, rng: tf.gather(x, tf.unique(tf.cast(y[0] > 0, tf.int32))[1]),
    lambda x, y, z, rng: tf.sparse.to_dense(
        tf.sparse.fill_empty_rows(
            tf.SparseTensor(indices(x), tf.gather_nd(x, indices(x)), [SIDE, SIDE]), y[0, 0]
        )[0],
        z[0, 0],
    ),
    lambda x, y, z, rng: tf.strings.to_hash_bucket_fast(words(x), rng.choice([1, 3])),
    lambda x, y, z, rng: tf.strings.length(words(x)),
    lambda x, y, z, rng: raw.Bucketize(input=tf.cast(x, tf.float32), boundaries=[-1, 0, 2]),
    lambda x, y, z, rng: tf.compat.v1.cond(x[0, 0] > 0, lambda: y, lambda: -z),
]
FUNCTIONS = """
    Sqrt Rsqrt Reciprocal Inv Floor Ceil Round Exp Log Sin Cos Elu Softplus Sigmoid Tanh Erf Erfc
"""
ON_FLOATS = [
    *_steps(
        f"{FUNCTIONS} Rint Softmax LogSoftmax IsNan IsFinite",
        lambda f, x, y, z, rng: f(x),
    ),
    *_steps(
        "AvgPool MaxPool",
        lambda f, x, y, z, rng: f(image(x), ksize=[1, 3, 3, 1], strides=[1] * 4, padding="SAME"),
    ),
    lambda x, y, z, rng: x / y,
    lambda x, y, z, rng: normalized(x, rng),
    lambda x, y, z, rng: normalized(x, rng),
    lambda x, y, z, rng: tf.nn.leaky_relu(x, rng.choice([-2, 0, 0.2, 3])),
    lambda x, y, z, rng: tf.random.stateless_uniform([SIDE, SIDE], [1, 2], dtype=x.dtype),
    lambda x, y, z, rng: tf.nn.conv2d(image(x), weights(y, [2, 2, 4, 4]), 1, "SAME"),
    lambda x, y, z, rng: tf.nn.conv3d(volume(x), weights(y, [1, 2, 2, 4, 4]), [1] * 5, "SAME"),
    lambda x, y, z, rng: tf.nn.depthwise_conv2d(
        image(x), weights(y, [4, 4, 4, 1]), [1] * 4, "SAME"
    ),
    lambda x, y, z, rng: raw.FusedBatchNormV3(
        x=tf.cast(image(x), tf.float32),
        is_training=False,
        **{
            name: tf.cast(each[0, :4], tf.float32)
            for name, each in {"scale": y, "offset": z, "mean": z, "variance": abs(y)}.items()
        },
    )[0],
]


def weights(y, shape):
    known = tf.get_static_value(y)
    return tf.reshape(y, shape) if known is None else tf.constant(known.reshape(shape))


def random_range(rng, dtype):
    scale = rng.choice([MAGNITUDES, MAGNITUDES[4:12], MAGNITUDES[4:9], (0, 1, inf)])
    low, high = sorted(rng.choice(scale) * rng.choice([-1, 1, 1]) for _ in range(2))
    if dtype.is_floating:
        return Range(low, high, rng.random() < 0.1).stored_as(dtype)
    return Range(
        *(
            int(np.clip(end, dtype.min, dtype.max // 2 * 2 - 1024 * (dtype.size > 4)))
            for end in (low, high)
        )
    )


def elements(rng, allowed, dtype):
    """The ends, by themselves or mixed with what lies between."""
    choices = [allowed.low, allowed.high]
    if rng.random() < 0.6:
        low, high = (np.clip(float(end), -1e4, 1e4) for end in choices)
        between = [-0.0, *(s * m for m in MAGNITUDES for s in (1, -1))]
        between += [rng.uniform(low, high) for _ in range(20)]
        choices += [number for number in between if number in allowed]
    choices = rng.sample(choices, rng.choice([1, 2, len(choices)])) + [np.nan] * allowed.may_be_nan
    with np.errstate(all="ignore"):
        numbers = [dtype.as_numpy_dtype(rng.choice(choices)) for _ in range(SIDE * SIDE)]
    return np.array(numbers).reshape(SIDE, SIDE)


def random_graph(rng):
    """Matrices of one type, each computed from earlier ones. Gives the inputs' ranges too."""
    dtype = rng.choice([*FLOATS, tf.int32, tf.int64])
    fed = {tf.compat.v1.placeholder(dtype, [SIDE] * 2): random_range(rng, dtype) for _ in range(5)}
    pool = [*fed, *(tf.constant(elements(rng, random_range(rng, dtype), dtype)) for _ in range(3))]
    for _ in range(40):
        step = rng.choice(ON_NUMBERS + ON_FLOATS * dtype.is_floating)
        result = step(*(rng.choice(rng.choice([pool[:8], pool])) for _ in range(3)), rng)
        if result.shape.num_elements() == SIDE * SIDE:
            pool.append(tf.reshape(tf.cast(result, dtype), [SIDE, SIDE]))
    return fed


def violations(seed, proved):
    rng = Random(seed)
    with tf.Graph().as_default() as built:
        fed = random_graph(rng)
    graph = Graph.from_graph_def(built.as_graph_def())
    graph.interface = Interface(feeds=tuple(tensor.name for tensor in fed))
    ranges = Ranges({hosted(graph).value(tensor.name): each for tensor, each in fed.items()})
    values = (value for node in graph for value in node.outputs if node.op != "Const")
    claims = {v: r for v in values if (r := ranges.of(v)) != any_of_type(v.dtype)}
    with tf.compat.v1.Session(graph=built, config=EACH_OP_AS_IT_IS) as session:
        for _ in range(6):
            feeds = {tensor: elements(rng, each, tensor.dtype) for tensor, each in fed.items()}
            for value, array in run(session, claims, feeds):
                numbers = array[array == array].tolist() if array.ndim else [array.item()]
                proved[value.op] += 1
                has_nan = bool((array != array).any())
                outside = [n for n in numbers if n == n and n not in claims[value]]
                if outside or has_nan > claims[value].may_be_nan:
                    operands = [ranges.of(each) for each in value.inputs]
                    yield seed, value, value.dtype, operands, claims[value], outside[:3]


def run(session, values, feeds):
    """Without the nodes whose kernel is missing or fails, and what follows them."""
    while values:
        try:
            arrays = session.run([f"{v.node.name}:{v.port}" for v in values], feeds)
            return zip(values, map(np.asarray, arrays), strict=True)
        except tf.errors.OpError as error:
            failed = next(iter(values)).node.graph[re.search(r"{{node (\S+)}}", error.message)[1]]
            lost = set(analysis.descendants([failed]))
            values = [value for value in values if value.node not in lost]
    return ()


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 80), marks=pytest.mark.slow)])
def test_the_kernels_keep_to_the_ranges(seeds):
    proved = Counter()
    assert [found for seed in seeds for found in violations(seed, proved)] == []
    assert len(proved) > 70


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=lambda dtype: dtype.name)
def test_approximations_keep_to_the_ranges_at_every_magnitude(dtype):
    largest = float(float_info(dtype).max)
    sizes = [*MAGNITUDES, *np.linspace(0, 20, 60), *np.geomspace(1 / largest, largest / 2, 60)]
    sizes += [largest, *(np.log(largest) + np.linspace(-2, 2, 20))]
    with np.errstate(over="ignore"):
        x = np.array([*sizes, *np.negative(sizes)]).astype(dtype.as_numpy_dtype)
    for name in FUNCTIONS.split():
        graph = parse_graph(f"x = Placeholder({dtype.name}[None]); y = {name}(x)")
        for number, result in zip(x.tolist(), _call(name, x).numpy().tolist(), strict=True):
            found = Ranges({graph.value("x"): Range(number, number)}).of(graph.value("y"))
            assert found.may_be_nan if np.isnan(result) else result in found, (name, number, result)
