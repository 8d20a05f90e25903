// The data, and what every view needs to turn it into elements. The scripts share one scope.

/** @type {ReportData} */
const data = JSON.parse(byId("data").textContent ?? "");

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Strings become text nodes, never markup.
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number | null | undefined | false>} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value || value === 0) element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (Array.isArray(child)) fill(element, {}, child);
    else if (child) element.append(child);
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Parameters<typeof fill>[1]} attributes
 * @param {Child[]} children
 */
function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
function replace(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

/**
 * A number to three digits, as the terminal shows it.
 * @param {number} value
 * @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  let unit = 0;
  for (; Math.round(value) >= step; unit++) value /= step;
  return `${Number(value.toFixed(Number(value < 100) + Number(value < 10)))}${units[unit]}`;
}

/** @param {number} value */
function count(value) {
  return scaled(value, 1000, ["", "K", "M", "G", "T", "P", "E"]);
}

/** @param {number} bytes */
function size(bytes) {
  return scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"]);
}

/** @param {number} share */
function percent(share) {
  const value = 100 * share;
  if (!(value > 0)) return "0%";
  if (value < 0.1) return "<0.1%";
  if (value >= 99.95 && value < 100) return ">99.9%";
  return `${value.toFixed(value < 9.95 || (value >= 99.5 && value < 100) ? 1 : 0)}%`;
}

/** @param {string} text */
function sentence(text) {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}

/** @param {string} path */
function fileName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

const sectionIndex = new Map(data.sections.map((section, index) => [section.kind, index]));

/** @param {string} kind */
function sectionOf(kind) {
  return data.sections[sectionIndex.get(kind) ?? 0];
}

/**
 * The class that gives a kind of waste its colour.
 * @param {string} kind
 */
function colourOf(kind) {
  return `colour-${(sectionIndex.get(kind) ?? 9) % 10}`;
}

/** @param {string} kind */
function kindLabel(kind) {
  return h("span", { class: `kind ${colourOf(kind)}` }, sectionOf(kind).title);
}

/**
 * A percentage beside a bar.
 * @param {number} share
 * @param {string} [colour]
 * @param {number} [full] The share that fills the bar.
 */
function meter(share, colour = "colour-0", full = 1) {
  const bar = h("span", { style: `width:${Math.min(100, (100 * share) / full)}%` });
  return h("span", { class: `meter ${colour}` }, h("b", {}, percent(share)), h("i", {}, bar));
}

/** @param {Child[]} children */
function notice(...children) {
  return h("p", { class: "notice", role: "note" }, children);
}

/** @param {Finding} finding */
function findingAddress(finding) {
  return `#findings/${finding.id}`;
}

/** @param {string} label */
function searchBox(label) {
  return h("input", { type: "search", placeholder: `${label}  ( / )`, "aria-label": label });
}

/**
 * Whether a text has every word of a search.
 * @param {string} text
 * @param {string} search
 */
function matches(text, search) {
  const lower = text.toLowerCase();
  return search
    .toLowerCase()
    .split(/\s+/)
    .every((word) => lower.includes(word));
}
