// Starting the page, and what joins the list to the open case.

import { CaseView } from "./case.js";
import { byId } from "./dom.js";
import { CaseList } from "./list.js";
import { get, report } from "./server.js";

async function waitUntilReady() {
  for (;;) {
    const overview = await get("overview");
    if (overview.ready) return overview;
    showProgress(overview.read, overview.total, "read");
    await new Promise((resolve) => setTimeout(resolve, 150));
  }
}

function showProgress(done, total, verb) {
  Object.assign(byId("progress"), { max: total, value: done });
  byId("progress-text").textContent = `${done.toLocaleString()} of ${total.toLocaleString()} ${verb}`;
}

function listenForKeys(actions) {
  document.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || byId("help").open) return;
    if (event.key === "Escape") return byId("case").focus();
    if (event.target.matches("input:not([type=checkbox]), select") || !actions.has(event.key)) return;
    event.preventDefault();
    actions.get(event.key)();
  };
}

async function start() {
  const overview = await waitUntilReady();
  const showReviewed = (count) => showProgress(count, overview.total, "reviewed");
  const view = new CaseView(overview, (state) => {
    list.update(state);
    showReviewed(state.reviewed);
  });
  // In a narrow window, the list and the case take turns.
  const showCase = (isShown) => document.body.classList.toggle("reading", isShown);
  const open = async (row) => {
    list.mark(row);
    history.replaceState(null, "", `#${row}`);
    await view.open(row);
    showCase(true);
    byId("case").focus();
  };
  const list = new CaseList(overview, open, showReviewed);

  byId("next").onclick = () => list.step(1);
  byId("previous").onclick = () => list.step(-1);
  byId("back").onclick = () => {
    showCase(false);
    byId(`case-${list.current}`)?.focus();
  };
  window.onfocus = () => view.refresh();
  listenForKeys(new Map([
    ["j", () => list.step(1)],
    ["k", () => list.step(-1)],
    ["n", () => view.nextQuestion()],
    ["u", () => view.undo()],
    ["?", () => byId("help").showModal()],
    ["/", () => {
      showCase(false);
      list.fields.search.focus();
    }],
  ]));

  await list.load();
  byId("workspace").hidden = false;
  const asked = /^#\d+$/.test(location.hash) ? Number(location.hash.slice(1)) : Infinity;
  if (asked < overview.total) return open(asked);
  list.mark(list.rows[0]);
  return view.open(list.rows[0]);
}

byId("show-help").onclick = () => byId("help").showModal();
start()
  .catch((error) => report(`The cases cannot be shown. ${error.message}`))
  .finally(() => (byId("starting").hidden = true));
