// Collectives that differ only in their layer are one row.
const COLLECTIVES_AT_FIRST = 8;

const pathOf = (site) => (site.kind === "parameter" || !site.module ? site.name : site.module);
const anyLayer = (path) => path.replace(/(?<=^|[./])\d+(?=$|[./])/g, "*");

function collectiveRow({ members, total }, costliest) {
  const [first] = members, path = pathOf(sites[first.site]);
  const paths = new Set(members.map((entry) => pathOf(sites[entry.site])));
  const place = paths.size > 1 ? anyLayer(path) : path;
  return [
    [swatch(kindColour(first.kind)), first.kind, " over ", layout(first.axes),
      note(`${plan.passes[first.pass]}, `, plural(sum(members, (entry) => entry.runs), "time"))],
    [button({ class: "link name", title: "Find in the model" }, place, () => findModules(place)),
      note(first.tensor.replace(/ in [^ ]*$/, "").replace(path, "parameter"), ": ",
        layout(`${first.from} → ${first.to}`))],
    plan.causes[first.cause], bytes(sum(members, (entry) => entry.bytes)), seconds(total),
    bar([[total, kindColour(first.kind)]], costliest)];
}

function showCollectives() {
  const keyOf = ({ site, pass, kind, axes: over, from, to, cause }) =>
    JSON.stringify([anyLayer(pathOf(sites[site])), sites[site].kind, pass, kind, over, from, to, cause]);
  const families = groupBy(collectives, keyOf)
    .map((members) => ({ members, total: sum(members, (entry) => entry.seconds) / figures.stages }))
    .sort((a, b) => b.total - a.total);
  if (!families.length) {
    byId("collectives").append(note("This plan has no collectives."));
    return;
  }
  const list = html("div");
  const showFirst = (shown) => replace(list, table(
    [["collective", "unbroken"], ["where"], ["because"], ["traffic", "number"], ["time", "number"],
      ["", "slim"]],
    families.slice(0, shown).map((family) => collectiveRow(family, families[0].total))));
  const all = `Show all ${families.length}`;
  const more = button({ class: "more" }, all, () => {
    const expands = more.textContent === all;
    showFirst(expands ? Infinity : COLLECTIVES_AT_FIRST);
    more.textContent = expands ? "Show fewer" : all;
  });
  more.hidden = families.length <= COLLECTIVES_AT_FIRST;
  showFirst(COLLECTIVES_AT_FIRST);
  byId("collectives").append(
    note("Traffic and time in one step, added up over layers and micro-batches",
      figures.stages > 1 && ". Time is that of the average stage", "."),
    list, more);
}
