/** The bytes of one rank's tensors through the step that has the peak, and the tensors that are alive then. */
class MemoryView {
  static HEIGHT = 190;
  static TOP = 20;
  static AXIS = 18;
  static MAX_ROWS = 200;

  constructor(canvas, list) {
    this.counter = data.live_tensors;
    const holdsPeak = (step) => step.start_ms <= profile.peak_ms && profile.peak_ms <= step.start_ms + step.wall_ms;
    const step = profile.steps.find(holdsPeak) ?? { start_ms: 0, wall_ms: profile.wall_ms };
    this.origin = step.start_ms * 1e6;
    this.view = new Viewport(canvas, { margin: 60, leastSpan: 1000, draw: () => this.draw(), click: () => {} });
    this.view.extent = Math.max(step.wall_ms * 1e6, 1);
    this.view.show(0, this.view.extent);
    addTooltip(canvas, (x) => [bytesText(valueAt(this.counter, this.origin + this.view.at(x)))]);
    const rank = profile.ranks.length > 1 ? ` on rank ${profile.peak_rank}` : "";
    byId("memory-title").textContent = `The tensors of step ${step.step ?? 0}${rank}, without weights.`;
    list.append(...profile.memory.slice(0, MemoryView.MAX_ROWS).map((tensor) => this.row(tensor)));
  }

  row(tensor) {
    const producer = nodes.find((node) => node.name === tensor.node && node.rank === profile.peak_rank);
    return element(
      "tr",
      { onclick: () => selection.choose(producer) },
      element("td", {}, tensor.name, element("div", { className: "muted" }, tensor.module)),
      element("td", { className: "number" }, bytesText(tensor.bytes)),
    );
  }

  draw() {
    const { HEIGHT, TOP, AXIS } = MemoryView;
    const { canvas, margin, width, from, span } = this.view;
    const context = freshContext(canvas, HEIGHT);
    const tallest = HEIGHT - AXIS - TOP;
    context.fillStyle = theme("accent");
    context.globalAlpha = 0.55;
    const area = { left: margin, width, bottom: HEIGHT - AXIS, scale: tallest / profile.peak_bytes };
    fillCounter(context, this.counter, this.origin + from, span, area);
    context.globalAlpha = 1;
    context.fillStyle = theme("muted");
    for (const share of [0, 0.5, 1]) context.fillText(bytesText(share * profile.peak_bytes), 0, HEIGHT - AXIS - share * tallest);
    for (const share of [0, 0.25, 0.5, 0.75]) context.fillText(timeText(from + share * span), margin + share * width, HEIGHT - 7);

    const peak = this.view.projection()(profile.peak_ms * 1e6 - this.origin);
    if (peak < margin - 1) return;
    context.fillStyle = theme("critical");
    context.fillRect(peak - 1, TOP - 4, 2, tallest + 4);
    context.textAlign = "center";
    context.fillText(`peak, ${bytesText(profile.peak_bytes)}`, clamp(peak, margin + 44, margin + width - 44), 8);
  }
}
