// What a reader must know of a graph: whether it ran, and whether a run-time test picks it.

function notesOn(graph, { homes, signature }, choose) {
  const to = (other, text) => html("button", { class: "pass", click: () => choose(other) }, text);
  const otherForm = graph.callers.flatMap(({ calls }) => calls).find((each) => each !== graph);
  const form = (text) => (otherForm ? to(otherForm, text) : text);
  const home = homes[graph.side];
  const timed = signature ? `the signature "${signature}"` : "the model";
  const inner = calleesOf(graph).find(({ seconds }) => seconds > graph.seconds / 2);
  const notes = [];
  if (graph.spedUpBy) {
    notes.push(`The fast form, made by ${graph.spedUpBy}. Each request is tested, and runs this if `);
    notes.push("it suits, or else ", form("the original form"), ". Both give the same answer. ");
  } else if (graph.setAsideBy) {
    notes.push("The original form: the whole computation, kept for requests that do not suit ");
    notes.push(form("the fast form"), ` that ${graph.setAsideBy} made. `);
  }
  if (!home.opSeconds) return notes;
  if (graph.isUntraced) {
    notes.push("This is inside a call that runs as one op, so its nodes have no times.");
  } else if (!graph.seconds) {
    notes.push(`Nothing here ran when ${timed} was timed. `, to(home, "Show what ran"), ".");
  } else if (notes.length) {
    notes.push(`It ran on the timed requests: ${timeIn(graph, graph.seconds)}. `);
  }
  if (inner && graph !== home) {
    const name = formOf(graph) ? inner.name : (formOf(inner) ?? inner.name);
    notes.push("Most of its time is spent in ", to(inner, name), ".");
  }
  return notes;
}

function formOf({ spedUpBy, setAsideBy }) {
  return spedUpBy ? "the fast form" : setAsideBy ? "the original form" : undefined;
}

function calleesOf(graph) {
  return [...new Set(graph.nodes.flatMap((node) => node.calls))];
}

function withoutTwin({ side }) {
  return side === "before" ? "Nothing of it is in the result." : "It is not in the original.";
}
