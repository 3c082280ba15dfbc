// What there is to look at in a case: its picture, its text and its facts.

import { element, unbroken } from "./dom.js";

// A case's name may give its class away, so it is not in the picture's description.
export function picture({ row }, isSmall, properties = { alt: "The case's picture" }) {
  const made = element("img", { ...properties, src: `cases/${row}/picture${isSmall ? "?small=yes" : ""}` });
  made.addEventListener("error", () => Object.assign(made, { src: "no-picture.svg", className: "missing" }), { once: true });
  made.onload = () => made.classList.toggle("coarse", made.naturalWidth < 100);
  return made;
}

export function textAndFacts({ text, cells }) {
  const lines = cells.map(([column, cell]) => element("tr", {}, element("th", { scope: "row" }, column), element("td", {}, ...unbroken(cell))));
  return [
    text !== null && element("p", { className: "text", dir: "auto" }, text),
    lines.length > 0 && element("table", {}, ...lines),
  ].filter(Boolean);
}
