// One sensor: its state, its history, and a button for each state that takes an example of it.

import { element, say } from "../page/dom.js";
import { button, fromTemplate, placeOf, post, ViewList, when, whenDifferent } from "./parts.js";

const percent = (score) => `${Math.floor(100 * score)}%`;

export class SensorRow {
  #parts = fromTemplate("sensor-row");
  #sensor;

  constructor(name, camera, onExample) {
    const parts = this.#parts;
    Object.assign(this, { camera, onExample, root: parts.root });
    parts.name.textContent = parts.root.ariaLabel = name;
    this.examples = new ViewList(parts.examples, (state) => this.#exampleButton(state));
    parts.redraw.onclick = () => camera.edit(this.#sensor);
    parts.remove.onclick = () => {
      const sure = confirm(`Remove ${name}? Its photos and its model are kept.`);
      if (sure) post("remove-sensor", { name }, parts.error);
    };
  }

  show(sensor, models) {
    const { state, detail, prompt } = this.#parts;
    const model = models.find(({ name }) => name === sensor.model);
    const untaught = !sensor.state && model?.versions.length === 0;
    this.#sensor = sensor;
    say(state, sensor.available ? (sensor.state ?? "Not sure") : untaught ? "Not taught" : "Unavailable");
    state.classList.toggle("quiet", !sensor.available || !sensor.state);
    say(detail, sensor.problem ?? describe(sensor));
    say(prompt, model?.states.length ? (untaught ? "Take an example. Right now it is:" : "Wrong or unsure? Right now it is:") : "");
    this.examples.show(model?.states ?? []);
    this.#showHistory(sensor.history);
    this.#showCloseUp();
  }

  #exampleButton(state) {
    const count = element("span", { className: "count", ariaHidden: true });
    const root = button(() => this.#takeExample(state), state, count);
    return { root, show: ({ photos }) => say(count, `(${photos})`) };
  }

  async #takeExample(state) {
    const [{ name, model }, frame] = [this.#sensor, this.camera.picture?.number ?? 0];
    const photo = await post("take-example", { sensor: name, state, frame }, this.#parts.error);
    if (photo) this.onExample(model, { name: photo.name, place: placeOf(state) });
  }

  #showHistory = whenDifferent((history) => {
    const entry = ([time, state]) =>
      element("li", {}, element("span", { className: state ? "" : "quiet" }, state ?? "unavailable"),
        element("time", { className: "quiet" }, when(time)));
    this.#parts.history.replaceChildren(...history.map(entry).reverse());
  });

  #showCloseUp() {
    const [canvas, { picture }] = [this.#parts.closeUp, this.camera];
    const [context, box] = [canvas.getContext("2d"), this.camera.boxOf(this.#sensor)];
    context.clearRect(0, 0, canvas.width, canvas.height);
    if (!box) return;
    const source = box.map((value) => (value * picture.image.naturalWidth) / picture.size[0]);
    const sides = box.slice(2).map((side) => (side * canvas.width) / Math.max(box[2], box[3]));
    context.drawImage(picture.image, ...source, ...sides.map((side) => (canvas.width - side) / 2), ...sides);
  }
}

function describe({ state, since, answer, threshold }) {
  const start = since ? `Since ${when(since)}. ` : "";
  if (!answer) return start;
  if (answer.label === state && answer.score >= threshold) return `${start}${percent(answer.score)} sure.`;
  return `${start}It looks ${percent(answer.score)} like ${answer.label}.`;
}
