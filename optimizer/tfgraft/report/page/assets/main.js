// Ties the parts together around one selection: a node, a scope, a graph, a pass or an op.

function start() {
  const drawing = readDrawing();
  const details = document.getElementById("details");
  const colours = [...document.getElementsByName("colour")];
  const tableLinks = [...document.querySelectorAll("[data-pass], [data-op]")];
  const help = [...details.children];
  const panes = {};
  let selection;

  const paneOf = (subject) => panes[(subject?.graph ?? subject)?.side ?? "before"];
  const address = () => addressOf(selection, panes, colours[1]?.checked);
  const remember = () => {
    if (location.hash !== address()) history.replaceState(history.state, "", address());
  };
  const tell = (subject) => {
    selection = subject;
    const hadFocus = details.contains(document.activeElement);
    details.replaceChildren(...(subject ? [closer, ...detailsOf(subject, drawing, choose)] : help));
    details.classList.toggle("chosen", Boolean(subject));
    details.scrollTo(0, 0);
    if (subject) [details, paneOf(subject).element].forEach(bringIntoView);
    if (hadFocus) details.focus({ preventScroll: true });
  };
  // `source` is the picture that the reader is working in, which is left as it is.
  const choose = (subject, source, isStep = subject !== selection) => {
    if (isStep) {
      const link = tableLinks.indexOf(document.activeElement);
      history.replaceState({ scrollY, link }, "");
    }
    for (const pane of Object.values(panes)) pane.follow(subject, { staysPut: pane === source });
    tell(subject);
    if (isStep) history.pushState(null, "", address());
    else remember();
    if (subject && !source) details.focus({ preventScroll: true });
  };
  const close = (pane = paneOf(selection)) => {
    choose(undefined);
    pane.canvas.focus();
  };
  const closer = html("button", { id: "close", click: () => close() }, "Close");
  const showAddress = () => {
    const { subject, views, isByTime } = readAddress(location.hash, drawing);
    if (colours.length) colours[isByTime ? 1 : 0].checked = true;
    for (const side of SIDES) panes[side].follow(subject, { view: views[side] ?? {} });
    tell(subject);
    if (!history.state) return;
    tableLinks[history.state.link]?.focus({ preventScroll: true });
    scrollTo(0, history.state.scrollY);
  };

  for (const side of SIDES) {
    const element = document.getElementById(side);
    const pane = (panes[side] = new Pane(element, drawing, { choose, remember }));
    pane.canvas.addEventListener("keydown", ({ key }) => key === "Escape" && selection && close(pane));
  }
  enableSearch(drawing, (graph) => panes[graph.side].graph === graph, choose);
  for (const link of tableLinks) {
    const { pass, op } = link.dataset;
    link.addEventListener("click", () => choose(drawing.passes.get(pass) ?? drawing.ops.get(op)));
  }
  for (const colour of colours) colour.addEventListener("change", remember);
  details.addEventListener("keydown", ({ key }) => {
    if (key === "Escape") paneOf(selection).canvas.focus();
  });
  // The browser scrolls only to a focus that is wholly out of view.
  document.addEventListener("focusin", ({ target }) => {
    if (target.matches(":focus-visible")) bringIntoView(target);
  });
  history.scrollRestoration = "manual";
  addEventListener("popstate", showAddress);
  showAddress();
}

start();
