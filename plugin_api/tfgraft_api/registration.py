"""TensorFlow's `TP_*` registration structs, as dataclasses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from tensorflow.core.framework.graph_pb2 import GraphDef

    from tfgraft_api.accuracy import Promise
    from tfgraft_api.graph.graph import Graph
    from tfgraft_api.item import GrapplerItem

API_VERSION = (0, 0, 1)
"""The version of TensorFlow's plugin API: `GO_MAJOR`, `GO_MINOR` and `GO_PATCH`."""
ANY_DEVICE = "*"
"""The `device_type` of a plugin that runs whatever the device."""

TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE = 56
TP_OPTIMIZER_STRUCT_SIZE = 40
TP_OPTIMIZER_CONFIGS_STRUCT_SIZE = 92

OptimizeFunc: TypeAlias = "Callable[[Any, Graph, GrapplerItem], GraphDef | None]"
"""`(state, graph, item)`. It edits the graph and returns None, or returns a new `GraphDef`."""


class TriState(IntEnum):
    """`TF_TriState`. `OFF` is a veto, while `DEFAULT` and `ON` both mean "no objection"."""

    DEFAULT = 0
    OFF = 1
    ON = 2


class Stage(IntEnum):
    """When a plugin runs. Between `FIRST` and `LAST`, passes run in rounds until none finds work.

    The passes of each stage join the rounds once those of the earlier stages have settled.
    """

    FIRST = -1
    """Once, before the built-in passes."""
    SIMPLIFY = 0
    """Inlining, folding and pruning."""
    FUSE = 1
    """Rewrites that look for whole layers in a simplified graph."""
    FALLBACK = 2
    """Rewrites for what the better ones have left."""
    DEDUPLICATE = 3
    """Merging functions, once they have their final form."""
    LAST = 4
    """Once, after the built-in passes."""


@dataclass(slots=True)
class OptimizerConfigs:
    """`TP_OptimizerConfigs`: a plugin's vetoes of built-in passes, in TensorFlow's order.

    It has TensorFlow's 19 fields, such as `remapping`, and a `struct_size`. `disable_model_pruning`
    is the reverse of the others: `ON` stops pruning.
    """

    struct_size: int = TP_OPTIMIZER_CONFIGS_STRUCT_SIZE
    disable_model_pruning: TriState = TriState.DEFAULT
    implementation_selector: TriState = TriState.DEFAULT
    function_optimization: TriState = TriState.DEFAULT
    common_subgraph_elimination: TriState = TriState.DEFAULT
    arithmetic_optimization: TriState = TriState.DEFAULT
    debug_stripper: TriState = TriState.DEFAULT
    constant_folding: TriState = TriState.DEFAULT
    shape_optimization: TriState = TriState.DEFAULT
    auto_mixed_precision: TriState = TriState.DEFAULT
    auto_mixed_precision_onednn_bfloat16: TriState = TriState.DEFAULT
    auto_mixed_precision_mkl: TriState = TriState.DEFAULT
    pin_to_host_optimization: TriState = TriState.DEFAULT
    layout_optimizer: TriState = TriState.DEFAULT
    remapping: TriState = TriState.DEFAULT
    loop_optimization: TriState = TriState.DEFAULT
    dependency_optimization: TriState = TriState.DEFAULT
    auto_parallel: TriState = TriState.DEFAULT
    memory_optimization: TriState = TriState.DEFAULT
    scoped_allocator_optimization: TriState = TriState.DEFAULT

    def states(self) -> dict[str, TriState]:
        """The 19 tri-states by field name."""
        return {name: getattr(self, name) for name in CONFIG_FIELDS}

    def vetoes(self, config_field: str) -> bool:
        """Whether the passes of that field must not run. `disable_model_pruning` is inverted."""
        veto = TriState.ON if config_field == "disable_model_pruning" else TriState.OFF
        return self.states()[config_field] == veto


CONFIG_FIELDS: tuple[str, ...] = tuple(OptimizerConfigs.__dataclass_fields__)[1:]


@dataclass(slots=True)
class Optimizer:
    """`TP_Optimizer`. What `create_func` returns is the first argument of the other two.

    `optimize_func` is required, and `destroy_func` is if there is a `create_func`. `struct_size`
    comes filled in.
    """

    struct_size: int = TP_OPTIMIZER_STRUCT_SIZE
    create_func: Callable[[], Any] | None = None
    optimize_func: OptimizeFunc | None = None
    destroy_func: Callable[[Any], None] | None = None


@dataclass(slots=True)
class OptimizerRegistrationParams:
    """`TP_OptimizerRegistrationParams`: what a plugin's `init_graph` fills in.

    `device_type` and the `optimizer` are required. `stage` says when it runs, and
    `optimizer_configs` turns off built-in passes. `struct_size`, `major_version`, `minor_version`
    and `patch_version` come filled in.
    """

    struct_size: int = TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE
    major_version: int = API_VERSION[0]
    minor_version: int = API_VERSION[1]
    patch_version: int = API_VERSION[2]
    device_type: str | None = None
    optimizer_configs: OptimizerConfigs = field(default_factory=OptimizerConfigs)
    optimizer: Optimizer = field(default_factory=Optimizer)
    accuracy: Promise | None = None
    """Of the edits that state none of their own. TensorFlow's struct has no such field."""
    options: Mapping[str, str] = field(default_factory=dict)
    """What the user gave as `--plugin-option`, to be read in `init_graph`."""
    stage: Stage = Stage.LAST
    followed_by: Sequence[str] = ()
    """The names of built-in passes that tidy up after a plugin of stage `FIRST` or `LAST`."""
    skip: Sequence[str] = ()
    """The names of built-in passes that do not run in a run that has this plugin."""


InitGraph: TypeAlias = Callable[[OptimizerRegistrationParams], None]
"""A plugin: a function that fills in its `OptimizerRegistrationParams`."""
