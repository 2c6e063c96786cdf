"""Watch the original's table lookups: which keys each table has, and whether a call hit one.

A lookup that misses gives the default, whatever the table holds, and so shows nothing. The nodes
that watch write to a file, which works inside any function and with any loader.
"""

from __future__ import annotations

import base64
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.framework.types_pb2 import DT_BOOL, DT_INT32, DT_INT64, DT_STRING, DT_VARIANT

from tfgraft.execution.graph_index import Body, GraphIndex, attr_of, data_inputs, node_of, value_of
from tfgraft.execution.inserting import Inserter, after

FINDS = ("LookupTableFind", "LookupTableFindV2")
MAX_KEYS = 64
_LOG = "lookups"


class Site(NamedTuple):
    """A node that looks keys up."""

    function: str
    node: str

    @classmethod
    def of(cls, body: Body, node: NodeDef) -> Site:
        return cls(body.function.signature.name if body.function else "", node.name)


class Lookup(NamedTuple):
    site: Site
    table: str
    """Stands for one table of one loaded model."""
    is_hit: bool


class LookupLog:
    """What the nodes of `add_watchers` wrote, in the folder where their model runs."""

    def __init__(self, graph: GraphIndex, folder: Path) -> None:
        self._sites = [Site.of(body, node) for body, node in _finds(graph)]
        self._path = folder / _LOG
        self._keys: dict[str, NDArray[Any]] = {}
        self._tables: dict[Site, dict[str, None]] = defaultdict(dict)

    def take(self) -> set[Lookup]:
        """The lookups since the last time."""
        self._path.touch()
        lines = self._path.read_text().split("\n")[:-1]  # A crash may leave half a line.
        self._path.unlink()
        lookups = set()
        for kind, table, *rest in sorted(line.split(" ") for line in lines):
            if kind == "keys":
                self._keys[table] = _some_keys(rest[0])
            else:
                lookups.add(lookup := Lookup(self._sites[int(kind)], table, rest == ["1"]))
                self._tables[lookup.site][table] = None
        return lookups

    @property
    def tables_seen(self) -> int:
        return sum(map(len, self._tables.values())) + len(self._keys)

    def keys_at(self, site: Site) -> list[NDArray[Any]]:
        """Some keys of each table that it has been seen to use."""
        return [self._keys[table] for table in self._tables[site] if self._has_keys(table)]

    def never_hit(self, sites: Iterable[Site], lookups: Collection[Lookup]) -> list[Site]:
        """Those that never ran, and one for each table that has keys but gave only defaults."""
        hit = {lookup.table for lookup in lookups if lookup.is_hit}
        missed = {
            lookup.table: lookup.site
            for lookup in sorted(lookups)
            if lookup.table not in hit and self._has_keys(lookup.table)
        }
        return sorted({*missed.values(), *set(sites).difference(each.site for each in lookups)})

    def _has_keys(self, table: str) -> bool:
        return table in self._keys and self._keys[table].size > 0


def sites_run_by(graph: GraphIndex, nodes: Collection[NodeDef]) -> list[Site]:
    """Among those nodes of the main graph, and in the functions that they reach."""
    bodies = map(graph.body, sorted(graph.functions_run_by(nodes)))
    placed = [(graph.main, nodes), *((body, body.node_defs) for body in bodies)]
    return [Site.of(body, node) for body, each in placed for node in each if node.op in FINDS]


def add_watchers(graph_def: GraphDef) -> None:
    for number, (body, find) in enumerate(list(_finds(GraphIndex(graph_def)))):
        if attr_of(find, "Tout").type != DT_VARIANT and len(data_inputs(find)) == 3:
            _Watcher(body, find).attach(number)


def _finds(graph: GraphIndex) -> Iterator[tuple[Body, NodeDef]]:
    for body in graph.bodies():
        yield from ((body, node) for node in body.node_defs if node.op in FINDS)


