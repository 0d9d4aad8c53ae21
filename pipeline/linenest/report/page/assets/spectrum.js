// One pixel's spectrum, components, residual and ladder of models.

const SPECTRUM_HEIGHT = 280;
const RESIDUAL_HEIGHT = 128;
const STYLES = {
  data: { class: "data", stroke: GREY },
  fit: { class: "model", stroke: INK, "stroke-width": 1.7 },
  other: { class: "other", stroke: "#c2410c", "stroke-dasharray": "5 3" },
  disc: { class: "disc", stroke: "#5b4bb7", "stroke-dasharray": "2 2", "stroke-width": 1.6 },
};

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
function drawSpectrum(cube, fit, isCloseUp, other, [name, otherName]) {
  const band = extent([cube.velocity]);
  const channelKms = (band[1] - band[0]) / (cube.velocity.length - 1);
  const limits = isCloseUp && fit.n_gauss[0] > 0 ? aroundLines(cube.line, fit, band, channelKms) : band;
  const nFine = clamp(Math.round((6 * (limits[1] - limits[0])) / channelKms), 400, 12000);
  const fine = range(nFine + 1).map((i) => limits[0] + ((limits[1] - limits[0]) * i) / nFine);
  const { baseline, curves, total } = curvesOf(cube, fit, fine, band);
  const flux = fit.flux ?? [];
  const atChannels = curvesOf(cube, fit, cube.velocity, band);
  const disc = fit.disc?.some((value) => value > 0) ? atChannels.baseline.map((level, i) => level + fit.disc[i]) : [];
  const [low, high] = extent([flux, total, disc], 0.06);
  const roomForNames = Object.keys(cube.line.names).length ? 0.25 * (high - low) : 0;
  const y = { limits: [low, high + roomForNames], label: cube.unit ? `Flux (${cube.unit})` : "Flux" };
  const x = { limits, label: "Velocity (km/s)" };
  const margins = { top: cube.wavelength ? 36 : 6 };
  const chart = fit.flux
    ? new Chart(byId("spectrum"), SPECTRUM_HEIGHT, { limits }, y, margins)
    : new Chart(byId("spectrum"), SPECTRUM_HEIGHT + RESIDUAL_HEIGHT, x, y, margins);
  if (cube.wavelength) drawWavelengths(chart, cube);
  if (fit.n_gauss[0]) nameLines(chart, cube.line, fit);
  curves.forEach((curve, m) => {
    const top = curve.map((value, i) => value + baseline[i]);
    chart.area(fine, baseline, top, { class: "component", fill: colourOf(m), "fill-opacity": 0.35 });
  });
  if (fit.flux) chart.steps(cube.velocity, flux, STYLES.data);
  if (disc.length) chart.line(cube.velocity, disc, STYLES.disc);
  const { windows } = cube.line;
  const inWindows = fine.map((v) => (windows.length < 2 || windows.some(([from, to]) => v >= from && v <= to) ? v : NaN));
  if (other) chart.line(inWindows, curvesOf(cube, other, fine, band).total, STYLES.other);
  chart.line(inWindows, total, STYLES.fit);
  const entries = [[fit.flux && "data", STYLES.data], [name, STYLES.fit], [otherName, STYLES.other], [disc.length && "disc model", STYLES.disc]];
  byId("legend").append(...legendOf(entries.filter(([label]) => label)));
  if (!fit.flux) return;

  const residual = atChannels.total.map((value, i) => ((flux[i] - value) * cube.weight[i]) / fit.rms[0]);
  const reach = Math.max(3.5, ...extent([residual], 0.05).map(Math.abs));
  const below = new Chart(byId("residual"), RESIDUAL_HEIGHT, x, {
    limits: [-reach, reach],
    label: "Resid. / rms",
    ticks: ticks([-reach, reach], 5.5),
  });
  below.box(limits, [-1, 1], { fill: SHADE });
  below.steps(cube.velocity, residual, STYLES.data);
}

/** Return the value at `x` on the line through some points whose `xs` rise or fall. */
function interpolate(x, xs, ys) {
  const i = Math.max(range(xs.length - 1).findIndex((k) => (xs[k] - x) * (xs[k + 1] - x) <= 0), 0);
  return ys[i] + ((ys[i + 1] - ys[i]) * (x - xs[i])) / (xs[i + 1] - xs[i]);
}

function drawWavelengths(chart, { velocity, wavelength }) {
  const limits = chart.xLimits.map((at) => interpolate(at, velocity, wavelength));
  for (const [value, label] of ticks(limits, Math.max(chart.width / 60, 3))) {
    const at = chart.left + chart.x(interpolate(value, wavelength, velocity));
    chart.root.append(svg("path", { d: `M${at},${chart.top}v-4`, stroke: GREY }));
    chart.write(label, at, chart.top - 7, "middle", { class: "wavelength" });
  }
  chart.write("Vacuum wavelength (Å)", chart.left + chart.width / 2, 12, "middle", { class: "label" });
}

/** Name each line of a multiplet above its brightest component. */
function nameLines(chart, { names }, fit) {
  const brightest = fit.peak.indexOf(Math.max(...fit.peak.slice(0, fit.n_gauss[0])));
  for (const [name, offset] of Object.entries(names)) {
    const x = chart.x(fit.velocity[brightest] + offset) + 3;
    chart.inside.append(svg("text", { transform: `translate(${x} 4) rotate(-90)`, "text-anchor": "end" }, name));
  }
}

/** Say why the number of components is not the ladder's best, if it is not. `nJoint` is that of a joint fit. */
function explainChoice(cube, fit, nJoint) {
  const { behind } = fit;
  const [n, best] = [fit.n_gauss[0], behind.indexOf(0)];
  const sentences = [];
  if (nJoint !== null && nJoint !== n) {
    sentences.push(`The ladder is that of this spectrum alone, which gives ${n}. Fitted with its neighbours it has ${nJoint}.`);
  }
  if (best >= 0 && behind[n] !== 0) {
    const score = cube.select === "bic" ? "lowest BIC" : "highest evidence";
    sentences.push(`The fit with ${best} has the ${score}, but ${cube.objections[fit.objection[0]]}.`);
  }
  return sentences.join(" ");
}

/** Draw each model's distance behind the best, on a scale that is logarithmic beyond about 3. */
function drawLadder(cube, fit) {
  const byBic = cube.select === "bic";
  const { behind } = fit;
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
