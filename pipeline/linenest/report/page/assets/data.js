// Unpacking the page's data, making elements and writing numbers.
// Text from a result enters the page only as text nodes, never as markup.

const COLOURS = document.body.dataset.colours.split(" ");
const byId = (id) => document.getElementById(id);
const range = (n) => Array.from({ length: n }, (_, i) => i);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const colourOf = (index) => COLOURS[index % COLOURS.length];

/** Undo `pack` of packing.py. */
async function unpack(name) {
  const text = atob(byId(`block-${name}`).textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const end = bytes.indexOf(0);
  const floats = new Float32Array((bytes.length - end - 1) / 4);
  const target = new Uint8Array(floats.buffer);
  for (let rank = 0, from = end + 1; rank < 4; rank++) {
    for (let to = rank; to < target.length; to += 4) target[to] = bytes[from++];
  }
  const json = new TextDecoder().decode(bytes.subarray(0, end));
  const revive = (_, value) => (value?.["@"] ? floats.subarray(...value["@"]) : value);
  return JSON.parse(json, floats.length ? revive : undefined);
}

const recentBlocks = new Map();

/** Unpack a block, remembering the last few. */
function block(name) {
  const found = recentBlocks.get(name) ?? unpack(name);
  recentBlocks.delete(name);
  recentBlocks.set(name, found);
  if (recentBlocks.size > 12) recentBlocks.delete(recentBlocks.keys().next().value);
  return found;
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Write a number to some decimal places, or with an exponent if there are none. */
function number(value, places) {
  if (!Number.isFinite(value)) return "–";
  const text = places === null ? value.toExponential(2) : value.toFixed(places);
  return (Number(text) === 0 ? text.replace(/^-/, "") : text).replace(/^-/, "−");
}

/** Return the decimal places that give `size` some significant figures. */
function placesFor(size, figures) {
  const power = Number.isFinite(size) && size !== 0 ? Math.floor(Math.log10(Math.abs(size))) : 0;
  return power < -7 || power > 6 ? null : Math.max(figures - 1 - power, 0);
}

const rounded = (value, figures = 3) => number(value, placesFor(value, figures));

/** Return the usual decimal places, or as many more as keep an error from reading as zero. */
const placesShowing = (error, places) => (places !== null && error > 0 && error < 0.5 / 10 ** places ? (placesFor(error, 1) ?? places) : places);

function withError(value, error, usual = placesFor(error, 2)) {
  const places = placesShowing(error, usual);
  if (!Number.isFinite(value) || !Number.isFinite(error)) return [number(value, places)];
  return [number(value, places), html("span", { class: "error" }, ` ± ${number(error, places)}`)];
}

/** Call `redraw` when the width of an element changes. */
function onResize(element, redraw) {
  let width = element.clientWidth;
  new ResizeObserver(() => {
    if (width !== element.clientWidth) requestAnimationFrame(redraw);
    width = element.clientWidth;
  }).observe(element);
}

/** Give some arrow keys to the explorer while it is on the screen, whatever was last clicked. */
function onArrows(moves, move) {
  addEventListener("keydown", (event) => {
    const { top, bottom } = byId("explore").getBoundingClientRect();
    const isInSight = top < 0.8 * innerHeight && bottom > 0.25 * innerHeight;
    const isTaken = event.target.matches("select, input[type=number], #tables input") || event.altKey || event.metaKey;
    if (!moves[event.key] || !isInSight || isTaken) return;
    event.preventDefault();
    move(moves[event.key]);
  });
}

const tag = (text) => html("span", { class: "tag" }, text);
const advice = (...parts) => html("p", { class: "advice" }, ...parts);
const clear = (...ids) => ids.forEach((id) => byId(id).replaceChildren());
