// A model's labelled photos, by state. Press one to move it to another state, or to remove it.

import { element } from "../page/dom.js";
import { ask } from "../page/server.js";
import { button, counted, photoUrl, post, stateOf, whenDifferent } from "./parts.js";

const AT_A_TIME = 24;

export class Gallery {
  #shown = {}; // how many photos of each place
  #places = {};
  #moves = element("li", { className: "row moves" });

  // `parts` are the model card's, and `move(name, from, to)` is its way to move a photo.
  constructor(model, parts, move) {
    Object.assign(this, { model, parts, move });
    parts.gallery.ontoggle = () => this.#load();
    parts.newState.onsubmit = async (event) => {
      event.preventDefault();
      const state = parts.stateName.value.trim();
      if (await post("add-state", { model, state }, parts.error)) parts.newState.reset();
    };
  }

  show = whenDifferent(() => this.#load());

  async #load() {
    if (!this.parts.gallery.open) return;
    const answer = await ask("api/photos", { query: { model: this.model } }).catch(() => null);
    if (!answer) return;
    this.#places = answer.json;
    this.#draw();
  }

  #draw() {
    const { places, gallery } = this.parts;
    const hadFocus = places.contains(document.activeElement);
    const listed = Object.entries(this.#places).filter(([place, names]) => place !== "removed" || names.length);
    places.replaceChildren(...listed.map(([place, names]) => this.#place(place, names)));
    if (hadFocus) gallery.querySelector("summary").focus({ preventScroll: true });
  }

  #place(place, names) {
    const title = place === "removed" ? "Removed, and not taught" : stateOf(place);
    const count = (this.#shown[place] ??= AT_A_TIME);
    const showMore = () => {
      this.#shown[place] += AT_A_TIME;
      this.#draw();
    };
    const removeState = () => post("remove-state", { model: this.model, state: title }, this.parts.error);
    return element(
      "section",
      { className: "place", ariaLabel: title },
      element("h3", {}, title, element("span", { className: "count" }, counted(names.length, "photo"))),
      element("ul", {}, ...names.slice(-count).reverse().map((name) => this.#photo(place, name))),
      ...(names.length > count ? [button(showMore, "Show more")] : []),
      ...(names.length ? [] : [button(removeState, "Remove this state")]),
    );
  }

  #photo(place, name) {
    const image = element("img", { src: photoUrl(this.model, place, name), alt: name, loading: "lazy" });
    const chooser = button(() => this.#choose(chooser, place, name), image);
    return element("li", {}, chooser);
  }

  #choose(chooser, place, name) {
    const wasChosen = chooser.ariaPressed === "true";
    for (const other of this.parts.places.querySelectorAll("[aria-pressed]")) other.ariaPressed = null;
    if (wasChosen) return this.#moves.remove();
    chooser.ariaPressed = true;
    const others = Object.keys(this.#places).filter((other) => other !== place);
    const text = (other) => (other === "removed" ? "Remove" : `Move to ${stateOf(other)}`);
    this.#moves.replaceChildren(...others.map((other) => button(() => this.move(name, place, other), text(other))));
    chooser.parentNode.after(this.#moves);
  }
}
