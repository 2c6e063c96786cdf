"""A graph that computes some values of another, and puts them in a queue each time it has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, count

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.types_pb2 import DT_INT32

from tfgraft.execution.graph_index import GraphIndex, node_of
from tfgraft.execution.inserting import Inserter, after
from tfgraft.model.graph_defs import bodies, function_attrs
from tfgraft_api import Graph, Node, Value, calls, ops, reachable
from tfgraft_api.graph.writing import function_def, spelling_in_function, write_node

PREFIX = "tfgraft_probe_"
"""Of its nodes and functions, so that it can be loaded beside the original."""
QUEUED, NEXT = f"{PREFIX}queued", f"{PREFIX}next"
"""The nodes that give the queue's length, and its oldest values."""
_RECORD = f"{PREFIX}record"


class Probe:
    """For values of one graph, in a call of the model that feeds `fed` and runs `fetched`.

    Where plain calls alone lead to that graph, only what the values need is computed.
    """

    def __init__(
        self,
        graph: Graph,
        values: Sequence[Value],
        fed: Collection[Value],
        fetched: Iterable[Node],
    ) -> None:
        self._graph, self._values, self._fed = graph, values, fed
        self._library = graph.library
        self._fetched = fetched
        self._names: dict[Node | Value, str] = defaultdict(map(_numbered, count()).__next__)

    @property
    def is_reached(self) -> bool:
        """Whether the call may run the graph."""
        return self._graph.function is None or self._graph.function_name in self._callers

    @cached_property
    def live(self) -> Collection[Node]:
        """The nodes of the main graph that the call needs."""

        def producers(node: Node) -> list[Node]:
            return [*(v.node for v in node.inputs if v not in self._fed), *node.control_inputs]

        return reachable(self._fetched, producers)

    @cached_property
    def _callers(self) -> dict[str, list[Node]]:
        library = self._library

        def calls_inside(call: Node) -> Iterator[Node]:
            for function in filter(None, map(library.get, call.functions)):
                yield from library.calls_in(function.body)

        callers = defaultdict(list)
        for call in reachable((node for node in self.live if node.functions), calls_inside):
            for name in dict.fromkeys(call.functions):
                callers[name].append(call)
        return dict(callers)

    def _runs_once(self, graph: Graph) -> bool:
        """Whether it is the main graph, or one chain of plain calls leads there."""
        while graph.function:
            call, *others = self._callers[graph.function.name]
            if others or calls.called_function(call) is not graph.function:
                return False
            graph = call.graph
        return True

    def _passed(self, value: Value) -> Value:
        """What the callers pass for an argument."""
        while value.op == "_Arg" and (function := value.node.graph.function):
            value = self._callers[function.name][0].inputs[value.node.attrs["index"]]
        return value

    @cached_property
    def sources(self) -> list[Value] | None:
        """The fed value that each of the values equals. None if anything has to be computed."""
        if not self._runs_once(self._graph):
            return None
        found = []
        for value in map(self._passed, self._values):
            while value not in self._fed:
                if value.op not in ops.IDENTITIES:
                    return None
                value = self._passed(value.inputs[0])
            found.append(value)
        return found

    @cached_property
    def _ways_in(self) -> list[Node]:
        """The calls between the last graph that runs once and the observed one."""

        def callers(graph: Graph) -> list[Node]:
            return [] if self._runs_once(graph) else self._callers[graph.function_name or ""]

        return list(reachable(callers(self._graph), lambda call: callers(call.graph)))

    @cached_property
    def _needed(self) -> list[Node | Value]:
        """The nodes of its main graph, and the fed values."""

        def operands(each: Node | Value) -> Iterator[Node | Value]:
            if isinstance(each, Node):
                yield from map(self._source, each.inputs)
                yield from map(self._awaited, each.control_inputs)

        outermost = [call for call in self._ways_in if self._runs_once(call.graph)]
        return list(reachable(outermost or map(self._source, self._values), operands))

    def _source(self, value: Value) -> Node | Value:
        value = self._passed(value)
        return value if value in self._fed else value.node

    def _awaited(self, node: Node) -> Node | Value:
        passed = (value for value in node.outputs if value.op == "_Arg" or value in self._fed)
        return next(map(self._source, passed), node)

    @property
    def feeds(self) -> dict[Value, str]:
        """The fed values that it needs, each with its own name for it."""
        return {each: f"{self._names[each]}:0" for each in self._needed if isinstance(each, Value)}

    @property
    def unfed(self) -> list[Value]:
        """The placeholders that it needs besides."""
        nodes = (each for each in self._needed if isinstance(each, Node))
        return [node.output for node in nodes if node.op in ops.PLACEHOLDERS]

    @property
    def has_state(self) -> bool:
        """Whether it needs variables or tables."""
        nodes = (each for each in self._needed if isinstance(each, Node))
        run = self._library.ops_run_by(name for n in nodes for name in (n.op, *n.functions))
        return any(op in ops.VARIABLES or "Table" in op or "Iterator" in op for op in run)

    @property
    def targets(self) -> list[str]:
        outermost = (call for call in self._ways_in if self._runs_once(call.graph))
        return [self._names[call] for call in outermost] or [_RECORD]

    def graph_def(self, shared: Collection[str]) -> GraphDef:
        """It lacks its variables and tables that are in `shared`, and refers to those by name."""
        nodes = [each for each in self._needed if isinstance(each, Node)]
        borrowed = {node: node.name for node in nodes if _is_state(node) and node.name in shared}
        borrowed = borrowed if self.has_state else {}
        self._names.update(borrowed.items())
        proto = GraphDef(versions=self._library.versions)
        for value, name in self.feeds.items():
            placeholder = proto.node.add(name=node_of(name), op="Placeholder")
            placeholder.attr["dtype"].type = _type_of(value)
        for node in nodes:
            if node not in borrowed:
                self._copy(node, proto.node.add())
        if not self._ways_in:
            self._record(proto.node.add(), map(self._spelling, self._values))
        for name in self._library.reachable(name for node in nodes for name in node.functions):
            if name in self._library:
                proto.library.function.append(self._function(name))
        _set_apart(proto)
        return proto

    def _spelling(self, value: Value) -> str:
        source = self._source(value)
        port = self._passed(value).port if isinstance(source, Node) else 0
        return f"{self._names[source]}:{port}"

    def _copy(self, node: Node, proto: NodeDef) -> None:
        write_node(node, proto)
        proto.name = self._names[node]
        awaited = (f"^{self._names[self._awaited(each)]}" for each in node.control_inputs)
        proto.input[:] = [*map(self._spelling, node.inputs), *awaited]
        proto.attr.pop("_class", None)

    def _record(self, proto: NodeDef, inputs: Iterable[str]) -> None:
        """`add_queue` takes it from there: a sandbox would refuse the ops of a queue."""
        proto.name, proto.op = _RECORD, "IdentityN"
        proto.input.extend(inputs)
        proto.attr["T"].list.type.extend(map(_type_of, self._values))

    def _function(self, name: str) -> FunctionDef:
        function = self._library.get(name)
        if function is None:
            return self._library.templates[name]
        proto = function_def(function)
        effects = [call.name for call in self._ways_in if call.graph is function.body]
        if self._ways_in and function.body is self._graph:
            self._record(proto.node_def.add(), map(spelling_in_function, self._values))
            effects.append(_RECORD)
        for effect in set(effects).difference(proto.control_ret):
            proto.signature.control_output.append(effect)
            proto.control_ret[effect] = effect
        proto.signature.is_stateful |= bool(effects)
        return proto


