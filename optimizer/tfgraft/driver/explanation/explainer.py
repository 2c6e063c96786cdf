"""Explain any node of one meta graph, before or after optimizing, from its provenance."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from tfgraft.driver.explanation import steps, wording
from tfgraft.driver.explanation.rebuilds import rebuilt_from
from tfgraft.driver.explanation.records import Explanation, Outcome, Place, Step
from tfgraft.model.history import History, stored_as
from tfgraft.model.model import StoredModel
from tfgraft.model.opening import open_graph
from tfgraft_api import Graph, Node, ops, reachable
from tfgraft_api.analysis.provenance import sources
from tfgraft_api.graph.provenance import Provenance

_MOST_SHOWN = 6
_IDLE = ("Const", "NoOp", "ReadVariableOp")
_MAIN_OPS = ops.PRODUCTS | ops.LOOPS | ops.CONDITIONALS


class Explainer:
    def __init__(self, original: StoredModel, history: History, written: StoredModel) -> None:
        self.history = history
        self.before, self.after = (_graph_of(each, history) for each in (original, written))
        originals, results = _nodes(self.before), _nodes(self.after)
        self.provenance = {
            node: side.get(stored_as(node)) or Provenance()
            for nodes, side in ((originals, history.before), (results, history.after))
            for node in nodes
        }
        self._originals = {self.provenance[node]: node for node in originals}

        self._copies = self._trace(results, lambda it: it.copy_of)
        self._successors = self._trace(results, lambda it: it.predecessors)
        self._sources = cache(partial(sources, is_folded=lambda it: it not in self._successors))

        # A new loop stands for all that is in it.
        loops = [node for node in results if node.op in ops.LOOPS and not self.origin(node)]
        inside = set(self.after.library.reachable(f for loop in loops for f in loop.functions))
        work = [n for n in results if n.op not in _IDLE and n.graph.function_name not in inside]
        main = sorted(filter(_is_main, work), key=lambda n: (n.is_call, n.op not in ops.LOOPS))
        self._workers = self._trace_edits(main)
        # Of the nodes that hold a part of another's work, each kind here says more than the last.
        self._holders = self._trace(results, self._sources) | self._trace(work, self._sources)
        self._holders |= self._trace(work, lambda it: filter(_has_value, self._sources(it)))
        self._holders |= self._workers
        new = [node for node in work if not self.origin(node) and not node.is_call]
        for op in dict.fromkeys(node.op for node in new):
            found = self._trace_edits([node for node in new if node.op == op]).items()
            self._holders |= {it: nodes for it, nodes in found if it.origin and it.origin[2] == op}
        for norm in (node for node in originals if node.op in ops.FUSED_BATCH_NORMS):
            self._holders |= self._shifts(norm)

        fast = [n for n in work if n.graph.function and n.graph.function.sped_up_by]
        self._fast = self._trace(fast, _rebuilt_from_one)

    def origin(self, node: Node) -> Node | None:
        """The node of the original that this one is, or is a copy of."""
        return self._originals.get(steps.line_of(self.provenance[node])[0])

    def survivors(self, node: Node) -> list[Node]:
        """The nodes of the result that stand for this one, or that took over its work."""
        it = self.provenance[node]
        if node.graph.library is self.after.library:
            return [node]
        fused = self._workers.get(it) if node.op in ops.LOOPS else None
        now = self._copies.get(it) or fused or self._successors.get(it) or self._holders.get(it, [])
        scaled = self._workers.get(it, []) if node.op in ops.FUSED_BATCH_NORMS else []
        return list(dict.fromkeys([*scaled, *now]))

    def fast_forms(self, node: Node) -> list[Node]:
        """What runs instead of its survivors, for the requests that pass a run-time test."""
        now = self.survivors(node)
        aside = (n for n in now if n.graph.function and n.graph.function.set_aside_by)
        earlier = reachable((self.provenance[each] for each in aside), _rebuilt_from_one)
        return list(dict.fromkeys(twin for it in earlier for twin in self._fast.get(it, [])))

    def explain(self, node: Node) -> Explanation:
        it, now = self.provenance[node], self.survivors(node)
        is_result = node.graph.library is self.after.library
        copies = now if is_result or it in self._copies else []
        outcome = self._outcome(node, copies)
        takers = now if outcome == "removed" else self._workers.get(it, [])
        moves = [] if outcome in ("kept", "added") else list(self._moves(node, takers))
        history = steps.past(it) if is_result else steps.future(it, is_fused=bool(moves))
        declined, unmatched = steps.refusals([self.provenance[each] for each in copies])
        summary = wording.summary(outcome, node, now, history)
        if outcome == "kept":
            looked_at = (n for n in copies[0].consumers if steps.left_alone(self.provenance[n]))
            summary += wording.why_it_stays(copies[0], self.history, declined, looked_at)
        elif outcome == "removed" and moves:
            loops = [self.provenance[each] for each in now if each.op in ops.LOOPS]
            summary = wording.fused(moves[0].by, node, now, steps.refusals(loops)[0])
        if node.op in ops.FUSED_BATCH_NORMS and it in self._workers and not is_result:
            summary = wording.folded_norm(node, self._workers[it], now)
        if not is_result and (faster := self.fast_forms(node)):
            summary = wording.versioned(node, faster, now)
        return Explanation(
            node=node.name,
            function=node.graph.function_name,
            op=node.op,
            tags=self.history.tags,
            outcome=outcome,
            summary=summary,
            steps=[*history, *([] if outcome == "replaced" else moves)],
            now=[Place(each.name, each.graph.function_name, each.op) for each in now],
            declined=declined,
            unmatched=unmatched,
        )

    def _outcome(self, node: Node, copies: list[Node]) -> Outcome:
        it = self.provenance[node]
        if self.origin(node) is None:
            return "added"
        if not copies:
            is_fused = node.op in ops.LOOPS and it in self._workers
            return "replaced" if it in self._successors and not is_fused else "removed"
        lines = (each for copy in copies for each in steps.line_of(self.provenance[copy]))
        events = (event for each in lines for event, _, _ in each.history)
        is_rewritten = any(e.action == "rewritten" and steps.is_worth_telling(e) for e in events)
        return "rewritten" if is_rewritten or any(n.op != node.op for n in copies) else "kept"

    def _shifts(self, norm: Node) -> dict[Provenance, list[Node]]:
        """A folded norm's offset and mean, and its layer's bias, are in the new bias alone."""
        biases = [node for node in self.survivors(norm) if node.op in ("BiasAdd", "AddV2")]
        if not biases or self.provenance[norm] not in self._workers:
            return {}
        layer = norm.inputs[0].node
        own = [layer] if layer.op == "BiasAdd" else []
        terms = [*norm.inputs[2:4], *(each.inputs[1] for each in own)]
        folded = reachable((self.provenance[term.node] for term in terms), self._sources)
        return dict.fromkeys([*folded, *(self.provenance[each] for each in own)], biases)

    def _moves(self, node: Node, takers: list[Node]) -> Iterator[Step]:
        """A step for each product or loop that a pass made to do this node's work."""
        for taker in filter(_is_main, takers):
            first = steps.line_of(self.provenance[taker])[0]
            if first.made_for and first is not self.provenance[node]:
                yield wording.move(taker, first.history[0][0])

    def _trace_edits(self, results: list[Node]) -> dict[Provenance, list[Node]]:
        """Also to what they were made for, which then is no part of its readers' work."""
        remade = self._trace(results, lambda it: [*it.copy_of, *it.made_for])

        def earlier(it: Provenance) -> list[Provenance]:
            others = (each for each in self._sources(it) if each not in remade)
            return [*it.copy_of, *(it.made_for if it in remade else ()), *others]

        return self._trace(results, earlier)

    def _trace(
        self, results: Iterable[Node], earlier: Callable[[Provenance], Iterable[Provenance]]
    ) -> dict[Provenance, list[Node]]:
        """For each provenance that `earlier` leads to, the first few results that it leads from."""
        found: dict[Provenance, list[Node]] = defaultdict(list)

        def visit(result: Node, it: Provenance) -> Iterable[Provenance]:
            if len(found[it]) == _MOST_SHOWN:
                return ()  # All that is earlier has as many, so the time stays linear.
            found[it].append(result)
            return earlier(it)

        for result in results:
            reachable([self.provenance[result]], partial(visit, result))
        return dict(found)


def _graph_of(model: StoredModel, history: History) -> Graph:
    tagged = (each for each in model.meta_graphs if tuple(each.meta_info_def.tags) == history.tags)
    return open_graph(model, next(tagged, model.meta_graphs[0]))  # A GraphDef has no tags.


def _nodes(main: Graph) -> list[Node]:
    return [node for graph in main.library.graphs for node in graph]


def _has_value(it: Provenance) -> bool:
    """A function's result waits for every read of a variable, and holds none of their work."""
    return not (it.origin and it.origin[2] == "NoOp")


def _rebuilt_from_one(it: Provenance) -> list[Provenance]:
    earlier = rebuilt_from(it)
    return earlier if len(earlier) == 1 else []


def _is_main(node: Node) -> bool:
    return node.op in _MAIN_OPS or (not node.is_pure and node.graph.library.is_foreign(node.op))
