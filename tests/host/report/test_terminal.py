"""The summary that ends a run, and the help pages."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

import tfgraft
from tests.host.commands import graph_def, run
from tfgraft.report.terminal import render_report
from tfgraft.verification.result import Measure

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def report():
    return tfgraft.optimize(ROOT / "fixtures/models/tiny_cnn").report


def printed(report, verbose=False):
    with (console := Console(width=80)).capture() as captured:
        console.print(render_report(report, verbose))
    return captured.get()


def test_the_summary_fits_one_screen_and_leads_with_speed_size_and_the_verdict(report):
    lines = printed(replace(report, notes=[f"Note {n}." for n in range(40)])).splitlines()
    assert len(lines) <= 24
    titles = ["Latency", "Start-up", "Size", "Nodes", "Verified:", "Note", "--verbose", "Wrote"]
    first_words = dict.fromkeys(line.split()[0] for line in lines)
    assert [word for word in first_words if word in titles] == titles


@pytest.mark.parametrize("text", ["pass freezing", "ReadVariableOp", "largest error", "Note 39."])
def test_verbose_adds_the_tables_and_every_note(report, text):
    report = replace(report, notes=[f"Note {n}." for n in range(40)])
    assert text not in printed(report)
    assert text in printed(report, verbose=True)


def test_the_errors_of_a_lossy_run_are_always_shown(report):
    lossy = replace(report.verification, measure=Measure.RMS)
    assert "largest error" in printed(replace(report, verification=lossy))


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({"passes": ["scale-and-shift"]}, True),
        ({"passes": [], "plugins": ["scale-and-shift"]}, True),
        ({"skip": ["scale-and-shift"]}, False),
    ],
)
def test_a_folded_scale_is_reported_under_the_name_that_options_take(options, runs):
    model = graph_def("y = Mul(MatMul(Placeholder(float32[1, 2]), random(float32[2, 3])), 2.0)")
    report = tfgraft.optimize(model, verify=False, **options).report
    assert ("Mul" not in report.after.ops) == runs
    assert ("pass scale-and-shift" in printed(report, verbose=True)) == runs


@pytest.mark.parametrize(
    ("sizes", "query", "check"),
    [("None, None", "Rank", "Rank"), ("2, 3", "Rank", "Rank"), ("2, 3", "Size", "Shape")],
)
def test_a_guard_without_sizes_is_called_a_rank_check(sizes, query, check):
    model = graph_def(f"x = Placeholder(float32[{sizes}]); y = {query}(x)")
    text = printed(tfgraft.optimize(model, verify=False).report)
    assert re.findall(r"(\w+) check added.*: x\.", text) == [check]


@pytest.mark.parametrize(
    ("command", "usage"),
    [
        ("", "COMMAND"),
        ("optimize", "MODEL OUT"),
        ("inspect", "MODEL"),
        ("profile", "MODEL"),
        ("verify", "A B"),
        ("diff", "A B"),
        ("bench", "A B"),
        ("plugins", "COMMAND"),
        ("plugins check", "PLUGIN"),
        ("plugins new", "NAME"),
    ],
)
def test_help_shows_no_type_for_a_flag_and_no_braces(command, usage):
    text = re.sub(r"\x1b\[[\d;]*m", "", run(*command.split(), "--help").stdout)
    assert f"[OPTIONS] {usage}" in text
    assert not re.search("[{}]|<bool>|BOOLEAN", text)
