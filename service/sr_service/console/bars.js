// Numbers drawn as bars, and times in words.

import { element } from "./dom.js";

export const percent = (value) => `${(value * 100).toFixed(1)}%`;

export function duration(ms) {
  return ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

export function bar(label, value, { top = false, shown = percent(value) } = {}) {
  const parts = [element("span", { dir: "auto" }, label), element("progress", { value, ariaLabel: label }), element("span", {}, shown)];
  return element("div", { className: top ? "bar top" : "bar" }, parts);
}

export function bars(pairs) {
  const most = Math.max(...pairs.map(([, value]) => value));
  return pairs.map(([label, value]) => bar(label, value, { top: value === most }));
}
