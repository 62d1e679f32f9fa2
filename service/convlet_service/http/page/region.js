// The region of the photo: dragged or typed, and always in pixels of the upright original.

import { $ } from "./dom.js";

const SHORTEST_DRAG = 6; // pixels on the screen
let size = null; // of the original: width and height

export const crop = () => $("crop").value.trim();

// A region outlives its photo if the next has the same size, as a fixed camera's does.
export function setSize(width, height) {
  const differs = size && (size[0] !== width || size[1] !== height) && crop();
  size = [width, height];
  if (differs) set("");
  draw();
}

export function onChange(listener) {
  $("crop").addEventListener("change", listener);
}

function set(text) {
  $("crop").value = text;
  $("crop").dispatchEvent(new Event("change"));
}

function draw() {
  const numbers = crop().split(",").map(Number);
  $("box").hidden = !size || numbers.length !== 4 || numbers.some(Number.isNaN);
  $("copy").disabled = $("clear").disabled = !crop();
  $("copy").textContent = "Copy";
  if ($("box").hidden) return;
  ["left", "top", "width", "height"].forEach((side, at) => {
    $("box").style[side] = `${(100 * numbers[at]) / size[at % 2]}%`;
  });
}

function point({ clientX, clientY }) {
  const { left, top, width, height } = $("photo").getBoundingClientRect();
  const shares = [(clientX - left) / width, (clientY - top) / height];
  return shares.map((share, axis) => Math.round(size[axis] * Math.max(0, Math.min(share, 1))));
}

$("frame").onpointerdown = (down) => {
  if (down.button) return;
  const [frame, start, before] = [$("frame"), point(down), crop()];
  frame.setPointerCapture(down.pointerId);
  frame.onpointermove = (move) => {
    if (Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) < SHORTEST_DRAG) return;
    const end = point(move);
    const corner = start.map((value, axis) => Math.min(value, end[axis]));
    const sides = start.map((value, axis) => Math.max(1, Math.abs(value - end[axis])));
    $("crop").value = [...corner, ...sides].join(",");
    draw();
  };
  frame.onlostpointercapture = () => {
    frame.onpointermove = null;
    if (crop() !== before) set(crop());
  };
};
$("crop").oninput = $("crop").onchange = draw;
$("clear").onclick = () => {
  set("");
  $("crop").focus();
};
$("copy").onclick = () => {
  $("crop").select();
  // navigator.clipboard is missing over plain HTTP, which is how a board on the LAN is reached.
  if (document.execCommand("copy")) $("copy").textContent = "Copied";
  $("copy").focus();
};
