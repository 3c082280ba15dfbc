// The cases of one screen and their ticks: 1 for yes, 0 for no, and null for "can't tell".

import { once } from "./controls.js";
import { byId, element } from "./dom.js";
import { picture, textAndFacts } from "./material.js";
import { get } from "./server.js";

const LOOKS = new Map([[1, ["yes", "✓ yes"]], [0, ["no", "no"]], [null, ["unsure", "can't tell"]]]);
const FROM_DIALOG = { yes: 1, no: 0, unsure: null };

export function glimpse(line, hasPictures) {
  return [hasPictures && picture(line, true), ...textAndFacts(line)];
}

// With `mark`, the enlarged case can be answered too.
export async function enlarge(line, hasPictures, mark) {
  const dialog = byId("large");
  const show = (whole) => byId("large-material").replaceChildren(...[hasPictures && picture(line, false), ...textAndFacts(whole)].filter(Boolean));
  for (const button of dialog.querySelectorAll("button[value]")) button.hidden = !mark;
  Object.assign(dialog, { returnValue: "", onclose: () => dialog.returnValue && mark(FROM_DIALOG[dialog.returnValue]) });
  dialog.dataset.row = line.row;
  show(line);
  dialog.showModal();
  const whole = await get(`cases/${line.row}`);
  if (dialog.dataset.row === String(line.row)) show(whole);
}

export class Screen {
  // Ticks that are not submitted yet outlive a reload, and a look at another concept.
  constructor({ name, cases, earlier }, hasPictures, onChange) {
    Object.assign(this, { cases, hasPictures, onChange, rows: cases.map(({ row }) => row), current: 0 });
    this.draft = JSON.stringify([name, this.rows]);
    this.answers = JSON.parse(sessionStorage.getItem(this.draft)) ?? earlier ?? cases.map(() => 0);
    this.tiles = cases.map((line, place) => this.tile(line, place));
    byId("tiles").replaceChildren(...this.tiles);
    this.tiles.forEach((_, place) => this.show(place));
  }

  tile(line, place) {
    const tool = (text, label, action) => element("button",
      { className: "quiet", tabIndex: -1, title: label, ariaLabel: label, onclick: once(action) }, text);
    const tick = element("button",
      { className: "tick", role: "checkbox", onclick: once(() => this.toggle(place, 1)), onfocus: () => this.stopAt(place) },
      ...glimpse(line, this.hasPictures),
    );
    tick.tabIndex = place === 0 ? 0 : -1;
    return element("div", {}, tick, element("div", { className: "tools" },
      element("span", { className: "said" }),
      tool("?", "Can't tell", () => this.toggle(place, null)),
      tool("⤢", "Enlarge", () => this.enlarge(place)),
    ));
  }

  toggle(place, answer) {
    this.mark(place, this.answers[place] === answer ? 0 : answer);
  }

  mark(place, answer) {
    this.answers[place] = answer;
    sessionStorage.setItem(this.draft, JSON.stringify(this.answers));
    this.show(place);
    this.focus(place);
    this.onChange();
  }

  show(place) {
    const [look, words] = LOOKS.get(this.answers[place]);
    const tile = this.tiles[place];
    tile.className = `tile ${look}`;
    tile.firstChild.ariaChecked = { yes: "true", no: "false", unsure: "mixed" }[look];
    tile.querySelector(".said").textContent = words;
  }

  enlarge(place) {
    enlarge(this.cases[place], this.hasPictures, (answer) => this.mark(place, answer));
  }

  count(answer) {
    return this.answers.filter((own) => own === answer).length;
  }

  forget() {
    sessionStorage.removeItem(this.draft);
  }

  // The case that has the keyboard's focus, or null.
  get focused() {
    return this.tiles[this.current]?.contains(document.activeElement) ? this.current : null;
  }

  // Only one case is a stop for the Tab key; the arrow keys reach the others.
  stopAt(place) {
    this.tiles[this.current].firstChild.tabIndex = -1;
    this.tiles[(this.current = place)].firstChild.tabIndex = 0;
  }

  focus(place) {
    this.tiles[place]?.firstChild.focus({ preventScroll: true });
  }

  move(across, down) {
    const width = this.tiles.filter((tile) => tile.offsetTop === this.tiles[0].offsetTop).length;
    const place = this.focused === null ? this.current : this.current + across + down * width;
    this.focus(place);
    this.tiles[place]?.scrollIntoView({ block: "nearest" });
  }
}
