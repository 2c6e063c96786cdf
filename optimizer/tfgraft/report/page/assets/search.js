// Finding passes, functions, and nodes by name or op, in both models.

const MATCHES_AT_A_TIME = 40;

// Every word must occur. Names come first, then whole ops, then the rest. Among equals, what ran
// comes before what did not, and that before what no output needs.
function findSubjects({ nodes, graphs, passes }, query, isOnShow) {
  const wanted = query.trim().toLowerCase();
  const matches = (text, words) => words.every((word) => text.includes(word));
  const lower = (subject) => (subject.lower ??= subject.name.toLowerCase());
  // A name may have an "@" of its own, so the query is tried whole too.
  const [, before, inGraph] = wanted.match(/^(.*)@(.*)$/s) ?? [];
  const readings = [[wanted, ""], ...(inGraph === undefined ? [] : [[before, inGraph.trim()]])];

  // A rank is a string of digits, each of which decides where those before it are equal.
  const ranks = new Map();
  for (const subject of [...passes.values(), ...graphs]) {
    const name = subject.kind === "graph" && before === "" ? inGraph : wanted;
    if (!matches(lower(subject), name.split(/\s+/))) continue;
    const partly = subject.kind === "pass" ? "3" : `40${subject.hasRun ? 0 : 1}1`;
    ranks.set(subject, lower(subject) === name ? "0" : partly);
  }
  for (const [text, graphName] of readings) {
    const name = text.trim().replace(/:\d+$/, "");
    const [words, ending] = [name.split(/\s+/), `/${name}`];
    for (const node of nodes) {
      node.lowerOps ??= opNames(node).map((op) => op.toLowerCase());
      node.searchText ??= [lower(node), node.weight?.toLowerCase(), ...node.lowerOps].join(" ");
      if (!matches(node.searchText, words) || !lower(node.graph).includes(graphName)) continue;
      const isWhole = node.lower === name;
      const kind = isWhole || node.lower.endsWith(ending) ? 1 : node.lowerOps.includes(name) ? 2 : 4;
      const isElsewhere = graphName !== "" && node.graph.lower !== graphName;
      const distance = (kind === 1 && !isWhole ? 2 : 0) + (isOnShow(node.graph) ? 0 : 1);
      ranks.set(node, `${kind}${Number(isElsewhere)}${idleness(node)}${2 * distance}`);
    }
  }
  const ranked = Map.groupBy(ranks.keys(), (subject) => ranks.get(subject));
  for (const [rank, subjects] of ranked) {
    if (rank.startsWith("2")) subjects.sort((a, b) => b.seconds - a.seconds);
  }
  return [...ranked.keys()].sort().flatMap((rank) => alternating(ranked.get(rank)));
}

function idleness({ graph, twins }) {
  return graph.side === "before" && !twins.length ? 2 : graph.hasRun ? 0 : 1;
}

// So that the first few come from both models.
function alternating(subjects) {
  const sides = [...Map.groupBy(subjects, (each) => (each.graph ?? each).side).values()];
  const longest = Math.max(...sides.map(({ length }) => length));
  const rows = Array.from({ length: longest }, (_, index) => sides.map((side) => side[index]));
  return rows.flat().filter(Boolean);
}

function whatAndWhere(subject) {
  const { kind, graph, side } = subject;
  if (kind === "node") {
    const op = [...new Set(opNames(subject))].slice(0, 2).join(" as ");
    return `${op} · ${graph.side} · ${graph.name}`;
  }
  return kind === "pass" ? "pass" : `function · ${side} · ${counted(subject.count, "node")}`;
}

function tallyOfMatches(found) {
  const kinds = Map.groupBy(found, ({ kind, graph }) => graph?.side ?? kind);
  const phrases = {
    before: (count) => `${counted(count, "node")} before`,
    after: (count) => `${counted(count, "node")} after`,
    graph: (count) => counted(count, "function"),
    pass: (count) => (count === 1 ? "1 pass" : `${count} passes`),
  };
  const parts = Object.keys(phrases).filter((kind) => kinds.has(kind));
  const counts = parts.map((kind) => phrases[kind](kinds.get(kind).length)).join(", ");
  const some = found.length > MATCHES_AT_A_TIME ? " The list shows some at a time." : "";
  return found.length ? `Found ${counts}.${some}` : "No node, function or pass matches.";
}

function enableSearch(drawing, isOnShow, choose) {
  const [field, list] = ["search", "matches"].map((id) => document.getElementById(id));
  const box = field.parentElement;
  const pick = (subject) => {
    list.hidden = true;
    choose(subject);
  };
  const update = () => {
    list.hidden = !field.value.trim();
    if (list.hidden) return;
    const found = findSubjects(drawing, field.value, isOnShow);
    const row = (subject) => link(subject, whatAndWhere(subject), pick);
    list.replaceChildren();
    fill(list, {}, [
      html("p", { class: "aside", role: "status" }, tallyOfMatches(found)),
      paged(html("div", {}), found, row, MATCHES_AT_A_TIME),
    ]);
    list.scrollTo(0, 0);
  };
  field.addEventListener("input", update);
  field.addEventListener("click", update);
  box.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    if (list.hidden && (step || key === "Enter")) update();
    const stops = [field, ...(list.hidden ? [] : list.querySelectorAll("button:not([hidden])"))];
    if (step) stops[stops.indexOf(target) + step]?.focus();
    else if (key === "Enter" && target === field) stops[1]?.click();
    else if (key === "Escape" && !list.hidden) {
      field.focus();
      list.hidden = true;
    } else return;
    event.preventDefault();
  });
  for (const leaving of ["pointerdown", "focusin"]) {
    document.addEventListener(leaving, ({ target }) => (list.hidden ||= !box.contains(target)));
  }
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === field || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    field.focus();
    field.select();
  });
}
