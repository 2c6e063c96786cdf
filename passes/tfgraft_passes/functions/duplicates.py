"""Keep one of several functions that do the same."""

import re
from collections.abc import Collection, Hashable, Mapping

from tfgraft_api import (
    EXACT,
    Function,
    FunctionRef,
    Graph,
    GrapplerItem,
    Library,
    Node,
    Rewriter,
    analysis,
    calls,
    ops,
)
from tfgraft_passes.functions.facts import is_sealed, needs_its_own_functions, work_in

_LABELS = ("_arg_def", "_user_specified_name")
"""Annotations that name things, and change nothing."""
_FUNCTIONS = ("cond", "body", "then_branch", "else_branch", "branches")
_SMALLEST_TO_FORWARD = 4
_SMALLEST_TRACE = 100
_TENSOR_NAME = re.compile(rb"""(?<=[("])[\w./-]+:\d+(?=[)"])""")
"""As `tf.debugging` quotes it in a message: x (dense/Max:0), or Tensor("dense/Max:0", ...)."""


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if graph.function is None and len(graph.library) > 1:
        with Rewriter(item, EXACT).transaction():
            _merge_duplicates(graph.library, {function.name for function in graph.library})


def share_traces(state: object, graph: Graph, item: GrapplerItem) -> None:
    """Early, so that the other passes work on one copy of a network that was exported many times.

    Other functions wait until the end, since each may still be fitted to its own callers.
    """
    library = graph.library
    exported = map(library.get, library.entry_points if graph.function is None else ())
    large = {each.name for each in exported if each and len(each.body) >= _SMALLEST_TRACE}
    if len(large) > 1:
        with Rewriter(item, EXACT).transaction():
            _merge_duplicates(library, large)


def _merge_duplicates(library: Library, names: Collection[str]) -> None:
    pinned, callers = library.pinned, library.callers()
    names = set(names) - analysis.compiled_with_random_ops(library)
    kinds: dict[Hashable, int] = {}
    kept: dict[Hashable, Function] = {}
    ordered: dict[Function, list[Node]] = {}
    alike: dict[str, str] = {}
    """For a duplicate that has to stay, the name of its twin."""
    # Callees go first, so that their callers may then turn out to be equal too.
    for function in reversed(calls.callers_first(library)):
        name = function.name
        if name not in names or not _is_replaceable(function, callers.get(name, [])):
            continue
        key, ordered[function] = _key(function, kinds, alike)
        first = kept.setdefault(key, function)
        if first is function:
            continue
        users = {*callers.get(name, ()), *callers.get(first.name, ())}
        if sum(map(needs_its_own_functions, users)) > 1:
            alike[name] = first.name
        elif name not in pinned:
            _hand_on(ordered[function], ordered[first])
            _merge(function, first, callers)
        elif first.name not in pinned:
            _hand_on(ordered[first], ordered[function])
            _merge(first, function, callers)
            kept[key] = function
        elif len(work_in(function)) >= _SMALLEST_TO_FORWARD:
            _hand_on(ordered[function], ordered[first])
            _forward(function, first)


def _is_replaceable(function: Function, users: list[Node]) -> bool:
    is_only_called = all(user.op in ops.CALLS and not user.annotations.functions for user in users)
    library = function.body.library
    if is_sealed(function) or function.has_own_gradient or not is_only_called:
        return False
    return not any(map(_has_state_of_its_own, _impure_nodes_run_by(function, library)))


def _impure_nodes_run_by(function: Function, library: Library) -> list[Node]:
    bodies = [each.body for each in map(library.get, library.reachable([function.name])) if each]
    return [node for body in bodies for node in body.find(*set(body.op_types) - ops.PURE)]


def _has_state_of_its_own(node: Node) -> bool:
    """Whether two copies of the node would differ from one that runs twice."""
    if ops.definition(node.op) is None:
        return node.op not in node.graph.library
    return "seed" in node.attrs or node.attrs.get("shared_name") == ""


