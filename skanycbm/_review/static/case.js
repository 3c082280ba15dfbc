// One case: what there is to look at, its questions, and saving their answers.

import { byId, caseName, element } from "./dom.js";
import { WhatIf, influence, showPrediction } from "./prediction.js";
import { QuestionCard } from "./question.js";
import { get, post, report } from "./server.js";

export class CaseView {
  constructor(overview, onChange) {
    Object.assign(this, { overview, onChange, whatIf: new WhatIf(overview), waiting: 0 });
    this.questions = new Map(overview.questions.map((question) => [question.name, question]));
    this.queue = Promise.resolve();
    byId("undo").onclick = () => this.undo();
    byId("next-question").onclick = () => this.nextQuestion();
    window.addEventListener("beforeunload", (event) => this.waiting > 0 && event.preventDefault());
  }

  // Requests go one at a time, so that each builds on the answer to the one before.
  inTurn(task) {
    const result = this.queue.then(task);
    this.queue = result.catch(() => {});
    return result;
  }

  open(row) {
    return this.inTurn(async () => {
      const held = (this.held = { state: await get(`cases/${row}`) });
      const { name, beliefs, prediction, next } = held.state;
      byId("name").textContent = caseName(name);
      byId("saved").textContent = "";
      byId("material").replaceChildren(...material(this.overview, held.state));
      this.cards = new Map(beliefs.map(({ question, effect }) => {
        const answer = (change) => this.save(held, "answer", (state) => {
          const entry = entryOf(state, question);
          return { question, seen: entry?.number ?? null, answer: change(entry?.answer) };
        });
        return [question, new QuestionCard(this.questions.get(question), influence(this.overview, prediction, effect), answer)];
      }));
      this.whatIf.reset(held.state);
      this.putFirst(next);
      this.show(held, held.state);
      byId("case").hidden = false;
      for (const pane of document.querySelectorAll(".columns, .subject, .questions, #material")) pane.scrollTop = 0;
    });
  }

  // Another window may have answered in the meantime.
  refresh(held = this.held) {
    return held && this.inTurn(async () => this.show(held, await get(`cases/${held.state.row}`)));
  }

  show(held, state) {
    held.state = state;
    this.onChange(state);
    if (held !== this.held) return;
    showPrediction(this.overview, state);
    for (const belief of state.beliefs) this.cards.get(belief.question).update(belief, entryOf(state, belief.question)?.answer);
    byId("undo").disabled = state.entries.length === 0;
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
    return this.inTurn(() => {
      if (!this.held?.state.next) return;
      this.putFirst(this.held.state.next);
      this.show(this.held, this.held.state);
      byId("first-title").scrollIntoView({ block: "nearest" });
      this.cards.get(this.first).focus();
    });
  }

  undo() {
    return this.held && this.save(this.held, "undo", ({ entries }) => {
      const last = entries.toSorted((first, second) => first.number - second.number).at(-1);
      return last && { question: last.question, seen: last.number };
    });
  }

  // The page shows an answer only once the server has stored it.
  save(held, action, bodyFor) {
    this.waiting++;
    return this.inTurn(async () => {
      const body = bodyFor(held.state);
      try {
        if (!body) return;
        this.show(held, await post(`cases/${held.state.row}/${action}`, body));
        byId("saved").textContent = action === "undo" ? "Undone" : "Saved";
      } catch (error) {
        byId("saved").textContent = "";
        this.show(held, held.state);
        if (error.status === 409) this.refresh(held);
        const retry = () => this.save(this.held.state.row === held.state.row ? this.held : held, action, bodyFor);
        report(`Not saved: “${body.question}” in ${caseName(held.state.name)}. ${error.message}`, error.status !== 422 && retry);
      } finally {
        this.waiting--;
      }
    });
  }
}

const entryOf = (state, name) => state.entries.find(({ question }) => question === name);

function material({ pictures }, { row, name, text, cells }) {
  const parts = [];
  if (pictures) {
    const picture = element("img", { src: `cases/${row}/picture`, alt: `Picture of ${name}` });
    picture.onload = () => picture.classList.toggle("coarse", picture.naturalWidth < 100);
    parts.push(element("a", { href: picture.src, target: "_blank", title: "Open at full size" }, picture));
  }
  if (text !== null) parts.push(element("p", { className: "text", dir: "auto" }, text));
  const lines = cells.map(([column, cell]) => element("tr", {}, element("th", { scope: "row" }, column), element("td", {}, cell)));
  if (lines.length > 0) parts.push(element("table", {}, ...lines));
  return parts.length > 0 ? parts : [element("p", { className: "hint" }, "This case has no picture or text.")];
}
