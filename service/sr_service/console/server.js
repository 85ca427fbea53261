// Every call to the server goes through `call`.

import { keyHeaders } from "./key.js";

export const paths = document.body.dataset;

// A GET, or with `body` a POST of that JSON text. `path` is relative to the page. It gives the Response, whatever its status.
export function call(path, { body, signal } = {}) {
  const headers = { ...keyHeaders(), ...(body !== undefined && { "content-type": "application/json" }) };
  return fetch(path, { method: body === undefined ? "GET" : "POST", headers, body, signal });
}

// A quoted here-document needs no escaping, and takes more than an argument can. No line of JSON is a bare word.
export function asCurl(path, body) {
  // The command names the key's variable, so that it can be shared.
  const key = keyHeaders().authorization ? ' -H "authorization: Bearer $SR_MANAGEMENT_KEY"' : "";
  return `curl '${new URL(path, location.href)}'${key} -H 'content-type: application/json' --data-binary @- <<'JSON'\n${body}\nJSON`;
}

export function messageOf({ detail, error }) {
  return error?.message ?? (Array.isArray(detail) ? detail[0].msg : detail);
}
