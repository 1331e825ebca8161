// Unpacks what engine/profile/page.cpp wrote. Times are nanoseconds from the beginning of the trace.

const data = JSON.parse(byId("data").textContent);
byId("data").remove();
const profile = data.profile;

function unpack(Type, text) {
  if (Uint8Array.fromBase64) return new Type(Uint8Array.fromBase64(text).buffer);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; ++index) bytes[index] = binary.charCodeAt(index);
  return new Type(bytes.buffer);
}

const slices = data.slices;
for (const [Type, keys] of [
  [Float64Array, ["start"]],
  [Float32Array, ["duration", "wait"]],
  [Int32Array, ["track", "style", "cause"]],
  [Uint8Array, ["critical"]],
]) {
  for (const key of keys) slices[key] = unpack(Type, slices[key]);
}
for (const counter of [...data.counters, data.live_tensors]) {
  counter.time = unpack(Float64Array, counter.time);
  counter.value = unpack(Float64Array, counter.value);
}

// Each track lists its slices in order, with the running sum of their durations.
for (const track of data.tracks) Object.assign(track, { members: [], busy: [0] });
slices.track.forEach((place, slice) => {
  const track = data.tracks[place];
  track.members.push(slice);
  track.busy.push(track.busy.at(-1) + slices.duration[slice]);
});

const nodes = data.graph.nodes;
const nodeKey = (node) => `${node.graph} ${node.rank} ${node.op} ${node.name}`;
const rowOfNode = new Map(profile.nodes.map((row) => [nodeKey(row), row]));
// Of two with one key, the other only took part in an earlier round of negotiation.
for (const node of [...data.graph.order.map((place) => nodes[place]), ...nodes]) {
  node.row ??= rowOfNode.get(nodeKey(node));
  rowOfNode.delete(nodeKey(node));
}
const busyMs = (node) => node.row?.device_ms || node.row?.total_ms || 0;
const isForward = (node) => node.phase === "" || node.phase === "forward";
const isWithin = (node, path) => !path || `${node.module}.`.startsWith(`${path}.`);

const valueAt = ({ time, value }, moment) => value[firstIndex(0, time.length, (at) => time[at] > moment) - 1] ?? 0;

/** Draws a stretch of a counter, with each column of pixels as high as its highest value. */
function fillCounter(context, { time, value }, from, span, { left, width, bottom, scale }) {
  let at = firstIndex(0, time.length, (index) => time[index] > from);
  for (let column = 0; column < width; ++column) {
    let highest = value[at - 1] ?? 0;
    for (; time[at] < from + ((column + 1) * span) / width; ++at) highest = Math.max(highest, value[at]);
    context.fillRect(left + column, bottom, 1, -highest * scale);
  }
}

// The operators that take longest have colours of their own. Red is for the critical path alone.
const OPERATOR_COLOURS = ["#4c7be0", "#2aa198", "#e39a2d", "#8c6bd6", "#55a65a", "#d070b0", "#3fa9d8"];
const OTHER_COLOUR = "#98a2b6";
const CATEGORY_COLOURS = {
  planning: "#b59a78",
  program: "#7d8a5c",
  dump: "#a67f96",
  collective: "#56627c",
  exchanges: "#a9b4cc",
};
const operatorColours = new Map(
  profile.operators.slice(0, OPERATOR_COLOURS.length).map((op, place) => [op.name, OPERATOR_COLOURS[place]]),
);
const colourOf = (node) => operatorColours.get(node?.op) ?? OTHER_COLOUR;
for (const style of slices.styles) style.colour = CATEGORY_COLOURS[style.category] ?? colourOf(nodes[style.node]);

/** The node that the user chose. Each view listens for its "change". */
const selection = Object.assign(new EventTarget(), {
  node: null,
  choose(node) {
    this.node = node ?? this.node;
    this.dispatchEvent(new Event("change"));
  },
});
