// Controls that do only what was meant: numbers, menus, single clicks and keys.

import { element } from "./dom.js";

export const NUMBER_RULE = "Write digits with a decimal point, such as 4.5 or -1200, and no commas or units.";

// The one place where typed text becomes a number. A blank is null, and anything unclear is NaN.
export function readNumber(text) {
  const plain = text.trim().replace(/^[−–]/, "-");
  if (plain === "") return null;
  const isClear = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(plain) && Number.isFinite(Number(plain));
  return isClear ? Number(plain) : NaN;
}

// Reads a field that saves nothing, and marks it if it holds no number.
export function checkedNumber(field) {
  const number = readNumber(field.value);
  field.ariaInvalid = String(Number.isNaN(number));
  return number;
}

// The second click of a double click is no new wish.
export const once = (action) => (event) => event.detail > 1 || action(event);

export function whenSubmitted(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

// A closed menu would change its value on a letter or an arrow. This one changes only while open.
export function answerMenu(label, choose) {
  const menu = element("select", { className: "answer", ariaLabel: label, onchange: () => choose(menu.value) });
  menu.addEventListener("keydown", (event) => {
    const isPlain = !event.altKey && !event.ctrlKey && !event.metaKey;
    const changesValue = /^(\S|Arrow.*|Home|End|Page.*)$/u.test(event.key);
    if (isPlain && changesValue) event.preventDefault();
  });
  return menu;
}

const TYPES_TEXT = "input:not([type=checkbox]), select:not(.answer)";

// `actions` has what each key does. A key that is held down repeats only those in `repeatable`.
export function listenForKeys(actions, repeatable = []) {
  document.onkeydown = (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.key === "Escape") {
      // A search field would otherwise empty itself.
      event.preventDefault();
      return void document.activeElement.blur();
    }
    if (event.target.matches(TYPES_TEXT) || !actions.has(event.key)) return;
    event.preventDefault();
    if (!event.repeat || repeatable.includes(event.key)) actions.get(event.key)();
  };
}
