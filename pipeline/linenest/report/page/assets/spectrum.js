// One pixel's spectrum, components, residual and ladder of models.

const SPECTRUM_HEIGHT = 280;
const RESIDUAL_HEIGHT = 128;

// By their names in NumPy. Python lists the steps of the line's formula; see lines/formula.py.
const OPERATIONS = {
  add: (a, b) => a + b,
  subtract: (a, b) => a - b,
  multiply: (a, b) => a * b,
  divide: (a, b) => a / b,
  negative: (a) => -a,
  square: (a) => a * a,
  power: Math.pow,
  absolute: Math.abs,
  minimum: Math.min,
  maximum: Math.max,
  sqrt: Math.sqrt,
  exp: Math.exp,
  expm1: Math.expm1,
  log: Math.log,
};

/** Return component `m` at some velocities. */
function curveOf(line, fit, m, velocities) {
  const results = [];
  for (const [name, first, second = first] of line.steps) {
    if (name === "channel") results.push(velocities);
    else if (name === "number") results.push(velocities.map(() => first));
    else if (name === "parameter") results.push(velocities.map(() => fit[first][m]));
    else results.push(results[first].map((value, i) => OPERATIONS[name](value, results[second][i])));
  }
  return results.at(-1);
}

/** Return the baseline, each component and their sum at some velocities. */
function curvesOf({ line, ripple_kms: period }, fit, velocities, [lowest, highest]) {
  const windows = line.windows.length > 1 ? line.windows : [[lowest, highest]];
  const nPowers = fit.baseline.length / windows.length;
  const baseline = velocities.map((v) => {
    const window = windows.findIndex(([, high], i) => i === windows.length - 1 || 2 * v < high + windows[i + 1][0]);
    const [low, high] = windows[window];
    const t = clamp((2 * (v - low)) / (high - low) - 1, -1, 1);
    let [sum, before, legendre] = [0, 0, 1];
    fit.baseline.slice(window * nPowers, (window + 1) * nPowers).forEach((coefficient, n) => {
      sum += coefficient * legendre;
      [before, legendre] = [legendre, ((2 * n + 1) * t * legendre - n * before) / (n + 1)];
    });
    const phase = period && (2 * Math.PI * (v - (lowest + highest) / 2)) / period;
    return sum + fit.ripple[0] * Math.cos(phase) + fit.ripple[1] * Math.sin(phase);
  });
  const curves = range(fit.n_gauss[0]).map((m) => curveOf(line, fit, m, velocities));
  const total = baseline.map((level, i) => curves.reduce((sum, curve) => sum + curve[i], level));
  return { baseline, curves, total };
}

/** Return the velocities that hold the lines and some channels to either side. */
function aroundLines(line, fit, band, channelKms) {
  const reach = (m) => line.reach * Math.hypot(fit.dispersion[m], line.blur) + 12 * channelKms;
  const [low, high] = extent(range(fit.n_gauss[0]).map((m) => [fit.velocity[m] + line.span[0] - reach(m), fit.velocity[m] + line.span[1] + reach(m)]));
  return [Math.max(low, band[0]), Math.min(high, band[1])];
}

