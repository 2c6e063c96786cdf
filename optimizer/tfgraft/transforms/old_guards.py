"""Shape guards for a TensorFlow that has no `EnsureShape`. Only `offload` sets them there."""

from __future__ import annotations

from tfgraft.model.model import Model
from tfgraft.runtime.item import HostItem
from tfgraft_api import EXACT, Node, Rewriter, Settings, op


def too_new_guards(model: Model) -> list[Node]:
    old = (each for each in model.graphs if each.library.compatibility.too_new([("EnsureShape",)]))
    return [node for graph in old for node in graph.find("EnsureShape") if node.is_guard]


def spell_guards_as_assertions(model: Model) -> None:
    for guard in too_new_guards(model):
        graph, (x,), shape = guard.graph, guard.inputs, guard.attrs["shape"]
        sizes = shape.as_list()
        declared = op.Mul(op.Shape(x), [int(size is not None) for size in sizes])
        fits = op.All(op.Equal(declared, [size or 0 for size in sizes]), [0])
        fits = op.LogicalAnd(op.Equal(op.Rank(x), len(sizes)), fits)
        with Rewriter(HostItem(graph, Settings()), EXACT).transaction(guard) as edit:
            message = graph.add_constant(f"{x.node.name} must have the shape {shape}.")
            check = graph.add(
                "Assert",
                [edit.build(fits), [message]],
                name=f"{guard.name}/Assert",
                device=guard.device,
            )
            graph.redefine(guard, "Identity", [x])
            graph.add_control_edge(check, guard)
