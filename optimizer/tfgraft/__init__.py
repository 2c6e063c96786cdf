"""A plugin host and offline optimizer for TensorFlow graphs."""

from importlib import import_module
from typing import TYPE_CHECKING

from tfgraft.runtime.platforms import NOT_ON_WINDOWS, is_windows

if TYPE_CHECKING:
    from tfgraft.driver.summary import Report as Report
    from tfgraft.plugins.live import Installation as Installation
    from tfgraft.plugins.live import PluginWarning as PluginWarning
    from tfgraft.plugins.live import install as install
    from tfgraft.plugins.registry import Plugin as Plugin
    from tfgraft.plugins.registry import Registry as Registry
    from tfgraft.report.api import Result as Result
    from tfgraft.report.api import optimize as optimize
    from tfgraft.report.api import profile as profile
    from tfgraft.runtime.platforms import LeftOutWarning as LeftOutWarning
    from tfgraft.tools.benchmarking.comparison import bench as bench
    from tfgraft.tools.benchmarking.figures import Benchmark as Benchmark
    from tfgraft.tools.difference.changes import Diff as Diff
    from tfgraft.tools.difference.models import diff as diff
    from tfgraft.tools.inspection.findings import Inspection as Inspection
    from tfgraft.tools.inspection.survey import inspect as inspect
    from tfgraft.tools.profiling.records import Profile as Profile
    from tfgraft.tools.verifying import verify as verify
    from tfgraft.verification import Verification as Verification

# Each name is imported when first used, so that `tfgraft --help` does not wait for TensorFlow.
_HOMES = {
    "Benchmark": "tfgraft.tools.benchmarking.figures",
    "Diff": "tfgraft.tools.difference.changes",
    "Inspection": "tfgraft.tools.inspection.findings",
    "Installation": "tfgraft.plugins.live",
    "LeftOutWarning": "tfgraft.runtime.platforms",
    "Plugin": "tfgraft.plugins.registry",
    "PluginWarning": "tfgraft.plugins.live",
    "Profile": "tfgraft.tools.profiling.records",
    "Registry": "tfgraft.plugins.registry",
    "Report": "tfgraft.driver.summary",
    "Result": "tfgraft.report.api",
    "Verification": "tfgraft.verification",
    "bench": "tfgraft.tools.benchmarking.comparison",
    "diff": "tfgraft.tools.difference.models",
    "inspect": "tfgraft.tools.inspection.survey",
    "install": "tfgraft.plugins.live",
    "optimize": "tfgraft.report.api",
    "profile": "tfgraft.report.api",
    "verify": "tfgraft.tools.verifying",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfgraft' has no attribute {name!r}")
    if is_windows():
        raise ImportError(NOT_ON_WINDOWS)
    return getattr(import_module(_HOMES[name]), name)
