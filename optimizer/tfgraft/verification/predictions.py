"""Compare the export of a Keras model with its `predict`, which is what the user has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfgraft.execution.loaders import Arrays
from tfgraft.model.exporting import keras_predictions
from tfgraft.model.model import Export, StoredModel
from tfgraft.model.options import Options
from tfgraft.model.signature_defs import DEFAULT_SIGNATURE
from tfgraft.runtime.shortages import MachineError
from tfgraft.verification.comparison import ROUNDING
from tfgraft.verification.findings import Findings
from tfgraft.verification.judging import Judge
from tfgraft.verification.reference import Reference, references
from tfgraft.verification.result import Status, Verification
from tfgraft.verification.search import Call
from tfgraft_api import Code, StatusError


def compare_with_predict(model: StoredModel, options: Options) -> Verification | None:
    """None unless it is the export of a Keras model. In a problem, `predict` "has" the value."""
    if not (model.export and model.export.keras):
        return None
    whole = Options(signatures=[DEFAULT_SIGNATURE])
    try:
        given = replace(whole, samples=options.samples, set_shape=options.set_shape)
        return _compare(model, model.export, given)
    except MachineError:
        raise
    except StatusError:  # They may speak of a cut. If they are wrong, the next comparison says so.
        return _compare(model, model.export, whole)


def check_export(model: StoredModel, options: Options) -> Verification | None:
    """The same before a run, which is pointless if the export is wrong."""
    predicted = compare_with_predict(model, options)
    if predicted and predicted.status == Status.MISMATCH:
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f"{_differs(predicted.summary)}\n  Nothing was written. Export what you want to serve "
            "as a SavedModel or a tf.function, and pass that.",
        )
    return predicted


def with_predict(found: Verification, predicted: Verification | None) -> Verification:
    """What was found of an export holds for its Keras model only as far as the two agree."""
    if predicted is None or found.status == Status.MISMATCH:
        return found
    if predicted.status == Status.MISMATCH:
        problems = tuple(map(_differs, predicted.problems))
        return replace(predicted, summary=problems[0], problems=problems)
    known = {each.name for each in found.unchecked}
    gaps = [each for each in predicted.unchecked if each.name not in known]
    if predicted.status == found.status == Status.NOT_VERIFIED and not gaps:
        found = replace(found, summary=f"{found.summary} Nor could Keras's predict be compared.")
    elif predicted.status == Status.NOT_VERIFIED:
        remark = f"The export was not compared with Keras's predict: {predicted.summary}"
        summary = f"{remark} With the export as the original: {found.summary}"
        found = replace(found, status=Status.NOT_VERIFIED, summary=summary)
    else:
        extent = f", but {len(gaps)} could not be checked" if gaps else ""
        found = replace(found, summary=f"{found.summary} The export agrees with predict{extent}.")
    return replace(found, unchecked=(*found.unchecked, *gaps))


def _differs(problem: str) -> str:
    return f"Keras's predict differs from the model's export: {problem}"


def _compare(model: StoredModel, export: Export, options: Options) -> Verification:
    findings = Findings(ROUNDING)
    with references(model, options) as [reference]:
        if any(entry.is_signature for entry in reference.entries):
            _judge(reference, export, findings)
        for loader, failure in () if reference.entries else reference.failures.items():
            findings.reasons["the export"] = f"{loader} cannot load it: {failure.reason}"
    return findings.verification()


def _judge(reference: Reference, export: Export, findings: Findings) -> None:
    entries = [entry for entry in reference.entries if entry.is_signature]
    found = reference.found(entries[0])
    found.calls += map(_padded, found.calls[:2][-1:])
    # Keras runs with Grappler, so the export may be right with it or without.
    loader = found.loader
    judge = Judge(reference, entries, loader, loader, False, findings, "", grappler=True)
    judge.note_gaps()
    calls, answers = reference.calls(entries), {}
    for position, (call, got) in enumerate(zip(calls, _predict(export, calls), strict=True)):
        if not isinstance(got, str):
            answers[position] = got
            continue
        for key in call.outputs:
            findings.reasons.setdefault(call.entry.label(key), f"predict fails: {got}")
        if reference.has_state:  # From here on, the two are in different states.
            break
    judge.judge(answers, ())


def _predict(export: Export, calls: Sequence[Call]) -> list[Arrays | str]:
    try:
        return keras_predictions(export, [call.feeds for call in calls]) if calls else []
    except MachineError:
        raise
    except StatusError as error:
        return [error.message] * len(calls)


def _padded(call: Call) -> Call:
    """Keras derives masks from zeros, which guessed values seldom are."""
    feeds = {key: array.copy() for key, array in call.feeds.items()}
    for array in feeds.values():
        if array.ndim > 1:
            array[:, (array.shape[1] + 1) // 2 :] = b"" if array.dtype == object else 0
    return replace(call, feeds=feeds)
