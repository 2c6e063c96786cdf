"""Following repeated rows downstream, and spelling what each node gives for one copy of them."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from networkx.utils import UnionFind

from tfgraft_api import (
    Array,
    Dim,
    Expr,
    Node,
    Replacement,
    Shape,
    SizeReader,
    Symbol,
    Value,
    again,
    analysis,
    node_cost,
    op,
    ops,
)
from tfgraft_passes.dtypes import is_common
from tfgraft_passes.shortcuts.repetition import Columns, Repeated, Span, picked, size_of
from tfgraft_passes.shortcuts.worth import pays

_TARGET = {"Reshape": 1, "BroadcastTo": 1, **dict.fromkeys(ops.TRANSPOSED_CONVOLUTIONS, 0)}
"""The operand that spells the shape of the result."""
_FEWEST_COLUMNS = 16
"""To take out of a product. Copying and adding their part costs as much as about eight."""

_Axes = Sequence[Sequence[analysis.Factor]] | None


class SingleRows:
    """`times` copies of the sources' rows, followed through all that keeps rows apart."""

    def __init__(
        self,
        times: Replacement,
        sources: Mapping[Value, Repeated],
        order: Mapping[Node, int],
        given: Collection[Value] = (),
    ) -> None:
        """`given` are the sources that are there in full anyway."""
        self._times, self._given, self._sizes = times, given, SizeReader(anywhere=True)
        self._repeated = dict(sources)
        self._passed: list[Node] = []
        self._ends: dict[Node, Replacement] = {}
        """Split products and shapes, whose results no longer repeat."""
        self.flops = 0.0
        """The `least_flops` of the work that repeats."""
        self.useful: set[Value] = set()
        """The sources that it comes from."""
        self.equal_sizes: UnionFind[Dim | None] = UnionFind()
        """Numbers of rows that must agree, or the model fails."""
        seen = {value.node for value in sources}
        pending = [(order[node], node) for node in seen]
        heapq.heapify(pending)
        while pending:
            _, node = heapq.heappop(pending)
            if not any(value in sources for value in node.outputs):
                self._visit(node)
            users = (u for v in node.outputs if v in self._repeated for u in v.consumers)
            for user in set(users) - seen:
                seen.add(user)
                heapq.heappush(pending, (order[user], user))

    def replacements(self) -> dict[Node, Replacement]:
        """For the nodes whose results something goes on needing in full."""
        found, gone = dict(self._ends), set(self._ends)
        for node in reversed(self._passed):
            forms = [self._repeated.get(value) for value in node.outputs]
            is_needed = node.is_preserved or node.control_outputs or set(node.consumers) - gone
            if is_needed and any(form and form.columns for form in forms):
                continue
            gone.add(node)
            if is_needed:
                found[node] = tuple(
                    form and form.copied(self._times, _shape(value))
                    for form, value in zip(forms, node.outputs, strict=True)
                )
        # New nodes are named after the first that needs them.
        return dict(sorted(found.items(), key=lambda each: each[0].op == "Shape"))

    def _visit(self, node: Node) -> None:
        if not node.is_pure or node.custom_gradient or node.op == "EnsureShape":
            return
        if not all(is_common(value.dtype) for value in node.outputs):
            return
        forms = {at: self._repeated[v] for at, v in enumerate(node.inputs) if v in self._repeated}
        if node.op == "Shape" and node.inputs[0] not in self._given:
            sizes = forms[0].sizes(self._times, _shape(node.inputs[0]))
            dtype = node.output.dtype
            self._ends[node] = sizes if dtype == "int32" else op.Cast(sizes, DstT=dtype)
            return
        results = self._reshaped(node, forms) if node.op == "Reshape" else self._mapped(node, forms)
        if results:
            self._repeated |= results
            self._passed.append(node)
            if not any(form.columns for form in results.values()):
                self._save(node, 1, next(iter(results.values())))

    def _save(self, node: Node, share: float, form: Repeated) -> None:
        if flops := least_flops(node):
            self.flops += share * flops
            self.useful |= form.sources

    def _mapped(self, node: Node, forms: dict[int, Repeated]) -> dict[Value, Repeated]:
        if (found := analysis.axis_map(node)) is None:
            return {}
        at, first = next(iter(forms.items()))
        rows = _factor(found.operands[at], first.axis)
        if rows is None or rows.role is not analysis.Role.APART:
            return {}
        along = [_axis_of(rows, axes) for axes in found.operands]
        if not all(f.axis == along[at] and f.lines_up_with(first) for at, f in forms.items()):
            return {}
        if not rows.broadcasts:
            self.equal_sizes.union(*(_size(node.inputs[at], along[at]) for at in forms))
        results = {v: _axis_of(rows, a) for v, a in zip(node.outputs, found.results, strict=True)}
        if any(v.shape is None or axis < 0 for v, axis in results.items() if v.uses or not v.port):
            return {}
        distinct = [
            at
            for at, axis in enumerate(along)
            if axis >= 0 and at not in forms and not _is_stretched(node.inputs[at], axis, rows)
        ]
        is_partial = any(form.columns for form in forms.values())
        if node.op in ("ConcatV2", "Pack") and (distinct or is_partial):
            return self._joined(node, forms, results[node.output])
        if is_partial:
            return {} if distinct else self._by_columns(node, forms, found, results[node.output])
        operands = [forms[at].once if at in forms else v for at, v in enumerate(node.inputs)]
        size = _size(node.inputs[next(iter(forms))], first.axis)
        for at in distinct:
            if _size(node.inputs[at], along[at]) != size:
                return {}
            if (fill := self._filled(node.inputs[at], along[at], first)) is None:
                return {}
            operands[at] = fill
        if node.op in _TARGET:
            place = replace(first, axis=results[node.output])
            if (target := self._target(node, place, _shape(node.output))) is None:
                return {}
            operands[_TARGET[node.op]] = target
        once = again(node, *operands)
        made = {v: _result(v, forms, once[v.port], at) for v, at in results.items() if at >= 0}
        kept = {value: form for value, form in made.items() if form}
        return kept if len(kept) == len(made) else {}

    def _filled(self, value: Value, axis: int, like: Repeated) -> Expr | None:
        """A tensor of one number repeats in any way, so it can have as many rows as the others."""
        if (fill := value.behind(*ops.RESHAPES)).op != "Fill":
            return None
        sizes = [self._spelled(size, value) for size in _with_size(_shape(value), axis, 1)]
        sizes[axis] = size_of(like.once, like.axis)
        return None if any(n is None for n in sizes) else op.Fill(op.Pack(*sizes), fill.inputs[1])

    def _joined(self, node: Node, forms: dict[int, Repeated], axis: int) -> dict[Value, Repeated]:
        """Repeated parts beside distinct ones."""
        is_stack, rank = node.op == "Pack", len(_shape(node.output))
        parts = node.inputs if is_stack else node.inputs[:-1]
        across = (node.attrs["axis"] if is_stack else node.inputs[-1].array.item()) % rank
        once, others, flags = list[Value | Expr](), list[Value | Expr](), []
        for at, part in enumerate(parts):
            form, width = forms.get(at), 1 if is_stack else _size(part, across)
            columns = form and form.columns
            if not isinstance(width, int) or (columns and (is_stack or columns.axis != across)):
                return {}
            flags.append(columns.repeat if columns else np.full(width, form is not None))
            once += [form.once] if form else []
            others += [columns.others] if columns else [] if form else [part]
        if (repeat := np.concatenate(flags)).all() or not repeat.any():
            return {}

        def join(some: list[Value | Expr]) -> Value | Expr:
            if is_stack:
                return op.Pack(some, axis=across)
            return op.ConcatV2(some, across) if len(some) > 1 else some[0]

        were_together = any(f.columns and f.columns.were_together for f in forms.values())
        columns = Columns(across, repeat, join(others), were_together)
        form = _result(node.output, forms, join(once), axis, columns)
        return {node.output: form} if form else {}

    def _by_columns(
        self, node: Node, forms: dict[int, Repeated], found: analysis.AxisMap, axis: int
    ) -> dict[Value, Repeated]:
        """The node once for the columns that repeat, and for all rows of the other columns."""
        at, columns = next((at, form.columns) for at, form in forms.items() if form.columns)
        factor, repeat = _factor(found.operands[at], columns.axis), columns.repeat
        if factor is None or len(node.outputs) > 1 or node.op in _TARGET:
            return {}
        pairs: list[tuple[Replacement, Replacement]] = []
        for at, (value, axes) in enumerate(zip(node.inputs, found.operands, strict=True)):
            across, own = _axis_of(factor, axes), forms[at].columns if at in forms else None
            if own and own.axis == across and np.array_equal(own.repeat, repeat):
                pairs.append((forms[at].once, own.others))
            elif at not in forms and (across < 0 or _is_stretched(value, across, factor)):
                pairs.append((value, value))
            elif at not in forms and _size(value, across) == len(repeat):
                pairs.append((picked(value, across, repeat), picked(value, across, ~repeat)))
            else:
                return {}
        once, others = (again(node, *operands) for operands in zip(*pairs, strict=True))
        if node.op in ops.PRODUCTS:
            form = _result(node.output, forms, once, axis)
            if form and factor.role is analysis.Role.SUMMED and _may_split(node, repeat):
                self._split(node, form, replace(columns, others=others))
            return {}
        across = _axis_of(factor, found.results[0])
        if factor.role is not analysis.Role.APART or across < 0:
            return {}
        form = _result(node.output, forms, once, axis, replace(columns, axis=across, others=others))
        return {node.output: form} if form else {}

    def _split(self, product: Node, form: Repeated, columns: Columns) -> None:
        """The sum of its two parts. The runtime fuses a bias with the part for all rows."""
        self._save(product, columns.repeat.mean(), form)
        others, shape, last = columns.others, _shape(product.output), product
        if len(product.consumers) == 1 and not product.is_preserved:
            (user,) = product.consumers
            is_plain = user.op == "BiasAdd" and user.is_pure and not user.custom_gradient
            if is_plain and user.inputs[1].constant is not None:
                others, last = again(user, others, user.inputs[1]), user
                self._passed.append(product)
        if columns.were_together and any(shape[form.axis] == _size(x, 0) for x in self._given):
            self._ends[last] = op.AddV2(others, form.once)
        else:
            self._ends[last] = _sum_of_equal_sizes(others, form.copied(self._times, shape))

    def _reshaped(self, node: Node, forms: dict[int, Repeated]) -> dict[Value, Repeated]:
        if set(forms) != {0} or not analysis.cannot_fail(node.output):
            return {}
        form, before, after = forms[0], _shape(node.inputs[0]), _shape(node.output)
        if (moved := self._regrouped(form, before, node.output)) is None:
            return {}
        if columns := form.columns:
            across, repeat = columns.axis, columns.repeat
            place = next(_places(Shape(before[:across]), len(repeat), after), None)
            if place is None or place[0] == moved.axis:
                return {}
            across, outer = place
            if not isinstance(width := after[across], int) or not isinstance(outer, int):
                return {}
            repeat = np.tile(repeat, outer).repeat(width // (outer * len(repeat)))
            whole = replace(moved, span=Span(1, 1))
            target = self._target(node, whole, _with_size(after, across, int((~repeat).sum())))
            if target is None:
                return {}
            others = op.Reshape(columns.others, target)
            moved = replace(moved, columns=Columns(across, repeat, others, columns.were_together))
            after = _with_size(after, across, int(repeat.sum()))
        if (target := self._target(node, moved, after)) is None:
            return {}
        return {node.output: replace(moved, once=op.Reshape(form.once, target))}

    def _regrouped(self, form: Repeated, before: Shape, reshaped: Value) -> Repeated | None:
        """Where the copies are after a reshape. It may not cut through them."""
        span, after = form.span, _shape(reshaped)
        for axis, outer in _places(Shape([*before[: form.axis], span.outer]), span.size, after):
            blocks = _traded(form.blocks, span.outer, outer)
            if (spelled := self._spelled(blocks, reshaped)) is None:
                return None
            old = analysis.quotient(before[form.axis], span.outer * span.size)
            run = _traded(form.run, old, analysis.quotient(after[axis], outer * span.size))
            moved = replace(form, axis=axis, span=replace(span, outer=outer), run=run)
            return replace(moved, blocks=blocks, spelled_blocks=spelled)
        return None

    def _target(self, node: Node, form: Repeated, shape: Shape) -> Expr | None:
        """That shape, for one copy of the rows."""
        others = _with_size(shape, form.axis, -1)
        if node.op == "Reshape" and all(isinstance(size, int) and size for size in others):
            target = op.Pack(*others)
        else:
            rest = analysis.quotient(shape[form.axis], form.span.size)
            sizes = [self._spelled(s, node.output) for s in _with_size(shape, form.axis, rest or 0)]
            if not rest or any(size is None for size in sizes):
                return None
            sizes[form.axis] = op.Mul(sizes[form.axis], form.span.size_once)
            target = op.Pack(*sizes)
        dtype = node.inputs[_TARGET[node.op]].dtype
        return target if node.op == "Reshape" or dtype == "int32" else op.Cast(target, DstT=dtype)

    def _spelled(self, size: Dim, at: Value) -> Replacement | None:
        """Not from a tensor that would then have to be computed in full."""
        spelling = self._sizes.scalar(size, at)
        if spelling is None or any(v in self._repeated for v in spelling.reads - {*self._given}):
            return None
        return spelling.expression


def _result(
    value: Value,
    forms: Mapping[int, Repeated],
    once: Value | Expr,
    axis: int,
    columns: Columns | None = None,
) -> Repeated | None:
    """The operands may have their own names for the number of rows, and the result a new one."""
    sources = frozenset(source for form in forms.values() for source in form.sources)
    if (size := _size(value, axis)) is None:
        return None
    fitting = (f for f in forms.values() if analysis.quotient(size, f.span.outer * f.span.size))
    form = next(fitting, None) or replace(
        next(iter(forms.values())), span=Span(size, size_of(once, axis))
    )
    return replace(form, once=once, axis=axis, sources=sources, columns=columns)


def _sum_of_equal_sizes(x: Value | Expr, y: Expr) -> Expr:
    """Like the concatenation, it refuses parts with different numbers of rows.

    `AddV2` would broadcast, Grappler drops a `Reshape` that only checks, and with oneDNN `AddN`
    overruns its buffer.
    """
    return op.Reshape(op.BiasAdd(op.Reshape(x, [1, -1]), op.Reshape(y, [-1])), op.Shape(x))


def _may_split(product: Node, repeat: Array) -> bool:
    is_precise = product.output.dtype.name in ("float32", "float64")
    is_exact = analysis.has_chosen_weights(product.output) and analysis.feeds_an_edge(
        product.output
    )
    return is_precise and not is_exact and pays(repeat.sum(), _FEWEST_COLUMNS)


def _places(earlier: Shape, size: Dim, shape: Shape) -> Iterator[tuple[int, Dim]]:
    """The axis of a reshaped tensor that holds a factor, and how much of that axis precedes it."""
    for axis, whole in enumerate(shape):
        outer = analysis.quotient(earlier.product, Shape(shape[:axis]).product)
        if outer and analysis.quotient(whole, outer * size):
            yield axis, outer


def _traded(size: Dim, old: Dim | None, new: Dim | None) -> Dim:
    """The size with one factor in the place of another."""
    rest = old and analysis.quotient(size, old)
    return rest * new if rest and new else Symbol()


def _factor(axes: _Axes, axis: int) -> analysis.Factor | None:
    return axes[axis][0] if axes and axis < len(axes) and len(axes[axis]) == 1 else None


def _axis_of(factor: analysis.Factor, axes: _Axes) -> int:
    """-1 if it has none."""
    return next((axis for axis, factors in enumerate(axes or ()) if factor in factors), -1)


def _is_stretched(value: Value, axis: int, factor: analysis.Factor) -> bool:
    return factor.broadcasts and _size(value, axis) == 1


def _shape(value: Value) -> Shape:
    return value.shape or Shape()


def _size(value: Value, axis: int) -> Dim | None:
    shape = _shape(value)
    return shape[axis] if axis < len(shape) else None


def _with_size(shape: Shape, axis: int, size: Dim) -> Shape:
    return Shape([*shape[:axis], size, *shape[axis + 1 :]])


def least_flops(node: Node) -> int:
    """With 1 for each unknown size."""
    return node_cost(node, _least_sizes).flops or 0


def _least_sizes(value: Value) -> list[int] | None:
    shape = value.likely_shape
    return None if shape is None else [analysis.factorize([size])[0] for size in shape]
