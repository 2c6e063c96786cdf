"""Tables, and other resources that are no variables, in a graph that loses its checkpoint."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from tfgraft.model.checkpoint import Checkpoint
from tfgraft.model.handles import HandleFlow, resource_name
from tfgraft.transforms.saver import Restored
from tfgraft_api import (
    Code,
    Graph,
    Node,
    StatusError,
    Tensor,
    Value,
    analysis,
    ancestors,
    calls,
    ops,
    reachable,
)

KEEPING_STATE = "To keep it as it is, give OUT a name that does not end in .pb or .pbtxt."
_FILLERS = ("InitializeTable", "LookupTableImport", "LookupTableInsert")


def resources(nodes: Iterable[Node]) -> set[Hashable]:
    """The variables and tables that the nodes open, themselves or in functions."""
    return {_identity(node) for node in _with_callees(nodes) if _is_leaf(node)}


def tables_among(nodes: Iterable[Node]) -> set[Hashable]:
    """Those of their `resources` that are no variables."""
    return {_identity(n) for n in _with_callees(nodes) if _is_leaf(n) and n.op not in ops.VARIABLES}


def opened_by_name(restored: Restored, live: Collection[Node]) -> list[Node]:
    """What the saver restores through a node that seems unused, since others share its name."""
    used = resources(live) - resources(node for node in live if node.op in ops.VARIABLES)
    return [node for node in _all(restored) if node not in live and resources([node]) & used]


def fillers(graph: Graph, served: Collection[Node]) -> list[Node]:
    """The ops that a user runs, with no input but a file's name, to fill the tables in use."""
    used = tables_among(served)
    sinks = (
        [node for node in graph.nodes if not node.is_used and node not in served] if used else []
    )
    sources = [node for node in graph.nodes if sinks and _fills_a_table(node)]
    after = set(analysis.descendants(n for n in sources if tables_among(ancestors([n])) & used))
    after -= set(analysis.descendants(graph.find(*ops.PLACEHOLDERS)))
    return [node for node in sinks if node in after]


def _fills_a_table(node: Node) -> bool:
    return any(each.op.startswith(_FILLERS) for each in _with_callees([node]))


def check_named(nodes: Iterable[Node], way_out: str) -> None:
    """Only the objects of a SavedModel keep an anonymous table alive from one call to the next."""
    for node in filter(_opens_resource, nodes):
        if any(each.op.startswith("Anonymous") for each in _with_callees([node])):
            raise StatusError(
                Code.FAILED_PRECONDITION,
                f'The table "{node.name}" is anonymous, so the result would lose what it holds. '
                f"Export the model without experimental_is_anonymous, or {way_out}.",
            )


def restored_tables(restored: Restored, needed: Collection[Node]) -> list[Node]:
    """Those that the nodes use. It is an error if a GraphDef cannot hold one of them."""
    used = resources(needed)
    found = [
        node
        for node in _all(restored)
        if node.op not in ops.VARIABLES and (node in needed or resources([node]) & used)
    ]
    for node in found:
        if node in restored.opaque or len(node.outputs) != 1:
            raise _refusal(node, "the checkpoint restores it in a way of its own")
    return found


def build_in(
    tables: Sequence[Node], restored: Restored, checkpoint: Checkpoint | None, graph: Graph
) -> None:
    """Make each table fill itself, when it is first used, with what the checkpoint holds."""
    if not tables:
        return
    flow, plans = HandleFlow(graph.library), []
    openers = [
        (node, resources([node])) for node in graph.nodes if node.functions or _is_leaf(node)
    ]
    for table in tables:
        if checkpoint is None:
            raise _refusal(table, "no checkpoint gives its contents", Code.NOT_FOUND)
        keys, values = (checkpoint.tensor(e.key, e.slice_spec) for e in restored.entries[table])
        if _is_empty(table, keys):
            continue
        own = resources([table])
        users = [node for node, opened in openers if opened & own]
        handles = [node.output for node in users if _is_handle_to(node, own)]
        others = [node for node in users if not _is_handle_to(node, own)]
        for node in (*others, *flow.possible_writers(handles, values.dtype)):
            raise _refusal(table, f'the {node.op} node "{node.name}" may change it')
        plans += [(handle, keys, values) for handle in handles]
    for plan in plans:
        _fill_on_first_use(*plan)


