// Every value from a job enters the page as a text node, so none can become markup.
// A refresh changes only the nodes that differ, so focus, scrolling and selection stay where they are.

export const byId = (id) => document.getElementById(id);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value != null) element.setAttribute(name, value);
  element.append(...children.filter((child) => child != null && child !== ""));
  return element;
}
export const html = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const empty = (text) => html("p", { class: "empty" }, text);
export const remark = (text) => html("p", { class: "remark" }, text);

export function update(id, ...children) {
  byId(id).classList.remove("held");
  updateChildren(byId(id), html("div", {}, ...children));
}

// Leaves a part alone while text in it is selected, since new figures would replace that text.
export function updateUnlessSelected(id, ...children) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.getRangeAt(0).intersectsNode(byId(id))) byId(id).classList.add("held");
  else update(id, ...children);
}

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function updateChildren(parent, model) {
  const wanted = [...model.childNodes], kinds = new Set(wanted.map(kindOf));
  for (const node of [...parent.childNodes]) if (!kinds.has(kindOf(node))) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (next && kindOf(next) === kindOf(node)) {
      updateNode(next, node);
      next = next.nextSibling;
    } else parent.insertBefore(node, next);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function updateNode(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!model.hasAttribute(name) && name !== STACKED) node.removeAttribute(name);
  for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  updateChildren(node, model);
}

export function table(label, columns, rows, isNumeric = () => false) {
  const align = (column) => (isNumeric(column) ? "number" : "text");
  const head = columns.map((name, column) => html("th", { scope: "col", class: align(column) }, name));
  const cell = (content, column) =>
    html("td", { class: `${align(column)}${content == null ? " null" : ""}`, "data-label": columns[column] }, content ?? "NULL");
  return html("table", { "aria-label": label, "data-key": JSON.stringify([label, columns]) },
    html("thead", {}, html("tr", {}, ...head)),
    html("tbody", {}, ...rows.map((cells) => html("tr", {}, ...cells.map(cell)))));
}

// A table that is too wide for its card shows each row as a block of labelled figures. It stays so until `anew`,
// or it would flip with the width of its figures.
const STACKED = "data-stacked";

export function fitTables(anew) {
  for (const each of document.querySelectorAll("table")) {
    if (anew) each.removeAttribute(STACKED);
    if (each.offsetWidth > each.parentElement.clientWidth + 1) each.setAttribute(STACKED, "");
  }
}
