// A catalogue's explorer: the fit of the system in the chosen row.

const MOST_STACKED = 6; // panels; beyond that, the other ions are drawn small
const STYLES = {
  data: { class: "data", stroke: INK, "stroke-width": 0.8 },
  error: { stroke: "#b4bcc6" },
  "this system": { class: "own", stroke: "#c1272d", "stroke-width": 1.6 },
  "its other lines": { class: "blends", stroke: "#c1272d", "stroke-dasharray": "2 3", "stroke-width": 1.3 },
  "neighbours, not counted": { class: "neighbours", stroke: "#00866b", "stroke-dasharray": "6 3", "stroke-width": 2 },
  "all together": { class: "model", stroke: "#5b4bb7", "stroke-width": 1 },
};

const columns = await unpack("table-absorbers");
const { blockOf, meanings } = await unpack("systems");
const valueAt = (name, row) => columns.find((column) => column.name === name)?.values[row];
let currentRow = 0;

/** Undo the steps and depths of absorber_page.py. A blank point is put in each gap of the data. */
function curvesOf(panel) {
  const n = panel.flux.length;
  const pixels = range(n).flatMap((i) => (panel.gaps.includes(i) ? [-1, i] : [i]));
  const spread = (values) => pixels.map((i) => values[i] ?? NaN);
  let sum = 0;
  const velocity = spread(panel.steps.map((step) => (sum += step)));
  const [model, own, blends, neighbours, ...components] = range(panel.depths.length / n).map((k) =>
    spread(panel.depths.subarray(k * n, (k + 1) * n)).map((depth) => 1 - depth),
  );
  return { ...panel, velocity, flux: spread(panel.flux), error: spread(panel.error), model, own, blends, neighbours, components };
}

/** Draw a line and its residuals; return the names of the curves. `colours` are by component. */
function drawPanel(container, panel, colours, x, height) {
  const { velocity, flux, error, model, own, blends, neighbours, components } = panel;
  const ranked = flux.filter(Number.isFinite).sort((a, b) => a - b);
  const [low, high] = [0.01, 0.99].map((share) => ranked[Math.floor(share * ranked.length)]);
  const depth = 1 - Math.min(low, extent([model])[0], 0.9);
  const limits = [depth > 0.6 ? Math.min(-0.08, low) : 1 - 1.3 * depth, Math.max(high, 1) + 0.22 * depth];
  const [above, below] = [html("div", { class: "panel" }), html("div")];
  container.append(html("div", {}, above, below));

  const chart = new Chart(above, height, { limits: x.limits }, { limits, label: panel.line }, { left: 54 });
  chart.box([x.limits[0], panel.window[0]], limits, { fill: SHADE });
  chart.box([panel.window[1], x.limits[1]], limits, { fill: SHADE });
  chart.steps(velocity, error, STYLES.error);
  chart.steps(velocity, flux, STYLES.data);
  const acrossGaps = (values, filler) => values.flatMap((value, i) => (Number.isNaN(velocity[i]) ? filler(i) : [value]));
  const at = acrossGaps(velocity, (i) => [velocity[i - 1], velocity[i + 1]]);
  components.forEach((curve, k) => {
    const [centre, colour] = [panel.centres[k], colourOf(colours[k] ?? k)];
    chart.area(at, acrossGaps(curve, () => [1, 1]), at.map(() => 1), { class: "component", fill: colour, "fill-opacity": 0.25 });
    chart.line([centre, centre], [limits[1], 0.92 * limits[1] + 0.08 * limits[0]], { stroke: colour, "stroke-width": 2 });
  });
  const absorbs = (curve) => curve.some((value) => value < 0.99);
  const curves = absorbs(blends) ? [["its other lines", blends]] : [];
  const system = own.map((value, i) => value * blends[i]);
  if (absorbs(neighbours)) curves.push(["all together", model], ["neighbours, not counted", neighbours], ["this system", system]);
  else chart.line(velocity, model, { ...STYLES["this system"], class: "model own" });
  for (const [name, curve] of curves) chart.line(velocity, curve, STYLES[name]);

  const residual = { limits: [-4.5, 4.5], ticks: [[-3, "−3σ"], [3, "3σ"]] };
  const strip = new Chart(below, x.label ? 74 : 40, x, residual, { top: 0, left: 54 });
  strip.box(x.limits, [-1, 1], { fill: SHADE });
  strip.steps(velocity, flux.map((value, i) => (value - model[i]) / error[i]), { stroke: GREY, "stroke-width": 0.8 });
  return ["data", "error", "this system", ...curves.map(([name]) => name)];
}

