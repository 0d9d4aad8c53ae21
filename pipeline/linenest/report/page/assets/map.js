// A map that zooms, pans and reports the pixel under the pointer. Places are the cube's x and y.

const MAP_MARGINS = { left: 92, right: 76, top: 6 };

class SkyMap {
  constructor(container, grid, sky, { onPick, onMargin, onHover }) {
    Object.assign(this, { container, grid, sky, zoom: 1, marked: null });
    this.canvas = container.querySelector("canvas");
    this.size = [grid.nx * grid.step, grid.ny * grid.step];
    this.corner = [grid.x0 - grid.step / 2, grid.y0 - grid.step / 2];
    this.centre = this.corner.map((edge, axis) => edge + this.size[axis] / 2);

    let grabbed = null;
    const listeners = {
      pointerdown: (event) => {
        grabbed = { place: this.placeOf(event), at: [event.clientX, event.clientY], moved: false };
        this.canvas.setPointerCapture(event.pointerId);
      },
      pointermove: (event) => {
        if (!grabbed) return onHover(this.placeOf(event));
        grabbed.moved ||= Math.hypot(event.clientX - grabbed.at[0], event.clientY - grabbed.at[1]) > 4;
        if (grabbed.moved) this.hold(grabbed.place, event);
      },
      pointerup: (event) => {
        if (grabbed && !grabbed.moved) onPick(this.placeOf(event));
        grabbed = null;
      },
      pointercancel: () => (grabbed = null),
      pointerleave: () => onHover(null),
      wheel: (event) => {
        if (document.activeElement !== container) return; // until it is clicked, the page scrolls
        event.preventDefault();
        const place = this.placeOf(event);
        this.zoomBy(event.deltaY < 0 ? 1.25 : 0.8);
        this.hold(place, event);
      },
    };
    fill(this.canvas, listeners, []);
    container.querySelector(".frame").addEventListener("click", (event) => onMargin(this.placeOf(event)));
    onResize(container, () => this.draw());
  }

  show(values, scale) {
    Object.assign(this, { values, scale, picture: pictureOf(values, this.grid.nx, scale) });
    this.draw();
  }

  mark(place) {
    if (String(place) === String(this.marked)) return;
    this.marked = place;
    const limits = [this.chart.xLimits, this.chart.yLimits];
    if (place?.some((at, axis) => at < limits[axis][0] || at > limits[axis][1])) this.centre = place;
    this.draw();
  }

  /** Zoom about the middle of the view; from the whole map, toward the marked pixel. */
  zoomBy(factor) {
    if (this.zoom === 1) this.centre = this.marked ?? this.centre;
    this.zoom = clamp(this.zoom * factor, 1, Math.max(this.grid.nx, this.grid.ny, 8) / 8);
    this.draw();
  }

  /** Pan so that a place lies under the pointer. */
  hold(place, event) {
    const under = this.placeOf(event);
    this.centre = this.centre.map((at, axis) => at + place[axis] - under[axis]);
    this.draw();
  }

  placeOf(event) {
    const box = this.canvas.getBoundingClientRect();
    const shares = [(event.clientX - box.left) / box.width, (box.bottom - event.clientY) / box.height];
    return [this.chart.xLimits, this.chart.yLimits].map(([low, high], i) => low + shares[i] * (high - low));
  }

  draw() {
    const { sky, size, corner } = this;
    const width = Math.max(this.container.clientWidth - MAP_MARGINS.left - MAP_MARGINS.right, 20);
    const height = Math.round(clamp((width * size[1] * sky.aspect) / size[0], 0.8 * width, Math.min(1.25 * width, 560)));
    const perPixel = this.zoom * Math.min(width / size[0], height / size[1] / sky.aspect);
    const halves = [width / perPixel / 2, height / perPixel / sky.aspect / 2];
    this.centre = this.centre.map((at, axis) => {
      const inset = Math.min(halves[axis], size[axis] / 2);
      return clamp(at, corner[axis] + inset, corner[axis] + size[axis] - inset);
    });
    const [xs, ys] = this.centre.map((at, axis) => [at - halves[axis], at + halves[axis]]);
    const [alongX, alongY] = [sky.alongX, 1 - sky.alongX];
    this.chart = new Chart(
      this.container.querySelector(".frame"),
      height + 44,
      { limits: xs, label: sky.names[alongX], ticks: sky.ticks(alongX, xs, (x) => [x, ys[0]], width / 75) },
      { limits: ys, label: sky.names[alongY], ticks: sky.ticks(alongY, ys, (y) => [xs[0], y], height / 55) },
      MAP_MARGINS,
    );
    this.chart.colourBar(this.scale);
    this.paint(width, height);
  }

  paint(width, height) {
    const { canvas, chart, corner, size } = this;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { left: `${chart.left}px`, top: `${chart.top}px`, width: `${width}px`, height: `${height}px` });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { imageSmoothingEnabled: false, fillStyle: BLANK });
    const [nx, ny] = this.grid.whole;
    pen.fillRect(chart.x(-0.5), chart.y(-0.5), chart.x(nx) - chart.x(0), chart.y(ny) - chart.y(0));
    pen.strokeStyle = "#98a2ae";
    pen.strokeRect(0.5, 0.5, width - 1, height - 1);
    const [left, top] = [chart.x(corner[0]), chart.y(corner[1] + size[1])];
    pen.drawImage(this.picture, left, top, chart.x(corner[0] + size[0]) - left, chart.y(corner[1]) - top);
    const [across, up] = [chart.x(1) - chart.x(0), chart.y(0) - chart.y(1)];
    if (this.sky.beam) {
      const [reachX, reachY] = [0, 1].map((axis) => Math.max(...this.sky.beam.map((point) => point[axis])));
      pen.beginPath();
      for (const [x, y] of this.sky.beam) pen.lineTo(12 + (x + reachX) * across, height - 12 - (y + reachY) * up);
      Object.assign(pen, { fillStyle: "#99999999", strokeStyle: INK });
      pen.fill();
      pen.stroke();
    }
    if (!this.marked) return;
    const [wide, high] = [across, up].map((side) => Math.max(side * this.grid.step, 7) + 3);
    for (const [strokeStyle, lineWidth] of [["#fff", 4], ["#000", 1.5]]) {
      Object.assign(pen, { strokeStyle, lineWidth });
      pen.strokeRect(chart.x(this.marked[0]) - wide / 2, chart.y(this.marked[1]) - high / 2, wide, high);
    }
  }
}
