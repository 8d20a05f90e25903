// The views on memory: miss-ratio curves with the simulated caches, and data objects.

/** @returns {View} */
function localityView() {
  const { series, tables } = data.curves;
  const plots = /** @type {HTMLTemplateElement} */ (byId("plots")).content.cloneNode(true);
  const legend = series.map(({ label, style }) => {
    const line = shape(
      "svg",
      { width: 28, height: 8 },
      shape("polyline", { points: "0,4 28,4", class: style }),
    );
    return h("span", {}, line, label);
  });
  const curves =
    series.length > 0 &&
    h(
      "section",
      { class: "card" },
      h("h2", {}, "Miss ratio by cache size"),
      h(
        "p",
        { class: "faint" },
        "For a fully associative LRU cache, first touches included. A curve drops where a working set fits.",
      ),
      h("div", { class: "plots" }, plots),
      h("div", { class: "legend" }, legend),
    );
  const figures = [...tables, ...data.caches].map((table) => dataTable(table).element);
  return { element: h("div", { class: "page" }, curves, figures) };
}

/** @returns {View} */
function objectsView() {
  const tables = data.objects.map(dataTable);
  const search = searchBox("Search objects");
  search.addEventListener("input", () => tables.forEach((table) => table.search(search.value)));
  const elements = tables.map((table) => table.element);
  return {
    element: h("div", { class: "page wide" }, h("div", { class: "bar" }, search), elements),
  };
}
