// Starting the review page, and what joins the list, the open case and the address.

import { CaseView } from "./case.js";
import { listenForKeys } from "./controls.js";
import { byId, showMain } from "./dom.js";
import { Filters } from "./filters.js";
import { CaseList } from "./list.js";
import { get, offerDownload, report } from "./server.js";

const TYPING_PAUSE_MS = 150;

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

async function start() {
  const overview = await waitUntilReady();
  const showReviewed = (count) => showProgress(count, overview.total, "reviewed");
  const view = new CaseView(overview, (state) => {
    list.update(state);
    showReviewed(state.reviewed);
  });

  // Each letter of a search is no step for the Back button.
  const remember = (row, isTyping = false) => {
    const address = new URL(location);
    Object.assign(address, { search: filters.toAddress(), hash: row ?? "" });
    if (address.href === location.href) return;
    history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping }, "", address);
  };
  const rowInAddress = () => {
    const row = /^#\d+$/.test(location.hash) ? Number(location.hash.slice(1)) : Infinity;
    return row < overview.total ? row : null;
  };
  const open = async (row) => {
    list.mark(row);
    if (!(await view.open(row))) return list.mark(view.opening?.row ?? view.row);
    remember(row);
    showMain(true);
    return byId("case").focus();
  };
  const list = new CaseList(overview, open, showReviewed);
  const filters = new Filters(overview, (isTyping) => {
    remember(rowInAddress(), isTyping);
    list.load(filters.query(), isTyping ? TYPING_PAUSE_MS : 0);
  });
  const followAddress = async () => {
    filters.fromAddress();
    await list.load(filters.query());
    byId("workspace").hidden = false;
    const row = rowInAddress() ?? list.rows[0];
    showMain(rowInAddress() !== null);
    list.mark(row);
    if (row !== undefined) await view.open(row);
  };
  const showList = () => {
    showMain(false);
    if (byId("case").offsetParent === null) remember(null);
  };

  byId("next").onclick = () => list.step(1);
  byId("previous").onclick = () => list.step(-1);
  byId("back").onclick = () => {
    showList();
    byId(`case-${list.current}`)?.focus();
  };
  offerDownload(byId("download"), "corrections.csv", () => view.saver.queue);
  window.onfocus = () => view.refresh();
  window.onpopstate = followAddress;
  listenForKeys(new Map([
    ["j", () => list.step(1)],
    ["k", () => list.step(-1)],
    ["n", () => view.nextQuestion()],
    ["u", () => view.reverse("undo")],
    ["r", () => view.reverse("redo")],
    ["?", () => byId("help").showModal()],
    ["/", () => {
      showList();
      filters.fields.search.focus();
    }],
  ]), ["j", "k"]);
  await followAddress();
}

byId("show-help").onclick = () => byId("help").showModal();
start()
  .catch((error) => report("start", `The cases cannot be shown. ${error.message}`, () => location.reload()))
  .finally(() => (byId("starting").hidden = true));
