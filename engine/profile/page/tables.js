/** The report's tables, one at a time. Sorting and filtering cover every row, and the first are drawn. */
class Tables {
  static MAX_ROWS = 300;

  constructor(onRow) {
    this.onRow = onRow;
    const hasOwnView = (table) => table.key === "time" || table.key === "memory" || (table.key === "ranks" && table.rows < 2);
    this.tables = data.tables.filter((table) => table.rows > 0 && !hasOwnView(table));
    for (const table of this.tables) {
      table.tab = element("button", { role: "tab", onclick: () => this.open(table) }, table.title);
      const saysSomething = ({ key }, place) => place === 0 || profile[table.key].some((row) => row[key]);
      table.columns = table.columns.filter((column, place) => column.heading && saysSomething(column, place));
      byId("tabs").append(table.tab);
    }
    byId("filter").addEventListener("input", () => this.fill());
    byId("tables").hidden = this.tables.length === 0;
    if (this.tables.length > 0) this.open(this.tables[0]);
  }

  open(table) {
    Object.assign(this, { table, sortKey: null });
    for (const other of this.tables) other.tab.ariaSelected = other === table;
    this.fill();
  }

  isText(key) {
    return typeof profile[this.table.key][0][key] === "string";
  }

  sortBy(key) {
    this.direction = key === this.sortKey ? -this.direction : this.isText(key) ? 1 : -1;
    this.sortKey = key;
    this.fill();
  }

  rows() {
    const wanted = byId("filter").value.toLowerCase();
    const matches = (value) => typeof value === "string" && value.toLowerCase().includes(wanted);
    const rows = profile[this.table.key].filter((row) => !wanted || Object.values(row).some(matches));
    const key = this.sortKey;
    return key ? rows.sort((a, b) => this.direction * ((a[key] > b[key]) - (a[key] < b[key]))) : rows;
  }

  fill() {
    const { columns } = this.table;
    const align = (key) => (this.isText(key) ? "" : "number");
    const heading = ({ key, heading }) => {
      const ariaSort = key !== this.sortKey ? null : this.direction > 0 ? "ascending" : "descending";
      const properties = { className: align(key), ariaSort, onclick: () => this.sortBy(key) };
      return element("th", properties, heading.replace(/ ms$/, ""));
    };
    const line = (row) => {
      const isFlagged = row.is_slow || (this.table.key === "ranks" && row.rank === profile.straggler);
      const cells = columns.map(({ key }) => element("td", { className: align(key), title: row[key] }, valueText(key, row[key])));
      if (row.depth && !this.sortKey) cells[0].style.paddingLeft = `${8 + 14 * row.depth}px`;
      return element("tr", { className: isFlagged ? "flagged" : "", onclick: () => this.onRow(row) }, ...cells);
    };
    const shown = this.rows().slice(0, Tables.MAX_ROWS);
    byId("row-count").textContent = shown.length < this.table.rows ? `${shown.length} of ${this.table.rows}` : "";
    byId("table").replaceChildren(
      element("thead", {}, element("tr", {}, ...columns.map(heading))),
      element("tbody", {}, ...shown.map(line)),
    );
  }
}

/** The bytes that each rank sent to each other one. */
class TrafficMatrix {
  static MARGIN = 26;

  constructor(canvas) {
    this.canvas = canvas;
    this.size = profile.traffic.reduce((most, { from, to }) => Math.max(most, from, to), 0) + 1;
    this.pairs = new Map(profile.traffic.map((pair) => [`${pair.from} ${pair.to}`, pair]));
    addTooltip(canvas, (x, y) => {
      const [to, from] = [x, y].map((pixel) => Math.floor((pixel - TrafficMatrix.MARGIN) / this.cell));
      const pair = this.pairs.get(`${from} ${to}`);
      return pair && [`Rank ${from} to rank ${to}`, `${bytesText(pair.bytes)} in ${pair.exchanges} exchanges`];
    });
  }

  draw() {
    const { MARGIN } = TrafficMatrix;
    const side = Math.min(this.canvas.clientWidth, 420);
    const cell = (this.cell = (side - MARGIN) / this.size);
    const context = freshContext(this.canvas, side);
    const [accent, muted, text] = ["accent", "muted", "text"].map(theme);
    const middle = (rank) => MARGIN + (rank + 0.5) * cell;
    context.textAlign = "center";
    context.fillStyle = theme("band");
    context.fillRect(MARGIN, MARGIN, side - MARGIN, side - MARGIN);
    context.fillStyle = muted;
    for (let rank = 0; rank < this.size; rank += Math.ceil(24 / cell)) {
      context.fillText(rank, middle(rank), MARGIN / 2);
      context.fillText(rank, MARGIN / 2, middle(rank));
    }
    const most = profile.traffic.reduce((bytes, pair) => Math.max(bytes, pair.bytes), 1);
    const inner = cell > 8 ? cell - 2 : cell;
    for (const { from, to, bytes } of profile.traffic) {
      context.fillStyle = accent;
      context.globalAlpha = 0.15 + (0.85 * bytes) / most;
      context.fillRect(middle(to) - inner / 2, middle(from) - inner / 2, inner, inner);
      context.globalAlpha = 1;
      context.fillStyle = bytes > most / 2 ? "white" : text;
      if (cell > 46) context.fillText(bytesText(bytes), middle(to), middle(from));
    }
  }
}
