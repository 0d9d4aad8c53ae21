// Tables that sort, filter and turn pages. Only the rows of one page are ever elements.

const collator = new Intl.Collator("en", { numeric: true });
const FILTER_HELP = 'Words, numbers as shown, or tests of a column: z>2.5 ion=CIV status!=failed flags="poor fit"';

function heading(column, label = column.name) {
  const unit = column.unit ? [html("small", {}, column.unit)] : [];
  return html("th", { class: column.isText ? "text" : "", scope: "col" }, label, ...unit);
}

/** Return the decimal places to which a cell is shown. */
const placesOf = ({ places, err, lo, hi }, row) => placesShowing(err?.[row] ?? (hi?.[row] - lo?.[row]) / 2, places);

function cell(column, row) {
  const { name, values, lo, hi } = column;
  const [value, mark] = [values[row], column.mark?.[row]];
  const places = column.places === undefined ? undefined : placesOf(column, row);
  if (column.isText) return html("td", { class: "text", title: value, "data-column": name, "data-value": value }, value);
  if (places === undefined) return html("td", {}, String(value));
  if (value !== null && mark === "<") return html("td", { class: "limit" }, `< ${number(value, places)}`);
  const parts = withError(value, column.err?.[row], places);
  if ([value, lo?.[row], hi?.[row]].every(Number.isFinite)) {
    const ends = [`+${number(hi[row] - value, places)}`, `−${number(value - lo[row], places)}`];
    parts.push(html("span", { class: "error ends" }, ...ends.map((end) => html("span", {}, end))));
  }
  if (mark && value !== null) parts.unshift(tag(mark), " ");
  return html("td", {}, ...parts);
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
const plain = (text) => text.toLowerCase().replaceAll("_", " ").replaceAll("−", "-");

/** Return a test of a row for each term of a query. */
function testsOf(query, columns) {
  const terms = query.matchAll(/(?:(\w+)\s*([<>!]=|[<>=])\s*)?(?:"([^"]*)"?|(\S+))/g);
  return [...terms].map(([whole, name, sign, phrase, word]) => {
    const column = columns.find((each) => each.name.toLowerCase() === name?.toLowerCase());
    const text = plain(name && !column ? whole : (phrase ?? word));
    const isDecimal = /^-?\d*\.\d*$/.test(text);
    const shows = (each, row) =>
      isDecimal && each.places !== undefined
        ? plain(number(each.values[row], placesOf(each, row))).startsWith(text)
        : String(each.values[row]) === text;
    if (!column) {
      const has = (each, row) =>
        each.isText
          ? plain(each.values[row]).includes(text)
          : (each.mark?.[row] === text && each.values[row] !== null) || ((isDecimal || each === columns[0]) && shows(each, row));
      return (row) => columns.some((each) => has(each, row));
    }
    const { values, isText, mark } = column;
    const names = (row) => plain(values[row]).split(", ").some((item) => ` ${item} `.includes(` ${text} `));
    const equals = isText ? names : (row) => shows(column, row) || values[row] === Number(text);
    if (sign === "!=") return (row) => !equals(row);
    if (isText || sign === "=") return equals;
    const side = sign[0] === "<" ? -1 : 1;
    const passes = (value) => Math.sign(value - text) === side || (sign[1] && value === Number(text));
    // An upper limit is not known to be above anything.
    return (row) => values[row] !== null && passes(values[row]) && (side < 0 || mark?.[row] !== "<");
  });
}

class SortableTable {
  /**
   * `prefix` begins the table's names in the address. `onPick` is called with the row that is
   * chosen, or with -1 if none is left, and `keys` are the columns that tell rows apart.
   * Each word in the columns `facets` gets a button that filters by it.
   */
  constructor(container, columns, { prefix = "", onPick = null, keys = [], facets = [], pageSize = 20 }) {
    Object.assign(this, { columns, prefix, pageSize, onPick, page: 0, picked: -1, sort: "" });
    const named = (name) => columns.find((column) => column.name === name);
    this.keys = keys.map(named);
    this.sorted = range(columns[0].values.length);
    this.headings = columns.map((column) => {
      const click = () => this.change({ sort: this.sort === column.name ? `-${column.name}` : column.name });
      return heading(column, html("button", { click }, column.name));
    });
    this.body = html("tbody");
    this.count = html("span", { class: "quiet push" });
    this.buttons = [-1, 1].map((by) =>
      html("button", { click: () => this.turnTo(this.page + by) }, by < 0 ? "Previous" : "Next"),
    );
    this.search = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", title: FILTER_HELP });
    this.search.addEventListener("input", () => this.change({}));
    this.search.value = address.get(`${prefix}filter`) ?? "";
    const pager = html("div", { class: "segments" }, ...this.buttons);
    pager.hidden = this.sorted.length <= pageSize;
    const controls = html("div", { class: "controls" }, this.search, this.count, pager);
    controls.hidden = !this.search.value && this.sorted.length <= (onPick ? 1 : pageSize);
    this.chips = this.sorted.length > 1 ? facets.map(named).flatMap((column) => this.chipsOf(column)) : [];
    const table = html("table", onPick ? { class: "pick" } : {}, html("thead", {}, html("tr", {}, ...this.headings)), this.body);
    this.notice = html("p", { class: "advice lost" });
    container.replaceChildren(this.notice, controls, html("div", { class: "chips" }, ...this.chips), html("div", { class: "scroll" }, table));

    this.arrange(address.get(`${prefix}sort`) ?? "");
    const asked = this.keys.filter(({ name }) => address.has(name));
    const isAsked = (row) => asked.every(({ name, values }) => address.get(name) === String(values[row]));
    const hasFit = (row) => named("status").values[row] !== "failed";
    if (onPick) this.pick(this.rows.find(asked.length || this.sort ? isAsked : hasFit) ?? this.rows[0] ?? -1);
    else this.draw();
    if (asked.length && !this.rows.some(isAsked)) {
      const wanted = asked.map(({ name }) => `${name} ${address.get(name)}`).join(", ");
      this.notice.append(`The address names ${wanted}, which is not among these rows.`);
    }
    if (onPick && this.sorted.length > 1) onArrows({ ArrowUp: -1, ArrowDown: 1 }, (by) => this.step(by));
  }

  chipsOf({ name, values, order }) {
    const counts = new Map();
    const rows = order ? [...this.sorted].sort((a, b) => order[a] - order[b]) : this.sorted;
    for (const word of rows.flatMap((row) => values[row].split(", ")).filter(Boolean)) {
      counts.set(word, (counts.get(word) ?? 0) + 1);
    }
    return [...counts].map(([word, count]) => {
      const value = `${name}="${word}"`;
      const click = () => {
        const query = this.search.value;
        this.search.value = (query.includes(value) ? query.replace(value, "") : `${query} ${value}`).trim();
        this.change({});
      };
      return html("button", { value, click, "data-column": name }, `${word} `, html("small", {}, count.toLocaleString("en")));
    });
  }

  change({ sort = this.sort }) {
    this.arrange(sort);
    remember({ [`${this.prefix}filter`]: this.search.value, [`${this.prefix}sort`]: this.sort });
    this.turnTo(0);
  }

  /** Filter the rows, and sort them by a column's name, downward if a minus comes first. */
  arrange(sort) {
    const index = this.columns.findIndex(({ name }) => name === sort.replace(/^-/, ""));
    if (index >= 0 && sort !== this.sort) {
      const { values, isText, mark, order = values } = this.columns[index];
      const sign = sort.startsWith("-") ? -1 : 1;
      for (const other of this.headings) other.removeAttribute("aria-sort");
      this.headings[index].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const compare = isText && order === values ? collator.compare : (a, b) => a - b;
      // In either direction, measurements come before limits and blanks come last.
      const rank = values.map((value, row) => (value === null || value === "" ? 2 : Number(mark?.[row] === "<")));
      this.sorted.sort((a, b) => rank[a] - rank[b] || sign * compare(order[a], order[b]) || a - b);
      this.sort = sort;
    }
    const tests = testsOf(this.search.value, this.columns);
    this.rows = this.sorted.filter((row) => tests.every((test) => test(row)));
    for (const chip of this.chips) chip.ariaPressed = this.search.value.includes(chip.value);
  }

  get shown() {
    return this.rows.slice(this.page * this.pageSize, (this.page + 1) * this.pageSize);
  }

  /** The chosen row is always one that is shown, so the arrow keys never jump. */
  turnTo(page) {
    this.page = page;
    if (this.onPick && !this.shown.includes(this.picked)) this.choose(this.shown[0] ?? -1);
    else this.draw();
  }

  step(by) {
    if (!this.rows.length) return;
    this.choose(this.rows[clamp(this.rows.indexOf(this.picked) + by, 0, this.rows.length - 1)]);
    this.body.querySelector('[aria-selected="true"]').scrollIntoView({ block: "nearest" });
  }

  choose(row) {
    this.notice.replaceChildren();
    remember(Object.fromEntries(this.keys.map(({ name, values }) => [name, values[row]])));
    this.pick(row);
  }

  pick(row) {
    this.picked = row;
    this.page = Math.floor(Math.max(this.rows.indexOf(row), 0) / this.pageSize);
    this.draw();
    this.onPick(row);
  }

  draw() {
    const { shown } = this;
    const first = this.page * this.pageSize;
    const line = (row) => {
      const picking = { "aria-selected": row === this.picked, click: () => this.choose(row) };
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
  const name = container.dataset.block;
  unpack(name).then((columns) => new SortableTable(container, columns, { prefix: `${name.replace("table-", "")}.` }));
}
