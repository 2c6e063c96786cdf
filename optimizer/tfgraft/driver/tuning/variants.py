"""Small graphs that compute one part of a model, as it is and as each alternative spells it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter

from tfgraft.driver.tuning.sizes import WorkloadSizes
from tfgraft.execution.loaders import Arrays
from tfgraft.execution.workload import Workload
from tfgraft.runtime.item import HostItem
from tfgraft.transforms.freezing.large_constants import MIN_WEIGHT_BYTES
from tfgraft.transforms.freezing.packing import Packing
from tfgraft_api import (
    Graph,
    Node,
    Region,
    RegionEdit,
    Replacement,
    Settings,
    Tensor,
    Value,
    ops,
)
from tfgraft_api.rules.building import Builder
from tfgraft_api.rules.expression import EMBEDDED, operations_in, values_in

_LARGEST_REGION = 64
_FOLLOWERS = 2
"""The runtime may fuse a layer with what follows, so a variant takes in a few steps more."""


class UntimableError(Exception):
    """Its message reads on from "not timed:"."""


@dataclass(frozen=True, eq=False)
class Variant:
    graph: Graph
    fetches: list[str]
    feeds: Arrays
    """The real values of some of its placeholders."""

    @property
    def workload(self) -> Workload:
        return Workload.of_graph(self.graph.to_graph_def(), self.fetches, self.feeds)

    @cached_property
    def key(self) -> Hashable:
        """Equal for variants that differ only in names and in the values of their weights."""
        return tuple(map(_structure, self.graph.library.graphs))

    @property
    def constant_bytes(self) -> int:
        return sum(node.tensor.nbytes for node in self.graph.find("Const") if node.tensor)

    @property
    def embedded_bytes(self) -> int:
        embedded = (node for node in self.graph.find("Const") if EMBEDDED in node.annotations)
        return sum(node.tensor.nbytes for node in embedded if node.tensor)


def region_of(node: Node, options: Mapping[str, Replacement]) -> list[Node]:
    """The node, after the pure nodes that lead to it from the values that each option uses."""
    sources = [{value.node for value in values_in(_results(each))} for each in options.values()]
    members = set().union(*(_between(used, node) for used in sources))
    order = TopologicalSorter(_above(node, members.__contains__)).static_order()
    return [each for each in order if each in members]


def _between(sources: set[Node], node: Node) -> set[Node]:
    """Not what leads to a source: a mask would bring in all the earlier layers that use it."""
    above, members = _above(node, lambda each: each.is_pure and each not in sources), {node}
    for each in TopologicalSorter(above).static_order():
        if any(source in sources or source in members for source in above.get(each, ())):
            members.add(each)
    return members


def _above(node: Node, goes_on: Callable[[Node], bool]) -> dict[Node, list[Node]]:
    above: dict[Node, list[Node]] = {}
    queue = [node]
    for each in queue:
        if each not in above and len(above) < _LARGEST_REGION:
            above[each] = [value.node for value in each.inputs if value.constant is None]
            queue += filter(goes_on, above[each])
    return above


@dataclass(frozen=True)
class VariantBuilder:
    """Makes the model's own variant of some nodes, and then one for each option."""

    sizes: WorkloadSizes
    packing: Packing | None
    """None unless large constants will be written as variables."""

    def replaced(self, region: list[Node], options: Mapping[str, Replacement]) -> list[Variant]:
        root, offered = region[-1], list(map(_results, options.values()))
        built = [step.op_types[0] for results in offered for step in operations_in(results)]
        _check_harmless([root.op, *built])
        region, variants = [*region, *self._followers(root)], []
        for results in ((), *offered):
            scratch = _Scratch(region, self.sizes)
            scratch.replace(root, results)
            variants.append(scratch.finish(self.packing))
        return variants

    def edited(
        self, region: Sequence[Node], edits: Sequence[RegionEdit | None], settings: Settings
    ) -> list[Variant]:
        _check_harmless([node.op for node in region])
        variants = []
        for edit in edits:
            scratch = _Scratch(region, self.sizes)
            if edit:
                edit(Region(scratch.copies.values()), HostItem(scratch.graph, settings))
            variants.append(scratch.finish(self.packing))
        return variants

    def _followers(self, node: Node) -> Iterator[Node]:
        for _ in range(_FOLLOWERS):
            if len(node.consumers) != 1:
                return
            (node,) = node.consumers
            is_cheap = node.op in ops.ELEMENTWISE or node.op in ("Add", "AddV2", "BiasAdd")
            if not (is_cheap and node.is_pure) or None in map(self.sizes.likely, node.inputs):
                return
            yield node


