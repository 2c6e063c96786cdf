"""No node that an output depended on is called unneeded, whatever the passes did to it."""

import pytest

import tfgraft
from tests.host.commands import graph_def, real_model_paths
from tests.host.model.builders import MODELS
from tfgraft.testing.random_graphs import random_graph, seeds_for


def node_name(reference):
    return reference.lstrip("^").partition(":")[0]


def called_by(node):
    values = node.attr.values()
    return [
        node.op,
        *(function.name for value in values for function in (value.func, *value.list.func)),
    ]


def depended_on(meta_graph):
    """Every (function, node) that an output waits for, from the protobuf alone."""
    graph_def = meta_graph.graph_def
    nodes = {(None, node.name): node for node in graph_def.node}
    ends = {}
    for function in graph_def.library.function:
        name = function.signature.name
        nodes |= {(name, node.name): node for node in function.node_def}
        references = [*function.ret.values(), *function.control_ret.values()]
        ends[name] = [(name, node_name(each)) for each in references]
    signatures = [each for key, each in meta_graph.signature_def.items() if key[:2] != "__"]
    outputs = {node_name(t.name) for each in signatures for t in each.outputs.values() if t.name}
    if not signatures:
        read = {node_name(each) for node in graph_def.node for each in node.input}
        outputs = {node.name for node in graph_def.node} - read
    found, pending = set(), [(None, name) for name in outputs]
    while pending:
        if (key := pending.pop()) not in found:
            found.add(key)
            if node := nodes.get(key):  # Otherwise it is an argument.
                pending += [(key[0], node_name(each)) for each in node.input]
                pending += [end for name in called_by(node) for end in ends.get(name, ())]
    return found


def check(model, **options):
    """Gives the explanations of the nodes that no output depended on."""
    result, others = tfgraft.optimize(model, verify=False, **options), []
    for explainer, meta_graph in zip(result.explainers, result.original.meta_graphs, strict=True):
        needed = depended_on(meta_graph)
        assert needed
        after = {node.place for graph in explainer.after.library.graphs for node in graph}
        for main in explainer.before, explainer.after:
            for node in (node for graph in main.library.graphs for node in graph):
                found = explainer.explain(node)
                is_stored = node.graph.function is None or node is not node.graph.function.effects
                assert found.steps or found.outcome == "kept" or not is_stored, (model, found)
                assert ("unneeded" in found.summary) == (not found.now), (model, found)
                if main is explainer.before and (found.function, found.node) in needed:
                    assert found.now, (model, found)
                    assert after.issuperset(each.place for each in explainer.survivors(node))
                elif main is explainer.before:
                    others.append(found)
    return others


def test_a_saved_model_whose_saver_alone_is_unneeded():
    others = check(MODELS / "tiny_cnn")
    saving = [found for found in others if found.op in ("SaveV2", "RestoreV2")]
    assert saving
    assert all("unneeded" in found.summary for found in saving)


@pytest.mark.slow
def test_random_graphs():
    for number in range(40):
        check(graph_def(random_graph(seeds_for(number)).text))


@pytest.mark.slow
def test_the_real_models(real_models):
    for path in real_model_paths(real_models).values():
        check(path)


@pytest.mark.slow
def test_minilm(pretrained):
    check(pretrained / "minilm")
