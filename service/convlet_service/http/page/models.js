// The server's models: following them, choosing one, and saying what is wrong with any.

import { $, element, whenChanged } from "./dom.js";
import { ask } from "./server.js";

const POLL_MS = 1500;
const TIMEOUT_MS = 4000; // a live server gives the list at once

// Polls while the tab is visible. Calls `onList` with the models, or `onProblem` with a message.
export function followModels(onList, onProblem) {
  async function look() {
    if (document.hidden) return document.addEventListener("visibilitychange", look, { once: true });
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const { json, error } = await ask("models", { signal }).catch((error) => ({ error }));
    if (error?.code === "unauthorized") return onProblem(error.message);
    setTimeout(look, POLL_MS);
    if (error) onProblem(`${error.message} The page will go on trying.`);
    else onList(json.models);
  }
  look();
}

// The model that the user chose, whatever its state. Otherwise one that works, if there is any.
export function pickModel(models, wanted, current) {
  const preferences = [
    ({ id }) => id === wanted,
    ({ id, state }) => id === current && state === "ready",
    (model) => model.default && model.state !== "failed",
    ({ state }) => state === "ready",
    ({ state }) => state === "loading",
  ];
  return preferences.map((fits) => models.find(fits)).find(Boolean) ?? models[0];
}

// Why this model cannot answer now, or "".
export function whyNotReady(model) {
  if (!model) return "The photo waits for a model.";
  if (model.state === "ready") return "";
  if (model.state === "loading") return `${model.id} is still loading. The photo waits for it.`;
  return `${model.id} did not load. The photo waits for it, or for another model.`;
}

export function showModels({ models, model, wanted, outage }, onKeep) {
  drawOptions(JSON.stringify(models ?? [], ["id", "state"]));
  if ($("model").value !== model?.id) $("model").value = model?.id ?? "";

  const missing = !outage && model && wanted && wanted !== model.id;
  const messages = outage ? [outage] : models ? loadProblems(models) : [];
  drawNotices(onKeep, missing && wanted, missing && model.id, ...messages);
}

function loadProblems(models) {
  if (!models.length) return ["The server has no models yet."];
  const message = ({ id, state, error }) =>
    state === "ready"
      ? `The update of ${id} did not load, and the version before it serves: ${error}`
      : `${id} did not load: ${error}`;
  return models.filter(({ error }) => error).map(message);
}

// Each poll gives new objects, so the list is compared as JSON.
const drawOptions = whenChanged((json) => {
  const option = ({ id, state }) =>
    element("option", { value: id }, state === "ready" ? id : `${id} (${state})`);
  $("model").replaceChildren(...JSON.parse(json).map(option));
});

const drawNotices = whenChanged((onKeep, missing, standIn, ...messages) => {
  $("notices").replaceChildren(...messages.map((message) => element("li", {}, message)));
  if (!missing) return;
  const message = `The server has no model “${missing}”, so ${standIn} is used in its place. `;
  $("notices").prepend(element("li", {}, message, element("button", { onclick: onKeep }, "OK")));
});
