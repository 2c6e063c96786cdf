"""After a mismatch, comparing each node's kernel with its reference, on the same inputs."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfgraft.driver.attempt import Attempt
from tfgraft.driver.costliest import MOST_NAMED
from tfgraft.execution.loaders import Request
from tfgraft.execution.observing import Observed, Required, UnobservableError, observe
from tfgraft.execution.sandbox import LoadSpec
from tfgraft.plugins.references import comparable_nodes, expand_references, with_references
from tfgraft.runtime.progress import announce
from tfgraft.verification import Status, Verification, Verifier
from tfgraft.verification.comparison import ROUNDING, compare
from tfgraft_api import Code, Node, StatusError, Value
from tfgraft_api.analysis.contexts import Contexts
from tfgraft_api.graph.tensor import is_plain

_MOST_AT_ONCE = 32
"""Nodes. One call's outputs of them all are held twice."""


@dataclass(frozen=True)
class _Pair:
    """A node of the result, as its reference and as its kernel."""

    place: str
    op: str
    tap: Node
    """It takes each output twice: from the reference, then from the kernel."""


@dataclass(frozen=True)
class _Fault:
    pair: _Pair
    error: float
    description: str


def check_kernels(attempt: Attempt, found: Verification, verifier: Verifier) -> None:
    """Raises an error if the mismatch is gone once references stand in for the kernels."""
    model, libraries = attempt.written, attempt.libraries
    if not (nodes := comparable_nodes(model)):
        return
    without_kernels, _ = with_references(model, stays=lambda node: False)
    if verifier.check(without_kernels, libraries).status is not Status.VERIFIED:
        return
    announce("Comparing each kernel with its reference")
    names = {node.op for each in nodes.values() for node in each}
    count, faults = sum(map(len, nodes.values())), list[_Fault]()
    for spec, requests in verifier.requests(model, libraries):
        if own := nodes.get(model.meta_graphs.index(spec.meta_graph)):
            faults += _faults_among(own, requests, spec)
    faults.sort(key=lambda fault: -fault.error)
    names = {fault.pair.op for fault in faults} or names

    lines = [f"the kernel of {', '.join(sorted(names))} gives other results than its reference."]
    lines.append(found.summary)
    if faults:
        worst = " The worst are" if len(faults) > MOST_NAMED else ""
        share = f"Given the same inputs, they differ at {len(faults)} of {count} nodes"
        lines.append(f"{share}.{worst}:" if worst else f"{share}:")
        lines += (f"  {each.pair.place}: {each.description}." for each in faults[:MOST_NAMED])
    else:
        lines.append("No node alone was seen to be off by more than rounding.")
    lines.append("Nothing was written. Check the kernel, and the attributes that it is given.")
    if attempt.lossy:
        lines.append(f"The tolerance is {found.tolerance:g}. Raise --tolerance to accept the loss.")
    for plugin in dict.fromkeys(filter(None, map(attempt.foreign_ops.get, sorted(names)))):
        lines.append(f"To go on without {plugin}, add --skip {plugin.name}.")
    raise StatusError(Code.OUT_OF_RANGE if attempt.lossy else Code.INTERNAL, "\n  ".join(lines))


def _faults_among(nodes: list[Node], requests: list[Request], spec: LoadSpec) -> Iterator[_Fault]:
    """References compute the model, and each kernel runs beside its own, so no error spreads."""
    main = nodes[0].graph.library.main
    feeds = {name: None for request in requests for name in request.feeds}
    required = [Required(each.feeds, (*each.fetches, *each.targets)) for each in requests]
    contexts = {graph: Contexts(graph) for graph in {node.graph for node in nodes}}
    groups: dict[Hashable, list[_Pair]] = defaultdict(list)  # Those that run in the same cases.
    for node in nodes:
        if node.outputs and all(is_plain(value.dtype) for value in node.outputs):
            context = contexts[node.graph].of(node)
            groups[node.graph, context.frames, context.gates].append(_pair(node))
    kernels = {pair.tap.inputs[1].node for group in groups.values() for pair in group}
    expand_references(main, stays=kernels.__contains__)
    main.interface = replace(main.interface, feeds=tuple(feeds))
    for group in groups.values():
        for start in range(0, len(group), _MOST_AT_ONCE):
            yield from _faults(group[start : start + _MOST_AT_ONCE], required, spec)


def _pair(node: Node) -> _Pair:
    graph = node.graph
    kernel = graph.add_copy(node, node.name)
    graph.set_inputs(kernel, node.inputs)
    for source in node.control_inputs:
        graph.add_control_edge(source, kernel)
    values = [value for both in zip(node.outputs, kernel.outputs, strict=True) for value in both]
    return _Pair(node.place, node.op, graph.add("IdentityN", [values]))


def _faults(pairs: Sequence[_Pair], requests: Sequence[Request], spec: LoadSpec) -> list[_Fault]:
    """Nodes that cannot run together, as when a kernel fails, are tried in halves."""

    def seen(values: Sequence[Value]) -> Observed:
        return observe(pairs[0].tap.graph, values, requests, spec)

    try:
        faults = _differences(pairs, seen([value for each in pairs for value in each.tap.inputs]))
    except UnobservableError as error:
        if pairs[1:]:
            faults = None
        elif _fails(seen, pairs[0].tap.inputs[::2]):  # Then the kernel is not to blame.
            return []
        else:
            return [_Fault(pairs[0], math.inf, f"it fails: {error.reason}")]
    if faults is not None or not pairs[1:]:
        return faults or []
    halves = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
    return [fault for half in halves for fault in _faults(half, requests, spec)]


def _fails(seen: Callable[[Sequence[Value]], Observed], values: Sequence[Value]) -> bool:
    try:
        deque(seen(values), maxlen=0)
    except UnobservableError:
        return True
    return False


def _differences(pairs: Sequence[_Pair], observed: Observed) -> list[_Fault] | None:
    """The worst of each node that has any. None if no call computed them all."""
    ports = [(pair, port) for pair in pairs for port in range(len(pair.tap.inputs) // 2)]
    worst: dict[_Pair, _Fault] = {}
    has_run = False
    for arrays in observed:
        has_run = True
        for (pair, port), expected, actual in zip(ports, arrays[::2], arrays[1::2], strict=True):
            found = compare(np.asarray(expected), np.asarray(actual), ROUNDING)
            if not found.matches and (pair not in worst or found.relative > worst[pair].error):
                worst[pair] = _Fault(pair, found.relative, f"output {port} {found.description}")
    return list(worst.values()) if has_run else None
