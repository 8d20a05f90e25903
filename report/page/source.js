// Source files and instructions, each line with how often it ran and what it wastes.

/** Smaller shares get no mark, since they would hide those that matter. */
const LEAST_MARK = 0.001;

const fileIndex = new Map(data.files.map((file, index) => [file.path, index]));

/**
 * The files that a place is in: its own, and the one that it was inlined into.
 * @param {Place | null} place
 */
function filesOf(place) {
  if (!place) return [];
  const own = { path: place.file, number: place.line };
  const outer = { path: place.outer_file, number: place.outer_line };
  return (outer.path === own.path ? [own] : [own, outer]).flatMap(({ path, number }) => {
    const index = fileIndex.get(path ?? "");
    return index === undefined ? [] : [{ index, file: data.files[index], number }];
  });
}

/**
 * Those of them that the page has the line of.
 * @param {Place | null} place
 */
function shownLines(place) {
  return filesOf(place).flatMap(({ index, file, number }) => {
    const at = file.lines.findIndex((line) => line[0] === number);
    return at < 0
      ? []
      : [{ file, at, line: file.lines[at], address: `#source/${index}/${number}` }];
  });
}

/**
 * A link to each finding that some instructions are part of, with their share.
 * @param {number[]} sites
 */
function wasteMarks(sites) {
  /** @type {Map<number, number>} */
  const amounts = new Map();
  for (const [index, amount] of sites.flatMap((id) => data.sites[id][4])) {
    amounts.set(index, (amounts.get(index) ?? 0) + amount);
  }
  const marks = [...amounts]
    .sort((a, b) => a[0] - b[0])
    .map(([index, amount]) => {
      const finding = data.findings[index];
      return { finding, share: (finding.waste.share * amount) / finding.waste.amount };
    });
  return marks
    .filter(({ share }) => share >= LEAST_MARK)
    .map(({ finding, share }) => {
      const title = `${sectionOf(finding.kind).title}: ${percent(share)} of ${finding.waste.of}`;
      const style = `mark ${colourOf(finding.kind)}`;
      return h(
        "a",
        { class: style, href: findingAddress(finding), title, "aria-label": title },
        percent(share),
      );
    });
}

/** @param {number[]} sites */
function executions(sites) {
  return sites.reduce((sum, id) => sum + data.sites[id][2], 0);
}

/**
 * @param {number} id
 * @param {number | null | undefined} current The instruction to point out.
 */
function instructionRow(id, current) {
  const [address, text, runs] = data.sites[id];
  return h(
    "tr",
    { class: `instruction${id === current ? " current" : ""}` },
    h("td", { class: "marks" }, wasteMarks([id])),
    h("td", { class: "runs" }, count(runs)),
    h("td", { class: "position" }, address),
    h("td", { class: "text" }, text),
  );
}

/**
 * @param {Child} rows
 * @param {string} position What the third column holds.
 */
function listingTable(rows, position) {
  const heads = ["Waste", position === "Line" ? "Instructions" : "Runs", position, ""];
  const head = h(
    "tr",
    {},
    heads.map((title) => h("th", { scope: "col" }, title)),
  );
  return h("table", { class: "listing" }, h("thead", {}, head), h("tbody", {}, rows));
}

/**
 * Lines of source. The number of one that ran is a button, which lists its instructions.
 * @param {SourceLine[]} lines
 * @param {number | null} current The line to point out.
 */
function sourceTable(lines, current) {
  const hottest = lines.reduce((most, line) => Math.max(most, executions(line[2])), 1);
  const rows = lines.map(([number, text, sites], index) => {
    const runs = executions(sites);
    const button =
      sites.length > 0 && h("button", { type: "button", "aria-expanded": "false" }, `${number}`);
    const row = h(
      "tr",
      { class: number === current && "current", "data-line": number },
      h("td", { class: "marks" }, wasteMarks(sites)),
      h(
        "td",
        { class: "runs", style: runs > 0 && `--heat:${(100 * runs) / hottest}%` },
        runs > 0 && count(runs),
      ),
      h("td", { class: "position" }, button || `${number}`),
      h("td", { class: "text" }, text),
    );
    if (button) {
      /** @type {HTMLElement[]} */
      let open = [];
      button.addEventListener("click", () => {
        open.forEach((element) => element.remove());
        open = open.length > 0 ? [] : sites.map((id) => instructionRow(id, null));
        row.after(...open);
        button.setAttribute("aria-expanded", String(open.length > 0));
      });
    }
    const follows = index === 0 || lines[index - 1][0] + 1 === number;
    return [!follows && h("tr", { class: "gap" }, h("td", { colspan: 4 }, "⋯")), row];
  });
  return listingTable(rows, "Line");
}

/** @param {SourceFile} file */
function fileNotice(file) {
  return file.note !== null && notice(`${file.path} ${file.note}.`);
}

/** @returns {View} */
function sourceView() {
  const links = data.files.map((file, index) => {
    const here = data.findings.filter((f) =>
      filesOf(f.site).some((found) => found.index === index),
    );
    const link = h(
      "a",
      { href: `#source/${index}`, title: file.path, class: file.lines.length === 0 && "faint" },
      h("span", {}, fileName(file.path)),
      h("small", {}, file.lines.length > 0 ? `${here.length}` : "not shown"),
    );
    return { link, file, here };
  });
  const available = links.toSorted(
    (a, b) => Number(!a.file.lines.length) - Number(!b.file.lines.length),
  );
  const pane = h("section", { class: "pane", tabindex: 0, "aria-label": "Source" });
  const files = h(
    "nav",
    { class: "files", "aria-label": "Files" },
    available.map(({ link }) => link),
  );
  /** @param {string[]} parts */
  const show = ([index, line]) => {
    const { link, file, here } = links[Number(index)] ?? available[0];
    links.forEach((other) => other.link.setAttribute("aria-current", String(other.link === link)));
    const first = filesOf(here[0]?.site ?? null).find((found) => found.file === file);
    const current = line ? Number(line) : (first?.number ?? null);
    const kinds = [...new Set(here.filter((f) => f.waste.share >= LEAST_MARK).map((f) => f.kind))];
    replace(
      pane,
      h(
        "div",
        { class: "bar" },
        h("h2", {}, file.path),
        file.lines.length > 0 && kinds.map(kindLabel),
      ),
      fileNotice(file),
      file.lines.length > 0 && h("div", { class: "scroll" }, sourceTable(file.lines, current)),
    );
    const row = pane.querySelector(".current");
    if (line) row?.querySelector("button")?.click();
    row?.scrollIntoView({ block: "center" });
  };
  return { element: h("div", { class: "split source" }, files, pane), show };
}
