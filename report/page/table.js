// Tables that sort by any column.

/** Rows are made this many at a time, so that a long table does not slow the page. */
const PAGE = 100;

/** @template Row */
class SortedTable {
  /**
   * @param {Column<Row>[]} columns
   * @param {(row: Row, element: HTMLTableRowElement) => void} [decorate]
   */
  constructor(columns, decorate) {
    this.columns = columns;
    this.decorate = decorate;
    /** @type {Row[]} */
    this.rows = [];
    /** @type {{ column: number, sign: number } | null} */
    this.order = null;
    this.body = h("tbody");
    this.heads = columns.map((column, index) => {
      const button = h("button", { type: "button" }, column.title);
      button.addEventListener("click", () => this.sortBy(index));
      return h("th", { scope: "col", class: column.style }, button);
    });
    this.more = h("button", { type: "button", class: "more" });
    this.more.addEventListener("click", () => this.extend(this.body.rows.length + PAGE));
    const table = h(
      "table",
      { class: "sorted" },
      h("thead", {}, h("tr", {}, this.heads)),
      this.body,
    );
    this.element = h("div", { class: "scroll" }, table, this.more);
  }

  /** @param {number} column */
  sortBy(column) {
    const isNumber = this.rows.some((row) => typeof this.columns[column].key(row) === "number");
    const sign = this.order?.column === column ? -this.order.sign : isNumber ? -1 : 1;
    this.order = { column, sign };
    this.heads.forEach((head) => head.removeAttribute("aria-sort"));
    this.heads[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    this.show(this.rows);
  }

  /** @param {Row[]} rows */
  show(rows) {
    this.rows = [...rows];
    if (this.order) {
      const { key } = this.columns[this.order.column];
      const { sign } = this.order;
      const { compare } = new Intl.Collator("en", { numeric: true });
      this.rows.sort((first, second) => {
        const [a, b] = [key(first), key(second)];
        return sign * (typeof a === "number" ? a - Number(b) : compare(a, String(b)));
      });
    }
    this.body.replaceChildren();
    this.extend(PAGE);
  }

  /** @param {number} length How many rows must be in the document. */
  extend(length) {
    for (const row of this.rows.slice(this.body.rows.length, length)) {
      const cells = this.columns.map((column) =>
        h("td", { class: column.style }, column.cell(row)),
      );
      const element = h("tr", {}, cells);
      this.decorate?.(row, element);
      this.body.append(element);
    }
    const left = this.rows.length - this.body.rows.length;
    this.more.hidden = left === 0;
    this.more.textContent = `Show ${Math.min(left, PAGE)} more of ${left}`;
  }
}

/**
 * A table of figures with its heading, and a function that searches it.
 * @param {DataTable} source
 */
function dataTable(source) {
  const formats = { count, size, share: meter };
  /** @type {Column<DataTable["rows"][0]>[]} */
  const columns = source.columns.map(([title, format], index) => ({
    title,
    key: (row) => row[index] ?? (format === "text" ? "" : -1),
    cell: (row) => {
      const value = row[index];
      if (value === null) return "";
      return format === "text" ? String(value) : formats[format](Number(value));
    },
    style: format === "text" ? "words" : "number",
  }));
  const table = new SortedTable(columns);
  /** @param {string} words */
  const search = (words) => table.show(source.rows.filter((row) => matches(row.join(" "), words)));
  search("");
  const heading = [h("h2", {}, source.title), h("p", { class: "faint" }, source.note)];
  return { element: h("section", { class: "card" }, heading, table.element), search };
}
