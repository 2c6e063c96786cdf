// Turns the indices in the page's data into references.

const SIDES = ["before", "after"];

function readDrawing() {
  const data = JSON.parse(document.getElementById("drawing").textContent);
  const { graphs, nodes, shared } = data;
  const lookUp = (table, indices = []) => indices.map((index) => table[index]);
  for (const [index, graph] of graphs.entries()) {
    Object.assign(graph, { kind: "graph", index, nodes: [], callers: [] });
    graph.hasRun = graph.seconds > 0 || graph.isUntraced;
  }
  for (const [index, node] of nodes.entries()) {
    Object.assign(node, {
      kind: "node",
      index,
      users: [],
      // As in the totals, a function's arguments and results are not counted.
      count: node.op === "_Arg" || node.op === "_Retval" ? 0 : 1,
      seconds: node.seconds ?? 0,
      kernels: node.kernels ?? [],
      graph: graphs[node.graph],
      inputs: (node.inputs ?? []).map(([source, port]) => ({ source: nodes[source], port })),
      after: lookUp(nodes, node.after),
      twins: lookUp(nodes, node.twins),
      calls: lookUp(graphs, node.calls),
      steps: lookUp(shared, node.steps),
      declined: lookUp(shared, node.declined),
      unmatched: lookUp(shared, node.unmatched),
      summary: shared[node.summary],
      outputs: shared[node.outputs],
      attrs: shared[node.attrs],
    });
    node.graph.nodes.push(node);
    for (const graph of node.calls) graph.callers.push(node);
  }
  for (const node of nodes) {
    const sources = new Set([...node.inputs.map(({ source }) => source), ...node.after]);
    for (const source of sources) source.users.push(node);
  }
  linkNewNodesBack(nodes);
  for (const graph of graphs) graph.count = sum(graph.nodes, (node) => node.count);
  pairGraphs(graphs);
  const passes = withTheirNodes(data.passes, nodes);
  for (const [name, ...saved] of data.saved) if (passes.has(name)) passes.get(name).saved = saved;
  const { signature } = data;
  return { graphs, nodes, passes, ops: opsOf(nodes), homes: homesOf(graphs), signature };
}

// The graph that each picture opens on.
function homesOf(graphs) {
  const [before, after] = SIDES.map((side) => graphs.filter((graph) => graph.side === side));
  const first = before.find(({ opensFirst }) => opensFirst);
  return { before: first, after: after.find(({ opensFirst }) => opensFirst) ?? first.twin ?? after[0] };
}

// Each op of the tables, with the nodes that have it in the model or that the runtime ran as it.
function opsOf(nodes) {
  const names = [...document.querySelectorAll("[data-op]")].map(({ dataset }) => dataset.op);
  const ops = new Map(names.map((name) => [name, { kind: "op", name, nodes: [] }]));
  for (const node of nodes) {
    for (const name of new Set(opNames(node))) ops.get(name)?.nodes.push(node);
  }
  return ops;
}

function opNames({ op, kernels }) {
  return [op, ...kernels.map(([name]) => name)];
}

// A pass and an op are in no one graph.
function graphOf(subject) {
  return subject?.kind === "graph" ? subject : subject?.graph;
}

// A new node's twins are those whose work it took over, the products and the slowest first.
function linkNewNodesBack(nodes) {
  for (const old of nodes.filter(({ graph }) => graph.side === "before")) {
    for (const successor of old.twins) if (successor.mark === "added") successor.twins.push(old);
  }
  for (const { twins, op } of nodes.filter(({ mark }) => mark === "added")) {
    const interest = (old) => (old.op === op ? 2 : old.isProduct ? 1 : 0);
    const ran = (old) => Number(old.graph.hasRun);
    twins.sort((a, b) => ran(b) - ran(a) || interest(b) - interest(a) || b.seconds - a.seconds);
  }
}

// A graph's twin is its namesake in the other model, or else where most of its nodes went.
function pairGraphs(graphs) {
  const namesakes = Map.groupBy(graphs, ({ name }) => name);
  for (const graph of graphs) {
    const twins = graph.nodes.flatMap((node) => node.twins.slice(0, 1));
    const homes = [...Map.groupBy(twins, (twin) => twin.graph)];
    const namesake = namesakes.get(graph.name).find((other) => other.side !== graph.side);
    graph.twin = namesake ?? homes.sort((a, b) => b[1].length - a[1].length)[0]?.[0];
  }
  // A new function goes with the graph whose nodes it took over, or with its caller's twin.
  for (const graph of graphs) if (graph.twin) graph.twin.twin ??= graph;
  for (const graph of graphs.filter(({ side }) => side === "after")) {
    const callers = new Set([graph]);
    for (const each of callers) {
      graph.twin ??= each.twin;
      if (!graph.twin) for (const node of each.callers) callers.add(node.graph);
    }
  }
}

function withTheirNodes(passes, nodes) {
  const named = new Map(passes.map((pass) => [pass.name, { ...pass, kind: "pass", nodes: [] }]));
  for (const node of nodes) {
    if (node.graph.side === "after" && node.mark !== "added") continue;
    for (const name of new Set(node.steps.map(([by]) => by))) named.get(name)?.nodes.push(node);
  }
  // Those that the pass itself changed come before those whose stand-ins it did.
  for (const { name, nodes: all } of named.values()) {
    const isDirect = ({ steps }) => steps.some(([by, , , otherNode]) => by === name && !otherNode);
    all.sort((a, b) => isDirect(b) - isDirect(a));
  }
  return named;
}

function rootOf(graph) {
  return (graph.root ??= scopeTree(graph));
}
