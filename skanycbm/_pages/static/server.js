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
    const cause = error.name === "TimeoutError" ? "The line may be too slow." : "It may have been stopped.";
    throw new Error(`The program behind this page does not answer. ${cause}`);
  }
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { status: response.status });
}

export function get(address, parameters = {}, { isSlow = false } = {}) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  const signal = isSlow ? undefined : AbortSignal.timeout(PATIENCE_MS);
  return request(`${address}?${new URLSearchParams(given)}`, (response) => response.json(), { signal });
}

export function post(address, body) {
  const headers = { "Content-Type": "application/json" };
  const options = { method: "POST", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE_MS) };
  return request(address, (response) => response.json(), options);
}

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

export function report(subject, message, retry) {
  problems.set(subject, { message, retry });
  showFirst();
}

export function withdraw(subject) {
  problems.delete(subject);
  showFirst();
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
