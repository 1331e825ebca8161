// Fills the page, and ties its views together.

function showOverview() {
  document.title = `${data.title} · actorflow profile`;
  byId("title").textContent = data.title;
  const figures = data.summary.columns.filter(({ key, heading }) => heading && profile[key]);
  byId("summary").append(...facts(figures.map(({ key, heading }) => [heading, valueText(key, profile[key])])));

  const notes = [...profile.notes];
  if (data.left_out > 0) notes.push(`The timeline leaves out the ${valueText("", data.left_out)} shortest handlers.`);
  byId("notes").append(...notes.map((note) => element("div", {}, note)));
  byId("findings").append(...profile.findings.map((finding) => element("li", {}, finding)));
  for (const use of profile.time.filter(({ share }) => share >= 0.001)) {
    byId("time").append(
      element("span", {}, use.name),
      element("span", {}, bar(use.share / profile.time[0].share)),
      element("span", { className: "number" }, valueText("_ms", use.wall_ms)),
      element("span", { className: "number muted" }, valueText("share", use.share)),
    );
  }
}

function showLegend() {
  const present = new Set(slices.styles.map((style) => style.category));
  const categories = Object.entries(CATEGORY_COLOURS).filter(([name]) => present.has(name));
  const entries = [...operatorColours, ["other", OTHER_COLOUR], ...categories, ["critical path", "var(--critical)"]];
  for (const [name, colour] of entries) {
    const swatch = element("i", {});
    swatch.style.background = colour;
    byId("legend").append(element("span", {}, swatch, name));
  }
}

function nodeOfRow(row) {
  const isNamed = (node) => node.name === row?.name && node.op === row.op && node.rank === row.rank;
  return nodes.find((node) => node.row && node.row === row) ?? nodes.find(isNamed);
}

function showTypicalStep() {
  const step = profile.steps.find((one) => one.step === profile.typical_step && one.wall_ms === profile.step_ms);
  step ? timeline.showStep(step) : timeline.showAll();
}

function redraw() {
  timeline.view.redraw();
  graph.view.redraw();
  if (profile.traffic.length > 0) matrix.draw();
}

showOverview();
showLegend();
byId("traffic").hidden = profile.traffic.length === 0;
byId("tables").classList.toggle("wide", profile.traffic.length > 0);

const timeline = new Timeline(byId("timeline"));
const graph = new GraphView(byId("graph"), byId("graph-choice"));
const matrix = new TrafficMatrix(byId("matrix"));
new StepChart(byId("steps"), timeline);
new Tables((row) => ("step" in row ? timeline.showStep(row) : selection.choose(nodeOfRow(row))));

selection.addEventListener("change", () => showDetails(selection.node));
byId("show-step").addEventListener("click", showTypicalStep);
byId("show-all").addEventListener("click", () => timeline.showAll());
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

selection.choose(nodeOfRow(profile.nodes[0]));
showTypicalStep();
redraw();
