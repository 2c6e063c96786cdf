"""Runs the examples of docs/reference/passes/, and checks each stated accuracy and config field.

An example is shared lines, then `# before` and its lines, then `# after`. That is followed by
lines, or by counts such as `: 1 BlockLSTM, 0 MatMul in step`.
"""

import re
from pathlib import Path

import pytest

from tfgraft.plugins.pipeline import Pipeline
from tfgraft.plugins.registry import Registry
from tfgraft.testing import assert_rewrites, parse_graph, render_graph
from tfgraft.testing.choosing import FixedChooser
from tfgraft_api import EXACT, FAST_MATH, ROUNDING, Settings
from tfgraft_passes import PASSES

DOCS = Path(__file__).parents[2] / "docs/reference"
BY_NAME = {each.name: each for each in PASSES}
SECTIONS = {
    name: text
    for page in sorted(DOCS.glob("passes/*.md"))
    for name, text in re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", page.read_text(), re.M | re.S)
}
EXAMPLE = re.compile(
    r"^```graph\n(?P<shared>.*?)^# before\n(?P<before>.*?)"
    r'^# after(, if --tune chooses "(?P<choice>[^"]+)")?(: (?P<counts>[^\n]+))?\n'
    r"(?P<after>.*?)^```",
    re.M | re.S,
)
TOO_LARGE_TO_SHOW = {"duplicate-traces"}


def test_every_pass_has_a_section_with_its_config_field_and_is_in_the_index():
    fields = {name: re.search(r"Config field: `(\w+)`", text)[1] for name, text in SECTIONS.items()}
    assert fields == {each.name: each.config_field for each in PASSES}
    assert set(re.findall(r"`([\w-]+)`", (DOCS / "passes.md").read_text())) >= set(BY_NAME)


@pytest.mark.parametrize("name", sorted(set(BY_NAME) - TOO_LARGE_TO_SHOW))
def test_the_example_is_what_the_pass_does(name):
    example = EXAMPLE.search(SECTIONS[name])
    before, after = (example["shared"] + example[part] for part in ("before", "after"))
    stated = re.search(r"Accuracy: ([\w-]+)", SECTIONS[name])
    accuracy = {"rounding": ROUNDING, "fast-math": FAST_MATH}.get(stated and stated[1], EXACT)
    passes = [BY_NAME[each] for each in (name, "pruning")]
    if example["counts"]:
        wanted = {what: int(n) for n, what in re.findall(r"(\d+) ([^,]+)", example["counts"])}
        graph = rewritten(passes, before, accuracy, example["choice"])
        assert counts(parse_graph(before), wanted) != wanted
        assert counts(graph, wanted) == wanted, render_graph(graph)
    else:
        subject = [each.optimize_func for each in passes]
        # Without oneDNN, a CPU has no kernel for the gradient of a dilated convolution.
        options = {"choose": example["choice"], "gradients": name != "dilation"}
        assert_rewrites(subject, before, after, accuracy=accuracy, **options)


def rewritten(passes, text, accuracy, choice):
    graph, is_tuned = parse_graph(text), choice is not None
    asked = {"xla": passes[0].name == "xla", "drop_padding": passes[0].name == "drop-padding"}
    settings = Settings(accuracy=accuracy, tune=is_tuned, **asked)
    pipeline = Pipeline(graph, settings, FixedChooser(choice))
    for each in passes:
        pipeline.run_plugin(Registry().register(each.init_graph, each.name))
    return graph


def counts(graph, wanted):
    def count(op, function=None):
        bodies = [graph.library[function].body] if function else graph.library.graphs
        return sum(len(body.find(op)) for body in bodies)

    return {what: count(*what.split(" in ")) for what in wanted}
