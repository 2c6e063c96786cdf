"""Try the built-in passes on random graphs: python -m tests.passes.fuzz --graphs 1000"""

import argparse
import gc
import os
import re
import shlex
import sys
import tempfile
import textwrap
import threading
import time
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

from tests.passes.fuzz.judging import Verdict, judge, observe, rewrite
from tests.passes.fuzz.routes import InMemory
from tests.passes.fuzz.settings import SETTINGS, case_of, setting_of, uses_onednn
from tfgraft.runtime.worker import Worker, WorkerLost
from tfgraft.testing import render_graph
from tfgraft.tools.conformance.shrinking import shrink
from tfgraft_passes import PASSES, shortcuts

COMMAND = "python -m tests.passes.fuzz"
_CALLS_IN_A_LIFE = 6000
"""TensorFlow keeps a little memory for each graph that it has seen."""
_STARTING = threading.Lock()
"""A worker inherits the environment, which all threads share."""
_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # On tensors this small, more threads only spin.
    "TF_NUM_INTRAOP_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def _shortcut_passes():
    """Those that a module of the package `shortcuts` holds."""
    prefix = f"{shortcuts.__name__}."
    modules = [module for name, module in sys.modules.copy().items() if name.startswith(prefix)]
    held = {id(value) for module in modules for value in vars(module).values()}
    return frozenset(each.name for each in PASSES if id(each.optimize_func) in held)


SHORTCUT_PASSES = _shortcut_passes()


class Workers:
    """TensorFlow decides on oneDNN when it is imported, so each choice has a process."""

    def __init__(self, timeout, setting=None):
        """With a `setting`, every seed gets that one."""
        self._timeout, self._setting = timeout, setting
        self._workers = {False: Worker(), True: Worker()}
        self._calls = Counter()

    def setting(self, seed):
        return self._setting or setting_of(seed)

    def examine(self, seed, case=None):
        """The verdict on the seed's own graph, or on another in the seed's setting."""
        setting = self.setting(seed)
        with tempfile.TemporaryDirectory() as folder:
            try:
                original = self._call(seed, _observe, case, Path(folder))
            except WorkerLost as lost:
                return Verdict("skipped", f"on the original, TensorFlow {lost.cause}")
            if isinstance(original, Verdict):
                return original
            try:
                written = self._call(seed, _rewrite, original, elsewhere=setting.crosses_runtimes)
                is_wrong = isinstance(written, Verdict)
                return written if is_wrong else self._call(seed, _judge, original, written)
            except WorkerLost as lost:
                if setting.grappler and not self._survives_grappler(seed, original):
                    return Verdict("skipped", f"on the original too, TensorFlow {lost.cause}")
                detail = f"the process {lost.cause}: {lost.log[-300:]}"
                return Verdict("hang" if lost.timed_out else "crash", detail, original.features)

    def case(self, seed):
        return self._call(seed, case_of)

    def close(self):
        for worker in self._workers.values():
            worker.close()

    def _survives_grappler(self, seed, original):
        try:
            self._call(seed, _run_with_grappler, original)
        except WorkerLost:
            return False
        return True

    def _call(self, seed, function, *arguments, elsewhere=False):
        onednn = uses_onednn(seed) != elsewhere
        worker = self._workers[onednn]
        self._calls[onednn] += 1
        if self._calls[onednn] % _CALLS_IN_A_LIFE == 0:
            worker.close()
        if not worker.is_running:
            choice = {"TF_ENABLE_ONEDNN_OPTS": str(int(onednn))}
            with _STARTING, patch.dict(os.environ, _ENVIRONMENT | choice):
                worker.start()
        try:
            return worker.call(
                function, seed, self.setting(seed), *arguments, timeout=self._timeout
            )
        except RuntimeError as error:  # It holds the traceback of a bug, ours or the fuzzer's.
            return Verdict("exception", str(error)[-600:])


def _observe(seed, setting, case, folder):
    gc.set_threshold(50_000)  # A graph is many objects, which would be scanned over and over.
    return observe(case or case_of(seed, setting), setting, folder)


def _run_with_grappler(seed, setting, original):
    setting.route.run(original.model, original.plan, original.trials, grappler=True)


def _rewrite(seed, setting, original):
    return rewrite(original, setting, isinstance(setting.route, InMemory) and seed % 5 == 0)


def _judge(seed, setting, original, written):
    return judge(original, written, setting)


