// Small charts in SVG.

const INK = "#1b2430";
const GREY = "#6b7683";
const SHADE = "#eceff3";
const BLANK = "#ebebeb";

/** Return the least and the greatest finite value of some arrays, widened by a share. */
function extent(arrays, margin = 0) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) {
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  if (!(high > low)) return Number.isFinite(low) ? [low - 1, low + 1] : [0, 1];
  return [low - margin * (high - low), high + margin * (high - low)];
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * 0.999);
}

function multiplesOf(step, low, high) {
  const first = Math.ceil(low / step);
  return range(Math.max(Math.floor(high / step) - first + 1, 0)).map((i) => (first + i) * step);
}

/** Return about `count` round ticks, each a value and its label. */
function ticks([low, high], count, leastStep = 0) {
  const step = Math.max(roundStep((high - low) / count), leastStep);
  const places = step < 1e-5 ? null : placesFor(step * 1.001, 1);
  const label = (value) => (value ? number(value, places).replace(/\.?0+e/, "e") : "0");
  const values = multiplesOf(step, low, high);
  if (values.length < 2 && step > leastStep && count < 8) return ticks([low, high], 1.5 * count, leastStep);
  return values.map((value) => [value, label(value)]);
}

/** Return the outer edges of evenly spaced cells, given their centres. */
function edgesOf(centres) {
  const half = (centres.at(-1) - centres[0]) / (centres.length - 1) / 2 || 0.5;
  return [centres[0] - half, centres.at(-1) + half];
}

/** Return a canvas with a dot for each value. Rows of `nx` values go from the bottom up. */
function pictureOf(values, nx, { colours, low, high, power }) {
  const ny = values.length / nx;
  const image = new ImageData(nx, ny);
  const palette = colours.map((hex) => [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16)));
  values.forEach((value, i) => {
    if (Number.isNaN(value)) return;
    const level = Math.floor(palette.length * clamp((value - low) / (high - low), 0, 1) ** power);
    const at = 4 * ((ny - 1 - Math.floor(i / nx)) * nx + (i % nx));
    image.data.set(palette[Math.min(level, palette.length - 1)], at);
    image.data[at + 3] = 255;
  });
  const canvas = html("canvas", { width: nx, height: ny });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** Return the entries of a legend, given names with the styles of their lines or dots. */
function legendOf(entries) {
  return entries.map(([name, { class: _, ...style }]) => {
    const sample = style.r ? svg("circle", { cx: 11, cy: 5, ...style }) : svg("path", { d: "M0,5h22", ...style });
    return html("span", {}, svg("svg", { width: 22, height: 10 }, sample), name);
  });
}

class Chart {
  /** Fill a container with axes. `x` and `y` have limits and may have a label and ticks. */
  constructor(container, height, x, y, { left = 66, right = 8, top = 6 } = {}) {
    const bottom = x.label ? 38 : 4;
    Object.assign(this, { left, top, xLimits: x.limits, yLimits: y.limits });
    this.width = Math.max(container.clientWidth - left - right, 20);
    this.height = height - top - bottom;
    const box = { x: left, y: top, width: this.width, height: this.height };
    this.inside = svg("svg", box);
    const frame = svg("rect", { ...box, fill: "none", stroke: "#98a2ae" });
    this.root = svg("svg", { width: "100%", height }, this.inside, frame);
    container.replaceChildren(this.root);

    const floor = top + this.height;
    for (const [value, label] of x.ticks ?? ticks(x.limits, Math.max(this.width / 60, 3))) {
      const at = left + this.x(value);
      this.root.append(svg("path", { d: `M${at},${floor}v${x.label ? 4 : -4}`, stroke: GREY }));
      if (x.label) this.write(label, at, floor + 16, "middle");
    }
    for (const [value, label] of y.ticks ?? ticks(y.limits, Math.max(this.height / 34, 3))) {
      const at = top + this.y(value);
      this.root.append(svg("path", { d: `M${left},${at}h-4`, stroke: GREY }));
      this.write(label, left - 7, at + 4, "end");
    }
    if (x.label) this.write(x.label, left + this.width / 2, height - 4, "middle", { class: "label" });
    this.writeUpward(y.label ?? "", 12);
  }

