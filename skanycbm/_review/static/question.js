// One question's card. It is built once per case and then patched, so that the focus stays put.

import { breakable, element, percent, quantity, spoken } from "./dom.js";

const MOST_BUTTONS = 16;
const HINTS = { one: "choose one", several: "choose all that apply" };

export class QuestionCard {
  // `answer` takes a function from the stored answer to the new one.
  constructor(question, influence, answer) {
    Object.assign(this, { question, answer, buttons: new Map() });
    this.note = element("span", { className: "note" });
    this.unsure = this.button("Can't tell", () => ({}));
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
      this.note,
    );
    this.stopAt(this.stops()[0]);
  }

  button(text, change) {
    const label = element("span", {}, text);
    return element("button", { className: "choice", onclick: () => this.answer(change) }, label);
  }

  levelButtons() {
    const { kind, levels } = this.question;
    const all = document.createDocumentFragment();
    for (const level of levels) {
      const toggled = (chosen) => levels.filter((other) => chosen.includes(other) !== (other === level));
      const button = this.button(level, (old) => ({ levels: kind === "several" ? toggled(old?.levels ?? []) : [level] }));
      button.append(element("span", { className: "chance" }));
      this.buttons.set(level, button);
      all.append(button);
    }
    if (kind === "several") all.append((this.none = this.button("None of these", () => ({ levels: [] }))));
    return all;
  }

  menu() {
    this.select = element("select", { ariaLabel: this.question.name });
    this.select.append(Object.assign(new Option("", ""), { disabled: true }));
    for (const level of this.question.levels) this.select.append(new Option(level, level));
    this.select.onchange = ({ target: { value } }) => this.answer(() => ({ levels: [value] }));
    return this.select;
  }

  numberField() {
    this.estimate = element("span", { className: "estimate" });
    this.field = element("input", { type: "number", step: "any", placeholder: "Your answer", ariaLabel: this.question.name });
    this.field.onchange = () => {
      const number = this.field.valueAsNumber;
      if (this.field.reportValidity()) this.answer(() => (Number.isNaN(number) ? null : { number }));
    };
    this.field.addEventListener("keydown", ({ key }) => key === "Enter" && this.field.reportValidity());
    return element("span", { className: "number" }, this.estimate, this.field);
  }

  update(belief, answer) {
    const { levels, usual } = this.question;
    const isSet = Object.keys(answer ?? {}).length > 0;
    // Beside an answer stands what the model believed; elsewhere, what it believes by now.
    const shown = isSet ? belief.before : belief.after;
    const worded = (index, word) => {
      const hasMoved = belief.moved && word(belief.before[index]) !== word(shown[index])
        && (word === quantity || Math.abs(belief.before[index] - shown[index]) > 0.01);
      return `${hasMoved ? `${word(belief.before[index])} → ` : ""}${word(shown[index])}`;
    };
    [...this.buttons].forEach(([level, button], index) => {
      button.ariaPressed = String(Boolean(answer?.levels?.includes(level)));
      button.lastChild.textContent = worded(index, percent);
      button.style.setProperty("--chance", `${100 * shown[index]}%`);
    });
    if (this.select) {
      const likeliest = shown.reduce((best, chance, index) => (chance > shown[best] ? index : best), 0);
      this.select.options[0].text = `The model believes ${levels[likeliest]} (${percent(shown[likeliest])})`;
      levels.forEach((level, index) => (this.select.options[index + 1].text = `${level} (${worded(index, percent)})`));
      this.select.value = answer?.levels?.[0] ?? "";
    }
    if (this.field) {
      this.estimate.textContent = `The model estimates ${worded(0, quantity)}`;
      const isTyping = this.field.matches(":focus") && this.stored === answer?.number;
      if (!isTyping) this.field.value = answer?.number ?? "";
      this.stored = answer?.number;
    }
    if (this.none) this.none.ariaPressed = String(answer?.levels?.length === 0);
    this.unsure.ariaPressed = String(Boolean(answer) && !isSet);
    this.clear.hidden = !answer;
    this.root.classList.toggle("answered", Boolean(answer));
    this.root.classList.toggle("moved", belief.moved || belief.unusual);
    this.note.textContent = belief.unusual
      ? `That is far outside what the model has seen (${usual.map(quantity).join(" to ")}). Check the units.`
      : belief.moved ? "Moved with your answers" : "";
  }

  cleared() {
    this.focus();
    this.answer(() => null);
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
    (this.field ?? this.select ?? this.stops().find((button) => button.tabIndex === 0)).focus({ preventScroll: true });
  }
}
