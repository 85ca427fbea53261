// The front end's traffic: fetching what is new, and choosing the period to show.

import { element, ui } from "./dom.js";
import { call, messageOf } from "./server.js";
import { onStatus } from "./status.js";
import { stretchesOf } from "./traffic-counters.js";
import { figureNodes, showFigures } from "./traffic-figures.js";
import { requestNodes, showRequests } from "./traffic-requests.js";

const FRESH_MS = 3000; // So the traffic is fetched after every second poll of the status, at half the cost.
const PATIENCE_MS = 30_000;
const BARS = 30;
const SPANS = { minutes: { span: "5 min", barSeconds: 10 }, hour: { span: "1 hour", barSeconds: 120 } };
// As many as the server keeps.
const READINGS_KEPT = 362;
const REQUESTS_KEPT = 100;

const periodMenu = element(
  "select",
  { id: "period", ariaLabel: "Period", hidden: true, onchange: showTraffic },
  new Option("Since the start", "all"),
  new Option("Last hour", "hour"),
  new Option("Last 5 minutes", "minutes"),
);
const trafficMessage = element("p", { className: "quiet" });
const trafficBody = element("div", { hidden: true }, figureNodes, requestNodes);
ui.traffic.append(element("div", { className: "traffic-head" }, element("h2", {}, "Traffic"), periodMenu), trafficMessage, trafficBody);

let knownTraffic = null; // The server's reports so far, joined.
let isRouter = false;
let nextFetch = 0;

async function fetchTraffic() {
  const response = await call(`api/v1/traffic?after=${knownTraffic?.now.number ?? 0}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const report = await response.json();
  if (!response.ok) {
    knownTraffic = null;
    return showTrafficMessage(`The traffic cannot be shown: ${messageOf(report)}.`);
  }
  if (knownTraffic && knownTraffic.started !== report.started) {
    knownTraffic = null; // Its numbering has begun again.
    showTrafficMessage("The server has been restarted.");
    return fetchTraffic();
  }
  const readings = [...(knownTraffic?.readings ?? []), ...report.readings].slice(-READINGS_KEPT);
  const requests = [...(knownTraffic?.requests ?? []), ...report.requests].slice(-REQUESTS_KEPT);
  knownTraffic = { ...report, readings, requests };
  showTraffic();
}

function showTrafficMessage(text) {
  trafficMessage.textContent = text;
  trafficMessage.hidden = !text;
  trafficBody.hidden = periodMenu.hidden = Boolean(text);
}

function showTraffic() {
  const { now, requests, dearest } = knownTraffic;
  showTrafficMessage(requests.length ? "" : "No request has reached a listener yet.");
  const fitting = now.at < BARS * SPANS.minutes.barSeconds ? SPANS.minutes : SPANS.hour;
  const { span, barSeconds } = SPANS[periodMenu.value] ?? fitting;
  const bars = stretchesOf(knownTraffic, BARS, barSeconds);
  const period = { from: periodMenu.value === "all" ? {} : bars[0].from, to: now.counters };
  showFigures({ period, bars, span, dearest, isRouter });
  showRequests(requests);
}

onStatus(async (status) => {
  if (!status?.mode) return; // A worker has no mode, and no traffic to show.
  ui.traffic.hidden = false;
  isRouter = status.mode === "router";
  if (performance.now() < nextFetch) return;
  const started = performance.now();
  nextFetch = Infinity;
  try {
    await fetchTraffic();
  } catch (error) {
    console.warn(error); // If the server has gone, the next poll of its status says so.
  } finally {
    nextFetch = started + FRESH_MS;
  }
});
