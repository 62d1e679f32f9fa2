// The classes and their scores, and the picture of what the model saw.

import { $, element, loadPicture, milliseconds, percent, whenChanged } from "./dom.js";
import { send } from "./server.js";

export function showAnswer(answer, marked, onPress) {
  drawAnswer(answer, onPress);
  $("blank").hidden = !answer?.blank;
  $("press").hidden = !answer;
  $("scores").querySelectorAll("button").forEach((button, at) => {
    button.ariaPressed = answer.predictions[at] === marked;
  });
}

const drawAnswer = whenChanged((answer, onPress) => {
  const score = (prediction) => {
    const width = `${100 * prediction.score}%`;
    const button = element(
      "button",
      { onclick: () => onPress(prediction) },
      element("span", { className: "label" }, prediction.label),
      element("span", {}, percent(prediction.score)),
      element("span", { className: "track" }, element("span", { className: "fill", style: { width } })),
    );
    return element("li", {}, button);
  };
  const stage = ([name, ms]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, milliseconds(ms)));
  $("scores").replaceChildren(...(answer?.predictions ?? []).map(score));
  $("stages").replaceChildren(...Object.entries(answer?.timing_ms ?? {}).map(stage));
});

// The model's input as a `picture` with a `caption`, under the heat map of any `prediction`.
export async function explain(photo, query, prediction, isBlank, signal) {
  const draw = async (more) =>
    loadPicture((await send("explain", photo, { ...query, ...more }, signal)).blob);
  if (!prediction) return { picture: await draw({ heat: false }), caption: "" };
  try {
    const picture = await draw({ class: prediction.index });
    return { picture, caption: heatCaption(prediction, isBlank) };
  } catch (error) {
    if (error.code !== "no_heat_map") throw error;
    return { picture: await draw({ heat: false }), caption: "This model has no heat map." };
  }
}

// Every class has a reddest place, however low its score, so red alone does not mean a match.
function heatCaption({ label, score }, isBlank) {
  if (score < 0.001) return `It did not find “${label}”. Red is only what comes nearest.`;
  if (score < 0.5 || isBlank) return `Red is what counts most towards “${label}”.`;
  return `Red is where it found “${label}”.`;
}
