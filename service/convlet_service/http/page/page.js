// Labels, layer names and file names are only ever set as text, never as markup.

const COLOURS = ["#3b6cf0", "#17a398", "#f0a030", "#a45ee0", "#e5587a", "#69b040", "#7f8aa3"];
const $ = (id) => document.getElementById(id);
let photo = null;
let newest = 0; // an answer that a later request has overtaken is not shown

function element(tag, properties, ...children) {
  const { style = {}, ...rest } = properties;
  const node = Object.assign(document.createElement(tag), rest);
  Object.assign(node.style, style);
  node.append(...children);
  return node;
}

const milliseconds = (ms) => `${ms.toFixed(ms < 0.1 ? 3 : ms < 1 ? 2 : 1)} ms`;
const percent = (share) => (share < 0.001 ? "< 0.1%" : `${(100 * share).toFixed(1)}%`);

async function ask(path, options) {
  const response = await fetch(new URL(path, location.origin + location.pathname), options);
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(body.error ?? `The server answered ${response.status}.`);
  return body;
}

function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
  $("hint").hidden = true;
  $("profile").hidden = true;
  $("scores").replaceChildren();
  $("stages").replaceChildren();
}

function showAnswer({ predictions, timing_ms }) {
  showError("");
  for (const { label, score } of predictions) {
    const fill = element("div", { className: "fill", style: { width: `${100 * score}%` } });
    const name = element("span", { className: "label" }, label);
    const bar = element("div", { className: "track" }, fill);
    $("scores").append(element("li", {}, name, element("span", {}, percent(score)), bar));
  }
  for (const [stage, ms] of Object.entries(timing_ms)) {
    const [name, value] = [element("dt", {}, stage), element("dd", {}, milliseconds(ms))];
    $("stages").append(element("div", {}, name, value));
  }
}

function showLayers({ steps, runs }) {
  if (!runs) return;
  const kind = ({ op, algorithm }) => (algorithm && algorithm !== op ? `${op}: ${algorithm}` : op);
  const totals = new Map();
  for (const step of steps) totals.set(kind(step), (totals.get(kind(step)) ?? 0) + step.mean_ms);
  const kinds = [...totals.keys()].sort((a, b) => totals.get(b) - totals.get(a));
  const colour = (name) => COLOURS[Math.min(kinds.indexOf(name), COLOURS.length - 1)];
  const total = steps.reduce((sum, step) => sum + step.mean_ms, 0);
  const slowest = Math.max(...steps.map((step) => step.mean_ms));

  const columns = steps.map((step) => {
    const style = { height: `${(100 * step.mean_ms) / slowest}%`, background: colour(kind(step)) };
    const column = element("div", { className: "layer" }, element("div", { style }));
    column.onpointerenter = () => {
      for (const other of columns) other.classList.toggle("chosen", other === column);
      const facts = [kind(step), milliseconds(step.mean_ms), percent(step.mean_ms / total)];
      $("layer-detail").replaceChildren(element("b", {}, step.name), ` · ${facts.join(" · ")}`);
    };
    return column;
  });
  $("layers").replaceChildren(...columns);
  columns[steps.findIndex((step) => step.mean_ms === slowest)]?.onpointerenter();
  $("legend").replaceChildren(
    ...kinds.map((name) => {
      const swatch = element("i", { style: { background: colour(name) } });
      return element("li", {}, swatch, `${name} ${percent(totals.get(name) / total)}`);
    }),
  );
  const basis = runs === 1 ? "one run" : `mean of ${runs.toLocaleString()} runs`;
  $("profile-note").textContent = `${steps.length} layers, ${milliseconds(total)}, ${basis}`;
  $("profile").hidden = false;
}

async function classify() {
  if (!photo) return;
  const turn = ++newest;
  $("answer").ariaBusy = "true";
  try {
    const model = encodeURIComponent($("model").value);
    const answer = await ask(`classify?model=${model}`, { method: "POST", body: photo });
    const details = await ask(`models/${encodeURIComponent(answer.model)}`);
    if (turn !== newest) return;
    showAnswer(answer);
    showLayers(details);
  } catch (error) {
    if (turn === newest) showError(error.message);
  } finally {
    if (turn === newest) $("answer").ariaBusy = "false";
  }
}

function choose(file) {
  if (!file) return;
  photo = file;
  URL.revokeObjectURL($("photo").src);
  $("photo").src = URL.createObjectURL(file);
  $("file-name").textContent = file.name;
  $("file-name").hidden = false;
  classify();
}

async function listModels() {
  const { models } = await ask("models");
  const chosen = $("model").value || models.find((model) => model.default)?.id;
  const options = models.map(({ id, state }) => {
    const properties = { value: id, selected: id === chosen, disabled: state !== "ready" };
    return element("option", properties, state === "ready" ? id : `${id} (${state})`);
  });
  $("model").replaceChildren(...options);
  if (models.some((model) => model.state === "loading")) setTimeout(listModels, 1000);
}

// The server reads formats that the browser cannot show, such as HEIC.
$("photo").onload = $("photo").onerror = ({ type }) => {
  $("photo").hidden = type === "error";
  $("invitation").hidden = type !== "error";
};
$("file").onchange = () => {
  choose($("file").files[0]);
  $("file").value = "";
};
$("model").onchange = classify;
document.addEventListener("paste", (event) => choose(event.clipboardData.files[0]));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") choose(event.dataTransfer.files[0]);
  });
}
listModels().catch((error) => showError(error.message));
