"""What is fed, fetched and kept: from the user's options, and from what the model declares."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef

from tfgraft.model.folder import asset_files
from tfgraft.model.meta_graphs import named_by_collections
from tfgraft.model.options import Options
from tfgraft.model.signature_defs import INIT_SIGNATURE, tensor_names
from tfgraft_api import Code, Graph, Interface, Node, StatusError, ops, split_name


def extend_interface(
    graph: Graph, feeds: Iterable[str] = (), fetches: Iterable[str] = (), keep: Iterable[str] = ()
) -> None:
    old = graph.interface
    graph.interface = Interface(
        tuple(dict.fromkeys([*old.feeds, *feeds])),
        tuple(dict.fromkeys([*old.fetches, *fetches])),
        tuple(dict.fromkeys([*old.keep, *keep])),
    )


def preserve_requested(
    graph: Graph, options: Options, signatures: Mapping[str, SignatureDef]
) -> None:
    requests = {"--inputs": options.inputs, "--outputs": options.outputs, "--keep": options.keep}
    for flag, names in requests.items():
        for name in map(str.strip, names):
            if split_name(name)[0] not in graph and (what := _lookalike(graph, signatures, name)):
                raise StatusError(Code.NOT_FOUND, f'{flag}: "{name}" is {what}')
    extend_interface(graph, *(_checked(graph, names, flag) for flag, names in requests.items()))


def _lookalike(graph: Graph, signatures: Mapping[str, SignatureDef], name: str) -> str | None:
    """What a name stands for that the model has, but not as a node of its main graph."""
    for key in sorted(signatures):
        for side in signatures[key].inputs, signatures[key].outputs:
            if name in side:
                tensors = ",".join(tensor_names({name: side[name]}))
                return f'a key of the signature "{key}", not a node. Name its tensor, {tensors}.'
    for function in graph.library:
        if split_name(name)[0] in function.body:
            return (
                f'inside the function "{function.name}", and only nodes of the main graph can be '
                "named, except by --inputs with --cut. Optimize the model to a .pb first, which "
                "inlines calls, and use that."
            )
    return None


def preserve_sinks(graph: Graph) -> None:
    extend_interface(graph, fetches=[node.name for node in graph.nodes if not node.is_used])


def preserve_placeholders(graph: Graph, live: Iterable[Node]) -> None:
    """Callers feed those that the outputs need now, even if a rewrite leaves one unused."""
    names = [node.name for node in live if node.op in ops.INPUTS]
    extend_interface(graph, feeds=sorted(set(names) - graph.interface.fed_names))


def preserve_signatures(graph: Graph, signatures: Mapping[str, SignatureDef]) -> None:
    for key, signature in signatures.items():
        inputs, outputs = (
            _checked(graph, tensor_names(side), f'The signature "{key}"')
            for side in (signature.inputs, signature.outputs)
        )
        if key == INIT_SIGNATURE:
            extend_interface(graph, keep=outputs)
        else:
            extend_interface(graph, inputs, outputs)


def preserve_assets(graph: Graph, meta_graph: MetaGraphDef) -> None:
    names = [asset.tensor_info.name for asset in asset_files(meta_graph)]
    extend_interface(graph, feeds=_checked(graph, names, "The list of assets"))


def preserve_existing(graph: Graph, names: Iterable[str]) -> None:
    """Keep those of the names that are nodes of the graph."""
    extend_interface(graph, keep=[name for name in names if split_name(name)[0] in graph])


def preserve_training(graph: Graph, meta_graph: MetaGraphDef) -> None:
    """Keep the saver, the variables and all that collections name."""
    saver = meta_graph.saver_def
    if meta_graph.HasField("saver_def"):
        names = [saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name]
        extend_interface(graph, feeds=_checked(graph, names[:1], "The saver"))
        extend_interface(graph, keep=_checked(graph, names[1:], "The saver"))
    savers = named_by_collections(meta_graph, ["savers"])
    extend_interface(graph, feeds=[n for n in savers if _is_filename(graph, n)])
    preserve_existing(graph, named_by_collections(meta_graph, sorted(meta_graph.collection_def)))
    extend_interface(graph, keep=[node.name for node in graph.find(*ops.VARIABLES)])


def _is_filename(graph: Graph, name: str) -> bool:
    return split_name(name)[0] in graph and graph[name].op == "Const"


def _checked(graph: Graph, names: Sequence[str], source: str) -> list[str]:
    given = [name for name in names if name]
    try:
        for name in given:
            graph[name]
    except StatusError as error:
        raise StatusError(error.code, f"{source}: {error.message}") from None
    return given
