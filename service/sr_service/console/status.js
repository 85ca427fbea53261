// Asks the server how it is, again and again, and tells the other parts of the page.

import { askForKey } from "./key.js";
import { call, messageOf, paths } from "./server.js";

const POLL_MS = 2000;
const PATIENCE_MS = 4000; // A server that hangs, or a cut network, gives no error of its own.
const watchers = [];

// After each poll, `watcher` gets a worker's list of models, a front end's /startup-status, or null if there was no answer.
export function onStatus(watcher) {
  watchers.push(watcher);
}

async function readStatus() {
  const response = await call(paths.status, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const reply = await response.json();
  if (!["invalid_api_key", "permission_denied"].includes(reply.error?.code)) return response.ok ? reply : null;
  await askForKey(response.status === 401 ? "The server refuses this key." : `This key cannot open the console: ${messageOf(reply)}.`);
  return readStatus();
}

async function pollStatus() {
  // Asking makes the front end probe its back ends, which is pointless while nobody looks.
  if (document.hidden) return document.addEventListener("visibilitychange", pollStatus, { once: true });
  const status = await readStatus().catch(() => null);
  setTimeout(pollStatus, POLL_MS);
  for (const watcher of watchers) watcher(status);
}

pollStatus();
