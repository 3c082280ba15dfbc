// How a concept is doing: the verdict on its name, each screen's result, and its best examples.

import { byId, counted, element } from "./dom.js";
import { enlarge, glimpse } from "./screen.js";

const SHOWN_SCREENS = 5;

const VERDICTS = {
  confirmed: "The name is confirmed: the cases that the concept picked showed it more often than chance explains.",
  "not confirmed": "The name is not confirmed: the first screen gave no clear evidence for it. Rename the concept after what it picked, or go on and teach it this meaning.",
};

function verdictOf({ verdict, test, answers }) {
  if (test) return "This screen checks the name. If the examples show something else, rename the concept first.";
  if (verdict === "unchecked") return "The name could not be checked: the first screen had too few answers.";
  return VERDICTS[verdict] ?? (answers ? "" : "The program knows nothing of this concept yet, so it starts with cases at random.");
}

function inWords([[topYes, topNo], [otherYes, otherNo]], place, hasRunOut) {
  const [nTop, nOther] = [topYes + topNo, otherYes + otherNo];
  if (nTop + nOther === 0) return "you could not tell for any case";
  if (hasRunOut) return "no more cases of it turned up";
  if (nTop === 0 || nOther === 0) return `you ticked ${topYes + otherYes} of ${counted(nTop + nOther, "case")}`;
  return `you ticked ${topYes} of the ${nTop} likeliest${place > 0 ? " that were left" : ""}, and ${otherYes} of the ${nOther} others`;
}

function showHistory(screens) {
  let [nTicked, hasRunOut] = [0, false];
  const lines = screens.map(({ counts }, place) => {
    const [[topYes, topNo], [otherYes]] = counts;
    hasRunOut = nTicked > 0 && topNo > 0 && topYes + otherYes === 0;
    nTicked += topYes + otherYes;
    const line = element("li", {}, `Screen ${place + 1}: ${inWords(counts, place, hasRunOut)}.`);
    line.style.setProperty("--chance", `${topYes && (100 * topYes) / (topYes + topNo)}%`);
    return line;
  });
  byId("history").replaceChildren(...lines.slice(-SHOWN_SCREENS));
  tell("advice", hasRunOut ? `No more turn up beside the examples and the ${counted(nTicked, "case")} that you ticked, so you can stop here.` : "");
}

function tell(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

export function showStanding(lesson, hasPictures) {
  tell("verdict", verdictOf(lesson));
  showHistory(lesson.screens);
  for (const id of ["given", "examples"]) {
    byId(`${id}-title`).hidden = byId(id).hidden = lesson[id].length === 0;
    byId(id).replaceChildren(...lesson[id].map((line) =>
      element("button", { title: "Enlarge", onclick: () => enlarge(line, hasPictures) }, ...glimpse(line, hasPictures))));
  }
}
