// Starting the teaching page: the list of concepts, and the changes that go to the server.

import { listenForKeys, once, whenSubmitted } from "./controls.js";
import { byId, counted, element, isShown, showMain, spoken } from "./dom.js";
import { Screen, UNSEEN } from "./screen.js";
import { get, guardLeaving, notDone, offerDownload, post, report, say, startPage, withdraw } from "./server.js";
import { showStanding } from "./standing.js";

const TAGS = { confirmed: "done", "not confirmed": "wrong" };
const finder = byId("filters").elements.name;

// "Mood: happy" finds "mood::happy".
const plain = (name) => name.toLowerCase().replace(/\s*:+\s*/g, ":").trim();

class Teacher {
  constructor({ concepts, pictures }) {
    Object.assign(this, { concepts, pictures, lesson: null, screen: null, busy: null, isSaving: false });
  }

  get isReady() {
    return this.lesson !== null && !this.busy && isShown("case");
  }

  get matches() {
    const wanted = plain(finder.value);
    return this.concepts.filter(({ name }) => plain(name).includes(wanted));
  }

  has(name) {
    return this.concepts.some((listed) => listed.name === name);
  }

  showList() {
    const { matches } = this;
    const focused = byId("cases").contains(document.activeElement) && document.activeElement.value;
    const buttons = matches.map(({ name, answers, verdict }) =>
      element("button", { value: name, ariaCurrent: String(name === this.lesson?.name), onclick: () => this.open(name) }, element("span", {},
        element("span", { className: "title" },
          element("strong", {}, spoken(name)),
          verdict in TAGS && element("span", { className: `tag ${TAGS[verdict]}` }, verdict),
        ),
        answers > 0 && element("span", { className: "snippet" }, counted(answers, "answer")),
      )));
    byId("cases").replaceChildren(...buttons.map((button) => element("li", {}, button)));
    buttons.find(({ value }) => value === focused)?.focus({ preventScroll: true });
    byId("add").disabled = finder.value.trim() === "";
    byId("count").textContent = matches.length ? counted(matches.length, "concept") : "Type a concept, and press Add.";
  }

  // Returns the open concept's button.
  revealInList() {
    const button = byId("cases").querySelector('[aria-current="true"]');
    button?.scrollIntoView({ block: "nearest" });
    return button;
  }

  show(lesson) {
    const place = this.concepts.findIndex(({ name }) => name === lesson.name);
    this.concepts[place < 0 ? this.concepts.length : place] = this.lesson = lesson;
    this.screen?.close();
    this.screen = new Screen(lesson, this.pictures, (isTick) => this.changed(isTick));
    history.replaceState(null, "", `#${encodeURIComponent(lesson.name)}`);
    byId("name").textContent = spoken(lesson.name);
    byId("question").textContent = lesson.cases.length ? `Tick every case that shows “${spoken(lesson.name)}”` : "Every case is answered.";
    showStanding(lesson, this.pictures);
    this.showList();
    this.revealInList();
    byId("case").hidden = false;
    byId("answering").scrollTop = 0;
  }

  // A submission that failed is out of date once a tick changes.
  changed(isTick) {
    if (isTick) withdraw("change");
    this.showButtons();
  }

  showButtons() {
    const { screen, lesson, busy } = this;
    byId("answering").inert = Boolean(busy);
    if (!lesson) return;
    const unsure = screen.count(null) ? `, ${screen.count(null)} can't tell` : "";
    const nUnseen = screen.count(UNSEEN);
    byId("submit").textContent = nUnseen ? `Show ${counted(nUnseen, "more case")}` : `Submit: ${screen.count(1)} yes, ${screen.count(0)} no${unsure}`;
    byId("submit").classList.toggle("primary", nUnseen === 0);
    byId("submit").disabled = Boolean(busy) || lesson.cases.length === 0;
    byId("withdraw").disabled = Boolean(busy) || lesson.screens.length === 0;
    byId("rename").disabled = Boolean(busy);
    byId("remove").disabled = Boolean(busy) || lesson.screens.length > 0;
    byId("remove").title = lesson.screens.length ? "It has answers. Take its screens back first." : "";
  }

