// A graph as a tree of name scopes. An item is a leaf ({node}) or a scope ({items, edges}).

const DEEPEST_SCOPE = 24;
const SMALLEST_SCOPE = 4;
const CROWDED = 24;
// Laying out takes more than linear time, so a larger scope is cut into stretches.
const MOST_ITEMS = 120;
const STRETCH = 40;
const SHOWN_AT_FIRST = 24;
// A call with more is a whole network, whose weights belong to its layers.
const MOST_INPUTS_OF_A_LAYER = 16;

function scopeTree(graph) {
  const { nodes } = graph;
  const trie = { children: new Map() };
  for (const node of nodes.toReversed()) node.path = scopePath(node);
  for (const node of nodes) {
    let entry = trie;
    for (const part of node.path) {
      if (!entry.children.has(part)) entry.children.set(part, { children: new Map(), nodes: [] });
      entry = entry.children.get(part);
    }
    entry.nodes.push(node);
  }
  assignOrder(nodes);
  const root = makeScope("", [...trie.children].flatMap(itemsOf));
  root.isOpen = true;
  addEdges(nodes);
  adopt(root, graph);
  openSome(root);
  return root;
}

// A weight is drawn in the scope that holds its users, wherever its own name would put it. So is
// what a pass added to a fast form outside any scope.
function scopePath(node) {
  const partsOf = (name) => name.split("/").slice(0, DEEPEST_SCOPE);
  const own = partsOf(node.name);
  const isLoose = own.length === 1 && node.graph.spedUpBy;
  if (!node.weight && !isLoose && (node.op !== "Const" || node.users.length !== 1)) return own;
  const isLayer = ({ op, calls, inputs }) =>
    calls.length ? inputs.length <= MOST_INPUTS_OF_A_LAYER : op !== "NoOp" && op !== "_Retval";
  const paths = node.users.filter(isLayer).map((user) => user.path ?? partsOf(user.name));
  const [first = []] = paths;
  const differs = (part, depth) => paths.some((parts) => parts[depth] !== part);
  const around = first.slice(0, first.findIndex(differs));
  const isInside = around.slice(0, node.weight ? undefined : 1).every((part, at) => own[at] === part);
  if (!isInside) return [...around, node.name];
  // One that is only handed on goes by the name of the weight.
  const isHandedOn = node.weight && !paths.length && own.length === 1;
  return isHandedOn ? [...partsOf(node.weight).slice(0, -1), node.name] : own;
}

// Constants and variables sort next to their first user, so that a stretch holds its own weights.
function assignOrder(nodes) {
  const isFixed = new Set();
  for (const node of nodes) {
    node.order = node.index;
    node.depth = node.inputs.reduce((most, { source }) => Math.max(most, source.depth ?? 0), 0) + 1;
    if (node.inputs.every(({ source }) => isFixed.has(source))) isFixed.add(node);
    if (node.op === "Placeholder") isFixed.delete(node);
  }
  for (const node of nodes.toReversed()) {
    if (isFixed.has(node) && node.users.length) node.order = node.users[0].order;
  }
}

function itemsOf([label, entry]) {
  const items = [...entry.children].flatMap(itemsOf);
  const own = entry.nodes.map((node) => makeLeaf(label, node));
  const all = [...items, ...own];
  // A rewritten node lends its name to its few helpers, which makes no scope worth a box.
  const least = own.length ? SMALLEST_SCOPE + 2 : SMALLEST_SCOPE;
  if (all.length > 1 && sum(all, (item) => item.size) >= least) {
    return [makeScope(label, all)];
  }
  for (const item of items) item.label = `${label}/${item.label}`;
  return all;
}

function makeLeaf(label, node) {
  node.leaf = { label, node, size: 1, count: node.count, seconds: node.seconds, marks: { [node.mark]: 1 } };
  Object.assign(node.leaf, { order: node.order, depth: node.depth });
  return node.leaf;
}

