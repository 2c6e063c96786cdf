"""What the report says about the tools and machines that may refuse the result."""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from tfgraft.model.formatting import some
from tfgraft.model.model import Model
from tfgraft.model.options import Options
from tfgraft.model.target import CPU
from tfgraft_api import Library, ops
from tfgraft_api.analysis.idioms import gelus_in, recognized_nodes

_ANY_LOOP = ops.LOOPS | ops.ENTERS


class Portability:
    """Made before the passes, so that it can tell what they have changed."""

    def __init__(self, model: Model) -> None:
        self._model, self._libraries = model, model.libraries
        self._ops = self._op_types()
        self._fusable = any(map(_fusable_by_tflite, self._libraries))
        self._in_loops = [node for each in self._libraries for node in recognized_nodes(each)]
        self._gelus = self._gelu_spellings()

    def notes(self, options: Options) -> Iterator[str]:
        if changes := list(self._obstacles(options)):
            advice = "" if options.portable else " To convert it, add --portable."
            yield f"Other tools may refuse what is new in the result: {'; '.join(changes)}.{advice}"
        if self._fusable and not any(map(_fusable_by_tflite, self._libraries)):
            yield "TFLite will not use its fused LSTM for the result. With --portable, it does."
        if options.set_device is None and (
            devices := self._missing_devices((options.device or CPU).upper())
        ):
            yield (
                f"The result names devices that a machine may lack: {some(devices)}. "
                'To let it run anywhere, add --set-device "".'
            )

    def _obstacles(self, options: Options) -> Iterator[str]:
        present = self._op_types()
        with_opencv = ops.BEYOND_OPENCV.isdisjoint(present | (self._ops - ops.PLAIN_CALLS))
        by_tools: dict[str, list[str]] = {}
        for op in sorted(present - self._ops - ops.INPUTS - ops.FUNCTION_ENDS):
            # A vendor's op has a note of its own.
            tools = ops.is_registered(op) and ops.converters_without(op, with_opencv=with_opencv)
            if tools:
                by_tools.setdefault(", ".join(tools), []).append(op)
        yield from (f"{some(names)} ({tools})" for tools, names in by_tools.items())
        has_loops = not _ANY_LOOP.isdisjoint(present)
        if has_loops and not options.portable and any(n.is_removed for n in self._in_loops):
            yield "rewritten loops (tf2onnx)"
        if self._gelus and not options.portable and self._gelu_spellings() - self._gelus:
            yield "a respelled GELU (TFLite)"

    def _gelu_spellings(self) -> set[tuple[str, ...]]:
        gelus = (gelu for graph in self._model.graphs for gelu in gelus_in(graph))
        return {tuple(sorted(node.op for node in gelu)) for gelu in gelus}

    def _op_types(self) -> set[str]:
        return {op for graph in self._model.graphs for op in graph.op_types}

    def _missing_devices(self, target: str) -> list[str]:
        names = {node.device for graph in self._model.graphs for node in graph.nodes}
        return sorted(name for name in names if name and not _is_on_every_machine(name, target))


def _fusable_by_tflite(library: Library) -> bool:
    """Whether the main graph runs a function that Keras 2 has marked as an LSTM."""
    called = library.reachable(f for call in library.calls_in(library.main) for f in call.functions)
    functions = filter(None, map(library.get, called))
    return any(str(each.attrs.get("api_implements", "")).startswith("lstm_") for each in functions)


def _is_on_every_machine(device: str, target: str) -> bool:
    """`target` is the type of device that the user says the model is for."""
    try:
        spec = tf.DeviceSpec.from_string(device)
    except ValueError:
        return False
    is_local = spec.job in (None, "localhost") and not (spec.replica or spec.task)
    return is_local and spec.device_type in (None, "CPU", target) and not spec.device_index
