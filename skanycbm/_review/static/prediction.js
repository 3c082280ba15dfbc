// The model's prediction beside the corrected one, and what would have to change for another.

import { breakable, byId, counted, element, percent, quantity, spoken } from "./dom.js";
import { get } from "./server.js";

const outputName = (index) => `Prediction ${index + 1}`;

export function showPrediction({ classes, outputs: nOutputs }, { prediction, truth, answers, beliefs }) {
  const word = classes ? percent : quantity;
  const side = (key, title) => {
    const isWaiting = key === "after" && answers === 0;
    const verdict = classes ? classes[prediction[key]] : nOutputs === 1 && quantity(prediction.outputs[0][key]);
    return element("div", { className: `side ${key}${isWaiting ? " waiting" : ""}` },
      element("span", {}, title),
      verdict !== false && element("strong", {}, ...breakable(isWaiting ? "no answers yet" : verdict)),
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
    known !== false && element("p", { className: "truth" }, "On record as ", element("strong", {}, known)),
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

export class WhatIf {
  constructor({ classes, outputs }) {
    this.fields = byId("what-if").elements;
    const { class: wanted, output, low, high } = this.fields;
    wanted.append(new Option("For any other prediction", ""));
    classes?.forEach((name, index) => wanted.append(new Option(`For ${name}`, index)));
    for (let index = 0; !classes && index < outputs; index++) output.append(new Option(outputName(index), index));
    wanted.hidden = !classes;
    output.hidden = Boolean(classes) || outputs === 1;
    low.hidden = high.hidden = Boolean(classes);
    byId("what-if").onsubmit = (event) => {
      event.preventDefault();
      this.ask();
    };
  }

  reset({ row, truth, mistake }) {
    Object.assign(this, { row, asking: null });
    this.fields.class.value = mistake && Number.isInteger(truth) ? truth : "";
    byId("changes").replaceChildren();
  }

  async ask() {
    const parameters = Object.fromEntries(new FormData(byId("what-if")));
    if (!this.fields.low.hidden && !parameters.low && !parameters.high) {
      byId("changes").textContent = "Say which range the prediction should reach.";
      return;
    }
    byId("changes").textContent = "Looking…";
    const asking = (this.asking = get(`cases/${this.row}/changes`, parameters));
    const parts = await asking.then(changesInWords, (error) => [error.message]);
    if (asking === this.asking) byId("changes").replaceChildren(...parts);
  }
}

function changesInWords({ found, changes, most }) {
  if (!found) return [`No change to up to ${most} features was found that gets there.`];
  if (changes.length === 0) return ["Nothing: the model says that already."];
  const said = (value) => (Array.isArray(value) ? value.join(", ") || "none" : quantity(value));
  const lines = changes.map(({ question, old, new: wanted }) => element("li", {},
    `${spoken(question)}: `,
    element("strong", {}, said(wanted)),
    said(old) === said(wanted) ? ", beyond any doubt" : ` instead of ${said(old)}`,
  ));
  const caveat = "This starts from the model's own beliefs, without your answers, and saves nothing.";
  return [element("ul", {}, ...lines), element("p", { className: "hint" }, caveat)];
}