def _some_keys(encoded: str) -> NDArray[Any]:
    """The same ones in whatever order the table lists them."""
    keys = value_of(TensorProto.FromString(base64.urlsafe_b64decode(encoded)))
    if keys is None or not keys.size:
        return np.empty(0)
    axis = 0 if keys.size > len(keys) and keys.dtype != object else None
    distinct, counts = np.unique(keys, return_counts=True, axis=axis)
    real = distinct[counts == 1]  # A dense table also lists its free buckets.
    return np.asarray(real[np.linspace(0, len(real) - 1, min(len(real), MAX_KEYS), dtype=int)])


class _Watcher(Inserter):
    """Adds the nodes that run before one lookup."""

    def __init__(self, body: Body, find: NodeDef) -> None:
        super().__init__(body, find, "watch")
        self._find = find
        self._handle, self._keys, self._default = data_inputs(find)
        self._key_type, self._value_type = attr_of(find, "Tin"), attr_of(find, "Tout")

    def attach(self, number: int) -> None:
        find = self._find
        found = self.add(find.op, *find.input, Tin=self._key_type, Tout=self._value_type)
        in_frame = after(found)
        handle_type = tf.resource.as_datatype_enum if find.op.endswith("V2") else DT_STRING
        table = self._as_text(self._handle, handle_type, in_frame)
        logged = self._log(in_frame, str(number), table, self._is_hit(found))
        find.input.extend([logged, self._log_keys_once(table, in_frame)])

    def _is_hit(self, found: str) -> str:
        differs = self.add("NotEqual", found, self._default, T=self._value_type)
        is_number = self.add("Equal", found, found, T=self._value_type)
        hits = self.add("LogicalAnd", differs, is_number)
        flat = self.add("Reshape", hits, self.constant([-1], found), T=DT_BOOL)
        is_hit = self.add("Any", flat, self.constant(0, found))
        digit = self.add("Cast", is_hit, SrcT=DT_BOOL, DstT=DT_INT32)
        return self.add("AsString", digit, T=DT_INT32)

    def _log_keys_once(self, table: str, in_frame: str) -> str:
        """A lookup may run in a loop, and a table may be large."""
        types = {"Tin": DT_STRING, "Tout": DT_INT64}
        kinds = {"key_dtype": DT_STRING, "value_dtype": DT_INT64}
        logged = self.add("MutableHashTableV2", in_frame, shared_name="tfgraft_logged", **kinds)
        no, yes = (self.constant(np.int64(flag), in_frame) for flag in (0, 1))
        flag = self.add("LookupTableFindV2", logged, table, no, **types)
        is_logged = self.add("Equal", flag, yes, T=DT_INT64)
        switch = node_of(self.add("Switch", is_logged, is_logged, T=DT_BOOL))
        ports = ("output_false:0", "output_true:0") if self._body.function else ("0", "1")
        first_time = self.add("Identity", f"{switch}:{ports[0]}", T=DT_BOOL)
        branch = after(first_time)
        export = self._find.op.replace("Find", "Export")
        keys = self.add(
            export, self._handle, branch, Tkeys=self._key_type, Tvalues=self._value_type
        )
        written = self._log(branch, "keys", table, self._as_text(keys, self._key_type, branch))
        marked = self.add("LookupTableInsertV2", logged, table, yes, written, **types)
        done = self.add("Identity", first_time, after(marked), T=DT_BOOL)
        return after(self.add("Merge", done, f"{switch}:{ports[1]}", T=DT_BOOL, N=2))

    def _as_text(self, tensor: str, dtype: object, wait: str) -> str:
        serialized = self.add("SerializeTensor", tensor, wait, T=dtype)
        return self.add("EncodeBase64", serialized, pad=True)

    def _log(self, wait: str, kind: str, *words: str) -> str:
        words = (self.constant(kind, wait), *words)
        line = self.add("StringJoin", *words, N=len(words), separator=" ")
        return after(self.add("PrintV2", line, output_stream=f"file://./{_LOG}"))
