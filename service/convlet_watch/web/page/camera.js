// A camera's card: its live picture, its sensors, and the form that adds one or moves its region.

import { element, loadPicture, say, showPicture } from "../page/dom.js";
import { clippedBox, parseBox, RegionView, scaledBox } from "../page/region.js";
import { ask } from "../page/server.js";
import { fromTemplate, post, ViewList, whenDifferent } from "./parts.js";
import { SensorRow } from "./sensor.js";

export class CameraCard {
  picture = null; // with the camera's own `size`, and the server's `number` for it
  #parts = fromTemplate("camera-card");
  #overview;
  #frames = null; // the camera's count when the picture was asked for
  #loading = false;
  #editing = null; // a sensor, or {} for a new one
  #draft = null;

  constructor(name, onExample) {
    const parts = this.#parts;
    [this.name, this.root, parts.name.textContent] = [name, parts.root, name];
    this.sensors = new ViewList(parts.sensors, (sensor) => new SensorRow(sensor, this, onExample));
    this.region = new RegionView(parts.frame, parts.box, {
      onDraft: (box) => this.#setDraft(box),
      onDrawn: (box) => {
        parts.region.value = box.join(",");
        this.#setDraft(null);
      },
    });
    parts.add.onclick = () => this.edit({});
    parts.cancel.onclick = () => this.edit(null);
    parts.region.oninput = parts.model.onchange = () => this.#draw();
    parts.form.onsubmit = (event) => {
      event.preventDefault();
      this.#save();
    };
  }

  show(camera, overview) {
    this.#overview = overview;
    say(this.#parts.problem, camera.problem);
    this.root.classList.toggle("away", Boolean(camera.problem));
    if (!camera.problem && camera.frames !== this.#frames) this.#load(camera.frames);
    this.#draw();
  }

  // A sensor's region in the picture that is shown, or null if it has no place there.
  boxOf({ crop, crop_frame }) {
    const size = this.picture?.size;
    const box = size && (crop ? scaledBox(crop, crop_frame ?? size, size) : [0, 0, ...size]);
    return box ? clippedBox(box, size) : null;
  }

  edit(sensor) {
    const { form, region, model, error, add, frame } = this.#parts;
    this.#editing = sensor;
    form.reset();
    say(error, "");
    region.value = (sensor?.crop && this.boxOf(sensor)?.join(",")) || "";
    const shared = this.#overview.models.map(({ name }) => new Option(`Share ${name}`, name));
    model.replaceChildren(new Option("Its own", ""), ...shared);
    this.#draw();
    if (!sensor) return add.focus({ preventScroll: true });
    frame.scrollIntoView({ block: "nearest" });
    // On a phone, the keyboard would cover the picture that is to be drawn on.
    if (!matchMedia("(pointer: coarse)").matches) region.focus({ preventScroll: true });
  }

  async #load(frames) {
    if (this.#loading) return;
    this.#loading = true;
    try {
      const { blob, headers } = await ask("api/frame", { query: { camera: this.name } });
      const size = headers.get("x-image-size").split("x").map(Number);
      const { image } = await loadPicture(blob);
      [this.picture, this.#frames] = [{ image, size, number: Number(headers.get("x-frame")) }, frames];
      this.#draw();
    } catch {
      // The next overview says why.
    } finally {
      this.#loading = false;
    }
  }

  #setDraft(box) {
    this.#draft = box;
    this.#draw();
  }

  #draw() {
    const [parts, editing, picture] = [this.#parts, this.#editing, this.picture];
    const sensors = this.#overview.sensors.filter(({ camera }) => camera === this.name);
    showPicture(parts.picture, picture);
    parts.frame.hidden = !picture;
    parts.form.hidden = !editing;
    parts.add.hidden = Boolean(editing) || !picture;
    parts.naming.hidden = parts.naming.disabled = Boolean(editing?.name);
    parts.sharing.hidden = parts.model.length < 2;
    parts.ownStates.hidden = Boolean(parts.model.value);
    const box = editing && (this.#draft ?? parseBox(parts.region.value));
    this.region.show({ size: picture?.size, box, armed: Boolean(editing), locked: !editing });
    const others = sensors.filter(({ name, crop }) => crop && name !== editing?.name);
    this.#outline(others.map((sensor) => [sensor.name, this.boxOf(sensor)]), picture?.size);
    this.sensors.show(sensors, this.#overview.models);
  }

  #outline = whenDifferent((regions, size) => {
    const outlines = regions.filter(([, box]) => box).map(([name, box]) => {
      const [left, top, width, height] = box.map((value, at) => `${(100 * value) / size[at % 2]}%`);
      const style = { left, top, width, height };
      return element("div", { className: "outline", style }, element("span", {}, name));
    });
    this.#parts.outlines.replaceChildren(...outlines);
  });

  async #save() {
    const { region, sensorName, model, states, error } = this.#parts;
    const [typed, size] = [parseBox(region.value), this.picture?.size];
    const crop = typed && size ? clippedBox(typed, size) : null;
    if (region.value.trim() && !crop) {
      return say(error, `A region is x,y,w,h in the picture, which is ${size?.join(" x ")}.`);
    }
    const name = this.#editing.name ?? sensorName.value.trim();
    const place = { name, crop, crop_frame: crop && size };
    const named = states.value.split("\n").map((line) => line.trim()).filter(Boolean);
    const rest = model.value ? { model: model.value } : { states: named };
    if (!this.#editing.name && !model.value && new Set(named).size < 2) {
      return say(error, "Name at least two states, each on a line of its own.");
    }
    const saved = this.#editing.name
      ? await post("set-region", place, error)
      : await post("add-sensor", { ...place, camera: this.name, ...rest }, error);
    if (saved) this.edit(null);
  }
}
