// Starting the review page, and what joins the list, the open case and the address.

import { CaseView } from "./case.js";
import { listenForKeys, once } from "./controls.js";
import { byId, isShown, showMain, tally } from "./dom.js";
import { Filters } from "./filters.js";
import { CaseList } from "./list.js";
import { get, offerDownload, startPage } from "./server.js";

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
  byId("progress-text").textContent = `${tally(done)} of ${tally(total)} ${verb}`;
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
    byId("workspace").hidden = false;
    showMain(rowInAddress() !== null);
    await list.restore(filters.query());
    // A narrow window that is back at the list keeps the last case marked.
    const isAtList = view.row !== null && !isShown("case");
    const row = rowInAddress() ?? (isAtList ? list.current : list.rows[0]);
    list.mark(row);
    if (rowInAddress() !== null) list.reveal();
    if (row !== undefined && !isAtList) await view.open(row);
  };
  const showList = () => {
    showMain(false);
    if (!isShown("case")) remember(null);
  };

  byId("next").onclick = once(() => list.step(1));
  byId("previous").onclick = once(() => list.step(-1));
  byId("back").onclick = () => {
    showList();
    byId(`case-${list.current}`)?.focus();
  };
  offerDownload(byId("download"), "corrections.csv", () => view.saver.queue);
  const toolbar = document.querySelector(".toolbar");
  new ResizeObserver(() => document.body.style.setProperty("--toolbar", `${toolbar.offsetHeight}px`))
    .observe(toolbar, { box: "border-box" });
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

startPage(start, "The cases cannot be shown.");
