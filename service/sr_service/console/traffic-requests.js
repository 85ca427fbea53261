// The list of recent requests, each with the reason for its route.

import { element } from "./dom.js";
import { OUTCOMES, asClock, asCount, asDuration, asMoney } from "./traffic-formats.js";

const requestList = element("ol", { className: "requests", tabIndex: 0, ariaLabel: "Recent requests, newest first" });
const holdBox = element("input", { type: "checkbox" });
const holdLabel = element("label", {}, holdBox, " Pause the list");

export const requestNodes = [element("div", { className: "traffic-head" }, element("h3", {}, "Recent requests"), holdLabel), requestList];

// Rows that are already there stay, so that a selection or a place in the list lasts.
export function showRequests(requests) {
  if (holdBox.checked) return;
  const wanted = new Set(requests);
  const rows = [...requestList.children];
  for (const row of rows) if (!wanted.delete(row.request)) row.remove();
  requestList.prepend(...[...wanted].reverse().map(requestRow));
}

function requestRow(request) {
  const { time, outcome, decision, model, path, seconds, usage, charge } = request;
  const { label, tone } = OUTCOMES.get(outcome);
  const route = [decision, model].filter(Boolean).join(" → ") || path;
  const figures = [
    asDuration(seconds),
    usage && `${asCount(usage.prompt_tokens + usage.completion_tokens)} tokens`,
    charge && asMoney(charge.cost, charge.currency),
  ];
  return element(
    "li",
    { request },
    element("time", { className: "quiet" }, asClock(time * 1000)),
    element("span", { className: `swatch ${tone}` }, label),
    element("b", {}, route),
    element("span", { className: "why" }, whyOf(request).filter(Boolean).join(" ")),
    element("span", { className: "figures quiet" }, figures.filter(Boolean).join(" · ")),
  );
}

function whyOf({ reason, decision, model, outcome, path, status, error }) {
  const failure = (error || outcome === "error") && `Failed with ${[status !== 200 && status, error].filter(Boolean).join(" ")}.`;
  if (!reason) return [model && `A call to ${path}.`, failure];
  const { recipe, signals, unknown_signals, outranked, algorithm, passed_over = [] } = reason;
  const listed = (words, names) => names?.length > 0 && `${words} ${names.join(", ")}.`;
  return [
    !recipe && "Asked for by name.",
    listed("Matched", signals),
    recipe && !decision && model && "No decision won, so it went to the default model.",
    decision && !signals?.length && "Its rules hold with no signal matched.",
    listed("No answer from", unknown_signals),
    listed("Outranked", outranked),
    algorithm && algorithm !== "static" && `Model chosen by ${algorithm}.`,
    listed("Passed over", passed_over.map(([name, why]) => `${name} (${why})`)),
    failure,
  ];
}
