"""Putting a function's body in the place of a call, with the call's order of events.

A call starts when all its inputs are there, and ends when all its effects are done. The copy
keeps both promises, but only with those control edges that its data edges do not imply.
"""

from collections.abc import Mapping, Sequence

from tfgraft_api import ops
from tfgraft_api.graph.calls import called_function
from tfgraft_api.graph.function import Function
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import DO_NOT_REMOVE, Node, Value
from tfgraft_api.graph.order import ancestors
from tfgraft_api.graph.reading import output_of
from tfgraft_api.rules.anchors import Anchors
from tfgraft_api.rules.declining import Decline
from tfgraft_api.rules.references import reads_shapes, reference_of

_LOCATION = "loc:@"
_KEPT_ON_A_CARRIER = ("_output_shapes", "_class", DO_NOT_REMOVE)


def splice(call: Node, anchors: Anchors) -> list[Node]:
    """Replace the call, and return the new nodes, producers first."""
    function = called_function(call) or reference_of(call)
    if function is None:
        raise Decline("it calls no function, and has no reference")
    _check_body(call, function.body)
    for value in call.inputs if reads_shapes(call) else ():
        call.graph.shapes.read(value, sizes=True)  # So that they are guarded.
    copy = _Copy(call, function, anchors)
    results = [result.inputs[0] for result in function.results]
    for port, result in enumerate(function.results):  # An undeclared op's outputs have no types.
        output_of(call, port).dtype = result.attrs["T"]
    if call.is_preserved:
        become_carrier(call, [copy.value(v) for v in results], copy.still_to_wait_for(results))
    else:
        _bypass(call, results, copy)
    return copy.nodes


def _check_body(call: Node, body: Graph) -> None:
    if call.is_fed:
        raise Decline("the node is fed")
    if not ops.V1_CONTROL_FLOW.isdisjoint(body.op_types):
        raise Decline(
            "the function has v1 control flow, whose dead nodes must not reach the caller"
        )
    if any(ops.definition(op) is None and not body.library.get(op) for op in body.op_types):
        raise Decline("the order of an unregistered op's outputs is unknown")
    for node in body.nodes:
        if call.device and node.device not in ("", call.device):
            raise Decline("the function and the call name different devices")
        if node.op not in ops.PURE and node.attrs.get("shared_name") == "":
            raise Decline(f'the resource "{node.name}" is known by its node\'s name')


class _Copy:
    """A body's nodes in the caller's graph."""

    def __init__(self, call: Node, function: Function, anchors: Anchors) -> None:
        self._call, self._graph, self._anchors = call, call.graph, anchors
        self._before = anchors.above(call)
        self._is_in_loop = anchors.is_in_loop(call)
        # Pure nodes may start early, unless a check or a v1 branch could be there to stop them.
        has_branches = not ops.V1_CONTROL_FLOW.isdisjoint(call.graph.op_types)
        self._is_strict = has_branches or bool(call.control_inputs)
        self._arguments = dict(zip(function.arguments, map(self._read, call.inputs), strict=True))
        self._twins: dict[Node, Node] = {}
        self._started: set[Node] = set()
        """The body's nodes whose twins wait for all that the call waited for."""
        self._events: list[Node] = []
        self._earlier: dict[Node, int] = {}
        """For each node, a bit for each event that is over when the node is."""
        returned = {n for end in (function.effects, *function.results) for n in end.control_inputs}
        for node in filter(ancestors(function.body.always_run).__contains__, function.body):
            if node.op not in ops.FUNCTION_ENDS and node is not function.effects:
                self._add(node)
                self._track_events(node, node in returned or _is_an_event(node))
        self.nodes = list(self._twins.values())
        self._colocate(function.body)

    def value(self, inner: Value) -> Value:
        if inner.node in self._arguments:
            return self._arguments[inner.node]
        return self._twins[inner.node].outputs[inner.port]

    def still_to_wait_for(self, results: Sequence[Value]) -> list[Node]:
        """What a consumer of those results must also wait for, to come after the whole call."""
        over, waits = 0, []
        for value in results:
            over |= self._earlier.get(value.node, 0)
        for index, event in reversed(list(enumerate(self._events))):
            if not over >> index & 1:
                over |= self._earlier[event]
                waits.append(event)
        twins = [self._twins[event] for event in reversed(waits)]
        if self._started.isdisjoint([*waits, *(value.node for value in results)]):
            twins += self._missing_at_start([self.value(value) for value in results])
        return twins

    def _read(self, value: Value) -> Value:
        """A call reads a reference variable once, when it starts."""
        if not value.is_ref:
            return value
        name, waits = f"{self._call.name}/input", self._missing_at_start([value])
        return self._graph.add("Identity", [value], name=name, control_inputs=waits).output

    def _missing_at_start(self, inputs: Sequence[Value]) -> list[Node]:
        missing = self._anchors.not_implied(self._before, inputs) if self._before else []
        return [self._anchors.control_source(anchor) for anchor in missing]

    def _add(self, node: Node) -> None:
        graph, call = self._graph, self._call
        # A function that is used as an op runs on one device, whatever its nodes ask for.
        device = call.device if call.op in graph.library else node.device or call.device
        twin = self._twins[node] = graph.add_copy(node, f"{call.name}/{node.name}", device)
        graph.set_inputs(twin, [self.value(value) for value in node.inputs])
        for source in node.control_inputs:
            if source in self._twins:
                graph.add_control_edge(self._twins[source], twin)
        awaited = [*(value.node for value in node.awaited_inputs), *node.control_inputs]
        if not self._started.isdisjoint(awaited):
            self._started.add(node)
        elif self._must_wait(node):
            self._started.add(node)
            for source in self._missing_at_start(twin.awaited_inputs):
                graph.add_control_edge(source, twin)

    def _must_wait(self, node: Node) -> bool:
        if node.op == "Const":
            return self._is_in_loop
        return self._is_strict or _is_an_event(node) or node.op in ops.RANDOM

    def _track_events(self, node: Node, is_an_event: bool) -> None:
        earlier = 0
        for source in node.producers:
            earlier |= self._earlier.get(source, 0)
        if is_an_event:
            earlier |= 1 << len(self._events)
            self._events.append(node)
        self._earlier[node] = earlier

    def _colocate(self, body: Graph) -> None:
        names = {node.name: twin.name for node, twin in self._twins.items()}
        for twin in self.nodes:
            if twin.annotations.written and "_class" in twin.annotations:
                _rename_colocation(twin, names, body)


