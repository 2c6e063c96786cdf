"""The last passes. Each keeps TensorFlow from a mistake when it loads our result.

A model may be safe from such a mistake only by an accident that other passes remove.
"""

from collections.abc import Callable, Iterable

from tfgraft.plugins.protections.activations import protect_activations
from tfgraft.plugins.protections.barriers import add_barriers
from tfgraft.plugins.protections.batched_products import protect_batched_products
from tfgraft.plugins.protections.fed_nodes import fed_nodes, protect_fed_nodes
from tfgraft.plugins.protections.feed_relays import protect_feed_relays
from tfgraft.plugins.protections.norms import protect_norms
from tfgraft.plugins.protections.old_kernels import narrow_ids
from tfgraft.plugins.protections.scaled_convolutions import protect_scaled_convolutions
from tfgraft.plugins.registry import Plugin
from tfgraft_api import (
    ANY_DEVICE,
    EXACT,
    Graph,
    OptimizeFunc,
    Optimizer,
    OptimizerRegistrationParams,
)


def _protection(name: str, protect: Callable[[Graph], None]) -> Plugin:
    return _plugin(name, lambda state, graph, item: protect(graph))


def _plugin(name: str, optimize: OptimizeFunc) -> Plugin:
    optimizer = Optimizer(optimize_func=optimize)
    params = OptimizerRegistrationParams(
        device_type=ANY_DEVICE, optimizer=optimizer, accuracy=EXACT
    )
    return Plugin(name, "built in", params)


def opening_feeds(graphs: Iterable[Graph]) -> Plugin:
    """`graphs` are the model's main graphs, before any pass has run."""
    before = {graph: fed_nodes(graph) for graph in graphs}
    return _protection("opening-feeds", lambda g: protect_fed_nodes(before.get(g, {}), g))


PROTECTIONS = (
    _protection("protecting-feeds", protect_feed_relays),
    _protection("protecting-convolutions", protect_scaled_convolutions),
    _protection("protecting-products", protect_batched_products),
    _protection("protecting-norms", protect_norms),
    _protection("protecting-activations", protect_activations),
    _plugin("narrowing-ids", narrow_ids),
    _protection("adding-barriers", add_barriers),
)
