"""The plugins that have passed validation."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import cast

from tfgraft.model.options import Options, PluginSource
from tfgraft.plugins import failures
from tfgraft.plugins.discovery import Located, locate
from tfgraft.plugins.plugin_options import PluginOptions, check_all_read
from tfgraft.runtime.shortages import MachineError, shortage_behind
from tfgraft_api import ANY_DEVICE, Code, InitGraph, OptimizerRegistrationParams, StatusError
from tfgraft_api.validation import check_callback, validate


@dataclass(frozen=True, eq=False)
class Plugin:
    """A registered plugin: its `name`, and the `params` that its `init_graph` filled in."""

    name: str
    origin: str
    params: OptimizerRegistrationParams
    library: Path | None = None
    """The file of a compiled plugin, whose kernels its results may need."""
    follows: Plugin | None = None
    """The plugin in whose `followed_by` this built-in pass is."""
    is_required: bool = False
    """Whether giving up is a failure, because the result is not safe without its edits."""

    def __str__(self) -> str:
        return f'plugin "{self.name}" ({self.origin})'

    def serves(self, device_types: Iterable[str]) -> bool:
        own = str(self.params.device_type)
        return own == ANY_DEVICE or own.upper() in map(str.upper, device_types)


class Registry:
    """Plugins in the order of their registration. A refused one leaves no trace."""

    def __init__(
        self,
        timeout: float = Options.plugin_timeout,
        plugin_options: Mapping[str, str] | None = None,
    ) -> None:
        self._timeout = timeout
        self._options = dict(plugin_options or {})
        self._asked: dict[str, Collection[str]] = {}
        self._plugins: dict[str, Plugin] = {}
        self._callables: list[object] = []

    def register(
        self, source: PluginSource | ModuleType | Located, name: str | None = None
    ) -> Plugin:
        """Call a plugin's `init_graph` and validate what it filled in.

        A refusal's message is TensorFlow's own, where it has one. The plugin is named in a note.
        """
        located = source if isinstance(source, Located) else locate(source, self._timeout)
        if name is None and callable(source) and source not in self._callables:
            name = self._free_name(located.name)  # Nobody chose that name, so it may change.
        located = replace(located, name=name or located.name)
        try:
            plugin = Plugin(located.name, located.origin, self._params(located), located.library)
        except MachineError:
            raise
        except StatusError as error:
            error.add_note(f'plugin "{located.name}" ({located.origin}) was refused')
            raise
        self._plugins[plugin.name] = plugin
        self._callables.append(source)
        return plugin

    def check_options(self, skipped: Collection[str] = ()) -> None:
        """Refuse an option that no plugin has read. `skipped` names those that were not loaded."""
        check_all_read(self._options, self._asked, skipped)

    def for_devices(self, device_types: Iterable[str]) -> list[Plugin]:
        types = list(device_types)
        return [plugin for plugin in self if plugin.serves(types)]

    def __iter__(self) -> Iterator[Plugin]:
        return iter(self._plugins.values())

    def __len__(self) -> int:
        return len(self._plugins)

    def __getitem__(self, name: str) -> Plugin:
        return self._plugins[name]

    def _free_name(self, wanted: str) -> str:
        candidates = (wanted, *(f"{wanted}-{number}" for number in range(2, len(self) + 2)))
        return next(name for name in candidates if name not in self._plugins)

    def _params(self, located: Located) -> OptimizerRegistrationParams:
        if taken := self._plugins.get(located.name):
            raise StatusError(
                Code.FAILED_PRECONDITION,
                f"'name' must be unique, but {located.name!r} is already that of {taken.origin}.",
            )
        options = PluginOptions(self._options, located.name)
        params, step = OptimizerRegistrationParams(options=options), "it cannot be imported"
        try:
            init_graph = located.load()
            check_callback(init_graph, ("params",), "init_graph")
            step = "its init_graph failed"
            cast(InitGraph, init_graph)(params)
        except StatusError:
            raise
        except (Exception, SystemExit) as error:
            if shortage := shortage_behind(error):
                raise shortage from None
            message = f"{step}: {failures.describe(error)}"
            if isinstance(error, KeyError) and (key := next(reversed(options.asked), None)):
                is_missing = error.args == (key,) and key not in options
                message = f"it needs --plugin-option {key}=VALUE." if is_missing else message
            raise StatusError(Code.FAILED_PRECONDITION, message) from error
        validate(params)
        self._asked[located.name] = options.asked
        # The plugin still holds what it filled in, and could change it behind the checks.
        optimizer, configs = copy.copy(params.optimizer), copy.copy(params.optimizer_configs)
        return replace(params, optimizer=optimizer, optimizer_configs=configs)
