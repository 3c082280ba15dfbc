// The model's prediction beside the corrected one.

import { breakable, byId, counted, element, percent, quantity, spoken, unbroken } from "./dom.js";

export const outputName = (index) => `Prediction ${index + 1}`;

const BRIEF = 3;

// The first few of a regressor's outputs, "before" or "after".
export function inBrief(outputs, key) {
  return [...outputs.slice(0, BRIEF).map((line) => quantity(line[key])), ...(outputs.length > BRIEF ? ["…"] : [])].join("; ");
}

export function showPrediction({ classes, outputs: nOutputs }, { prediction, truth, answers, beliefs }) {
  const word = classes ? percent : quantity;
  const side = (key, title) => {
    const isWaiting = key === "after" && answers === 0;
    const verdict = classes ? breakable(classes[prediction[key]]) : unbroken(inBrief(prediction.outputs, key));
    return element("div", { className: `side ${key}${isWaiting ? " waiting" : ""}` },
      element("span", {}, title),
      element("strong", {}, ...(isWaiting ? ["no answers yet"] : verdict)),
    );
  };
  const cell = (line, key) => {
    if (key === "after" && answers === 0) return element("td", { className: key });
    const made = element("td", { className: key, title: String(line[key]) }, word(line[key]));
    if (classes) made.style.setProperty("--chance", `${100 * line[key]}%`);
    return made;
  };
  const lines = prediction.outputs.map((line) => element("tr", {},
    element("th", { scope: "row" }, ...breakable(classes ? classes[line.output] : outputName(line.output))),
    cell(line, "before"),
    cell(line, "after"),
  ));
  const heads = ["", "Model", "With yours"].map((text) => element("th", { scope: "col" }, text));
  const known = truth !== null && (classes ? classes[truth] : prediction.outputs.map(({ output }) => quantity(truth[output])).join("; "));
  const moved = beliefs.filter((belief) => belief.moved).map((belief) => spoken(belief.question));
  const rest = moved.length > 3 ? ` and ${moved.length - 3} more` : "";
  byId("prediction").replaceChildren(...[
    element("div", { className: "sides" }, side("before", "The model says"), side("after", "With your answers")),
    (classes || nOutputs > 1) && element("table", {}, element("tr", {}, ...heads), ...lines),
    known !== false && element("p", { className: "truth" }, "On record as ", element("strong", {}, ...unbroken(known))),
    moved.length > 0 && element("p", { className: "note" }, `Moved with your answers: ${moved.slice(0, 3).join(", ")}${rest}`),
  ].filter(Boolean));
}

export function influence({ classes, outputs }, { before }, effect) {
  if (!classes) {
    const verb = outputs > 1 ? "moves" : effect > 0 ? "raises" : "lowers";
    return effect === 0 ? "no influence" : `${verb} the prediction by ${quantity(Math.abs(effect))}`;
  }
  const points = Math.round(100 * Math.abs(effect));
  if (points === 0) return "little influence";
  return `${effect > 0 ? "raises" : "lowers"} “${classes[before]}” by ${counted(points, "point")}`;
}
