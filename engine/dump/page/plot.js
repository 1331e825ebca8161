const errorText = (error) => (error === 0 ? "0" : error < 0.001 ? error.toExponential(1) : error.toPrecision(2));
const errorOf = (row) => (row.is_mismatched ? Math.max(1, row.relative_error) : row.relative_error);
const placeOf = (row) => row.module || row.node;

/** Each tensor's error as a line, and what its node added as a bar, on a logarithmic scale. */
class ErrorPlot {
  static HEIGHT = 270;
  static TOP = 24;
  static BOTTOM = 244;
  static MAX_DECADES = 5;

  constructor(canvas, rows, onChoose) {
    this.rows = rows;
    const errors = rows.flatMap((row) => [errorOf(row), row.added_error]).filter((error) => error > 0);
    errors.sort((a, b) => a - b);
    this.high = Math.ceil(Math.log10(errors.at(-1) ?? 1) + 0.01);
    // A few tiny errors must not flatten the rest.
    const low = Math.floor(Math.log10(errors[Math.floor(errors.length / 20)] ?? 1));
    this.low = clamp(low, this.high - ErrorPlot.MAX_DECADES, this.high - 2);
    this.layers = ErrorPlot.layersOf(rows);
    this.view = new Viewport(canvas, {
      margin: 44,
      leastSpan: 8,
      draw: () => this.draw(),
      click: (x) => onChoose(this.rowAt(x)),
    });
    this.view.extent = Math.max(rows.length, 1);
    this.view.show(0, this.view.extent);
    addTooltip(canvas, (x) => {
      const row = this.rowAt(x);
      return row && [placeOf(row), row.node, `adds ${errorText(row.added_error)}, of ${errorText(errorOf(row))}`];
    });
  }

  /** Stretches of rows in one member of a list, such as `layers.2`, or else in one outer module. */
  static layersOf(rows) {
    const layers = [];
    rows.forEach(({ module }, place) => {
      const name = module.match(/(?:^|\.)([^.]*\.\d+)(?:\.|$)/)?.[1] ?? module.split(".").slice(0, 2).join(".");
      if (layers.length > 0 && (!name || name === layers.at(-1).name)) layers.at(-1).end = place + 1;
      else layers.push({ name, start: place, end: place + 1 });
    });
    return layers;
  }

  /** Of the rows within a few pixels, the one that adds the most. */
  rowAt(x) {
    const [from, to] = [x - 2, x + 2].map((pixel) => Math.floor(this.view.at(pixel)));
    const near = this.rows.slice(Math.max(from, 0), Math.max(to + 1, 0));
    return near.reduce((best, row) => (row.added_error > best.added_error ? row : best), near[0]);
  }

  y(error) {
    const { TOP, BOTTOM } = ErrorPlot;
    return BOTTOM - clamp((Math.log10(error) - this.low) / (this.high - this.low), 0, 1) * (BOTTOM - TOP);
  }

  draw() {
    const { canvas, margin, width } = this.view;
    const context = freshContext(canvas, ErrorPlot.HEIGHT);
    const x = this.view.projection();
    for (let decade = this.low; decade <= this.high; ++decade) {
      context.fillStyle = theme("muted");
      context.fillText(decade >= -2 ? 10 ** decade : `1e${decade}`, 4, this.y(10 ** decade));
      context.fillStyle = theme("line");
      context.fillRect(margin, Math.round(this.y(10 ** decade)), width, 1);
    }
    context.rect(margin, 0, width, ErrorPlot.HEIGHT);
    context.clip();
    this.drawLayers(context, x);
    this.drawErrors(context, x);
    this.drawChosen(context, x);
  }

  drawLayers(context, x) {
    const { TOP, BOTTOM } = ErrorPlot;
    const [line, muted] = ["line", "muted"].map(theme);
    context.textAlign = "center";
    for (const { name, start, end } of this.layers) {
      const [left, right] = [Math.max(x(start), this.view.margin), Math.min(x(end), this.view.canvas.clientWidth)];
      if (right - left < 12) continue;
      context.fillStyle = line;
      context.fillRect(Math.round(x(start)), TOP, 1, BOTTOM - TOP + 20);
      context.fillStyle = muted;
      const fits = context.measureText(name).width < right - left - 6;
      const label = fits ? name : (name.match(/\d+$/)?.[0] ?? fitted(context, name, right - left - 6));
      context.fillText(label, (left + right) / 2, BOTTOM + 12);
    }
  }

  drawErrors(context, x) {
    const pitch = x(1) - x(0);
    const [critical, faint] = ["critical", "faint"].map(theme);
    // Those at fault come last, so that no neighbour hides them.
    for (const isFault of [false, true]) {
      context.fillStyle = isFault ? critical : faint;
      const width = Math.max(pitch * 0.7, isFault ? 3 : 1);
      this.rows.forEach((row, place) => {
        if (row.isFault !== isFault) return;
        const top = this.y(row.added_error);
        context.fillRect(x(place + 0.5) - width / 2, top, width, ErrorPlot.BOTTOM - top);
      });
    }
    context.beginPath();
    // Sizes and masks stay exact all along, and would only pull the line down between its neighbours.
    const first = this.rows.findIndex((row) => errorOf(row) > 0);
    this.rows.forEach((row, place) => {
      if (place < first || first < 0 || errorOf(row) > 0) context.lineTo(x(place + 0.5), this.y(errorOf(row)));
    });
    context.strokeStyle = theme("accent");
    context.lineWidth = pitch < 2 ? 1 : 1.5;
    context.lineJoin = "round";
    context.stroke();
  }

  drawChosen(context, x) {
    const place = this.rows.indexOf(this.chosen);
    if (place < 0) return;
    const label = `${placeOf(this.chosen)} adds ${errorText(this.chosen.added_error)}`;
    context.font = "600 12px Inter, system-ui, sans-serif";
    const half = context.measureText(label).width / 2;
    const at = x(place + 0.5);
    context.fillStyle = theme(this.chosen.isFault ? "critical" : "text");
    context.fillText(label, clamp(at, this.view.margin + half, this.view.canvas.clientWidth - half), 8);
    context.fillRect(at - 0.5, 17, 1, this.y(this.chosen.added_error) - 17);
  }
}
