// One question's card. It is built once per case and then patched, and no patch changes its size.

import { NUMBER_RULE, answerMenu, once, readNumber } from "./controls.js";
import { breakable, element, percent, quantity, spoken } from "./dom.js";

const MOST_BUTTONS = 16;
const HINTS = { one: "choose one", several: "choose all that apply" };

export class QuestionCard {
  // `save` takes a function from the stored answer to the one that is meant; null is none.
  constructor(question, influence, save, refuse) {
    Object.assign(this, { question, save, refuse, buttons: new Map(), answer: null, refusal: "" });
    this.note = element("span", { className: "note", role: "status" });
    this.unsure = this.button("Can't tell", () => this.give({}));
    this.clear = element("button", { className: "quiet", onclick: () => this.cleared() }, "Clear");
    const isLong = question.kind === "one" && question.levels.length > MOST_BUTTONS;
    const inputs = question.kind === "number" ? this.numberField() : isLong ? this.menu() : this.levelButtons();
    this.choices = element("div", { className: "choices" }, inputs, this.unsure);
    this.choices.onkeydown = (event) => this.move(event);
    this.root = element("section", { className: "card question", role: "group", ariaLabel: question.name },
      element("div", { className: "top" },
        element("h4", {}, ...breakable(spoken(question.name))),
        element("span", { className: "hint" }, HINTS[question.kind]),
        element("span", { className: "influence" }, influence),
        this.clear,
      ),
      this.choices,
      this.estimate,
      this.note,
    );
    this.stopAt(this.stops()[0]);
  }

  give(answer) {
    Object.assign(this, { isTyping: false, refusal: "" });
    this.save(() => answer);
  }

  discardTyping() {
    Object.assign(this, { isTyping: false, refusal: "" });
    if (this.field) this.showNumber();
  }

  button(text, action) {
    return element("button", { className: "choice", onclick: once(action) }, element("span", {}, text));
  }

  levelButtons() {
    const { kind, levels } = this.question;
    const all = document.createDocumentFragment();
    for (const level of levels) {
      const button = this.button(level, () => (kind === "several" ? this.toggle(level) : this.give({ levels: [level] })));
      button.append(element("span", { className: "chance" }));
      this.buttons.set(level, button);
      all.append(button);
    }
    if (kind === "several") all.append((this.none = this.button("None of these", () => this.give({ levels: [] }))));
    return all;
  }

  // Unticking the last choice takes the answer back. "None of these" has a button of its own.
  toggle(level) {
    const isTicked = !this.answer?.levels?.includes(level);
    this.save((stored) => {
      const levels = this.question.levels.filter((other) => (other === level ? isTicked : stored?.levels?.includes(other)));
      return levels.length > 0 ? { levels } : null;
    }, level);
  }

  menu() {
    const { name, levels } = this.question;
    this.select = answerMenu(name, (place) => this.give({ levels: [levels[place]] }));
    this.select.append(Object.assign(new Option("", ""), { disabled: true }));
    levels.forEach((level, place) => this.select.append(new Option(level, place)));
    return this.select;
  }

  numberField() {
    this.estimate = element("span", { className: "estimate" });
    this.field = element("input", { placeholder: "Your answer", autocomplete: "off", ariaLabel: this.question.name });
    this.field.oninput = () => (this.isTyping = true);
    this.field.onblur = () => document.hasFocus() && this.commit();
    this.field.addEventListener("keydown", ({ key }) => {
      if (key === "Enter") this.commit();
      if (key !== "Escape") return;
      if (this.refusal) this.refuse(null);
      this.discardTyping();
    });
    return this.field;
  }

  commit() {
    if (!this.isTyping) return;
    const number = readNumber(this.field.value);
    if (!Number.isNaN(number)) return void this.give(number === null ? null : { number });
    const text = this.field.value.trim().replace(/(?<=^.{12}).+/u, "…");
    this.refusal = `“${text}” is not clearly a number.`;
    this.refuse(`${this.refusal} ${NUMBER_RULE}`);
    this.showNumber();
  }

  update(belief, { answer, isPending }) {
    if (this.refusal && answer?.number !== this.answer?.number) this.discardTyping();
    Object.assign(this, { belief, answer });
    const { levels } = this.question;
    const isSet = Object.keys(answer ?? {}).length > 0;
    // Beside an answer stands what the model believed; elsewhere, what it believes by now.
    const shown = isSet ? belief.before : belief.after;
    [...this.buttons].forEach(([level, button], index) => {
      button.ariaPressed = String(Boolean(answer?.levels?.includes(level)));
      button.lastChild.textContent = percent(shown[index]);
      button.title = belief.moved ? `Before your answers: ${percent(belief.before[index])}` : "";
      button.style.setProperty("--chance", `${100 * shown[index]}%`);
    });
    if (this.select) {
      const likeliest = shown.reduce((best, chance, index) => (chance > shown[best] ? index : best), 0);
      this.select.options[0].text = `The model believes ${levels[likeliest]} (${percent(shown[likeliest])})`;
      levels.forEach((level, index) => (this.select.options[index + 1].text = `${level} (${percent(shown[index])})`));
      this.select.selectedIndex = 1 + levels.indexOf(answer?.levels?.[0]);
    }
    if (this.none) this.none.ariaPressed = String(answer?.levels?.length === 0);
    this.unsure.ariaPressed = String(Boolean(answer) && !isSet);
    this.clear.style.visibility = answer ? "" : "hidden";
    this.root.ariaBusy = String(isPending);
    this.root.classList.toggle("answered", Boolean(answer) && !isPending);
    this.root.classList.toggle("moved", belief.moved || belief.unusual);
    this.note.textContent = belief.moved ? "Moved with your answers" : "";
    if (this.field) this.showNumber();
  }

  showNumber() {
    const { before, after, moved, unusual } = this.belief;
    const now = moved ? `${quantity(before[0])} → ${quantity(after[0])}` : quantity(before[0]);
    this.estimate.textContent = `The model estimates ${now}`;
    if (!this.isTyping) this.field.value = this.answer?.number ?? "";
    this.field.ariaInvalid = String(Boolean(this.refusal));
    const usual = this.question.usual.map(quantity).join(" to ");
    const remark = unusual ? `That is far outside what the model has seen (${usual}). Check the units.` : "";
    this.note.textContent = this.refusal ? `Not saved. ${this.refusal}` : remark || (moved ? "Moved with your answers" : "");
  }

  cleared() {
    this.focus();
    this.give(null);
  }

  stops() {
    return [...this.choices.querySelectorAll("button.choice")];
  }

  // A card's choices are one stop for the Tab key, and the arrow keys move among them.
  stopAt(button) {
    for (const other of this.stops()) other.tabIndex = other === button ? 0 : -1;
  }

  move(event) {
    const by = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    const stops = this.stops();
    if (!by || !stops.includes(event.target)) return;
    event.preventDefault();
    const next = stops.at((stops.indexOf(event.target) + by) % stops.length);
    this.stopAt(next);
    next.focus();
  }

  focus() {
    const first = this.field ?? this.select ?? this.stops().find((button) => button.tabIndex === 0);
    first.focus({ preventScroll: true });
    for (const part of [this.root, first]) part.scrollIntoView({ block: "nearest" });
  }
}
