"""`tfgraft.verify`: compare any two models."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import ParamSpec, Protocol

from tfgraft import verification
from tfgraft.driver.baseline import Baseline
from tfgraft.model.options import Options, VerifyOptions, show_keywords
from tfgraft.model.reading import Source, read_model
from tfgraft.plugins.native.op_libraries import using_op_libraries
from tfgraft.runtime.worker import warm_up
from tfgraft.verification import Verification
from tfgraft.verification.metric import METRIC_TOLERANCE
from tfgraft.verification.predictions import compare_with_predict, with_predict
from tfgraft.verification.traffic import with_samples_read
from tfgraft_api import Lossy

P = ParamSpec("P")


class _Verify(Protocol[P]):
    def __call__(
        self, original: Source, optimized: Source, *args: P.args, **keywords: P.kwargs
    ) -> Verification: ...


def _taking(options: Callable[P, VerifyOptions]) -> _Verify[P]:
    """Gives `verify` the keywords of `VerifyOptions`, for type checkers too."""

    def verify(
        original: Source, optimized: Source, *args: P.args, **keywords: P.kwargs
    ) -> Verification:
        """Check that `optimized` gives the answers of `original`. A mismatch raises no error.

        The keywords follow the flags. For a specialized model, repeat those that made it.
        """
        chosen = Options(**vars(options(*args, **keywords)))
        chosen.check()
        with using_op_libraries(chosen.op_library):
            return _compare(original, optimized, chosen)

    show_keywords(verify, options)
    return verify


verify = _taking(VerifyOptions)


def _compare(original: Source, optimized: Source, options: Options) -> Verification:
    warm_up()
    first, second = read_model(original), read_model(optimized)
    options = with_samples_read(first, options)
    predicted = [compare_with_predict(each, options) for each in (first, second)]
    baseline = Baseline(first, options, second.format)
    notes = baseline.check()
    lossy = Lossy(METRIC_TOLERANCE) if options.metric else None  # The metric alone is to judge.
    found = verification.verify(baseline.model, second, baseline.options, lossy=lossy)
    found = replace(found, summary=" ".join([found.summary, *notes]))
    return reduce(with_predict, predicted, found)
