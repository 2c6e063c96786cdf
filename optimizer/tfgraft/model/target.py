"""Which device a model is meant for. Passes, tuning, timing and the summary all go by this."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.model.graph_defs import bodies
from tfgraft.model.options import Options
from tfgraft_api.validation import check_device_type

CPU = "CPU"
_TAGGED = ("GPU", "TPU")
_DEVICE_TYPE = re.compile(r"device:(\w+)|(?:^|/)(cpu|gpu):", re.IGNORECASE)


@dataclass(frozen=True)
class Target:
    """The device of one meta graph."""

    tags: tuple[str, ...]
    device: str
    """A type in capitals, such as "GPU"."""
    source: str | None
    """What said so. None for the default."""

    @property
    def is_cpu(self) -> bool:
        return self.device == CPU


def target_of(meta_graph: MetaGraphDef, options: Options) -> Target:
    """What the user says overrules what the model says. Within each, any accelerator wins."""
    tags = tuple(meta_graph.meta_info_def.tags)
    claims = list(_by_the_user(options)) or list(_by_the_model(meta_graph, options))
    device, source = min(claims, key=lambda claim: claim[0] == CPU, default=(CPU, None))
    return Target(tags, device, source)


def device_types(names: Iterable[str]) -> list[str]:
    """The types in those device names, in capitals."""
    found = filter(None, map(_DEVICE_TYPE.search, set(names)))
    return sorted({(match[1] or match[2]).upper() for match in found})


def _by_the_user(options: Options) -> Iterator[tuple[str, str]]:
    if options.device is not None:
        check_device_type(options.device, "the device")
        yield options.device.upper(), "--device"
    yield from ((kind, "--set-device") for kind in _hardware([(options.set_device or "").strip()]))


def _by_the_model(meta_graph: MetaGraphDef, options: Options) -> Iterator[tuple[str, str]]:
    tags = {tag.upper() for tag in meta_graph.meta_info_def.tags}
    yield from ((kind, "its tags") for kind in _TAGGED if kind in tags)
    if options.set_device is None:  # Otherwise the result has none of these placements.
        names = (node.device for body in bodies(meta_graph.graph_def) for node in body)
        # Every saver is pinned to the CPU, so that says nothing.
        yield from ((kind, "its placements") for kind in _hardware(names) if kind != CPU)


def _hardware(names: Iterable[str]) -> list[str]:
    return [kind.removeprefix("XLA_").removesuffix("_SYSTEM") for kind in device_types(names)]
