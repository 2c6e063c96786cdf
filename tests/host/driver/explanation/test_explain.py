import json
import pickle

import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import MARKUP, graph_def, run, write_graph
from tests.host.model.builders import MODELS, v1, v1_graph
from tfgraft_api import EXACT, Rewriter, RuleSet, StatusError, decline, op, rule

X = "x = Placeholder(float32[2]); "


@rule(op.Neg(op.Neg("x")), accuracy=EXACT)
def cancel(x):
    return x


@rule(op.Abs(op.Neg("x")), accuracy=EXACT)
def drop_sign(x):
    return op.Abs(op.Snapshot(x))


@rule(op.Exp("x"), accuracy=EXACT)
def never(x):
    return decline("it is fine as it is")


def plugin(optimize_func):
    def acme(params):
        params.device_type = "CPU"
        params.optimizer.optimize_func = optimize_func

    return acme


def optimized(text, passes=(), optimize_func=None, **options):
    plugins = [plugin(optimize_func or RuleSet(cancel, drop_sign, never))]
    return tfgraft.optimize(
        graph_def(text), passes=passes, plugins=plugins, verify=False, **options
    )


def story(result, name):
    [found] = result.explain(name)
    return found


def places(explanation):
    return [(each.node, each.op) for each in explanation.now]


def test_a_rewritten_node_and_what_it_absorbed():
    result = optimized(X + "n = Neg(x); a = Abs(n); y = Tanh(a)")
    root, inner, new = (story(result, name) for name in ("a:0", "n", "a/Snapshot"))
    assert (root.outcome, inner.outcome, new.outcome) == ("rewritten", "removed", "added")
    assert places(root) == places(inner) == [("a", "Abs")]
    assert {step.rule for each in (root, inner, new) for step in each.steps} == {"drop_sign"}


def test_a_chain_of_replacements_is_followed():
    text = X + "n = Neg(Neg(x)); i = Identity(n); y = Tanh(i)"
    found = story(optimized(text, passes=["dependencies"]), "i")
    assert (found.outcome, places(found)) == ("replaced", [("x", "Placeholder")])
    assert [(step.node, step.rule, step.text) for step in found.steps] == [
        ("i", None, 'replaced it by "n"'),
        ("n", "cancel", 'replaced it by "x"'),
    ]
    assert found.steps[0].by == "dependencies"


def test_why_nodes_stay():
    result = optimized(X + "e = Exp(x); t = Tanh(e); k = Sin(t); y = Cos(k)", keep=["k"])
    assert [(step.rule, step.text) for step in story(result, "e").declined] == [
        ("never", "it is fine as it is")
    ]
    for name, reason in ("t", "No rule's pattern"), ("k", "--keep"), ("y", "as an output"):
        assert story(result, name).outcome == "kept"
        assert reason in story(result, name).summary


def test_a_node_points_to_the_consumer_at_which_a_rule_declined():
    assert 'its consumer "y" (Exp)' in story(optimized(X + "t = Tanh(x); y = Exp(t)"), "t").summary


def test_a_pruned_node_has_no_successor():
    result = optimized(X + "dead = Sin(x); y = Cos(x)", passes=["pruning"], outputs=["y"])
    found = story(result, "dead")
    assert (found.outcome, found.now, found.steps[0].by) == ("removed", [], "pruning")


def test_a_node_is_followed_out_of_an_inlined_function():
    text = f"""
        def f(a: float32):
            n = Neg(a); t = Abs(n)
            return t
        {X}call = PartitionedCall([x], f=f); y = Tanh(call)
    """
    result = optimized(text, passes=["inlining"])
    found = story(result, "t@f")
    assert found == story(result, "t")
    assert (found.outcome, places(found)) == ("rewritten", [("call/t", "Abs")])
    assert [step.rule or step.by for step in found.steps] == ["inlining", "drop_sign"]
    assert places(story(result, "call")) == places(story(result, "n")) == [("call/t", "Abs")]


def test_a_frozen_variable_is_followed_into_its_function():
    result = tfgraft.optimize(MODELS / "tiny_cnn", verify=False)
    kept, folded = story(result, "dense/kernel"), story(result, "conv2d/kernel")
    assert (kept.outcome, [each.op for each in kept.now]) == ("replaced", ["Const"])
    assert kept.now[0].function.startswith("__inference_classify")
    assert "froze" in kept.steps[0].text
    assert [each.op for each in folded.now] == ["Conv2D"]
    assert "scale-and-shift" in [step.by for step in folded.steps]


def test_specializing_is_credited():
    result = optimized(X + "y = Tanh(x)", rename={"y": "out"})
    found = story(result, "y")
    assert (found.steps[0].by, places(found)) == ("specializing", [("out", "Tanh")])


