"""A model, and the calls of it that are timed or traced."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.execution.graph_index import attr_of
from tfgraft.execution.loaders import Arrays, Loader, Request
from tfgraft.execution.sandbox import LoadSpec
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.samples import SampleUse
from tfgraft_api import Array, Graph, ops


@dataclass(frozen=True)
class Workload:
    spec: LoadSpec
    requests: Sequence[Request]
    """The user's mix, or one guess."""
    loader: Loader = Loader.SESSION
    timeout_factor: float = 1.0
    """Multiplies the time that a call may take."""
    signature: str | None = None
    inputs: Mapping[str, list[int]] = field(default_factory=dict)
    """The shape of each feed in `request`, by the name that the model's users know."""
    free_inputs: Sequence[str] = ()
    """Those that may also be fed in other shapes."""
    samples: SampleUse | None = None

    @property
    def request(self) -> Request:
        """The typical one."""
        return self.requests[typical([each.feeds for each in self.requests])]

    @classmethod
    def of_graph(
        cls, graph_def: GraphDef, fetches: Sequence[str], given: Arrays | None = None
    ) -> Workload:
        """The placeholders that are not `given` get made-up values, and need a full shape."""
        placeholders = (node for node in graph_def.node if node.op in ops.PLACEHOLDERS)
        feeds = {f"{node.name}:0": _made_up(node) for node in placeholders}
        feeds |= {name: array for name, array in (given or {}).items() if name in feeds}
        meta_graph = MetaGraphDef(graph_def=graph_def)
        model = StoredModel(Format.GRAPH_DEF, None, (meta_graph,), None, graph_def.ByteSize())
        spec = LoadSpec(model, meta_graph, (), sum(array.nbytes for array in feeds.values()))
        shapes = {name: list(array.shape) for name, array in feeds.items()}
        return cls(spec, [Request(feeds, fetches)], inputs=shapes)

    @classmethod
    def empty(cls) -> Workload:
        """A call that computes nothing."""
        graph = Graph()
        feed = graph.add("Placeholder", attrs={"dtype": "float32", "shape": []})
        result = graph.add("Identity", [feed.output])
        return cls.of_graph(graph.to_graph_def(), [f"{result.name}:0"])


def typical(feeds: Sequence[Arrays]) -> int:
    """The position of the call whose size is the median."""
    sizes = [sum(array.size for array in each.values()) for each in feeds]
    return sizes.index(statistics.median_high(sizes))


def _made_up(placeholder: NodeDef) -> Array:
    """Zeros suit any index, and positive floats suit a root or a logarithm.

    Half of those are above 1, as many activations are: below it, `Erfc` is three times as fast.
    """
    sizes = [dim.size for dim in attr_of(placeholder, "shape").shape.dim]
    dtype = tf.as_dtype(attr_of(placeholder, "dtype").type)
    if not dtype.is_floating:
        return np.zeros(sizes, dtype.as_numpy_dtype)
    return np.asarray(np.random.default_rng(0).uniform(0, 2, sizes), dtype.as_numpy_dtype)