def _results(option: Replacement) -> tuple[Replacement, ...]:
    return option if isinstance(option, tuple) else (option,)


def _check_harmless(op_types: Collection[str]) -> None:
    if harmful := [op for op in op_types if op not in ops.PURE]:
        raise UntimableError(f"{harmful[0]} is not known to be harmless to run")


class _Scratch:
    def __init__(self, region: Sequence[Node], sizes: WorkloadSizes) -> None:
        self.graph = Graph()
        self._sizes = sizes
        self._twins: dict[Value, Value] = {}
        self._feeds: Arrays = {}
        self.copies = {node: self._copy(node) for node in region}
        # What the rest of the model needs is computed whichever alternative is chosen.
        self._exits = [
            self.graph.add("Identity", [self._twins[value]])
            for node in region
            for value in node.outputs
            if node.op != "Const"
            and (node.is_preserved or any(user not in self.copies for user in value.consumers))
        ]

    def replace(self, root: Node, results: tuple[Replacement, ...]) -> None:
        operands = {value: self._twin(value) for value in values_in(results)}
        builder = Builder(self.copies[root], operands.__getitem__)
        for operation in operations_in(results):
            builder.add(operation)
        for old, result in zip(self.copies[root].outputs, results, strict=False):
            if result is not None:
                self.graph.replace_uses(old, builder.value(result, old.dtype))

    def finish(self, packing: Packing | None) -> Variant:
        for node in reversed(list(self.graph)):
            if not node.is_used and node not in self._exits:
                self.graph.remove(node)
        constants = self.graph.find("Const")
        packed = packing.packed_among(constants) if packing else constants
        for node in constants:
            if packing is None or node in packed:
                self.graph.annotate(node, without=(EMBEDDED,))
            elif EMBEDDED in node.annotations:
                # A `Switch` takes time too, so the variant that needs none would seem to gain.
                self._exits.append(self._switch(self.graph.add_constant(0.0)))
            elif _bytes(node) >= MIN_WEIGHT_BYTES:
                self._hide(node, packing)
        return Variant(self.graph, [f"{node.name}:0" for node in self._exits], self._feeds)

    def _hide(self, constant: Node, packing: Packing) -> None:
        """Like a variable's read, a `Switch` hands them on uncopied, and as no constant."""
        weights = constant.output
        uses = list(weights.uses)
        switch = self._switch(weights)
        for user, index in uses:
            self.graph.set_input(user, index, switch.outputs[0])
        assert constant.tensor
        packing.keep_unfused(switch.outputs[0], constant.tensor)

    def _switch(self, value: Value) -> Node:
        never = self.graph.add("Placeholder", attrs={"dtype": "bool", "shape": []})
        return self.graph.add("Switch", [value, never.output])

    def _copy(self, node: Node) -> Node:
        inputs = [self._twin(value) for value in node.inputs]
        twin = self.graph.add_copy(node, "step", device="")
        self.graph.set_annotations(twin, {EMBEDDED: True} if EMBEDDED in node.annotations else {})
        self.graph.set_inputs(twin, inputs)
        self._twins.update(zip(node.outputs, twin.outputs, strict=True))
        return twin

    def _twin(self, value: Value) -> Value:
        if value not in self._twins and value.constant is not None:
            self._copy(value.node)
        elif value not in self._twins:
            known = self._sizes.tensor(value)
            self._twins[value] = (
                self.graph.add_constant(known) if known else self._input_like(value)
            )
        return self._twins[value]

    def _input_like(self, value: Value) -> Value:
        sizes, dtype = self._sizes.likely(value), value.dtype
        if sizes is None or dtype is None or not (dtype.is_numeric or dtype.is_bool):
            raise UntimableError(f'"{value.name}" has an unknown rank, or holds no numbers')
        feed = self.graph.add("Placeholder", attrs={"dtype": dtype, "shape": sizes})
        if (array := self._sizes.real_array(value)) is not None:
            self._feeds[f"{feed.name}:0"] = array
        # The runtime distrusts the shape of a feed, and fuses less without one.
        return self.graph.add("EnsureShape", [feed.output], {"shape": sizes}).output


def _bytes(constant: Node) -> int:
    return constant.tensor.nbytes if constant.tensor else 0


def _structure(graph: Graph) -> Hashable:
    place = {node: index for index, node in enumerate(graph)}
    return tuple(
        (
            node.op,
            node.attrs.key,
            _key(node.tensor),
            *((place[value.node], value.port) for value in node.inputs),
        )
        for node in place
    )


def _key(tensor: Tensor | None) -> Hashable:
    if tensor is None:
        return None
    return (tensor.dtype, tensor.shape) if tensor.dtype.is_floating else tensor.key
