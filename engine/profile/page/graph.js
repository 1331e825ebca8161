/** The nodes around the chosen one from left to right, with the critical path along the middle. */
class GraphView {
  static HEIGHT = 264;
  static MAX_NODES = 48;
  static COLUMNS = 12;

  constructor(canvas, choice) {
    this.choice = choice;
    this.groups = new Map();
    this.connect();
    this.view = new Viewport(canvas, {
      margin: 0,
      leastSpan: 4,
      draw: () => this.draw(),
      click: (x, y) => selection.choose(this.nodeAt(x, y)),
    });
    const names = [...this.groups.keys()].sort(new Intl.Collator("en", { numeric: true }).compare);
    choice.append(...names.map((name) => element("option", {}, name)));
    choice.hidden = names.length < 2;
    choice.addEventListener("change", () => {
      const members = this.groups.get(choice.value);
      selection.choose(members.reduce((best, node) => (busyMs(node) > busyMs(best) ? node : best)));
    });
    selection.addEventListener("change", () => this.follow(selection.node));
    addTooltip(canvas, (x, y) => {
      const node = this.nodeAt(x, y);
      return node && [node.name, `${node.op}, ${valueText("_ms", node.row?.mean_ms ?? 0)}`];
    });
    this.show(names[0], "");
  }

  // An edge that runs against the order of firing is one trip of a loop feeding the next.
  connect() {
    data.graph.order.forEach((place, turn) => {
      const node = Object.assign(nodes[place], { turn, earlier: [], later: [] });
      node.group = `graph ${node.graph}, rank ${node.rank}${node.phase && `, ${node.phase}`}`;
      if (!this.groups.has(node.group)) this.groups.set(node.group, []);
      this.groups.get(node.group).push(node);
    });
    for (const [from, to] of data.graph.edges.map((ends) => ends.map((place) => nodes[place]))) {
      if (!(from.turn < to.turn)) continue;
      from.later.push(to);
      to.earlier.push(from);
    }
    data.graph.path.forEach((place, link) => {
      const [node, before] = [nodes[place], nodes[data.graph.path[link - 1]]];
      (node.criticalSources ??= new Set()).add(before);
    });
  }

  /** The outermost module around a node that has few enough nodes to read, or else its own. */
  scopeOf(node) {
    const parts = node.module.split(".");
    const paths = ["", ...parts.map((_, last) => parts.slice(0, last + 1).join("."))];
    const isSmall = (path) => this.groups.get(node.group).filter((one) => isWithin(one, path)).length <= GraphView.MAX_NODES;
    return paths.find(isSmall) ?? node.module;
  }

  show(group, scope) {
    this.group = this.choice.value = group;
    this.scope = byId("scope").textContent = scope;
    this.members = (this.groups.get(group) ?? []).filter((node) => isWithin(node, scope));
    // Where the module is too large, its own nodes stand for it.
    if (this.members.length > GraphView.MAX_NODES) this.members = this.members.filter((node) => node.module === scope);
    const shown = new Set(this.members);
    for (const node of this.members) {
      node.sources = node.earlier.filter((one) => shown.has(one));
      node.targets = node.later.filter((one) => shown.has(one));
    }
    this.placeInColumns();
    this.placeInRows();
    this.longest = this.members.reduce((most, node) => Math.max(most, node.row?.total_ms ?? 0), 1e-9);
    this.view.extent = this.members.reduce((most, node) => Math.max(most, node.column), 0) + 2;
    this.view.show(0, nodes.length <= GraphView.MAX_NODES ? this.view.extent : GraphView.COLUMNS);
  }

  follow(node) {
    if (node?.group && !this.members.includes(node)) this.show(node.group, this.scopeOf(node));
    const { from, span } = this.view;
    const isOutside = node?.column < from || node?.column + 1 > from + span;
    this.view.show(isOutside ? node.column - span / 2 : from, span);
  }

  // A node that needs only the inputs, such as a weight, stands just before its first reader.
  placeInColumns() {
    for (const node of this.members) node.column = node.sources.reduce((most, one) => Math.max(most, one.column + 1), 0);
    for (const node of this.members) {
      const isSource = node.op !== "Input" && node.sources.every((one) => one.op === "Input");
      if (!isSource || node.targets.length === 0) continue;
      node.column = node.targets.reduce((least, one) => Math.min(least, one.column), Infinity) - 1;
    }
  }

