// All findings in a table, beside everything that is known of one.

/** How many source lines a finding shows on each side of its own. */
const CONTEXT_LINES = 3;

/** @returns {View} */
function findingsView() {
  /** @type {Finding | undefined} */
  let current;
  const ranks = new Map(data.findings.map((finding, index) => [finding, index + 1]));
  const largest = data.findings.reduce((most, finding) => Math.max(most, finding.waste.share), 0);
  /** @type {Column<Finding>[]} */
  const columns = [
    { title: "#", key: (f) => `${ranks.get(f)}`, cell: (f) => `${ranks.get(f)}`, style: "rank" },
    {
      title: "Kind",
      key: (f) => sectionOf(f.kind).title,
      cell: (f) => kindLabel(f.kind),
      style: "kinds",
    },
    {
      title: "Share",
      key: (f) => f.waste.share,
      cell: (f) => meter(f.waste.share, colourOf(f.kind), largest),
      style: "shares",
    },
    {
      title: "Place",
      key: (f) => f.position,
      cell: (f) => h("a", { href: findingAddress(f), title: f.place }, f.position),
    },
    {
      title: "Function",
      key: (f) => f.site?.function ?? "",
      cell: (f) => h("span", { title: f.site?.function }, f.site?.function),
    },
  ];
  const table = new SortedTable(columns, (finding, row) => {
    row.classList.toggle("minor", !finding.waste.worthwhile);
    row.classList.toggle("current", finding === current);
    row.addEventListener("click", () => (location.hash = findingAddress(finding)));
  });

  const search = searchBox("Search findings");
  const kinds = data.sections.filter((section) =>
    data.findings.some((f) => f.kind === section.kind),
  );
  const options = kinds.map((section) => h("option", { value: section.kind }, section.title));
  const kind = h("select", { "aria-label": "Kind" }, h("option", {}, "All kinds"), options);
  const status = h("span", { class: "faint", role: "status" });
  const refresh = () => {
    const isOfKind = (/** @type {{ kind: string }} */ f) =>
      kind.selectedIndex === 0 || f.kind === kind.value;
    table.show(data.findings.filter((f) => isOfKind(f) && matches(searchedText(f), search.value)));
    const all = data.sections.filter(isOfKind).reduce((sum, section) => sum + section.findings, 0);
    status.textContent = `${table.rows.length} of ${all.toLocaleString("en")}`;
  };
  /** @param {Finding | undefined} finding */
  const go = (finding) => finding && location.replace(findingAddress(finding));
  search.addEventListener("input", refresh);
  search.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    go(table.rows[0]);
    search.blur();
  });
  kind.addEventListener("change", refresh);
  refresh();

  const detail = h("article", { class: "pane detail", tabindex: 0, "aria-label": "Finding" });
  /** @param {string[]} parts A finding's id, a kind, or nothing. */
  const show = ([name]) => {
    const isKind = kinds.some((section) => section.kind === name);
    const named = data.findings.find((finding) => finding.id === name);
    if (isKind || (named && !table.rows.includes(named))) {
      search.value = "";
      kind.value = isKind ? name : "All kinds";
      refresh();
    }
    current = isKind ? table.rows[0] : name ? named : (current ?? table.rows[0]);
    replace(
      detail,
      current ? findingDetail(current) : notice("This page does not list that finding."),
    );
    detail.scrollTop = 0;
    const root = detail.querySelector(".dataflow li.root");
    const graph = root?.closest("div");
    if (root && graph)
      graph.scrollTop =
        root.getBoundingClientRect().top -
        graph.getBoundingClientRect().top -
        graph.clientHeight / 3;
    const index = current ? table.rows.indexOf(current) : -1;
    table.extend(index + 1);
    table.body.querySelector(".current")?.classList.remove("current");
    table.body.rows[index]?.classList.add("current");
    table.body.rows[index]?.scrollIntoView({ block: "nearest" });
  };
  /** @param {string} pressed */
  const key = (pressed) => {
    const index = current ? table.rows.indexOf(current) : -1;
    if (pressed === "j") go(table.rows[index + 1]);
    else if (pressed === "k") go(table.rows[index - 1]);
    else if (pressed === "s")
      location.hash = shownLines(current?.site ?? null)[0]?.address ?? location.hash;
    else return false;
    return true;
  };
  const list = h(
    "section",
    { class: "pane list" },
    h("div", { class: "bar" }, search, kind, status),
    table.element,
  );
  return { element: h("div", { class: "split findings" }, list, detail), show, key };
}

