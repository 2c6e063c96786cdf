"""The object graph of a TF2 SavedModel, from which `tf.saved_model.load` builds its result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedObject, SavedObjectGraph

from tfgraft_api import Code, Library, StatusError, reachable

ROOT = 0
GENERIC = "_generic_user_object"
LIST = "trackable_list_wrapper"
_CONTAINERS = (LIST, "trackable_tuple_wrapper", "trackable_dict_wrapper")


def user_object(identifier: str) -> SavedObject:
    version = {"producer": 1, "min_consumer": 1}
    return SavedObject(user_object={"identifier": identifier, "version": version})


def traces_of(node: SavedObject) -> list[str]:
    """The names of the concrete functions that an object stands for."""
    match node.WhichOneof("kind"):
        case "function":
            return list(node.function.concrete_functions)
        case "bare_concrete_function":
            return [node.bare_concrete_function.concrete_function_name]
    return []


def is_function(node: SavedObject) -> bool:
    return node.WhichOneof("kind") in ("function", "bare_concrete_function")


def is_container(node: SavedObject) -> bool:
    return node.user_object.identifier in _CONTAINERS


def remove_where(items: Any, is_unwanted: Callable[[Any], bool]) -> None:
    """Filter a repeated field in place."""
    for index in reversed(range(len(items))):
        if is_unwanted(items[index]):
            del items[index]


class ObjectGraph:
    """A view that edits the protobuf it is given. Objects are known by their index."""

    def __init__(self, proto: SavedObjectGraph) -> None:
        self.proto = proto
        self.nodes = proto.nodes
        self.traces = proto.concrete_functions

    def check(self, library: Library) -> None:
        names = [name for node in self.nodes for name in traces_of(node)]
        for name in [*names, *self.traces]:
            function = library.get(name)
            if name not in self.traces or function is None:
                raise _damaged(f'names the function "{name}", which is missing')
            if len(self.traces[name].bound_inputs) > len(function.arguments):
                raise _damaged(f'does not fit the function "{name}"')
        references = (other for i in range(len(self.nodes)) for other in self._references(i))
        if not all(0 <= other < len(self.nodes) for other in (*references, *self.captured())):
            raise _damaged("refers to an object that it does not hold")

    def child(self, parent: int, name: str) -> int | None:
        children = self.nodes[parent].children
        return next((child.node_id for child in children if child.local_name == name), None)

    def routes(self, passes: Callable[[int, str], bool]) -> dict[int, tuple[str, ...]]:
        """The shortest run of attributes to each object. `passes` says which children to follow."""
        routes: dict[int, tuple[str, ...]] = {ROOT: ()}

        def children(parent: int) -> Iterator[int]:
            for child in self.nodes[parent].children:
                if child.node_id not in routes and passes(parent, child.local_name):
                    routes[child.node_id] = (*routes[parent], child.local_name)
                    yield child.node_id

        return {index: routes[index] for index in reachable([ROOT], children)}

    def paths(self, passes: Callable[[int, str], bool] = lambda *_: True) -> dict[int, str]:
        """The same, joined by dots."""
        return {index: ".".join(route).lstrip(".") for index, route in self.routes(passes).items()}

    def reachable(self) -> list[int]:
        """The objects that the root leads to, through attributes or what functions capture."""
        return list(reachable([ROOT], self._references))

    def reachable_traces(self) -> list[str]:
        names = (name for index in self.reachable() for name in traces_of(self.nodes[index]))
        return list(dict.fromkeys(names))

    def resource_traces(self) -> list[str]:
        """The functions that create, fill, save and restore tables and other resources."""
        resources = (i for i, node in enumerate(self.nodes) if node.HasField("resource"))
        members = (self.nodes[other] for index in resources for other in self._references(index))
        return [name for member in members for name in traces_of(member)]

    def captured(self) -> set[int]:
        return {index for trace in self.traces.values() for index in trace.bound_inputs}

    def signature_trace(self, key: str) -> SavedObject | None:
        signatures = self.child(ROOT, "signatures")
        found = None if signatures is None else self.child(signatures, key)
        return None if found is None else self.nodes[found]

    def add(self, node: SavedObject) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def attach(self, index: int, name: str) -> None:
        """Make an object an attribute of the root, under a name like `name`."""
        while self.child(ROOT, name) is not None:
            name += "_"
        self.nodes[ROOT].children.add(node_id=index, local_name=name)

    def remove_children(self, parent: int, names: Collection[str]) -> None:
        """In a list or a dictionary, an empty object takes each one's place."""
        node = self.nodes[parent]
        if is_container(node):
            for child in node.children:
                if child.local_name in names:
                    child.node_id = self.add(_emptied(self.nodes[child.node_id]))
        else:
            remove_where(node.children, lambda child: child.local_name in names)

    def forget_unreachable_functions(self) -> None:
        """Blank them in place, since other files may refer to objects by index."""
        reached = set(self.reachable())
        dropped = set()
        for index, node in enumerate(self.nodes):
            if index not in reached and is_function(node):
                dropped.update(traces_of(node))
                node.CopyFrom(user_object(GENERIC))
        for name in dropped.difference(name for node in self.nodes for name in traces_of(node)):
            del self.traces[name]

    def retain(self, kept: Collection[int]) -> dict[int, int]:
        """Remove every other object. Returns the new index of each that stays."""
        new = {old: index for index, old in enumerate(sorted(kept))}
        for index in reversed(range(len(self.nodes))):
            if index not in new:
                del self.nodes[index]
        for node in self.nodes:
            del node.slot_variables[:]
            for references in (node.children, node.dependencies):
                remove_where(references, lambda reference: reference.node_id not in new)
                for reference in references:
                    reference.node_id = new[reference.node_id]
            for saveable in node.saveable_objects.values():
                saveable.save_function = new[saveable.save_function]
                saveable.restore_function = new[saveable.restore_function]
        for trace in self.traces.values():
            trace.bound_inputs[:] = [new[index] for index in trace.bound_inputs]
        return new

    def _references(self, index: int) -> Iterator[int]:
        node = self.nodes[index]
        yield from (reference.node_id for reference in (*node.children, *node.dependencies))
        for name in sorted(node.saveable_objects):
            yield node.saveable_objects[name].save_function
            yield node.saveable_objects[name].restore_function
        for name in traces_of(node):
            yield from self.traces[name].bound_inputs


def _emptied(node: SavedObject) -> SavedObject:
    """A function stays one, with no traces: old loaders want other objects in the checkpoint."""
    if node.HasField("function"):
        return SavedObject(function={"function_spec": node.function.function_spec})
    return user_object(GENERIC)


def _damaged(fault: str) -> StatusError:
    return StatusError(
        Code.DATA_LOSS, f"The SavedModel is damaged: its object graph {fault}. Export it again."
    )