  // Each takes the free row nearest to its source's, and the nodes that matter most choose first.
  placeInRows() {
    const columns = [];
    for (const node of this.members) (columns[node.column] ??= []).push(node);
    const weight = (node) => (node.criticalSources ? 1e12 : 0) + (node.row?.total_ms ?? 0);
    this.reach = 1;
    columns.forEach((column) => {
      const taken = new Set();
      const tries = new Map();
      for (const node of column.sort((a, b) => weight(b) - weight(a))) {
        const wanted = taken.size === 0 ? 0 : (node.sources.find((one) => one.level)?.level ?? 0);
        let turn = tries.get(wanted) ?? 0;
        do node.level = wanted + (turn % 2 ? (turn + 1) / 2 : -turn / 2);
        while (++turn && taken.has(node.level));
        tries.set(wanted, turn);
        taken.add(node.level);
        this.reach = Math.max(this.reach, Math.abs(node.level));
      }
    });
  }

  /** Gives each node its pixels, and returns the width of a column. */
  project() {
    const x = this.view.projection();
    const pitch = x(1) - x(0);
    const rise = Math.min(46, (GraphView.HEIGHT / 2 - 16) / this.reach);
    const largest = clamp(pitch * 1.1, 8, 15);
    for (const node of this.members) {
      node.x = x(node.column + 1);
      node.y = GraphView.HEIGHT / 2 + node.level * rise;
      node.radius = Math.max(clamp(pitch / 6, 1.5, 4), largest * Math.sqrt((node.row?.total_ms ?? 0) / this.longest));
    }
    return pitch;
  }

  nodeAt(x, y) {
    const distance = (node) => Math.hypot(node.x - x, node.y - y);
    const near = this.members.filter((node) => distance(node) < node.radius + 4);
    return near.reduce((best, node) => (distance(node) < distance(best) ? node : best), near[0]);
  }

  draw() {
    const context = freshContext(this.view.canvas, GraphView.HEIGHT);
    const pitch = this.project();
    const width = this.view.width;
    const colours = Object.fromEntries(["faint", "critical", "card", "text"].map((name) => [name, theme(name)]));
    for (const isCritical of [false, true]) {
      context.beginPath();
      for (const to of this.members.filter((node) => node.x > 0)) {
        for (const from of to.sources) {
          if (from.x < width && Boolean(to.criticalSources?.has(from)) === isCritical) this.trace(context, from, to);
        }
      }
      context.strokeStyle = isCritical ? colours.critical : colours.faint;
      context.lineWidth = isCritical ? 2.5 : 0.6;
      context.stroke();
    }
    const visible = this.members.filter((node) => node.x > -pitch && node.x < width + pitch);
    for (const node of visible.sort((a, b) => b.radius - a.radius)) this.drawNode(context, node, colours);
    context.textAlign = "center";
    context.fillStyle = colours.text;
    // The longest nodes are named first, and no name covers another.
    const taken = [];
    for (const node of pitch > 44 ? visible : []) {
      const label = fitted(context, node.name, 2 * pitch - 8);
      const [half, y] = [context.measureText(label).width / 2, node.y + (node.column % 2 ? -1 : 1) * (node.radius + 9)];
      if (taken.some((other) => Math.abs(other.y - y) < 13 && Math.abs(other.x - node.x) < other.half + half + 4)) continue;
      taken.push({ x: node.x, y, half });
      context.fillText(label, node.x, y);
    }
  }

  // An edge that skips columns arches over them.
  trace(context, from, to) {
    const reach = to.x - from.x;
    const arch = to.column - from.column > 1 ? Math.min(6 * Math.sqrt(reach), GraphView.HEIGHT * 0.6) : 0;
    const lift = from.level + to.level > 0 ? arch : -arch;
    const lead = arch ? reach / 5 : reach / 2;
    context.moveTo(from.x, from.y);
    context.bezierCurveTo(from.x + lead, from.y + lift, to.x - lead, to.y + lift, to.x, to.y);
  }

  drawNode(context, node, colours) {
    context.beginPath();
    context.arc(node.x, node.y, node.radius, 0, 2 * Math.PI);
    context.fillStyle = colourOf(node);
    context.fill();
    const isChosen = node === selection.node;
    if (!isChosen && node.radius < 3) return;
    context.lineWidth = isChosen ? 2.5 : 1;
    context.strokeStyle = isChosen ? colours.text : colours.card;
    context.stroke();
  }
}