def _numbered(number: int) -> str:
    return f"{PREFIX}{number}"


def _type_of(value: Value) -> int:
    assert value.dtype is not None
    return int(value.dtype.base_dtype.as_datatype_enum)


def _is_state(node: Node) -> bool:
    is_handle = any(value.is_ref or value.dtype == "resource" for value in node.outputs)
    return is_handle and node.graph.function is None and not node.inputs


def _set_apart(graph_def: GraphDef) -> None:
    """Rename its functions. Also keep XLA from the queue, and each loop's steps in their order."""
    names = {function.signature.name for function in graph_def.library.function}
    for function in graph_def.library.function:
        function.signature.name = PREFIX + function.signature.name
        function.attr.pop("_XlaMustCompile", None)
    for node in chain(*bodies(graph_def)):
        node.attr.pop("_XlaMustCompile", None)
        if "parallel_iterations" in node.attr:
            node.attr["parallel_iterations"].i = 1
        if node.op in names:
            node.op = PREFIX + node.op
        for called in function_attrs(node):
            if called.name in names:
                called.name = PREFIX + called.name


def add_queue(graph_def: GraphDef, as_shapes: bool) -> None:
    """Make a probe's values go into a queue, which works inside any function, loop or branch."""
    graph = GraphIndex(graph_def)
    body = next(each for each in graph.bodies() if _RECORD in each.nodes)
    record = body.nodes[_RECORD]
    types = list(record.attr.pop("T").list.type)
    if as_shapes:
        shapes, pairs = Inserter(body, record, "shape"), zip(record.input, types, strict=True)
        record.input[:] = [shapes.add("Shape", value, T=dtype) for value, dtype in pairs]
        types = [DT_INT32] * len(types)
    # It waits for the value, to be in the same loop or branch.
    beside = [] if node_of(record.input[0]) in body.arguments else [after(record.input[0])]
    queue = {"component_types": types, "shared_name": PREFIX}
    record.input.insert(0, Inserter(body, record, "in").add("FIFOQueueV2", *beside, **queue))
    record.op = "QueueEnqueueV2"
    record.attr["Tcomponents"].list.type.extend(types)

    handle = Inserter(graph.main, record, "out").add("FIFOQueueV2", **queue)
    graph_def.node.add(name=QUEUED, op="QueueSizeV2", input=[handle])
    oldest = graph_def.node.add(name=NEXT, op="QueueDequeueV2", input=[handle])
    oldest.attr["component_types"].list.type.extend(types)
