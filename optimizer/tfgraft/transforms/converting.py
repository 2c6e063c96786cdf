"""From a model as it is stored to one for inference: preparing, freezing and finishing it."""

from __future__ import annotations

from pathlib import Path

from tfgraft.model import interfaces
from tfgraft.model.checkpoint import Checkpoint
from tfgraft.model.folder import asset_files, files_left_behind
from tfgraft.model.loadable import LoadableMetaGraph
from tfgraft.model.meta_graphs import LOADER_COLLECTIONS, named_by_collections
from tfgraft.model.model import Format, Model, StoredModel
from tfgraft.model.opening import choose_meta_graphs, open_model
from tfgraft.model.options import Options
from tfgraft.model.saved_model import SavedModelFolder
from tfgraft.model.target import Target, target_of
from tfgraft.transforms.freezing import tables
from tfgraft.transforms.freezing.graph_def import GraphDefFreezer
from tfgraft.transforms.freezing.packing import Packing
from tfgraft.transforms.freezing.saved_model import SavedModelFreezer
from tfgraft.transforms.function_names import distinguish_new_functions
from tfgraft.transforms.gradients import CustomGradients, has_dropped_gradients
from tfgraft.transforms.liveness import live_after_cut, remove_dead
from tfgraft.transforms.saver import ensure_saver
from tfgraft.transforms.swish import unmark_swishes
from tfgraft.transforms.traces import keep_only_signatures
from tfgraft.transforms.widening import spell_out_all
from tfgraft_api import ancestors, ops


