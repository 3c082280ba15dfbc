// What would have to change, beyond the answers so far, for another prediction.

import { NUMBER_RULE, checkedNumber, once, whenSubmitted } from "./controls.js";
import { byId, element, quantity, spoken, unbroken } from "./dom.js";
import { outputName } from "./prediction.js";
import { entryOf, inWords } from "./saving.js";
import { get } from "./server.js";

export class WhatIf {
  constructor({ classes, outputs }, saver, beforeApplying) {
    Object.assign(this, { classes, saver, beforeApplying, fields: byId("what-if").elements });
    const { class: wanted, output, low, high } = this.fields;
    wanted.append(new Option("For any other prediction", ""));
    classes?.forEach((name, index) => wanted.append(new Option(`For ${name}`, index)));
    for (let index = 0; !classes && index < outputs; index++) output.append(new Option(outputName(index), index));
    wanted.hidden = !classes;
    output.hidden = Boolean(classes) || outputs === 1;
    low.hidden = high.hidden = Boolean(classes);
    byId("what-if").oninput = () => this.forget();
    whenSubmitted(byId("what-if"), () => this.ask());
  }

  reset({ row, truth, mistake }) {
    this.row = row;
    this.fields.class.value = mistake && Number.isInteger(truth) ? truth : "";
    this.forget();
  }

  // Advice holds only for the question and the answers that it was given for.
  update({ entries }) {
    const answers = entries.map(({ number }) => number).join();
    if (answers !== this.answers && byId("changes").querySelector(".advice")) this.forget();
    this.answers = answers;
  }

  forget() {
    this.asking = null;
    byId("changes").replaceChildren();
  }

  say(...parts) {
    byId("changes").replaceChildren(...parts);
    byId("changes").scrollIntoView({ block: "nearest" });
  }

  async ask() {
    const [low, high] = [this.fields.low, this.fields.high].map(checkedNumber);
    if ([low, high].some(Number.isNaN)) return this.say(NUMBER_RULE);
    if (!this.classes && low === null && high === null) return this.say("Say which range the prediction should reach.");
    const { row } = this;
    const asked = { class: this.fields.class.value, output: this.fields.output.value, low, high };
    const asking = (this.asking = {});
    this.say("Looking…");
    await this.saver.queue;
    const { answers } = this;
    const state = this.saver.states.get(row);
    const parts = await get(`cases/${row}/changes`, asked, { isSlow: true })
      .then((reply) => [this.advice(state, asked, reply)], (error) => [error.message]);
    if (asking !== this.asking) return undefined;
    return answers === this.answers ? this.say(...parts) : this.ask();
  }

  advice(state, asked, { found, changes, reached, most }) {
    const goal = this.classes ? `“${this.classes[reached]}”` : quantity(reached);
    const wrap = (...parts) => element("div", { className: "advice" }, ...parts);
    if (!found) {
      const wanted = asked.class === "" ? "there" : `to “${this.classes[asked.class]}”`;
      return wrap(`No change to up to ${most} unanswered features was found that gets ${wanted}.`);
    }
    if (changes.length === 0) return wrap(`Nothing: the prediction is ${goal} already.`);
    const lines = changes.map(({ question, old, new: wanted }) => element("li", {},
      `${spoken(question)}: `,
      element("strong", {}, ...unbroken(inWords(wanted))),
      ...unbroken(inWords(old) === inWords(wanted) ? ", beyond any doubt" : ` instead of ${"number" in old ? quantity(old.number) : inWords(old)}`),
    ));
    const apply = once(() => {
      this.beforeApplying();
      this.forget();
      this.saver.apply(state.row, changes.map(({ question, new: answer }) => ({ question, answer, seen: entryOf(state, question)?.number ?? null })));
    });
    return wrap(
      element("p", {}, `For ${goal}, with your answers kept:`),
      element("ul", {}, ...lines),
      element("p", { className: "apply" },
        element("button", { onclick: apply }, "Apply"),
        element("span", { className: "hint" }, "saves these as your answers. Do so only if they are true."),
      ),
    );
  }
}
