/** A stretch of a long axis on a canvas, which the wheel, the pointer and the keys zoom and pan. */
class Viewport {
  constructor(canvas, { margin, leastSpan, draw, click }) {
    Object.assign(this, { canvas, margin, leastSpan, draw, extent: 1, from: 0, span: 1, top: 0, mostTop: 0 });
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    canvas.addEventListener("keydown", (event) => this.onKey(event));
    canvas.addEventListener("dblclick", () => this.show(0, this.extent));

    let dragged = 0;
    canvas.addEventListener("pointerdown", (event) => {
      dragged = 0;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!event.buttons) return;
      dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      this.pan(-event.movementX, -event.movementY);
    });
    canvas.addEventListener("click", (event) => dragged < 4 && click(event.offsetX, event.offsetY));
  }

  get width() {
    return this.canvas.clientWidth - this.margin;
  }

  /** A function from the axis to pixels, for one frame. */
  projection() {
    const { from, margin } = this;
    const scale = this.width / this.span;
    return (position) => margin + (position - from) * scale;
  }

  at(x) {
    return this.from + ((x - this.margin) * this.span) / this.width;
  }

  show(from, span) {
    this.span = Math.min(Math.max(span, this.leastSpan), this.extent);
    this.from = clamp(from, 0, this.extent - this.span);
    this.redraw();
  }

  zoom(x, factor) {
    const span = Math.max(this.span * factor, this.leastSpan);
    this.show(this.at(x) - ((x - this.margin) * span) / this.width, span);
  }

  pan(right, down = 0) {
    this.top = clamp(this.top + down, 0, this.mostTop);
    this.show(this.at(this.margin + right), this.span);
  }

  /** At most once a frame. */
  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = undefined;
      this.draw();
    });
  }

  onWheel(event) {
    if (event.offsetX < this.margin && this.mostTop === 0) return;
    event.preventDefault();
    if (event.offsetX < this.margin) this.pan(0, event.deltaY);
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX);
    else this.zoom(event.offsetX, Math.exp(event.deltaY / 300));
  }

  onKey({ key }) {
    const factor = { w: 0.7, "+": 0.7, s: 1 / 0.7, "-": 1 / 0.7 }[key];
    const direction = { a: -1, ArrowLeft: -1, d: 1, ArrowRight: 1 }[key];
    if (factor) this.zoom(this.margin + this.width / 2, factor);
    if (direction) this.pan((direction * this.width) / 8);
  }
}
