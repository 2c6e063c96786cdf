"""Latency and start-up of models on the default runtime. Each function wants a fresh process."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

OPENVINO = "OpenVINO"
SIGNATURE = "serving_default"
TOLERANCE = 1e-3  # Of the largest magnitude in each output.
SECONDS = 6.0
MIN_ROUNDS = 15
PATIENCE = 5
"""After so many times the seconds, a third of the rounds will do."""
BURST_SECONDS = 0.02
SLOW_SECONDS = 0.3
_WARMING_BATCH = 3

Arrays = Mapping[str, np.ndarray]
Tensors = Mapping[str, tf.Tensor]
Engine = Callable[[Tensors], Callable[[], Arrays]]
_PEER_ERRORS = (ValueError, RuntimeError, KeyError, tf.errors.OpError)
"""A peer's result does not always load or run."""


def speedups(
    original: Path,
    others: Mapping[str, Path],
    samples: Path | None = None,
    batches: Sequence[int] = (1,),
    threads: int = 1,
) -> list[tuple[float, dict[str, float]]]:
    """For each batch, the original's seconds and each other model's speed-up.

    Models that differ are left out. A batch repeats the samples, or else is seeded.
    """
    model, engines = _load_all(original, others, threads)
    reference = model.signatures[SIGNATURE]
    specs = reference.structured_input_signature[1]
    inputs_of = partial(_repeated, samples) if samples else partial(_seeded_inputs, specs)
    # After one larger call, malloc keeps its pages. Until then, faulting them in flatters us.
    reference(**inputs_of(_WARMING_BATCH))
    return [_race(reference, engines, inputs_of(batch), threads) for batch in batches]


def speedups_on(
    original: Path,
    others: Mapping[str, Path],
    requests: Sequence[tuple[Path, int | None]],
    threads: int,
    seconds: float,
    mask: str | None = None,
) -> list[tuple[float, dict[str, float]]]:
    """Like `speedups`, for each saved request, as it is or with that many rows.

    Outputs may differ where the input `mask` is zero.
    """
    model, engines = _load_all(original, others, threads)
    reference, found = model.signatures[SIGNATURE], []
    for path, rows in requests:
        arrays = _read_request(path, list(reference.structured_input_signature[1]))
        rows = rows or max(map(len, arrays.values()))
        reference(**_with_rows(arrays, rows + 1))
        found.append(_race(reference, engines, _with_rows(arrays, rows), threads, seconds, mask))
    return found


def _read_request(path: Path, keys: Sequence[str]) -> Arrays:
    if path.suffix != ".tfrecord":
        return dict(np.load(path))
    records = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    return {keys[0]: np.array(list(records), object)}


def _with_rows(arrays: Arrays, rows: int) -> Tensors:
    """An input with fewer rows than the others is one that the model repeats itself."""
    most = max(map(len, arrays.values()))
    return {
        name: tf.constant(array[np.arange(rows) % most] if len(array) == most else array)
        for name, array in arrays.items()
    }


def _load_all(
    original: Path, others: Mapping[str, Path], threads: int
) -> tuple[Any, dict[str, Engine]]:
    """The whole original, since a signature does not keep its variables alive."""
    _use_threads(threads)
    model, engines = tf.saved_model.load(str(original)), {}
    for name, path in others.items():
        with suppress(*_PEER_ERRORS):
            engines[name] = (_in_openvino if name == OPENVINO else _load)(path, threads)
    return model, engines


def _race(
    reference: Callable[..., Arrays],
    engines: Mapping[str, Engine],
    inputs: Tensors,
    threads: int,
    seconds: float = SECONDS,
    mask: str | None = None,
) -> tuple[float, dict[str, float]]:
    expected, calls = reference(**inputs), {}
    is_real = inputs[mask].numpy() != 0 if mask else None
    for name, engine in engines.items():
        with suppress(*_PEER_ERRORS):
            if _agree(expected, (call := engine(inputs))(), is_real):
                calls[name] = call
    # With several threads, CPU time would count their waiting for work.
    clock = time.process_time if threads == 1 else time.perf_counter
    before, *after = _interleave([partial(reference, **inputs), *calls.values()], clock, seconds)
    ratios = {name: _ratio(before, times) for name, times in zip(calls, after, strict=True)}
    return statistics.median(before), ratios


