// Building elements and wording numbers. Text is only ever added as text, never as markup.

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

export function quantity(value) {
  const digits = Math.abs(value) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 };
  return value.toLocaleString(undefined, digits);
}

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const spoken = (name) => name.replace("::", ": ");

export const caseName = (name) => (/^\d+$/.test(name) ? `Case ${name}` : name);

// A long_name_like_this wraps at its underscores, rather than in the middle of a word.
export const breakable = (name) => name.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]);

// In a narrow window, the list and the main part take turns. Whichever is in use stays as it narrows.
export const showMain = (isShown) => document.body.classList.toggle("reading", isShown);
byId("case").addEventListener("focusin", () => showMain(true));
