"""Bring the tensors that `--cut` names out of their functions, so that they can be fed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.model import interfaces
from tfgraft.model.loadable import LoadableMetaGraph
from tfgraft.model.meta_graphs import MAIN_OP
from tfgraft.model.model import Format, Model, StoredModel
from tfgraft.model.opening import choose_meta_graphs, open_meta_graph
from tfgraft.model.options import Options
from tfgraft.model.signature_defs import INIT_SIGNATURE, tensor_names
from tfgraft.transforms.freezing.graph_def import repeated_signatures
from tfgraft.transforms.freezing.tables import check_named
from tfgraft.transforms.gradients import drop_gradients
from tfgraft.transforms.inlining import inline_around
from tfgraft.transforms.liveness import remove_dead
from tfgraft.transforms.swish import unmark_swishes
from tfgraft.transforms.traces import keep_only_signatures
from tfgraft_api import Code, Interface, StatusError, ancestors, split_name


def needs_flattening(stored: StoredModel, options: Options) -> bool:
    chosen = choose_meta_graphs(stored, options) if options.cut else []
    return any(_is_in_the_way(proto, options.inputs) for proto in chosen)


def flatten(model: Model, source: Format, options: Options) -> None:
    """The pass. It preserves the `--inputs`, under their names in the main graph."""
    for meta_graph in model.meta_graphs:
        assert isinstance(meta_graph, LoadableMetaGraph)
        dropped, inputs = _flatten(meta_graph, source, options)
        model.dropped_functions += dropped if model.format is Format.SAVED_MODEL else []
        # What else must be preserved depends on the format, and `preparing` will say.
        meta_graph.graph.interface = Interface()
        interfaces.preserve_requested(meta_graph.graph, replace(options, inputs=inputs), {})


def flattened(stored: StoredModel, options: Options) -> tuple[StoredModel, Options]:
    """A flat copy to compare with, and the options with its names for the `--inputs`."""
    written, spellings = [], set()
    for proto in choose_meta_graphs(stored, options):
        outer = [name for name in options.inputs if not _is_inner(proto, name)]
        meta_graph = open_meta_graph(proto, stored, replace(options, inputs=outer))
        spellings.add(_flatten(meta_graph, stored.format, options)[1])
        written.append(MetaGraphDef())
        meta_graph.write_to(written[-1])
    if len(spellings) > 1:
        message = "--cut: the graphs name those tensors differently. Choose one with --tags."
        raise StatusError(Code.INVALID_ARGUMENT, message)
    return replace(stored, meta_graphs=tuple(written)), replace(options, inputs=spellings.pop())


def _flatten(
    meta_graph: LoadableMetaGraph, source: Format, options: Options
) -> tuple[list[str], tuple[str, ...]]:
    """Returns the saved functions that were dropped, and the tensor that each input now is."""
    graph = meta_graph.graph
    inner = [name for name in options.inputs if split_name(name)[0] not in graph]
    interfaces.extend_interface(graph, feeds=[n for n in options.inputs if n not in inner])
    if objects := meta_graph.objects:
        unmark_swishes(graph.library, objects)
    dropped = _drop_objects(meta_graph)
    _prune(meta_graph, keeps_sinks=source is not Format.SAVED_MODEL and not options.outputs)
    outside = inline_around(graph, inner)
    return dropped, tuple(outside.get(name, name) for name in options.inputs)


def without_objects(model: StoredModel) -> StoredModel:
    """The model as a session sees it."""
    copies = tuple(MetaGraphDef() for _ in model.meta_graphs)
    for copy, proto in zip(copies, model.meta_graphs, strict=True):
        copy.CopyFrom(proto)
        copy.ClearField("object_graph_def")
    return replace(model, meta_graphs=copies)


def _is_in_the_way(proto: MetaGraphDef, names: Sequence[str]) -> bool:
    """Whether functions hide a tensor, or would go on computing it for `tf.saved_model.load`."""
    if proto.object_graph_def.nodes:
        fed = {node.name for node in proto.graph_def.node if node.op == "Placeholder"}
        return any(split_name(name)[0] not in fed for name in names)
    return any(_is_inner(proto, name) for name in names)


def _is_inner(proto: MetaGraphDef, name: str) -> bool:
    """Or misspelt. A signature's key is neither, and has an error of its own."""
    graph_def, signatures = proto.graph_def, proto.signature_def.values()
    outer = {node.name for node in graph_def.node}
    outer.update(key for each in signatures for key in (*each.inputs, *each.outputs))
    return bool(graph_def.library.function) and split_name(name)[0] not in outer


def _drop_objects(meta_graph: LoadableMetaGraph) -> list[str]:
    """Loaders then go by the main graph, as for a v1 model. Returns the saved functions."""
    if not (objects := meta_graph.objects):
        return []
    objects.check(meta_graph.graph.library)
    served = [each.outputs for key, each in meta_graph.signatures.items() if key != INIT_SIGNATURE]
    outputs = [meta_graph.graph[name] for side in served for name in tensor_names(side)]
    check_named(ancestors(outputs), "do without --cut")
    dropped = keep_only_signatures(objects, ())
    meta_graph.metadata.ClearField("object_graph_def")
    # `tf.saved_model.load` would take this for a signature, which does not feed the assets.
    if init := meta_graph.signatures.pop(INIT_SIGNATURE, None):
        meta_graph.metadata.collection_def[MAIN_OP].node_list.value[:] = tensor_names(init.outputs)
    return [path for path in dropped if not path.startswith("signatures.")]


def _prune(meta_graph: LoadableMetaGraph, keeps_sinks: bool) -> None:
    """Leave only the calls that count: a function that is called once can be inlined."""
    graph = meta_graph.graph
    if keeps_sinks:
        interfaces.preserve_sinks(graph)
    for key, twin in repeated_signatures(meta_graph).items():
        meta_graph.signatures[key].CopyFrom(meta_graph.signatures[twin])
    interfaces.preserve_signatures(graph, meta_graph.signatures)
    interfaces.preserve_assets(graph, meta_graph.metadata)
    interfaces.preserve_training(graph, meta_graph.metadata)
    drop_gradients(graph.library)
    remove_dead(graph)
