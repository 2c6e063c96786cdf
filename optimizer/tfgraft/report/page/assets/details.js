// The panel that tells the story of the selection.

const LISTED_AT_A_TIME = 30;
const SLOWEST_AT_A_TIME = 8;

function detailsOf(subject, drawing, choose) {
  const links = (title, subjects, aside = briefly, pageSize = LISTED_AT_A_TIME) =>
    section(title, html("div", {}), subjects, (each) => link(each, aside(each), choose), pageSize);
  const write = { node: aboutNode, scope: aboutScope, graph: aboutGraph, pass: aboutPass, op: aboutOp };
  const parts = write[subject.kind](subject, { links, choose, drawing });
  return parts.flat(Infinity).filter(Boolean);
}

function aboutNode(node, { links, choose, drawing: { passes } }) {
  const { graph } = node;
  const opAndPlace = (other) => {
    const place = other.graph.name !== graph.name && (formOf(other.graph) ?? other.graph.name);
    return [other.op, other.seconds && duration(other.seconds), place].filter(Boolean).join(" · ");
  };
  const runtimeNames = opNames(node).filter((name) => name !== node.op);
  const isTest = node.calls.some(formOf);
  const steps = (title, kind, items) =>
    section(title, html("ol", { class: kind }), items, (step) => stepItem(step, passes, choose));
  const input = ({ source, port }) =>
    link(source, `${port ? `:${port} ` : ""}${source.outputs[port] ?? ""}`, choose);
  return [
    heading(graph.side, node.op, node.mark, node.name),
    html("p", { class: "aside" }, breakable(`in ${graph.name}`)),
    node.weight && html("p", { id: "weight" }, breakable(`The weight ${node.weight}`)),
    timeLine(graph, node.seconds),
    runtimeNames.length > 0 && html("p", {}, `The runtime ran it as ${runtimeNames.join(", ")}.`),
    isTest && html("p", {}, "For each request it picks the fast form if that suits, or else the original."),
    links("Calls", node.calls, formAndTime),
    html("p", { id: "summary" }, breakable(node.summary)),
    links(graph.side === "before" ? "In the result" : "In the original", node.twins, opAndPlace),
    steps("History", "", node.steps),
    steps("Declined by", "declines", node.declined),
    steps("Not matched by", "declines", node.unmatched),
    section("Outputs", html("div", {}), node.outputs, (spec) =>
      html("p", {}, html("code", {}, spec)),
    ),
    section("Inputs", html("div", {}), node.inputs, input),
    links("Runs after", node.after),
    links("Used by", node.users),
    section("Attributes", html("dl", {}), node.attrs, ([name, value]) => [
      html("dt", {}, name),
      html("dd", {}, html("code", {}, value)),
    ]),
  ];
}

function aboutScope(scope, { links }) {
  const { graph } = scope;
  const members = scope.items.map((item) => item.node ?? item);
  return [
    heading(graph.side, "Scope", "kept", scope.name),
    html("p", { class: "aside" }, breakable(`in ${graph.name}`)),
    timeLine(graph, scope.seconds),
    contentsLine(nodesIn(scope)),
    slowest(nodesIn(scope), links),
    links("Holds", members),
  ];
}

function aboutGraph(graph, { links }) {
  const isBefore = graph.side === "before";
  return [
    heading(graph.side, graph.isMain ? "Graph" : "Function", "kept", graph.name),
    timeLine(graph, graph.seconds),
    contentsLine(graph.nodes),
    !graph.twin && html("p", {}, withoutTwin(graph)),
    links(isBefore ? "In the result" : "In the original", graph.twin ? [graph.twin] : []),
    slowest(graph.nodes, links),
    links("Called by", graph.callers, (node) => `${node.op} · ${node.graph.name}`),
    links("Calls", calleesOf(graph), formAndTime),
  ];
}

