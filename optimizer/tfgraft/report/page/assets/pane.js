// One of the two pictures: what it shows, moving and zooming, and its keys.

const SMALLEST_LEGIBLE_ZOOM = 0.8;

class Pane {
  // `remember` puts a change of the view into the address.
  constructor(element, drawing, { choose, remember }) {
    Object.assign(this, { element, drawing, choose, remember, home: drawing.homes[element.id] });
    this.canvas = element.querySelector(".canvas");
    this.menu = element.querySelector("select");
    this.notes = element.querySelector(".notes");
    this.notice = element.querySelector(".notice");
    this.buttons = element.querySelectorAll(".pane-head button");
    this.selected = new Set();
    this.openedForSelection = [];
    this.fillMenu(drawing.graphs.filter(({ side }) => side === element.id));
    for (const button of element.querySelectorAll("[data-zoom]")) {
      button.addEventListener("click", () => this.zoomBy(Number(button.dataset.zoom)));
    }
    element.querySelector("[data-fit]").addEventListener("click", () => this.fit());
    element.querySelector("[data-close]").addEventListener("click", () => this.closeAll());
    this.canvas.addEventListener("scroll", () => this.pinHeaders());
    this.canvas.addEventListener("keydown", (event) => this.onKey(event));
    this.canvas.addEventListener("focus", () => {
      if (this.canvas.matches(":focus-visible")) this.showCursor();
    });
    this.listenToPointer();
  }

  fillMenu(graphs) {
    const { menu } = this;
    const option = ({ index, name, count, hasRun }) =>
      html("option", { value: index }, `${hasRun ? "● " : ""}${name} (${counted(count, "node")})`);
    const addGroup = (title, some = []) => {
      const label = `${title}: ${counted(sum(some, ({ count }) => count), "node")}`;
      if (some.length) menu.append(html("optgroup", { label }, some.map(option)));
    };
    const { true: ran, false: others } = Object.groupBy(graphs, ({ hasRun }) => hasRun);
    addGroup("● Ran when timed", ran);
    addGroup(ran ? "Did not run" : "In all", others);
    // Each key that moves through a closed menu changes it, which is no step to go Back to.
    let isBrowsing = false;
    menu.addEventListener("keydown", ({ key, altKey }) => {
      isBrowsing = !altKey && !["Enter", " ", "Tab"].includes(key);
    });
    menu.addEventListener("pointerdown", () => (isBrowsing = false));
    menu.addEventListener("change", () => {
      this.choose(this.drawing.graphs[menu.value], this, !isBrowsing);
      isBrowsing = false;
    });
  }

  // Shows the subject if it is of this side, and otherwise what stands for it here.
  // `view` is as much as an address says of the graph on show and its open scopes.
  follow(subject, { staysPut, view }) {
    const graph = graphOf(subject);
    const isOwn = graph?.side === this.home.side;
    const marked = !subject?.graph ? [] : isOwn ? [subject] : twinsOf(subject);
    const unmoved = (view ? view.graph : this.graph) ?? this.home;
    const wanted = graph ? (marked[0]?.graph ?? (isOwn ? graph : this.twinOf(graph))) : unmoved;
    const isNew = wanted !== this.graph;
    this.selected = new Set(marked);
    this.announce(wanted, graph);
    if (!wanted) return;
    const [root, isRestored] = [rootOf(wanted), wanted === view?.graph];
    let item = marked[0]?.leaf ?? marked[0];
    if (isRestored) this.openOnly(view.open);
    if (isRestored && item) item = visibleFor(item);
    const hasMoved = item && !staysPut && !isRestored && this.openUpTo(item);
    this.cursor = item ?? (isNew ? undefined : this.cursor);
    layOut(root);
    const isTooSmall = item && !staysPut && this.zoom < SMALLEST_LEGIBLE_ZOOM;
    if (isNew || isTooSmall) {
      this.zoom = clamp(this.canvas.offsetWidth / (root.width + GAP), SMALLEST_LEGIBLE_ZOOM, 1);
    }
    this.draw();
    if (!item) return void (isNew && this.showStart());
    if (!staysPut && (isNew || hasMoved || isTooSmall || !this.isInView(item))) this.center(item);
  }

  // The two that the page opens on belong together, even if one has moved into a fast form.
  twinOf(graph) {
    return graph === this.drawing.homes[graph.side] ? this.home : graph.twin;
  }

  // All around the picture. Without a graph, it says that `other` has no twin.
  announce(graph, other) {
    this.graph = graph;
    this.menu.value = graph?.index ?? "";
    for (const button of this.buttons) button.disabled = !graph;
    this.canvas.hidden = !graph;
    this.notice.hidden = Boolean(graph);
    this.notice.textContent = graph ? "" : `${other.name}: ${withoutTwin(other)}`;
    this.notes.replaceChildren(...(graph ? notesOn(graph, this.drawing, this.choose) : []));
  }

