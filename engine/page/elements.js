// Elements, canvases and numbers. Names from the model only ever become text nodes.

const byId = (id) => document.getElementById(id);
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function bar(share) {
  const made = element("div", { className: "bar" });
  made.style.width = `${100 * share}%`;
  return made;
}

function facts(pairs) {
  return pairs.map(([term, value]) => element("div", {}, element("dt", {}, term), element("dd", {}, value)));
}

function showLegend(entries) {
  for (const [name, colour] of entries) {
    const swatch = element("i", {});
    swatch.style.background = colour;
    byId("legend").append(element("span", {}, swatch, name));
  }
}

function scaled(value, units) {
  const power = clamp(Math.floor(Math.log10(Math.abs(value)) / 3), 0, units.length - 1);
  const number = value / 1000 ** power;
  return `${number >= 1000 ? Math.round(number) : Number(number.toPrecision(3))} ${units[power]}`;
}
const timeText = (nanoseconds) => scaled(nanoseconds, ["ns", "µs", "ms", "s"]);
const bytesText = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);

/** The end of a key gives the unit. */
function valueText(key, value) {
  if (typeof value === "string") return value;
  if (typeof value !== "number") return value ? "yes" : "";
  if (key.endsWith("_ms")) return timeText(value * 1e6);
  if (key.endsWith("bytes")) return bytesText(value);
  if (key.endsWith("share")) return `${(100 * value).toFixed(1)}%`;
  return Number.isInteger(value) ? value.toLocaleString("en") : value.toFixed(1);
}

/** Shows the lines that `describe(x, y)` returns beside the pointer. */
function addTooltip(canvas, describe) {
  const tooltip = byId("tooltip");
  canvas.addEventListener("pointerleave", () => (tooltip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    const lines = event.buttons ? null : describe(event.offsetX, event.offsetY);
    tooltip.hidden = !lines;
    canvas.style.cursor = lines ? "pointer" : "";
    if (!lines) return;
    tooltip.replaceChildren(...lines.map((line) => element("div", {}, line)));
    tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 8)}px`;
  });
}

/** Clears a canvas at the screen's resolution, and returns its context. */
function freshContext(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px Inter, system-ui, sans-serif";
  context.textBaseline = "middle";
  return context;
}

/** Keeps the end of a name that is too long, since names in a model share their beginnings. */
function fitted(context, text, width) {
  const full = context.measureText(text).width;
  if (full <= width) return text;
  const kept = Math.floor((text.length * width) / full) - 2;
  return kept < 3 ? "" : `…${text.slice(-kept)}`;
}

/** The first index from `low` for which `isPast` holds, or `high`. */
function firstIndex(low, high, isPast) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
