// Making elements. Strings always become text nodes, so no name from a model is parsed as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

// A long name wraps after its slashes.
function breakable(text) {
  return text.split(/(?<=[/@])/).flatMap((part) => [part, html("wbr", {})]);
}

// As the tables and the terminal write it.
function duration(seconds) {
  const [value, unit] = seconds >= 1 ? [seconds, "s"] : [seconds * 1000, "ms"];
  return `${value >= 99.95 ? Math.round(value).toLocaleString("en") : value.toPrecision(3)} ${unit}`;
}

function bringIntoView(element) {
  element.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function timeIn(graph, seconds) {
  return `${duration(seconds)} · ${(100 * shareOfTime(graph, seconds)).toFixed(1)}%`;
}

// In a picture, the times that matter would be lost among the rest.
function takesTime(graph, seconds) {
  return shareOfTime(graph, seconds) >= 0.005;
}

function shareOfTime({ opSeconds }, seconds) {
  return opSeconds ? Math.min(1, seconds / opSeconds) : 0;
}

// The subject is a node, a scope, a graph, a pass or an op.
function link(subject, aside, choose) {
  const note = html("span", { class: "aside" }, breakable(aside));
  const attributes = { class: `link ${subject.mark ?? "kept"}`, click: () => choose(subject) };
  return html("button", attributes, html("span", {}, breakable(subject.name), " ", note));
}

// A list that shows some of its items, and a button for the next ones.
function paged(list, items, render, pageSize) {
  let shown = 0;
  const more = html("button", { class: "more", click: () => showMore(true) });
  const showMore = (takesFocus) => {
    const added = items.slice(shown, (shown += pageSize)).flatMap((item) => render(item));
    list.append(...added);
    if (takesFocus) {
      if (added[0].tabIndex < 0) added[0].tabIndex = -1;
      added[0].focus();
    }
    more.hidden = shown >= items.length;
    more.textContent = `Showing ${shown} of ${items.length.toLocaleString("en")}. Show more`;
  };
  showMore(false);
  return [list, !more.hidden && more];
}
