"""The ways of a graph through tfgraft: in memory, with verification, or as a SavedModel.

`store` makes the original in an empty folder, `optimize` the result, and `run` runs either.
"""

import warnings
from collections.abc import Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfgraft
from tests.passes.random_graphs import optimized
from tfgraft.driver import optimization
from tfgraft.execution.sessions import as_array, open_session, session_config
from tfgraft.model.checkpoint import write_checkpoint
from tfgraft.model.folder import VARIABLES_PREFIX
from tfgraft.model.options import Options
from tfgraft.model.reading import read_model
from tfgraft.testing.random_graphs.frozen import VARIABLE_PREFIX
from tfgraft.testing.running import Plan, first_line, run_in_session, run_trials
from tfgraft.transforms.saver import add_saver
from tfgraft.verification.padding import with_padding
from tfgraft_api import EXACT, FAST_MATH

v1 = tf.compat.v1
_SIGNATURE = "serving_default"


class Fault(Exception):
    """What is wrong with a result: a kind, and a description."""


class Written(NamedTuple):
    model: GraphDef | Path
    graph_def: GraphDef
    passes: set[str]
    """Those that changed something."""
    features: Sequence[str] = ()
    """What else this run has put to the test."""


class Route:
    cannot_hold = ()
    """The features of random graphs to do without."""
    allows_v1 = True

    def store(self, case, folder):
        return case.graph_def

    def run(self, model, plan, trials, grappler):
        return run_trials(model, plan, trials, grappler=grappler)

    def comparable(self, trial, want, got):
        """The result's outcome, without the differences that this route asks for."""
        return got


class InMemory(Route):
    """The passes alone, which is several times cheaper than a whole run."""

    def __init__(self, **settings):
        self.settings = settings

    def optimize(self, model, case, accuracy):
        graph, is_settled = optimized(
            model, case.interface, accuracy, case.samples, **self.settings
        )
        if not is_settled:
            raise Fault("unsettled", repr(graph.library.journal.events[-4:]))
        result = graph.to_graph_def()
        if missing := case.interface.names - {node.name for node in result.node}:
            raise Fault("preserved", f"{sorted(missing)} are gone")
        return Written(result, result, _active(graph.library.journal.events))


class DroppingPadding(InMemory):
    def __init__(self):
        super().__init__(drop_padding=True)

    def comparable(self, trial, want, got):
        if isinstance(want, str) or isinstance(got, str):
            return got
        restored = {name: with_padding(want[name], got[name], trial.feeds).array for name in want}
        return {name: want[name] if each is None else each for name, each in restored.items()}


class Verified(Route):
    def optimize(self, model, case, accuracy):
        names = case.interface
        result = _optimize(
            model, accuracy, inputs=names.feeds, outputs=names.fetches, keep=names.keep
        )
        status = f"status {result.report.verification.status}"
        return Written(result.graph_def, result.graph_def, _active(result.events), [status])


class _Saved(Route):
    def optimize(self, model, case, accuracy):
        result = _optimize(model, accuracy, verify=False, keep=self._kept(case))
        result.save(out := model.with_name("optimized"))
        features = ["frozen variables"] if result.report.frozen_variables else []
        return Written(out, result.graph_def, _active(result.events), features)

    def _kept(self, case):
        return ()


class SavedGraph(_Saved):
    """As TensorFlow 1 exports: variables of both kinds in the main graph, and a saver."""

    cannot_hold = ("fed nodes",)

    def store(self, case, folder):
        plan, path = Plan.of(case.open()), folder / "original"
        with tf.Graph().as_default() as graph:
            variables = {
                name: v1.Variable(array, name=f"weights_{index}", use_resource=index % 2 == 0)
                for index, (name, array) in enumerate(_weights(case).items())
            }
            _import(case, {name: variable.value() for name, variable in variables.items()})
            inputs = {name: graph.get_tensor_by_name(f"{name}:0") for name in case.interface.feeds}
            outputs = {_key(name): graph.get_tensor_by_name(name) for name in plan.fetches}
            signature = v1.saved_model.build_signature_def(
                *(
                    {k: v1.saved_model.build_tensor_info(t) for k, t in side.items()}
                    for side in (inputs, outputs)
                )
            )
            with v1.Session(config=session_config(grappler=False)) as session:
                session.run([variable.initializer for variable in variables.values()])
                builder = v1.saved_model.Builder(str(path))
                builder.add_meta_graph_and_variables(session, ["serve"], {_SIGNATURE: signature})
                builder.save()
        return path

    def _kept(self, case):
        plan = Plan.of(case.open())
        return (*plan.targets, *plan.setup)

    def run(self, model, plan, trials, grappler):
        with tf.Graph().as_default(), v1.Session(config=session_config(grappler)) as session:
            v1.saved_model.load(session, ["serve"], str(model))
            return run_in_session(session, plan, trials)


