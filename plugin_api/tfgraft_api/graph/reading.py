"""From `GraphDef` and `FunctionDef` to `Graph`, refusing what is malformed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.types_pb2 import DT_RESOURCE, DT_STRING

from tfgraft_api import ops
from tfgraft_api.graph import writing
from tfgraft_api.graph.attributes import GIVEN_AS_BYTES, interned
from tfgraft_api.graph.function import ARG_DEF, EFFECTS, RESOURCE_ID, Function
from tfgraft_api.graph.interface import split_name
from tfgraft_api.graph.node import DO_NOT_REMOVE, Node, Value
from tfgraft_api.graph.provenance import Provenance
from tfgraft_api.graph.signature import MAX_PORTS, Port, input_ports
from tfgraft_api.graph.tensor import DType, Tensor
from tfgraft_api.status import Code, StatusError

if TYPE_CHECKING:
    from tfgraft_api.graph.graph import Graph
    from tfgraft_api.graph.library import Library

_PROVENANCE = attrgetter("provenance")


def read_graph_def(graph: Graph, graph_def: GraphDef) -> None:
    library = graph.library
    library.versions.CopyFrom(graph_def.versions)
    library.gradients = FunctionDefLibrary(
        gradient=graph_def.library.gradient,
        registered_gradients=graph_def.library.registered_gradients,
    )
    _read_functions(library, graph_def.library.function)
    _read_nodes(graph, graph_def.node)
    _type_unregistered(graph)
    record_origins(library)


def record_origins(library: Library) -> None:
    """Take the graph as it is now for the original."""
    ends = {function.name: _ends(function) for function in library}
    for graph in library.graphs:
        function_name = graph.function_name
        for node in graph.nodes:
            node.provenance.origin = node.name, function_name, node.op
            node.provenance.inputs.extend(map(_PROVENANCE, node.producers))
        for call in library.calls_in(graph):
            call.provenance.inputs += [end for name in call.functions for end in ends.get(name, ())]


def _ends(function: Function) -> list[Provenance]:
    """What a call waits for: the results, and the effects, which run even if nothing names them."""
    ends = function.body.find(*(op for op in function.body.op_types if op not in ops.PURE))
    return [node.provenance for node in ends if node.op != "_Arg" and not node.is_used]


def reread_graph_def(graph: Graph, graph_def: GraphDef) -> None:
    """Replace the nodes, and the functions that differ, as one undoable change."""
    library = graph.library
    changed, replaced = [], {}
    for proto in graph_def.library.function:
        present = library.get(proto.signature.name)
        if present is not None and writing.function_def(present) != proto:
            replaced[present.name] = _take_out(present.body)
            library.remove(present)
        if proto.signature.name not in library:
            changed.append(proto)
    _read_functions(library, changed)
    for function in filter(None, (library.get(proto.signature.name) for proto in changed)):
        _carry_over(replaced.get(function.name, {}), function.body)

    before = _take_out(graph)
    _read_nodes(graph, graph_def.node)
    _type_unregistered(graph)
    graph.shapes.invalidate()
    _carry_over(before, graph)
    for name, node in before.items():
        if name not in graph:
            graph.departed[name] = (node.device, node.annotations.get("_class", ()))
        elif graph[name].op == node.op and library.is_unknown(node.op):
            for value in node.outputs:  # A GraphDef has no output labels.
                output_of(graph[name], value.port).label = value.label


def _take_out(graph: Graph) -> dict[str, Node]:
    nodes = dict(graph._nodes)
    for node in nodes.values():
        graph._withdraw(node)
    return nodes


def _carry_over(before: dict[str, Node], graph: Graph) -> None:
    """A GraphDef has only names, so a node gets the provenance of its namesake."""
    for node in graph.nodes:
        if node.name in before:
            node.provenance = before[node.name].provenance
        else:
            graph.note("added", node)
    for name, old in before.items():
        if name not in graph:
            graph.note("removed", old)
        elif _outline(new := graph[name]) != _outline(old):
            graph.note("rewritten", old, new.op)
            for lost, gained in zip(old.inputs, new.inputs, strict=False):
                if lost.node.name not in graph and gained.node.name not in before:
                    graph.hand_on(lost.node, gained)


def output_of(node: Node, port: int) -> Value:
    """An unregistered op has as many outputs as are asked of it."""
    if len(node.outputs) <= port < MAX_PORTS and node.graph.library.is_unknown(node.op):
        added = [Value(node, index, Port(None)) for index in range(len(node.outputs), port + 1)]
        node.outputs = [*node.outputs, *added]
    if port >= len(node.outputs):
        count = len(node.outputs)
        ports = {0: "no outputs", 1: "only output 0"}.get(count, f"outputs 0 to {count - 1}")
        message = f'there is no tensor "{node.name}:{port}": that {node.op} node has {ports}.'
        raise StatusError(Code.OUT_OF_RANGE, message)
    return node.outputs[port]


def _outline(node: Node) -> object:
    tensor = node.tensor and node.tensor.key
    return node.op, node.attrs, tensor, [value.name for value in node.inputs]


def _read_nodes(graph: Graph, protos: Sequence[NodeDef], in_function: bool = False) -> None:
    kinds: dict[bytes, Node] = {}
    made = [_read_like_an_earlier_one(graph, proto, kinds) for proto in protos]
    nodes = graph._nodes
    for node, proto in zip(made, protos, strict=True):
        inputs = node._inputs
        for reference in proto.input[:]:
            source = nodes.get(reference)
            if source is not None and source.outputs:
                value = source.outputs[0]
            elif reference.startswith("^"):
                graph.add_control_edge(_source(graph, reference[1:], node.name), node)
                continue
            else:
                value = _resolve(graph, reference, node.name, in_function)
            value._uses[node, len(inputs)] = None
            inputs.append(value)
    iter(graph)  # Sorting finds cycles.


def _type_unregistered(graph: Graph) -> None:
    """What an unregistered op gives has the type that its consumers take, if they say one."""
    for node in graph.find(*filter(graph.library.is_unknown, graph.op_types)):
        for value in node.outputs:
            taken: set[tuple[DType | None, bool]] = set()
            for user, index in value.uses:
                with suppress(KeyError, ValueError):  # A malformed node may yet be dropped.
                    ports = (input_ports(user.attrs) or ())[index : index + 1]
                    taken.update((port.dtype, port.is_ref) for port in ports)
            dtypes = {dtype for dtype, _ in taken}
            if len(dtypes) == 1 and (dtype := dtypes.pop()) is not None:
                value.dtype, value.is_ref = dtype, (dtype, True) in taken


def _read_like_an_earlier_one(graph: Graph, proto: NodeDef, kinds: dict[bytes, Node]) -> Node:
    """Most nodes differ from another only in name and inputs, and decoding attributes is slow."""
    name, op = proto.name, proto.op
    is_small = op != "Const" or _is_a_few_numbers(proto)
    if not is_small or op == "EnsureShape" or not name or name in graph._nodes:
        return _read_node(graph, proto)
    bare = NodeDef()
    bare.CopyFrom(proto)
    bare.ClearField("name")
    bare.ClearField("input")
    if (like := kinds.get(kind := bare.SerializeToString())) is None:
        return kinds.setdefault(kind, _read_node(graph, proto))
    node = graph._create(name)
    node._copy_definition(like)
    graph._insert(node)
    return node


def _is_a_few_numbers(constant: NodeDef) -> bool:
    tensor = constant.attr["value"].tensor if "value" in constant.attr else None
    if tensor is None or tensor.dtype == DT_STRING:
        return False
    dims = tensor.tensor_shape.dim
    return not dims or (len(dims) == 1 and dims[0].size <= 4)


def _read_node(graph: Graph, proto: NodeDef) -> Node:
    name, op = proto.name, proto.op
    if name in graph._nodes:
        raise _malformed(f'two nodes are named "{name}".')
    if not name or not op:
        raise _malformed(f'the node "{name}" has no {"op" if name else "name"}.')
    node = graph._create(name)
    node.op, node.device = op, proto.device
    public, private = [], []
    try:
        attr = proto.attr
        for key in sorted(attr):
            if key == "value" and op == "Const":
                node.tensor = Tensor.from_proto(attr[key].tensor)
            elif key == DO_NOT_REMOVE and node.is_guard:
                continue  # That mark is for the runtime. Here, a guard goes with its consumers.
            elif key.startswith("_") and key != GIVEN_AS_BYTES:
                private.append((key, attr[key].SerializeToString(deterministic=True)))
            else:
                public.append((key, attr[key].SerializeToString(deterministic=True)))
        node.attrs = interned(op, tuple(public))
        ports = graph.library.output_ports(node.attrs)
    except KeyError as missing:
        raise _malformed(f'the {op} node "{name}" lacks its attribute {missing}.') from None
    except (TypeError, ValueError) as error:
        raise _malformed(f'the {op} node "{name}" has a bad attribute: {error}.') from None
    node.outputs = [Value(node, index, port) for index, port in enumerate(ports or ())]
    if private:
        node.annotations = interned("", tuple(private))
    if proto.HasField("experimental_type"):
        node.extras = NodeDef(experimental_type=proto.experimental_type).SerializeToString()
    graph._insert(node)
    return node


def _source(graph: Graph, name: str, user: str) -> Node:
    if name not in graph._nodes:
        raise _malformed(f'the node "{user}" takes an input from "{name}", which does not exist.')
    return graph._nodes[name]


def _resolve(graph: Graph, reference: str, user: str, in_function: bool) -> Value:
    if not in_function or ":" not in reference:
        name, port = split_name(reference)
        source = _source(graph, name, user)
        try:
            return output_of(source, port or 0)
        except StatusError as error:
            raise _malformed(f'the node "{user}" has a bad input: {error}') from None
    name, _, label = reference.partition(":")
    source = _source(graph, name, user)
    label = label if ":" in label else f"{label}:0"
    # A label's index is its port in the common case of one output argument.
    port = split_name(label)[1] or 0
    for value in (*source.outputs[port : port + 1], *source.outputs[:port], *source.outputs[port:]):
        if value.label == label:
            return value
    if not source.graph.library.is_unknown(source.op):
        raise _malformed(
            f'the node "{user}" takes "{reference}", which is no output of {source.op}.'
        )
    # That is how we write an unknown op's outputs, which a body may use in any order.
    is_free = label == f"output:{port}" and not any(
        v.label for v in source.outputs[port : port + 1]
    )
    value = output_of(source, port if is_free else len(source.outputs))
    value.label = label
    return value


def _read_functions(library: Library, protos: Iterable[FunctionDef]) -> None:
    # Signatures come first, as a body may use another function as an op.
    pending = []
    for proto in protos:
        if proto.signature.name in library:
            raise _malformed(f'two functions are named "{proto.signature.name}".')
        if proto.signature.attr or any(node.name == EFFECTS for node in proto.node_def):
            library.templates[proto.signature.name] = proto
            library.journal.edited(library.templates.pop, proto.signature.name)
        else:
            pending.append((_declare(library, proto), proto))
    for function, proto in pending:
        try:
            _read_body(function, proto)
        except StatusError as error:
            raise _malformed(f'in the function "{function.name}", {error}') from None


def _declare(library: Library, proto: FunctionDef) -> Function:
    function = Function(library, proto.signature.name, proto.attr)
    function.header.CopyFrom(proto.signature)
    for field in ("input_arg", "output_arg", "control_output"):
        function.header.ClearField(field)
    shapes = proto.attr["_input_shapes"].list.shape if "_input_shapes" in proto.attr else ()
    taken = {node.name for node in proto.node_def} | {a.name for a in proto.signature.input_arg}
    for op, arguments in (
        ("_Arg", proto.signature.input_arg),
        ("_Retval", proto.signature.output_arg),
    ):
        for index, argument in enumerate(arguments):
            node = NodeDef(name=argument.name, op=op)
            if op == "_Arg":
                _annotate_argument(node, proto, index, shapes)
            else:
                node.name += "_RetVal"
                while node.name in taken:
                    node.name += "_"
            node.attr["T"].type, node.attr["index"].i = argument.type, index
            node.attr[ARG_DEF].s = argument.SerializeToString(deterministic=True)
            _read_node(function.body, node)
    library.add(function)
    return function


def _annotate_argument(
    node: NodeDef, proto: FunctionDef, index: int, shapes: Sequence[object]
) -> None:
    # On a resource, `_output_shapes` would be read as the shape of the variable behind it.
    if index < len(shapes) and proto.signature.input_arg[index].type != DT_RESOURCE:
        node.attr["_output_shapes"].CopyFrom(AttrValue(list={"shape": [shapes[index]]}))
    if index in proto.arg_attr:
        for key, value in proto.arg_attr[index].attr.items():
            node.attr[key].CopyFrom(value)
    if index in proto.resource_arg_unique_id:
        node.attr[RESOURCE_ID].i = proto.resource_arg_unique_id[index]


def _read_body(function: Function, proto: FunctionDef) -> None:
    body = function.body
    _read_nodes(body, proto.node_def, in_function=True)
    for result, argument in zip(function.results, proto.signature.output_arg, strict=True):
        if argument.name not in proto.ret:
            raise _malformed(f'the result "{argument.name}" has no value.')
        body.set_inputs(result, [_resolve(body, proto.ret[argument.name], result.name, True)])
    for key in sorted(proto.control_ret):
        body.add_control_edge(_source(body, proto.control_ret[key], EFFECTS), function.effects)
    _type_unregistered(body)


def _malformed(message: str) -> StatusError:
    return StatusError(Code.INVALID_ARGUMENT, message)
