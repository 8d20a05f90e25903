// The first view: a verdict for each analysis, and where to start.

/** How many findings the overview leads with. */
const LEADING = 6;

/** @returns {View} */
function overviewView() {
  const unoptimised = "This looks like a build without optimisation; record one with -O2 -g";
  const warnings = [data.filter, ...data.warnings, data.unoptimised && unoptimised];
  const leftOut = data.sections.flatMap((section) => section.left_out ?? []);
  const leading = leadingFindings();
  const unlisted = "Some findings are worth a look, but --top leaves them out of this page.";
  const style = data.all_clear ? "card clean" : "card conclusion";
  const closing = h("p", { class: style }, data.conclusion ?? unlisted);
  const element = h(
    "div",
    { class: "page" },
    warnings.map((warning) => warning && notice(sentence(warning))),
    data.sections.length > 0 &&
      h(
        "div",
        { class: "overview" },
        h(
          "section",
          {},
          h("h2", {}, "Verdicts"),
          h("div", { class: "card verdicts" }, data.sections.map(verdict)),
          leftOut.length > 0 &&
            h("p", { class: "faint" }, `Left out of the findings: ${leftOut.join(", ")}.`),
        ),
        h("section", {}, h("h2", {}, "Start here"), leading.length ? leading.map(teaser) : closing),
      ),
    h("p", { class: "faint" }, `Trace ${data.trace}`),
  );
  return { element };
}

/** Each kind's largest comes first, or redundant loads would crowd out all else. */
function leadingFindings() {
  const worthwhile = data.findings.filter((finding) => finding.waste.worthwhile);
  const largest = worthwhile.filter((a) => worthwhile.find((b) => b.kind === a.kind) === a);
  return [...new Set([...largest, ...worthwhile])].slice(0, LEADING);
}

/** @param {Section} section */
function verdict(section) {
  const title = kindLabel(section.kind);
  const isListed = data.findings.some((finding) => finding.kind === section.kind);
  const summary = sentence(section.summary);
  const figures = [
    ...section.notes.map((note) => h("p", {}, note)),
    ...(section.table.length > 0 ? [smallTable(section.table)] : []),
  ];
  return h(
    "article",
    {},
    h("h3", {}, isListed ? h("a", { href: `#findings/${section.kind}` }, title) : title),
    meter(section.waste.share, colourOf(section.kind)),
    h("span", { class: `verdict ${section.verdict.split(" ")[0]}` }, section.verdict),
    figures.length > 0 ? h("details", {}, h("summary", {}, summary), figures) : h("p", {}, summary),
  );
}

/** @param {string[][]} table The heading first. */
function smallTable([head, ...rows]) {
  const heading = h(
    "tr",
    {},
    head.map((cell) => h("th", { scope: "col" }, cell)),
  );
  return h(
    "table",
    { class: "small" },
    heading,
    rows.map((row) =>
      h(
        "tr",
        {},
        row.map((cell) => h("td", {}, cell)),
      ),
    ),
  );
}

/** @param {Finding} finding */
function teaser(finding) {
  const line = shownLines(finding.site)[0]?.line;
  return h(
    "a",
    { class: `card teaser ${colourOf(finding.kind)}`, href: findingAddress(finding) },
    h(
      "div",
      {},
      h("b", { class: "figure" }, percent(finding.waste.share)),
      h("small", { class: "faint" }, `of ${finding.waste.of}`),
    ),
    h(
      "span",
      {},
      h("span", { class: "heading" }, kindLabel(finding.kind), h("strong", {}, finding.place)),
      line && h("code", {}, line[1].trim()),
      h("span", { class: "faint" }, sentence(finding.fix)),
    ),
  );
}
