"""What a result is compared with: the original, with the outputs and cuts that were asked for."""

from __future__ import annotations

from dataclasses import replace

from tfgraft.model.model import Format, Model, StoredModel
from tfgraft.model.opening import open_model
from tfgraft.model.options import Options
from tfgraft.transforms.flattening import flatten, flattened, needs_flattening, without_objects
from tfgraft.transforms.outputs import choose_outputs
from tfgraft.verification import Status, verify
from tfgraft_api import Code, StatusError


class Baseline:
    """Verification must feed a `--cut` tensor in the original too, so no function may hide it."""

    def __init__(self, original: StoredModel, options: Options, target: Format) -> None:
        self._target = target
        self.source, self._asked = choose_outputs(original, options, target)
        """The original, whose signatures list only the chosen outputs."""
        self.is_flattened = needs_flattening(self.source, self._asked)
        self.model, self.options = self.source, self._asked
        """The `inputs` of these options are tensors of this model's main graph."""
        if self.is_flattened:
            self.model, self.options = flattened(self.source, self._asked)

    def open(self, options: Options) -> Model:
        """The source, for the passes. Inputs that functions hide are left to `flattening`."""
        visible = replace(options, inputs=()) if self.is_flattened else options
        return open_model(self.source, visible, self._target)

    def flattening(self, model: Model) -> None:
        flatten(model, self.source.format, self._asked)

    def check(self) -> list[str]:
        """A flattened model must itself equal the original. Returns notes for the report."""
        if not self.is_flattened:
            return []
        asked, keeps_objects = self._asked, self._target is Format.SAVED_MODEL
        unfed = Options(
            outputs=asked.outputs, signatures=asked.signatures, tags=asked.tags, cut=True
        )
        reference = self.source if keeps_objects else without_objects(self.source)
        verification = verify(reference, self.model, unfed)
        if verification.status == Status.MISMATCH:
            message = f"inlining for --cut changes the model's results:\n  {verification.summary}"
            raise StatusError(Code.INTERNAL, f"{message}\n  Nothing was written.")
        if verification.status == Status.VERIFIED:
            return []
        return [f"The inlining that --cut needed was not verified: {verification.summary}"]
