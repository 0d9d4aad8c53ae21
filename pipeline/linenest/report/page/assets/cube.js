// A cube's explorer: choosing a map and a pixel. A cell is a column and a row of the shown grid.

const HINT = "Click a pixel; then the wheel zooms. Arrow keys move and dragging pans.";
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
const isPixel = (pixel) => pixel.every((at, axis) => at >= 0 && at < grid.whole[axis]);
let current = placeOf([cube.first % grid.nx, Math.floor(cube.first / grid.nx)]);
let wantedMap = null;

/** Return what the page holds of a cell's fit: for each quantity, its values by component. */
async function fitAt([column, row]) {
  const [left, bottom] = [column, row].map((at) => at - (at % grid.tile));
  const { flux, disc, ...arrays } = await block(`tile-${bottom / grid.tile}-${left / grid.tile}`);
  let slot = 0;
  for (let j = bottom; j <= row; j++) {
    for (let i = left; i < (j < row ? left + grid.tile : column); i++) slot += isKept([i, j]);
  }
  const n = arrays.n_gauss.length;
  const own = (values) => range(values.length / n).map((k) => values[k * n + slot]);
  const fit = Object.fromEntries(Object.entries(arrays).map(([name, values]) => [name, own(values)]));
  const spectrum = (values) => values?.subarray(slot * cube.velocity.length, (slot + 1) * cube.velocity.length);
  return { ...fit, flux: spectrum(flux), disc: spectrum(disc) };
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

/** Show the fit at a pixel's x and y, or say why there is none. */
async function select(pixel) {
  const [at, isInCube] = [cellAt((current = pixel)), isPixel(pixel)];
  const isFitted = isInCube && isInside(at) && !Number.isNaN(counts[indexOf(at)]);
  const shown = isFitted && (isKept(at) ? at : standInFor(at));
  const fit = shown ? await fitAt(shown) : null;
  if (pixel !== current) return; // a later click has overtaken this one
  const [x, y] = shown ? placeOf(shown) : pixel;
  skyMap.mark(isInCube ? [x, y] : null);
  [byId("x").value, byId("y").value] = [x, y].map((value) => (Number.isFinite(value) ? value : ""));
  byId("position").textContent = isInCube && isInside(at) ? sky.position(x, y) : "";
  clear("about", "legend", "spectrum", "residual", "ladder", "reason", "components");
  byId("alone").parentElement.hidden = !fit?.joint;
  if (!fit) return byId("about").append(...whyNoFit(pixel, isFitted));

  const alone = fit.joint?.[0] ? loneFit(fit) : null;
  const [first, second] = alone && byId("alone").checked ? [alone, fit] : [fit, alone];
  byId("about").append(...describe(first));
  if (String([x, y]) !== String(pixel)) byId("about").append(tag(`nearest to ${pixel.join(", ")}, which was left out`));
  const names = alone ? ["with neighbours", "alone"].map((how) => `fitted ${how}`) : ["fit"];
  drawSpectrum(cube, first, byId("close-up").checked, second, first === alone ? names.reverse() : names);
  drawLadder(cube, alone ?? fit);
  byId("reason").append(explainChoice(cube, alone ?? fit, alone && fit.n_gauss[0]));
  listComponents(cube, first);
}

function choose(pixel) {
  remember({ x: pixel[0], y: pixel[1] });
  select(pixel);
}

function whyNoFit([x, y], isFitted) {
  const [nx, ny] = grid.whole;
  if (!isPixel([x, y])) return [`That is outside the cube: x runs from 0 to ${nx - 1}, and y from 0 to ${ny - 1}.`];
  if (!isFitted) return ["Not fitted: blank, constant, outside the mask, or failed."];
  return ["This spectrum was left out. Draw it with ", html("code", {}, `linenest plot --pixel ${x} ${y}`)];
}

/** Return what a pixel that was fitted with its neighbours gave alone. That fit has no classes. */
function loneFit(fit) {
  const own = Object.entries(fit).filter(([name]) => name.startsWith("alone/"));
  const renamed = own.map(([name, values]) => [name.slice("alone/".length), values]);
  return { ...fit, ...Object.fromEntries(renamed), class: [], structure: [] };
}

function describe(fit) {
  const n = fit.n_gauss[0];
  const found = n ? `${n} ${cube.line.noun}${n > 1 ? "s" : ""} · peak S/N ${rounded(fit.snr[0])}` : "No line";
  const flags = Object.entries(cube.flags).filter(([bit]) => fit.flags[0] & bit);
  return [`${found} · rms ${rounded(fit.rms[0])} ${cube.unit.replace(/^\d/, "× $&")}`, ...flags.map(([, name]) => tag(name))];
}

function readOut(place) {
  const at = place && cellAt(place);
  if (!at || !isInside(at)) return (byId("readout").textContent = HINT);
  const [x, y] = placeOf(at);
  const { name, quantity, is_count: isCount, low, high } = skyMap.scale;
  const value = skyMap.values[indexOf(at)];
  const text = isCount ? number(value, 0) : quantity === "velocity" ? number(value, placesFor((high - low) / 200, 1)) : rounded(value);
  byId("readout").textContent = [`x ${x}, y ${y}`, sky.position(x, y), `${name} ${text}`].filter(Boolean).join(" · ");
}

/** Show a map of the chosen group: the first that passes a test, if any does. */
async function showMap(isWanted) {
  const { maps } = cube.groups[byId("group").selectedIndex];
  const scale = (wantedMap = maps.find(isWanted) ?? maps[0]);
  const button = (map) => html("button", { "aria-pressed": map === scale, click: () => chooseMap((each) => each === map) }, map.name);
  byId("quantities").replaceChildren(...maps.map(button));
  const values = await block(scale.block);
  if (scale === wantedMap) skyMap.show(values, scale);
}

function chooseMap(isWanted) {
  showMap(isWanted);
  remember({ map: wantedMap.block });
}

const nearestPixel = (place) => (isInside(cellAt(place)) && isPixel(place.map(Math.round)) ? placeOf(cellAt(place)) : place.map(Math.round));
const typed = (texts) => texts.map((text) => Math.round(parseFloat(text)));
const skyMap = new SkyMap(byId("map"), grid, sky, {
  onPick: (place) => choose(nearestPixel(place)),
  onMargin: (place) => isPixel(nearestPixel(place)) || choose(nearestPixel(place)),
  onHover: readOut,
});
onArrows({ ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }, (move) => {
  const moved = cellAt(current).map((at, axis) => clamp((at || 0) + move[axis], 0, [grid.nx, grid.ny][axis] - 1));
  choose(placeOf(moved));
});
for (const id of ["x", "y"]) {
  byId(id).addEventListener("change", () => choose(typed([byId("x").value, byId("y").value])));
  Object.assign(byId(id), { min: grid[`${id}0`] % grid.step, step: grid.step });
}
byId("group").append(...cube.groups.map(({ title }) => html("option", {}, title)));
byId("group").addEventListener("change", () => chooseMap(({ quantity }) => quantity === wantedMap.quantity));
byId("zoom-in").addEventListener("click", () => skyMap.zoomBy(1.6));
byId("zoom-out").addEventListener("click", () => skyMap.zoomBy(1 / 1.6));
for (const [id, isUsual] of [["close-up", cube.velocity.length > 300], ["alone", false]]) {
  byId(id).checked = address.has(id) ? address.get(id) === "true" : isUsual;
  byId(id).addEventListener("change", () => {
    remember({ [id]: byId(id).checked });
    select(current);
  });
}
onResize(byId("fit"), () => select(current));
readOut(null);

const blocks = cube.groups.flatMap(({ maps }) => maps.map((map) => map.block));
const firstMap = [address.get("map"), "maps/bulk/velocity", "maps/moment1"].find((name) => blocks.includes(name)) ?? blocks[0];
byId("group").selectedIndex = cube.groups.findIndex(({ maps }) => maps.some((map) => map.block === firstMap));
await showMap((map) => map.block === firstMap);
await select(address.has("x") ? typed([address.get("x"), address.get("y")]) : current);