  // One request at a time. `task` shows its result, and returns what to say of it.
  async run(done, subject, task) {
    while (this.busy) await this.busy;
    const focused = document.activeElement;
    withdraw("change");
    this.isSaving = done !== "opened";
    say(this.isSaving ? "Saving…" : "", "waiting");
    this.busy = task().then(say, (error) => this.fail(done, subject, task, error)).finally(() => {
      Object.assign(this, { busy: null, isSaving: false });
      this.showButtons();
      // Whatever had the keyboard's focus loses it by being disabled, replaced or hidden.
      if (document.activeElement === document.body) focused.focus({ preventScroll: true });
      if (document.activeElement === document.body || document.activeElement.offsetParent === null) byId("case").focus();
    });
    this.showButtons();
    await this.busy;
  }

  async fail(done, subject, task, error) {
    const { screen } = this;
    if (error.status === 409) await this.catchUp().catch(() => {});
    const isKept = String(screen?.draft) === String(this.screen?.draft);
    if (!isKept) screen.forget();
    const ticks = done === "saved" && (isKept ? "Your ticks are still here." : "This is the screen that comes now.");
    const retry = ![409, 422].includes(error.status) && (() => this.run(done, subject, task));
    say(this.isSaving ? notDone(done, error) : "", "bad");
    const message = `${notDone(done, error)}: ${subject}. ${error.message} ${ticks || ""}`;
    report("change", message, retry, { isUnsaved: this.isSaving && Boolean(retry) });
  }

  async loadList() {
    this.concepts = (await get("overview")).concepts;
    this.showList();
  }

  // With what another window has done. A concept that it has renamed stays, and keeps its ticks.
  async catchUp() {
    await this.loadList();
    this.show(await get("lesson", { name: this.lesson.name }));
  }

  // `hasArrived` tells from the lesson of `name` whether a change without a reply was made.
  change(address, body, name, hasArrived) {
    return post(address, body, () => get("lesson", { name }).then(
      (lesson) => hasArrived(lesson) && lesson,
      (error) => (error.status ? false : Promise.reject(error)),
    ));
  }

  open(name, isAsked = true) {
    return this.run("opened", `“${spoken(name)}”`, async () => {
      this.show(await get("lesson", { name }));
      showMain(isAsked);
      return "";
    });
  }

  // Enter adds a concept only if none matches.
  find() {
    const { matches } = this;
    const best = matches.find(({ name }) => plain(name) === plain(finder.value)) ?? matches[0];
    if (!best || finder.value.trim() === "") return this.add();
    finder.blur();
    return this.open(best.name).then(() => byId("case").focus());
  }

  add() {
    const name = finder.value.trim();
    return name && this.run("added", `“${name}”`, async () => {
      const lesson = await this.change("add", { name }, name, () => true);
      const isNew = !this.has(lesson.name);
      finder.value = "";
      this.show(lesson);
      showMain(true);
      byId("case").focus();
      return isNew ? "Added" : "This concept was there already";
    });
  }

  remove() {
    const { name } = this.lesson;
    const isGone = (overview) => !overview.concepts.some((listed) => listed.name === name) && overview;
    return this.isReady && this.run("removed", `“${spoken(name)}”`, async () => {
      const place = this.concepts.findIndex((listed) => listed.name === name);
      this.concepts = (await post("remove", { name }, () => get("overview").then(isGone))).concepts;
      const next = this.concepts[place] ?? this.concepts.at(-1);
      const lesson = next && await get("lesson", { name: next.name }).catch(() => null);
      if (lesson) this.show(lesson);
      else this.showNone();
      return `“${spoken(name)}” is removed. Add it to bring it back`;
    });
  }

