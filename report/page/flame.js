// A flame graph for each kind of waste: callers on top, and findings as the leaves.

const FRAME_HEIGHT = 22;
/** A frame with less than this share of the width is not drawn. */
const NARROWEST = 0.002;

/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {number} amount
 * @property {string | null} finding
 * @property {number} depth
 * @property {number} start The amount to its left.
 * @property {Frame | undefined} parent
 * @property {Frame[]} children
 */

/** @param {Flame} flame */
function framesOf(flame) {
  /** @type {Frame[]} */
  const path = [];
  return flame.frames.map(([depth, name, amount, finding]) => {
    const parent = path[depth - 1];
    const before = parent?.children.at(-1);
    const start = before ? before.start + before.amount : (parent?.start ?? 0);
    /** @type {Frame} */
    const frame = { name, amount, finding, depth, start, parent, children: [] };
    parent?.children.push(frame);
    return (path[depth] = frame);
  });
}

/** @returns {View} */
function flameView() {
  const links = data.flames.map(({ kind, title }) =>
    h("a", { href: `#flame/${kind}`, class: `kind ${colourOf(kind)}` }, title),
  );
  const search = searchBox("Highlight");
  const [about, status] = [h("p", { class: "faint" }), h("p", { class: "status", role: "status" })];
  const graph = h("div", { role: "group", "aria-label": "Flame graph" });
  let flame = data.flames[0];
  let frames = framesOf(flame);
  /** @type {Map<Frame, HTMLElement>} */
  const drawn = new Map();

  /** @param {Frame} frame */
  const describe = ({ name, amount }) => {
    const text = flame.unit === "bytes" ? size(amount) : `${count(amount)} ${flame.unit}`;
    return `${name}: ${text}, ${percent(amount / flame.whole)} of ${flame.of}`;
  };
  const highlight = () => {
    for (const [frame, element] of drawn) {
      element.classList.toggle("dim", !matches(frame.name, search.value));
    }
  };
  /**
   * @param {Frame} frame
   * @param {KeyboardEvent} event
   */
  const move = (frame, event) => {
    const row = [...drawn.keys()].filter((other) => other.depth === frame.depth);
    const target = {
      ArrowUp: frame.parent,
      ArrowDown: frame.children.find((child) => drawn.has(child)),
      ArrowLeft: row[row.indexOf(frame) - 1],
      ArrowRight: row[row.indexOf(frame) + 1],
    }[event.key];
    if (!target) return;
    event.preventDefault();
    drawn.get(target)?.focus();
  };
  /** @param {Frame} zoom The frame that gets the whole width. */
  const draw = (zoom) => {
    drawn.clear();
    for (const frame of frames) {
      const left = Math.max(0, (frame.start - zoom.start) / zoom.amount);
      const width = Math.min(1, (frame.start + frame.amount - zoom.start) / zoom.amount) - left;
      if (width < NARROWEST) continue;
      const shade = [...frame.name].reduce((sum, letter) => sum + letter.charCodeAt(0), 0) % 16;
      const attributes = {
        style: `left:${100 * left}%;width:${100 * width}%;top:${frame.depth * FRAME_HEIGHT}px;--shade:${22 + shade}%`,
        title: describe(frame),
        tabindex: frame === zoom ? 0 : -1,
      };
      /** @type {HTMLElement} */
      const element = frame.finding
        ? h("a", { ...attributes, href: `#findings/${frame.finding}` }, frame.name)
        : h("button", { ...attributes, type: "button" }, frame.name);
      if (!frame.finding) {
        element.addEventListener("click", () => {
          draw(frame);
          drawn.get(frame)?.focus();
        });
      }
      element.addEventListener("keydown", (event) => move(frame, event));
      for (const type of ["mouseenter", "focus"]) {
        element.addEventListener(type, () => (status.textContent = describe(frame)));
      }
      drawn.set(frame, element);
    }
    const depth = Math.max(...[...drawn.keys()].map((frame) => frame.depth));
    graph.style.height = `${(depth + 1) * FRAME_HEIGHT}px`;
    replace(graph, [...drawn.values()]);
    status.textContent = describe(zoom);
    highlight();
  };
  search.addEventListener("input", highlight);

  /** @param {string[]} parts */
  const show = ([kind]) => {
    flame = data.flames.find((other) => other.kind === kind) ?? flame;
    frames = framesOf(flame);
    links.forEach((link, index) =>
      link.setAttribute("aria-current", String(data.flames[index] === flame)),
    );
    graph.className = `flame ${colourOf(flame.kind)}`;
    const order = flame.has_paths
      ? "Callers are above the functions that they call."
      : "This is counted without call paths, by module and function.";
    about.textContent = `${order} Click a frame to zoom, or a solid one to open its finding.`;
    draw(frames[0]);
  };
  const bar = h(
    "div",
    { class: "bar" },
    h("nav", { class: "choices", "aria-label": "Metric" }, links),
    search,
  );
  return {
    element: h(
      "div",
      { class: "page wide" },
      bar,
      h("section", { class: "card" }, status, graph),
      about,
    ),
    show,
  };
}
