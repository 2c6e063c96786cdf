"""Choose the one call that a model, and the models made from it, are timed on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfgraft.execution.loaders import Loader
from tfgraft.execution.sandbox import LoadSpec
from tfgraft.execution.workload import Workload
from tfgraft.model.model import StoredModel
from tfgraft.model.options import Options
from tfgraft.model.signature_defs import DEFAULT_SIGNATURE
from tfgraft.verification.binding import Binding, Missing, in_original
from tfgraft.verification.candidate import Candidate
from tfgraft.verification.entry_points import EntryPoint
from tfgraft.verification.reference import Reference, main_reference, references
from tfgraft.verification.repertoire import Effort
from tfgraft.verification.samples import read_samples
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
    """The original's workload, then the same call of each other model.

    The inputs are the samples, or else seeded ones in the shapes that the options set. They are
    fed to a session, unless `prefers_objects` and `tf.saved_model.load` can call every model.
    """
    with references(original, options, read_samples(options.samples)) as opened:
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
    call, loader = _find_call(reference, entry, batch)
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
        spec = replace(spec, sample_bytes=sum(array.nbytes for array in call.feeds.values()))
        request, signature = binding.request(call), entry.name or None
        return Workload(spec, request, loader, reference.timeout_factor, signature, shapes, free)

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
            not any(each.is_sampled for each in entry.inputs),
            entry.name != DEFAULT_SIGNATURE,
            entry.writes_state,
        ),
    )


def _find_call(reference: Reference, entry: EntryPoint, batch: int) -> tuple[Call, Loader]:
    """Also gives the loader that ran it."""
    is_free = [
        i.value is None and (i.shape is None or i.shape[:1] == (None,)) for i in entry.inputs
    ]
    if batch > 1 and not any(is_free):
        raise StatusError(
            Code.INVALID_ARGUMENT,
            f"--batch {batch}: the model or the samples fix the first dimension of every input.",
        )
    for call in reference.calls_so_far(entry)[:1] if batch == 1 else ():
        if len(call.outputs) == len(entry.outputs) and not call.is_extra:
            return call, reference.found(entry).loader  # A search would load the original again.
    found = reference.search(entry, Effort(only_batch=batch))
    if found.reasons or len(found.calls) != 1:
        gaps = found.reasons or {"its outputs": "no one input suits them all"}
        output, reason = next(iter(gaps.items()))
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f'The model cannot compute "{entry.label(output)}": {reason.removesuffix(".")}.\n'
            "  Give inputs with --samples, or choose other outputs with --outputs.",
        )
    return found.calls[0], found.loader
