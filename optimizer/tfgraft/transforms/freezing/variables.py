"""Decide which variables are constants, and freeze them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from tfgraft.model.checkpoint import Checkpoint
from tfgraft.model.handles import HandleFlow, resource_name
from tfgraft.transforms.freezing.substitution import Frozen
from tfgraft.transforms.saver import CheckpointEntry, Restored
from tfgraft_api import Code, Graph, Library, Node, StatusError, Tensor, Value, ops
from tfgraft_api.analysis import compiled_with_random_ops
from tfgraft_api.analysis.flow import Flow
from tfgraft_api.analysis.rounding import freezing_sensitive, rounding_sensitive


@dataclass(eq=False)
class Variable:
    """One variable, under all the nodes and function arguments that stand for it."""

    name: str
    nodes: list[Node]
    entry: CheckpointEntry | None = None
    tensor: Tensor | None = None
    """None if the checkpoint does not give its value."""
    arguments: list[Value] = field(default_factory=list)
    path: str = ""
    """Where a SavedModel's objects hold it. Unlike its name, no other variable has the same."""
    writers: list[Node] = field(default_factory=list)
    risk: str | None = None
    """What TensorFlow would do to a result if it were a constant: see `rounding`."""

    @property
    def live_nodes(self) -> list[Node]:
        return [node for node in self.nodes if not node.is_removed]

    @property
    def handles(self) -> list[Value]:
        return [*(node.output for node in self.live_nodes), *self.arguments]

    @property
    def is_read_only(self) -> bool:
        return self.tensor is not None and not self.writers


def find_variables(graph: Graph, restored: Restored) -> list[Variable]:
    """The main graph's variables. One that is restored in two ways is added to `opaque`."""
    variables = []
    for nodes in _by_resource([graph]).values():
        entries = {entry for node in nodes for entry in restored.entries.get(node, ())}
        if len(entries) > 1 or restored.opaque.intersection(nodes):
            restored.opaque.update(nodes)
            entries.clear()
        variables.append(Variable(nodes[0].name, nodes, next(iter(entries), None)))
    return variables


def _by_resource(graphs: Iterable[Graph]) -> dict[Hashable, list[Node]]:
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for graph in graphs:
        for node in graph.find(*ops.VARIABLES):
            groups[resource_name(node)].append(node)
    return groups


def find_again(graph: Graph, variables: Sequence[Variable]) -> None:
    """Bring their `nodes` up to date: a plugin may have replaced every node of the graph."""
    present = _by_resource([graph])
    for variable in variables:
        if variable.nodes:
            variable.nodes = present.get(resource_name(variable.nodes[0]), variable.nodes)


def distinct_names(variables: Sequence[Variable]) -> dict[Variable, str]:
    """For the report. Every variable that nobody named is called "Variable"."""
    counts = Counter(variable.name for variable in variables)
    return {
        each: f"{each.name} ({each.path})" if each.path and counts[each.name] > 1 else each.name
        for each in variables
    }


def load_values(variables: Sequence[Variable], checkpoint: Checkpoint) -> None:
    for variable in variables:
        if variable.entry is None:
            continue
        tensor = checkpoint.tensor(variable.entry.key, variable.entry.slice_spec)
        attrs = variable.nodes[0].attrs
        # Old files spell an unknown shape as a scalar's.
        if tensor.dtype != attrs["dtype"] or not tensor.shape.satisfies(attrs["shape"] or None):
            raise StatusError(
                Code.INVALID_ARGUMENT,
                f'The variable "{variable.name}" is {attrs["dtype"].name}{attrs["shape"]}, but the '
                f"checkpoint has {tensor.dtype.name}{tensor.shape}. It belongs to another model.",
            )
        variable.tensor = tensor


def load_widened(variables: Sequence[Variable], restored: Restored, checkpoint: Checkpoint) -> None:
    """Give those that `--weights` compressed the values that their saver would."""
    for variable in variables:
        if entries := restored.widened.get(variable.nodes[0]):
            factors = (checkpoint.tensor(entry.key, entry.slice_spec).array for entry in entries)
            variable.tensor = Tensor.of(math.prod(each.astype("float32") for each in factors))


def find_writers(library: Library, variables: Sequence[Variable]) -> None:
    flow = HandleFlow(library)
    in_functions = _by_resource(function.body for function in library)
    for variable in variables:
        dtype = variable.tensor.dtype if variable.tensor else variable.nodes[0].attrs["dtype"]
        variable.writers = [
            *flow.possible_writers(variable.handles, dtype),
            *(alias for node in variable.nodes[:1] for alias in in_functions[resource_name(node)]),
            *(alias for alias in variable.live_nodes if alias.is_preserved),
        ]


def find_sensitive(library: Library, variables: Sequence[Variable]) -> None:
    read_only = [variable for variable in variables if variable.is_read_only]
    held = {handle: each.tensor for each in read_only if each.tensor for handle in each.handles}
    sensitive = freezing_sensitive(library, held)
    before_steps = rounding_sensitive(library, held) if sensitive else set()
    drawing = filter(None, map(library.get, compiled_with_random_ops(library)))
    arguments = [node.output for function in drawing for node in function.arguments]
    compiled = Flow(library).upstream(arguments, _is_handed_on) if arguments else set()
    for variable in read_only:
        if not compiled.isdisjoint(variable.handles):
            variable.risk = "draw other random numbers in a function that XLA compiles"
        elif not before_steps.isdisjoint(variable.handles):
            variable.risk = "round differently ahead of a comparison or a step such as Floor"
        elif not sensitive.isdisjoint(variable.handles):
            variable.risk = "regroup or simplify the arithmetic around it, and change an answer"
        else:
            variable.risk = None


def _is_handed_on(value: Value) -> bool:
    return value.op in ("_Arg", *ops.IDENTITIES) or value.dtype == "resource"


def frozen_values(variables: Sequence[Variable]) -> dict[Value, Frozen]:
    values = {}
    for variable in variables:
        assert variable.tensor
        device = next((node.device for node in variable.live_nodes if node.device), "")
        frozen = Frozen(variable.name, variable.tensor, bool(variable.risk), device)
        values.update(dict.fromkeys(variable.handles, frozen))
    return values


def captured_constant(node: Node) -> Variable | None:
    """A constant that saved functions capture is frozen into them as a variable would be."""
    tensor = node.output.constant if node.op == "Const" else None
    if tensor is None or tensor.dtype is tf.string:
        return None
    return Variable(node.name, [node], tensor=tensor)
