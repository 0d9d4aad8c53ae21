// Sky coordinates of a cube's pixels, interpolated between directions on a mesh.

const ROUND_SIXTIETHS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30]
  .concat([1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800].map((minutes) => 60 * minutes));

class Sky {
  constructor(description) {
    Object.assign(this, description);
  }

  /** Return the two world coordinates in degrees, in the header's order; or x and y. */
  world(x, y) {
    if (!this.mesh) return [x, y];
    const [[i, u], [j, v]] = [[x, this.mesh.x], [y, this.mesh.y]].map(([at, nodes]) => {
      const place = (at - nodes[0]) / (nodes[1] - nodes[0]);
      const below = clamp(Math.floor(place), 0, nodes.length - 2);
      return [below, place - below];
    });
    const node = (row, column, k) => this.directions[row][column][k] ?? NaN;
    const along = (row, k) => (1 - u) * node(row, i, k) + u * node(row, i + 1, k);
    const [a, b, c] = range(3).map((k) => (1 - v) * along(j, k) + v * along(j + 1, k));
    const lon = ((Math.atan2(b, a) * 180) / Math.PI + 360) % 360;
    const lat = (Math.atan2(c, Math.hypot(a, b)) * 180) / Math.PI;
    return this.longitude === 0 ? [lon, lat] : [lat, lon];
  }

  /** Seconds, of time or of arc, in a degree of a coordinate. */
  secondsPerDegree(axis) {
    return axis === this.longitude ? 240 : 3600;
  }

  /** Write a coordinate finely enough to tell apart values `step` degrees apart. */
  format(axis, degrees, step) {
    if (!Number.isFinite(degrees)) return "–";
    const isLongitude = axis === this.longitude;
    const value = isLongitude ? (degrees + 360) % 360 : degrees;
    if (!this.inHours) return number(value, placesFor(step * 1.001, 1)) + (this.mesh ? "°" : "");
    const stepSeconds = step * this.secondsPerDegree(axis) * 1.001;
    const places = placesFor(stepSeconds, 1);
    const seconds = Number((Math.abs(value) * this.secondsPerDegree(axis)).toFixed(places));
    const parts = [Math.floor(seconds / 3600) % (isLongitude ? 24 : 360), Math.floor(seconds / 60) % 60];
    if (stepSeconds < 60) parts.push((seconds % 60).toFixed(places));
    const text = parts.map((part) => (part < 10 ? `0${part}` : part)).join(":");
    return (isLongitude ? "" : value < 0 ? "−" : "+") + text;
  }

  position(x, y) {
    if (!this.mesh) return "";
    const world = this.world(x, y);
    const [lon, lat] = [this.longitude, 1 - this.longitude];
    const steps = this.inHours ? [0.01 / 240, 0.1 / 3600] : [1e-5, 1e-5];
    return `${this.format(lon, world[lon], steps[0])} ${this.format(lat, world[lat], steps[1])}`;
  }

  /** Return ticks of one coordinate along an edge. `pixelAt` turns a place on it into x and y. */
  ticks(axis, [low, high], pixelAt, count) {
    const places = range(101).map((i) => low + ((high - low) * i) / 100);
    let values = places.map((place) => this.world(...pixelAt(place))[axis]);
    const start = values.find(Number.isFinite);
    if (axis === this.longitude) values = values.map((v) => start + ((v - start + 540) % 360) - 180);
    const limits = extent([values]);
    const least = (limits[1] - limits[0]) / count;
    const perDegree = this.secondsPerDegree(axis);
    const step = this.inHours
      ? (ROUND_SIXTIETHS.find((seconds) => seconds >= least * perDegree) ?? 108000) / perDegree
      : Math.max(roundStep(least), this.mesh ? 0 : 1);
    return multiplesOf(step, ...limits).flatMap((value) => {
      const i = range(100).find((k) => (values[k] - value) * (values[k + 1] - value) <= 0);
      if (i === undefined) return [];
      const place = places[i] + ((places[1] - low) * (value - values[i])) / (values[i + 1] - values[i]);
      return [[place, this.format(axis, value, step)]];
    });
  }
}
