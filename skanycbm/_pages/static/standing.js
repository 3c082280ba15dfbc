// How a concept is doing: the verdict on its name, each screen's result, and its best examples.

import { byId, counted, element } from "./dom.js";
import { enlarge, glimpse } from "./screen.js";

const SHOWN_SCREENS = 5;

const VERDICTS = {
  confirmed: "The name is confirmed: the cases that the concept picked showed it more often than chance explains.",
  "not confirmed": "The name is not confirmed: the first screen gave no clear evidence for it. Rename the concept, or go on and teach it this meaning.",
};

function verdictOf({ verdict, test, answers }) {
  if (test) return "This screen checks the name. If the examples show something else, rename the concept first.";
  if (verdict === "unchecked") return "The name could not be checked: the first screen had too few answers.";
  return VERDICTS[verdict] ?? (answers ? "" : "The program knows nothing of this concept yet, so it starts with cases at random.");
}

function result({ counts: [[topYes, topNo], [otherYes, otherNo]] }, place) {
  const [nTop, nOther] = [topYes + topNo, otherYes + otherNo];
  const told = nTop
    ? `you ticked ${topYes} of the ${nTop} that the program expected, and ${otherYes} of the ${nOther} others`
    : `you ticked ${otherYes} of ${counted(nOther, "case")}`;
  const line = element("li", {}, `Screen ${place + 1}: ${told}.`);
  line.style.setProperty("--chance", `${nTop && (100 * topYes) / nTop}%`);
  return line;
}

export function showStanding(lesson, hasPictures) {
  byId("verdict").textContent = verdictOf(lesson);
  byId("verdict").hidden = !byId("verdict").textContent;
  byId("history").replaceChildren(...lesson.screens.map(result).slice(-SHOWN_SCREENS));
  byId("examples-title").hidden = byId("examples").hidden = lesson.examples.length === 0;
  byId("examples").replaceChildren(...lesson.examples.map((line) =>
    element("button", { title: "Enlarge", onclick: () => enlarge(line, hasPictures) }, ...glimpse(line, hasPictures))));
}
