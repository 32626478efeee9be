// The model as a tree of modules, whose leaves are the plan's sites. Only open rows are built.
const MOST_ROWS = 400;
const DEEPEST = 32;

const newModule = (label) => ({ label, children: [], byName: new Map(), isOpen: false });

// A parameter goes by its own name, which may say more than the module that reads it.
function placeOf(site) {
  const parts = site.name.split(".");
  if (site.kind === "parameter" && parts.length > 1)
    return { path: parts.slice(0, -1), label: parts.at(-1) };
  return { path: site.module ? site.module.split(".") : [], label: site.name };
}

function buildTree(chosen) {
  const root = newModule("");
  for (const site of chosen) {
    const { path, label } = placeOf(site);
    let module = root;
    for (const name of path.slice(0, DEEPEST)) {
      if (!module.byName.has(name)) {
        module.byName.set(name, newModule(name));
        module.children.push(module.byName.get(name));
      }
      module = module.byName.get(name);
    }
    const recompute = site.kind === "shared result" ? "" : site.recompute; // it is the next layer's
    module.children.push({ ...site, label, recompute, stages: new Set([site.stage]) });
  }
  summarise(root);
  return root;
}

function addUp(whole, parts) {
  for (const key of ["elements", "computing", "communicating"])
    whole[key] = sum(parts, (part) => part[key]);
  whole.stages = new Set(parts.flatMap((part) => [...part.stages]));
  return whole;
}

// One entry that stands for several of the same form, with their totals.
function overlay(alike) {
  const children = alike[0].children?.map((_, i) => overlay(alike.map((entry) => entry.children[i])));
  return addUp({ ...alike[0], children }, alike);
}

const isLayer = (entry) => entry.children && /^\d+$/.test(entry.label);

// Numbered modules with the same layouts become one row.
function foldLayers(children) {
  return groupBy(children, (child) => (isLayer(child) ? child.form : child)).map((alike) => {
    if (!isLayer(alike[0])) return alike[0];
    const label = runsText(alike.map((layer) => Number(layer.label)));
    const ways = groupBy(alike.filter((layer) => layer.recompute), (layer) => layer.recompute);
    const tags = ways.map((same) =>
      `${same[0].recompute} recomputation${same.length < alike.length ? ` in ${same.length}` : ""}`);
    if (alike.length > 1) tags.unshift(`${alike.length} alike`);
    return { ...overlay(alike), label, tags, standsForLayers: true };
  });
}

function summarise(module) {
  for (const child of module.children) {
    if (child.children) summarise(child);
    else child.form = [child.kind, child.shape, child.layouts].join(" ");
  }
  module.recompute = module.children.find((child) => child.recompute)?.recompute;
  module.children = foldLayers(module.children);
  module.form = module.children
    .map((child) => (child.children ? `${child.label}\t{${child.form}\t}` : child.form)).join("\n");
  addUp(module, module.children);
}

// "0-3, 7"
function runsText(numbers) {
  const sorted = [...numbers].sort((a, b) => a - b);
  const runs = groupBy(sorted.entries(), ([i, n]) => n - i);
  const texts = runs.map((run) => run[0][1] + (run.length > 1 ? `–${run.at(-1)[1]}` : ""));
  return (texts.length > 4 ? [...texts.slice(0, 2), "…", texts.at(-1)] : texts).join(", ");
}

// A closed module with one matrix shows that, which is what most readers look for.
function soleWeight(module) {
  const weights = module.children.filter((child) => child.kind === "parameter" && child.label !== "bias");
  return !module.isOpen && weights.length === 1 ? weights[0] : null;
}

function moduleRow(entry, depth, toggle) {
  const shown = entry.children ? soleWeight(entry) : entry;
  const label = entry.children
    ? button({ class: "fold name", "aria-expanded": entry.isOpen }, entry.label || "(unnamed)", toggle)
    : html("span", { class: "leaf name", title: entry.name }, entry.label);
  return [
    html("div", { style: `margin-left:${14 * depth}px` }, label, entry.tags?.map((text) => [" ", tag(text)])),
    shown && html("span", { class: "note" }, entry.children ? shown.label : shown.kind, " ", shown.shape),
    shown && layout(shown.layouts.replace("->", "→").replace(/ {2}(gradient|optimizer) /g, "  $1\u00a0")),
    ...(figures.stages > 1 ? [runsText(entry.stages)] : []),
    entry.elements && count(entry.elements),
    entry.computing && seconds(entry.computing / figures.stages),
    entry.communicating && seconds(entry.communicating / figures.stages)];
}

function visibleEntries(module, depth = 0, out = []) {
  for (const entry of module.children) {
    out.push({ entry, depth });
    if (entry.isOpen) visibleEntries(entry, depth + 1, out);
  }
  return out;
}

// Rows are made anew, so the focus is given back to the button at the row `focused`.
function drawTree(root, mostRows = MOST_ROWS, focused = -1) {
  const entries = visibleEntries(root);
  const rows = entries.slice(0, mostRows).map(({ entry, depth }, row) =>
    moduleRow(entry, depth, () => {
      entry.isOpen = !entry.isOpen;
      drawTree(root, mostRows, row);
    }));
  replace(byId("tree"),
    table([["module"], ["", "unbroken"], ["layouts"], ...(figures.stages > 1 ? [["stage", "number"]] : []),
      ["parameters", "number"], ["kernels", "number"], ["collectives", "number"]], rows),
    entries.length > mostRows && button({ class: "more" },
      `Show more of ${whole(entries.length)} rows`, () => drawTree(root, 4 * mostRows, mostRows)));
  byId("tree").querySelector("tbody").rows[focused]?.querySelector("button")?.focus();
}

// Down the largest modules, until a layer's parts are in view.
function openLargest(module) {
  const inner = module.children.filter((child) => child.children?.some((part) => part.children));
  if (module.standsForLayers) {
    for (const child of inner) child.isOpen = true;
  } else if (inner.length) {
    const largest = most(inner, (child) => child.elements);
    largest.isOpen = true;
    openLargest(largest);
  }
}

function openAll(module) {
  module.isOpen = true;
  for (const child of module.children) if (child.children) openAll(child);
}

// Each word must occur, and * stands for any text.
function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).map((word) => word.split("*"));
  const occurs = (pieces, text) => {
    let at = 0;
    return pieces.every((piece) => {
      at = text.indexOf(piece, at) + piece.length;
      return at >= piece.length;
    });
  };
  return (site) => {
    const text = `${site.module}.${site.name} ${site.kind} ${site.layouts}`.toLowerCase();
    return words.every((pieces) => occurs(pieces, text));
  };
}

function searchModules() {
  const query = byId("search").value.trim();
  const chosen = query ? sites.filter(matcher(query)) : sites;
  const root = buildTree(chosen);
  (query ? openAll : openLargest)(root);
  byId("matches").textContent = query ? plural(chosen.length, "match", "matches") : "";
  drawTree(root);
}

function findModules(query) {
  byId("search").value = query;
  searchModules();
  byId("search").focus();
  byId("modules").scrollIntoView();
}

function showModules() {
  byId("search").addEventListener("input", searchModules);
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  });
  searchModules();
}
