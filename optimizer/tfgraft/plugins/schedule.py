"""Which plugins run, and in what order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TypeAlias

from tfgraft.model.options import Options
from tfgraft.plugins.discovery import Located, installed, locate
from tfgraft.plugins.registry import Plugin, Registry
from tfgraft.transforms.compressing import compression
from tfgraft.transforms.transform import Transform
from tfgraft_api import Code, Stage, StatusError, suggestion
from tfgraft_passes import PASSES, BuiltinPass

Pass: TypeAlias = Plugin | Transform


@dataclass(frozen=True)
class Schedule:
    """The passes that the options ask for. Each plugin's `stage` says when it runs."""

    declared: Mapping[str, BuiltinPass]
    """Every built-in pass, chosen or not."""
    built_in: list[Plugin]
    others: list[Plugin]
    """In the order given. A built-in pass is here too if it was asked for at some place."""
    transforms: list[Transform] = field(default_factory=list)
    """They come after every plugin."""
    notes: list[str] = field(default_factory=list)

    @property
    def passes(self) -> list[Pass]:
        """The built-in passes, and then the rest in the order in which they first run."""
        others = sorted(self.others, key=lambda plugin: plugin.params.stage)
        return [*self.built_in, *others, *self.transforms]

    @property
    def rounds(self) -> list[list[Plugin]]:
        """The passes of each fixed point. Each list holds those of the ones before it."""
        plugins = [*self.built_in, *self.others]
        plugins = [p for p in plugins if Stage.FIRST < p.params.stage < Stage.LAST]
        stages = sorted({Stage.SIMPLIFY, *(plugin.params.stage for plugin in plugins)})
        return [[p for p in plugins if p.params.stage <= stage] for stage in stages]

    @property
    def clean_up(self) -> list[Plugin]:
        """Pruning alone, so that nothing undoes a plugin's lowering."""
        return [plugin for plugin in self.built_in if plugin.name == "pruning"]

    def turns(self, stage: Stage) -> list[tuple[bool, list[Plugin]]]:
        """The plugins of `FIRST` or `LAST` in groups, each with whether they are built in."""
        plugins = (plugin for plugin in self.others if plugin.params.stage == stage)
        return [(key, list(group)) for key, group in groupby(plugins, self.is_built_in)]

    def is_built_in(self, each: Pass) -> bool:
        return isinstance(each, Plugin) and each.name in self.declared

    def only(self, passes: Collection[Pass]) -> Schedule:
        return replace(
            self,
            built_in=[plugin for plugin in self.built_in if plugin in passes],
            others=[plugin for plugin in self.others if plugin in passes],
            transforms=[transform for transform in self.transforms if transform in passes],
        )

    def without(self, names: Collection[str]) -> Schedule:
        return self.only([each for each in self.passes if each.name not in names])

    def for_devices(self, device_types: Collection[str]) -> Schedule:
        """Without the plugins for other devices, and without the passes that the rest veto."""
        others: list[Plugin] = []
        notes: list[str] = []
        for plugin in self.others:
            if (plugin.follows or plugin).serves(device_types):
                others.append(plugin)
            elif not plugin.follows:
                device = plugin.params.device_type
                notes.append(
                    f'The plugin "{plugin.name}" did not run: it is for {device}, which the graph '
                    f"does not name. Add --device {device} to run it."
                )
        built_in = self.built_in
        for plugin in others:
            if vetoed := [p for p in built_in if _vetoes(plugin, self.declared[p.name])]:
                names = ", ".join(p.name for p in vetoed)
                notes.append(f'The plugin "{plugin.name}" turned off: {names}.')
                built_in = [p for p in built_in if p not in vetoed]
        left = {plugin.name for plugin in built_in}
        others = [plugin for plugin in others if not plugin.follows or plugin.name in left]
        return replace(self, built_in=built_in, others=others, notes=notes)


def built_in_pass(name: object) -> BuiltinPass | None:
    return next((each for each in PASSES if name == each.name), None)


def apart_from_built_ins(located: Located) -> Located:
    """A plugin's author cannot know what the passes of later releases will be called."""
    return (
        replace(located, name=f"{located.name}-plugin") if built_in_pass(located.name) else located
    )


def schedule(options: Options) -> Schedule:
    """Register the passes and plugins that the options ask for."""
    registry = Registry(options.plugin_timeout, options.plugin_options)
    declared = {each.name: each for each in PASSES}
    every = {each.name: registry.register(each.init_graph, each.name) for each in PASSES}
    stripping = [f"strip-{kind}" for kind in options.strip]
    _check_names([*(options.passes or ()), *stripping], list(every), "built-in pass")
    wanted = [d.name for d in PASSES if d.is_default] if options.passes is None else options.passes
    chosen = {*wanted, *stripping}.difference(options.skip)
    built_in = [plugin for name, plugin in every.items() if name in chosen]

    others: list[Plugin] = []
    skipped = []
    for source in options.plugins:
        if (named := built_in_pass(source)) and all(p.name != source for p in installed()):
            is_early = others and others[-1].params.stage == Stage.FIRST
            others.append(_at(Stage.FIRST if is_early else Stage.LAST, every[named.name]))
        elif (located := locate(source, options.plugin_timeout)).name in options.skip:
            skipped.append(located.name)
        else:
            plugin = registry.register(
                source if callable(source) else apart_from_built_ins(located)
            )
            names = [*plugin.params.followed_by, *plugin.params.skip]
            _check_names(names, list(every), "built-in pass", f"{plugin}: ")
            others += [plugin, *_followers(plugin, built_in)]
    known = [*every, *skipped, *(plugin.name for plugin in others)]
    _check_names(options.skip, known, "pass or plugin")
    registry.check_options(skipped)
    transforms: list[Transform] = [compression(options.weights)] if options.weights else []
    return Schedule(declared, built_in, others, transforms).without(options.skip)


def _vetoes(plugin: Plugin, built_in: BuiltinPass) -> bool:
    params = plugin.params
    return built_in.name in params.skip or params.optimizer_configs.vetoes(built_in.config_field)


def _followers(plugin: Plugin, built_in: Iterable[Plugin]) -> list[Plugin]:
    by_name = {each.name: each for each in built_in}
    names = filter(by_name.__contains__, plugin.params.followed_by)
    return [replace(_at(plugin.params.stage, by_name[name]), follows=plugin) for name in names]


def _at(stage: Stage, plugin: Plugin) -> Plugin:
    return replace(plugin, params=replace(plugin.params, stage=stage))


def _check_names(names: Iterable[str], known: list[str], kind: str, prefix: str = "") -> None:
    for name in names:
        if name not in known:
            message = f'{prefix}there is no {kind} "{name}". {suggestion(name, known)}'
            raise StatusError(Code.NOT_FOUND, message)
