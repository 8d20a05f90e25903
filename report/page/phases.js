// The view on time: which phase each interval is in, and which functions repeat their work.

/** @returns {View} */
function phasesView() {
  const plot = /** @type {HTMLTemplateElement} */ (byId("timeline")).content.cloneNode(true);
  const timeline = h(
    "section",
    { class: "card" },
    h("h2", {}, "Timeline"),
    h(
      "p",
      { class: "faint" },
      "The intervals of a phase run the same code. The tall mark is the one that stands for them all.",
    ),
    h("div", { class: "plots timeline" }, plot),
  );
  const tables = data.phases.map((table) => dataTable(table).element);
  return { element: h("div", { class: "page" }, timeline, tables) };
}
