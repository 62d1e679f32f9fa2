// Asks for the overview every second and after each change, and hands it to the cards.

import { $, element } from "../page/dom.js";
import { ask } from "../page/server.js";
import { CameraCard } from "./camera.js";
import { ModelCard } from "./model.js";
import { changes, ViewList, whenDifferent } from "./parts.js";

const PAUSE_MS = 1000;
const NO_CAMERA = "There is no camera. Add one to watch.toml, or give --camera NAME=SOURCE.";

const models = new ViewList($("models"), (name) => new ModelCard(name));
const onExample = (model, photo) => models.views.get(model)?.tookExample(photo);
const cameras = new ViewList($("cameras"), (name) => new CameraCard(name, onExample));
const showNotices = whenDifferent((texts) => {
  $("notices").replaceChildren(...texts.map((text) => element("li", {}, text)));
});

let newest = 0;
let timer;

async function refresh() {
  clearTimeout(timer);
  const turn = ++newest;
  const answer = document.hidden ? {} : await ask("api/overview").catch((error) => ({ error }));
  if (turn !== newest) return; // it may be from before a change
  timer = setTimeout(refresh, PAUSE_MS);
  document.body.classList.toggle("stale", Boolean(answer.error));
  if (answer.error) showNotices([answer.error.message]);
  if (answer.json) show(answer.json);
}

function show(overview) {
  showNotices([...overview.problems, ...(overview.cameras.length ? [] : [NO_CAMERA])]);
  cameras.show(overview.cameras, overview);
  models.show(overview.models);
}

// Keys go to the model whose card has the focus, or else to the one that they went to last, or
// else to the first with a photo that waits.
let keyed;
document.addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey || event.altKey || event.repeat;
  if (modified || event.target.matches("input, textarea, select")) return;
  const cards = [...models.views.values()];
  const focused = cards.find((card) => card.root.contains(event.target));
  const card = focused ?? cards.find((each) => each === keyed) ?? cards.find((each) => each.waiting) ?? cards[0];
  if (!card?.press(event.key.toLowerCase())) return;
  keyed = card;
  event.preventDefault();
});

changes.addEventListener("change", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
