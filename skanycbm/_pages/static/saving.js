// Sending what the expert meant to the server, one request at a time.

import { caseName, spoken } from "./dom.js";
import { get, post, report, withdraw } from "./server.js";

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
    Object.assign(this, { show, queue: Promise.resolve(), waiting: 0 });
    this.states = new Map();
    // By row and question: answers on their way, and those that failed but may have arrived.
    this.intended = new Map();
    this.doubtful = new Map();
    window.addEventListener("beforeunload", (event) => this.waiting > 0 && event.preventDefault());
  }

  // Each request builds on the reply to the one before.
  inTurn(task) {
    const result = this.queue.then(task);
    this.queue = result.catch(() => {});
    return result;
  }

  load(row) {
    return this.inTurn(async () => void this.states.set(row, await get(`cases/${row}`)));
  }

  // The answer that the page shows: the latest that was meant, whether or not it is stored yet.
  shown(row, question) {
    const intention = this.intended.get(`${row}:${question}`);
    const answer = intention ? intention.answer : entryOf(this.states.get(row), question)?.answer;
    return { answer: answer ?? null, isPending: Boolean(intention) };
  }

  answer(row, question, answer) {
    const subject = `${row}:${question}`;
    const intention = { answer };
    withdraw(subject);
    withdraw(`${row} undo`);
    this.intended.set(subject, intention);
    return this.change(row, async () => {
      if (this.intended.get(subject) !== intention) return "";
      try {
        await this.send(row, question, answer);
        return "Saved";
      } catch (error) {
        if (this.intended.get(subject) !== intention) return "";
        const where = `“${spoken(question)}” in ${caseName(this.states.get(row).name)}`;
        const retry = error.status === 422 ? null : () => this.answer(row, question, answer);
        report(subject, `Not saved: ${where}. ${error.message}`, retry);
        return "Not saved";
      } finally {
        if (this.intended.get(subject) === intention) this.intended.delete(subject);
      }
    });
  }

  async send(row, question, answer) {
    const subject = `${row}:${question}`;
    const doubtful = this.doubtful.get(subject) ?? [];
    const seen = entryOf(this.states.get(row), question)?.number ?? null;
    try {
      this.states.set(row, await post(`cases/${row}/answer`, { question, answer, seen }));
      this.doubtful.delete(subject);
    } catch (error) {
      if (!error.status) this.doubtful.set(subject, [...doubtful, answer]);
      if (error.status !== 409) throw error;
      this.states.set(row, await get(`cases/${row}`));
      // If what is stored is an answer of ours whose reply was lost, no other window was at work.
      const stored = entryOf(this.states.get(row), question)?.answer;
      if (!doubtful.some((own) => isSame(own, stored))) throw error;
      this.doubtful.delete(subject);
      await this.send(row, question, answer);
    }
  }

  // The entry is named now, so that a repeat or a late request cannot reverse another.
  reverse(row, entry, verb) {
    withdraw(`${row}:${entry.question}`);
    return this.change(row, async () => {
      try {
        this.states.set(row, await post(`cases/${row}/undo`, { entry: entry.number }));
        withdraw(`${row} undo`);
        return `${verb}: “${spoken(entry.question)}” was ${inWords(entry.answer)}, and is ${inWords(entry.before)} again`;
      } catch (error) {
        if (error.status === 409) this.states.set(row, await get(`cases/${row}`).catch(() => this.states.get(row)));
        const where = `“${spoken(entry.question)}” in ${caseName(this.states.get(row).name)}`;
        const retry = error.status === 409 ? null : () => this.reverse(row, entry, verb);
        report(`${row} undo`, `Not ${verb.toLowerCase()}: ${where}. ${error.message}`, retry);
        return "Not saved";
      }
    });
  }

  change(row, task) {
    this.waiting++;
    this.show(row, "Saving…");
    return this.inTurn(async () => {
      const outcome = await task().finally(() => this.waiting--);
      this.show(row, this.waiting > 0 ? "Saving…" : outcome);
    });
  }
}
