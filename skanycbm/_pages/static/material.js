// What there is to look at in a case: its picture, its text and its facts.

import { element } from "./dom.js";

export function picture({ row, name }, isSmall) {
  const made = element("img", { src: `cases/${row}/picture${isSmall ? "?small=yes" : ""}`, alt: `Picture of ${name}` });
  made.onload = () => made.classList.toggle("coarse", made.naturalWidth < 100);
  return made;
}

export function textAndFacts({ text, cells }) {
  const lines = cells.map(([column, cell]) => element("tr", {}, element("th", { scope: "row" }, column), element("td", {}, cell)));
  return [
    text !== null && element("p", { className: "text", dir: "auto" }, text),
    lines.length > 0 && element("table", {}, ...lines),
  ].filter(Boolean);
}