def _key(
    function: Function, kinds: dict[Hashable, int], alike: Mapping[str, str]
) -> tuple[Hashable, list[Node]]:
    """Equal only for functions that differ in nothing but the names and order of their nodes.

    `kinds` numbers the computations seen so far, which gives each body's nodes the same order.
    They are returned in that order.
    """
    kind: dict[Node, int] = {}
    waits: dict[Node, frozenset[Node]] = {}
    for node in function.body:
        # How `NoOp`s group control edges is an accident of what was inlined.
        groups = (
            waits.get(each, {each}) if each.op == "NoOp" else {each} for each in node.control_inputs
        )
        waits[node] = frozenset().union(*groups)
        if node.op != "NoOp" or node is function.effects:
            kind[node] = kinds.setdefault(_describe(node, waits[node], kind, alike), len(kinds))
    numbers = {node: number for number, node in enumerate(sorted(kind, key=kind.__getitem__))}
    attrs = function.attrs.updated({}, without=("_input_shapes",))
    described = tuple(_describe(node, waits[node], numbers, alike) for node in numbers)
    return (attrs, described), list(numbers)


def _describe(
    node: Node, awaited: frozenset[Node], numbers: dict[Node, int], alike: Mapping[str, str]
) -> Hashable:
    inputs = tuple((numbers.get(value.node), value.port) for value in node.inputs)
    waits = frozenset(map(numbers.get, awaited))
    marks = node.annotations and node.annotations.updated({}, without=_LABELS)
    tensor = node.tensor and (_message(node) or node.tensor.key)
    attrs = node.attrs
    if alike and needs_its_own_functions(node):
        attrs = attrs.updated({k: _as_twins(attrs[k], alike) for k in _FUNCTIONS if k in attrs})
    return node.op, attrs, tensor, inputs, waits, node.device, marks


def _message(constant: Node) -> Hashable:
    """The text of an assertion, less the names of tensors, which each trace spells its own way."""
    tensor = constant.output.constant
    if tensor is None or tensor.dtype != "string" or tensor.shape:
        return None
    if any(user.op != "Assert" for user in constant.consumers):
        return None
    return "message", _TENSOR_NAME.sub(b"", tensor.array.item())


def _as_twins(attribute: FunctionRef | tuple[FunctionRef, ...], alike: Mapping[str, str]) -> object:
    if isinstance(attribute, FunctionRef):
        return FunctionRef(alike.get(attribute.name, attribute.name), attribute.attrs)
    return tuple(_as_twins(item, alike) for item in attribute)


def _hand_on(nodes: list[Node], twins: list[Node]) -> None:
    for node, twin in zip(nodes, twins, strict=True):
        node.graph.hand_on(node, twin)


def _merge(duplicate: Function, into: Function, callers: dict[str, list[Node]]) -> None:
    users = callers.pop(duplicate.name, [])
    for user in users:
        calls.retarget(user, duplicate.name, into.name)
    callers.setdefault(into.name, []).extend(users)
    into.body.library.remove(duplicate)


def _forward(duplicate: Function, to: Function) -> None:
    """A function that the model exports must stay, but may be only a call of its twin."""
    library = to.body.library
    wrapper = Function(library, duplicate.name, duplicate.attrs)
    wrapper.header, body = duplicate.header, wrapper.body
    arguments = [body.add_copy(node, node.name).output for node in duplicate.arguments]
    results = [body.add_copy(node, node.name) for node in duplicate.results]
    shapes = [node.inputs[0].likely_shape for node in duplicate.results]
    call = body.add(
        "StatefulPartitionedCall",
        [arguments],
        {"f": to.name, "Tout": [result.attrs["T"] for result in results]},
        annotations={"_output_shapes": shapes} if shapes else {},
    )
    for result, output in zip(results, call.outputs, strict=True):
        body.set_inputs(result, [output])
    body.add_control_edge(call, wrapper.effects)
    library.remove(duplicate)
    library.add(wrapper)