class SavedVariables(_Saved):
    """The constants that are named as variables become such. The files are written directly, which
    is many times cheaper than an exporter, and the result is a SavedModel or a frozen graph.
    """

    def store(self, case, folder):
        graph, path, state = case.open(), folder / "original", {}
        for node in graph.find("Const"):
            if node.name.startswith(VARIABLE_PREFIX):
                tensor, key = node.tensor, f"{node.name}/handle"
                attrs = {"dtype": tensor.dtype, "shape": tensor.shape, "shared_name": key}
                handle = graph.add("VarHandleOp", [], attrs, name=key)
                graph.redefine(node, "ReadVariableOp", [handle.output], {"dtype": tensor.dtype})
                state[handle] = {key: tensor}
        saved = SavedModel(saved_model_schema_version=1)
        meta_graph = saved.meta_graphs.add(meta_info_def={"tags": ["serve"]})
        signature = meta_graph.signature_def[_SIGNATURE]
        names = case.interface
        for infos, side in (signature.inputs, names.feeds), (signature.outputs, names.fetches):
            for name in side:
                value, info = graph.value(name), infos[_key(name)]
                info.name, info.dtype = (
                    f"{value.node.name}:{value.port}",
                    value.dtype.as_datatype_enum,
                )
                info.tensor_shape.unknown_rank = True
        path.mkdir()
        if state:
            add_saver(graph, state, meta_graph.saver_def)
            tensors = {key: tensor for each in state.values() for key, tensor in each.items()}
            write_checkpoint(path / VARIABLES_PREFIX, tensors, None)
        meta_graph.graph_def.CopyFrom(graph.to_graph_def())
        (path / "saved_model.pb").write_bytes(saved.SerializeToString())
        return path

    def optimize(self, model, case, accuracy):
        is_frozen_graph = len(case.graph_def.node) % 3 == 0
        out = model.with_name("optimized.pb" if is_frozen_graph else "optimized")
        options = Options(exact=accuracy is EXACT, verify=False)
        with _leaving_nothing_out():
            result = optimization.run(read_model(model), options, out)
        features = ["frozen graphs"] if is_frozen_graph else []
        features += ["frozen variables"] if result.report.frozen_variables else []
        return Written(
            out, read_model(out).meta_graphs[0].graph_def, _active(result.events), features
        )

    def run(self, model, plan, trials, grappler):
        meta_graph = read_model(model).meta_graphs[0]
        with open_session(meta_graph.graph_def, grappler=grappler) as session:
            if (saver := meta_graph.saver_def).restore_op_name:
                prefix = {saver.filename_tensor_name: str(model / VARIABLES_PREFIX)}
                session.run(saver.restore_op_name, prefix)
            return run_in_session(session, plan, trials)


class SavedObject(_Saved):
    """As TensorFlow 2 exports: a traced function that captures its object's variables."""

    cannot_hold = ("fed nodes", "preserved nodes", "control edges", "strings and tables")
    allows_v1 = False  # Tracing adds control edges that cross the frames of v1 loops.

    def store(self, case, folder):
        graph, root = case.open(), tf.Module()
        fetches = Plan.of(graph).fetches
        root.weights = {name: tf.Variable(array) for name, array in _weights(case).items()}
        specs = [
            tf.TensorSpec(shape and shape.as_list(), node.output.dtype, node.name)
            for node in graph.find("Placeholder")
            for shape in [node.declared_shape]
        ]

        @tf.function(input_signature=specs, autograph=False)
        def serve(*inputs):
            sources = {spec.name: tensor for spec, tensor in zip(specs, inputs, strict=True)}
            sources |= {name: variable.read_value() for name, variable in root.weights.items()}
            return dict(zip(map(_key, fetches), _import(case, sources, fetches), strict=True))

        root.serve = serve
        tf.saved_model.save(root, str(folder / "original"), signatures=serve)
        return folder / "original"

    def run(self, model, plan, trials, grappler):
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not grappler})
        loaded = tf.saved_model.load(str(model))

        def call(trial):
            try:
                feeds = {name: tf.constant(array) for name, array in trial.feeds.items()}
                outputs = loaded.signatures[_SIGNATURE](**feeds)
            except (TypeError, tf.errors.OpError) as error:
                return first_line(error)
            return {name: as_array(outputs[_key(name)].numpy()) for name in plan.fetches}

        try:
            return [call(trial) for trial in trials]
        finally:
            tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def _optimize(model, accuracy, **options):
    exact, fast_math = accuracy is EXACT, accuracy is FAST_MATH
    with _leaving_nothing_out():
        return tfgraft.optimize(model, exact=exact, fast_math=fast_math, **options)


@contextmanager
def _leaving_nothing_out():
    """A run would go on without a built-in pass that raises or is wrong, which is still a fault."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", tfgraft.LeftOutWarning)
        try:
            yield
        except tfgraft.LeftOutWarning as warning:
            raise Fault("left out", str(warning)) from None


def _active(events):
    return {event.plugin for event in events if event.plugin and event.action != "declined"}


def _key(tensor_name):
    return tensor_name.replace(":", "_")


def _weights(case):
    """The values of the constants that become variables. Those with control inputs cannot."""
    arrays = {
        node.name: tf.make_ndarray(node.attr["value"].tensor)
        for node in case.graph_def.node
        if node.op == "Const" and node.attr["dtype"].type == tf.float32 and not node.input
        if Random(node.name).random() < 0.85
    }
    return dict(list(arrays.items())[:6]) or {"spare": np.ones(2, np.float32)}


def _import(case, sources, fetches=None):
    names = {node.name for node in case.graph_def.node}
    input_map = {f"{name}:0": tensor for name, tensor in sources.items() if name in names}
    graph_def = GraphDef.FromString(case.graph_def.SerializeToString())  # Importing edits it.
    return tf.import_graph_def(graph_def, input_map, fetches, name="")
