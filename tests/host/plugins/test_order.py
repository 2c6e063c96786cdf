import pytest

import tfgraft
from tests.host.plugins.fakes import plugin_of
from tests.host.verification.models import graph
from tfgraft_api import EXACT, ROUNDING, RuleSet, Stage, StatusError, decline, op, rule


def placed(work, **fields):
    def acme(params):
        plugin_of(work)(params)
        for name, value in fields.items():
            setattr(params, name, value)

    return acme


def ops_after(*plugins, text="y = Neg(x)", **options):
    model = graph(f"x = Placeholder(float32[2]); {text}")
    result = tfgraft.optimize(model, plugins=plugins, verify=False, **options)
    return {node.op for node in result.graph_def.node} - {"Placeholder", "Const"}


@rule(op.Neg("x"), accuracy=ROUNDING)
def lower_neg(x):
    return op.Mul(x, op.Cast(-3, DstT=x.dtype))


LOWER = RuleSet(lower_neg)


@pytest.mark.parametrize(
    ("stage", "first_sees", "is_repeated"),
    [(Stage.FIRST, True, False), (Stage.FUSE, False, True), (Stage.LAST, False, False)],
)
def test_the_stage_says_what_a_plugin_sees(stage, first_sees, is_repeated):
    seen = []

    def look_and_lower(state, graph, item):
        seen.append(bool(graph.find("Identity")))
        LOWER(state, graph, item)

    ops = ops_after(placed(look_and_lower, stage=stage), text="y = Neg(Identity(x))")
    assert (seen[0], len(seen) > 1) == (first_sees, is_repeated)
    assert ("Cast" in ops) == (stage == Stage.LAST)


def test_a_plugin_can_ask_to_be_followed_by_built_in_passes():
    followed = placed(LOWER, followed_by=["constant-folding"])
    assert ops_after(followed) == {"Mul"}
    assert ops_after(followed, skip=["constant-folding"]) == {"Mul", "Cast"}


def test_a_plugin_can_turn_off_one_pass():
    text = "y = Mul(x, Cast(3, DstT=float32))"
    for device, left in ("CPU", {"Mul", "Cast"}), ("GPU", {"Mul"}):
        plugin = placed(RuleSet(), device_type=device, skip=["constant-folding"])
        assert ops_after(plugin, text=text) == left


@pytest.mark.parametrize(
    ("names", "message"), [("rows", "must be a list"), (["row"], 'Did you mean "rows"')]
)
def test_the_passes_to_turn_off_are_checked(names, message):
    with pytest.raises(StatusError, match=message):
        ops_after(placed(LOWER, skip=names))


def test_followers_stay_away_if_their_plugin_does():
    elsewhere = placed(LOWER, device_type="GPU", followed_by=["constant-folding"])
    assert ops_after(placed(LOWER), elsewhere) == {"Mul", "Cast"}


def test_a_built_in_pass_runs_where_it_is_named():
    assert ops_after(placed(LOWER), "constant-folding") == {"Mul"}
    assert ops_after("constant-folding", placed(LOWER)) == {"Mul", "Cast"}
    assert ops_after(placed(LOWER, stage=Stage.FIRST), "constant-folding", passes=[]) == {"Mul"}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"stage": "first"}, "must be one of Stage.FIRST"),
        ({"followed_by": "pruning"}, "must be a list"),
        ({"followed_by": ["prunning"]}, 'plugin "acme" .* Did you mean "pruning"'),
        ({"followed_by": ["pruning"], "stage": Stage.FUSE}, "must be empty at Stage.FUSE"),
    ],
)
def test_a_place_that_does_not_exist_is_refused(fields, complaint):
    with pytest.raises(StatusError, match=complaint):
        ops_after(placed(LOWER, **fields))


def test_the_note_on_an_idle_plugin_gives_its_commonest_decline():
    @rule(op.Neg("x"), accuracy=EXACT)
    def picky(x):
        return decline("it is first" if x.op == "Placeholder" else "it is deep")

    model = graph("x = Placeholder(float32[2]); y = Neg(Exp(Neg(Exp(Neg(x)))))")
    report = tfgraft.optimize(model, plugins=[placed(RuleSet(picky))], verify=False).report
    [note] = report.notes
    assert "changed nothing" in note
    assert note.endswith("because it is deep.")