  showNone() {
    this.lesson = null;
    byId("case").hidden = true;
    this.showList();
    showMain(false);
    finder.focus();
  }

  // An untouched screen is asked about, since a second click or key would otherwise submit it.
  submit(isConfirmed = false) {
    const { screen, lesson } = this;
    if (!this.isReady || screen.rows.length === 0) return;
    if (screen.count(UNSEEN) > 0) return void screen.showUnseen();
    if (screen.count(0) === screen.rows.length && !isConfirmed) {
      byId("none").returnValue = "";
      return void byId("none").showModal();
    }
    const body = { name: lesson.name, rows: screen.rows, answers: [...screen.answers] };
    this.run("saved", "the screen", async () => {
      // Storing a screen twice is no news, so a repeat tells whether these very ticks are stored.
      const repeat = ({ screens }) => screens.length > lesson.screens.length && post("submit", body, async () => false);
      this.show(await post("submit", body, () => get("lesson", { name: lesson.name }).then(repeat)));
      screen.forget();
      return `Screen ${lesson.screens.length + 1} is saved`;
    });
  }

  withdraw() {
    const { name, screens } = this.lesson;
    if (!this.isReady || screens.length === 0) return;
    const screen = screens.at(-1).entry;
    this.run("taken back", "the screen", async () => {
      this.show(await this.change("withdraw", { name, screen }, name, ({ again }) => again === screen));
      return `Screen ${screens.length} is taken back. Change it, and submit it again`;
    });
  }

  askForName() {
    const { to, keep } = byId("rename-form").elements;
    to.value = this.lesson.name;
    keep.checked = false;
    byId("keep").hidden = this.lesson.screens.length === 0;
    byId("keep").lastChild.textContent = `It means the same, so keep my ${counted(this.lesson.answers, "answer")}. Otherwise they stay in the list under the old name.`;
    byId("rename-note").textContent = "";
    byId("renaming").showModal();
    to.select();
  }

  rename() {
    const { to, keep } = byId("rename-form").elements;
    const { name } = this.lesson;
    const body = { name, to: to.value.trim(), keep: keep.checked };
    return this.busy || this.run("renamed", `“${spoken(name)}”`, async () => {
      const isNew = !this.has(body.to);
      try {
        this.show(await this.change("rename", body, body.to, () => isNew));
      } catch (error) {
        byId("rename-note").textContent = error.message;
        if (error.status === 422) return "";
        byId("renaming").close();
        throw error;
      }
      byId("renaming").close();
      await this.loadList().catch(() => {});
      this.revealInList();
      return this.has(name) ? `Renamed. Your answers stay with “${spoken(name)}”` : "Renamed";
    });
  }
}

async function start() {
  const teacher = new Teacher(await get("overview"));
  const onScreen = (action) => () => teacher.isReady && action(teacher.screen);
  const onCase = (action) => onScreen((screen) => screen.focused !== null && action(screen, screen.focused));
  finder.oninput = () => teacher.showList();
  whenSubmitted(byId("filters"), () => teacher.find());
  byId("add").onclick = () => teacher.add();
  byId("remove").onclick = once(() => teacher.remove());
  whenSubmitted(byId("rename-form"), () => teacher.rename());
  byId("cancel-rename").onclick = () => byId("renaming").close();
  byId("rename").onclick = () => teacher.askForName();
  byId("submit").onclick = once(() => teacher.submit());
  byId("none").onclose = () => byId("none").returnValue === "none" && teacher.submit(true);
  byId("withdraw").onclick = once(() => teacher.withdraw());
  byId("back").onclick = () => {
    showMain(false);
    teacher.revealInList()?.focus();
  };
  for (const table of ["answers", "concepts"]) offerDownload(byId(`download-${table}`), `${table}.csv`, () => teacher.busy);
  guardLeaving(() => teacher.isSaving);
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
  else teacher.showNone();
}

startPage(start, "The concepts cannot be shown.");
