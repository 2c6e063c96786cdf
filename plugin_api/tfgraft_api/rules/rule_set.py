"""The worklist driver: each rewrite queues only the nodes that it may have opened up."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from tfgraft_api.accuracy import objection
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node
from tfgraft_api.item import GrapplerItem
from tfgraft_api.rules.declining import Decline
from tfgraft_api.rules.expression import Replacement, misuse
from tfgraft_api.rules.matching import Match, matches, mismatch
from tfgraft_api.rules.patterns import Route
from tfgraft_api.rules.rewriter import Rewriter
from tfgraft_api.rules.rule import Alternatives, Rule
from tfgraft_api.rules.transaction import Transaction
from tfgraft_api.rules.usage import usage_of
from tfgraft_api.status import Code, StatusError

ONLY_TUNED = "it offers alternatives, which only --tune tries"
_REWRITES_PER_NODE = 10

_Option: TypeAlias = tuple[Rule, Match]


class RuleSet:
    """Rules applied until none fits. It serves as an `optimize_func`, and sets add like lists.

    Of two matches that want the same node, the one with more ops is tried first. Of equally long
    ones, it is that of the earlier rule.
    """

    def __init__(self, *rules: Rule | RuleSet) -> None:
        self.rules: list[Rule] = []
        for entry in rules:
            if not isinstance(entry, Rule | RuleSet):
                message = f"a RuleSet takes functions made by @rule, not {entry!r}."
                raise StatusError(Code.FAILED_PRECONDITION, message)
            self.rules += entry.rules if isinstance(entry, RuleSet) else [entry]

    def __add__(self, other: Rule | RuleSet) -> RuleSet:
        return RuleSet(self, other)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __call__(self, state: object, graph: Graph, item: GrapplerItem) -> None:
        _Driver(self.rules, graph, item).run()


class _Driver:
    def __init__(self, rules: list[Rule], graph: Graph, item: GrapplerItem) -> None:
        self._graph = graph
        self._item = item
        self._journal = graph.library.journal
        self._rewriter = Rewriter(item)
        self._by_op: dict[str, list[Rule]] = {}
        for rule in rules:
            for op_type in rule.op_types:
                self._by_op.setdefault(op_type, []).append(rule)
        self._by_ops: dict[tuple[str, frozenset[str]], list[Rule]] = {}
        self._rules = rules
        self._routes: dict[str, list[Route]] = {}
        self._usage = usage_of(rules)
        self._untried: dict[Node, list[_Option]] = {}
        """The matches that are rooted at each node, longest first. An edit ends them all."""
        self._queue: deque[Node] = deque()
        self._queued: set[Node] = set()

    def run(self) -> None:
        if self._by_op.keys().isdisjoint(self._graph.op_types):
            return
        self._enqueue(self._graph)
        budget = 1000 + _REWRITES_PER_NODE * len(self._graph)
        while self._queue:
            node = self._queue.popleft()
            self._queued.remove(node)
            if node.is_removed or (applied := self._visit(node)) is None:
                continue
            budget -= 1
            if budget < 0:
                raise StatusError(
                    Code.INTERNAL,
                    f'the rules do not settle: "{applied.name}" still rewrites "{node.name}". '
                    "A replacement must not match the rule that made it, or be undone by another.",
                )

    def _enqueue(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.op in self._by_op and node not in self._queued:
                self._queued.add(node)
                self._queue.append(node)

    def _visit(self, node: Node) -> Rule | None:
        options = self._options_at(node)
        while options:
            if applied := self._try_longest(*options.pop(0)):
                return applied
        for rule in self._by_op.get(node.op, ()) if self._journal.explains_mismatch(node) else ():
            if found := mismatch(rule, node):
                outer, self._journal.rule = self._journal.rule, rule.name
                self._graph.note("unmatched", node, found[0], matched=found[1])
                self._journal.rule = outer
        return None

    def _try_longest(self, rule: Rule, match: Match) -> Rule | None:
        """A match that is rooted further down goes first, if it is longer and holds this root."""
        root = match.roots[0]
        for option in self._longer_than(match) if self._routes_from(root.op) else ():
            options = self._options_at(option[1].roots[0])
            if option in options:
                options.remove(option)
                if applied := self._try_longest(*option):
                    self._enqueue([root])
                    return applied
        return rule if self._try(rule, match) else None

    def _longer_than(self, match: Match) -> list[_Option]:
        found = []
        ways = [(match.roots[0], self._routes_from(match.roots[0].op))]
        for node, routes in ways:
            for user in dict.fromkeys(_few_consumers(node)):
                rest = [route[1:] for route in routes if user.op in route[0]]
                if () in rest:
                    found += self._options_at(user)
                if any(rest):
                    ways.append((user, list(filter(None, rest))))
        longer = (o for o in found if match.roots[0] in o[1].nodes and o[1].length > match.length)
        return sorted(longer, key=_longest_first)

    def _options_at(self, node: Node) -> list[_Option]:
        if node in self._untried:
            return self._untried[node]
        found = self._untried[node] = []
        for rule in self._likely_rules(node):
            try:
                for match in matches(rule, node) if rule.may_match(node) else ():
                    found.append((rule, match))
            except Exception as error:  # From a test of an attribute.
                raise _failure(rule, node.op, node.name, error) from error
        if found[1:]:
            found.sort(key=_longest_first)
        return found

    def _routes_from(self, op_type: str) -> list[Route]:
        """The ways down from a node of that op to the root of a pattern that may hold it."""
        if op_type not in self._routes:
            routes = (route for rule in self._rules for route in rule.routes)
            self._routes[op_type] = list({route[1:] for route in routes if op_type in route[0]})
        return self._routes[op_type]

    def _likely_rules(self, node: Node) -> list[Rule]:
        """Those that the ops of the node and its inputs do not rule out."""
        key = node.op, frozenset([value.node.op for value in node._inputs])
        if (found := self._by_ops.get(key)) is None:
            rules = self._by_op.get(node.op, ())
            found = [
                rule for rule in rules if not any(map(key[1].isdisjoint, rule.required_inputs))
            ]
            self._by_ops[key] = found
        return found

    def _try(self, rule: Rule, match: Match) -> bool:
        roots = match.roots
        name, op_type = roots[0].name, roots[0].op
        outer, self._journal.rule = self._journal.rule, rule.name
        try:
            with self._rewriter.transaction(*roots, accuracy=rule.accuracy) as edit:
                proposed = self._propose(rule, match, edit)
                if rule.grows:
                    edit._ledger.may_grow = True
                inner = [node for node in match.nodes if node not in roots]
                edit.replace_all(proposed, absorbed=inner)
        except Exception as error:
            raise _failure(rule, op_type, name, error) from error
        finally:
            self._journal.rule = outer
        if usage := self._usage and self._usage[rule]:
            usage.has_fired |= edit.is_committed
            if not edit.is_committed and self._journal.records_declines:
                usage.reason = self._journal.events[-1].detail
        if edit.is_committed:
            self._untried = {}
            self._enqueue_around({node: None for node in edit.affected if not node.is_removed})
        return edit.is_committed

    def _enqueue_around(self, affected: dict[Node, None]) -> None:
        self._enqueue(affected)
        # Patterns reach upwards, so a change can complete one that is rooted further down.
        for _ in range(2):
            affected = {user: None for node in affected for user in _few_consumers(node)}
            self._enqueue(affected)

    def _propose(self, rule: Rule, match: Match, edit: Transaction) -> dict[Node, Replacement]:
        roots = match.roots
        if reason := objection(rule.accuracy, self._item.settings.accuracy):
            raise Decline(reason)
        if len(match.nodes) > 1 and any(node.device != roots[0].device for node in match.nodes):
            raise Decline("the matched nodes are on different devices")
        given = {"item": self._item, **match.captures}
        outcome = rule.rewrite(**{name: given.get(name) for name in rule.parameters})
        if outcome is None:
            raise misuse("it returned None, not a replacement or decline(reason)")
        if isinstance(outcome, Decline):
            raise Decline(outcome.reason)
        if len(roots) == 1:
            is_open = isinstance(outcome, Alternatives)
            return {roots[0]: self._choose(roots[0], outcome, edit) if is_open else outcome}
        if not isinstance(outcome, list | tuple) or len(outcome) != len(roots):
            raise misuse(f"it must return a list of {len(roots)} replacements, one for each root")
        return dict(zip(roots, outcome, strict=True))

    def _choose(self, root: Node, offered: Alternatives, edit: Transaction) -> Replacement:
        if not self._item.settings.tune:
            raise Decline(ONLY_TUNED)
        reads = dict(self._journal.shape_reads)
        label = self._item.choose(root, offered.options)
        self._journal.shape_reads = reads
        if label is None:
            raise Decline("no alternative was faster")
        edit._ledger.may_grow = True  # Tuning has weighed the bytes against the gain.
        return offered.options[label]


def _longest_first(option: _Option) -> int:
    return -option[1].length


def _failure(rule: Rule, op_type: str, name: str, error: Exception) -> StatusError:
    is_ours = isinstance(error, StatusError)
    cause = str(error) if is_ours else f"{type(error).__name__}: {error}"
    message = f'rule "{rule.name}" failed on the {op_type} node "{name}": {cause}'
    return StatusError(error.code if isinstance(error, StatusError) else Code.INTERNAL, message)


def _few_consumers(node: Node) -> list[Node]:
    """Walking a much-used node's consumers after every rewrite would take quadratic time."""
    uses = len(node.control_outputs)
    for value in node.outputs[:17]:
        uses += len(value.uses)
    return node.consumers if 0 < uses <= 16 and len(node.outputs) <= 16 else []
