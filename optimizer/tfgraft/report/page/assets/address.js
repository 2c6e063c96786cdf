// What is on show as a part of the page's address, which Back, Forward, reloading and links keep.

function addressOf(subject, panes, isByTime) {
  const fields = new URLSearchParams();
  const graph = graphOf(subject);
  if (subject) fields.set(graph?.side ?? subject.kind, (graph ?? subject).name);
  if (subject?.kind === "node") fields.set("node", subject.name);
  if (subject?.kind === "scope") fields.set("scope", positionsOf(subject));
  for (const side of SIDES.filter((each) => panes[each].graph)) {
    const { index, root } = panes[side].graph;
    const open = visibleItems(root).filter(({ isOpen }) => isOpen);
    fields.set(`${side}-view`, [index, ...open.map(positionsOf).sort()].join("_"));
  }
  if (isByTime) fields.set("colour", "time");
  return `#${fields}`;
}

// As much of what the address names as this page has.
function readAddress(address, drawing) {
  const fields = new URLSearchParams(address.slice(1));
  const views = {};
  for (const side of SIDES) {
    const [index, ...open] = fields.get(`${side}-view`)?.split("_") ?? [];
    const graph = drawing.graphs[Number(index)];
    if (graph?.side === side) views[side] = { graph, open: open.map((at) => scopeAt(graph, at)) };
  }
  return { subject: subjectIn(fields, drawing), views, isByTime: fields.get("colour") === "time" };
}

function subjectIn(fields, { graphs, passes, ops }) {
  const graph = graphs.find(({ side, name }) => fields.get(side) === name);
  if (!graph) return passes.get(fields.get("pass")) ?? ops.get(fields.get("op"));
  const scope = fields.has("scope") && scopeAt(graph, fields.get("scope"));
  return scope || (graph.nodes.find(({ name }) => name === fields.get("node")) ?? graph);
}

function positionsOf(scope) {
  const [, ...path] = pathTo(scope);
  return path.map(({ position }) => position).join(".");
}

function scopeAt(graph, positions) {
  const inner = (outer, position) => outer?.items?.[Number(position)];
  const item = positions.split(".").reduce(inner, rootOf(graph));
  return item?.items && item;
}