def test_a_plugin_that_returns_a_graph_def():
    def swap(state, graph, item):
        return graph_def(X + "y = Cos(x)")

    result = optimized(X + "i = Identity(x); y = Sin(i)", optimize_func=swap)
    assert story(result, "i").outcome == "removed"
    assert places(story(result, "y")) == [("y", "Cos")]


def test_a_misspelt_name_is_refused_before_any_work(tmp_path):
    def fail(state, graph, item):
        raise AssertionError

    with pytest.raises(StatusError, match='no node "logit"\\. Did you mean "logits"'):
        optimized(X + "logits = Sin(x)", optimize_func=fail, explain="logit")
    result = run("optimize", MODELS / "tiny_cnn.pb", tmp_path / "out.pb", "--explain", "score")
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])


def test_the_command_explains_as_text_and_as_data(tmp_path):
    model = write_graph(tmp_path / "m.pb", X + "i = Identity(x); y = Sin(i)", i=MARKUP)
    arguments = ["optimize", model, tmp_path / "out.pb", "--no-verify", "--explain", MARKUP]
    printed = run(*arguments).stdout
    assert "[bold red]</script>" in printed
    assert "\x1b" not in printed
    assert 'dependencies: replaced it by "x"' in printed
    [found] = json.loads(run(*arguments, "--force", "--json").stdout)["explanations"]
    assert found["now"] == [{"node": "x", "function": None, "op": "Placeholder"}]


def test_each_meta_graph_has_its_own_story(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "m"))
    for tag, middle in ("plain", tf.identity), ("curved", tf.sin):
        with v1_graph() as session:
            x = v1.placeholder(tf.float32, [2], name="x")
            y = tf.cos(middle(x, name="middle"))
            signatures = {"run": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
            if tag == "plain":
                builder.add_meta_graph_and_variables(session, [tag], signatures)
            else:
                builder.add_meta_graph([tag], signatures)
    builder.save()
    result = tfgraft.optimize(tmp_path / "m", verify=False, html=tmp_path / "report.html")
    outcomes = {each.tags: each.outcome for each in result.explain("middle")}
    assert outcomes == {("plain",): "replaced", ("curved",): "kept"}


def test_a_plugins_pattern_says_how_far_it_matched():
    result = optimized(X + "a = Tanh(x); y = Neg(a)")
    [step] = story(result, "y").unmatched
    assert (step.by, step.rule) == ("acme", "cancel")
    assert step.text == 'its pattern matched the Neg "y", but "a" comes from Tanh, not from Neg'
    assert any(step.text in note for note in result.report.notes)


def test_built_in_patterns_say_so_for_the_nodes_asked_for_and_hide_no_reason():
    text = """
        x = Placeholder(float32[1, 4, 4, 2])
        c = Conv2D(x, random(float32[1, 1, 2, 2]), strides=[1, 1, 1, 1], padding="SAME")
        missed = Mul(Relu(x), [2.0, 3.0])
        declined = Mul(c, [2.0, 3.0])
        unasked = Mul(Tanh(x), [2.0, 3.0])
        fetch(c, missed, declined, unasked)
    """
    result = tfgraft.optimize(graph_def(text), explain=["missed", "declined"], verify=False)
    misses = {step.by: step.text for step in story(result, "missed").unmatched}
    assert len(misses) == len(story(result, "missed").unmatched) <= 4
    assert "comes from Relu" in misses["scale-and-shift"]
    decliners = {step.by for step in story(result, "declined").declined}
    assert decliners
    assert decliners.isdisjoint(step.by for step in story(result, "declined").unmatched)
    assert story(result, "unasked").unmatched == []


def test_a_long_history_is_told_in_full_and_can_be_pickled():
    def bypass_in_turn(state, graph, item):
        for node in reversed(graph.find("Snapshot")):
            assert Rewriter(item, EXACT).replace(node, node.inputs[0])

    text = X + "s0 = Snapshot(x); " + "".join(f"s{n + 1} = Snapshot(s{n}); " for n in range(1500))
    result = optimized(text + "y = Tanh(s1500)", optimize_func=bypass_in_turn)
    found = story(pickle.loads(pickle.dumps(result)), "s1500")
    assert (len(found.steps), places(found)) == (1501, [("x", "Placeholder")])


def test_what_a_cut_leaves_behind_is_not_called_unneeded():
    result = optimized(X + "a = Sin(x); b = Cos(a); y = Tanh(b)", inputs=["b"], cut=True)
    assert story(result, "a").summary == 'It was cut away. What it led to is now "b" (Placeholder).'
