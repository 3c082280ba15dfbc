// The list of cases, with its search, filters and order.

import { byId, caseName, counted, element, optionGroup, percent, quantity } from "./dom.js";
import { get } from "./server.js";

export class CaseList {
  constructor(overview, open, showProgress) {
    Object.assign(this, { overview, open, showProgress, rows: [], current: null, latest: 0 });
    this.fields = byId("filters").elements;
    this.fillChoices();
    byId("filters").onsubmit = (event) => event.preventDefault();
    byId("filters").oninput = (event) => {
      if (event.target.name === "column") this.showValueFields();
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.load(), event.target.name === "search" ? 150 : 0);
    };
    byId("reverse").onclick = () => {
      byId("reverse").ariaPressed = String(byId("reverse").ariaPressed !== "true");
      this.load();
    };
    byId("more").onclick = () => this.load(this.rows.at(-1));
    byId("cases").onkeydown = (event) => {
      const side = { ArrowDown: "nextSibling", ArrowUp: "previousSibling" }[event.key];
      if (!side) return;
      event.preventDefault();
      event.target.closest("li")[side]?.firstChild.focus();
    };
  }

  fillChoices() {
    const { classes, columns, truth } = this.overview;
    const features = (wanted) =>
      columns.flatMap((column, index) => (wanted(column) ? [new Option(column.name, index)] : []));
    this.fields.sort.append(
      new Option("Most doubtful first", "doubt"),
      ...(truth ? [new Option("Furthest from the truth first", "error")] : []),
      new Option("Original order", "row"),
      optionGroup("Highest first: the model's belief in", features((c) => c.belief && c.kind !== "level")),
      optionGroup("Highest first: other information", features((c) => !c.belief)),
    );
    this.fields.column.append(
      new Option("Any features", ""),
      optionGroup("The model's belief in", features((c) => c.belief)),
      optionGroup("Other information", features((c) => !c.belief)),
    );
    const named = (side) => (classes ?? []).map((name, index) => new Option(name, `${side}=${index}`));
    this.fields.class.append(
      new Option("Any prediction", ""),
      optionGroup("The model says", named("predicted")),
      optionGroup("The truth is", truth ? named("truth") : []),
    );
    this.fields.class.hidden = !classes;
    byId("mistakes").hidden = !truth;
    if (!classes) byId("mistakes").lastChild.textContent = "Large errors";
  }

  // Each value of the `level` field is a range of the column's numbers.
  showValueFields() {
    const { level, low, high } = this.fields;
    const column = this.overview.columns[this.fields.column.value];
    const ranges = column?.kind === "level"
      ? column.levels.map((name, code) => [name, `${code},${code}`])
      : [["yes", "0.5,"], ["no", ",0.5"]];
    level.replaceChildren(...ranges.map((range) => new Option(...range)));
    level.hidden = !column || column.kind === "number";
    low.hidden = high.hidden = column?.kind !== "number";
    low.value = high.value = "";
  }

  query() {
    const { search, sort, reviewed, mistakes, column, level } = this.fields;
    const [low, high] = level.hidden ? [this.fields.low.value, this.fields.high.value] : level.value.split(",");
    const isReversed = byId("reverse").ariaPressed === "true";
    return {
      ...Object.fromEntries(new URLSearchParams(this.fields.class.value)),
      search: search.value,
      sort: sort.value,
      ascending: isReversed === (sort.value === "row") ? "no" : "yes",
      reviewed: reviewed.value,
      mistakes: mistakes.checked ? "yes" : "",
      column: column.value,
      low,
      high,
    };
  }

  async load(after) {
    const turn = ++this.latest;
    const found = await get("cases", { ...this.query(), after });
    if (turn !== this.latest) return;
    if (after === undefined) {
      this.rows = [];
      byId("cases").replaceChildren();
      byId("cases").parentNode.scrollTop = 0;
    }
    for (const line of found.cases) {
      this.rows.push(line.row);
      const picture = this.overview.pictures
        && element("img", { loading: "lazy", alt: "", src: `cases/${line.row}/picture?small=yes` });
      const button = element("button", { id: `case-${line.row}`, onclick: () => this.open(line.row) }, picture, element("span"));
      byId("cases").append(element("li", {}, button));
      this.update(line);
    }
    byId("more").hidden = !found.more;
    byId("count").textContent = found.matching ? counted(found.matching, "case") : "No case matches.";
    this.showProgress(found.reviewed);
    this.mark(this.current);
  }

  update(line) {
    byId(`case-${line.row}`)?.lastChild.replaceChildren(
      element("span", { className: "title" },
        element("strong", {}, caseName(line.name)),
        line.mistake && element("span", { className: "tag wrong" }, this.overview.classes ? "mistake" : "large error"),
        line.answers > 0 && element("span", { className: "tag done" }, "reviewed"),
      ),
      element("span", { className: "snippet" }, line.snippet),
      element("span", { className: "says" }, this.says(line.prediction)),
    );
  }

  says({ before, after, outputs }) {
    const { classes } = this.overview;
    if (!classes) return [...new Set([outputs[0].before, outputs[0].after].map(quantity))].join(" → ");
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
    if (place === this.rows.length && !byId("more").hidden) await this.load(this.rows.at(-1));
    if (this.rows[place] === undefined) return;
    byId(`case-${this.rows[place]}`).scrollIntoView({ block: "nearest" });
    await this.open(this.rows[place]);
  }
}
