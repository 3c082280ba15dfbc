// Starting the teaching page: the list of concepts, and the changes that go to the server.

import { listenForKeys, once } from "./controls.js";
import { byId, counted, element, showMain, spoken } from "./dom.js";
import { Screen } from "./screen.js";
import { get, offerDownload, post, report, withdraw } from "./server.js";
import { showStanding } from "./standing.js";

const TAGS = { confirmed: "done", "not confirmed": "wrong" };
const finder = byId("filters").elements.name;

class Teacher {
  constructor({ concepts, pictures }) {
    Object.assign(this, { concepts, pictures, lesson: null, screen: null, busy: null });
  }

  get isReady() {
    return this.lesson !== null && !this.busy && byId("case").offsetParent !== null;
  }

  showList() {
    const wanted = finder.value.trim().toLowerCase();
    const shown = this.concepts.filter(({ name }) => spoken(name).toLowerCase().includes(wanted));
    byId("cases").replaceChildren(...shown.map(({ name, answers, verdict }) => element("li", {},
      element("button", { ariaCurrent: String(name === this.lesson?.name), onclick: () => this.open(name) }, element("span", {},
        element("span", { className: "title" },
          element("strong", { title: name }, spoken(name)),
          verdict in TAGS && element("span", { className: `tag ${TAGS[verdict]}` }, verdict),
        ),
        answers > 0 && element("span", { className: "snippet" }, counted(answers, "answer")),
      )),
    )));
    byId("add").disabled = wanted === "";
    byId("count").textContent = shown.length ? counted(shown.length, "concept") : "Type a concept, and press Add.";
  }

  show(lesson, oldName = lesson.name) {
    const place = this.concepts.findIndex(({ name }) => name === oldName || name === lesson.name);
    this.concepts[place < 0 ? this.concepts.length : place] = this.lesson = lesson;
    this.screen = new Screen(lesson, this.pictures, () => this.changed());
    history.replaceState(null, "", `#${encodeURIComponent(lesson.name)}`);
    byId("name").textContent = spoken(lesson.name);
    byId("question").textContent = lesson.cases.length ? `Tick every case that shows “${spoken(lesson.name)}”` : "Every case is answered.";
    showStanding(lesson, this.pictures);
    this.showList();
    byId("case").hidden = false;
    byId("answering").scrollTop = 0;
  }

  // A submission that failed is out of date once a tick changes.
  changed() {
    withdraw("change");
    this.showButtons();
  }

  showButtons() {
    const { screen, lesson, busy } = this;
    byId("answering").inert = Boolean(busy);
    if (!lesson) return;
    const unsure = screen.count(null) ? `, ${screen.count(null)} can't tell` : "";
    byId("submit").textContent = `Submit: ${screen.count(1)} yes, ${screen.count(0)} no${unsure}`;
    byId("submit").disabled = Boolean(busy) || lesson.cases.length === 0;
    byId("withdraw").disabled = Boolean(busy) || lesson.screens.length === 0;
    byId("rename").disabled = Boolean(busy);
  }

  say(status) {
    byId("saved").textContent = byId("saved").dataset.status = status;
  }

  // One request at a time. `task` shows its result, and returns what to say of it.
  async run(during, failure, task) {
    while (this.busy) await this.busy;
    withdraw("change");
    this.say(during);
    this.busy = task().then((outcome) => this.say(outcome), async (error) => {
      this.say(during === "Saving…" ? "Not saved" : "");
      const canRetry = ![409, 422].includes(error.status);
      report("change", `${failure} ${error.message}`, canRetry && (() => this.run(during, failure, task)));
      if (error.status === 409) await this.catchUp().catch(() => {});
    }).finally(() => {
      this.busy = null;
      this.showButtons();
    });
    this.showButtons();
    await this.busy;
  }

  // With what another window has done.
  async catchUp() {
    this.concepts = (await get("overview")).concepts;
    this.showList();
    this.show(await get("lesson", { name: this.lesson.name }));
  }

  open(name, isAsked = true) {
    return this.run("", `“${spoken(name)}” cannot be opened.`, async () => {
      this.show(await get("lesson", { name }));
      showMain(isAsked);
      return "";
    });
  }

