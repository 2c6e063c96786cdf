"""A built-in pass: an ordinary plugin, plus its place in the pipeline."""

from dataclasses import dataclass

from tfgraft_api import (
    ANY_DEVICE,
    Graph,
    GrapplerItem,
    OptimizeFunc,
    OptimizerRegistrationParams,
    Stage,
)


@dataclass(frozen=True)
class BuiltinPass:
    name: str
    optimize_func: OptimizeFunc
    config_field: str
    """The field of `OptimizerConfigs` through which another plugin turns this pass off."""
    stage: Stage = Stage.SIMPLIFY
    is_default: bool = True
    is_for_cpu: bool = False
    """It pays only there, or hides what a plugin for another device looks for."""

    def init_graph(self, params: OptimizerRegistrationParams) -> None:
        params.device_type = ANY_DEVICE
        params.stage = self.stage
        params.optimizer.optimize_func = self._on_a_cpu if self.is_for_cpu else self.optimize_func

    def _on_a_cpu(self, state: object, graph: Graph, item: GrapplerItem) -> None:
        if item.settings.device == "CPU":
            self.optimize_func(state, graph, item)
