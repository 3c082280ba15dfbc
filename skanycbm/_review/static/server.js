// Talking to the server, and saying so when that fails.

import { byId } from "./dom.js";

async function request(address, options) {
  let response;
  try {
    response = await fetch(address, options);
  } catch {
    throw new Error("The program behind this page does not answer. It may have been stopped.");
  }
  const content = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw Object.assign(new Error(content.error), { status: response.status });
  return content;
}

export function get(address, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return request(`${address}?${new URLSearchParams(given)}`);
}

export function post(address, body) {
  const headers = { "Content-Type": "application/json" };
  return request(address, { method: "POST", headers, body: JSON.stringify(body) });
}

// Problems stay until they are dealt with, one after another, so that none goes unseen.
const problems = [];

function showFirst() {
  byId("problem").hidden = problems.length === 0;
  if (problems.length === 0) return;
  const others = problems.length > 1 ? ` (${problems.length - 1} more)` : "";
  byId("problem-text").textContent = problems[0].message + others;
  byId("retry").hidden = !problems[0].retry;
}

export function report(message, retry) {
  if (retry || !problems.some((problem) => problem.message === message)) problems.push({ message, retry });
  showFirst();
}

byId("dismiss").onclick = () => {
  problems.shift();
  showFirst();
};
byId("retry").onclick = () => {
  problems.shift().retry();
  showFirst();
};
window.addEventListener("unhandledrejection", (event) => report(event.reason.message));
