"""What XLA compiles."""

from tfgraft_api import ops
from tfgraft_api.graph.function import Function
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node

_MUST_COMPILE = "_XlaMustCompile"
_COMPILED = (_MUST_COMPILE, "_XlaCompile")
_CLUSTERS = ("_tpu_replicate", "_xla_compile_id")
_OUTSIDE = "_xla_outside_compilation"

PLACEMENT_MARKS = (
    *("_XlaCompile", "_XlaScope", "_XlaSeparateCompiledGradients"),
    *("_tpu_replicate", _OUTSIDE),
)
"""The annotations that say with what a node is compiled, which its replacement inherits."""


def compiled_functions(library: Library) -> set[str]:
    """The functions that XLA compiles, and those that they call."""
    names = (*_COMPILED, *_CLUSTERS)
    marked = [function.name for function in library if any(map(function.attrs.get, names))]
    for name, calls in library.callers().items():
        marks = (call.annotations.get(mark) for call in calls for mark in names)
        if any(marks) or any(call.op == "XlaLaunch" for call in calls):
            marked.append(name)
    return set(library.reachable(marked))


def compiled_with_random_ops(library: Library) -> set[str]:
    """The functions that XLA compiles together with a seeded random op. No edit of them is safe.

    TensorFlow first tries to fold all their constant parts at once, on the CPU, whose kernels draw
    other numbers. Whether that succeeds may turn on any node.
    """
    drawing = {each.name for each in library if any(map(_is_seeded, each.body.op_types))}
    compiled = compiled_functions(library) if drawing else ()
    units = (set(library.reachable([name])) for name in compiled)
    return set().union(*(unit for unit in units if not drawing.isdisjoint(unit)))


def _is_seeded(op: str) -> bool:
    return op.startswith("Stateless") and op not in ops.CALLS


def is_marked_for_a_compiler(node: Node) -> bool:
    """Whether the node itself is, whatever its function is marked for."""
    marks = (name for name in node.annotations if name.lower().startswith(("_xla", "_tpu")))
    return any(node.annotations[name] for name in marks)


def must_stay_a_call(call: Node, function: Function) -> bool:
    """Whether inlining the function would change what XLA compiles."""
    marks = {**function.attrs, **call.annotations}
    if any(name in marks for name in (*_CLUSTERS, _OUTSIDE)):
        return True
    caller = call.graph.function
    return any(map(marks.get, _COMPILED)) and not (caller and caller.attrs.get(_MUST_COMPILE))
