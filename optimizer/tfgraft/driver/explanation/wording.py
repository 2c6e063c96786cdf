"""The sentences of an explanation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfgraft.driver.explanation.records import Outcome, Step
from tfgraft.model.formatting import place
from tfgraft.model.history import History
from tfgraft_api import Event, Node, ops


def step(event: Event, is_final: bool = False) -> Step:
    """`is_final` says whether a replacement ended the node."""
    node = place(event.node, event.function)
    return Step(event.plugin or "preparing", event.rule or None, node, _text(event, is_final))


def _text(event: Event, is_final: bool) -> str:
    match event.action:
        case "rewritten" if event.op in ops.VARIABLES and event.detail not in ops.VARIABLES:
            return "froze the variable, which nothing writes"
        case "rewritten" if (event.op, event.detail) == ("Const", "ReadVariableOp"):
            return "moved the constant to the checkpoint"
        case "rewritten" if event.op == event.detail:
            return f"changed the inputs or attributes of the {event.op}"
        case "replaced" if not is_final:
            return f'gave its consumers "{event.detail}" instead'
        case "added" if event.root:
            return f'added it, in rewriting "{event.root}"'
        case "removed" if event.root not in ("", event.node):
            return f'removed it, as rewriting "{event.root}" left it unused'
    return _TEXTS.get(event.action, "{detail}").format(op=event.op, detail=event.detail)


_TEXTS = {
    "added": "added it",
    "copied": 'copied it to "{detail}"',
    "rewritten": "rewrote the {op} as {detail}",
    "replaced": 'replaced it by "{detail}"',
    "absorbed": 'fused it into "{detail}"',
    "renamed": 'renamed it to "{detail}"',
    "removed": "removed it",
    "dropped": "removed its function",
}


def move(taker: Node, made: Event) -> Step:
    is_choice = taker.op in ops.CONDITIONALS
    purpose = "choose between those when the model runs" if is_choice else "do this work"
    return Step(made.plugin, made.rule or None, taker.place, f"added the {taker.op} to {purpose}")


def summary(outcome: Outcome, node: Node, now: Sequence[Node], steps: Sequence[Step]) -> str:
    names = _named(node, now)
    is_moved = [each.place for each in now] != [node.place]
    match outcome:
        case "added":
            return "It is new."
        case "kept":
            return f"It is unchanged, and is now {names}." if is_moved else "It is unchanged."
        case "rewritten" if is_moved:
            return f"It was rewritten, and is now {names}."
        case "rewritten":
            return f"It was rewritten in place, as {now[0].op}."
        case "replaced" if node.tensor and now[0].tensor and node.tensor.key == now[0].tensor.key:
            return f"It was shared. Its consumers read an equal constant, {names}."
        case "replaced":
            return f"It was replaced. In its place: {names}."
    if not now:
        return "It was removed as unneeded: no output read it."
    if steps and steps[-1].by == "specializing":
        return f"It was cut away. What it led to is now {names}."
    return f"It was folded into {names}."


def fused(by: str, node: Node, now: Sequence[Node], declines: Sequence[Step]) -> str:
    """`declines` are those of the loops among `now`."""
    loops = [each for each in now if each.op in ops.LOOPS]
    choosers = [each for each in now if each.op in ops.CONDITIONALS]
    products = [each for each in now if each not in (*loops, *choosers)]
    if not (products and loops and choosers):
        return f"It was fused by {by} into {_named(node, now)}."
    reasons = [f" As for the loop, {each.text}." for each in declines if each.by == by]
    return (
        f"It was fused by {by} into {_named(node, products)}. A loop, {_named(node, loops)}, "
        f"does the same work, and at each call {_named(node, choosers)} runs one of the two."
    ) + "".join(reasons[-1:])


def folded_norm(norm: Node, products: Sequence[Node], now: Sequence[Node]) -> str:
    biases = [each for each in now if each not in products]
    shift = f", and its shift into {_named(norm, biases)}" if biases else ""
    return f"Its scale was folded into {_named(norm, products)}{shift}."


def versioned(node: Node, faster: Sequence[Node], now: Sequence[Node]) -> str:
    others = [each for each in now if each not in faster]
    return (
        f"It now has two forms, and a test picks one for each request. The fast one is "
        f"{_named(node, faster)}, and the other is {_named(node, others)}."
    )


def _named(node: Node, others: Sequence[Node]) -> str:
    here = node.graph.function_name
    return " and ".join(
        f'"{each.name if each.graph.function_name == here else each.place}" ({each.op})'
        for each in others
    )


def why_it_stays(
    node: Node, history: History, declines: Sequence[Step], looked_at: Iterator[Node]
) -> str:
    """A rule gives its reason at its pattern's last node, which may be among `looked_at`."""
    if role := _role(node, history):
        return f" It is preserved, as {role}."
    reason = "" if declines else " No rule's pattern fitted it."
    if consumer := next(looked_at, None):
        reason += f' Rules also looked at its consumer "{consumer.name}" ({consumer.op}).'
    return reason


def _role(node: Node, history: History) -> str | None:
    if node.graph.function is not None:
        roles = {"_Arg": "an argument", "_Retval": "a result"}
        return f"{roles.get(node.op, 'an effect')} of its function" if node.is_preserved else None
    interface = history.interface
    if node.name not in interface.names:
        return "it is marked not to be removed" if node.is_preserved else None
    if node.name in history.roles:
        return history.roles[node.name]
    if node.name in interface.fed_names:
        return "an input"
    is_fetched = node.name in interface.fetched_names
    return "an output" if is_fetched else "--keep or the model's own metadata names it"
