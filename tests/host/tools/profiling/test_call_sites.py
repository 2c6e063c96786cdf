import pytest
import tensorflow as tf

from tfgraft.execution.graph_index import GraphIndex
from tfgraft.execution.tracing import Kernel
from tfgraft.tools.profiling import totals
from tfgraft_api.graph.function import SET_ASIDE


@pytest.mark.parametrize(("summary", "scope"), [("", "pool/Sum/dense"), (SET_ASIDE, "dense")])
def test_the_layers_behind_a_run_time_test_keep_their_scopes(summary, scope):
    model = tf.compat.v1.GraphDef()
    test = model.node.add(name="pool/Sum", op="StatelessIf")
    for branch in ("then_branch", "else_branch"):
        test.attr[branch].func.name = branch
        function = model.library.function.add()
        function.signature.name = branch
        function.node_def.add(name="dense/MatMul", op="MatMul")
    function.signature.summary = summary
    kernel = Kernel("pool/Sum/then/_0/dense/MatMul", "MatMul", [], [], [], 1.0)
    [node] = totals.by_node([kernel], GraphIndex(model))
    assert (node.scope, node.function) == (scope, "then_branch")
