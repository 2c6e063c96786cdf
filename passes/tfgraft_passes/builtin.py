"""A built-in pass: an ordinary plugin, plus its place in the pipeline."""

from dataclasses import dataclass

from tfgraft_api import ANY_DEVICE, OptimizeFunc, OptimizerRegistrationParams, Stage


@dataclass(frozen=True)
class BuiltinPass:
    name: str
    optimize_func: OptimizeFunc
    config_field: str
    """The field of `OptimizerConfigs` through which another plugin turns this pass off."""
    stage: Stage = Stage.SIMPLIFY
    is_default: bool = True

    def init_graph(self, params: OptimizerRegistrationParams) -> None:
        params.device_type = ANY_DEVICE
        params.stage = self.stage
        params.optimizer.optimize_func = self.optimize_func
