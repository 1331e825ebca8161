// Fills the page from what engine/dump/diff_output.cpp wrote.

const { title, diff } = JSON.parse(byId("data").textContent);
const MAX_ROWS = 300;
const MAX_OUTPUTS = 3;

// The others that differ only pass an error on.
for (const row of [...diff.tensors, ...diff.worst]) {
  const isWorst = row.added_error === diff.worst[0]?.added_error;
  row.isFault = row.reason !== "" && (isWorst || row.added_error > row.tolerance);
}

function showOverview() {
  document.title = `${title} · actorflow diff`;
  byId("title").textContent = title;
  const outputs = Object.entries(diff.outputs).sort((a, b) => b[1] - a[1]);
  byId("summary").append(
    ...facts([
      ...outputs.slice(0, MAX_OUTPUTS).map(([name, error]) => [`error of ${name}`, errorText(error)]),
      ["tensors that differ", `${diff.differing} of ${diff.compared}`],
    ]),
  );
  byId("notes").append(...diff.notes.map((note) => element("div", {}, `Note: ${note}.`)));

  const [worst, next] = diff.worst;
  const sentences = [diff.first ? "The dumps differ." : "The dumps agree."];
  if (worst) sentences.push(`${placeOf(worst)} adds the most error, ${errorText(worst.added_error)}.`);
  if (next) sentences.push(`The next adds ${errorText(next.added_error)}.`);
  byId("verdict").textContent = sentences.join(" ");
  if (diff.first) {
    const { kind, tensor, node, rank, iteration, reason } = diff.first;
    byId("first").textContent =
      `The first difference is the ${kind} ${tensor} of ${node}, on rank ${rank} in iteration ${iteration}: ${reason}.`;
  }
  showLegend([
    ["the tensor's relative L2 error", "var(--accent)"],
    ["what its node adds", "var(--faint)"],
    ["more than rounding", "var(--critical)"],
  ]);
}

function showTable() {
  const wanted = byId("filter").value.toLowerCase();
  const matches = (row) => [row.module, row.node, row.op].some((text) => text.toLowerCase().includes(wanted));
  const shown = diff.worst.filter(matches).slice(0, MAX_ROWS);
  const cell = (tag, content, place) => element(tag, { className: place > 3 ? "number" : "" }, content);
  const line = (row) => {
    const share = bar(row.added_error / diff.worst[0].added_error);
    const cells = [row.module, row.node, row.op, share, errorText(row.added_error), errorText(errorOf(row))];
    const properties = { className: row.isFault ? "flagged" : "", onclick: () => choose(row) };
    return element("tr", properties, ...cells.map((content, place) => cell("td", content, place)));
  };
  const headings = ["module", "node", "op", "", "adds", "error"].map((text, place) => cell("th", text, place));
  headings[3].style.minWidth = "70px";
  byId("row-count").textContent = shown.length < diff.worst.length ? `${shown.length} of ${diff.worst.length}` : "";
  byId("table").replaceChildren(
    element("thead", {}, element("tr", {}, ...headings)),
    element("tbody", {}, ...shown.map(line)),
  );
}

function choose(row) {
  if (!row) return;
  const isSame = (other) => ["tensor", "rank", "micro_batch"].every((key) => other[key] === row[key]);
  plot.chosen = diff.tensors.includes(row) ? row : diff.tensors.find(isSame);
  plot.view.redraw();
  const figures = [
    [row.is_measured ? "adds" : "adds, estimated", errorText(row.added_error)],
    ["error", errorText(errorOf(row))],
    ["largest difference", errorText(row.max_error)],
    ["rank", row.rank],
    ["iteration", row.iteration],
  ];
  if (row.nans_a + row.nans_b > 0) figures.push(["NaNs", `${row.nans_a} and ${row.nans_b}`]);
  byId("details").replaceChildren(
    element("h2", {}, row.node, element("small", {}, row.op)),
    element("dl", {}, ...facts(figures)),
    element("div", {}, `Its tensor ${row.tensor}: ${row.reason || "the two sides agree"}.`),
    element("pre", {}, row.members.length > 0 ? ["The error may be any of these nodes':", ...row.members].join("\n") : ""),
  );
}

const plot = new ErrorPlot(byId("plot"), diff.tensors, choose);
showOverview();
showTable();
choose(diff.worst[0] ?? diff.tensors[0]);
byId("filter").addEventListener("input", showTable);
addEventListener("resize", () => plot.view.redraw());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.view.redraw());