  openOnly(scopes) {
    const set = (outer) => {
      for (const item of outer.items.filter(({ items }) => items)) {
        setOpen(item, scopes.includes(item));
        set(item);
      }
    };
    set(this.graph.root);
    this.openedForSelection = [];
  }

  // What the last selection opened closes again, so that the picture does not grow without end.
  openUpTo(item) {
    const path = pathTo(item.parent);
    const closed = path.filter((scope) => !scope.isOpen);
    const { true: needed = [], false: spare = [] } = Object.groupBy(
      this.openedForSelection,
      (scope) => path.includes(scope),
    );
    for (const scope of spare) setOpen(scope, false);
    for (const scope of closed) setOpen(scope, true);
    this.openedForSelection = [...needed, ...closed];
    return closed.length + spare.length > 0;
  }

  showStart() {
    const { root } = this.graph;
    const weight = ({ size }) => (size > root.size / 5 ? size : 0);
    const [main] = root.items.toSorted((a, b) => weight(b) - weight(a) || a.y - b.y);
    if (!main) return;
    this.pointAt(main);
    this.center(main);
    if (main.isOpen && main.y * this.zoom < this.canvas.offsetHeight / 2) this.canvas.scrollTop = 0;
    // A network often starts with a screenful of arithmetic on shapes.
    const boxes = visibleItems(root).filter(({ isOpen, seconds }) => !isOpen && seconds);
    const most = Math.max(...boxes.map(({ seconds }) => seconds));
    const slow = boxes.find(({ seconds }) => seconds >= most / 3);
    if (!slow) return;
    this.pointAt(slow);
    const isLow = this.onScreen(slow).y - this.canvas.getBoundingClientRect().y > this.canvas.offsetHeight / 2;
    if (isLow || !this.isInView(slow)) this.center(slow);
  }

  activate(item) {
    if (item.items) this.toggle(item);
    this.choose(item.node ?? item, this);
  }

  toggle(scope) {
    const before = this.onScreen(scope);
    const top = Math.max(before.y, this.canvas.getBoundingClientRect().y);
    setOpen(scope, !scope.isOpen);
    this.openedForSelection = this.openedForSelection.filter((each) => !pathTo(scope).includes(each));
    this.draw();
    const after = this.onScreen(scope);
    const middle = ({ x, width }) => x + width / 2;
    this.canvas.scrollBy(middle(after) - middle(before), after.y - top);
    if (!scope.isOpen && !this.isInView(scope)) this.center(scope);
  }

  closeAll() {
    this.openOnly([]);
    this.draw();
    this.showStart();
    this.remember();
  }

