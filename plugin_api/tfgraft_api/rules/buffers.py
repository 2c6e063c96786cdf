"""Where a value's memory matters, because some op writes into it."""

from collections.abc import Sequence
from typing import Any

from tfgraft_api import ops
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import reachable
from tfgraft_api.rules.expression import Expr

SHARES_ITS_BUFFER = ops.V1_CONTROL_FLOW | ops.VIEWS


def may_alias_a_variable(result: Any) -> bool:
    """TensorFlow 1's `Identity` of a variable is no snapshot: it sees later assignments."""
    while isinstance(result, Expr) and result.operation.op_types[0] in SHARES_ITS_BUFFER:
        result = result.operation.arguments[0]
    return isinstance(result, Value) and any(v.is_ref for v in reachable([result], _same_buffer))


def _same_buffer(value: Value) -> Sequence[Value]:
    if value.node.op not in SHARES_ITS_BUFFER:
        return ()
    return value.inputs if value.node.op in ops.MERGES else value.inputs[:1]


def overwritten_nodes(graph: Graph) -> set[Node]:
    """Those whose output an op such as `InplaceAdd` may write into, here or in a function."""
    library = graph.library
    found = [node.inputs[0] for node in graph.find(*ops.IN_PLACE)]
    calls = library.calls_in(graph)
    if library.ops_run_by(name for call in calls for name in call.functions) & ops.IN_PLACE:
        found += [value for call in calls for value in call.inputs]
    return {value.node for value in reachable(found, _same_buffer)}
