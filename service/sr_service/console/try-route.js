// Why the router would send a prompt where it does. No back end is called.

import { bar } from "./bars.js";
import { element } from "./dom.js";
import { markedText } from "./spans.js";

function drawSignal(name, { matched, score, scores, spans, error, ms }, text) {
  const outcome = error ? "unknown" : matched ? "matched" : "not matched";
  const values = Object.entries({ ...(score === null ? {} : { score }), ...scores });
  return [
    element("h3", { className: matched ? "ready" : "" }, `${name}: ${outcome}`),
    element("small", {}, [error, `${ms.toFixed(1)} ms`].filter(Boolean).join("; ")),
    ...values.map(([label, value]) => bar(label, value, { shown: value.toFixed(3) })),
    ...(spans ? [markedText(text, spans)] : []),
  ];
}

function drawRoute(route, text) {
  const { decision_name: decision, ranking } = route.decision_result;
  const outcome = route.error?.message ?? route.response;
  const facts = [
    `Decision: ${decision ?? "none matched, so the default model answers"}`,
    ranking?.length > 1 && `It outranks: ${ranking.slice(1).join(", ")}`,
    route.plugins.length && `Plugins: ${route.plugins.join(", ")}`,
    `Recipe ${route.recipe}, routed in ${route.routing_ms.toFixed(1)} ms`,
  ];
  return [
    element("h3", {}, outcome ? `The router answers: ${outcome}` : `It goes to ${route.selected_model}`),
    ...facts.filter(Boolean).map((fact) => element("p", {}, fact)),
    ...Object.entries(route.signals).flatMap(([name, signal]) => drawSignal(name, signal, text)),
    ...(route.signals_skipped.length ? [element("h3", {}, "Not needed"), element("p", {}, route.signals_skipped.join(", "))] : []),
  ];
}

export const routing = {
  label: "Prompt",
  example: "I was charged twice for my order and I want my money back.",
  parts: () => [],
  request: (_, text) => ({ path: "api/v1/routing/preview", body: { text }, draw: (reply) => drawRoute(reply, text) }),
};