  // The keys of a tree view. The focus stays on the canvas, so that drawing again cannot lose it.
  onKey(event) {
    const order = visibleItems(this.graph.root);
    if (event.altKey || event.ctrlKey || event.metaKey || !order.length) return;
    const item = this.cursor;
    const next = order[order.indexOf(item) + 1];
    const activate = () => this.activate(item);
    const action = {
      ArrowDown: () => next,
      ArrowUp: () => order[order.indexOf(item) - 1],
      Home: () => order[0],
      End: () => order.at(-1),
      ArrowRight: () => (item.isOpen ? next : item.items && this.toggle(item)),
      ArrowLeft: () => (item.isOpen ? this.toggle(item) : item.parent.parent && item.parent),
      Enter: activate,
      " ": activate,
      "+": () => this.zoomBy(1.25),
      "-": () => this.zoomBy(0.8),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    this.pointAt(action() ?? item);
    this.showCursor();
    this.remember();
  }

  showCursor() {
    bringIntoView(this.element);
    if (!this.cursor) return;
    if (!this.isInView(this.cursor)) this.center(this.cursor);
    // In a window lower than the picture, that may not be enough.
    if (!this.cursor.isOpen) bringIntoView(this.picture.elements.get(this.cursor));
  }

  pointAt(item) {
    this.canvas.querySelector(".cursor")?.removeAttribute("id");
    this.canvas.querySelector(".cursor")?.classList.remove("cursor");
    this.cursor = item;
    const element = this.picture.elements.get(item);
    element?.classList.add("cursor");
    element?.setAttribute("id", `${this.element.id}-cursor-${item.position}`);
    this.canvas.setAttribute("aria-activedescendant", element?.id ?? "");
  }

  fit() {
    const { width, height } = this.graph.root;
    const { offsetWidth, offsetHeight } = this.canvas;
    this.zoomBy(Math.min(1, (offsetWidth - 2) / width, (offsetHeight - 2) / height) / this.zoom);
  }

  zoomBy(factor, pointer) {
    const view = this.canvas.getBoundingClientRect();
    const { x, y } = pointer ?? { x: view.x + view.width / 2, y: view.y + view.height / 2 };
    const before = this.picture.element.getBoundingClientRect();
    const ratio = Math.min(3, Math.max(0.02, this.zoom * factor)) / this.zoom;
    this.zoom *= ratio;
    this.resize();
    const after = this.picture.element.getBoundingClientRect();
    this.canvas.scrollBy(
      after.x + (x - before.x) * ratio - x,
      after.y + (y - before.y) * ratio - y,
    );
  }

  listenToPointer() {
    const { canvas } = this;
    let dragged = 0;
    canvas.addEventListener("pointerdown", () => (dragged = 0));
    canvas.addEventListener("pointermove", (event) => {
      if (event.buttons !== 1 || event.pointerType === "touch") return;
      dragged += Math.hypot(event.movementX, event.movementY);
      canvas.scrollBy(-event.movementX, -event.movementY);
    });
    canvas.addEventListener("click", (event) => dragged > 4 && event.stopPropagation(), true);
    const zoomWithWheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / 400), event);
    };
    canvas.addEventListener("wheel", zoomWithWheel, { passive: false });
  }

  onScreen(item) {
    const origin = this.picture.element.getBoundingClientRect();
    const { x, y, width, height } = boxWithin(this.graph.root, item);
    const { zoom } = this;
    return new DOMRect(origin.x + x * zoom, origin.y + y * zoom, width * zoom, height * zoom);
  }

  // Of an open scope, which may be larger than the view, the top is enough.
  isInView(item) {
    const [box, view] = [this.onScreen(item), this.canvas.getBoundingClientRect()];
    const pinned = (pathTo(item).length - 2) * HEADER * this.zoom;
    if (box.top < view.top + pinned - 1) return false;
    return item.isOpen
      ? box.top + HEADER < view.bottom && box.left < view.right && box.right > view.left
      : box.bottom < view.bottom && box.left > view.left && box.right < view.right;
  }

  center(item) {
    const [box, view] = [this.onScreen(item), this.canvas.getBoundingClientRect()];
    const pinned = (pathTo(item).length - 2) * HEADER * this.zoom;
    const margin = Math.max(PADDING + Math.min(pinned, view.height / 2), (view.height - box.height) / 2);
    this.canvas.scrollBy(box.x - view.x - (view.width - box.width) / 2, box.y - view.y - margin);
    this.pinHeaders();
  }

  draw() {
    const { root } = this.graph;
    layOut(root);
    const { scrollLeft, scrollTop } = this.canvas;
    this.picture = new Picture(root, this.selected, (item) => this.activate(item));
    this.canvas.replaceChildren(this.picture.element);
    this.resize();
    this.canvas.scrollTo(scrollLeft, scrollTop);
    this.pointAt(this.cursor ? visibleFor(this.cursor) : visibleItems(root)[0]);
    this.pinHeaders();
  }

  resize() {
    this.picture.element.setAttribute("width", this.graph.root.width * this.zoom);
    this.picture.element.setAttribute("height", this.graph.root.height * this.zoom);
  }

  pinHeaders() {
    const { scrollLeft, scrollTop } = this.canvas;
    if (this.graph) this.picture.pinHeaders(scrollLeft / this.zoom, scrollTop / this.zoom);
  }
}

// From top to bottom, with the items of an open scope after it.
function visibleItems(scope) {
  const level = ({ y, height }) => Math.round(y + height / 2);
  const items = scope.items.toSorted((a, b) => level(a) - level(b) || a.x - b.x);
  return items.flatMap((item) => (item.isOpen ? [item, ...visibleItems(item)] : [item]));
}

// What stands for a scope is the scope, or the one node, that most of its nodes went to.
function twinsOf(subject) {
  if (subject.kind === "node") return subject.twins;
  const twins = nodesIn(subject).flatMap((node) => node.twins.slice(0, 1));
  for (const { graph } of twins) rootOf(graph);
  const holders = twins.flatMap(({ leaf }) => pathTo(leaf).slice(1));
  const most = [...Map.groupBy(holders, (item) => item)]
    .filter(([, held]) => held.length > twins.length / 2)
    .map(([item]) => item);
  const [innermost] = most.sort((a, b) => pathTo(b).length - pathTo(a).length);
  return innermost ? [innermost.node ?? innermost] : twins.slice(0, 1);
}
