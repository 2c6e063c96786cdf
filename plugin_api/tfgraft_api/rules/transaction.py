"""One edit to a model: it happens whole, with every duty seen to, or not at all."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any

from tfgraft_api.accuracy import EXACT, Lossy, Promise, objection
from tfgraft_api.graph.compatibility import TooNewError
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.tensor import Tensor
from tfgraft_api.rules import outlining, splicing, versioning
from tfgraft_api.rules.anchors import Anchor
from tfgraft_api.rules.declining import Decline
from tfgraft_api.rules.expression import Expr, Replacement
from tfgraft_api.rules.ledger import Ledger
from tfgraft_api.rules.replacing import Replacer
from tfgraft_api.rules.workspace import Workspace


class Transaction:
    """Made by `Rewriter.transaction`, for a `with` block.

    Its methods raise `Decline` where an edit is not safe. That, or one raised by the block
    itself, undoes everything, the graph's own edits too, and the code after the block goes on.
    """

    def __init__(self, space: Workspace, roots: Sequence[Node], accuracy: Promise | None) -> None:
        self.is_committed = False
        """After the block, whether it ended without a `Decline`."""
        self._space, self._journal = space, space.journal
        self._roots, self._accuracy = roots, accuracy
        self._inputs_before: dict[Node, list[Value]] = {}
        self._opened_ledger: Ledger | None = None

    def __enter__(self) -> Transaction:
        journal = self._journal
        self._savepoint = journal.begin()
        self._review = self._space.target.review(self._roots)
        self._outer = journal.accuracy, journal.root, journal.rewriting, journal.shape_reads
        journal.accuracy = self._accuracy
        journal.rewriting = [self._roots[0].provenance] if self._roots else []
        journal.shape_reads = journal.shape_reads.copy()
        for root in reversed(self._roots):
            self._inputs_before[root] = list(root.inputs)
            journal.root = root.name
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        journal = self._journal
        try:
            if error is None and journal.edits != self._savepoint.edits:
                self._commit()
        except BaseException as failure:
            if not self._roll_back(failure):
                raise
            return True
        if error is not None:
            return self._roll_back(error)
        journal.keep(self._savepoint)
        journal.accuracy, journal.root, journal.rewriting, _ = self._outer
        self.is_committed = True
        return False

    @property
    def affected(self) -> list[Node]:
        """The nodes that were made, or whose edges changed."""
        return self._ledger.affected

    def replace(
        self, old: Node | Value, replacement: Replacement, *, absorbed: Collection[Node] = ()
    ) -> None:
        """Put an equal in the place of a node, or of one output of a node that may stay."""
        if isinstance(old, Value):
            self._inherit_from(old.node, *absorbed)
            self._replacer(absorbed).replace_value(old, replacement)
            self._journal.rewriting = []
        elif _only_hands_on(old, replacement) and not self._space.is_overwritten(old):
            self._inputs_before.pop(old, None)  # The commonest edit by far, and one with no duties.
            self._replacer(()).bypass(old, [self._ledger.current(replacement)])
        elif not absorbed and (tensor := _folded(old, replacement)):
            self._inputs_before.pop(old, None)
            self._replacer(()).fold(old, tensor)
        else:
            self.replace_all({old: replacement}, absorbed=absorbed)

    def replace_all(
        self, replacements: Mapping[Node, Replacement], *, absorbed: Collection[Node] = ()
    ) -> None:
        """Replace several nodes. An expression that they share is built once.

        `absorbed` names the other nodes whose work the replacements take over, such as the body
        of a v1 loop. Those that are left unused go, even if they are not known to be pure.
        """
        for node in replacements:
            self._inputs_before.pop(node, None)
        self._inherit_from(*replacements, *absorbed)
        self._replacer(absorbed).replace_nodes(replacements)
        self._journal.rewriting = []

    def merge(self, duplicate: Node, into: Node) -> None:
        """Remove a node that computes what another does, from the same inputs, at the same time."""
        self._check_accuracy()
        self._space.check_mergeable(duplicate, into)
        self._guard_shapes()
        graph = duplicate.graph
        if reason := self._space.target.objection_to_sharing(duplicate):
            raise Decline(reason)
        for old, new in zip(duplicate.outputs, into.outputs, strict=True):
            if old.uses:
                graph.replace_uses(old, new)
        for target in list(duplicate.control_outputs):
            graph.remove_control_edge(duplicate, target)
            graph.add_control_edge(into, target)
        graph.remove(duplicate)

    def build(self, expression: Replacement) -> Value:
        """Make nodes now, which run where and when the first root does."""
        return self._replacer(()).build(self._roots[0], expression)

    def copy(self, node: Node, inputs: Sequence[Value]) -> Node:
        """Make a twin of any graph's pure node, which runs where and when the first root does."""
        root, anchors = self._roots[0], self._space.anchors
        twin = root.graph.add_copy(node, f"{root.name}/{node.name}", node.device or root.device)
        root.graph.set_annotations(twin, {})
        root.graph.set_inputs(twin, inputs)
        if inputs or anchors.is_in_loop(root):
            self.wait_for(twin, anchors.above(root))
        return twin

    def inline(self, call: Node) -> list[Node]:
        """Put a function's body, or a declared op's reference, in its place. Gives the copies."""
        self._check_accuracy()
        self._guard_shapes()
        self._inputs_before.pop(call, None)
        self._ledger.released += call.producers
        copies = splicing.splice(call, self._space.anchors)
        self._space.note_copies(call.graph, copies)
        self._ledger.released += reversed(copies)
        return copies

    def outline(self, region: Collection[Node], op_type: str | None = None) -> Node:
        """Move nodes into a new function, and return the one node that runs it."""
        self._check_accuracy()
        self._guard_shapes()
        return outlining.outline(region, op_type, self._space, self._ledger)

    def offload(self, region: Collection[Node], op: str, **attrs: Any) -> Node:
        """Put one node of that op in the place of the nodes, and return it. See `Rewriter`."""
        self._check_accuracy()
        # No backend can do without shapes, so an old model gets its guards too.
        with self._space.compatibility.allowing("EnsureShape"):
            self._guard_shapes()
        return outlining.offload(region, op, attrs, self._space, self._ledger)

    def versioned(
        self,
        test: Value | Expr,
        fast: Sequence[Value | Expr],
        original: Sequence[Value | Expr],
        shapes: Sequence[Sequence[int | None]] | None = None,
    ) -> tuple[Expr, ...]:
        """A replacement that computes `fast` where the scalar `test` holds, and else `original`."""
        return versioning.versioned(self._roots[0], test, fast, original, shapes, self._space)

    def wait_for(self, node: Node, anchors: Iterable[Anchor]) -> None:
        """Give a node control edges for those of the anchors that its inputs do not imply."""
        own = self._space.anchors
        for anchor in own.not_implied(anchors, node.awaited_inputs):
            node.graph.add_control_edge(own.control_source(anchor), node)

    def allow_growth(self, count: int) -> None:
        """Let the edit add that many more bytes of constants, for weights that it folds."""
        self._ledger.allowance += count

    def remove_if_unused(self, nodes: Iterable[Node]) -> None:
        """When the block ends, those that are pure and unused go, with what only they used."""
        self._ledger.released += nodes

    @property
    def _ledger(self) -> Ledger:
        if self._opened_ledger is None:
            self._opened_ledger = Ledger(self._space.guards)
        return self._opened_ledger

    def _replacer(self, absorbed: Collection[Node]) -> Replacer:
        self._check_accuracy()
        self._guard_shapes()
        return Replacer(self._space, self._ledger, absorbed)

    def _inherit_from(self, *nodes: Node) -> None:
        """For the nodes that this replacement adds, and those added since the one before.

        A constant may be shared by many layers, so it goes with its own readers instead.
        """
        self._journal.rewriting += [node.provenance for node in nodes if node.op != "Const"]

    def _check_accuracy(self) -> None:
        if self._accuracy is EXACT:
            return
        if reason := objection(self._accuracy, self._space.settings.accuracy):
            raise Decline(reason)
        allowed = self._journal.lossy_roots if isinstance(self._accuracy, Lossy) else None
        if allowed is not None and self._journal.root not in allowed:
            raise Decline("it is lossy, and this run checks the other edits")

    def _guard_shapes(self) -> None:
        if self._journal.shape_reads:
            reads, self._journal.shape_reads = self._journal.shape_reads, {}
            if self._space.guards.enforce(reads):
                self._space.anchors.forget()

    def _commit(self) -> None:
        self._check_accuracy()
        self._guard_shapes()
        for root, before in self._inputs_before.items():
            if not root.is_removed and before != root.inputs:
                now = set(root.inputs)
                dropped = [v for v in map(self._ledger.current, before) if v not in now]
                self.wait_for(root, [a for value in dropped for a in self._space.anchors.of(value)])
                self.remove_if_unused(value.node for value in dropped)
        if self._opened_ledger:
            self._opened_ledger.settle()
        if self._review and (reason := self._review(self._ledger.made)):
            raise Decline(reason)
        if self._roots and len(self._journal.events) == self._savepoint.events:
            root = self._roots[0]  # Only edges moved. The event is what records the accuracy.
            root.graph.note("rewritten", root, root.op)

    def _roll_back(self, error: BaseException) -> bool:
        """True if the edit was only declined."""
        journal = self._journal
        if journal.edits != self._savepoint.edits or isinstance(error, TooNewError):
            self._space.guards.forget()
            journal.roll_back(self._savepoint)
            self._space.anchors.forget(since=self._savepoint.edits)
        else:
            journal.keep(self._savepoint)
        is_declined = isinstance(error, Decline | TooNewError)
        if is_declined and self._roots and journal.records_declines:
            self._roots[0].graph.note("declined", self._roots[0], str(error))
        journal.accuracy, journal.root, journal.rewriting, journal.shape_reads = self._outer
        return is_declined


def _only_hands_on(node: Node, replacement: Replacement) -> bool:
    if node.op != "Identity" or replacement is not node.inputs[0]:
        return False
    is_ordered = node.control_inputs or node.control_outputs
    return not is_ordered and node.is_pure and not (node.is_preserved or node.custom_gradient)


def _folded(node: Node, replacement: Replacement) -> Tensor | None:
    """The tensor, if it replaces a plain node that waits for nothing but free constants."""
    tensor = replacement[0] if type(replacement) is tuple and len(replacement) == 1 else replacement
    if not isinstance(tensor, Tensor) or [value.dtype for value in node.outputs] != [tensor.dtype]:
        return None
    is_plain = node.is_pure and not node.control_inputs and not node.annotations.written
    is_free = all(v.constant is not None and not v.node.control_inputs for v in node.inputs)
    return tensor if is_plain and is_free else None
