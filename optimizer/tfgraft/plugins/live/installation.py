"""`tfgraft.install`, and the handle that undoes it."""

import threading
from collections.abc import Mapping
from typing import Self

import tensorflow as tf

from tfgraft.model.options import PluginSource
from tfgraft.plugins.live.activity import Activity
from tfgraft.plugins.live.dispatcher import Dispatcher
from tfgraft.plugins.live.running import warn
from tfgraft.plugins.live.vetoes import Vetoes, unenforceable
from tfgraft.plugins.registry import Plugin, Registry
from tfgraft.runtime import grappler_item, grappler_registry
from tfgraft_api import ANY_DEVICE, Accuracy, Code, Settings, StatusError

_lock = threading.RLock()
_dispatchers: dict[str, Dispatcher] = {}
_vetoes = Vetoes()
_FOUND_NOTHING = "it found nothing to rewrite in what TensorFlow's own passes had left"


class Installation:
    """An installed plugin. As a context manager, it removes the plugin on leaving the block."""

    def __init__(self, plugin: Plugin, accuracy: Accuracy) -> None:
        self.plugin = plugin
        """The `Plugin` that it runs."""
        self._activities = {
            kind: Activity(plugin, Settings(kind, accuracy)) for kind in _device_types(plugin)
        }

    @property
    def runs(self) -> int:
        """How often TensorFlow has handed it a graph. Most graphs come twice."""
        return sum(activity.runs for activity in self._activities.values())

    @property
    def changes(self) -> int:
        """How many of those runs changed the graph that TensorFlow went on with."""
        return sum(activity.changes for activity in self._activities.values())

    @property
    def failures(self) -> int:
        """How many of those runs failed, and were undone."""
        return sum(activity.failures for activity in self._activities.values())

    @property
    def why_idle(self) -> str | None:
        """Why it has changed no graph, as far as that is known. None once it has changed one."""
        if self.changes:
            return None
        if not self.runs:
            return f"It has never run: {_why_no_graph_came(self.plugin)}."
        obstacles = filter(None, (each.obstacle for each in self._activities.values()))
        return f"It has changed no graph: {next(obstacles, _FOUND_NOTHING)}."

    def __repr__(self) -> str:
        counts = f"runs={self.runs}, changes={self.changes}, failures={self.failures}"
        return f"<{self.plugin}: {'. '.join(filter(None, [counts, self.why_idle]))}>"

    def remove(self) -> None:
        """Stop running the plugin. Graphs that it has already optimized stay as they are."""
        with _lock:
            for dispatcher in _dispatchers.values():
                dispatcher.plugins.pop(self, None)
            _enforce_vetoes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def install(
    plugin: PluginSource,
    *,
    accuracy: Accuracy = Accuracy.ROUNDING,
    plugin_options: Mapping[str, str] | None = None,
) -> Installation:
    """Run a plugin on each graph that TensorFlow optimizes from now on, after those before it.

    `accuracy` is the loosest that its rewrites may have. `EXACT` also rules out those that are
    lossy or state none, as `--exact` does.
    """
    if not isinstance(accuracy, Accuracy):
        message = f"accuracy must be EXACT, ROUNDING or FAST_MATH, not {accuracy!r}."
        raise StatusError(Code.INVALID_ARGUMENT, message)
    registry = Registry(plugin_options=plugin_options)
    registered = registry.register(plugin)
    registry.check_options()
    installation = Installation(registered, accuracy)
    if fields := unenforceable(registered.params.optimizer_configs):
        warn(f"{registered} cannot turn off {' or '.join(fields)} in a live graph.")
    with _lock:
        dispatchers = {kind: _dispatcher_for(kind) for kind in installation._activities}
        for device_type, dispatcher in dispatchers.items():
            dispatcher.plugins[installation] = installation._activities[device_type]
        _enforce_vetoes()
    return installation


def _why_no_graph_came(plugin: Plugin) -> str:
    present = _device_types_present()
    if not plugin.serves(present):
        return (
            f"it is for {plugin.params.device_type}, and TensorFlow has only {', '.join(present)}"
        )
    if tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer"):
        return "Grappler is turned off, by disable_meta_optimizer"
    if tf.config.functions_run_eagerly():
        return "functions run eagerly, by tf.config.run_functions_eagerly"
    return (
        "TensorFlow has optimized no graph for its device type since it was installed. It skips "
        "eager ops, jit_compile=True, graphs of under 4 nodes, and functions that have already run"
    )


def _device_types(plugin: Plugin) -> list[str]:
    device_type = str(plugin.params.device_type).upper()
    return _device_types_present() if device_type == ANY_DEVICE else [device_type]


def _device_types_present() -> list[str]:
    return sorted({device.device_type for device in tf.config.list_physical_devices()})


def _dispatcher_for(device_type: str) -> Dispatcher:
    if device_type not in _dispatchers:
        for other in _device_types_present():
            if other != device_type and other not in _dispatchers:
                _check_coexistence(device_type, other)
        _dispatchers[device_type] = Dispatcher(device_type)
    return _dispatchers[device_type]


def _check_coexistence(device_type: str, other: str) -> None:
    if grappler_registry.is_taken(other) and not grappler_item.can_share_a_graph_with(other):
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f"TensorFlow has a graph plugin for device type {other} that turns off some of its "
            f"passes. With one for {device_type} as well, it would fail on every graph that uses "
            "both. Uninstall the package that provides it, or optimize offline with "
            "tfgraft.optimize.",
        )


def _enforce_vetoes() -> None:
    _vetoes.enforce(
        activity.plugin.params.optimizer_configs
        for dispatcher in _dispatchers.values()
        for activity in dispatcher.plugins.values()
    )
