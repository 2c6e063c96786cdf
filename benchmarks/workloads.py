"""What is measured, and where its files are."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.isolation import isolated

KERAS = (
    *("mobilenet_v2", "mobilenet_v3_small", "resnet50", "efficientnet_b0"),
    *("encoder", "lstm", "wide_deep"),
)
RECURRENT = ("bidirectional", "masked_lstm", "gru")
PRETRAINED = (
    *("minilm.short", "minilm.long", "distilbert.long", "distilgpt2.short"),
    *("whisper_encoder.one", "hf_resnet50.one"),
)
"""A model, and the inputs that `export_pretrained.py` saves for it."""
SERVED = (
    *("distilbert.fixed", "distilbert.ragged", "distilbert.long"),
    *("minilm_pooled.fixed", "minilm_pooled.ragged", "minilm.fixed", "next_token.long"),
    *("padded_encoder.fixed", "padded_encoder.ragged", "padded_lstm.fixed", "padded_lstm.ragged"),
    *("tiled_ranker.one_user", "ranker.one_user"),
    *("feature_columns.one", "feature_columns.batch", "unet.one"),
)
OUTSIDE_THE_MEAN = ("distilbert.long", "minilm.fixed")
"""One has no padding, and the other changes its answers at the padded positions."""
OVER_OPENVINO = "over OpenVINO"
OTHER_ENCODERS = tuple(
    f"{model}.{request}"
    for model in ("roberta", "mpnet", "t5_encoder")
    for request in ("fixed", "ragged", "full")
)
NOTHING_TO_SKIP = (
    "minilm_pooled.long",
    "padded_encoder.full",
    "padded_lstm.full",
    "ranker.distinct",
)
_SEEDED = ("padded_encoder", "padded_lstm", "ranker", "tiled_ranker", "feature_columns", "unet")


@dataclass(frozen=True)
class Folder:
    models: Path
    results: Path
    exporter: Path
    """A Python that can run `export_pretrained.py`."""
    reuses_results: bool = False

    def model(self, workload: str) -> Path:
        """It is built at first use."""
        name = workload.partition(".")[0]
        if not (path := self.models / name).exists():
            if name in KERAS + RECURRENT + _SEEDED:
                isolated(_build, name, path)
            else:
                script = Path(__file__).with_name("export_pretrained.py")
                environment = os.environ | {"TF_USE_LEGACY_KERAS": "1"}
                command = [self.exporter, script, self.models, name]
                subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        return path

    def samples(self, workload: str) -> Path | None:
        return self.models / f"{workload}.npz" if workload in PRETRAINED else None

    def request(self, workload: str) -> Path:
        records = self.models / f"{workload}.tfrecord"
        return records if records.exists() else records.with_suffix(".npz")

    def result(self, workload: str, tool: str) -> Path:
        """A path at which there is nothing yet."""
        folder = self.results / workload / tool.strip("-").replace(" ", "")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder / "model"


def _build(name: str, path: Path) -> None:
    # Keras would add to every other process's memory.
    from benchmarks import models, served_models

    (served_models if name in _SEEDED else models).build(name, path)