def _is_an_event(node: Node) -> bool:
    """Whether it matters when, or that, the node runs."""
    if node.op in ops.PURE:
        return node.op == "EnsureShape"
    if node.op == "NoOp" or node.op in ops.RANDOM or node.op in ops.INPUTS:
        return False
    return not node.graph.library.is_pure(node)


def _rename_colocation(twin: Node, names: Mapping[str, str], body: Graph) -> None:
    """Names from the body would mean other nodes, or none, in the caller."""
    wanted = [group.removeprefix(_LOCATION) for group in twin.annotations["_class"]]
    for name in wanted:
        if name in body.departed and not twin.device:
            twin.graph.set_device(twin, body.departed[name][0])
    groups = [_LOCATION + names[name] for name in wanted if name in names]
    others = twin.annotations.updated({}, without=("_class",))
    twin.graph.set_annotations(twin, others.updated({"_class": groups}) if groups else others)


def become_carrier(call: Node, values: list[Value], waits: list[Node]) -> None:
    """Keep a node's name and consumers, but make it only hand on those values."""
    graph = call.graph
    for source in list(call.control_inputs):
        graph.remove_control_edge(source, call)
    carrier = {0: "NoOp", 1: "Identity"}.get(len(values), "IdentityN")
    dtypes = [value.dtype for value in call.outputs[: len(values)]]
    graph.redefine(
        call, carrier, values, {"T": dtypes if dtypes[1:] else dtypes[0]} if dtypes else {}
    )
    dropped = tuple(name for name in call.annotations if name not in _KEPT_ON_A_CARRIER)
    graph.annotate(call, without=dropped)
    for source in waits:
        graph.add_control_edge(source, call)


def _bypass(call: Node, results: list[Value], copy: _Copy) -> None:
    graph = call.graph
    for output, result in zip(call.outputs, results, strict=True):
        if output.uses:
            value = _after(copy.still_to_wait_for([result]), copy.value(result), like=output)
            graph.replace_uses(output, value)
    if call.control_outputs:
        become_carrier(call, [], copy.still_to_wait_for([]))
    else:
        graph.remove(call)


def _after(waits: Sequence[Node], value: Value, like: Value) -> Value:
    """A stand-in for `like`: the value, held back until those nodes have run."""
    if not waits:
        return value
    node = like.node
    return node.graph.add(
        "Identity",
        [value],
        {"T": like.dtype},
        name=f"{node.name}/output",
        device=node.device,
        control_inputs=waits,
    ).output
