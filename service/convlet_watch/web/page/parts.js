// What the cards have in common: templates, lists that keep their nodes, and requests.

import { $, element, say } from "../page/dom.js";
import { ask } from "../page/server.js";

// A copy of a template: its `root`, and each node that has a data-part under that name.
export function fromTemplate(id) {
  const root = $(id).content.firstElementChild.cloneNode(true);
  const named = [...root.querySelectorAll("[data-part]")].map((node) => [node.dataset.part, node]);
  return { root, ...Object.fromEntries(named) };
}

// One view for each named item. A view lives as long as its name, so the focus stays in it.
export class ViewList {
  views = new Map();

  // `make(name)` gives an object with a `root` node and a method `show(item, ...rest)`.
  constructor(parent, make) {
    Object.assign(this, { parent, make });
  }

  show(items, ...rest) {
    const old = this.views;
    this.views = new Map(items.map(({ name }) => [name, old.get(name) ?? this.make(name)]));
    for (const [name, view] of old) if (!this.views.has(name)) view.root.remove();
    items.forEach((item, at) => {
      const [view, there] = [this.views.get(item.name), this.parent.children[at]];
      if (there !== view.root) this.parent.insertBefore(view.root, there ?? null);
      view.show(item, ...rest);
    });
  }
}

// Calls `draw` only when the data differs from the last time.
export function whenDifferent(draw) {
  let last;
  return (...data) => {
    const text = JSON.stringify(data);
    if (text !== last) draw(...data);
    last = text;
  };
}

export const button = (onclick, ...content) => element("button", { type: "button", onclick }, ...content);

export const changes = new EventTarget(); // "change" follows each request that may have made one

// Gives the answer, or else nothing and shows the reason in `errorNode`.
export async function post(action, data, errorNode) {
  const options = { method: "POST", headers: { "content-type": "application/json" } };
  try {
    const { json } = await ask(`api/${action}`, { ...options, body: JSON.stringify(data) });
    say(errorNode, "");
    return json ?? {};
  } catch (error) {
    say(errorNode, error.message);
  } finally {
    changes.dispatchEvent(new Event("change"));
  }
}

export const placeOf = (state) => `state:${state}`;
export const stateOf = (place) => place.slice("state:".length);
export const photoUrl = (model, place, name) => `api/photo?${new URLSearchParams({ model, place, name })}`;
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function when(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}
