"""Choose the calls that a model, and the models made from it, are timed on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfgraft.execution.loaders import Loader
from tfgraft.execution.sandbox import LoadSpec, bytes_in
from tfgraft.execution.workload import Workload, typical
from tfgraft.model.model import StoredModel
from tfgraft.model.options import Options
from tfgraft.model.samples import Sample, SampleUse
from tfgraft.model.signature_defs import DEFAULT_SIGNATURE
from tfgraft.verification.binding import Binding, Missing, in_original
from tfgraft.verification.candidate import Candidate
from tfgraft.verification.entry_points import EntryPoint
from tfgraft.verification.reference import Reference, main_reference, references
from tfgraft.verification.repertoire import Effort
from tfgraft.verification.screening import use_of
from tfgraft.verification.search import Call
from tfgraft_api import Code, StatusError


def find_workloads(
    original: StoredModel,
    others: Sequence[StoredModel],
    options: Options,
    *,
    batch: int = 1,
    prefers_objects: bool = False,
) -> list[Workload]:
    """The original's workload, then the same calls of each other model.

    The inputs are the samples, or else seeded ones in the shapes that the options set. They are
    fed to a session, unless `prefers_objects` and `tf.saved_model.load` can call every model.
    """
    with references(original, options) as opened:
        reference = main_reference(opened)
        try:
            candidates = [Candidate(reference, model) for model in others]
            return workloads_for(reference, candidates, batch, prefers_objects)
        except Missing as missing:
            raise StatusError(Code.NOT_FOUND, f"B cannot be called as A is. {missing}") from None


def workloads_for(
    reference: Reference,
    candidates: Sequence[Candidate],
    batch: int = 1,
    prefers_objects: bool = False,
) -> list[Workload]:
    entry = _choose_entry(reference, candidates)
    has_objects = all(each.spec.meta_graph.object_graph_def.nodes for each in candidates)
    calls, loader, use = _find_calls(reference, entry, batch)
    call = calls[typical([each.feeds for each in calls])]
    if has_objects and prefers_objects and Loader.OBJECTS in entry.loaders:
        loader = Loader.OBJECTS
    others_loader = loader if has_objects else Loader.SESSION
    if Loader.SESSION is entry.loaders[-1]:  # Both are timed alike wherever the original allows.
        loader = others_loader
    bound = [(each.spec, each.bind(entry, others_loader), others_loader) for each in candidates]
    fed = [each for each in entry.inputs if each.key in call.feeds and not each.pinned]
    shapes = {each.key: list(call.feeds[each.key].shape) for each in fed}
    free = [each.key for each in fed if each.shape is None or None in each.shape]

    def workload(spec: LoadSpec, binding: Binding, loader: Loader) -> Workload:
        spec = replace(spec, sample_bytes=max(bytes_in(each.feeds) for each in calls))
        requests, factor = list(map(binding.request, calls)), reference.timeout_factor
        return Workload(spec, requests, loader, factor, entry.name or None, shapes, free, use)

    return [
        workload(*each) for each in [(reference.spec, in_original(entry, loader), loader), *bound]
    ]


def _choose_entry(reference: Reference, candidates: Sequence[Candidate]) -> EntryPoint:
    if not reference.entries and (failure := reference.failures.get(Loader.SESSION)):
        message = f"The model cannot be loaded: {failure.reason}."
        raise StatusError(Code.FAILED_PRECONDITION, message)
    entries = [e for e in reference.entries if e.outputs and e.body is None]
    for candidate in candidates:
        served = {entry for loader in Loader for entry in candidate.entries(loader)}
        entries = [entry for entry in entries if entry in served]
    if not entries:
        message = "The model has no output to time. Name some in --outputs."
        raise StatusError(Code.INVALID_ARGUMENT, message)
    prefers_signatures = not reference.options.outputs
    return min(
        entries,
        key=lambda entry: (
            entry.is_signature != prefers_signatures,
            -sum(each.entry == entry.name for each in entry.samples),
            not entry.samples,
            entry.name != DEFAULT_SIGNATURE,
            entry.writes_state,
        ),
    )


def _find_calls(
    reference: Reference, entry: EntryPoint, batch: int
) -> tuple[list[Call], Loader, SampleUse | None]:
    """One for each sample, or one guess. Also gives the loader that ran them."""
    is_free = [
        i.value is None and (i.shape is None or i.shape[:1] == (None,)) for i in entry.inputs
    ]
    if batch > 1 and not any(is_free):
        raise StatusError(
            Code.INVALID_ARGUMENT,
            f"--batch {batch}: the model or the samples fix the first dimension of every input.",
        )
    # A new search would load the original again.
    is_known = batch == 1 and _timeable(entry, reference.calls_so_far(entry))
    found = (
        reference.found(entry) if is_known else reference.search(entry, Effort(only_batch=batch))
    )
    use = use_of(reference.samples, [found.screening]) if entry.samples else None
    if not (calls := _timeable(entry, found.calls)):
        gaps = found.reasons or {"its outputs": "no one input suits them all"}
        output, reason = next(iter(gaps.items()))
        way_out = (
            "Add requests that reach it" if reference.samples else "Give inputs with --samples"
        )
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f'The model cannot compute "{entry.label(output)}": {reason.removesuffix(".")}.\n'
            f"  {way_out}, or choose other outputs with --outputs.",
        )
    return calls, found.loader, use


def _timeable(entry: EntryPoint, calls: Sequence[Call]) -> list[Call]:
    first_of: dict[Sample | None, Call] = {}
    for call in calls:
        if not call.is_extra:
            first_of.setdefault(call.sample, call)
    are_whole = all(len(call.outputs) == len(entry.outputs) for call in first_of.values())
    return list(first_of.values()) if are_whole else []