function aboutPass(pass, { links, drawing }) {
  const effects = { removed: pass.removed, rewrote: pass.rewritten, added: pass.added };
  const done = Object.entries(effects).filter(([, count]) => count);
  const phrases = done.map(([verb, count]) => `${verb} ${counted(count, "node")}`);
  const [time, arithmetic] = pass.saved ?? [];
  const saved = Object.entries({ time, arithmetic }).filter(([, figure]) => figure);
  const forms = drawing.graphs.filter((each) => (each.spedUpBy || each.setAsideBy) === pass.name);
  return [
    heading("Pass", "", "kept", pass.name),
    html("p", {}, `It ${phrases.join(", ") || "changed no node"}, in ${duration(pass.seconds)}.`),
    section("Saved in a call", html("dl", {}), saved, ([name, figure]) => [
      html("dt", {}, name),
      html("dd", {}, figure),
    ]),
    links("A test picks one for each request", forms, formAndTime),
    section("Rules", html("dl", {}), Object.entries(pass.rules), ([name, count]) => [
      html("dt", {}, `${count} ×`),
      html("dd", {}, html("code", {}, name)),
    ]),
    links("In the history of", pass.nodes, whatAndWhere),
  ];
}

function aboutOp({ name, nodes }, { links }) {
  const seconds = ({ kernels }) => kernels.find(([op]) => op === name)?.[1] ?? 0;
  const aside = (node) => {
    const time = seconds(node) ? timeIn(node.graph, seconds(node)) : node.graph.name;
    return `${node.op} · ${time}`;
  };
  const list = (side) => {
    const own = nodes.filter(({ graph }) => graph.side === side);
    own.sort((a, b) => seconds(b) - seconds(a));
    return links(`${side}: ${counted(own.length, "node")}`, own, aside, SLOWEST_AT_A_TIME);
  };
  return [
    heading("Op", "", "kept", name),
    !nodes.length && html("p", {}, "The runtime added it, for no one node of the model."),
    SIDES.map(list),
  ];
}

function formAndTime(graph) {
  const time = graph.seconds ? timeIn(graph, graph.seconds) : !graph.hasRun && graph.opSeconds && "did not run";
  return [formOf(graph), briefly(graph), time].filter(Boolean).join(" · ");
}

function heading(side, title, mark, name) {
  const badge = mark !== "kept" && html("span", { class: "change" }, mark);
  return [
    html("h2", {}, side),
    title && html("p", { class: `op ${mark}` }, title, badge),
    html("code", { id: "name", class: title ? "" : "op" }, breakable(name)),
  ];
}

function briefly(subject) {
  return subject.op ?? counted(subject.count, "node");
}

function timeLine(graph, seconds) {
  return seconds > 0 && html("p", { id: "time" }, `${timeIn(graph, seconds)} of the time in ops`);
}

function contentsLine(all) {
  const nodes = all.filter(({ count }) => count);
  const marked = Map.groupBy(nodes, ({ mark }) => mark);
  const parts = MARKS.filter((mark) => marked.has(mark)).map(
    (mark) => `${marked.get(mark).length.toLocaleString("en")} ${mark.replace("kept", "unchanged")}`,
  );
  return html("p", {}, `${counted(nodes.length, "node")}${parts.length ? ":" : ""} ${parts.join(", ")}.`);
}

function slowest(nodes, links) {
  const timed = nodes.filter(({ seconds }) => seconds).sort((a, b) => b.seconds - a.seconds);
  const aside = ({ op, graph, seconds }) => `${op} · ${timeIn(graph, seconds)}`;
  return links("Slowest first", timed, aside, SLOWEST_AT_A_TIME);
}

function stepItem([by, rule, text, otherNode], passes, choose) {
  const pass = passes.get(by);
  const who = pass ? html("button", { class: "pass", click: () => choose(pass) }, by) : by;
  return html(
    "li",
    {},
    html("p", {}, html("b", {}, who), " ", rule && html("code", {}, rule)),
    otherNode && html("p", { class: "aside" }, breakable(`on ${otherNode}`)),
    html("p", {}, breakable(text)),
  );
}

function section(title, list, items, render, pageSize = LISTED_AT_A_TIME) {
  return items.length > 0 && [html("h3", {}, title), paged(list, items, render, pageSize)];
}
