// Sending what the expert meant to the server, one request at a time.

import { caseName, spoken } from "./dom.js";
import { get, hasUnsaved, notDone, post, report, withdraw } from "./server.js";

export const entryOf = (state, name) => state.entries.find(({ question }) => question === name);

const isSame = (first, second) => JSON.stringify(first ?? null) === JSON.stringify(second ?? null);

export function inWords(answer) {
  if (!answer) return "unanswered";
  if (answer.levels) return answer.levels.join(", ") || "none of these";
  return String(answer.number ?? "can't tell");
}

export class Saver {
  // `show` gets a row whenever its state or its intentions change, and what to say of the saving.
  constructor(show) {
    Object.assign(this, { show, queue: Promise.resolve(), waiting: 0, nFailures: 0 });
    this.states = new Map();
    this.intentions = new Set();
  }

  // Each request builds on the reply to the one before.
  inTurn(task) {
    const result = this.queue.then(task);
    this.queue = result.catch(() => {});
    return result;
  }

  load(row) {
    return this.inTurn(async () => void (await this.fetch(row)));
  }

  async fetch(row) {
    this.states.set(row, await get(`cases/${row}`));
    return this.states.get(row);
  }

  // The answer that the page shows: the latest that was meant, whether or not it is stored yet.
  shown(row, question) {
    const pending = [...this.intentions].filter((other) => other.row === row && other.question === question);
    const stored = entryOf(this.states.get(row), question)?.answer ?? null;
    return { answer: pending.reduce((answer, { meant }) => meant(answer), stored), isPending: pending.length > 0 };
  }

  where(row, questions) {
    return `${questions.map((question) => `“${spoken(question)}”`).join(", ")} in ${caseName(this.states.get(row).name)}`;
  }

  // `meant` turns the stored answer into the new one, so that a tick on one `level` keeps all others.
  answer(row, question, meant, level = "") {
    const intention = { row, question, meant };
    const subject = `${row}:${question}${level && `:${level}`}`;
    this.intentions.add(intention);
    return this.change(row, async () => {
      withdraw(subject);
      const last = entryOf(this.states.get(row), question);
      const change = { question, answer: meant(last?.answer ?? null), seen: last?.number ?? null };
      const retry = (status) => status !== 422 && (() => this.answer(row, question, meant, level));
      const failure = await this.send(row, "answer", change, [change], { subject, retry });
      this.intentions.delete(intention);
      return failure ?? ["Saved"];
    });
  }

  // Several answers as one step, which fails if any of their questions was answered since `seen`.
  apply(row, changes) {
    return this.change(row, async () => {
      for (const { question } of changes) withdraw(`${row}:${question}`);
      const retry = (status) => ![409, 422].includes(status) && (() => this.apply(row, changes));
      return (await this.send(row, "apply", { changes }, changes, { retry })) ?? ["Saved"];
    });
  }

  // Each click reverses the step that is next when its turn comes, unless one before it has failed.
  reverse(row, action, showStep) {
    const { nFailures } = this;
    return this.change(row, async () => {
      if (nFailures !== this.nFailures) return ["Not saved", "bad"];
      const next = this.states.get(row)[action];
      if (!next) return [`Nothing more to ${action}`, "waiting"];
      showStep(next.step);
      return this.reverseStep(row, next, `${action}ne`);
    });
  }

  // The step is named, so that a repeat or a late request cannot reverse another.
  async reverseStep(row, { number, step }, done) {
    for (const { question } of step) withdraw(`${row}:${question}`);
    const expected = step.map(({ question, before }) => ({ question, answer: before }));
    const retry = (status) => status !== 409 && (() => this.change(row, () => this.reverseStep(row, { number, step }, done)));
    const failure = await this.send(row, "undo", { entry: number }, expected, { done, retry });
    if (failure) return failure;
    const [{ question, answer, before }] = step;
    const told = step.length > 1 ? `${step.length} changes` : `“${spoken(question)}” was ${inWords(answer)}, and is ${inWords(before)} again`;
    return [`${done === "undone" ? "Undone" : "Redone"}: ${told}`];
  }

  // `expected` has the answers that stand once the request has arrived. A failure is reported, with any
  // action that `retry` gives for its status, and what to say of it is returned.
  async send(row, address, body, expected, { subject = `${row} step`, done = "saved", retry }) {
    withdraw(`${row} step`);
    const hasArrived = (state) => expected.every(({ question, answer }) => isSame(entryOf(state, question)?.answer, answer)) && state;
    try {
      this.states.set(row, await post(`cases/${row}/${address}`, body, () => this.fetch(row).then(hasArrived)));
      return null;
    } catch (error) {
      if (error.status === 409) await this.fetch(row).catch(() => {});
      this.nFailures++;
      const where = this.where(row, expected.map(({ question }) => question));
      report(subject, `${notDone(done, error)}: ${where}. ${error.message}`, retry(error.status), { isUnsaved: true });
      return [notDone(done, error), "bad"];
    }
  }

  // `task` returns what to say, and in which tone.
  change(row, task) {
    this.waiting++;
    this.show(row, "Saving…", "waiting");
    return this.inTurn(async () => {
      const [outcome, tone] = await task().finally(() => this.waiting--);
      if (this.waiting > 0) this.show(row, "Saving…", "waiting");
      else if (!tone && hasUnsaved()) this.show(row, `${outcome}, but another answer is not saved`, "bad");
      else this.show(row, outcome, tone);
    });
  }
}
