"""How the difference between two traces is shared out among the passes."""

import pytest

from tests.host.report.models import KINDS
from tfgraft.report.page.drawing import Drawing
from tfgraft.report.page.times import Times


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "leader"),
    [("cnn", "scale-and-shift"), ("v1_loop", "lstm"), ("padded", "skip-padding")],
)
def test_the_savings_add_up_and_go_to_the_pass_that_did_the_work(tmp_path, kind, leader):
    result = KINDS[kind](tmp_path)
    times = Times.of(result, threads=1)
    before, after = times.profiles
    savings = Drawing(result.explainers, times).savings
    assert savings.keys() <= {"", *(each.name for each in result.report.passes)}
    assert sum(each.flops for each in savings.values()) == before.flops - after.flops
    seconds = sum(each.seconds for each in savings.values())
    assert seconds == pytest.approx(before.op_seconds - after.op_seconds)
    assert savings[leader].flops > 0.9 * (before.flops - after.flops) > 0
