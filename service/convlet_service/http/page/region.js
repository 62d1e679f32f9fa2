// Shows a region over a picture, and lets people draw one. It knows nothing of the page around it.
// A box is [x, y, width, height] in pixels of the upright original, and a size is [width, height].

import { element } from "./dom.js";

const THINNEST = { mouse: 8, finger: 20 }; // pixels on the screen; a thinner drag is an accident
const SHAPE_TOLERANCE = 1.025; // the server's, in convlet/image/regions.py
const AXES = [0, 1];

// Reads "x,y,w,h" as the server does. Anything else gives null.
export function parseBox(text) {
  const parts = text.replace(/^[[(\s]+|[\])\s]+$/g, "").split(",");
  const box = parts.map((part) => (part.trim() ? Math.round(Number(part)) : NaN));
  return box.length === 4 && box.every(Number.isFinite) && box[2] > 0 && box[3] > 0 ? box : null;
}

// A box that was chosen on a photo of one size, for another size. Null if their shapes differ.
export function scaledBox(box, from, to) {
  const zooms = AXES.map((axis) => to[axis] / from[axis]);
  if (Math.max(...zooms) > SHAPE_TOLERANCE * Math.min(...zooms)) return null;
  const corner = AXES.map((axis) => Math.round(box[axis] * zooms[axis]));
  const ends = AXES.map((axis) => Math.round((box[axis] + box[axis + 2]) * zooms[axis]));
  return [...corner, ...AXES.map((axis) => Math.max(1, ends[axis] - corner[axis]))];
}

// The part of a box that lies in the photo, or null.
export function clippedBox(box, size) {
  const corner = AXES.map((axis) => Math.max(box[axis], 0));
  const sides = AXES.map((axis) => Math.min(box[axis] + box[axis + 2], size[axis]) - corner[axis]);
  return sides.every((side) => side > 0) ? [...corner, ...sides] : null;
}

// A model whose input has this aspect (width over height) keeps only the middle of a box.
// Gives the share of its width, and of its height, that is lost at each end.
export function droppedShares([, , width, height], aspect) {
  const kept = aspect ? [(height * aspect) / width, width / aspect / height] : [1, 1];
  return kept.map((share) => (share < 0.98 ? (1 - share) / 2 : 0));
}

// A mouse can always draw. A finger or a pen scrolls and zooms, unless the view is `armed`.
export class RegionView {
  #frame;
  #box;
  #ends = [0, 1].map(() => element("div", { className: "dropped" }));
  #shown = {};
  #drag = null;
  #listeners;

  // `frame` (class "frame") fits the picture closely, and holds the empty `box` (class "box").
  // `onDraft` gets the box during a drag, and null while there is none or if the drag is given up.
  // `onDrawn` gets the box at the end.
  constructor(frame, box, listeners) {
    [this.#frame, this.#box, this.#listeners] = [frame, box, listeners];
    box.append(...this.#ends);
    frame.addEventListener("pointerdown", (event) => this.#start(event));
    frame.addEventListener("pointermove", (event) => this.#move(event));
    frame.addEventListener("pointerup", (event) => this.#finish(event));
    frame.addEventListener("lostpointercapture", () => this.#giveUp());
  }

  // `size` is the original's, `aspect` as for `droppedShares`, and `locked` forbids drawing.
  show({ size, box, aspect, armed = false, locked = false }) {
    this.#shown = { size, armed, locked };
    this.#frame.classList.toggle("armed", armed);
    this.#frame.classList.toggle("locked", locked);
    if (size) this.#frame.style.setProperty("--aspect", size[0] / size[1]);
    const visible = size && box && clippedBox(box, size);
    this.#box.hidden = !visible;
    if (!visible) return;
    place(this.#box, visible.map((value, at) => value / size[at % 2]));
    const [across, down] = droppedShares(visible, aspect);
    const sides = across ? [across, 1] : [1, down];
    place(this.#ends[0], [0, 0, ...sides]);
    place(this.#ends[1], [...sides.map((side) => 1 - side), ...sides]);
    for (const end of this.#ends) end.hidden = !across && !down;
  }

  #start(event) {
    if (this.#drag) return this.#giveUp(); // a second finger: this is a pinch
    const { size, armed, locked } = this.#shown;
    const byMouse = event.pointerType === "mouse";
    if (!size || locked || event.button || !event.isPrimary || !(byMouse || armed)) return;
    const thinnest = byMouse ? THINNEST.mouse : THINNEST.finger;
    this.#drag = { pointer: event.pointerId, start: this.#point(event), thinnest };
    this.#frame.setPointerCapture(event.pointerId);
  }

  #move(event) {
    if (event.pointerId === this.#drag?.pointer) this.#listeners.onDraft(this.#draggedTo(event));
  }

  #finish(event) {
    const box = event.pointerId === this.#drag?.pointer && this.#draggedTo(event);
    if (!box) return this.#giveUp();
    this.#drag = null;
    this.#listeners.onDrawn(box);
  }

  #giveUp() {
    if (!this.#drag) return;
    this.#drag = null;
    this.#listeners.onDraft(null);
  }

  // As shares of the picture's width and height.
  #point({ clientX, clientY }) {
    const { left, top, width, height } = this.#frame.getBoundingClientRect();
    const shares = [(clientX - left) / width, (clientY - top) / height];
    return shares.map((share) => Math.max(0, Math.min(share, 1)));
  }

  #draggedTo(event) {
    const [{ start, thinnest }, { size }, end] = [this.#drag, this.#shown, this.#point(event)];
    const onScreen = [this.#frame.clientWidth, this.#frame.clientHeight];
    const thin = (axis) => Math.abs(end[axis] - start[axis]) * onScreen[axis] < thinnest;
    if (!size || AXES.some(thin)) return null;
    const corner = (pick) => AXES.map((at) => Math.round(size[at] * pick(start[at], end[at])));
    const [first, last] = [corner(Math.min), corner(Math.max)];
    return [...first, ...AXES.map((axis) => Math.max(1, last[axis] - first[axis]))];
  }
}

function place(node, shares) {
  ["left", "top", "width", "height"].forEach((side, at) => {
    node.style[side] = `${100 * shares[at]}%`;
  });
}
