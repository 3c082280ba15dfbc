// One case: what there is to look at, and its questions.

import { answerMenu, once } from "./controls.js";
import { byId, caseName, element, isShown } from "./dom.js";
import { picture, textAndFacts } from "./material.js";
import { influence, showPrediction } from "./prediction.js";
import { QuestionCard } from "./question.js";
import { Saver } from "./saving.js";
import { guardLeaving, report, say, withdraw } from "./server.js";
import { WhatIf } from "./what-if.js";

export class CaseView {
  constructor(overview, onChange) {
    Object.assign(this, { overview, onChange, row: null, opening: null, cards: new Map() });
    this.saver = new Saver((...told) => this.show(...told));
    this.whatIf = new WhatIf(overview, this.saver, () => this.discardTyping());
    guardLeaving(() => this.saver.waiting > 0 || [...this.cards.values()].some((card) => card.isTyping));
    this.questions = new Map(overview.questions.map((question) => [question.name, question]));
    byId("undo").onclick = () => this.reverse("undo");
    byId("redo").onclick = () => this.reverse("redo");
    byId("next-question").onclick = once(() => this.nextQuestion());
    byId("right-class").hidden = !overview.classes;
    this.classMenu = answerMenu("The right class", (place) => {
      this.saver.answer(this.row, overview.rightClass, () => place === "" ? null : { levels: [overview.classes[place]] });
    });
    this.classMenu.append(new Option("Not given", ""));
    overview.classes?.forEach((name, place) => this.classMenu.append(new Option(name, place)));
    byId("right-class").append(this.classMenu);
  }

  // Keys act on a case only while it is in view, and no other is on its way.
  get isReady() {
    return this.row !== null && this.opening === null && isShown("case");
  }

  // Returns whether the case is now shown. Of several calls, only the last shows one.
  async open(row) {
    const opening = (this.opening = { row });
    // Leaving a field saves it, which has to happen under the case that it belongs to.
    if (byId("answering").contains(document.activeElement)) document.activeElement.blur();
    byId("answering").inert = true;
    const failure = await this.saver.load(row).catch((error) => error);
    if (opening !== this.opening) return false;
    this.opening = null;
    byId("answering").inert = false;
    if (failure) {
      report("opening", `The case cannot be opened. ${failure.message}`);
      return false;
    }
    withdraw("opening");
    this.build(row);
    return true;
  }

  build(row) {
    const state = this.saver.states.get((this.row = row));
    byId("name").textContent = caseName(state.name);
    byId("material").replaceChildren(...material(this.overview, state));
    this.cards = new Map(state.beliefs.map(({ question, effect }) => {
      const told = influence(this.overview, state.prediction, effect);
      const answer = (meant, level) => this.saver.answer(row, question, meant, level);
      const refuse = (reason) => this.refuse(row, question, reason);
      return [question, new QuestionCard(this.questions.get(question), told, answer, refuse)];
    }));
    this.whatIf.reset(state);
    this.putFirst(state.next);
    this.show(row, "");
    byId("case").hidden = false;
    for (const pane of document.querySelectorAll(".columns, .subject, .questions, #material")) pane.scrollTop = 0;
  }

  // The card's own note may be out of view. Without a `reason`, the person has taken the text back.
  refuse(row, question, reason) {
    if (reason) report(`${row}:${question}`, `Not saved: ${this.saver.where(row, [question])}. ${reason}`, null, { isUnsaved: true });
    else withdraw(`${row}:${question}`);
    say(reason ? "Not saved" : "", "bad");
  }

  // So that every field shows what is stored.
  discardTyping() {
    for (const card of this.cards.values()) card.discardTyping();
  }

  // Another window may have answered in the meantime.
  async refresh() {
    const { row } = this;
    if (row === null) return;
    await this.saver.load(row).catch(() => {});
    this.show(row);
  }

  show(row, status, tone) {
    const state = this.saver.states.get(row);
    this.onChange(state);
    if (row !== this.row) return;
    if (status !== undefined) say(status, tone);
    showPrediction(this.overview, state);
    for (const belief of state.beliefs) this.cards.get(belief.question).update(belief, this.saver.shown(row, belief.question));
    const label = this.saver.shown(row, this.overview.rightClass).answer?.levels?.[0];
    this.classMenu.selectedIndex = 1 + (this.overview.classes?.indexOf(label) ?? -1);
    this.whatIf.update(state);
    byId("undo").disabled = !state.undo && this.saver.waiting === 0;
    byId("redo").disabled = !state.redo && this.saver.waiting === 0;
    byId("next-question").disabled = state.next === null || state.next === this.first;
    byId("first-title").textContent = state.next === null ? "Every question is answered" : "Most worth asking";
  }

  putFirst(name) {
    this.first = name;
    const others = [...this.cards].filter(([other]) => other !== name).map(([, card]) => card.root);
    byId("first").replaceChildren(...(name === null ? [] : [this.cards.get(name).root]));
    byId("others").replaceChildren(...others);
    byId("others-title").hidden = others.length === 0;
  }

  nextQuestion() {
    const { row } = this;
    return this.isReady && this.saver.inTurn(() => {
      const { next } = this.saver.states.get(row);
      if (!this.isReady || row !== this.row || next === null) return;
      this.putFirst(next);
      this.show(row);
      this.cards.get(next).focus();
    });
  }

  reverse(action) {
    const { row } = this;
    if (!this.isReady || byId(action).disabled) return;
    this.discardTyping();
    this.saver.reverse(row, action, ([{ question }]) => {
      if (row === this.row) (this.cards.get(question)?.root ?? byId("right-class")).scrollIntoView({ block: "nearest" });
    });
  }
}

function material({ pictures }, state) {
  const parts = textAndFacts(state);
  if (pictures) {
    const shown = picture(state, false);
    const link = element("a", { href: shown.src, target: "_blank", title: "Open at full size" }, shown);
    shown.onerror = () => link.replaceWith(shown);
    parts.unshift(link);
  }
  return parts.length > 0 ? parts : [element("p", { className: "hint" }, "This case has no picture or text.")];
}
