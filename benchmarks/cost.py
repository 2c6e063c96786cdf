"""The CPU time and memory of `tfgraft optimize`, its child processes included."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

_INTERVAL = 0.1


def of_command(model: Path, out: Path, flags: Sequence[object] = ()) -> tuple[float, int]:
    """CPU seconds, and the most bytes that all its processes held at once."""
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}  # The default depends on the CPU.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled once.
    command = [sys.executable, "-m", "tfgraft", "optimize", model, out, "--json", *flags]
    seconds: dict[int, float] = {}
    peak = 0
    with tempfile.TemporaryFile() as report:
        run = psutil.Popen(command, env=environment, stdout=report, stderr=subprocess.DEVNULL)
        while run.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [run, *run.children(recursive=True)]
                seconds |= {each.pid: sum(each.cpu_times()[:2]) for each in processes}
                peak = max(peak, sum(each.memory_info().rss for each in processes))
            time.sleep(_INTERVAL)
        if run.returncode:
            raise RuntimeError(f"tfgraft fails on {model}")
        report.seek(0)
        if (status := json.load(report)["verification"]["status"]) != "verified":
            raise RuntimeError(f"{model} is {status}")
    return sum(seconds.values()), peak
