"""Of the matches that want a node, the longest is tried first."""

from itertools import permutations

import pytest

from tfgraft.testing import assert_rewrites
from tfgraft_api import EXACT, RuleSet, any_of, decline, op, rule

X = "x = Placeholder(float32[2])\n"


def chain(*op_types):
    pattern = "x"
    for op_type in op_types:
        pattern = op[op_type](pattern)
    return pattern


def fusion(*op_types, declines=False):
    fused = op["Acme" + "".join(op_types)]
    rewrite = (lambda x: decline("no")) if declines else lambda x: fused(x, T=x.dtype)
    return rule(chain(*op_types), accuracy=EXACT)(rewrite)


def typed(text):
    """Nothing says what an undeclared op gives."""
    return text.replace(")", ", T=float32)")


def assert_in_any_order(rules, before, after):
    for each in permutations(rules):
        assert_rewrites(RuleSet(*each), X + before, X + typed(after), run=False)


@pytest.mark.parametrize(
    ("chains", "after"),
    [
        (["Exp Sin Cos", "Exp Sin", "Exp"], "Tan(AcmeExpSinCos(x))"),
        (["Sin Cos Tan", "Cos Tan", "Tan"], "AcmeSinCosTan(Exp(x))"),
        (["Exp Sin", "Sin Cos Tan"], "AcmeSinCosTan(Exp(x))"),
        (["Exp Sin Cos", "Cos Tan"], "Tan(AcmeExpSinCos(x))"),
        (["Exp", "Exp Sin", "Sin Cos Tan"], "AcmeSinCosTan(AcmeExp(x))"),
    ],
)
def test_the_order_of_the_rules_does_not_matter(chains, after):
    rules = [fusion(*each.split()) for each in chains]
    assert_in_any_order(rules, "y = Tan(Cos(Sin(Exp(x))))", f"y = {after}")


def test_a_shorter_match_has_its_turn_if_the_longer_declines():
    rules = fusion("Exp", "Sin", declines=True), fusion("Exp")
    assert_in_any_order(rules, "y = Sin(Exp(x))", "y = Sin(AcmeExp(x))")


def test_an_inner_node_that_stays_is_still_rewritten():
    after = "y = AcmeExpSin(x); z = Cos(AcmeExp(x))"
    rules = fusion("Exp", "Sin"), fusion("Exp")
    assert_in_any_order(rules, "e = Exp(x); y = Sin(e); z = Cos(e)", after)


def test_of_equally_long_matches_the_earlier_rule_wins():
    other = rule(chain("Exp"), accuracy=EXACT)(lambda x: op.AcmeOther(x, T=x.dtype))
    after = X + typed("y = AcmeOther(x)")
    assert_rewrites(RuleSet(other, fusion("Exp")), X + "y = Exp(x)", after, run=False)


@pytest.mark.parametrize(
    "pattern",
    [op.Sin(any_of("x", op.Exp("x"))), any_of(chain("Exp"), chain("Sin"), chain("Exp", "Sin"))],
)
def test_the_longest_alternative_wins(pattern):
    fuse = rule(pattern, accuracy=EXACT)(lambda x: op.AcmeFused(x, T=x.dtype))
    assert_rewrites(fuse, X + "y = Sin(Exp(x))", X + typed("y = AcmeFused(x)"), run=False)