function makeScope(label, members) {
  let items = members.toSorted((a, b) => a.order - b.order);
  if (items.length > CROWDED) items = withSeries(items);
  if (items.length > MOST_ITEMS) items = withSmallScopes(items);
  while (items.length > MOST_ITEMS) items = withStretches(items);
  const scope = { kind: "scope", label, items, edges: new Map(), isOpen: false, marks: {} };
  scope.order = items[items.length >> 1]?.order;
  scope.depth = Math.max(...items.map((item) => item.depth));
  for (const name of ["size", "count", "seconds"]) scope[name] = sum(items, (item) => item[name]);
  for (const [position, item] of items.entries()) {
    Object.assign(item, { parent: scope, position });
    for (const [mark, count] of Object.entries(item.marks)) {
      scope.marks[mark] = (scope.marks[mark] ?? 0) + count;
    }
  }
  return scope;
}

// Numbered namesakes that stand side by side, such as "cond_1" to "cond_12", become one scope.
function withSeries(items) {
  const stem = ({ label }) => label.replace(/_\d+(?=\/|$)/g, "");
  const series = Map.groupBy(items, (item) => `${item.depth} ${stem(item)}`);
  if (series.size === 1) return items;
  return [...series.values()].flatMap((members) =>
    members.length < SMALLEST_SCOPE
      ? members
      : [makeScope(`${stem(members[0])} ×${members.length}`, members)],
  );
}

// Scopes too small for a box get one after all, where that spares cutting the graph up.
function withSmallScopes(items) {
  const groups = Map.groupBy(items, (item) => item.label.split("/")[0]);
  if (groups.size === 1) return items;
  return [...groups].flatMap(([label, members]) =>
    members.length === 1 ? members : [makeScope(label, members)],
  );
}

// The few large scopes stay in sight. The rest is cut up in the order in which it runs.
function withStretches(items) {
  const total = sum(items, (item) => item.size);
  const isLarge = (item) => item.size > total / 30;
  const small = items.filter((item) => !isLarge(item)).sort((a, b) => a.order - b.order);
  const count = Math.ceil(small.length / STRETCH);
  const start = (index) => Math.round((index * small.length) / count);
  const stretches = Array.from({ length: count }, (_, index) => {
    const members = small.slice(start(index), start(index + 1));
    const first = members[0].first ?? members[0].label;
    return Object.assign(makeScope(`${first} and onwards`, members), { first });
  });
  return [...items.filter(isLarge), ...stretches];
}

// Each edge belongs to the innermost scope that holds both of its ends.
function addEdges(nodes) {
  for (const node of nodes) {
    for (const { source } of node.inputs) addEdge(source, node, false);
    for (const source of node.after) addEdge(source, node, true);
  }
}

function addEdge(source, target, isControl) {
  const [from, to] = [source, target].map((node) => pathTo(node.leaf));
  const depth = from.findIndex((item, index) => item !== to[index]);
  if (depth < 0) return;
  const { edges } = from[depth].parent;
  const key = `${from[depth].position} ${to[depth].position}`;
  const kind = { isControl, isSharedConstant: source.op === "Const" && source.users.length > 1 };
  if (!edges.has(key)) edges.set(key, { from: from[depth], to: to[depth], pairs: [], ...kind });
  edges.get(key).pairs.push([source.leaf, target.leaf]);
  for (const name in kind) edges.get(key)[name] &&= kind[name];
}

function adopt(scope, graph) {
  Object.assign(scope, { graph, name: scope.label });
  for (const item of scope.items) if (item.items) adopt(item, graph);
}

function nodesIn(item) {
  return item.node ? [item.node] : item.items.flatMap(nodesIn);
}

function pathTo(item) {
  const path = [];
  for (let each = item; each; each = each.parent) path.unshift(each);
  return path;
}

// Open the largest scopes, for as long as the picture stays small.
function openSome(root) {
  let shown = root.items;
  for (;;) {
    const [largest] = shown.filter((item) => item.items).sort((a, b) => b.size - a.size);
    const holdsMost = largest?.size > 0.8 * root.size || largest?.seconds > 0.8 * root.seconds;
    if (!largest || (!holdsMost && shown.length + largest.items.length > SHOWN_AT_FIRST)) return;
    largest.isOpen = true;
    shown = [...shown.filter((item) => item !== largest), ...largest.items];
  }
}

function sum(items, measure) {
  return items.reduce((total, item) => total + measure(item), 0);
}
