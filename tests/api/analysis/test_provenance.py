"""Each kind of edit hands on the origins of the nodes that it does away with."""

import gc
import weakref

import numpy as np

import tfgraft
from tests.host.commands import graph_def
from tfgraft_api import EXACT, Decline, Graph, Rewriter, analysis, op

X = "x = Placeholder(float32[2]); "
CHAIN = X + "a = Neg(x); b = Abs(a); y = Tanh(b)"


def names(node):
    return {f"{it.node}@{it.function}" if it.function else it.node for it in analysis.origins(node)}


def origins_after(text, edit=lambda graph, rewriter: None, passes=(), **options):
    """For each node, as a plugin sees them after the passes and its own edit."""
    found = {}

    def optimize(state, graph, item):
        if graph.function is None:
            if returned := edit(graph, Rewriter(item, EXACT)):
                graph.assign(returned)
            found.update({n.place: names(n) for each in graph.library.graphs for n in each})

    def plugin(params):
        params.device_type, params.optimizer.optimize_func = "CPU", optimize

    tfgraft.optimize(graph_def(text), plugins=[plugin], passes=passes, verify=False, **options)
    return found


def test_an_untouched_node_is_its_own_origin():
    graph = Graph.from_graph_def(graph_def(CHAIN))
    assert analysis.origins(graph["b"]) == [analysis.Origin("b", None, "Abs")]


def test_the_nodes_of_a_replacement_inherit_from_those_that_it_leaves_unused():
    def edit(graph, rewriter):
        assert rewriter.replace(graph["b"], op.Sqrt(op.Square(graph["x"].output)))

    found = origins_after(CHAIN, edit)
    assert found == {"x": {"x"}, "b/Square": {"a", "b"}, "b": {"a", "b"}, "y": {"y"}}


def test_replacements_in_one_transaction_keep_their_origins_apart():
    def edit(graph, rewriter):
        with rewriter.transaction() as edit:
            for node in graph["a"], graph["b"]:
                edit.replace(node, op[node.op](op.Snapshot(node.inputs[0])))

    found = origins_after(CHAIN, edit)
    assert (found["a/Snapshot"], found["b/Snapshot"]) == ({"a"}, {"b"})


def test_an_edit_by_hand():
    def edit(graph, rewriter):
        graph.set_input(graph["y"], 0, graph.add("Abs", [graph["x"].output], name="new").output)
        graph.remove(graph["b"], graph["a"])

    assert origins_after(CHAIN, edit) == {"x": {"x"}, "new": {"a", "b"}, "y": {"y"}}


def test_an_edit_that_is_rolled_back_takes_its_part_back():
    def edit(graph, rewriter):
        with rewriter.transaction(graph["b"]) as edit:
            edit.replace(graph["b"], graph["x"].output)
            assert "b" in names(graph["x"])
            raise Decline("on second thoughts")
        graph.redefine(graph["y"], "Tanh", [graph["x"].output])
        graph.remove(graph["b"], graph["a"])

    assert origins_after(CHAIN, edit) == {"x": {"x"}, "y": {"a", "b", "y"}}


def test_a_returned_graph_def():
    found = origins_after(CHAIN, lambda *_: graph_def(X + "new = Abs(x); y = Tanh(new)"))
    assert found == {"x": {"x"}, "new": {"a", "b"}, "y": {"y"}}


def test_a_function_of_a_returned_graph_def():
    def model(body):
        return f"def f(a: float32):\n    {body}\n    return t\n{X}y = PartitionedCall([x], f=f)"

    found = origins_after(
        model("n = Neg(a); t = Abs(n)"), lambda *_: graph_def(model("t = Abs(a)"))
    )
    assert (found["t@f"], found["y"]) == ({"n@f", "t@f"}, {"y"})


def test_merging():
    found = origins_after(
        X + "a = Sin(x); b = Sin(x); y = Pow(a, b)", passes=["common-subexpressions"]
    )
    assert found["a"] == {"a", "b"}


def test_a_node_that_hands_over_one_output_and_stays_is_no_origin_of_the_other():
    def edit(graph, rewriter):
        assert rewriter.replace(graph.find("IdentityN")[0].output, graph["x"].output)

    text = X + "p, q = IdentityN([x, Sin(x)]); y = Pow(p, q)"
    assert origins_after(text, edit)["x"] == {"x"}


def test_inlining_and_outlining():
    text = f"def f(a: float32):\n    n = Neg(a); t = Abs(n)\n    return t\n{X}"
    text += "call = PartitionedCall([x], f=f); y = Tanh(call)"

    def edit(graph, rewriter):
        assert rewriter.outline([graph["call/n"], graph["call/t"]])

    found = origins_after(text, edit, passes=["inlining"])
    assert found["call/n@region_call_t"] == {"n@f", "a@f"}
    assert {"t@f", "call"} <= found["call/t@region_call_t"]


def test_merging_functions():
    text = "".join(
        f"def {name}(a: float32):\n    {inner} = Neg(a); t = Abs({inner})\n    return t\n"
        for name, inner in (("f", "first"), ("g", "second"))
    )
    text += X + "y = PartitionedCall([PartitionedCall([x], f=f)], f=g)"
    found = origins_after(text, passes=["duplicate-functions"])
    assert {"first@f", "second@g"} in found.values()


def test_a_long_chain_is_folded_into_one_node():
    length = 2000
    text = X + "c0 = Const([1.0, 2.0]); "
    text += "".join(f"c{n + 1} = Neg(c{n}); " for n in range(length)) + f"y = Pow(x, c{length})"
    found = origins_after(text, passes=["constant-folding"])
    assert found[f"c{length}"] == {f"c{n}" for n in range(length + 1)}


def test_provenance_keeps_no_weights_alive():
    graph = Graph.from_graph_def(graph_def(CHAIN))
    old = graph.add_constant(np.ones(100, np.float32)).node
    new = graph.add_copy(old, "copy")
    graph.hand_on(old, new)
    provenance, tensor = new.provenance, weakref.ref(old.tensor.array)
    del graph, old, new
    gc.collect()
    assert provenance.predecessors
    assert tensor() is None
