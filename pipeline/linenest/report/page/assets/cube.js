// A cube's explorer: choosing a map and a pixel. A cell is a column and a row of the shown grid.

const HINT = "Click a pixel; then arrow keys move, the wheel zooms and dragging pans.";
const FARTHEST_STAND_IN = 8; // cells

const cube = await unpack("cube");
const { grid } = cube;
const sky = new Sky(cube.sky);
const counts = await unpack("maps/n_gauss");
const placeOf = ([column, row]) => [grid.x0 + column * grid.step, grid.y0 + row * grid.step];
const cellAt = ([x, y]) => [Math.round((x - grid.x0) / grid.step), Math.round((y - grid.y0) / grid.step)];
const isInside = ([column, row]) => column >= 0 && column < grid.nx && row >= 0 && row < grid.ny;
const indexOf = ([column, row]) => row * grid.nx + column;
const isKept = (at) => isInside(at) && cube.kept[indexOf(at)] > 0;
let current = [cube.first % grid.nx, Math.floor(cube.first / grid.nx)];
let wantedMap = null;

/** Return what the page holds of a cell's fit: for each quantity, its values by component. */
async function fitAt([column, row]) {
  const [left, bottom] = [column, row].map((at) => at - (at % grid.tile));
  const { flux, ...arrays } = await block(`tile-${bottom / grid.tile}-${left / grid.tile}`);
  let slot = 0;
  for (let j = bottom; j <= row; j++) {
    for (let i = left; i < (j < row ? left + grid.tile : column); i++) slot += isKept([i, j]);
  }
  const n = arrays.n_gauss.length;
  const own = (values) => range(values.length / n).map((k) => values[k * n + slot]);
  const fit = Object.fromEntries(Object.entries(arrays).map(([name, values]) => [name, own(values)]));
  return { ...fit, flux: flux?.subarray(slot * cube.velocity.length, (slot + 1) * cube.velocity.length) };
}

/** Return the nearest cell whose spectrum the page holds and which, like this one, has a line or none. */
function standInFor(at) {
  const offsets = range(2 * FARTHEST_STAND_IN + 1).map((i) => i - FARTHEST_STAND_IN);
  return offsets
    .flatMap((across) => offsets.map((up) => [across, up]))
    .sort((a, b) => Math.hypot(...a) - Math.hypot(...b))
    .map(([across, up]) => [at[0] + across, at[1] + up])
    .find((other) => isKept(other) && Math.sign(counts[indexOf(other)]) === Math.sign(counts[indexOf(at)]));
}

async function select(wanted) {
  const at = (current = [clamp(wanted[0], 0, grid.nx - 1), clamp(wanted[1], 0, grid.ny - 1)]);
  const shown = isKept(at) ? at : (standInFor(at) ?? at);
  const fit = isKept(shown) ? await fitAt(shown) : null;
  if (at !== current) return; // a later click has overtaken this one
  const [x, y] = placeOf(shown);
  skyMap.mark([x, y]);
  [byId("x").value, byId("y").value] = [x, y];
  byId("position").textContent = sky.position(x, y);
  for (const id of ["spectrum", "residual", "ladder", "components"]) byId(id).replaceChildren();
  const alone = fit?.joint?.[0] ? loneFit(fit) : null;
  const [first, second] = alone && byId("alone").checked ? [alone, fit] : [fit, alone];
  byId("alone").parentElement.hidden = !fit?.joint;
  byId("about").replaceChildren(...describe(at, shown, first));
  if (!fit) return;
  if (alone) byId("about").append(html("span", { class: "tag" }, `dashed: fitted ${first === alone ? "with its neighbours" : "alone"}`));
  drawSpectrum(cube, first, byId("close-up").checked, second);
  drawLadder(cube, alone ?? fit);
  listComponents(cube, first);
}

/** Return what a pixel that was fitted with its neighbours gave alone. That fit has no classes. */
function loneFit(fit) {
  const own = Object.entries(fit).filter(([name]) => name.startsWith("alone/"));
  const renamed = own.map(([name, values]) => [name.slice("alone/".length), values]);
  return { ...fit, ...Object.fromEntries(renamed), class: [], structure: [] };
}

function describe(at, shown, fit) {
  const [x, y] = placeOf(at);
  if (Number.isNaN(counts[indexOf(at)])) return ["Not fitted: blank, constant, outside the mask, or failed."];
  if (!fit) return ["This spectrum was left out. Draw it with ", html("code", {}, `linenest plot --pixel ${x} ${y}`)];
  const n = fit.n_gauss[0];
  const found = n ? `${n} ${cube.line.noun}${n > 1 ? "s" : ""} · peak S/N ${rounded(fit.snr[0])}` : "No line";
  const tags = Object.entries(cube.flags).filter(([bit]) => fit.flags[0] & bit).map(([, name]) => name);
  if (shown !== at) tags.unshift(`nearest to ${x}, ${y}, which was left out`);
  return [`${found} · rms ${rounded(fit.rms[0])} ${cube.unit}`, ...tags.map((tag) => html("span", { class: "tag" }, tag))];
}

function readOut(place) {
  const at = place && cellAt(place);
  if (!at || !isInside(at)) return (byId("readout").textContent = HINT);
  const [x, y] = placeOf(at);
  const { name, is_count: isCount, low, high } = skyMap.scale;
  const value = skyMap.values[indexOf(at)];
  const text = isCount ? number(value, 0) : name === "Velocity" ? number(value, placesFor((high - low) / 200, 1)) : rounded(value);
  byId("readout").textContent = [`x ${x}, y ${y}`, sky.position(x, y), `${name} ${text}`].filter(Boolean).join(" · ");
}

/** Show a map of the chosen group: the one of this name, if it has one. */
async function chooseMap(name) {
  const { maps } = cube.groups[byId("group").selectedIndex];
  const scale = (wantedMap = maps.find((map) => map.name === name) ?? maps[0]);
  const button = (map) => html("button", { "aria-pressed": map === scale, click: () => chooseMap(map.name) }, map.name);
  byId("quantities").replaceChildren(...maps.map(button));
  const values = await block(scale.block);
  if (scale === wantedMap) skyMap.show(values, scale);
}

const skyMap = new SkyMap(byId("map"), grid, sky, {
  onPick: (place) => isInside(cellAt(place)) && select(cellAt(place)),
  onHover: readOut,
});
const moves = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
byId("map").addEventListener("keydown", (event) => {
  if (!moves[event.key]) return;
  event.preventDefault();
  select(current.map((at, axis) => at + moves[event.key][axis]));
});
for (const id of ["x", "y"]) {
  byId(id).addEventListener("change", () => select(cellAt([Number(byId("x").value), Number(byId("y").value)])));
  Object.assign(byId(id), { min: grid[`${id}0`], step: grid.step });
}
fill(byId("group"), { change: () => chooseMap(wantedMap.name) }, cube.groups.map(({ title }) => html("option", {}, title)));
byId("group").selectedIndex = Math.max(cube.groups.findIndex(({ title }) => title === "Bulk"), 0);
byId("zoom-in").addEventListener("click", () => skyMap.zoomBy(1.6, skyMap.marked));
byId("zoom-out").addEventListener("click", () => skyMap.zoomBy(1 / 1.6));
byId("close-up").checked = cube.velocity.length > 300;
for (const id of ["close-up", "alone"]) byId(id).addEventListener("change", () => select(current));
onResize(byId("fit"), () => select(current));
readOut(null);
await chooseMap("Velocity");
await select(current);
