"""TensorFlow's oneDNN setting, which a process reads once, on import."""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import TypeAlias

VARIABLE = "TF_ENABLE_ONEDNN_OPTS"
_ON_BY_DEFAULT = re.compile(r"\b(avx512_vnni|avx512_bf16|avx_vnni|amx_tile)\b")

Environment: TypeAlias = tuple[tuple[str, str], ...]
OFF: Environment = ((VARIABLE, "0"),)
ON: Environment = ((VARIABLE, "1"),)
ON_AND_CACHING: Environment = (*ON, ("TF_ONEDNN_ASSUME_FROZEN_WEIGHTS", "1"))
"""Without AVX-512, a convolution is hundreds of times slower unless its weights are constants.
This takes them for that, so a node whose weights change goes on using the first ones."""


def is_on() -> bool:
    return bool(import_module("tensorflow.python.util._pywrap_util_port").IsMklEnabled())


def is_likely_on() -> bool:
    """A guess that needs no TensorFlow. A wrong one costs the start of a worker."""
    if VARIABLE in os.environ:
        return os.environ[VARIABLE].lower() in ("1", "true")
    processors = Path("/proc/cpuinfo")
    return processors.exists() and bool(_ON_BY_DEFAULT.search(processors.read_text()))
