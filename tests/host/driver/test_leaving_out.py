"""A fault in one of our own passes costs the user that pass, and fails our tests."""

import subprocess
import sys
from dataclasses import replace

import pytest

import tfgraft
from tests.host.commands import run, write_graph
from tests.host.model.builders import MODELS
from tests.host.plugins.fakes import plugin_of
from tests.host.verification.models import graph
from tfgraft.plugins.protections import PROTECTIONS
from tfgraft.transforms.freezing import variables
from tfgraft_api import EXACT, Code, Decline, RuleSet, Stage, StatusError, declare_op, op, rule
from tfgraft_api.rules.references import reference_of
from tfgraft_passes import PASSES, BuiltinPass

MODEL = "x = Placeholder(float32[None, 8]); y = Tanh(Identity(x))"


def crashes(state, graph, item):
    raise KeyError("gate")


def drops_the_output(state, graph, item):
    graph_def = graph.to_graph_def()
    del graph_def.node[-1]
    return graph_def


def plant(monkeypatch, work):
    planted = BuiltinPass("planted", work, "arithmetic_optimization")
    monkeypatch.setattr("tfgraft.plugins.schedule.PASSES", (planted, *PASSES))


@pytest.mark.parametrize("options", [{}, {"verify": False}, {"tune": True, "tune_budget": 1}])
@pytest.mark.parametrize(("work", "why"), [(crashes, "KeyError"), (drops_the_output, '"y"')])
def test_a_failing_pass_is_left_out_and_the_others_run(monkeypatch, work, why, options):
    plant(monkeypatch, work)
    with pytest.warns(tfgraft.LeftOutWarning, match=f"it failed: planted.*{why}"):
        report = tfgraft.optimize(graph(MODEL), **options).report
    assert report.left_out == ["planted"]
    assert report.after.ops == {"Placeholder": 1, "Tanh": 1}


@pytest.mark.filterwarnings("default:Left out")
def test_the_summary_says_so_once(monkeypatch, tmp_path):
    plant(monkeypatch, crashes)
    result = run("optimize", write_graph(tmp_path / "in.pb", MODEL), tmp_path / "out.pb")
    assert result.exit_code == 0
    assert "Left out, because it failed: planted. It failed: KeyError: 'gate'" in result.stdout
    assert "Left out" not in result.stderr


def test_it_fails_any_test_that_does_not_expect_it(monkeypatch):
    plant(monkeypatch, crashes)
    with pytest.raises(tfgraft.LeftOutWarning) as raised:
        tfgraft.optimize(graph(MODEL), verify=False)
    script = "import sys, warnings; warnings.warn(sys.argv[1])"
    command = [sys.executable, "-c", script, str(raised.value)]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 1


def test_freezing_that_crashes_is_left_out_where_the_result_can_have_variables(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(variables, "Frozen", lambda *args, **keywords: 1 / 0)
    with pytest.warns(tfgraft.LeftOutWarning, match="freezing.*ZeroDivisionError"):
        report = tfgraft.optimize(MODELS / "tiny_cnn", verify=False).report
    assert (report.left_out, report.frozen_variables) == (["freezing"], [])
    result = run("optimize", MODELS / "tiny_cnn", tmp_path / "out.pb", "--no-verify")
    assert 'the pass "freezing" failed: ZeroDivisionError' in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("error", [KeyError("x"), Decline("no"), StatusError(Code.ABORTED, "no")])
def test_there_is_no_result_without_a_protection(monkeypatch, error):
    def fails(state, graph, item):
        raise error

    params = PROTECTIONS[0].params
    params = replace(params, optimizer=replace(params.optimizer, optimize_func=fails))
    broken = replace(PROTECTIONS[0], params=params)
    monkeypatch.setattr("tfgraft.plugins.manager.PROTECTIONS", (broken,))
    with pytest.raises(StatusError, match=rf"(?s){broken.name}.* failed.*Nothing was written"):
        tfgraft.optimize(graph(MODEL), verify=False)


def test_a_broken_reference_is_no_fault_of_the_pass_that_meets_it(monkeypatch):
    declare_op("BrokenTanh", inputs=["x: float"], outputs=["y: float"], reference=lambda x: 1 / 0)
    plant(monkeypatch, RuleSet(rule(op.Neg("x"), accuracy=EXACT)(lambda x: reference_of(x.node))))

    def early(params):
        def lower(state, graph, item):
            graph_def = graph.to_graph_def()
            graph_def.node[1].op = "BrokenTanh"
            graph_def.node[1].ClearField("attr")
            return graph_def

        plugin_of(lower)(params)
        params.stage = Stage.FIRST

    model = graph("x = Placeholder(float32[2]); y = Neg(Tanh(x))")
    with pytest.raises(StatusError, match=r"^the reference of BrokenTanh failed"):
        tfgraft.optimize(model, plugins=[early], verify=False)
