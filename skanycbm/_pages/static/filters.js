// The list's search, filters and order: their fields, their query, and their place in the address.

import { checkedNumber } from "./controls.js";
import { byId, optionGroup } from "./dom.js";

const ORDERS = {
  doubt: ["Most doubtful first", "Least doubtful first"],
  error: ["Furthest from the truth first", "Nearest to the truth first"],
  row: ["Original order", "Original order, backwards"],
};
// `column` comes before the fields that depend on it.
const FIELDS = ["search", "sort", "reviewed", "class", "column", "level", "low", "high"];

export class Filters {
  constructor(overview, onChange) {
    Object.assign(this, { overview, fields: byId("filters").elements });
    this.fillChoices();
    byId("filters").onsubmit = (event) => event.preventDefault();
    byId("filters").oninput = ({ target }) => {
      if (target.name === "column") this.showValueFields();
      onChange(target.matches("input:not([type=checkbox])"));
    };
    byId("reverse").onclick = () => {
      this.setReversed(!this.isReversed);
      onChange(false);
    };
  }

  // A closed menu shows only its option, so each says all that it means.
  fillChoices() {
    const { classes, columns, truth } = this.overview;
    const features = (wanted, say = (name) => name) =>
      columns.flatMap((column, index) => (wanted(column) ? [new Option(say(column.name), index)] : []));
    this.fields.sort.append(
      ...Object.keys(ORDERS).filter((order) => truth || order !== "error").map((order) => new Option("", order)),
      optionGroup("By the model's belief", features((c) => c.belief && c.kind !== "level")),
      optionGroup("By other information", features((c) => !c.belief)),
    );
    this.fields.column.append(
      new Option("Any features", ""),
      optionGroup("The model's belief", features((c) => c.belief, (name) => `Belief in ${name}`)),
      optionGroup("Other information", features((c) => !c.belief)),
    );
    const named = (side, say) => (classes ?? []).map((name, index) => new Option(`${say} ${name}`, `${side}=${index}`));
    this.fields.class.append(
      new Option("Any prediction", ""),
      optionGroup("By prediction", named("predicted", "The model says")),
      optionGroup("By the truth", truth ? named("truth", "The truth is") : []),
    );
    this.fields.class.hidden = !classes;
    byId("mistakes").hidden = !truth;
    if (!classes) byId("mistakes").lastChild.textContent = "Large errors";
  }

  setReversed(isReversed) {
    this.isReversed = isReversed;
    byId("reverse").ariaPressed = String(isReversed);
    for (const option of this.fields.sort.options) {
      const name = this.overview.columns[option.value]?.name;
      option.text = (ORDERS[option.value] ?? [`Highest first: ${name}`, `Lowest first: ${name}`])[Number(isReversed)];
    }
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

  // Null while a bound is no number.
  query() {
    const { search, sort, reviewed, mistakes, column, level } = this.fields;
    const bounds = [this.fields.low, this.fields.high].map(checkedNumber);
    const [low, high] = level.hidden ? bounds : level.value.split(",");
    return bounds.some(Number.isNaN) ? null : {
      ...Object.fromEntries(new URLSearchParams(this.fields.class.value)),
      search: search.value,
      sort: sort.value,
      ascending: this.isReversed === (sort.value === "row") ? "no" : "yes",
      reviewed: reviewed.value,
      mistakes: mistakes.checked ? "yes" : "",
      column: column.value,
      low,
      high,
    };
  }

  toAddress() {
    const pairs = FIELDS.map((name) => this.fields[name]).filter((field) => !field.hidden && field.value && field.value !== field.options?.[0].value);
    const kept = new URLSearchParams(pairs.map((field) => [field.name, field.value]));
    if (this.fields.mistakes.checked) kept.set("mistakes", "yes");
    if (this.isReversed) kept.set("reversed", "yes");
    return kept.toString();
  }

  fromAddress() {
    const kept = new URLSearchParams(location.search);
    for (const name of FIELDS) {
      const field = this.fields[name];
      field.value = kept.get(name) ?? "";
      if (field.selectedIndex === -1) field.selectedIndex = 0;
      if (name === "column") this.showValueFields();
    }
    this.fields.mistakes.checked = kept.has("mistakes");
    this.setReversed(kept.has("reversed"));
  }
}
