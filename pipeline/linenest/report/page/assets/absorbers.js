// A catalogue's explorer: the fit of the system in the chosen row.

const MODEL_COLOUR = "#c1272d";

const columns = await unpack("table-absorbers");
const blockOf = await unpack("systems");
let currentRow = 0;

/** Undo the steps and depths of absorber_page.py. A blank point is put in each gap of the data. */
function curvesOf(panel) {
  const n = panel.flux.length;
  const usual = [...panel.steps].sort((a, b) => a - b)[n >> 1];
  const pixels = range(n).flatMap((i) => (i > 0 && panel.steps[i] > 1.8 * usual ? [-1, i] : [i]));
  const spread = (values) => pixels.map((i) => values[i] ?? NaN);
  let sum = 0;
  const velocity = spread(panel.steps.map((step) => (sum += step)));
  const [model, neighbours, ...components] = range(panel.depths.length / n).map((k) =>
    spread(panel.depths.subarray(k * n, (k + 1) * n)).map((depth) => 1 - depth),
  );
  return { velocity, flux: spread(panel.flux), error: spread(panel.error), model, neighbours, components };
}

function drawPanel(panel, curves, x, height) {
  const { velocity, flux, error, model, neighbours, components } = curves;
  const ranked = flux.filter(Number.isFinite).sort((a, b) => a - b);
  const [low, high] = [0.01, 0.99].map((share) => ranked[Math.floor(share * ranked.length)]);
  const depth = 1 - Math.min(low, extent([model])[0], 0.9);
  const limits = [depth > 0.6 ? Math.min(-0.08, low) : 1 - 1.3 * depth, Math.max(high, 1) + 0.22 * depth];
  const [above, below] = [html("div", { class: "panel" }), html("div")];
  byId("panels").append(above, below);

  const chart = new Chart(above, height, { limits: x.limits }, { limits, label: panel.line });
  chart.box([x.limits[0], panel.window[0]], limits, { fill: SHADE });
  chart.box([panel.window[1], x.limits[1]], limits, { fill: SHADE });
  chart.steps(velocity, error, { stroke: "#b4bcc6" });
  chart.steps(velocity, flux, { class: "data", stroke: INK, "stroke-width": 0.8 });
  if (neighbours.some((value) => value < 0.99)) chart.line(velocity, neighbours, { stroke: GREY, "stroke-dasharray": "4 3" });
  const isThere = (_, i) => Number.isFinite(velocity[i]);
  components.forEach((curve, k) => {
    const [at, centre] = [velocity.filter(isThere), panel.centres[k]];
    chart.area(at, curve.filter(isThere), at.map(() => 1), { class: "component", fill: colourOf(k), "fill-opacity": 0.25 });
    chart.line([centre, centre], [limits[1], 0.92 * limits[1] + 0.08 * limits[0]], { stroke: colourOf(k), "stroke-width": 2 });
  });
  chart.line(velocity, model, { class: "model", stroke: MODEL_COLOUR, "stroke-width": 1.6 });

  const residual = { limits: [-4.5, 4.5], ticks: [[-3, "−3σ"], [3, "3σ"]] };
  const strip = new Chart(below, x.label ? 82 : 48, x, residual, { top: 0 });
  strip.box(x.limits, [-1, 1], { fill: SHADE });
  strip.steps(velocity, flux.map((value, i) => (value - model[i]) / error[i]), { stroke: GREY, "stroke-width": 0.8 });
}

function drawProbability({ probability }) {
  const last = Math.min(Math.max(probability.findLastIndex((p) => p > 0.005) + 1, 4), probability.length - 1);
  const x = { limits: [-0.6, last + 0.6], label: "Components", ticks: ticks([0, last], 6, 1) };
  const chart = new Chart(byId("probability"), 150, x, { limits: [0, 1.05], label: "Probability" }, { left: 48 });
  probability.forEach((p, m) => chart.box([m - 0.38, m + 0.38], [0, p], { fill: colourOf(0) }));
}

function listComponents({ components }) {
  const headings = [{ name: "ion", isText: true }, { name: "z" }, { name: "log N" }, { name: "b", unit: "km/s" }];
  const rows = components.map(([ion, z, [zErr, logn, lognErr, b, bErr]], index) => [
    [swatch(components.slice(0, index).filter(([other]) => other === ion).length), ion],
    withError(Number(z), zErr, 6),
    withError(logn, lognErr, 2),
    withError(b, bErr, 1),
  ]);
  if (rows.length) byId("components").append(plainTable(headings, rows));
}

async function show(row) {
  currentRow = row;
  const system = columns[0].values[row];
  const fit = system in blockOf ? (await block(`systems-${blockOf[system]}`))[system] : null;
  if (row !== currentRow) return; // a later click has overtaken this one
  for (const id of ["source", "about", "panels", "components", "probability"]) byId(id).replaceChildren();
  byId("title").textContent = `System ${system}`;
  if (!fit) {
    byId("about").append("This fit was left out. Draw it with ", html("code", {}, `linenest plot --system ${system}`));
    return;
  }
  byId("source").textContent = [fit.id === String(system) ? "" : fit.id, fit.spectrum].filter(Boolean).join(" · ");
  byId("about").append(
    ...fit.findings.map((text) => html("p", {}, text)),
    ...fit.advice.map((text) => html("p", { class: "advice" }, `Note: ${text}.`)),
  );
  if (!fit.panels.length) return;
  const curves = fit.panels.map(curvesOf);
  const limits = extent(curves.map(({ velocity }) => velocity));
  fit.panels.forEach((panel, index) => {
    const label = index === curves.length - 1 ? `Velocity from z = ${fit.z} (km/s)` : "";
    drawPanel(panel, curves[index], { limits, label }, curves.length > 2 ? 110 : 150);
  });
  listComponents(fit);
  drawProbability(fit);
}

if (new Set(columns[0].values).size === 1) byId("explore").classList.add("single");
new SortableTable(byId("absorbers"), columns, { onPick: show }).pick(0);
onResize(byId("panels"), () => show(currentRow));
