// The chosen photo and model, and the answers for them.

import * as camera from "./camera.js";
import { $, element, milliseconds, percent, setPicture } from "./dom.js";
import { showLayers } from "./layers.js";
import * as region from "./region.js";
import { UNREACHABLE, ask } from "./server.js";

const POLL_MS = 1500;
const PATIENCE_MS = 4000; // for the list of models, which a live server gives at once
let photo = null;
let listing = ""; // what the last look at the models gave
let serving = ""; // the chosen model's state and version then
let failed = false; // for the server's sake, so that the photo is worth sending again

// Starting anew aborts what the same `latest` began before, so an overtaken answer is not shown.
function latest() {
  let controller = null;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
const [newAnswer, newView, newPreview] = [latest(), latest(), latest()];

function send(path, signal, query = {}) {
  query = { model: $("model").value, crop: region.crop(), ...query };
  return ask(path, { method: "POST", body: photo, query, signal });
}

function clearAnswer(error = "") {
  $("error").textContent = error;
  $("error").hidden = !error;
  $("hint").hidden = true;
  $("answer").ariaBusy = "false";
  $("scores").replaceChildren();
  $("stages").replaceChildren();
}

function showAnswer({ predictions, timing_ms }) {
  clearAnswer();
  for (const prediction of predictions) {
    const { label, score } = prediction;
    const fill = element("span", { className: "fill", style: { width: `${100 * score}%` } });
    const button = element(
      "button",
      { title: "Show its heat map", onclick: () => explain(prediction) },
      element("span", { className: "label" }, label),
      element("span", {}, percent(score)),
      element("span", { className: "track" }, fill),
    );
    $("scores").append(element("li", {}, button));
  }
  for (const [stage, ms] of Object.entries(timing_ms)) {
    const [name, value] = [element("dt", {}, stage), element("dd", {}, milliseconds(ms))];
    $("stages").append(element("div", {}, name, value));
  }
}

async function classify() {
  if (!photo) return;
  const signal = newAnswer();
  newView();
  failed = false;
  $("answer").ariaBusy = "true";
  let answer;
  try {
    answer = await (await send("classify", signal)).json();
  } catch (error) {
    if (signal.aborted) return;
    failed = [undefined, "not_ready", "overloaded", "unknown_model"].includes(error.code);
    clearAnswer(error.message);
    $("view").hidden = $("profile").hidden = true;
    if (error.code === "no_labels") explain();
    return;
  }
  if (signal.aborted) return;
  showAnswer(answer);
  explain(answer.predictions[0]);
  try {
    showLayers(await (await ask(`models/${encodeURIComponent(answer.model)}`, { signal })).json());
  } catch {
    if (!signal.aborted) $("profile").hidden = true; // the answer stands without it
  }
}

// The plain view comes first, since a model's first heat map waits for a compiler.
async function explain(prediction) {
  const signal = newView();
  const show = async (query) => {
    setPicture($("seen"), (await send("explain", signal, query)).blob);
    $("seen").hidden = false;
  };
  const heat = prediction && $("heat").checked;
  $("heat").onchange = () => explain(prediction);
  $("view").hidden = false;
  $("seen-note").textContent = heat ? "Drawing the heat map…" : "";
  try {
    await show({ heat: false });
    if (!heat) return;
    await show({ class: prediction.index });
    $("seen-note").textContent = `Red is where it found “${prediction.label}”.`;
  } catch (error) {
    const note = error.code === "no_heat_map" ? "This model has no heat map." : error.message;
    if (!signal.aborted) $("seen-note").textContent = note;
  }
}

// Browsers turn a JPEG as the server does. Other formats they may show sideways, or not at all.
async function preview() {
  const signal = newPreview();
  try {
    const [first, second] = new Uint8Array(await photo.slice(0, 2).arrayBuffer());
    const own = first === 0xff && second === 0xd8;
    const drawn = own ? null : await send("explain", signal, { whole: true, crop: "" });
    if (signal.aborted) return;
    setPicture($("photo"), drawn?.blob ?? photo);
    await $("photo").decode();
    const { naturalWidth, naturalHeight } = $("photo");
    const size = drawn?.headers.get("x-image-size").split("x").map(Number);
    $("frame").style.setProperty("--aspect", naturalWidth / naturalHeight);
    region.setSize(...(size ?? [naturalWidth, naturalHeight]));
    showPhoto(true);
  } catch {
    if (!signal.aborted) showPhoto(false); // the answer's card says why
  }
}

function showPhoto(shown) {
  $("frame").hidden = !shown;
  $("region").hidden = !shown && !region.crop();
  $("invitation").hidden = shown;
}

function choose(file) {
  if (!file) return;
  photo = file;
  camera.stop();
  $("file-name").textContent = file.name;
  $("frame").hidden = $("view").hidden = $("seen").hidden = true;
  clearAnswer();
  preview();
  classify();
}

function resend() {
  if (photo && $("frame").hidden) preview();
  classify();
}

function showModels(models) {
  const wanted = new URLSearchParams(location.search).get("model");
  const chosen =
    models.find(({ id }) => id === wanted) ??
    models.find(({ id }) => id === $("model").value) ??
    models.find((model) => model.default) ??
    models.find(({ state }) => state === "ready") ??
    models[0];
  if (listing !== (listing = JSON.stringify(models))) {
    const option = ({ id, state }) =>
      element("option", { value: id }, state === "ready" ? id : `${id} (${state})`);
    $("model").replaceChildren(...models.map(option));
    $("model").value = chosen?.id ?? "";
    const notice = ({ id, state, error }) =>
      state === "ready"
        ? `The update of ${id} did not load, and the version before it serves: ${error}`
        : `${id} did not load: ${error}`;
    const notices = models.filter(({ error }) => error).map(notice);
    showNotices(models.length ? notices : ["The server has no models yet."]);
  }
  const changed = serving !== (serving = JSON.stringify([chosen?.id, chosen?.state, chosen?.version]));
  if (changed || (failed && chosen?.state === "ready")) resend();
}

function showNotices(sentences) {
  $("notices").replaceChildren(...sentences.map((sentence) => element("li", {}, sentence)));
}

async function followModels() {
  try {
    const { json } = await ask("models", { signal: AbortSignal.timeout(PATIENCE_MS) });
    showModels((await json()).models);
  } catch (error) {
    listing = "";
    showNotices([error.message]);
    // The request stays open, since a slow upload can also be what holds this one up.
    if ($("answer").ariaBusy === "true") clearAnswer(UNREACHABLE);
    if (error.code === "unauthorized") return;
  }
  setTimeout(whenVisible, POLL_MS);
}

function whenVisible() {
  if (document.hidden) document.addEventListener("visibilitychange", whenVisible, { once: true });
  else followModels();
}

for (const input of [$("file"), $("capture")]) {
  input.onchange = () => {
    choose(input.files[0]);
    input.value = "";
  };
}
$("choose").onclick = () => $("file").click();
$("model").onchange = () => {
  history.replaceState(null, "", `?${new URLSearchParams({ model: $("model").value })}`);
  resend();
};
region.onChange(classify);
camera.onPicture(choose, clearAnswer);
document.addEventListener("paste", (event) => choose(event.clipboardData.files[0]));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") choose(event.dataTransfer.files[0]);
  });
}
followModels();
