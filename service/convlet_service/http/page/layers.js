// The time of each layer: a chart to step through by pointer or arrow keys, and the slowest few.

import { $, element, milliseconds, percent, whenChanged } from "./dom.js";

const COLOURS = ["#3b6cf0", "#17a398", "#f0a030", "#a45ee0", "#e5587a", "#69b040", "#7f8aa3"];
const LISTED = 5;
const kind = ({ op, algorithm }) => (algorithm && algorithm !== op ? `${op}: ${algorithm}` : op);

export const showLayers = whenChanged((details) => {
  $("profile").hidden = !(details?.runs && details.steps.length);
  if (!$("profile").hidden) draw(details);
});

function draw({ steps, runs }) {
  const totals = new Map();
  for (const step of steps) totals.set(kind(step), (totals.get(kind(step)) ?? 0) + step.mean_ms);
  const kinds = [...totals.keys()].sort((a, b) => totals.get(b) - totals.get(a));
  const colour = (name) => COLOURS[Math.min(kinds.indexOf(name), COLOURS.length - 1)];
  const total = steps.reduce((sum, step) => sum + step.mean_ms, 0);
  const facts = (step) => [kind(step), milliseconds(step.mean_ms), percent(step.mean_ms / total)];
  const ranked = [...steps].sort((a, b) => b.mean_ms - a.mean_ms);

  const chart = $("layers");
  const columns = steps.map((step) => {
    const height = `${(100 * step.mean_ms) / ranked[0].mean_ms}%`;
    const bar = element("div", { style: { height, background: colour(kind(step)) } });
    return element("div", { className: "layer" }, bar);
  });
  let chosen = 0;
  function choose(index) {
    chosen = Math.max(0, Math.min(index, steps.length - 1));
    columns.forEach((column, at) => column.classList.toggle("chosen", at === chosen));
    const step = steps[chosen];
    $("layer-detail").replaceChildren(element("b", {}, step.name), ` · ${facts(step).join(" · ")}`);
    chart.ariaValueNow = chosen + 1;
    chart.ariaValueText = $("layer-detail").textContent;
  }
  chart.ariaValueMax = steps.length;
  chart.onpointerdown = chart.onpointermove = ({ clientX }) => {
    const { left, width } = chart.getBoundingClientRect();
    choose(Math.floor(((clientX - left) / width) * steps.length));
  };
  chart.onkeydown = (event) => {
    const moves = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
    if (!(event.key in moves)) return;
    event.preventDefault();
    choose(chosen + moves[event.key]);
  };
  chart.replaceChildren(...columns);
  choose(steps.indexOf(ranked[0]));

  const swatch = (name) => element("i", { style: { background: colour(name) } });
  const key = (name) => element("li", {}, swatch(name), `${name} ${percent(totals.get(name) / total)}`);
  $("legend").replaceChildren(...kinds.map(key));
  const cells = (step) => [step.name, ...facts(step)].map((text) => element("td", {}, text));
  $("slowest").replaceChildren(...ranked.slice(0, LISTED).map((step) => element("tr", {}, ...cells(step))));
  const basis = runs === 1 ? "one run" : `mean of ${runs.toLocaleString()} runs`;
  $("profile-note").textContent = `${steps.length} layers, ${milliseconds(total)}, ${basis}`;
}
