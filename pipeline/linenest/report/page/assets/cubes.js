// The explorer of many cubes: the maps, slices and curves of the galaxy in the chosen row.

const PANEL_HEIGHT = 220;
const STYLES = {
  data: { class: "data", stroke: "#404040", "stroke-width": 0.7 },
  "disc model": { class: "model", stroke: colourOf(1), "stroke-width": 1.3 },
  "last ring": { class: "ring", stroke: INK, "stroke-dasharray": "4 3" },
  "vrot sin(inc)": { class: "speed", fill: colourOf(4), stroke: INK, r: 2.5 },
};

const columns = await unpack("table-cubes");
const valueAt = (name, row) => columns.find((column) => column.name === name).values[row];
let currentRow = 0;

function newPanel(kind, title) {
  const inner = html("div");
  byId("panels").append(html("figure", { class: kind }, html("figcaption", {}, title), inner));
  return inner;
}

function drawMap({ values, scale }, { x, y, aspect, ring, beam }) {
  const container = newPanel("map", scale.label);
  const margins = { left: 46, right: 62 };
  const box = [container.clientWidth - margins.left - margins.right, PANEL_HEIGHT - 44];
  const sides = [x, y].map(edgesOf);
  const perPixel = Math.min(box[0] / (sides[0][1] - sides[0][0]), box[1] / (sides[1][1] - sides[1][0]) / aspect);
  const [xs, ys] = sides.map(([low, high], axis) => [-1, 1].map((side) => (low + high + (side * box[axis]) / perPixel / aspect ** axis) / 2));
  const chart = new Chart(container, PANEL_HEIGHT, { limits: xs, label: "x (pixels)" }, { limits: ys, label: "y" }, margins);
  chart.box(xs, ys, { fill: BLANK });
  chart.image(x, y, values, scale);
  chart.colourBar({ ...scale, label: "" });
  if (ring) chart.line(...ring, STYLES["last ring"]);
  const inCorner = (part, axis) => part.map((at) => at - Math.min(...part) + [xs, ys][axis][0] + 5 / perPixel);
  if (beam) chart.line(...beam.map(inCorner), { stroke: INK, fill: "#99999999" });
}

function drawSlice({ title, label, offset, velocity, data, model, levels, scale, speeds }) {
  const axes = [{ limits: edgesOf(offset), label }, { limits: edgesOf(velocity), label: "Velocity (km/s)" }];
  const chart = new Chart(newPanel("slice", title), PANEL_HEIGHT, ...axes);
  chart.image(offset, velocity, data, scale);
  chart.contours(offset, velocity, data, levels, STYLES.data);
  if (model) chart.contours(offset, velocity, model, levels, STYLES["disc model"]);
  speeds?.[0].forEach((at, i) => chart.dot(at, speeds[1][i], STYLES["vrot sin(inc)"]));
}

function drawBand(chart, x, y, error) {
  const known = range(x.length).filter((i) => Number.isFinite(y[i] + error[i]));
  const [lower, upper] = [-1, 1].map((side) => known.map((i) => y[i] + side * error[i]));
  chart.area(known.map((i) => x[i]), lower, upper, { fill: "#d5dae0" });
}

function drawCurve([radius, speed, error]) {
  const x = { limits: [0, 1.05 * radius.at(-1)], label: "Radius (arcsec)" };
  const y = { limits: [0, 1.3 * extent([speed])[1]], label: "vrot (km/s)" };
  const chart = new Chart(newPanel("curve", "Rotation curve"), PANEL_HEIGHT, x, y);
  drawBand(chart, radius, speed, error);
  chart.line(radius, speed, { class: "data", stroke: INK });
  radius.forEach((at, i) => chart.dot(at, speed[i], { fill: INK, r: 2.5 }));
}

function drawProfile({ unit, columns: [velocity, flux, error, model] }) {
  const x = { limits: extent([velocity]), label: "Velocity (km/s)" };
  const chart = new Chart(newPanel("profile", "Global profile"), PANEL_HEIGHT, x, { limits: extent([flux, model], 0.08), label: unit });
  drawBand(chart, velocity, flux, error);
  chart.steps(velocity, flux, STYLES.data);
  chart.line(velocity, model, STYLES["disc model"]);
}

async function show(row) {
  currentRow = row;
  const galaxy = byId(`block-galaxy-${row}`) && (await block(`galaxy-${row}`));
  if (row !== currentRow) return; // a later click has overtaken this one
  clear("source", "about", "legend", "panels", "more");
  byId("title").textContent = row < 0 ? "No row matches" : valueAt("id", row);
  if (row < 0) return;
  const [quality, method, message, result] = ["quality", "method", "message", "result"].map((name) => valueAt(name, row));
  byId("source").textContent = quality + (method ? `, by a ${method.toUpperCase()} fit` : "");
  byId("about").append(...[message, galaxy?.note, result && !galaxy && "This galaxy was left out."].filter(Boolean).map((text) => advice(text)));
  if (result) byId("more").append("Each pixel's fit is on the cube's own page: ", html("code", {}, `linenest report ${result} -o page.html`));
  if (!galaxy?.maps) return;
  for (const map of galaxy.maps) drawMap(map, galaxy);
  galaxy.slices.forEach(drawSlice);
  if (galaxy.curve) drawCurve(galaxy.curve);
  if (galaxy.profile) drawProfile(galaxy.profile);
  byId("legend").append(...legendOf(Object.entries(STYLES).filter(([, style]) => byId("panels").querySelector(`.${style.class}[d*=L], circle.${style.class}`))));
}

new SortableTable(byId("cubes"), columns, { onPick: show, keys: ["id"], facets: ["quality"] });
onResize(byId("panels"), () => show(currentRow));
