// The chosen node: its times, and the negotiation that gave it its kernel.

function offerRow(offer, dearest) {
  const remark = offer.rejection ? `Rejected: ${offer.rejection}` : offer.forms;
  const name = element("span", {}, `${offer.is_chosen ? "✓ " : ""}${offer.kernel}`);
  return element(
    "tr",
    { className: offer.is_chosen ? "chosen" : "", title: offer.provider },
    element("td", {}, name, element("div", { className: "muted" }, remark)),
    element("td", {}, offer.rejection ? "" : bar(offer.cost / dearest)),
    element("td", { className: "number" }, offer.rejection ? "" : timeText(offer.cost)),
  );
}

function negotiationOf(node) {
  const negotiation = data.graph.negotiations[node.negotiation];
  if (!negotiation) return [element("p", { className: "muted" }, "The trace does not record its negotiation.")];
  const dearest = Math.max(1, ...negotiation.offers.map((offer) => offer.cost));
  const standing = (offer) => (offer.is_chosen ? -1 : offer.rejection ? dearest + 1 : offer.cost);
  const offers = negotiation.offers.toSorted((a, b) => standing(a) - standing(b));
  return [
    element("div", { className: "muted" }, "The kernels that it was offered, with their estimated costs"),
    element("table", {}, ...offers.map((offer) => offerRow(offer, dearest))),
    element("pre", {}, negotiation.story),
  ];
}

function showDetails(node) {
  if (!node) return byId("details").replaceChildren(element("small", {}, "Click a node to see its negotiation."));
  const measures = [
    ["mean", "mean_ms"],
    ["share", "share"],
    ["slack", "slack_ms"],
    ["GFLOP/s", "gflops"],
    ["GB/s", "gb_per_second"],
  ].filter(([, key]) => node.row?.[key] || key === "slack_ms");
  const place = profile.ranks.length > 1 ? ` on rank ${node.rank}` : "";
  byId("details").replaceChildren(
    element("h2", {}, node.name, element("small", {}, node.op + place)),
    element("div", { className: "muted" }, node.module),
    element("dl", {}, ...facts(measures.map(([term, key]) => [term, valueText(key, node.row?.[key])]))),
    ...negotiationOf(node),
  );
}
