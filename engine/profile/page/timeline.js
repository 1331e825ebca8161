/** Tracks and counters against time. A frame costs a few searches for each pixel, however long the trace is. */
class Timeline {
  static AXIS = 20;
  static ROW = 22;
  static MAX_HEIGHT = 460;
  static MAX_ARROWS = 150;

  constructor(canvas) {
    const order = new Intl.Collator("en", { numeric: true });
    const tracks = data.tracks.toSorted((a, b) => a.rank - b.rank || order.compare(a.name, b.name));
    this.rows = [...tracks, ...data.counters];
    this.rows.forEach((row, place) => (row.place = place));
    for (const counter of data.counters) counter.peak = counter.value.reduce((a, b) => Math.max(a, b), 1);

    const needed = Timeline.AXIS + this.rows.length * Timeline.ROW;
    this.height = Math.min(needed, Timeline.MAX_HEIGHT);
    this.picked = -1;
    this.view = new Viewport(canvas, {
      margin: profile.ranks.length > 1 ? 140 : 96,
      leastSpan: 200,
      draw: () => this.draw(),
      click: (x, y) => this.pick(this.sliceAt(x, y)),
    });
    Object.assign(this.view, { extent: Math.max(profile.wall_ms * 1e6, 1), mostTop: needed - this.height });
    addTooltip(canvas, (x, y) => this.describe(x, y));
    selection.addEventListener("change", () => this.view.redraw());
  }

  showAll() {
    this.view.show(0, this.view.extent);
  }

  showStep(step) {
    this.view.show((step.start_ms - 0.02 * step.wall_ms) * 1e6, 1.04 * step.wall_ms * 1e6);
  }

  pick(slice) {
    this.picked = slice;
    selection.choose(nodes[slices.styles[slices.style[slice]]?.node]);
  }

  topOf(row) {
    return Timeline.AXIS + row.place * Timeline.ROW - this.view.top;
  }

  rowAt(x, y) {
    const isInside = x >= this.view.margin && y >= Timeline.AXIS;
    return isInside ? this.rows[Math.floor((y - Timeline.AXIS + this.view.top) / Timeline.ROW)] : undefined;
  }

  firstEndingAfter({ members }, time) {
    return firstIndex(0, members.length, (at) => slices.start[members[at]] + slices.duration[members[at]] >= time);
  }

  sliceAt(x, y) {
    const row = this.rowAt(x, y);
    if (!row?.members) return -1;
    const slice = row.members[this.firstEndingAfter(row, this.view.at(x - 0.5))];
    return slices.start[slice] <= this.view.at(x + 2) ? slice : -1;
  }

  describe(x, y) {
    const row = this.rowAt(x, y);
    if (row?.value) {
      const value = valueAt(row, this.view.at(x));
      return [row.name, row.name === "mailbox depth" ? `${value} messages` : bytesText(value)];
    }
    const slice = this.sliceAt(x, y);
    if (slice < 0) return null;
    const { name, category, node } = slices.styles[slices.style[slice]];
    const lines = [name, `${nodes[node]?.op ?? category}, ${timeText(slices.duration[slice])}`];
    if (slices.wait[slice] > 0) lines.push(`${timeText(slices.wait[slice])} in the mailbox`);
    if (slices.critical[slice]) lines.push("On its step's critical path");
    return lines;
  }

  draw() {
    const { canvas, margin, width } = this.view;
    const context = freshContext(canvas, this.height);
    const colours = Object.fromEntries(["band", "muted", "text", "critical"].map((name) => [name, theme(name)]));
    const frame = { context, x: this.view.projection(), colours, wide: [] };
    this.drawAxis(frame);
    const clipFrom = (left) => {
      context.beginPath();
      context.rect(left, Timeline.AXIS, margin + width, this.height);
      context.clip();
    };
    const rows = this.rows.filter((row) => this.topOf(row) > -Timeline.ROW && this.topOf(row) < this.height);
    clipFrom(0);
    for (const row of rows) {
      context.fillStyle = colours.band;
      context.fillRect(margin, this.topOf(row) + 1, width, Timeline.ROW - 2);
      const isStraggler = row.members && row.rank === profile.straggler;
      context.fillStyle = isStraggler ? colours.critical : colours.muted;
      const label = profile.ranks.length > 1 ? `rank ${row.rank} · ${row.name}` : row.name;
      context.fillText(label, 0, this.topOf(row) + Timeline.ROW / 2, margin - 6);
    }
    clipFrom(margin);
    for (const row of rows) row.members ? this.drawTrack(frame, row) : this.drawCounter(frame, row);
    this.drawArrows(frame);
    this.onDrawn?.();
  }

  drawAxis({ context, x, colours }) {
    const { from, span, width } = this.view;
    const least = (span * 110) / width;
    const gap = [1, 2, 5, 10].map((lead) => lead * 10 ** Math.floor(Math.log10(least))).find((one) => one >= least);
    const decimals = Math.max(0, 6 - Math.floor(Math.log10(gap)));
    context.fillStyle = colours.muted;
    for (let tick = Math.ceil(from / gap) * gap; tick < from + span; tick += gap) {
      context.fillRect(Math.round(x(tick)), 5, 1, Timeline.AXIS - 7);
      context.fillText(`${(tick / 1e6).toFixed(decimals)} ms`, x(tick) + 4, 10);
    }
  }

