// Fills the page, and ties its views together.

/** Findings quote their commands in backticks. */
const withCode = (text) => text.split(/`((?:--|actorflow )[^`]*)`/).map((part, place) => (place % 2 ? element("code", {}, part) : part));

function showOverview() {
  document.title = `${data.title} · actorflow profile`;
  byId("title").textContent = data.title;
  const figures = data.summary.columns.filter(({ key, heading }) => heading && profile[key]);
  byId("summary").append(...facts(figures.map(({ key, heading }) => [heading, valueText(key, profile[key])])));

  const notes = [...profile.notes];
  if (data.left_out > 0) notes.push(`The timeline leaves out the ${valueText("", data.left_out)} shortest handlers.`);
  byId("notes").append(...notes.map((note) => element("div", {}, note)));
  byId("findings").append(...profile.findings.map((finding) => element("li", {}, ...withCode(finding))));
  for (const use of profile.time.filter(({ share }) => share >= 0.001)) {
    byId("time").append(
      element("span", {}, use.name),
      element("span", {}, bar(use.share / profile.time[0].share)),
      element("span", { className: "number" }, valueText("_ms", use.wall_ms)),
      element("span", { className: "number muted" }, valueText("share", use.share)),
    );
  }
}

function showColours() {
  const present = new Set(slices.styles.map((style) => style.category));
  const categories = Object.entries(CATEGORY_COLOURS).filter(([name]) => present.has(name));
  showLegend([...operatorColours, ["other", OTHER_COLOUR], ...categories, ["critical path", "var(--critical)"]]);
}

function nodeOfRow(row) {
  const isNamed = (node) => node.name === row?.name && node.op === row.op && node.rank === row.rank;
  const module = row?.slowest || row?.name;
  if (row?.repeats) return nodeOfRow(profile.nodes.find((one) => isWithin(one, module)));
  return nodes.find((node) => node.row && node.row === row) ?? nodes.find(isNamed);
}

function showTypicalStep() {
  const step = profile.steps.find((one) => one.step === profile.typical_step && one.wall_ms === profile.step_ms);
  step ? timeline.showStep(step) : timeline.showAll();
}

function redraw() {
  timeline.view.redraw();
  graph.view.redraw();
  memory?.view.redraw();
  if (profile.traffic.length > 0) matrix.draw();
}

showOverview();
showColours();
byId("traffic").hidden = profile.traffic.length === 0;
byId("tables").classList.toggle("wide", profile.traffic.length > 0);

const timeline = new Timeline(byId("timeline"));
const graph = new GraphView(byId("graph"), byId("graph-choice"));
const matrix = new TrafficMatrix(byId("matrix"));
const memory = profile.peak_bytes > 0 ? new MemoryView(byId("memory"), byId("peak-tensors")) : null;
byId("memory-chart").hidden = byId("peak").hidden = !memory;
// A graph that is small enough to read needs no map.
byId("module-map").hidden = profile.modules.length === 0 && nodes.length <= GraphView.MAX_NODES;
const moduleMap = new ModuleMap(byId("modules"));
new StepChart(byId("steps"), timeline);
new Tables((row) => ("step" in row ? timeline.showStep(row) : selection.choose(nodeOfRow(row))));

selection.addEventListener("change", () => showDetails(selection.node));
byId("show-step").addEventListener("click", showTypicalStep);
byId("show-all").addEventListener("click", () => timeline.showAll());
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

selection.choose(moduleMap.longest().heaviest);
showTypicalStep();
redraw();
