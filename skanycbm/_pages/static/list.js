// The list of cases.

import { NUMBER_RULE } from "./controls.js";
import { byId, caseName, counted, element, isShown, memorise, percent, recall } from "./dom.js";
import { picture } from "./material.js";
import { inBrief } from "./prediction.js";
import { get, report, withdraw } from "./server.js";

export class CaseList {
  constructor(overview, open, showProgress) {
    Object.assign(this, { overview, open, showProgress, rows: [], current: null, asked: null });
    this.pane = byId("cases").parentElement;
    this.pane.onscroll = () => this.notePlace();
    byId("more").onclick = () => this.extend();
    byId("cases").onkeydown = (event) => {
      const side = { ArrowDown: "nextSibling", ArrowUp: "previousSibling" }[event.key];
      if (!side) return;
      event.preventDefault();
      event.target.closest("li")[side]?.firstChild.focus();
    };
  }

  // The old list goes at once, so that it never stands under the new filters.
  async load(query, pause = 0) {
    const asked = (this.asked = { query });
    this.rows = [];
    byId("cases").replaceChildren();
    byId("more").hidden = true;
    byId("count").textContent = query ? "Looking…" : NUMBER_RULE;
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (query && asked === this.asked) await this.extend();
  }

  // How much of this list is loaded, and how far it is scrolled.
  notePlace() {
    if (this.asked?.isRestoring || this.rows.length === 0) return;
    const top = isShown("cases") ? this.pane.scrollTop : recall(this.asked.query)?.top;
    memorise({ length: this.rows.length, top }, this.asked.query);
  }

  // As it was when it was last shown, before Back or a reload.
  async restore(query) {
    const { length = 0, top = 0 } = recall(query) ?? {};
    const isLoaded = JSON.stringify(query) === JSON.stringify(this.asked?.query);
    const loading = isLoaded || this.load(query);
    const asked = Object.assign(this.asked, { isRestoring: true });
    await loading;
    while (asked === this.asked && this.rows.length < length && !byId("more").hidden) {
      const before = this.rows.length;
      await this.extend();
      if (this.rows.length === before) break;
    }
    if (asked === this.asked) this.pane.scrollTop = top;
    asked.isRestoring = false;
  }

  reveal() {
    byId(`case-${this.current}`)?.scrollIntoView({ block: "nearest" });
  }

  // The next cases of the list that is shown. A second call meanwhile waits for the same ones.
  extend() {
    const { asked } = this;
    asked.coming ??= get("cases", { ...asked.query, after: this.rows.at(-1) }).then(
      (reply) => asked === this.asked && this.append(reply),
      (error) => {
        if (asked !== this.asked) return;
        if (this.rows.length === 0) byId("count").textContent = "The list is not loaded.";
        report("list", `The list cannot be loaded. ${error.message}`, () => this.extend());
      },
    ).finally(() => (asked.coming = null));
    return asked.coming;
  }

  append(reply) {
    withdraw("list");
    for (const line of reply.cases) {
      this.rows.push(line.row);
      const thumbnail = this.overview.pictures && picture(line, true, { loading: "lazy", alt: "" });
      const button = element("button", { id: `case-${line.row}`, onclick: () => this.open(line.row) }, thumbnail, element("span"));
      byId("cases").append(element("li", {}, button));
      this.update(line);
    }
    byId("more").hidden = !reply.more;
    byId("count").textContent = reply.matching ? counted(reply.matching, "case") : "No case matches.";
    this.showProgress(reply.reviewed);
    this.mark(this.current);
    this.notePlace();
  }

  update(line) {
    byId(`case-${line.row}`)?.lastChild.replaceChildren(
      element("span", { className: "title" },
        element("strong", {}, caseName(line.name)),
        line.mistake && element("span", { className: "tag wrong" }, this.overview.classes ? "mistake" : "large error"),
        line.answered && element("span", { className: "tag done" }, "reviewed"),
      ),
      element("span", { className: "snippet" }, line.snippet),
      element("span", { className: "says" }, this.says(line.prediction)),
    );
  }

  says({ before, after, outputs }) {
    const { classes } = this.overview;
    if (!classes) return [...new Set(["before", "after"].map((key) => inBrief(outputs, key)))].join(" → ");
    const chance = percent(outputs.find(({ output }) => output === after).after);
    return `${before === after ? "" : `${classes[before]} → `}${classes[after]} (${chance})`;
  }

  // Only one case is a stop for the Tab key; the arrow keys reach the others.
  mark(row) {
    this.current = row;
    const stop = this.rows.includes(row) ? row : this.rows[0];
    for (const other of this.rows) {
      Object.assign(byId(`case-${other}`), { ariaCurrent: String(other === row), tabIndex: other === stop ? 0 : -1 });
    }
  }

  async step(by) {
    const place = this.rows.indexOf(this.current) + by;
    if (place === this.rows.length && !byId("more").hidden) await this.extend();
    if (this.rows[place] === undefined) return;
    byId(`case-${this.rows[place]}`).scrollIntoView({ block: "nearest" });
    await this.open(this.rows[place]);
  }
}
