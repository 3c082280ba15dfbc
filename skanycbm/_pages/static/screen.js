// The cases of one screen and their ticks: 1 for yes, 0 for no, and null for "can't tell".
// A case has no answer until it has been in view, with its picture.

import { once } from "./controls.js";
import { byId, element, memorise, recall } from "./dom.js";
import { picture, textAndFacts } from "./material.js";
import { get } from "./server.js";

export const UNSEEN = "unseen";
const LOOKS = new Map([[1, ["yes", "✓ yes"]], [0, ["no", "no"]], [null, ["unsure", "can't tell"]], [UNSEEN, ["unseen", ""]]]);
// The share of a case that must be in view, or of the window that it must fill.
const IN_VIEW = 0.75;
const STEPS = Array.from({ length: 21 }, (_, step) => step / 20);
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
  // Ticks that are not submitted yet outlive a reload, a new name and a look at another concept.
  constructor({ origin, cases, again, earlier }, hasPictures, onChange) {
    Object.assign(this, { cases, hasPictures, onChange, rows: cases.map(({ row }) => row), current: 0 });
    this.draft = [origin, this.rows, again];
    this.answers = recall(this.draft) ?? earlier?.slice() ?? cases.map(() => UNSEEN);
    this.tiles = cases.map((line, place) => this.tile(line, place));
    byId("tiles").replaceChildren(...this.tiles);
    for (const image of byId("tiles").querySelectorAll("img")) {
      for (const outcome of ["load", "error"]) image.addEventListener(outcome, () => this.look());
    }
    this.watcher = new IntersectionObserver(() => this.look(), { root: byId("answering"), threshold: STEPS });
    this.tiles.forEach((tile, place) => {
      this.show(place);
      this.watcher.observe(tile);
    });
  }

  close() {
    this.watcher.disconnect();
  }

  // Of a case that shows nothing, such as a missing picture, nobody can tell.
  look() {
    const view = byId("answering").getBoundingClientRect();
    this.tiles.forEach((tile, place) => {
      const { top, bottom, height } = tile.getBoundingClientRect();
      const shown = Math.min(bottom, view.bottom) - Math.max(top, view.top);
      const isInView = shown > IN_VIEW * Math.min(height, view.height);
      if (!isInView || this.answers[place] !== UNSEEN) return;
      const { text, cells } = this.cases[place];
      const image = tile.querySelector("img:not(.missing)");
      const isLoading = image && !(image.complete && image.naturalWidth > 0);
      if (!isLoading) this.set(place, image || text || cells.length > 0 ? 0 : null);
    });
    this.onChange(false);
  }

  showUnseen() {
    const place = this.answers.indexOf(UNSEEN);
    this.tiles[place].scrollIntoView({ block: "start" });
    if (this.focused !== null) this.focus(place);
    this.look();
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
    this.set(place, answer);
    this.focus(place);
    this.onChange(true);
  }

  set(place, answer) {
    this.answers[place] = answer;
    memorise(this.answers, this.draft);
    this.show(place);
  }

  show(place) {
    const [look, words] = LOOKS.get(this.answers[place]);
    const tile = this.tiles[place];
    tile.className = `tile ${look}`;
    tile.firstChild.ariaChecked = { yes: "true", unsure: "mixed" }[look] ?? "false";
    tile.querySelector(".said").textContent = words;
  }

  enlarge(place) {
    enlarge(this.cases[place], this.hasPictures, (answer) => this.mark(place, answer));
  }

  count(answer) {
    return this.answers.filter((given) => given === answer).length;
  }

  forget() {
    memorise(null, this.draft);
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
