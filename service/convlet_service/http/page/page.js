// The page's state, what is asked for in that state, and how it is shown. An event only changes
// the state and calls `update`.

import { explain, showAnswer } from "./answer.js";
import { Camera } from "./camera.js";
import { keptAspect, ownBox, ownBoxMisfit, regionNote } from "./crop.js";
import { $, same, say, showPicture } from "./dom.js";
import { showLayers } from "./layers.js";
import { followModels, pickModel, showModels, whyNotReady } from "./models.js";
import { browsersPicture, handedOver, read, serversPicture } from "./photo.js";
import { Query } from "./query.js";
import { RegionView, parseBox } from "./region.js";
import { ask, send } from "./server.js";

const state = {
  models: null, // as the server last listed them
  outage: "", // why the server cannot list them now
  wanted: new URLSearchParams(location.search).get("model"), // an id, which may be unknown
  model: null, // the model in use
  source: null, // of the photo: { file, isFolder }
  crop: "", // the region that is sent
  draft: null, // the text of a region that is being typed or dragged
  copied: null, // the last region that went to the clipboard
  armed: false, // whether a touch draws a region, rather than scrolling
  pressed: null, // the prediction chosen for the heat map, while it is in the answer
  heat: true,
};

// In order: the model's details, the file's bytes, the browser's preview, the classification, the
// server's preview, and the model's input under its heat map.
const queries = Array.from({ length: 6 }, () => new Query(update));
const [details, bytes, standIn, answer, upright, seen] = queries;
const camera = new Camera($("viewfinder"), update);
const regionView = new RegionView($("frame"), $("box"), {
  onDraft: (box) => change({ draft: box?.join(",") ?? null }),
  onDrawn: (box) => setCrop(box.join(",")),
});

const picture = () => upright.value ?? standIn.value;
const hasNoLabels = () => answer.error?.code === "no_labels";
const isBadRegion = () => answer.error?.code === "invalid_parameter";

// The camera keeps the region while its pictures have the size that the region was drawn on.
const cameraKeepsRegion = () => same(picture()?.size, camera.size ?? []);

function heatMapClass() {
  const predictions = state.heat ? answer.value?.predictions : null;
  return predictions?.includes(state.pressed) ? state.pressed : predictions?.[0];
}

function change(changes) {
  Object.assign(state, changes);
  update();
}

function update() {
  request();
  showModels(state, keepModel);
  showPhoto();
  showResults();
}

function request() {
  const { source, crop, model } = state;
  const [id, version, ready] = [model?.id, model?.version, model?.state === "ready"];
  const path = `models/${encodeURIComponent(id)}`;
  details.follow([id, version], ready && (async (signal) => (await ask(path, { signal })).json));
  bytes.follow([source], source && (() => read(source)));

  const [photo, query] = [bytes.value, { model: id, crop }];
  standIn.follow([photo], photo && (() => browsersPicture(photo)));
  const classify = async (signal) => {
    const { json } = await send("classify", photo, query, signal);
    details.refresh(); // for the layers' times
    return json;
  };
  answer.follow([photo, id, version, crop], photo && ready && classify);

  // These wait for the answer, so that a file which is refused is sent only once.
  const ran = ready && (answer.value || hasNoLabels());
  const decoded = ran || (ready && isBadRegion());
  upright.follow([photo], decoded && ((signal) => serversPicture(photo, id, signal)));
  const shown = heatMapClass();
  const draw = (signal) => explain(photo, query, shown, answer.value?.blank, signal);
  seen.follow([photo, id, version, crop, shown], ran && draw);
}

function showPhoto() {
  const { isOpen } = camera;
  const size = isOpen ? camera.size : picture()?.size;
  $("frame").hidden = !isOpen && !size;
  const isComing = Boolean(state.source) && !answerProblem() && !upright.error;
  $("invitation").hidden = !$("frame").hidden || isComing;
  showPicture($("photo"), isOpen ? null : picture());
  $("viewfinder").hidden = $("camera-off").hidden = !isOpen;
  say($("camera"), isOpen ? "Take the picture" : "Use the camera");
  say($("file-name"), state.source?.file.name);
  const noPreview = !picture() && upright.error && `There is no preview. ${upright.problem}`;
  say($("advice"), camera.advice || noPreview);

  const applies = !isOpen || cameraKeepsRegion();
  const text = applies ? (state.draft ?? state.crop) : "";
  const box = text ? parseBox(text) : ownBox(details.value, size);
  const armed = state.armed && !isOpen;
  const region = { size, box, isOwn: !text, aspect: keptAspect(details.value), armed };
  regionView.show({ ...region, locked: isOpen });
  $("region").hidden = !applies || !(picture() || text);
  if ($("crop").value !== text) $("crop").value = text;
  $("draw").ariaPressed = armed;
  $("draw").disabled = isOpen;
  $("copy").disabled = $("clear").disabled = !text;
  say($("copy"), text === state.copied ? "Copied" : "Copy");
  // A note that came or went in the middle of a drag would move the photo under the pointer.
  if (state.draft === null) say($("region-note"), regionNote(region));
}

