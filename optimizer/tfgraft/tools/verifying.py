"""`tfgraft.verify`: compare any two models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal

from tfgraft import verification
from tfgraft.driver.verifying import check_flattening
from tfgraft.model.options import Options, PathLike
from tfgraft.model.reading import Source, read_model
from tfgraft.runtime.worker import warm_up
from tfgraft.transforms.flattening import flatten
from tfgraft.transforms.outputs import choose_outputs
from tfgraft.verification.predictions import compare_with_predict, with_predict
from tfgraft_api import Code, StatusError


def verify(
    original: Source,
    optimized: Source,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    keep: Sequence[str] = (),
    signatures: Sequence[str] = (),
    tags: Sequence[str] = (),
    set_shape: Mapping[str, Sequence[int | None]] | None = None,
    set_value: Mapping[str, Any] | None = None,
    cut: bool = False,
    rename: Mapping[str, str] | None = None,
    weights: Literal["float16", "int8"] | None = None,
    samples: PathLike | Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    exact: bool = False,
    fast_math: bool = False,
) -> verification.Verification:
    """Check that `optimized` gives the answers of `original`. A mismatch raises no error.

    The keywords follow the flags. For a specialized model, repeat those that made it.
    """
    options = Options(
        inputs=inputs,
        outputs=outputs,
        keep=keep,
        signatures=signatures,
        tags=tags,
        set_shape=set_shape or {},
        set_value=set_value or {},
        cut=cut,
        rename=rename or {},
        weights=weights,
        samples=samples,
        tolerance=tolerance,
        exact=exact,
        fast_math=fast_math,
    )
    if cut and not options.inputs:
        raise StatusError(Code.INVALID_ARGUMENT, "--cut needs --inputs, to say where to cut.")
    warm_up()
    first, second = read_model(original), read_model(optimized)
    predicted = [compare_with_predict(each, options) for each in (first, second)]
    first, options = choose_outputs(first, options, second.format)
    # A cut inside a function is compared with the original as that is inlined around it.
    flat = flatten(first, options, second.format)
    is_inlined = flat.model is not first
    notes = check_flattening(first, flat.model, options, second.format) if is_inlined else []
    found = verification.verify(flat.model, second, flat.options)
    found = replace(found, summary=" ".join([found.summary, *notes]))
    return reduce(with_predict, predicted, found)