function drawProbability({ probability }) {
  const last = Math.min(Math.max(probability.findLastIndex((p) => p > 0.005) + 1, 4), probability.length - 1);
  const x = { limits: [-0.6, last + 0.6], label: "Components", ticks: ticks([0, last], 6, 1) };
  const chart = new Chart(byId("probability"), 150, x, { limits: [0, 1.05], label: "Probability" }, { left: 48 });
  probability.forEach((p, m) => chart.box([m - 0.38, m + 0.38], [0, p], { fill: colourOf(0) }));
}

function listComponents(components) {
  const hasPhases = components.some(({ phase }) => phase);
  const headings = [{ name: hasPhases ? "ion and phase" : "ion", isText: true }, { name: "z" }, { name: "log N" }, { name: "b", unit: "km/s" }];
  const rows = components.map(({ ion, phase, colour, z, values: [zErr, logn, lognErr, b, bErr] }) => [
    [swatch(colour), ion, html("small", { class: "error" }, ` ${phase}`)],
    withError(Number(z), zErr, 6),
    withError(logn, lognErr, 2),
    withError(b, bErr, 1),
  ]);
  if (rows.length) byId("components").append(plainTable(headings, rows));
}

/** Draw a system. Of one with many lines, the chosen ion comes first and the others follow small. */
function drawFit(fit, ion, chart) {
  const panels = fit.panels.map(curvesOf);
  const isFirst = (item) => panels.length <= MOST_STACKED || item.ion === ion;
  const coloursOf = (panel) => fit.components.filter((each) => each.ion === panel.ion).map(({ colour }) => colour);
  const spanOf = (some) => extent(some.map(({ velocity }) => velocity));
  const first = panels.filter(isFirst);
  const names = first.flatMap((panel, index) => {
    const label = index === first.length - 1 ? `Velocity from z = ${fit.z} (km/s)` : "";
    return drawPanel(byId("panels"), panel, coloursOf(panel), { limits: spanOf(first), label }, first.length > 2 ? 110 : 150);
  });
  for (const panel of panels.filter((each) => !isFirst(each))) {
    const x = { limits: spanOf(panels.filter((each) => each.ion === panel.ion)), label: "km/s" };
    names.push(...drawPanel(byId("others"), panel, coloursOf(panel), x, 100));
  }
  byId("legend").append(...legendOf(Object.entries(STYLES).filter(([name]) => names.includes(name))));
  listComponents(fit.components.filter(isFirst));
  if (!chart) return;
  byId("reason").append(chart.reason);
  drawProbability(chart);
}

async function show(row) {
  currentRow = row;
  const [system, ion] = ["system", "ion"].map((name) => valueAt(name, row));
  const fit = system in blockOf ? (await block(`systems-${blockOf[system]}`))[system] : null;
  if (row !== currentRow) return; // a later click has overtaken this one
  clear("source", "about", "legend", "panels", "components", "reason", "probability", "others");
  byId("title").textContent = row < 0 ? "No row matches" : `System ${system}`;
  if (row < 0) return;
  const [id = "", spectrum] = ["id", "spectrum"].map((name) => valueAt(name, row));
  byId("source").textContent = spectrum.includes(id) ? spectrum : [id, spectrum].filter(Boolean).join(" · ");
  if (!fit) {
    byId("about").append("This fit was left out. Draw it with ", html("code", {}, `linenest plot --system ${system}`));
    return;
  }
  const own = row - columns[0].values.indexOf(system);
  const findings = fit.findings.length > 4 ? [fit.findings[own]] : fit.findings;
  const flags = valueAt("flags", row).split(", ").filter((flag) => flag && flag !== "saturated");
  const message = valueAt("status", row) === "failed" ? "" : valueAt("message", row);
  byId("about").append(
    ...findings.map((text) => html("p", { class: text === fit.findings[own] ? "own" : "" }, text)),
    ...flags.map((flag) => advice(html("strong", {}, flag), `: ${fit.meanings[flag] ?? meanings[flag]}.`)),
    ...(message ? [advice(message)] : []),
  );
  if (fit.panels.length) drawFit(fit, ion, fit.charts[valueAt("fit", row)]);
}

if (columns[0].values.length === 1) byId("explore").classList.add("single");
byId("key").hidden = !Object.keys(meanings).length;
for (const [flag, meaning] of Object.entries(meanings)) {
  byId("key").lastElementChild.append(html("dt", {}, flag), html("dd", {}, meaning));
}
const pageSize = new Set(columns[0].values).size > 1 ? 20 : 100; // all the ions of one system
new SortableTable(byId("absorbers"), columns, { pageSize, onPick: show, keys: ["system", "ion"], facets: ["status", "flags"] });
onResize(byId("fit"), () => show(currentRow));
