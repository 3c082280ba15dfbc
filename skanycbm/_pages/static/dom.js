// Building elements, wording numbers and keeping a place. Text is only ever added as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export function optionGroup(label, options) {
  const group = element("optgroup", { label, hidden: options.length === 0 });
  for (const option of options) group.append(option);
  return group;
}

export function percent(chance) {
  const rounded = Math.round(100 * chance);
  return { 0: "<1%", 100: ">99%" }[rounded] ?? `${rounded}%`;
}

// As a field reads it, in a browser of any language: with a decimal point, and no grouping.
export function quantity(value) {
  return String(Math.abs(value) < 1000 ? Number(value.toPrecision(4)) : Math.round(value));
}

export const tally = (count) => count.toLocaleString("en");

export const counted = (count, noun) => `${tally(count)} ${noun}${count === 1 ? "" : "s"}`;

// Text in which no line ends inside a number.
export function unbroken(text) {
  const parts = text.split(/((?<![\w.])-?\d[\d.]{0,23}(?:e[+-]?\d+)?(?!\w))/);
  return parts.map((part, place) => (place % 2 ? element("span", { className: "number" }, part) : part));
}

export const spoken = (name) => name.replace("::", ": ");

export const caseName = (name) => (/^\d+$/.test(name) ? `Case ${name}` : name);

// A long_name_like_this wraps at its underscores, rather than in the middle of a word.
export const breakable = (name) => name.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]);

// Of one part of the page, what a reload keeps. Each start of the program has its own path.
export const recall = (...key) => JSON.parse(sessionStorage.getItem(JSON.stringify([location.pathname, key])));

export function memorise(value, ...key) {
  sessionStorage.setItem(JSON.stringify([location.pathname, key]), JSON.stringify(value));
}

export const isShown = (id) => byId(id).offsetParent !== null;

// In a narrow window, the list and the main part take turns. Whichever is in use stays as it narrows.
export const showMain = (isReading) => document.body.classList.toggle("reading", isReading);
byId("case").addEventListener("focusin", () => showMain(true));
