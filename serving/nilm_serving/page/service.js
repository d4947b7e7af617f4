// Calls to the service. The key lives only here, and travels only in a header.
import { byId, on, say } from "./parts.js";

const PASSING = [0, 408, 429, 502, 503, 504];
const SENDABLE = /^[ -~\xa0-\xff]+$/; // what a header can hold
const NO_ANSWER = "The service does not answer. Check that it is still running, and that you are connected.";
const WRONG_KEY = "That key was not accepted. Check it, and enter it again.";

let key = "";
const waitingForKey = new Set();

/** `status` is 0 if nothing answered. `details` are the other fields of the service's answer. */
export class Refusal extends Error {
  constructor(status, message, details = {}) {
    super(message);
    Object.assign(this, { status, details, mayPass: PASSING.includes(status) });
  }
}

/** Gives the answer's JSON, or its bytes. Asks for a key as often as it takes, and then carries on. */
export async function call(path, { query = {}, body, type, signal, as = "json", timeoutMs } = {}) {
  const url = `${path}?${new URLSearchParams(query)}`;
  for (;;) {
    const sentKey = key;
    const headers = { ...(type && { "Content-Type": type }), ...(key && { Authorization: `Bearer ${key}` }) };
    const limited = timeoutMs ? AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]) : signal;
    let response;
    try {
      response = await fetch(url, { method: body ? "POST" : "GET", body, headers, signal: limited });
      if (response.ok) return await response[as]();
    } catch {
      throw new Refusal(0, NO_ANSWER);
    }
    if (response.status !== 401) throw await refusalIn(response);
    if (key === sentKey) await askForKey(path, signal);
  }
}

/** A proxy in front of the service refuses with a page of its own. */
async function refusalIn(response) {
  const { status } = response;
  const { error, ...details } = await response.json().catch(() => ({}));
  if (error) return new Refusal(status, error, details);
  if (status === 413) return new Refusal(status, "The file is too large for the proxy in front of the service.");
  return new Refusal(status, PASSING.includes(status) ? NO_ANSWER : `The request failed, with status ${status}.`);
}

/** The rows of every page. */
export async function allRows(path, field, query, signal) {
  const pages = [];
  let cursor;
  do {
    const page = await call(path, { query: { ...query, ...(cursor && { cursor }) }, signal });
    pages.push(page[field]);
    cursor = page.next_cursor;
  } while (cursor);
  return pages.flat();
}

function askForKey(path, signal) {
  const reason = path.startsWith("sites") ? "Sites' data is private, so it needs a key." : "This service needs a key.";
  signal.throwIfAborted();
  say("key-reason", key ? WRONG_KEY : reason);
  key = "";
  byId("forget").hidden = true;
  byId("sign-in").hidden = false;
  byId("key").focus();
  return new Promise((resolve, reject) => {
    waitingForKey.add(resolve);
    signal.addEventListener("abort", () => {
      waitingForKey.delete(resolve);
      byId("sign-in").hidden = !waitingForKey.size;
      reject(signal.reason);
    });
  });
}

on(byId("sign-in"), "submit", () => {
  const typed = byId("key").value.trim();
  byId("key").value = "";
  if (!SENDABLE.test(typed)) return say("key-reason", WRONG_KEY);
  key = typed;
  byId("sign-in").hidden = true;
  byId("forget").hidden = false;
  for (const carryOn of waitingForKey) carryOn();
  waitingForKey.clear();
});
on(byId("forget"), "click", () => location.reload()); // which also clears what the key has shown
