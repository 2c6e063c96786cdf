"""Taking the measurements. Each function gives one row of a table."""

import statistics
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import tensorflow as tf

import tfgraft
from benchmarks import cost, large_graph, latency, tools
from benchmarks.isolation import isolated
from benchmarks.workloads import Folder

OURS, TUNED, GRAPPLER = "tfgraft", "--tune --xla", "Grappler"
PEERS = {GRAPPLER: tools.frozen_grappler, "OFI": tools.frozen_for_inference, "TFLite": tools.tflite}
_MEMORY_ALLOWANCE = 200_000_000
_STARTS = 3
_BATCHES = (1, 8, 32)
_COST_SECONDS = 100

Row = dict[str, float | None]
"""Apart from milliseconds and seconds, every figure is a ratio within this run."""


def measure_speed(name: str, folder: Folder, tunes: bool = False) -> Row:
    """Verified results against the export, with a dedicated engine beside them."""
    original, samples = folder.model(name), folder.samples(name)
    options = {OURS: {}}
    if tunes:
        options = {TUNED: {"tune": True, "xla": True, "samples": samples, "threads": 1}}
    paths = {label: folder.result(name, label) for label in options}
    for label, path in paths.items():
        isolated(tools.graft_verified, original, path, options[label])
    paths |= {} if tunes else {latency.OPENVINO: original}
    [(seconds, speedups)], _ = isolated(latency.speedups, original, paths, samples)
    return {"ms": seconds * 1e3} | {label: speedups.get(label) for label in paths}


def measure_grid(name: str, folder: Folder) -> Row:
    """The default result at the batch sizes and thread counts of a server."""
    original, ours = folder.model(name), {OURS: folder.result(name, OURS)}
    isolated(tools.graft, original, ours[OURS])
    row: Row = {}
    for threads in (1, 2):
        found, _ = isolated(
            latency.speedups, original, ours, folder.samples(name), _BATCHES, threads
        )
        for batch, (_, speedups) in zip(_BATCHES, found, strict=True):
            row[f"{batch} on {threads}"] = speedups.get(OURS)
    return row


def measure_peers(name: str, folder: Folder) -> Row:
    """Against TensorFlow's own tools."""
    original, ours = folder.model(name), folder.result(name, OURS)
    seconds, peak = isolated(tools.graft, original, ours)
    paths, costs = {OURS: ours}, {}
    for label, tool in PEERS.items():
        with suppress(Exception):  # Shown as a dash.
            costs[label] = isolated(tool, original, path := folder.result(name, label))[0]
            paths[label] = path
    [(_, speedups)], _ = isolated(latency.speedups, original, paths)
    size = sum(file.stat().st_size for file in original.rglob("*") if file.is_file())
    return {label: speedups.get(label) for label in (OURS, *PEERS)} | {
        "start-up": _start_up(ours) / _start_up(original),
        "tool time": seconds / costs[GRAPPLER],
        "memory": peak / (isolated(_import_tensorflow)[1] + _MEMORY_ALLOWANCE + 5 * size),
    }


def measure_cost(name: str, folder: Folder) -> Row:
    """The command with default settings, verification included."""
    original, runs, deadline = folder.model(name), [], time.monotonic() + _COST_SECONDS
    while not runs or time.monotonic() < deadline:
        runs.append(cost.of_command(original, folder.result(name, OURS)))
    return {
        "CPU seconds": min(runs)[0],  # The least disturbed run.
        "peak GB": max(peak for _, peak in runs) / 1e9,
    }


def measure_many_samples(name: str, folder: Folder) -> Row:
    """The command with 100,000 `tf.Example`s as its samples, against the same with 100."""
    original, costs = folder.model(name), []
    records = list(
        tf.data.TFRecordDataset(str(folder.request(f"{name}.batch"))).as_numpy_iterator()
    )
    for count in (100, 100_000):
        out = folder.result(name, f"{count} samples")
        with tf.io.TFRecordWriter(str(samples := out.with_name("samples.tfrecord"))) as writer:
            for record in islice(cycle(records), count):
                writer.write(record)
        costs.append(cost.of_command(original, out, flags=["--samples", samples]))
    (few_seconds, few_bytes), (seconds, peak) = costs
    return {
        "CPU seconds": seconds,
        "against 100": seconds / few_seconds,
        "peak GB": peak / 1e9,
        "against 100's": peak / few_bytes,
    }


def measure_large_graph(name: str, folder: Folder) -> Row:
    small, large = (folder.models / f"{name}-{nodes}.pb" for nodes in (10_000, 100_000))
    for path, nodes in (small, 10_000), (large, 100_000):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(large_graph.GRAPHS[name](nodes).SerializeToString())
    (seconds, nodes), peak = isolated(_graft, large)
    (peer_seconds, peer_nodes), peer_peak = isolated(_grappler, large)
    return {
        "CPU seconds": seconds,
        "CPU time / Grappler's": seconds / peer_seconds,
        "nodes left / Grappler's": nodes / peer_nodes,
        "memory / Grappler's": peak / peer_peak,
        "CPU time / ours for 10,000 nodes": seconds / isolated(_graft, small)[0][0],
    }


def _import_tensorflow() -> None:
    """Unpickling this function is all that it takes."""


def _start_up(path: Path) -> float:
    return statistics.median(isolated(latency.start_up, path)[0] for _ in range(_STARTS))


def _graft(path: Path) -> tuple[float, int]:
    optimize, started = tfgraft.optimize, time.process_time()
    result = optimize(path, outputs=[large_graph.OUTPUT], verify=False)
    return time.process_time() - started, result.report.after.nodes


def _grappler(path: Path) -> tuple[float, int]:
    started = time.process_time()
    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    nodes = len(tools.grappler(graph_def, [large_graph.OUTPUT]).node)
    return time.process_time() - started, nodes
