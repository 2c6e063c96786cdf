// Gives each visible item a size, and a place within its scope. Only open scopes are laid out.

const PADDING = 14;
const HEADER = 24;
const GAP = 18;
const WIDEST_TEXT = 190;
const FEW_EDGES = 40;
const MOST_EDGES = 180;
const HUB_DEGREE = 8;

const ruler = document.createElement("canvas").getContext("2d");
const FAMILY = getComputedStyle(document.body).fontFamily;
const TITLE_FONT = `600 12px ${FAMILY}`;
const CAPTION_FONT = `10.5px ${FAMILY}`;

// Text that is too wide loses its start, since names differ most at the end.
function fitted(text, font, widest = WIDEST_TEXT) {
  ruler.font = font;
  const { width } = ruler.measureText(text);
  if (width <= widest) return { text, width };
  const kept = Math.floor((text.length * widest) / width) - 2;
  return fitted(`…${text.slice(text.length - Math.max(kept, 0))}`, font, widest);
}

function layOut(item) {
  if (item.width) return;
  if (item.node) sizeLeaf(item);
  else if (item.isOpen) arrange(item);
  else sizeClosedScope(item);
}

function setOpen(scope, isOpen) {
  if (scope.isOpen === isOpen) return;
  scope.isOpen = isOpen;
  for (const each of pathTo(scope)) each.width = 0;
}

function sizeLeaf(leaf) {
  const { op, outputs, seconds, graph, weight } = leaf.node;
  const shape = outputs.length > 1 ? counted(outputs.length, "output") : (outputs[0] ?? "");
  leaf.isPill = op === "Const" && !weight;
  leaf.title = fitted(op, TITLE_FONT);
  const label = weight ?? leaf.label;
  const captions = leaf.isPill || label === op || !label ? [shape] : [label, shape];
  if (takesTime(graph, seconds) && !leaf.isPill) captions.push(timeIn(graph, seconds));
  leaf.captions = captions.filter(Boolean).map((text) => fitted(text, CAPTION_FONT));
  const widths = leaf.captions.map(({ width }) => width);
  leaf.width = 20 + (leaf.isPill ? widths[0] + 12 : Math.max(leaf.title.width + 14, ...widths));
  leaf.height = leaf.isPill ? 20 : 26 + 13 * leaf.captions.length;
}

function sizeClosedScope(scope) {
  scope.title = fitted(scope.label, TITLE_FONT);
  const hasTime = takesTime(scope.graph, scope.seconds);
  scope.width = Math.max(scope.title.width + 36, hasTime ? 128 : 104);
  scope.height = hasTime ? 64 : 50;
}

function arrange(scope) {
  scope.items.forEach(layOut);
  scope.drawnEdges = legible([...scope.edges.values()]);
  const drawn = new Set(scope.drawnEdges);
  scope.hiddenEdges = [...scope.edges.values()].filter((edge) => !drawn.has(edge));
  const hidden = scope.hiddenEdges.length;
  scope.note = hidden ? `${counted(hidden, "edge")} hidden` : "";
  scope.title = fitted(scope.label, TITLE_FONT, 1.5 * WIDEST_TEXT);
  const top = scope.parent || hidden ? HEADER + 6 : PADDING;
  const { width, height } = pack(components(scope).map(layOutComponent), PADDING, top);
  scope.width = Math.max(width, scope.title.width + (hidden ? 140 : 10)) + 2 * PADDING;
  scope.height = height + top + PADDING;
}

// A shared constant, a saver or an initializer touches everything, and would hide the rest.
function legible(all) {
  const isLocal = ({ from, to }) => all.length <= FEW_EDGES && from.node && to.node;
  const edges = all.filter((edge) => !edge.isSharedConstant || isLocal(edge));
  if (edges.length <= MOST_EDGES) return edges;
  const [leaving, entering] = ["from", "to"].map((end) => Map.groupBy(edges, (edge) => edge[end]));
  const crowding = ({ from, to }) => Math.max(leaving.get(from).length, entering.get(to).length);
  return edges.filter((edge) => crowding(edge) <= HUB_DEGREE);
}

function components({ items, drawnEdges }) {
  const graph = new dagre.graphlib.Graph();
  for (const item of items) graph.setNode(`${item.position}`);
  for (const { from, to } of drawnEdges) graph.setEdge(`${from.position}`, `${to.position}`);
  return dagre.graphlib.alg.components(graph).map((positions) => {
    const members = new Set(positions.sort((a, b) => a - b).map((position) => items[position]));
    return { items: [...members], edges: drawnEdges.filter(({ from }) => members.has(from)) };
  });
}

function layOutComponent({ items, edges }) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: 14, edgesep: 8, ranksep: 24 });
  for (const { position, width, height } of items) graph.setNode(`${position}`, { width, height });
  for (const { from, to, isControl } of edges) {
    graph.setEdge(`${from.position}`, `${to.position}`, { weight: isControl ? 1 : 3 });
  }
  dagre.layout(graph);
  for (const item of items) {
    const { x, y } = graph.node(`${item.position}`);
    Object.assign(item, { x: x - item.width / 2, y: y - item.height / 2 });
  }
  for (const edge of edges) {
    edge.points = graph.edge(`${edge.from.position}`, `${edge.to.position}`).points;
  }
  const points = [...items, ...edges.flatMap((edge) => edge.points)];
  const { width, height } = graph.graph();
  return { points, width, height, size: sum(items, (item) => item.size) };
}

// Unconnected parts go in rows, largest first.
function pack(parts, left, top) {
  const area = sum(parts, (part) => (part.width + GAP) * (part.height + GAP));
  const limit = Math.max(420, Math.sqrt(area), ...parts.map((part) => part.width));
  let [x, y, width, height] = [0, 0, 0, 0];
  for (const part of parts.sort((a, b) => b.size - a.size)) {
    if (x && x + part.width > limit) [x, y] = [0, height + GAP];
    for (const point of part.points) {
      point.x += left + x;
      point.y += top + y;
    }
    width = Math.max(width, x + part.width);
    height = Math.max(height, y + part.height);
    x += part.width + GAP;
  }
  return { width, height };
}
