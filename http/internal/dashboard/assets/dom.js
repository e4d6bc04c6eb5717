// Helpers that build the page. They insert every string as text, never as markup, so users' data cannot inject HTML.

export function el(tag, attributes, ...children) {
  const svg = tag === "svg" || tag === "path";
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      node.addEventListener(name.slice(2), value);
    } else if (value !== false && value !== undefined) {
      node.setAttribute(name, value === true ? "" : value);
    }
  }
  node.append(...children.flat().filter((child) => child !== false && child !== undefined));
  return node;
}

export const section = (title, ...children) => el("section", { "aria-label": title }, el("h2", {}, title), ...children);

export const quiet = (text) => el("span", { class: "quiet" }, text);

export const field = (label, attributes, grow = false) =>
  el("label", { class: grow && "grow" }, label, el(attributes.rows ? "textarea" : "input", { autocomplete: "off", spellcheck: "false", ...attributes }));

// table builds a table with a row for each item. A column is its heading, the class of its cells, and a function that
// turns an item into a cell.
export function table(label, columns, items) {
  const head = el("tr", {}, columns.map(([heading, kind]) => el("th", { scope: "col", class: kind }, heading)));
  const rows = items.map((item) => el("tr", {}, columns.map(([, kind, cell]) => el("td", { class: kind }, cell(item)))));
  return el("div", { class: "scroll", role: "group", "aria-label": label, tabindex: 0 }, el("table", {}, el("thead", {}, head), el("tbody", {}, rows)));
}

// show replaces the container's children. If nothing has changed it leaves the old nodes in place, so that selected text
// stays selected. Otherwise it restores the focus and the scroll positions.
export function show(container, ...children) {
  const next = children.flat().filter(Boolean);
  if (next.length === container.childNodes.length && next.every((node, i) => node.isEqualNode(container.childNodes[i]))) {
    return;
  }
  const stops = () => [...container.querySelectorAll("a, button, summary, [tabindex]")];
  const focused = stops().indexOf(document.activeElement);
  const scrolled = [...container.querySelectorAll(".scroll")].map((node) => node.scrollLeft);
  container.replaceChildren(...next);
  container.querySelectorAll(".scroll").forEach((node, i) => (node.scrollLeft = scrolled[i] ?? 0));
  stops()[focused]?.focus({ preventScroll: true });
}

// form builds a form that calls submit with its fields, and shows the message that submit returns or throws.
export function form(submit, ...children) {
  const outcome = el("p", { role: "status" });
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    [busy, outcome.textContent, outcome.className] = [true, "Waiting for the node…", "quiet"];
    try {
      [outcome.textContent, outcome.className] = [(await submit(Object.fromEntries(new FormData(event.target)))) ?? "", "good"];
    } catch (error) {
      [outcome.textContent, outcome.className] = [error.name === "AbortError" ? "" : error.message, "bad"];
    }
    busy = false;
  }
  return el("form", { class: "stack", onsubmit }, el("div", { class: "row" }, ...children), outcome);
}

// button is disabled through ariaDisabled, not disabled, so that it stays in the tab order. Otherwise Next would lose the
// focus when the user reached the last page.
export function button(label, onclick) {
  const node = el("button", { type: "button", onclick: () => node.ariaDisabled !== "true" && onclick() }, label);
  return node;
}

// pager builds the Previous and Next buttons of a list that is paged by cursor. After loading a page, the caller passes
// the next page's cursor to found, or undefined if there is no next page.
export function pager(first, refresh) {
  let cursors = [first];
  let following;
  const previous = button("Previous", () => (cursors.pop(), turn()));
  const next = button("Next", () => (cursors.push(following), turn()));
  const node = el("div", { class: "row", hidden: true }, previous, next);
  function turn() {
    previous.ariaDisabled = next.ariaDisabled = true;
    refresh();
  }
  return {
    node,
    cursor: () => cursors.at(-1),
    reset: () => (cursors = [first]),
    found(cursor) {
      following = cursor;
      [previous.ariaDisabled, next.ariaDisabled] = [cursors.length === 1, cursor === undefined];
      node.hidden = cursors.length === 1 && cursor === undefined;
    },
  };
}