def start_up(path: Path) -> float:
    """The CPU seconds for loading a SavedModel and calling it once."""
    _use_threads(1)
    started = time.process_time()
    model = tf.saved_model.load(str(path))
    signature = model.signatures[SIGNATURE]
    signature(**_seeded_inputs(signature.structured_input_signature[1], batch=1))
    return time.process_time() - started


def _use_threads(count: int) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(count)
    tf.config.threading.set_inter_op_parallelism_threads(count)
    tf.config.set_visible_devices([], "GPU")


def _load(path: Path, threads: int) -> Engine:
    if path.is_file():
        runner = tf.lite.Interpreter(str(path), num_threads=threads).get_signature_runner()
        return lambda inputs: partial(runner, **_arrays(inputs))
    model = tf.saved_model.load(str(path))
    return lambda inputs: partial(model.signatures[SIGNATURE], **inputs)


def _in_openvino(path: Path, threads: int) -> Engine:
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    infer = partial(request.infer, share_inputs=True, share_outputs=True)
    return lambda inputs: partial(infer, _arrays(inputs))


def _arrays(inputs: Tensors) -> Arrays:
    return {name: tensor.numpy() for name, tensor in inputs.items()}


def _repeated(samples: Path, batch: int) -> Tensors:
    return {name: tf.constant(rows.repeat(batch, 0)) for name, rows in np.load(samples).items()}


def _seeded_inputs(specs: Mapping[str, tf.TensorSpec], batch: int) -> dict[str, tf.Tensor]:
    """Integers in [0, 100), images (rank 4) in [0, 255), other floats in [0, 1)."""
    rng = np.random.default_rng(batch)
    inputs = {}
    for name, spec in sorted(specs.items()):
        shape = [batch if size is None else size for size in spec.shape.as_list()]
        if spec.dtype.is_integer:
            value = rng.integers(0, 100, shape)
        else:
            value = rng.uniform(0, 255 if len(shape) == 4 else 1, shape)
        inputs[name] = tf.constant(value.astype(spec.dtype.as_numpy_dtype))
    return inputs


def _agree(expected: Arrays, actual: Arrays, is_real: np.ndarray | None) -> bool:
    pairs = [(np.asarray(expected[name]), np.asarray(actual[name])) for name in expected]
    if is_real is not None:
        pairs = [[a[is_real] if a.ndim > is_real.ndim else a for a in pair] for pair in pairs]
    return all(
        want.shape == got.shape and np.abs(want - got).max() <= TOLERANCE * np.abs(want).max()
        for want, got in pairs
    )


def _burst(call: Callable[[], object], clock: Callable[[], float]) -> float:
    """The median time of at least three consecutive calls, or of one slow one."""
    times: list[float] = []
    while sum(times) < (SLOW_SECONDS if len(times) < 3 else BURST_SECONDS):
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median(times)


def _interleave(
    calls: Sequence[Callable[[], object]], clock: Callable[[], float], seconds: float
) -> list[list[float]]:
    """Time the calls in turn. Gives, for each, its seconds in every round."""
    times: list[list[float]] = [[] for _ in calls]
    started = time.monotonic()
    while not _is_enough(len(times[0]), time.monotonic() - started, seconds):
        for call, samples in zip(calls, times, strict=True):
            samples.append(_burst(call, clock))
    return times


def _is_enough(rounds: int, elapsed: float, seconds: float) -> bool:
    fewest = MIN_ROUNDS if elapsed < PATIENCE * seconds else MIN_ROUNDS / 3
    return elapsed >= seconds and rounds >= fewest


def _ratio(before: Sequence[float], after: Sequence[float]) -> float:
    """The median of the per-round ratios, which cancels slow drifts in load."""
    return statistics.median(a / b for a, b in zip(before, after, strict=True))
