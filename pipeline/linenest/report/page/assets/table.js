// Tables that sort, filter and turn pages. Only the rows of one page are ever elements.

const collator = new Intl.Collator("en", { numeric: true });

function heading(column, label = column.name) {
  const unit = column.unit ? [html("small", {}, column.unit)] : [];
  return html("th", { class: column.isText ? "text" : "", scope: "col" }, label, ...unit);
}

function cell(column, row) {
  const value = column.values[row];
  if (column.isText) return html("td", { class: "text", title: value }, value);
  if (column.places === undefined) return html("td", {}, String(value));
  return html("td", {}, ...withError(value, column.errors?.[row], column.places));
}

/** Return a small table of some columns' headings and rows of ready-made cells. */
function plainTable(columns, rows) {
  const cells = (row) => row.map((parts, i) => html("td", { class: columns[i].isText ? "text" : "" }, ...parts));
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, ...columns.map((column) => heading(column)))),
    html("tbody", {}, ...rows.map((row) => html("tr", {}, ...cells(row)))),
  );
}

const swatch = (index) => html("span", { class: "swatch", style: `background: ${colourOf(index)}` });

class SortableTable {
  /** `onPick`, if given, is called with the index of the row that the user chooses. */
  constructor(container, columns, { pageSize = 20, onPick = null } = {}) {
    Object.assign(this, { columns, pageSize, onPick, page: 0, picked: -1, query: "" });
    this.sorted = range(columns[0].values.length);
    this.headings = columns.map((column, index) =>
      heading(column, html("button", { click: () => this.sortBy(index) }, column.name)),
    );
    this.body = html("tbody");
    this.count = html("span", { class: "quiet push" });
    this.buttons = [-1, 1].map((by) =>
      html("button", { click: () => this.turn(by) }, by < 0 ? "Previous" : "Next"),
    );
    const filter = (event) => this.filter(event.target.value);
    const search = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", input: filter });
    const pager = html("div", { class: "segments" }, ...this.buttons);
    const controls = html("div", { class: "controls" }, search, this.count, pager);
    controls.hidden = this.sorted.length <= pageSize;
    const table = html("table", {}, html("thead", {}, html("tr", {}, ...this.headings)), this.body);
    if (onPick) fill(table, { class: "pick", tabindex: 0, keydown: (event) => this.step(event) }, []);
    container.replaceChildren(controls, html("div", { class: "scroll" }, table));
    this.filter("");
  }

  sortBy(index) {
    const { values, isText } = this.columns[index];
    const sign = this.headings[index].ariaSort === "ascending" ? -1 : 1;
    for (const other of this.headings) other.removeAttribute("aria-sort");
    this.headings[index].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = isText ? collator.compare : (a, b) => a - b;
    const isBlank = (row) => values[row] === null || values[row] === "";
    this.sorted.sort((a, b) => isBlank(a) - isBlank(b) || sign * compare(values[a], values[b]));
    this.filter(this.query);
  }

  /** Keep the rows that have every word of the query, in their text or as a whole number. */
  filter(query) {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    const has = (row, word) =>
      this.columns.some(({ values, isText }, index) =>
        isText ? values[row].toLowerCase().includes(word) : index === 0 && String(values[row]) === word,
      );
    Object.assign(this, { query, page: 0 });
    this.rows = this.sorted.filter((row) => words.every((word) => has(row, word)));
    this.draw();
  }

  turn(by) {
    this.page += by;
    this.draw();
  }

  step(event) {
    const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!by || !this.rows.length) return;
    event.preventDefault();
    this.pick(this.rows[clamp(this.rows.indexOf(this.picked) + by, 0, this.rows.length - 1)]);
  }

  pick(row) {
    this.picked = row;
    this.page = Math.floor(this.rows.indexOf(row) / this.pageSize);
    this.draw();
    this.onPick(row);
  }

  draw() {
    const first = this.page * this.pageSize;
    const shown = this.rows.slice(first, first + this.pageSize);
    const line = (row) => {
      const picking = { "aria-selected": row === this.picked, click: () => this.pick(row) };
      return html("tr", this.onPick ? picking : {}, ...this.columns.map((column) => cell(column, row)));
    };
    this.body.replaceChildren(...shown.map(line));
    const [from, to, all] = [first + 1, first + shown.length, this.rows.length].map((n) => n.toLocaleString("en"));
    this.count.textContent = shown.length ? `${from} to ${to} of ${all}` : "No row matches";
    this.buttons[0].disabled = first === 0;
    this.buttons[1].disabled = first + shown.length >= this.rows.length;
  }
}

for (const container of document.querySelectorAll(".table[data-block]")) {
  unpack(container.dataset.block).then((columns) => new SortableTable(container, columns));
}
