// A model's card: its inbox, teaching, and its versions. Every change to a photo is a move from
// one place to another, so the way to undo it is the same move backwards.

import { element, say } from "../page/dom.js";
import { Gallery } from "./gallery.js";
import { button, counted, fromTemplate, photoUrl, placeOf, post, stateOf, when, whenDifferent } from "./parts.js";

const ENOUGH_EXAMPLES = 3;
const REASONS = {
  doubtful: "The model was not sure.",
  unknown: "The model called this unknown.",
  change: "This looked like a change of state.",
  unfamiliar: "This is unlike the photos so far.",
};

export class ModelCard {
  #parts = fromTemplate("model-card");
  #model;
  #current; // the name of the photo that is asked about
  #leaving = new Set(); // photos that have been labelled, though the overview may still list them
  #moves = []; // that can be undone
  #queue = Promise.resolve(); // moves are sent in order, however fast the keys come

  constructor(name) {
    const parts = this.#parts;
    [this.name, this.root, parts.root.ariaLabel] = [name, parts.root, `Model ${name}`];
    parts.name.textContent = `Teach ${name}`;
    this.gallery = new Gallery(name, parts, (...move) => this.#move(...move));
    parts.undo.onclick = () => this.#undo();
    parts.teach.onclick = () => this.#enqueue(() => post("teach", { model: name }, parts.error));
  }

  get waiting() {
    return this.#model.inbox.filter((name) => !this.#leaving.has(name));
  }

  show(model) {
    this.#model = model;
    for (const name of this.#leaving) if (!model.inbox.includes(name)) this.#leaving.delete(name);
    say(this.#parts.problem, model.problem);
    this.#showInbox();
    this.#showTeaching();
    this.#showVersions(model.versions);
    this.gallery.show(model.states);
  }

  // Says whether the key means something here.
  press(key) {
    const state = /^[1-9]$/.test(key) && this.#model.states[key - 1];
    if (key === "u") this.#undo();
    else if (key === "s") this.#label("skipped");
    else if (state) this.#label(placeOf(state.name));
    return key === "u" || key === "s" || Boolean(state);
  }

  tookExample({ name, place }) {
    this.#remember({ name, from: "removed", to: place });
  }

  #label(place) {
    const name = this.#current;
    if (!name) return;
    this.#leaving.add(name);
    this.#showInbox();
    this.#move(name, "inbox", place);
  }

  #move(name, from, to) {
    return this.#enqueue(async () => {
      const moved = await this.#send(name, from, to);
      if (moved) this.#remember({ name: moved.name, from, to });
      else this.#leaving.delete(name);
    });
  }

  #undo() {
    this.#enqueue(async () => {
      const last = this.#moves.pop();
      const moved = last && (await this.#send(last.name, last.to, last.from));
      if (moved && last.from === "inbox") {
        this.#leaving.delete(moved.name);
        this.#model.inbox = [...new Set([moved.name, ...this.#model.inbox])];
        this.#current = moved.name;
      }
      this.#showInbox();
    });
  }

  #enqueue(work) {
    return (this.#queue = this.#queue.then(work));
  }

  #send(name, from, to) {
    return post("move-photo", { model: this.name, name, old: from, new: to }, this.#parts.error);
  }

  #remember(move) {
    this.#moves.push(move);
    this.#showInbox();
  }

  #showInbox() {
    const [parts, { waiting }, last] = [this.#parts, this, this.#moves.at(-1)];
    if (!waiting.includes(this.#current)) this.#current = waiting[0];
    if (!this.#current && parts.question.contains(document.activeElement)) parts.teach.focus();
    parts.question.hidden = !this.#current;
    say(parts.waiting, waiting.length ? `${counted(waiting.length, "photo")} to label` : "");
    say(parts.advice, this.#current ? "" : this.#advice());
    if (this.#current) this.#showPhoto(this.#current);
    this.#showLabels(this.#model.states.map(({ name }) => name));
    parts.last.hidden = !last;
    if (last) say(parts.done, { skipped: "Skipped.", removed: "Removed." }[last.to] ?? `Labelled ${stateOf(last.to)}.`);
  }

  #advice() {
    const { states, versions } = this.#model;
    if (versions.length) return "Nothing to label. Photos that are worth your time will appear here.";
    if (states.length < 2) return "Name its states, under “Photos and states”.";
    return `Whenever the camera shows a state, press that state's button under the sensor. Take ${ENOUGH_EXAMPLES} or more of each, and teach.`;
  }

  #showPhoto = whenDifferent((name) => {
    this.#parts.photo.src = photoUrl(this.name, "inbox", name);
    const [, day, time, reason] = name.match(/^(\d{8})-(\d{6})-\d+-([a-z]+)/) ?? [];
    const taken = day && `${day}T${time}Z`.replace(/(....)(..)(.....)(..)/, "$1-$2-$3:$4:");
    say(this.#parts.reason, [taken && `${when(taken)}.`, REASONS[reason], "What is it?"].filter(Boolean).join(" "));
  });

  #showLabels = whenDifferent((states) => {
    const choice = (place, text, key) => {
      const hint = key ? [element("kbd", { ariaHidden: true }, key)] : [];
      return Object.assign(button(() => this.#label(place), text, ...hint), { ariaKeyShortcuts: key });
    };
    const labels = states.map((state, at) => choice(placeOf(state), state, at < 9 ? `${at + 1}` : null));
    this.#parts.labels.replaceChildren(...labels, choice("skipped", "Skip", "S"));
  });

  #showTeaching() {
    const [{ teach, untaught, progress, outcome }, model] = [this.#parts, this.#model];
    const { job, versions, states } = model;
    const running = Boolean(job) && job.outcome === null;
    const enough = states.length > 1 && states.every(({ photos }) => photos >= ENOUGH_EXAMPLES);
    say(teach, versions.length ? "Teach again" : "Teach");
    teach.ariaDisabled = running; // `disabled` would drop the focus
    teach.classList.toggle("primary", !running && (versions.length ? model.untaught > 0 : enough));
    say(untaught, model.untaught ? `${counted(model.untaught, "photo")} not taught yet` : "");
    progress.hidden = !running;
    if (running && job.total > 1) progress.value = job.done / job.total;
    else progress.removeAttribute("value");
    say(outcome, running ? `${job.stage}… ${Math.floor(job.seconds)} s` : job?.outcome);
    outcome.ariaBusy = running;
    outcome.classList.toggle("bad", Boolean(job?.failed));
  }

  #showVersions = whenDifferent((versions) => {
    const entry = ({ number, date, photos }) => {
      const text = [date ? when(date) : "Undated", photos && counted(photos, "photo")].filter(Boolean).join(", ");
      const goBack = () => {
        this.#parts.teach.focus();
        post("roll-back", { model: this.name, number }, this.#parts.error);
      };
      const action = number ? button(goBack, "Go back to this") : element("span", { className: "quiet" }, "In use");
      return element("li", {}, text, action);
    };
    this.#parts.history.hidden = !versions.length;
    this.#parts.versions.replaceChildren(...versions.map(entry));
  });
}
