/** The model's modules in the order in which they run, coloured by their time on all ranks. A click opens one. */
class ModuleMap {
  static MAX_BOXES = 56;
  static MAX_NODES = 8;

  constructor(area) {
    this.area = area;
    this.root = ModuleMap.branch("", "");
    for (const node of nodes.filter((one) => one.row)) this.add(node);
    this.tidy(this.root);
    this.openToLayers();
    this.draw();
    selection.addEventListener("change", () => this.draw());
  }

  static branch(name, path) {
    return { name, path, ms: 0, parts: new Map(), leaves: new Map(), heaviest: null };
  }

  // The same node of several ranks is one leaf.
  add(node) {
    const entry = (map, name, path) => map.get(name) ?? map.set(name, ModuleMap.branch(name, path)).get(name);
    const chain = [this.root];
    for (const name of node.module ? node.module.split(".", 32) : []) {
      const { parts, path } = chain.at(-1);
      chain.push(entry(parts, name, path ? `${path}.${name}` : name));
    }
    chain.push(Object.assign(entry(chain.at(-1).leaves, node.name, node.name), { isNode: true }));
    for (const box of chain) {
      box.ms += busyMs(node);
      if (!box.heaviest || busyMs(node) > busyMs(box.heaviest)) box.heaviest = node;
      if (isForward(node) && (!box.anchor || busyMs(node) > busyMs(box.anchor))) box.anchor = node;
    }
  }

  // A module that only wraps another takes its place, and only the longest nodes get boxes.
  tidy(box) {
    while (box.parts.size === 1 && box.leaves.size === 0) {
      const [only] = box.parts.values();
      Object.assign(box, only, { name: box.name ? `${box.name}.${only.name}` : only.name });
    }
    const leaves = [...box.leaves.values()].sort((a, b) => b.ms - a.ms);
    const isNotable = (leaf, place) => place < ModuleMap.MAX_NODES && leaf.ms >= 0.01 * box.ms;
    box.hidden = leaves.filter((leaf, place) => !isNotable(leaf, place));
    const turn = (one) => one.anchor?.turn ?? Number.MAX_SAFE_INTEGER;
    const isList = [...box.parts.keys()].every((name) => /^\d+$/.test(name));
    const parts = [...box.parts.values()];
    box.inside = [...parts, ...leaves.filter(isNotable)].sort((a, b) => turn(a) - turn(b));
    if (isList && box.inside.length === parts.length) box.inside.sort((a, b) => a.name - b.name);
    for (const part of parts) {
      if (/^\d+$/.test(part.name)) Object.assign(part, { isLayer: true, name: `${box.name.split(".").at(-1)}.${part.name}` });
      this.tidy(part);
    }
  }

  // The longest open first, for as long as the boxes fit a screen. The layers of a list stay closed.
  openToLayers() {
    this.root.isOpen = true;
    const holdsLayers = (box) => box.inside.some((part) => !part.isNode && (part.isLayer || holdsLayers(part)));
    const mayOpen = (box) => !box.isNode && box.ms > (!box.isLayer && holdsLayers(box) ? 0.15 : 0.6) * this.root.ms;
    let count = this.root.inside.length;
    for (const waiting = this.root.inside.filter(mayOpen); waiting.length > 0; ) {
      const box = waiting.sort((a, b) => a.ms - b.ms).pop();
      if (box.parts.size === 0 || (count + box.inside.length > ModuleMap.MAX_BOXES && box.ms < 0.5 * this.root.ms)) continue;
      box.isOpen = true;
      count += box.inside.length;
      waiting.push(...box.inside.filter(mayOpen));
    }
  }

  figures(ms) {
    return `${valueText("_ms", ms / Math.max(profile.steps.length, 1))} · ${valueText("share", ms / (this.root.ms || 1))}`;
  }

  press(box) {
    box.isOpen = !box.isNode && !box.isOpen;
    selection.choose(box.heaviest);
    [...this.area.querySelectorAll("button")].find((button) => button.box === box)?.focus({ preventScroll: true });
  }

  /** Of the boxes that are closed. */
  longest() {
    const closed = (box) => (box.isOpen ? box.inside.flatMap(closed) : [box]);
    return closed(this.root).reduce((best, box) => (box.ms > best.ms ? box : best), { ms: 1e-9 });
  }

  draw() {
    this.area.replaceChildren(this.contents(this.root, this.longest().ms));
  }

  contents(box, longest) {
    const flow = element("div", { className: "flow" }, ...box.inside.map((part) => this.box(part, longest)));
    if (box.hidden.length > 0) {
      const ms = box.hidden.reduce((sum, leaf) => sum + leaf.ms, 0);
      flow.append(element("small", {}, `${box.hidden.length} short nodes`, element("br", {}), this.figures(ms)));
    }
    return flow;
  }

  box(box, longest) {
    const properties = { box, title: box.path, onclick: () => this.press(box), ariaExpanded: box.isNode ? null : !!box.isOpen };
    const name = box.isNode && box.name.length > 24 ? `…${box.name.slice(-23)}` : box.name;
    const button = element("button", properties, element("b", {}, name), element("span", {}, this.figures(box.ms)));
    if (box.isOpen) return element("div", { className: "open" }, button, this.contents(box, longest));
    const chosen = selection.node;
    button.classList.toggle("node", !!box.isNode);
    button.classList.toggle("hot", box.ms > 0.6 * longest);
    button.classList.toggle("chosen", !!chosen && (box.isNode ? chosen.name === box.name : isWithin(chosen, box.path)));
    button.style.setProperty("--heat", `${Math.round(4 + (96 * box.ms) / longest)}%`);
    return button;
  }
}