/** Draw a fit with its components, and any `other` fit of the same spectrum as a dashed line. */
function drawSpectrum(cube, fit, isCloseUp, other) {
  const band = extent([cube.velocity]);
  const channelKms = (band[1] - band[0]) / (cube.velocity.length - 1);
  const limits = isCloseUp && fit.n_gauss[0] > 0 ? aroundLines(cube.line, fit, band, channelKms) : band;
  const nFine = clamp(Math.round((6 * (limits[1] - limits[0])) / channelKms), 400, 12000);
  const fine = range(nFine + 1).map((i) => limits[0] + ((limits[1] - limits[0]) * i) / nFine);
  const { baseline, curves, total } = curvesOf(cube, fit, fine, band);
  const flux = fit.flux ?? [];
  const y = { limits: extent([flux, total], 0.06), label: cube.unit ? `Flux (${cube.unit})` : "Flux" };
  const x = { limits, label: "Velocity (km/s)" };
  const chart = fit.flux
    ? new Chart(byId("spectrum"), SPECTRUM_HEIGHT, { limits }, y)
    : new Chart(byId("spectrum"), SPECTRUM_HEIGHT + RESIDUAL_HEIGHT, x, y);
  curves.forEach((curve, m) => {
    const top = curve.map((value, i) => value + baseline[i]);
    chart.area(fine, baseline, top, { class: "component", fill: colourOf(m), "fill-opacity": 0.35 });
  });
  if (fit.flux) chart.steps(cube.velocity, flux, { class: "data", stroke: GREY });
  if (other) chart.line(fine, curvesOf(cube, other, fine, band).total, { class: "other", stroke: "#c2410c", "stroke-dasharray": "5 3" });
  chart.line(fine, total, { class: "model", stroke: INK, "stroke-width": 1.7 });
  if (!fit.flux) return;

  const model = curvesOf(cube, fit, cube.velocity, band).total;
  const residual = model.map((value, i) => ((flux[i] - value) * cube.weight[i]) / fit.rms[0]);
  const reach = Math.max(3.5, ...extent([residual], 0.05).map(Math.abs));
  const below = new Chart(byId("residual"), RESIDUAL_HEIGHT, x, {
    limits: [-reach, reach],
    label: "Resid. / rms",
    ticks: ticks([-reach, reach], 5.5),
  });
  below.box(limits, [-1, 1], { fill: SHADE });
  below.steps(cube.velocity, residual, { class: "data", stroke: GREY });
}

/** Draw each model's distance behind the best, on a scale that is logarithmic beyond about 3. */
function drawLadder(cube, fit) {
  const byBic = cube.select === "bic";
  const behind = byBic ? fit.bic : fit.ln_evidence.map((value) => -value);
  const squeeze = (value) => Math.asinh(value / 3);
  const heights = behind.map(squeeze);
  const top = 1.12 * Math.max(extent([heights])[1], squeeze(12));
  const levels = [0, 3, 10, 100, 1e3, 1e4, 1e5, 1e6].filter((level) => squeeze(level) < top);
  const counts = range(behind.length);
  const chart = new Chart(
    byId("ladder"),
    SPECTRUM_HEIGHT + RESIDUAL_HEIGHT,
    { limits: [-0.6, behind.length - 0.4], label: `${cube.line.noun}s`, ticks: counts.map((m) => [m, m % Math.ceil(counts.length / 9) ? "" : m]) },
    {
      limits: [-0.04 * top, top],
      label: byBic ? "BIC above the lowest" : "ln Z below the highest",
      ticks: levels.map((level) => [squeeze(level), level < 1e4 ? level : level.toExponential().replace("+", "")]),
    },
    { left: 52, right: 2 },
  );
  chart.line(counts, heights, { stroke: "#b4bcc6" });
  for (const m of counts) {
    const chosen = { class: "chosen", fill: colourOf(1), r: 6 };
    chart.dot(m, heights[m], m === fit.n_gauss[0] ? chosen : { fill: INK });
    if (behind[m] > 0 && counts.length < 8) chart.annotate(number(behind[m], behind[m] < 10 ? 1 : 0), m, heights[m]);
  }
}

function listComponents(cube, fit) {
  const { columns } = cube.line;
  const rows = range(fit.n_gauss[0]).map((m) => [
    [swatch(m), [cube.classes[fit.class[m]], fit.structure[m] >= 0 && `structure ${fit.structure[m]}`].filter(Boolean).join(", ")],
    ...columns.map(({ key }) => withError(fit[key][m], fit[`${key}_err`][m])),
  ]);
  if (rows.length) byId("components").append(plainTable([{ name: "class", isText: true }, ...columns], rows));
}