def _fill_on_first_use(handle: Value, keys: Tensor, values: Tensor) -> None:
    """An init op would not do: whoever forgot to run it would silently get the default values."""
    table, graph = handle.node, handle.node.graph

    def add(
        label: str, op: str, *inputs: Value, after: Sequence[Node] = (), **attrs: object
    ) -> Node:
        name = f"{table.name}/{label}"
        return graph.add(op, inputs, attrs, name=name, device=table.device, control_inputs=after)

    filled = add("filled", "Identity", handle)
    graph.replace_uses(handle, filled.output)
    size = add("size", "LookupTableSizeV2", handle).output
    has_keys = add("has_keys", "Cast", size, DstT=tf.bool).output
    if_empty, otherwise = add("switch", "Switch", has_keys, has_keys).outputs
    pivot = add("is_empty", "Identity", if_empty)
    listed = add("keys", "Const", value=keys).output
    if len(keys.shape) != 1:
        # A dense table's kernel wants a matrix, and the op's shape function a vector. Slicing the
        # shape at the table's size, which is 0 here, hides the rank from the latter.
        shape = add("sizes", "Const", value=Tensor.of(list(keys.shape), tf.int64)).output
        rest = add("rest", "Const", value=Tensor.of([-1], tf.int64)).output
        start = add("start", "Reshape", size, rest).output
        hidden = add("shape", "Slice", shape, start, rest, after=[pivot]).output
        listed = add("buckets", "Reshape", listed, hidden).output
    contents = listed, add("values", "Const", value=values).output
    fill = add("fill", "LookupTableImportV2", handle, *contents, after=[pivot])
    done = add("was_empty", "Identity", pivot.output, after=[fill]).output
    ready = graph.add("Merge", [[done, otherwise]], name=f"{table.name}/ready", device=table.device)
    graph.add_control_edge(ready, filled)


def _is_empty(table: Node, keys: Tensor) -> bool:
    """A dense table saves all of its buckets, and marks the free ones with its first input."""
    free = table.inputs[0].constant if "Dense" in table.op and table.inputs else None
    return not keys.size or (free is not None and bool(np.all(keys.array == free.array)))


def _is_handle_to(node: Node, resource: set[Hashable]) -> bool:
    return _opens_resource(node) and len(node.outputs) == 1 and resources([node]) == resource


def _opens_resource(node: Node) -> bool:
    """A model that was loaded and saved again opens its tables through calls."""
    return any(map(_is_handle, node.outputs)) and not any(map(_is_handle, node.inputs))


def _is_leaf(node: Node) -> bool:
    return not node.functions and node.op != "_Arg" and _opens_resource(node)


def _is_handle(value: Value) -> bool:
    return value.is_ref or value.dtype in (tf.resource, None)


def _identity(node: Node) -> Hashable:
    """Equal for nodes that open the same resource."""
    if node.op in ops.VARIABLES:
        return resource_name(node)
    own_name = node.name if node.attrs.get("use_node_name_sharing") else None
    name = node.attrs.get("shared_name") or own_name
    return (node.attrs.get("container", ""), name) if name else node


def _with_callees(nodes: Iterable[Node]) -> Iterable[Node]:
    return reachable(nodes, lambda call: (n for f in calls.callees(call) for n in f.body.nodes))


def _all(restored: Restored) -> list[Node]:
    return sorted({*restored.entries, *restored.opaque}, key=lambda node: node.name)


def _refusal(node: Node, cause: str, code: Code = Code.FAILED_PRECONDITION) -> StatusError:
    kind = "table" if any("Table" in each.op for each in _with_callees([node])) else "resource"
    return StatusError(code, f'The {kind} "{node.name}" cannot be frozen: {cause}. {KEEPING_STATE}')
