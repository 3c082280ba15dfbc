// Talking to the server, and saying so when that fails.

import { byId, element } from "./dom.js";

// Long enough for a slow line, and short enough that nobody believes in a save that hangs.
const PATIENCE_MS = 15_000;

async function request(address, read, options = {}) {
  let response;
  try {
    response = await fetch(address, options);
    if (response.ok) return await read(response);
  } catch (error) {
    const isLate = error.name === "TimeoutError";
    const cause = isLate ? "The line may be too slow." : "It may have been stopped.";
    throw Object.assign(new Error(`The program behind this page does not answer. ${cause}`), { isLate });
  }
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { status: response.status });
}

export function get(address, parameters = {}, { isSlow = false } = {}) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  const signal = isSlow ? undefined : AbortSignal.timeout(PATIENCE_MS);
  return request(`${address}?${new URLSearchParams(given)}`, (response) => response.json(), { signal });
}

function send(address, body) {
  const headers = { "Content-Type": "application/json" };
  const options = { method: "POST", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE_MS) };
  return request(address, (response) => response.json(), options);
}

// A request whose reply is lost may have arrived. `check` asks the server, and gives what stands for
// the reply if it has. If nobody can tell, the error `isDoubtful`.
export async function post(address, body, check) {
  try {
    return await send(address, body);
  } catch (error) {
    if (error.status) throw error;
    error.isDoubtful = error.isLate;
    const reply = await check().catch(() => void (error.isDoubtful = true));
    if (reply) return reply;
    throw error;
  }
}

// As in "Not saved".
export const notDone = (done, error) => (error.isDoubtful ? `Perhaps not ${done}` : `Not ${done}`);

// Through the script, since a browser says nothing in the page when a link's download fails.
export function offerDownload(button, file, whenSaved = async () => {}) {
  button.onclick = async () => {
    button.disabled = true;
    try {
      await whenSaved();
      const href = URL.createObjectURL(await request(file, (response) => response.blob()));
      element("a", { href, download: file }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      withdraw(file);
    } catch (error) {
      report(file, `Not downloaded: ${file}. ${error.message}`, () => button.click());
    } finally {
      button.disabled = false;
    }
  };
}

// Problems stay until they are dealt with. Each has a subject, about which only the latest counts.
const problems = new Map();

function showFirst() {
  const [first] = problems.values();
  byId("problem").hidden = !first;
  if (!first) return;
  byId("problem-text").textContent = first.message + (problems.size > 1 ? ` (${problems.size - 1} more)` : "");
  byId("retry").hidden = !first.retry;
}

export function report(subject, message, retry, { isUnsaved = false } = {}) {
  problems.set(subject, { message, retry, isUnsaved });
  showFirst();
}

export function withdraw(subject) {
  problems.delete(subject);
  showFirst();
}

export const hasUnsaved = () => [...problems.values()].some(({ isUnsaved }) => isUnsaved);

// `tone` is "good", "waiting" or "bad".
export function say(text, tone = "good") {
  Object.assign(byId("saved"), { textContent: text, title: text, className: tone });
}

// The browser asks before it drops an answer that is being typed or sent, or waits for a retry.
export function guardLeaving(isAnswering) {
  window.addEventListener("beforeunload", (event) => (isAnswering() || hasUnsaved()) && event.preventDefault());
}

export function startPage(start, failure) {
  byId("show-help").onclick = () => byId("help").showModal();
  start()
    .catch((error) => report("start", `${failure} ${error.message}`, () => location.reload()))
    .finally(() => (byId("starting").hidden = true));
}

function takeFirst(event) {
  const [first] = problems;
  if (!first || event.detail > 1) return undefined;
  withdraw(first[0]);
  return first[1];
}

byId("dismiss").onclick = takeFirst;
byId("retry").onclick = (event) => takeFirst(event)?.retry();
window.addEventListener("unhandledrejection", ({ reason }) => report(reason.message, reason.message));