  x(value) {
    return (this.width * (value - this.xLimits[0])) / (this.xLimits[1] - this.xLimits[0]);
  }

  y(value) {
    return (this.height * (this.yLimits[1] - value)) / (this.yLimits[1] - this.yLimits[0]);
  }

  write(text, x, y, anchor, more = {}) {
    this.root.append(svg("text", { x, y, "text-anchor": anchor, ...more }, text));
  }

  writeUpward(text, x) {
    const y = this.top + this.height / 2;
    this.write(text, x, y, "middle", { class: "label", transform: `rotate(-90 ${x} ${y})` });
  }

  /** Write above a point of the data. */
  annotate(text, x, y) {
    this.write(text, this.left + this.x(x), this.top + this.y(y) - 9, "middle");
  }

  /** Join points, with a gap wherever one is blank. */
  line(xs, ys, style) {
    let [d, move] = ["", "M"];
    for (let i = 0; i < xs.length; i++) {
      const isThere = Number.isFinite(xs[i] + ys[i]);
      if (isThere) d += `${move}${this.x(xs[i]).toFixed(1)},${this.y(ys[i]).toFixed(1)}`;
      move = isThere ? "L" : "M";
    }
    this.inside.append(svg("path", { d, fill: "none", "stroke-linejoin": "round", ...style }));
  }

  /** Draw each value across its channel. */
  steps(xs, ys, style) {
    const edge = (i, side) => (xs[i] + (xs[i + side] ?? xs[i])) / 2;
    const each = range(xs.length);
    this.line(each.flatMap((i) => [edge(i, -1), edge(i, 1)]), each.flatMap((i) => [ys[i], ys[i]]), style);
  }

  /** Fill between two curves. */
  area(xs, lower, upper, style) {
    this.line([...xs, ...[...xs].reverse()], [...upper, ...[...lower].reverse()], style);
  }

  box([x0, x1], [y0, y1], style) {
    this.area([x0, x1], [y0, y0], [y1, y1], style);
  }

  /** Show values on an even grid in colours. */
  image(xs, ys, values, scale) {
    const [[left, right], [bottom, top]] = [edgesOf(xs).map(this.x, this), edgesOf(ys).map(this.y, this)];
    const box = { x: left, y: top, width: right - left, height: bottom - top };
    this.inside.append(svg("image", { ...box, href: pictureOf(values, xs.length, scale).toDataURL(), preserveAspectRatio: "none" }));
  }

  /** Join the places where values on a grid cross some levels, cell by cell. */
  contours(xs, ys, values, levels, style) {
    const [across, up] = [[], []];
    for (let j = 0; j < ys.length - 1; j++) {
      for (let i = 0; i < xs.length - 1; i++) {
        const corners = [[i, j], [i + 1, j], [i + 1, j + 1], [i, j + 1]].map(([a, b]) => [xs[a], ys[b], values[b * xs.length + a]]);
        if (corners.some(([, , value]) => Number.isNaN(value))) continue;
        for (const level of levels) {
          let n = 0;
          corners.forEach(([x0, y0, from], k) => {
            const [x1, y1, to] = corners[(k + 1) % 4];
            if (from < level === to < level) return;
            const [share, gap] = [(level - from) / (to - from), n++ % 2 ? [NaN] : []];
            across.push(x0 + share * (x1 - x0), ...gap);
            up.push(y0 + share * (y1 - y0), ...gap);
          });
        }
      }
    }
    this.line(across, up, style);
  }

  colourBar({ colours, low, high, label, is_count: isCount }) {
    const left = this.left + this.width + 8;
    const band = this.height / colours.length;
    colours.forEach((colour, i) => {
      const y = this.top + this.height - (i + 1) * band;
      this.root.append(svg("rect", { x: left, y, width: 12, height: band, fill: colour, "shape-rendering": "crispEdges" }));
    });
    for (const [value, text] of ticks([low, high], Math.min(this.height / 30, 7), isCount ? 1 : 0)) {
      this.write(text, left + 15, this.top + (this.height * (high - value)) / (high - low) + 4, "start");
    }
    this.writeUpward(label, left + 65);
  }

  dot(x, y, style) {
    if (Number.isFinite(y)) this.inside.append(svg("circle", { cx: this.x(x), cy: this.y(y), r: 3.5, ...style }));
  }
}