  add() {
    const name = finder.value;
    return name.trim() && this.run("Saving…", "The concept was not added.", async () => {
      const lesson = await post("add", { name });
      finder.value = "";
      finder.blur();
      this.show(lesson);
      showMain(true);
      return "";
    });
  }

  // An untouched screen is asked about, since a second click or key would otherwise submit it.
  submit(isConfirmed = false) {
    const { screen, lesson } = this;
    if (!this.isReady || screen.rows.length === 0) return;
    if (screen.count(0) === screen.rows.length && !isConfirmed) {
      byId("none").returnValue = "";
      return void byId("none").showModal();
    }
    const body = { name: lesson.name, rows: screen.rows, answers: [...screen.answers] };
    this.run("Saving…", "The screen was not saved; your ticks are still here.", async () => {
      this.show(await post("submit", body));
      screen.forget();
      return `Screen ${this.lesson.screens.length} is saved`;
    });
  }

  withdraw() {
    const { name, screens } = this.lesson;
    if (!this.isReady || screens.length === 0) return;
    this.run("Saving…", "The screen was not taken back.", async () => {
      this.show(await post("withdraw", { name, screen: screens.at(-1).entry }));
      return `Screen ${screens.length} is taken back. Change it, and submit it again`;
    });
  }

  askForName() {
    const { to, keep } = byId("rename-form").elements;
    Object.assign(to, { value: this.lesson.name });
    keep.checked = false;
    byId("keep").hidden = this.lesson.screens.length === 0;
    byId("keep").lastChild.textContent = `It means the same, so keep my ${counted(this.lesson.answers, "answer")}. Otherwise they stay with the old name.`;
    byId("rename-note").textContent = "";
    byId("renaming").showModal();
    to.select();
  }

  rename() {
    const { to, keep } = byId("rename-form").elements;
    const body = { name: this.lesson.name, to: to.value, keep: keep.checked };
    return this.busy || this.run("Saving…", "The concept was not renamed.", async () => {
      try {
        this.show(await post("rename", body), body.name);
      } catch (error) {
        byId("rename-note").textContent = error.message;
        if (error.status === 422) return "Not saved";
        byId("renaming").close();
        throw error;
      }
      byId("renaming").close();
      return "Renamed";
    });
  }
}

function whenSubmitted(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

async function start() {
  const teacher = new Teacher(await get("overview"));
  const onScreen = (action) => () => teacher.isReady && action(teacher.screen);
  const onCase = (action) => onScreen((screen) => screen.focused !== null && action(screen, screen.focused));
  finder.oninput = () => teacher.showList();
  whenSubmitted(byId("filters"), () => teacher.add());
  whenSubmitted(byId("rename-form"), () => teacher.rename());
  byId("cancel-rename").onclick = () => byId("renaming").close();
  byId("rename").onclick = () => teacher.askForName();
  byId("submit").onclick = once(() => teacher.submit());
  byId("none").onclose = () => byId("none").returnValue === "none" && teacher.submit(true);
  byId("withdraw").onclick = once(() => teacher.withdraw());
  byId("back").onclick = () => showMain(false);
  for (const table of ["answers", "concepts"]) offerDownload(byId(`download-${table}`), `${table}.csv`, () => teacher.busy);
  window.addEventListener("beforeunload", (event) => byId("saved").textContent === "Saving…" && event.preventDefault());
  const moves = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  listenForKeys(new Map([
    ...Object.entries(moves).map(([key, step]) => [key, onScreen((screen) => screen.move(...step))]),
    ["c", onCase((screen, place) => screen.toggle(place, null))],
    ["e", onCase((screen, place) => screen.enlarge(place))],
    ["s", () => teacher.submit()],
    ["?", () => byId("help").showModal()],
    ["/", () => {
      showMain(false);
      finder.focus();
    }],
  ]), Object.keys(moves));

  teacher.showList();
  byId("workspace").hidden = false;
  const asked = teacher.concepts.find(({ name }) => `#${encodeURIComponent(name)}` === location.hash);
  const first = asked ?? teacher.concepts[0];
  if (first) await teacher.open(first.name, Boolean(asked));
  else finder.focus();
}

byId("show-help").onclick = () => byId("help").showModal();
start()
  .catch((error) => report("start", `The concepts cannot be shown. ${error.message}`, () => location.reload()))
  .finally(() => (byId("starting").hidden = true));