class Conversion:
    """Three passes that share what they know of one model's variables.

    Run `prepare` first and `finish` last. Between them, `freeze` may run any number of times.
    """

    def __init__(self, stored: StoredModel, options: Options) -> None:
        self._stored, self._options = stored, options
        self.targets = [target_of(each, options) for each in choose_meta_graphs(stored, options)]
        """The device of each of the model's meta graphs."""
        self._checkpoint: Checkpoint | None = None
        self._freezers: list[GraphDefFreezer | SavedModelFreezer] = []
        self._gradients: list[CustomGradients] = []
        """Those of the graphs that keep their variables."""

    def prepare(self, model: Model) -> None:
        """Say what must be preserved, and drop what inference does not use."""
        stored = self._stored
        meta_graphs = [
            meta_graph
            for meta_graph in model.meta_graphs
            if isinstance(meta_graph, LoadableMetaGraph)
        ]
        for meta_graph in meta_graphs:
            if objects := meta_graph.objects:
                unmark_swishes(meta_graph.graph.library, objects)
        if stored.format.is_graph_def:
            self._prepare_graph_def(model, meta_graphs[0])
        elif model.format == Format.META_GRAPH:
            self._prepare_meta_graph(model, meta_graphs[0])
        else:
            self._checkpoint = Checkpoint(stored.checkpoint) if stored.checkpoint else None
            if isinstance(model, SavedModelFolder):
                for meta_graph, target in zip(meta_graphs, self.targets, strict=True):
                    self._prepare_saved_model(model, meta_graph, target)
            else:
                self._prepare_frozen_graph(model, meta_graphs[0])
        for meta_graph in meta_graphs:
            if not meta_graph.has_signatures:
                live = live_after_cut(meta_graph.graph, self._options.cut_at)
                interfaces.preserve_placeholders(meta_graph.graph, live)
        if any(has_dropped_gradients(meta_graph.graph.library) for meta_graph in meta_graphs):
            model.notes.append("Custom gradients were dropped, so taking one raises an error.")

    def freeze(self, model: Model) -> None:
        """Turn the variables that nothing writes, or writes any longer, into constants."""
        frozen = [name for freezer in self._freezers for name in freezer.freeze()]
        model.frozen_variables = sorted({*model.frozen_variables, *frozen})

    @property
    def packing(self) -> Packing:
        """How the original read its weights, once `freeze` has run."""
        found = (each.packing for each in self._freezers if isinstance(each, SavedModelFreezer))
        return next(found, Packing())

    def finish(self, model: Model) -> None:
        """Give the model what its loaders need: a saver, and its large constants as variables."""
        for freezer in self._freezers:
            freezer.finish(model)
        for gradients in self._gradients:
            gradients.detach()
        for meta_graph in model.meta_graphs:
            spell_out_all(meta_graph.graph.library)
        if model.format.is_graph_def:
            stored = (each.graph_def.library.function for each in self._stored.meta_graphs)
            names = {function.signature.name for functions in stored for function in functions}
            distinguish_new_functions(model.meta_graphs[0].graph.library, names)
        if not isinstance(model, SavedModelFolder):
            return
        for meta_graph in model.meta_graphs if model.tensors or model.checkpoint else ():
            assert isinstance(meta_graph, LoadableMetaGraph)
            ensure_saver(meta_graph.graph, meta_graph.metadata)
        if model.frozen_variables:
            model.notes.append(
                "The result is for inference. To train it further, add --keep-variables."
            )

    def _prepare_graph_def(self, model: Model, meta_graph: LoadableMetaGraph) -> None:
        graph, options = meta_graph.graph, self._options
        if not options.outputs:
            interfaces.preserve_sinks(graph)
        if ops.PURE.union(ops.PLACEHOLDERS).issuperset(graph.op_types):
            return  # It has no tables and no variables.
        live = live_after_cut(graph, options.cut_at)
        if options.outputs and (fillers := tables.fillers(graph, live)):
            names = [node.name for node in fillers]
            files = [node.inputs[0] for node in ancestors(fillers) if node.op == "RestoreV2"]
            feeds = [value.name for value in files if value.op == "Const"]
            interfaces.extend_interface(graph, feeds=feeds, keep=names)
            model.notes.append(f"Kept the ops that fill the graph's tables: {', '.join(names)}.")
            live = live_after_cut(graph, options.cut_at)
        if any(node.op in ops.VARIABLES for node in live):
            is_lost = any(node not in live for node in graph.find("Restore", "RestoreV2"))
            restoring = "To restore them, --keep the restore op and its file name. " * is_lost
            model.notes.append(
                f"A GraphDef's variables have no values, so none were frozen. {restoring}"
                "To freeze them, pass the .meta file or SavedModel."
            )

    def _prepare_meta_graph(self, model: Model, meta_graph: LoadableMetaGraph) -> None:
        if not self._options.outputs and not self._options.signatures:
            interfaces.preserve_sinks(meta_graph.graph)
        interfaces.preserve_signatures(meta_graph.graph, meta_graph.signatures)
        interfaces.preserve_assets(meta_graph.graph, meta_graph.metadata)
        interfaces.preserve_training(meta_graph.graph, meta_graph.metadata)
        if meta_graph.metadata.HasField("saver_def") and not self._stored.checkpoint:
            path = self._stored.path
            model.notes.append(f"No checkpoint lies beside {path}, so none was written.")

    def _prepare_frozen_graph(self, model: Model, meta_graph: LoadableMetaGraph) -> None:
        freezer = GraphDefFreezer(meta_graph, self._checkpoint, self.targets[0])
        freezer.prepare(model, self._options)
        self._freezers.append(freezer)
        folder = self._stored.path if self._stored.format == Format.SAVED_MODEL else None
        if folder and (left := files_left_behind(folder, ())):
            model.notes.append(f"Dropped from the model's folder: {', '.join(left)}.")

    def _prepare_saved_model(
        self, model: SavedModelFolder, meta_graph: LoadableMetaGraph, target: Target
    ) -> None:
        graph, objects, options = meta_graph.graph, meta_graph.objects, self._options
        if objects:
            objects.check(graph.library)
        interfaces.preserve_signatures(graph, meta_graph.signatures)
        interfaces.preserve_assets(graph, meta_graph.metadata)
        interfaces.preserve_existing(
            graph, named_by_collections(meta_graph.metadata, LOADER_COLLECTIONS)
        )
        model.notes += _missing_assets(meta_graph, model.source)
        freezer = (
            None
            if options.keep_variables
            else SavedModelFreezer(meta_graph, self._checkpoint, target)
        )
        if objects and options.signatures:
            model.dropped_functions += keep_only_signatures(objects, meta_graph.signatures)
        if not (meta_graph.has_signatures or objects or options.outputs):
            obstacle: str | None = "it has no signature, and --outputs was not given"
            interfaces.preserve_sinks(graph)
        else:
            obstacle = freezer.obstacle() if freezer else None
        if freezer and not obstacle:
            freezer.prepare(model)
            self._freezers.append(freezer)
            return
        if freezer and self._checkpoint:
            model.notes.append(
                f"Nothing was frozen in the graph tagged {','.join(meta_graph.tags)}: {obstacle}."
            )
        model.checkpoint = self._checkpoint
        self._keep_variables(meta_graph)

    def _keep_variables(self, meta_graph: LoadableMetaGraph) -> None:
        graph = meta_graph.graph
        interfaces.preserve_training(graph, meta_graph.metadata)
        if objects := meta_graph.objects:
            graph.library.entry_points = set(objects.traces)
            interfaces.preserve_existing(graph, [node.constant.operation for node in objects.nodes])
            self._gradients.append(CustomGradients(graph.library, objects))
            self._gradients[-1].attach()
        remove_dead(graph)


def convert(stored: StoredModel, options: Options, target: Format) -> Model:
    """The model in another format, with no other pass run on it."""
    model, conversion = open_model(stored, options, target), Conversion(stored, options)
    for step in (conversion.prepare, conversion.freeze, conversion.finish):
        step(model)
    return model


def _missing_assets(meta_graph: LoadableMetaGraph, folder: Path) -> list[str]:
    return [
        f'The asset "{asset.filename}" is missing from the model.'
        for asset in asset_files(meta_graph.metadata)
        if not (folder / "assets" / asset.filename).exists()
    ]
