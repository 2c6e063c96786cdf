"""What the machine lacks is named as such, and costs no pass its place."""

import errno
import os
import signal
import tempfile
from pathlib import Path

import pytest

import tfgraft
from tests.host.commands import run, write_graph
from tests.host.model.builders import MODELS
from tests.host.plugins.fakes import plugin_of
from tests.host.verification.models import graph
from tfgraft.execution import loaders, stopwatch
from tfgraft.runtime.shortages import can_allocate
from tfgraft.runtime.worker import Worker, WorkerLost
from tfgraft_api import EXACT, Code, RuleSet, StatusError, op, rule
from tfgraft_passes import PASSES, BuiltinPass

MODEL = "x = Placeholder(float32[None, 8]); y = Tanh(Identity(x))"
FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def raising(error):
    def fail(*args, **keywords):
        raise error

    return fail


def tanh_rule(replacement):
    return RuleSet(rule(op.Tanh("x"), accuracy=EXACT)(replacement))


def plant(monkeypatch, work):
    planted = BuiltinPass("planted", work, "arithmetic_optimization")
    monkeypatch.setattr("tfgraft.plugins.schedule.PASSES", (*PASSES, planted))


def lost(name):
    return WorkerLost(f"was killed by {name}", "", timed_out=False, had_started=True)


@pytest.fixture
def disturb(monkeypatch):
    """Calls `before(worker, function, arguments)` before each call of a worker."""
    call = Worker.call

    def install(before):
        def disturbed(self, function, *args, timeout):
            before(self, function, args)
            return call(self, function, *args, timeout=timeout)

        monkeypatch.setattr(Worker, "call", disturbed)

    return install


def runs_op(op_type, function, args):
    is_run = function is loaders.run
    return is_run and op_type.encode() in (args[0].folder / "saved_model.pb").read_bytes()


def test_a_loss_at_any_call_is_made_up_for(disturb):
    def before(worker, function, args):
        calls.append(function)
        if len(calls) == fatal:
            raise lost("SIGKILL")

    calls, fatal = [], None
    disturb(before)
    expected = tfgraft.verify(graph(MODEL), graph(MODEL))
    firsts = [n + 1 for n, each in enumerate(calls) if n == 0 or each is not calls[n - 1]]
    assert len(firsts) > 6
    for fatal in firsts:
        calls.clear()
        assert tfgraft.verify(graph(MODEL), graph(MODEL)) == expected, fatal


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV])
def test_a_worker_that_is_killed_once_is_replaced(disturb, monkeypatch, number):
    def before(worker, function, args):
        if not killed and runs_op("Snapshot", function, args):
            killed.append(worker.start().process.pid)
            os.kill(*killed, number)

    killed = []
    plant(
        monkeypatch,
        RuleSet(rule(op.Neg("x"), accuracy=EXACT)(lambda x: op.Mul(op.Snapshot(x), -1.0))),
    )
    disturb(before)
    model = graph("x = Placeholder(float32[2]); y = Neg(x)")
    report = tfgraft.optimize(model, passes=["planted"]).report
    assert (len(killed), report.left_out, report.verification.status) == (1, [], "verified")


class TestAResultThatNeverRuns:
    @pytest.fixture
    def optimize(self, disturb, monkeypatch):
        def with_error(error):
            def before(worker, function, args):
                if runs_op("Sinh", function, args):
                    raise error

            disturb(before)
            return tfgraft.optimize(graph(MODEL), passes=["planted"]).report

        plant(monkeypatch, tanh_rule(lambda x: op.RealDiv(op.Sinh(x), op.Cosh(x))))
        return with_error

    TOO_LARGE = StatusError(Code.RESOURCE_EXHAUSTED, "OOM when allocating a tensor")

    @pytest.mark.parametrize("error", [lost("SIGSEGV"), TOO_LARGE])
    def test_a_crash_or_a_runaway_is_the_fault_of_the_pass(self, optimize, error):
        with pytest.warns(tfgraft.LeftOutWarning, match="planted.*(SIGSEGV|too much memory)"):
            assert optimize(error).verification.status == "verified"

    def test_being_killed_is_not(self, optimize):
        with pytest.raises(StatusError, match=r"^the process that runs the model .* by SIGKILL"):
            optimize(lost("SIGKILL"))

    def test_nor_is_a_machine_without_memory(self, optimize, monkeypatch):
        assert can_allocate(2**20)
        assert not can_allocate(2**60)
        monkeypatch.setattr("tfgraft.verification.candidate.can_allocate", lambda size: False)
        with pytest.raises(StatusError, match=r"^there is not enough memory"):
            optimize(self.TOO_LARGE)


@pytest.mark.parametrize("error", [lost("SIGKILL"), MemoryError()])
def test_a_shortage_while_timing_costs_only_the_timing(disturb, error):
    def before(worker, function, args):
        if function is stopwatch.turn:
            raise error

    disturb(before)
    report = tfgraft.optimize(graph(MODEL)).report
    assert report.verification.status == "verified"
    assert report.why_not_timed.endswith(("killed by SIGKILL", "not enough memory"))


@pytest.mark.parametrize(("error", "words"), [(MemoryError(), "enough memory"), (FULL, "is full")])
@pytest.mark.parametrize("place", ["pass", "plugin", "init_graph"])
def test_a_shortage_is_no_fault_of_the_code_that_meets_it(monkeypatch, place, error, words):
    work = tanh_rule(lambda x: raising(error)())
    plugins = {"pass": [], "plugin": [plugin_of(work)], "init_graph": [raising(error)]}[place]
    if place == "pass":
        plant(monkeypatch, work)
    with pytest.raises(StatusError, match=words) as raised:
        tfgraft.optimize(graph(MODEL), plugins=plugins, verify=False)
    assert raised.value.code == Code.RESOURCE_EXHAUSTED
    assert "plugin" not in f"{raised.value} {getattr(raised.value, '__notes__', '')}"


def test_freezing_is_not_left_out_for_lack_of_memory(monkeypatch):
    monkeypatch.setattr("tfgraft.transforms.freezing.variables.Frozen", raising(MemoryError()))
    with pytest.raises(StatusError, match=r"^there is not enough memory"):
        tfgraft.optimize(MODELS / "tiny_cnn", verify=False)


@pytest.mark.parametrize("method", ["write_bytes", "mkdir"])
@pytest.mark.parametrize("full", ["temporary", "results"])
def test_the_disk_that_is_full_is_the_one_named(monkeypatch, tmp_path, temporary, full, method):
    def unless_full(path, *args, **keywords):
        if path.is_relative_to(tmp_path / full):
            raise FULL
        return usual(path, *args, **keywords)

    model, usual = write_graph(tmp_path / "in.pb", MODEL), getattr(Path, method)
    (out := tmp_path / "results/out.pb").parent.mkdir()
    monkeypatch.setattr(Path, method, unless_full)
    said = run("optimize", model, out).stderr
    place = f"The temporary folder {tempfile.gettempdir()}" if full == "temporary" else out
    assert f"error: {place} cannot be written: No space left" in said
    assert list(out.parent.iterdir()) == []