function showResults() {
  const problem = answerProblem();
  const busy = Boolean(state.source) && !answer.value && !problem;
  $("answer").ariaBusy = busy;
  say($("error"), problem);
  say($("hint"), busy ? "Classifying…" : !state.source && "The five likeliest classes appear here.");
  showAnswer(answer.value, heatMapClass(), press);

  // These cards stay in place while the same photo is on its way again.
  const inPlace = Boolean(answer.value || hasNoLabels() || (busy && upright.value));
  $("view").hidden = !inPlace;
  $("heat").checked = state.heat;
  showPicture($("seen"), seen.value?.picture);
  $("seen-note").textContent = seen.value?.caption ?? (seen.problem || "Drawing…");
  showLayers(inPlace && !details.error ? details.value : null);
}

function answerProblem() {
  if (!state.source || answer.value) return "";
  if (bytes.error) return bytes.problem;
  const isOwnRegion = isBadRegion() && !state.crop && details.value?.crop;
  if (isOwnRegion) return ownBoxMisfit(details.value, picture()?.size);
  if (answer.error && !answer.error.retries) return answer.problem;
  // A request stays open through an outage, since a slow upload can be what holds up the list.
  return state.outage || (state.models && whyNotReady(state.model)) || answer.problem;
}

function choose(source, crop = "") {
  if (!source?.file) return;
  camera.close();
  change({ source, crop, draft: null, armed: false });
}

function setCrop(crop) {
  change({ crop, draft: null, armed: false });
}

function press(prediction) {
  change({ pressed: prediction, heat: true });
}

function keepModel() {
  const wanted = $("model").value;
  history.replaceState(null, "", `?${new URLSearchParams({ model: wanted })}`);
  change({ wanted, model: pickModel(state.models, wanted) });
}

function takeModels(models) {
  // A model that was in use without being chosen is missed as well.
  const gone = state.model?.state === "ready" && !models.some(({ id }) => id === state.model.id);
  const wanted = state.wanted || (gone ? state.model.id : null);
  // Retries wait for the server to be there, so an outage neither spends nor slows them.
  for (const query of queries) query.tick();
  change({ models, outage: "", wanted, model: pickModel(models, wanted, state.model?.id) });
}

$("model").onchange = keepModel;
$("heat").onchange = () => change({ heat: $("heat").checked });

$("choose").onclick = () => $("file").click();
for (const input of [$("file"), $("capture")]) {
  input.onchange = () => {
    choose({ file: input.files[0] });
    input.value = "";
  };
}
document.addEventListener("paste", (event) => choose(handedOver(event.clipboardData)));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") choose(handedOver(event.dataTransfer));
  });
}

$("camera").onclick = () => {
  const crop = cameraKeepsRegion() ? state.crop : "";
  if (!navigator.mediaDevices) $("capture").click(); // a phone opens its own camera app
  else if (!camera.isOpen) camera.open();
  else camera.snap((file) => choose({ file }, crop));
};
$("camera-off").onclick = () => {
  camera.close();
  $("camera").focus();
};

$("crop").oninput = () => change({ draft: $("crop").value });
$("crop").onchange = $("crop").onblur = () => {
  if (state.draft !== null) setCrop(state.draft.trim());
};
$("draw").onclick = () => change({ armed: !state.armed });
$("clear").onclick = (event) => {
  setCrop("");
  // A disabled button drops the focus. After a tap, the field would bring up the keyboard.
  if (!event.detail) $("crop").focus();
};
$("copy").onclick = () => {
  $("crop").select();
  // navigator.clipboard is missing over plain HTTP, which is how a board on the LAN is reached.
  if (document.execCommand("copy")) change({ copied: state.crop });
  $("copy").focus();
};

followModels(takeModels, (outage) => change({ outage }));