class Tally:
    def __init__(self):
        self._sections = {title: defaultdict(Counter) for title in ("setting", "feature")}
        self._passes = Counter({builtin.name: 0 for builtin in PASSES if builtin.is_default})
        self._seconds = Counter()
        self.total = Counter()
        self._lock = threading.Lock()

    def add(self, seed, setting, verdict, seconds):
        column = "failed" if verdict.is_failure else verdict.kind
        with self._lock:
            self.total[column] += 1
            for name in (setting.name, _onednn(seed)):
                self._sections["setting"][name][column] += 1
                self._seconds[name] += seconds
            has_shortcut = not SHORTCUT_PASSES.isdisjoint(verdict.passes)
            self.total["shortcut"] += has_shortcut
            for name in verdict.features:
                self._sections["feature"][name].update({column: 1, "shortcut": has_shortcut})
            self._passes.update(verdict.passes & self._passes.keys())

    def lines(self):
        yield f"\n{'setting':20}{'clean':>8}{'failed':>8}{'skipped':>8}{'seconds':>9}"
        for name, row in sorted(self._sections["setting"].items()):
            counts = f"{row['clean']:8}{row['failed']:8}{row['skipped']:8}"
            yield f"{name:20}{counts}{self._seconds[name]:9.0f}"
        yield f"\n{'feature':40}{'clean':>8}{'failed':>8}{'shortcut':>10}"
        for name, row in sorted(self._sections["feature"].items()):
            yield f"{name:40}{row['clean']:8}{row['failed']:8}{row['shortcut']:10}"
        changed = ", ".join(f"{name} {count}" for name, count in self._passes.most_common())
        yield "\n" + textwrap.fill(
            f"Clean graphs that each pass changed: {changed}.", 100, break_on_hyphens=False
        )
        fired = ", ".join(f"{name} {self._passes[name]}" for name in sorted(SHORTCUT_PASSES))
        yield f"\nA shortcut fired in {self.total['shortcut']} of them: {fired}."
        yield "\n{clean} clean, {failed} failed, {skipped} skipped.".format_map(self.total)


def _onednn(seed):
    return f"oneDNN {'on' if uses_onednn(seed) else 'off'}"


def _describe(seed, setting, verdict):
    what = f"{verdict.kind}: {' '.join(verdict.detail.split())[:600]}"
    replay = f"{COMMAND} --setting {shlex.quote(setting.name)} --seeds {seed} --shrink"
    return f"seed {seed} ({setting.name}, {_onednn(seed)}) {what} | {replay}"


def _symptom(verdict):
    """Shrinking must not drift from one fault to another."""
    return verdict.kind, re.findall("has shape|fails with|gives a result", verdict.detail)


def _shrunk(workers, seed, verdict):
    small = shrink(
        workers.case(seed), lambda case: _symptom(workers.examine(seed, case)) == _symptom(verdict)
    )
    detail = workers.examine(seed, small).detail
    return textwrap.indent(f"{render_graph(small.open())}\n{small.interface}\n{detail}", "    ")


def _search(seeds, options, tally):
    """Take seeds from the queue, which other threads share, until it is empty."""
    only = next((each for each in SETTINGS if each.name == options.setting), None)
    with closing(Workers(options.timeout, only)) as workers:
        while True:
            try:
                seed = seeds.popleft()
            except IndexError:
                return
            started, setting = time.monotonic(), workers.setting(seed)
            verdict = workers.examine(seed)
            tally.add(seed, setting, verdict, time.monotonic() - started)
            if verdict.is_failure or (options.skipped and verdict.kind == "skipped"):
                print(_describe(seed, setting, verdict), flush=True)
            if verdict.is_failure and options.shrink:
                print(_shrunk(workers, seed, verdict), flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(COMMAND, description="Try the passes on random graphs.")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--graphs", type=int, default=1000, help="how many seeds to try")
    parser.add_argument("--seeds", type=int, nargs="+", help="try just these instead")
    names = [setting.name for setting in SETTINGS]
    parser.add_argument("--setting", choices=names, help="give every seed this setting")
    parser.add_argument("--jobs", type=int, default=1, help="how many cores to keep busy")
    parser.add_argument("--shrink", action="store_true", help="show each failing graph, made small")
    parser.add_argument("--skipped", action="store_true", help="say why each seed is skipped")
    parser.add_argument("--timeout", type=float, default=120, help="seconds until it is a hang")
    options, tally = parser.parse_args(arguments), Tally()
    seeds = deque(options.seeds or range(options.first_seed, options.first_seed + options.graphs))
    with ThreadPoolExecutor(options.jobs) as pool, suppress(KeyboardInterrupt):
        try:
            for job in [pool.submit(_search, seeds, options, tally) for _ in range(options.jobs)]:
                job.result()
        finally:
            seeds.clear()
    print(*tally.lines(), sep="\n")
    return int(tally.total["failed"] > 0 or not tally.total["clean"])
