"""Wide-and-deep models over sparse features, spelled by TensorFlow's own lookups.

Their requests have missing, repeated, negative and unknown values, empty strings and no rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft.testing.running import INIT, Trial
from tfgraft_api import Array, Interface

_WORDS = ("a", "b", "c", "d", "e", "f")
_REQUESTS = (  # The rows, the numbers of values in a row, and whether those may be invalid.
    (1, (1,), False),
    (4, (0, 1, 1, 2, 11), False),
    (3, (0, 1, 3), True),
    (3, (1,), True),
    (2, (0,), False),
    (0, (1,), False),
)


class ColumnsGraph(NamedTuple):
    graph_def: GraphDef
    interface: Interface
    trials: list[Trial]


@dataclass(frozen=True)
class _Column:
    source: str
    """"parsed", "dense", "filled" (parsed, with a default), "fed" (sparse) or "number"."""
    encoding: str
    use: str
    combiner: str
    size: int
    width: int
    parts: int
    key: str = ""

    @property
    def is_text(self) -> bool:
        return self.encoding in ("hashed", "crossed", "listed", "listed with buckets")


def _random_column(rng: Random) -> _Column:
    encodings = ("hashed", "crossed", "listed", "listed with buckets", "clamped", "raw")
    return _Column(
        source=rng.choice(("parsed", "parsed", "parsed", "dense", "filled", "fed", "number")),
        encoding=rng.choice(encodings),
        use=rng.choice(("embedded", "embedded", "weighted", "counted", "counted", "linear")),
        combiner=rng.choice(("sum", "mean", "sqrtn")),
        size=rng.choice((4, 6, 7)),
        width=rng.choice((1, 2, 3)),
        parts=rng.choice((1, 1, 1, 2, 3)),
    )


def columns_graph(seed: int) -> ColumnsGraph:
    """Most columns are like one of two others, so that there is something to merge."""
    rng = Random(f"columns {seed}")
    patterns, columns = [_random_column(rng) for _ in range(2)], []
    for index in range(rng.randint(1, 6)):
        field = rng.choice(("source", "encoding", "combiner", "size", "size", "size", "parts"))
        other = {field: getattr(_random_column(rng), field)}
        columns.append(replace(rng.choice(patterns), key=f"f{index}", **other))
    with tf.Graph().as_default() as graph:
        fetches = _Model(columns, rng).outputs()
        tf.compat.v1.tables_initializer(INIT)
    feeds = tuple(node.name for node in graph.get_operations() if node.type == "Placeholder")
    interface = Interface(feeds, tuple(each.op.name for each in fetches), (INIT,))
    return ColumnsGraph(graph.as_graph_def(), interface, list(_trials(columns, feeds, rng)))


class _Model:
    def __init__(self, columns: list[_Column], rng: Random) -> None:
        self._columns, self._rng = columns, rng
        self._numbers = np.random.default_rng(rng.getrandbits(32))
        self._tables: dict[tuple[int, int, int], list[tf.Tensor]] = {}
        spec = {c.key: tf.io.VarLenFeature(tf.string if c.is_text else tf.int64) for c in columns}
        spec |= {f"{c.key}_weight": tf.io.VarLenFeature(tf.float32) for c in columns}
        spec |= {f"{c.key}_number": tf.io.FixedLenFeature([1], tf.float32, [0.5]) for c in columns}
        self._parsed = tf.io.parse_example(_input("examples", tf.string, [None]), spec)

    def outputs(self) -> list[tf.Tensor]:
        rng, deep, wide = self._rng, [], []
        for column in self._columns:
            ids = self._ids(column)
            if column.use == "linear" or rng.random() < 0.3:
                ids_again = self._ids(column) if column.source == "parsed" else ids
                wide.append(self._embedded(replace(column, width=1, combiner="sum"), ids_again))
            if column.use != "linear":
                deep.append(
                    (self._counted if column.use == "counted" else self._embedded)(column, ids)
                )
            if not deep or rng.random() < 0.5:
                deep.append(
                    (self._number(column) - rng.choice((0.5, 2.0))) / rng.choice((3.0, 4.0))
                )
        joined = tf.concat(deep, 1)
        weights = self._weights(joined.shape[1], 3)
        if rng.random() < 0.05:
            weights[0, 0] = np.inf
        weights = tf.constant(weights)
        results = [tf.matmul(joined, weights), *([tf.add_n(wide)] if wide else [])]
        if rng.random() < 0.25:  # Then they must stay whole.
            results.append(tf.matmul(tf.ones_like(results[0]), weights, transpose_b=True))
        results += [rng.choice([*deep, *wide])] if rng.random() < 0.15 else []
        return [tf.identity(each, f"y{index}") for index, each in enumerate(results)]

    def _weights(self, *shape: int) -> Array:
        return self._numbers.normal(size=shape).astype(np.float32)

    def _number(self, column: _Column) -> tf.Tensor:
        return self._parsed[f"{column.key}_number"]

    def _ids(self, column: _Column) -> tf.SparseTensor:
        if column.source == "number":
            bounds = np.linspace(-1, self._rng.choice((1, 1, 2)), column.size - 1).tolist()
            buckets = tf.raw_ops.Bucketize(input=self._number(column), boundaries=bounds)
            rows = tf.range(count := tf.shape(buckets)[0])
            indices = tf.transpose(tf.cast(tf.stack([rows, tf.tile([0], [count])]), tf.int64))
            return tf.SparseTensor(indices, tf.reshape(buckets, [-1]), tf.shape(buckets, tf.int64))
        if column.source in ("parsed", "fed"):
            sparse = self._sparse(column)
            if column.encoding == "crossed":
                return tf.sparse.cross_hashed([sparse, sparse], column.size)
            return sparse.with_values(self._encoded(column, sparse.values))
        dense = self._encoded(column, self._dense(column))
        places = tf.where(tf.not_equal(dense, -1))
        return tf.SparseTensor(places, tf.gather_nd(dense, places), tf.shape(dense, tf.int64))

    def _sparse(self, column: _Column) -> tf.SparseTensor:
        parsed = self._parsed[column.key]
        if column.source != "fed":
            return parsed
        indices = _input(f"{column.key}_indices", tf.int64, [None, 2])
        shape = _input(f"{column.key}_shape", tf.int64, [2])
        return tf.SparseTensor(indices, _input(f"{column.key}_values", parsed.dtype, [None]), shape)

    def _dense(self, column: _Column) -> tf.Tensor:
        parsed = self._parsed[column.key]
        if column.source == "dense":
            return _input(column.key, parsed.dtype, [None, 1])
        shape = [parsed.dense_shape[0], 1]
        return tf.sparse.to_dense(tf.SparseTensor(parsed.indices, parsed.values, shape))

    def _encoded(self, column: _Column, values: tf.Tensor) -> tf.Tensor:
        size, rng = column.size, self._rng
        if column.encoding in ("hashed", "crossed"):
            return tf.strings.to_hash_bucket_fast(values, size)
        if column.encoding == "clamped":
            return tf.where(
                (values < 0) | (values >= size), tf.fill(tf.shape(values), np.int64(1)), values
            )
        if column.encoding == "raw":
            return values
        buckets = rng.choice((1, 1, 2)) if column.encoding == "listed with buckets" else 0
        words = _WORDS[rng.randrange(2) :][: min(size - buckets, 5)]
        entries = tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words), dtype=np.int64))
        if buckets:
            return tf.lookup.StaticVocabularyTable(entries, buckets).lookup(values)
        return tf.lookup.StaticHashTable(entries, rng.choice((-1, -1, 0))).lookup(values)

    def _embedded(self, column: _Column, ids: tf.SparseTensor) -> tf.Tensor:
        kind = column.size, column.width, column.parts
        if kind not in self._tables or self._rng.random() < 0.7:  # Otherwise it is shared.
            parts = np.array_split(self._weights(column.size, column.width), column.parts)
            self._tables[kind] = list(map(tf.constant, parts))
        weights = None
        if column.use == "weighted" and column.source == "parsed" and column.encoding != "crossed":
            weights = self._parsed[f"{column.key}_weight"]
        if self._rng.random() < 0.3:
            ids = tf.sparse.reshape(ids, [tf.shape(ids)[0], -1])
        options: dict[str, Any] = self._rng.choice([*[{}] * 12, {"default_id": 1}, {"max_norm": 1}])
        found = tf.compat.v1.nn.safe_embedding_lookup_sparse(
            self._tables[kind],
            ids,
            weights,
            column.combiner,
            partition_strategy=self._rng.choice(("div", "mod")),
            **options,
        )
        return tf.reshape(found, [tf.shape(found)[0], column.width])

    def _counted(self, column: _Column, ids: tf.SparseTensor) -> tf.Tensor:
        depth = column.size - self._rng.choice((0, 0, 1))
        forms: list[Callable[[tf.Tensor], tf.Tensor]] = [
            lambda x: tf.reduce_sum(tf.one_hot(x, depth), -2),
            lambda x: tf.reduce_max(tf.one_hot(x, depth), 1),
            lambda x: tf.raw_ops.DenseBincount(
                input=x, size=tf.cast(depth, x.dtype), weights=np.zeros(0, np.float32)
            ),
            lambda x: tf.cast(tf.one_hot(tf.reshape(x, [-1]), depth, 1, 0), tf.float32),
        ]
        if column.source in ("parsed", "fed"):
            padded = tf.sparse.to_dense(ids, self._rng.choice((-1, -1, -1, 0)))
            counts = self._rng.choices(forms[:2], (6, 1))[0](padded)
        else:
            shape = [ids.dense_shape[0], 1]
            padded = tf.sparse.to_dense(tf.SparseTensor(ids.indices, ids.values, shape), -1)
            counts = self._rng.choice(forms)(self._rng.choice([padded, tf.maximum(padded, 0)]))
        return tf.reshape(counts, [tf.shape(counts)[0], depth])


def _input(name: str, dtype: tf.DType, shape: list[int | None]) -> tf.Tensor:
    return tf.compat.v1.placeholder(dtype, shape, name)


def _trials(columns: list[_Column], names: tuple[str, ...], rng: Random) -> Iterator[Trial]:
    for rows, counts, is_odd in _REQUESTS:
        examples = [tf.train.Example() for _ in range(rows)]
        feeds: dict[str, Array] = {}
        for column in columns:
            pool: list[Any] = [0, 1, 2, 3, *([-1, -2, column.size] if is_odd else [])]
            if column.is_text:
                pool = [word.encode() for word in (*_WORDS, "", "unknown")]
            most = 1 if column.source == "filled" else None
            lists = [rng.choices(pool, k=rng.choice(counts))[:most] for _ in examples]
            for example, values in zip(examples, lists, strict=True):
                _add_features(example, column, values, rng)
            places = [(row, at) for row, values in enumerate(lists) for at in range(len(values))]
            if is_odd:
                rng.shuffle(places)
            dtype = object if column.is_text else np.int64
            feeds |= {
                column.key: np.array(rng.choices(pool, k=rows), dtype).reshape(rows, 1),
                f"{column.key}_indices": np.array(places, np.int64).reshape(-1, 2),
                f"{column.key}_values": np.array([lists[row][at] for row, at in places], dtype),
                f"{column.key}_shape": np.array([rows, max(map(len, lists), default=0)]),
            }
        feeds["examples"] = np.array([each.SerializeToString() for each in examples], object)
        label = f"{rows} rows of {counts} {'odd' if is_odd else 'usual'} values"
        yield Trial(label, {name: feeds[name] for name in names})


def _add_features(
    example: tf.train.Example, column: _Column, values: list[Any], rng: Random
) -> None:
    features = example.features.feature
    if values:
        own = features[column.key]
        (own.bytes_list if column.is_text else own.int64_list).value.extend(values)
        weights = rng.choices((1.5, 0.25, 1, 0, -1), k=len(values))
        features[f"{column.key}_weight"].float_list.value.extend(weights)
    if rng.random() < 0.8:
        features[f"{column.key}_number"].float_list.value.append(rng.choice((-2, -1, 0, 0.3, 1, 5)))
