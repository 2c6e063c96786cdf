"""Replace calls by the bodies of their functions, wherever the model does not grow."""

from collections import Counter

from tfgraft_api import (
    EXACT,
    Function,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    analysis,
    ancestors,
    calls,
    ops,
)
from tfgraft_passes.functions.facts import (
    is_sealed,
    needs_its_own_functions,
    work_in,
)

_TINY_CONSTANT_BYTES = 256


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if graph.function is None and len(graph.library):
        _Inliner(item).run()


class _Inliner:
    def __init__(self, item: GrapplerItem) -> None:
        self._rewriter = Rewriter(item, EXACT)
        library = self._library = item.graph.library
        self._pinned = library.pinned
        self._references = Counter({name: len(nodes) for name, nodes in library.callers().items()})
        self._branches_and_loops = {
            name
            for name, nodes in library.callers().items()
            if not all(map(calls.called_function, nodes))
        }
        self._order = calls.callers_first(library)
        self._recursive = calls.recursive_functions(library)

    def run(self) -> None:
        """Callers go first, so that a node deep in a chain of calls is copied only once."""
        self._inline_into(self._library.main)
        untouchable = analysis.compiled_with_random_ops(self._library)
        for function in self._order:
            if function.name in self._library and function.name not in untouchable:
                self._inline_into(function.body)

    def _inline_into(self, graph: Graph) -> None:
        if not any(map(calls.called_function, self._library.calls_in(graph))):
            return
        # The effects of a call that never runs would run once they stood in the function itself.
        live = dict.fromkeys(graph.nodes) if graph.function is None else ancestors(graph.always_run)
        pending = [node for node in graph if node in live and calls.called_function(node)][::-1]
        while pending:
            call = pending.pop()
            if call.is_removed or (function := calls.called_function(call)) is None:
                continue
            if reason := self._obstacle(call, function) or self._growth(call, function):
                self._rewriter.decline(call, reason)
            elif (copies := self._rewriter.inline(call)) is not None:
                nested = [node for node in copies if node.functions]
                self._count(function, nested)
                pending += reversed(nested)

    def _count(self, inlined: Function, new_calls: list[Node]) -> None:
        self._references.update(name for node in new_calls for name in set(node.functions))
        self._references[inlined.name] -= 1
        if not self._references[inlined.name] and inlined.name not in self._pinned:
            old_calls = self._library.calls_in(inlined.body)
            self._references.subtract(name for node in old_calls for name in set(node.functions))
            with self._rewriter.transaction():
                self._library.remove(inlined)

    def _obstacle(self, call: Node, function: Function) -> str | None:
        marks = {**function.attrs, **call.annotations}
        if function.name in self._recursive:
            return "the function is recursive"
        if function.has_own_gradient or call.custom_gradient:
            return "the function has a gradient of its own"
        if call.graph.function_name in self._branches_and_loops and any(
            node.custom_gradient for node in function.body.find("IdentityN")
        ):
            return "a loaded custom gradient cannot read the tensors of a branch or a loop"
        if marks.get("_noinline") or is_sealed(function):
            return "the function is marked to stay whole"
        if analysis.must_stay_a_call(call, function):
            return "XLA compiles the function, but not its caller"
        return None

    def _growth(self, call: Node, function: Function) -> str | None:
        callers = self._references[function.name]
        stays = function.name in self._pinned
        if callers == 1 and not stays:
            return None
        work = work_in(function)
        if any(node.op in ops.RANDOM for node in work):
            return "its callers share one stream of random numbers"
        if any(map(needs_its_own_functions, work)):
            return "copies of a loop or conditional would share functions, and lose their gradient"
        size = len(work) + call.is_preserved
        is_tiny = size <= 1 or (not stays and size * callers <= size + callers)
        if is_tiny and all(n.tensor.nbytes <= _TINY_CONSTANT_BYTES for n in work if n.tensor):
            return None
        return "the function has other callers, so the model would grow"