/** @param {Finding} finding */
function searchedText(finding) {
  const { site, kind, place, object, explanation, id } = finding;
  const names = [site?.function, site?.outer_function, site?.file, site?.module];
  return [sectionOf(kind).title, place, object, explanation, id, ...names].join(" ");
}

/** @param {Finding} finding */
function findingDetail(finding) {
  const { site, waste } = finding;
  const facts = [
    finding.object !== null && ["Object", finding.object],
    finding.thread !== null && ["Thread", `${finding.thread}`],
    site?.module && ["Module", site.module],
  ];
  const listing = finding.listing.map((id) => instructionRow(id, site?.site_id));
  return [
    h("div", { class: "heading" }, kindLabel(finding.kind), copyButton(finding)),
    h("h2", {}, finding.place),
    h(
      "p",
      { class: "size" },
      h("b", {}, percent(waste.share)),
      ` of ${waste.of}, ${finding.amount}`,
    ),
    h("p", {}, `${finding.explanation}.`),
    h("p", { class: "fix" }, h("b", {}, "Try: "), `${finding.fix}.`),
    h(
      "dl",
      { class: "facts" },
      facts.map((fact) => fact && [h("dt", {}, fact[0]), h("dd", {}, fact[1])]),
      finding.related.map(({ role, site }) => [h("dt", {}, role), h("dd", {}, placeLink(site))]),
    ),
    shownLines(site).map(({ file, at, line, address }) => [
      h("h3", {}, "Source", h("a", { href: address }, `Open ${fileName(file.path)}`)),
      h("div", { class: "box" }, sourceTable(snippet(file.lines, at), line[0])),
    ]),
    filesOf(site).map(({ file }) => fileNotice(file)),
    finding.graph && [h("h3", {}, "Dataflow"), dataflowFigure(finding.graph)],
    listing.length > 0 && [
      h("h3", {}, "Instructions"),
      h("div", { class: "box" }, listingTable(listing, "Address")),
    ],
    finding.call_path.length > 0 && [
      h("h3", {}, "Heaviest call path", h("a", { href: `#flame/${finding.kind}` }, "All paths")),
      h(
        "ol",
        { class: "path" },
        finding.call_path.map((call) => h("li", {}, placeLink(call))),
      ),
    ],
  ];
}

/**
 * The lines around one, without the indentation that they share.
 * @param {SourceLine[]} all
 * @param {number} at
 * @returns {SourceLine[]}
 */
function snippet(all, at) {
  const lines = all.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1);
  const indent = Math.min(
    ...lines.map(([, text]) => text.search(/\S/)).filter((start) => start >= 0),
  );
  // A line that is aligned far to the right would be out of sight.
  return lines.map(([number, text, sites]) => [
    number,
    text.slice(indent).replace(/^ {24,}/, " ".repeat(24)),
    sites,
  ]);
}

/** @param {Place} place */
function placeLink(place) {
  const offset = place.address === null ? "" : `+0x${place.address.toString(16)}`;
  const position =
    place.file && place.line
      ? `${fileName(place.file)}:${place.line}`
      : `${place.module ?? ""}${offset}`;
  const shown = shownLines(place)[0];
  const link = shown
    ? h("a", { href: shown.address }, position)
    : h("span", { class: "faint" }, position);
  return [place.function && h("code", {}, place.function), " ", link];
}

/** @param {Finding} finding */
function copyButton(finding) {
  const button = h("button", { type: "button" }, "Copy link");
  button.addEventListener("click", async () => {
    location.replace(findingAddress(finding));
    try {
      await navigator.clipboard.writeText(location.href);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Copy it from the address bar";
    }
  });
  return button;
}