  // Slices that share a pixel become one mark, as dark as the thread was busy.
  drawTrack(frame, track) {
    const { from, span, width, margin } = this.view;
    const { members, busy } = track;
    const [pixel, top] = [span / width, this.topOf(track) + 1];
    for (let at = this.firstEndingAfter(track, from); slices.start[members[at]] < from + span; ) {
      const slice = members[at];
      if (slices.duration[slice] >= pixel) {
        this.drawSlice(frame, slice, top);
        ++at;
        continue;
      }
      const left = Math.floor(frame.x(slices.start[slice]));
      const until = from + (left + 1 - margin) * pixel;
      let next = firstIndex(at + 1, members.length, (later) => slices.start[members[later]] >= until);
      if (slices.duration[members[next - 1]] >= pixel) --next;
      frame.context.globalAlpha = clamp((busy[next] - busy[at]) / pixel, 0.3, 1);
      this.fillSlice(frame, slice, left, top, 1);
      frame.context.globalAlpha = 1;
      at = next;
    }
  }

  fillSlice({ context, colours }, slice, left, top, width) {
    context.fillStyle = slices.styles[slices.style[slice]].colour;
    context.fillRect(left, top, width, Timeline.ROW - 6);
    context.fillStyle = colours.critical;
    if (slices.critical[slice]) context.fillRect(left, top + Timeline.ROW - 5, width, 3);
  }

  drawSlice(frame, slice, top) {
    const { context, x, colours } = frame;
    const style = slices.styles[slices.style[slice]];
    const left = Math.max(x(slices.start[slice]), this.view.margin - 2);
    const full = Math.min(x(slices.start[slice] + slices.duration[slice]), context.canvas.width + 2) - left;
    const width = full > 3 ? full - 0.7 : full;
    this.fillSlice(frame, slice, left, top, width);
    if (width > 6) frame.wide.push(slice);
    if (nodes[style.node] === selection.node && width > 2) {
      context.strokeStyle = colours.text;
      context.strokeRect(left + 0.5, top + 0.5, width - 1, Timeline.ROW - 7);
    }
    context.fillStyle = "white";
    if (width > 32) context.fillText(fitted(context, style.name, width - 8), left + 4, top + 8.5);
  }

  drawCounter({ context }, counter) {
    const { from, span, width, margin } = this.view;
    const bottom = this.topOf(counter) + Timeline.ROW - 1;
    context.fillStyle = theme("faint");
    fillCounter(context, counter, from, span, { left: margin, width, bottom, scale: (Timeline.ROW - 4) / counter.peak });
  }

  // The messages that led to the chosen slice, and those between tracks where they are few enough to follow.
  drawArrows(frame) {
    const crossing = frame.wide.filter((slice) => slices.track[slices.cause[slice]] !== slices.track[slice]);
    frame.context.strokeStyle = frame.colours.text;
    frame.context.globalAlpha = 0.25;
    if (crossing.length < Timeline.MAX_ARROWS) for (const slice of crossing) this.drawArrow(frame, slice);
    frame.context.globalAlpha = 1;
    let slice = this.picked;
    for (let count = 0; slice >= 0 && count < Timeline.MAX_ARROWS; ++count, slice = slices.cause[slice]) {
      this.drawArrow(frame, slice);
    }
  }

  drawArrow({ context, x }, slice) {
    const cause = slices.cause[slice];
    if (cause < 0) return;
    const [y0, y1] = [cause, slice].map((end) => this.topOf(data.tracks[slices.track[end]]) + 9);
    const [x0, x1] = [x(slices.start[slice] - slices.wait[slice]), x(slices.start[slice])];
    if (y0 === y1 && x1 - x0 < 4) return;
    context.beginPath();
    context.moveTo(x0, y0);
    context.bezierCurveTo(x0 + 12, y0, x1 - 12, y1, x1, y1);
    context.moveTo(x1 - 4, y1 - 3);
    context.lineTo(x1, y1);
    context.lineTo(x1 - 4, y1 + 3);
    context.stroke();
  }
}

/** A bar for each step, or for the longest of those that share a column. */
class StepChart {
  static HEIGHT = 30;

  constructor(canvas, timeline) {
    Object.assign(this, { canvas, view: timeline.view });
    canvas.hidden = profile.steps.length < 2;
    timeline.onDrawn = () => canvas.hidden || this.draw();
    canvas.addEventListener("click", ({ offsetX }) => this.stepAt(offsetX) && timeline.showStep(this.stepAt(offsetX)));
    addTooltip(canvas, (x) => {
      const step = this.stepAt(x);
      return step && [`Step ${step.step}`, valueText("_ms", step.wall_ms), step.cause];
    });
  }

  stepAt(x) {
    return this.bars?.[Math.floor(((x - this.view.margin) * this.bars.length) / this.view.width)];
  }

  draw() {
    const { margin, width, from, span } = this.view;
    const count = Math.min(profile.steps.length, Math.floor(width / 2));
    this.bars = [];
    profile.steps.forEach((step, place) => {
      const column = Math.floor((place * count) / profile.steps.length);
      if (step.wall_ms >= (this.bars[column]?.wall_ms ?? 0)) this.bars[column] = step;
    });
    const context = freshContext(this.canvas, StepChart.HEIGHT);
    const [slow, shown, rest] = ["critical", "accent", "faint"].map(theme);
    const longest = Math.max(...this.bars.map((step) => step.wall_ms));
    const pitch = width / count;
    context.fillStyle = theme("muted");
    context.fillText("steps", 0, StepChart.HEIGHT / 2);
    this.bars.forEach((step, column) => {
      const middle = (step.start_ms + step.wall_ms / 2) * 1e6;
      context.fillStyle = step.is_slow ? slow : middle >= from && middle <= from + span ? shown : rest;
      const height = Math.max(1, (step.wall_ms / longest) * (StepChart.HEIGHT - 4));
      context.fillRect(margin + column * pitch, StepChart.HEIGHT - 2, pitch - Math.min(2, pitch / 4), -height);
    });
  }
}
