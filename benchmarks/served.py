"""Requests like a server's, in which most of the arithmetic is spent on what no output needs.

The rows of one model share its result, and the process that times them.
"""

import shutil
from collections.abc import Iterable, Iterator
from itertools import groupby, product
from pathlib import Path

from benchmarks import latency, tools
from benchmarks.isolation import isolated
from benchmarks.suite import OURS, Row
from benchmarks.workloads import OVER_OPENVINO, Folder

_DROPS_PADDING = {"minilm": "attention_mask"}
"""These return every position, so they get `--drop-padding`. This input says which count."""
_SAMPLES = {"ranker": "ranker.one_user"}
_BATCHES = (1, 32)


def measure_served(
    names: Iterable[str], folder: Folder, seconds: float
) -> Iterator[tuple[str, Row]]:
    """The verified default result and OpenVINO, against the export."""
    for model, rows in _by_model(names):
        original, ours = folder.model(model), _result(model, folder)
        requests = [(folder.request(row), None) for row in rows]
        others = {OURS: ours, latency.OPENVINO: original}
        found, _ = isolated(
            latency.speedups_on, original, others, requests, 1, seconds, _DROPS_PADDING.get(model)
        )
        for row, (before, speedups) in zip(rows, found, strict=True):
            gain, peer = map(speedups.get, others)
            figures = {"ms": before * 1e3, OURS: gain, latency.OPENVINO: peer}
            figures[OVER_OPENVINO] = gain and peer and gain / peer
            yield row, figures | {"file size": _size(ours) / _size(original)}


def measure_nothing_to_skip(
    names: Iterable[str], folder: Folder, seconds: float, baseline: Path | None
) -> Iterator[tuple[str, Row]]:
    """Against the export, or against the results of another version in `baseline`."""
    for name in names:
        model = name.partition(".")[0]
        other = baseline / model if baseline else folder.model(model)
        ours, speeds = {OURS: _result(model, folder)}, []
        requests = [(folder.request(name), batch) for batch in _BATCHES]
        for threads in (1, 2):
            found, _ = isolated(latency.speedups_on, other, ours, requests, threads, seconds)
            speeds += [speedups.get(OURS) for _, speedups in found]
        labels = (f"{batch} on {threads}" for threads, batch in product((1, 2), _BATCHES))
        row = dict(zip(labels, speeds, strict=True))
        yield name, row | {"file size": _size(ours[OURS]) / _size(other)}


def _by_model(names: Iterable[str]) -> list[tuple[str, list[str]]]:
    return [(key, list(rows)) for key, rows in groupby(names, lambda name: name.partition(".")[0])]


def _result(model: str, folder: Folder) -> Path:
    """A new one is verified."""
    original, path = folder.model(model), folder.results / "served" / model
    if not (folder.reuses_results and path.exists()):
        options: dict[str, object] = {"drop_padding": True} if model in _DROPS_PADDING else {}
        if model in _SAMPLES:
            options["samples"] = folder.request(_SAMPLES[model])
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        isolated(tools.graft_verified, original, path, options)
    return path


def _size(model: Path) -> int:
    return sum(file.stat().st_size for file in model.rglob("*") if file.is_file())
