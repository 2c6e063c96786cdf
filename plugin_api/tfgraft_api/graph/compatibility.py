"""Keeping a model runnable by the TensorFlow that wrote it, which is often older than this one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.types_pb2 import DataType

from tfgraft_api import ops
from tfgraft_api.graph.attributes import Attributes, interned
from tfgraft_api.ops.releases import Feature, Release, first_release, release_named, releases
from tfgraft_api.status import Code, StatusError

if TYPE_CHECKING:
    from tfgraft_api.graph.library import Library

_OLDER_SPELLINGS = {"AddV2": "Add"}
# Many other ops were in tf.contrib, under the same name, long before a release registered them.
_DATING_OPS = ops.PORTABLE | ops.CALLS | {"FusedBatchNormV3", "Einsum"}
_LONGEST_CHOICE = 100
"""A longer string is data, such as a compiled blob, and no value that a release added."""


class TooNewError(StatusError):
    """An edit needs an op, attribute or value that the model's TensorFlow lacks.

    A rule is then declined. Unless a whole-graph pass catches it, that pass's edits to the graph
    are undone and the run goes on.
    """

    def __init__(self, feature: Feature, present: Release) -> None:
        needed = first_release(feature).lowest_name
        message = (
            f"{describe(feature)} needs TensorFlow {needed}, and the model is for {present.name} "
            f"(--tensorflow {needed} allows it)"
        )
        super().__init__(Code.FAILED_PRECONDITION, message)


class Compatibility:
    """What may be written: all that one release has, and whatever the model came with."""

    def __init__(self, used: Iterable[Feature] = (), producer: int | None = None) -> None:
        """`producer` is that of the `GraphDef`. None means that this TensorFlow will run it."""
        self.used = frozenset(used)
        self.release = releases()[-1] if producer is None else _oldest_release(self.used, producer)
        """The oldest TensorFlow that must be able to run the result."""
        self.missed: set[Feature] = set()
        """What edits have asked for in vain."""
        self.is_portable = False
        """Whether the result must also convert wherever the model does."""

    def adapted(self, attrs: Attributes) -> Attributes:
        """The same op and attributes as the release spells them, or a `TooNewError`."""
        late = attrs.derived("late features", lambda: _late_features(attrs))
        if not (unused := [feature for feature in late if feature not in self.used]):
            return attrs
        # Even where the release has them: TensorFlow strips defaults for the sake of older servers.
        defaults = interned(attrs.op, ()).encoded
        names = [feature[1] for feature in unused if len(feature) == 2]
        if idle := tuple(name for name in names if attrs.encoded[name] == defaults.get(name)):
            return self.adapted(attrs.updated({}, without=idle))
        newest = max(unused, key=first_release)
        if first_release(newest) <= self.release:
            return attrs
        if attrs.op in _OLDER_SPELLINGS:
            return self.adapted(interned(_OLDER_SPELLINGS[attrs.op], attrs.written))
        self.missed.add(newest)
        raise TooNewError(newest, self.release)

    @contextmanager
    def allowing(self, op: str) -> Iterator[None]:
        """For an op that the host spells in older ones before it writes the model."""
        own = self.release
        self.release = max(own, first_release((op,)))
        try:
            yield
        finally:
            self.release = own

    def too_new(self, features: Iterable[Feature]) -> set[Feature]:
        return {f for f in features if first_release(f) > self.release and f not in self.used}


def features_in(library: Library) -> set[Feature]:
    """The ops, attributes and values that a model's nodes are written with."""
    distinct = {id(node.attrs): node.attrs for graph in library.graphs for node in graph.nodes}
    return {feature for attrs in distinct.values() for feature in _features(attrs)}


def describe(feature: Feature) -> str:
    op, *attribute = feature
    return f"{op} with {'='.join(attribute)}" if attribute else op


def _features(attrs: Attributes) -> Iterable[Feature]:
    yield (attrs.op,)
    for name, data in attrs.written:
        yield attrs.op, name
        value = AttrValue.FromString(data)
        for dtype in [value.type] if value.type else value.list.type:
            if dtype in DataType.DESCRIPTOR.values_by_number:
                yield attrs.op, name, DataType.Name(dtype)
        if 0 < len(value.s) <= _LONGEST_CHOICE:
            yield attrs.op, name, value.s.decode(errors="surrogateescape")


def _late_features(attrs: Attributes) -> list[Feature]:
    return [feature for feature in _features(attrs) if first_release(feature).position]


def _oldest_release(used: Collection[Feature], producer: int) -> Release:
    """Of the releases that write this producer, the first that has what the model uses."""
    if producer:
        # A nightly build has a producer of its own, and all that the release before it has.
        known = max((r.producer for r in releases() if r.producer <= producer), default=None)
        candidates = [r for r in releases() if r.producer == known] or releases()[:1]
    else:
        # Old releases drop the producer as they freeze a graph. Before 2.0, `+` gave an Add.
        assumed = release_named("2.0" if ("AddV2",) in used else "1.12")
        assert assumed
        candidates = releases()[assumed.position :]
    needed = [first_release(f) for f in used if len(f) > 1 or f[0] in _DATING_OPS]
    return min(max([candidates[0], *needed]), candidates[-1])
