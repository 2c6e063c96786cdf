// What the tests ask of a page, in one call each.

const all = (selector) => [...document.querySelectorAll(selector)];

// A point of the element that is in the window, with nothing over it.
function pointOf(element) {
  const box = element.getBoundingClientRect();
  const [x, y] = [box.x + box.width / 2, box.y + Math.min(box.height / 2, 20)];
  return element.contains(document.elementFromPoint(x, y)) ? { x, y } : null;
}

const probes = {
  // Scrolls to one kind of thing that takes a click, and picks one of those in view.
  target(kind, chance) {
    const pick = (some) => some[Math.floor(chance * some.length)];
    const found = all(kind).filter((each) => each.checkVisibility());
    const holder = (element) => element?.closest(".canvas") ?? element;
    holder(pick(found))?.scrollIntoView({ block: "nearest" });
    return pick(found.map(pointOf).filter(Boolean));
  },

  timesInView(side) {
    const boxes = all(`#${side} :is(.node, .scope:not(.open))`);
    return boxes.filter((each) => each.textContent.includes("ms · ") && pointOf(each)).length;
  },

  // Says what it is, if the focus or a picture's cursor cannot be seen.
  hiddenFocus() {
    const focus = document.activeElement;
    if (!focus.matches(":focus-visible")) return null;
    const cursor = focus.matches(".canvas") && focus.querySelector(".cursor");
    const shown = cursor ? (cursor.querySelector(":scope > .header") ?? cursor) : focus;
    const [box, window] = [shown, cursor ? focus : shown].map((e) => e.getBoundingClientRect());
    const middle = (near, far, size) =>
      (Math.max(box[near], window[near], 0) + Math.min(box[far], window[far], size)) / 2;
    const [x, y] = [middle("left", "right", innerWidth), middle("top", "bottom", innerHeight)];
    const isSeen = shown.contains(document.elementFromPoint(x, y));
    return isSeen ? null : shown.outerHTML.slice(0, 200);
  },

  // All that a fresh load of the address must bring back.
  state() {
    const labels = (selector) => all(selector).map((each) => each.getAttribute("aria-label"));
    return {
      details: all("#details h2, #name").map((each) => each.textContent),
      graphs: all("select").map((each) => each.value),
      boxes: labels(".canvas:not([hidden]) :is(.node, .scope)"),
      open: labels(".canvas:not([hidden]) .open"),
      selected: labels(".canvas:not([hidden]) .selected:not(.edge)"),
      colour: all("[name=colour]").map((each) => each.checked),
    };
  },
};

const [name, ...rest] = arguments;
return probes[name](...rest);
