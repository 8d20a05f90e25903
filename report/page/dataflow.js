// The dataflow graph of a trivial operation: a row for each instruction, in the order that they ran.

const ROW_HEIGHT = 23;
const LANE_WIDTH = 15;

/** @type {Record<string, string>} */
const ROLES = {
  root: "trivial",
  chain: "dead: known",
  slice: "dead: unused",
  live: "",
};

/**
 * @param {string} tag
 * @param {Parameters<typeof fill>[1]} attributes
 * @param {Child[]} children
 */
function shape(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * The nodes after one for the origin, which feeds the start of the tested value in this block.
 * @param {Graph} graph
 * @returns {GraphNode[]}
 */
function withOrigin({ nodes, origin, root }) {
  if (origin === null || root === null) return nodes;
  const entry = nodes[root].inputs.find((input) => input.tested)?.node ?? root;
  const shifted = nodes.map((node, index) => {
    const inputs = node.inputs.map((input) => ({ ...input, node: input.node + 1 }));
    return { ...node, inputs: index === entry ? [{ node: 0, tested: true }, ...inputs] : inputs };
  });
  return [{ text: origin, position: "", role: "origin", cost: 0, inputs: [] }, ...shifted];
}

/**
 * Gives each node a lane, which stays taken until its last reader, so that no edge crosses a node.
 * @param {GraphNode[]} nodes
 */
function lanesOf(nodes) {
  const lastReader = nodes.map((_, index) => index);
  nodes.forEach((node, index) => node.inputs.forEach((input) => (lastReader[input.node] = index)));
  /** @type {number[]} */
  const takenUntil = [];
  return nodes.map((_, index) => {
    const free = takenUntil.findIndex((until) => until <= index);
    const lane = free < 0 ? takenUntil.length : free;
    takenUntil[lane] = lastReader[index];
    return lane;
  });
}

/** @param {Graph} graph */
function dataflowFigure(graph) {
  const nodes = withOrigin(graph);
  const lanes = lanesOf(nodes);
  /** @param {number} index */
  const centre = (index) => [(lanes[index] + 0.6) * LANE_WIDTH, (index + 0.5) * ROW_HEIGHT];
  const edges = nodes.flatMap((node, index) =>
    node.inputs.map((input) => {
      const [[x0, y0], [x1, y1]] = [centre(input.node), centre(index)];
      const d = `M${x0} ${y0}V${y1 - ROW_HEIGHT * 0.7}Q${x0} ${y1} ${x1} ${y1}`;
      return shape("path", { d, class: input.tested ? "tested" : nodes[input.node].role });
    }),
  );
  const dots = nodes.map((node, index) => {
    const [cx, cy] = centre(index);
    return shape("circle", { cx, cy, r: node.role === "root" ? 6.5 : 5, class: node.role });
  });
  const width = (Math.max(0, ...lanes) + 1.3) * LANE_WIDTH;
  const file = `${graph.nodes[graph.root ?? 0]?.position.split(":")[0]}:`;
  /** @param {string} position */
  const brief = (position) =>
    position.startsWith(file)
      ? `line ${position.slice(file.length)}`
      : position.replace(/.*\+/, "");
  const rows = nodes.map((node) =>
    h(
      "li",
      { class: node.role, style: `height:${ROW_HEIGHT}px` },
      h(node.role === "origin" ? "span" : "code", { title: node.text }, node.text),
      h("em", {}, ROLES[node.role] ?? node.role),
      node.role !== "origin" && [
        h("small", { title: "Estimated cycles" }, node.cost > 0 && `${node.cost} cy`),
        h("small", { title: node.position }, brief(node.position)),
      ],
    ),
  );
  return h(
    "figure",
    { class: "dataflow" },
    h(
      "div",
      {},
      shape(
        "svg",
        { width, height: nodes.length * ROW_HEIGHT, "aria-hidden": "true" },
        edges,
        dots,
      ),
      h("ol", {}, rows),
    ),
    h(
      "figcaption",
      { class: "faint" },
      "Values flow down. Filled nodes need not run when ",
      h("code", {}, graph.condition),
      ".",
    ),
  );
}
