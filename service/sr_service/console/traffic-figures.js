// The traffic's tiles and charts, and the note of what the saving leaves out.

import { element, update } from "./dom.js";
import { TrafficChart } from "./traffic-chart.js";
import { currenciesOf, growth, latencyQuantile, moneyOf, sumOf, totalGrowth } from "./traffic-counters.js";
import { OUTCOMES, asCount, asDuration, asMoney, asShare } from "./traffic-formats.js";

const REQUESTS = "llm_requests_total";
const NAME_TONES = ["blue", "amber", "teal", "purple", "pink", "green", "red"];

const tileList = element("dl", { className: "tiles" });
const savingNotes = element("div", { className: "saving-notes quiet" });
const chartGrid = element("div", { className: "charts" });
const chartsByTitle = new Map();
const chartsPart = element("details", { open: true }, element("summary", {}, "Over time"), chartGrid);

export const figureNodes = [tileList, savingNotes, chartsPart];

// `period` is the stretch that the figures cover, and `bars` are those that the charts draw.
export function showFigures({ period, bars, span, dearest, isRouter }) {
  update(tileList, isRouter ? [...countTiles(period), ...moneyTiles(period, dearest)] : engineTiles(period));
  update(savingNotes, notesOnSaving(period).map((note) => element("p", {}, note)));
  const charts = Object.entries(chartsOf(period, isRouter)).map(([title, own]) => {
    if (!chartsByTitle.has(title)) chartsByTitle.set(title, new TrafficChart(title));
    const chart = chartsByTitle.get(title);
    chart.show({ period, bars, span, format: asCount, ...own });
    return chart.node;
  });
  // Moving a chart would take the focus from it.
  if (charts.length !== chartGrid.children.length || charts.some((node) => !node.isConnected)) chartGrid.replaceChildren(...charts);
}

function tile(name, figure, note, className = "") {
  return element("div", { className }, element("dt", {}, name), element("dd", {}, element("b", {}, figure), element("small", {}, note)));
}

function countTiles(period) {
  const outcomes = growth(period, REQUESTS, ({ outcome }) => outcome);
  const all = sumOf(outcomes.values());
  const outcomeTile = (name, outcome) => {
    const count = outcomes.get(outcome) ?? 0;
    return tile(name, asCount(count), all ? asShare(count / all) : "", outcome === "error" && count ? "failing" : "");
  };
  const limited = outcomes.get("rate_limited");
  const mean = all ? totalGrowth(period, "llm_request_duration_seconds_sum") / all : null;
  return [
    tile("Requests", asCount(all), limited ? `${asCount(limited)} rate limited` : ""),
    outcomeTile("Cache hits", "cache"),
    outcomeTile("Blocked", "blocked"),
    outcomeTile("Fallbacks", "fallback"),
    outcomeTile("Errors", "error"),
    tile("Latency", asDuration(mean), "mean"),
  ];
}

function engineTiles(period) {
  const [requests, , , , errors, latency] = countTiles(period);
  const tiles = [requests, errors, latency];
  for (const node of tiles) node.classList.add("third");
  return tiles;
}

function moneyTiles(period, dearest) {
  const [tokensIn, tokensOut] = tokenParts(period).map(({ value }) => value);
  const tokens = tile("Tokens", asCount(tokensIn + tokensOut), `${asCount(tokensIn)} in, ${asCount(tokensOut)} out`, "broad");
  const currencies = currenciesOf(period);
  if (!currencies.length) {
    const why = Object.keys(dearest).length ? "No priced reply yet" : "No model has pricing in the config";
    return [tokens, tile("Cost", "–", why, "broad"), tile("Saving", "–", why, "broad")];
  }
  const costs = [];
  const savings = [];
  for (const currency of currencies) {
    const { cost, baseline, saved, savedByCache } = moneyOf(period, currency);
    const money = (amount) => asMoney(amount, currency);
    const dearestName = dearest[currency] ? `, now ${dearest[currency]}` : "";
    costs.push([money(cost), `against ${money(baseline)} from the dearest model${dearestName}`]);
    const byCache = savedByCache > 0 && `${money(savedByCache)} of it by the cache`;
    savings.push([money(saved), [baseline > 0 && asShare(saved / baseline), byCache].filter(Boolean).join("; ")]);
  }
  return [tokens, tileOfCurrencies("Cost", costs), tileOfCurrencies("Saving", savings)];
}

function tileOfCurrencies(name, lines) {
  const entries = lines.map(([figure, note]) => element("dd", {}, element("b", {}, figure), element("small", {}, note)));
  return element("div", { className: "broad" }, element("dt", {}, name), entries);
}

function notesOnSaving(period) {
  const leftOut = (wanted, why) => {
    const counts = growth(period, "llm_unpriced_replies_total", ({ model, reason }) => (reason === wanted ? model : undefined));
    const models = [...counts.keys()].filter((model) => counts.get(model));
    const count = sumOf(counts.values());
    return count > 0 && `Cost and saving leave out ${asCount(count)} ${count === 1 ? "reply" : "replies"} of ${models.join(", ")}, ${why}.`;
  };
  return [
    leftOut("no_pricing", "for want of pricing in the config"),
    leftOut("no_usage", "which came with no count of tokens"),
    currenciesOf(period).length > 1 && "Currencies are not converted: each has its own dearest model.",
  ].filter(Boolean);
}

function tokenParts(stretch) {
  return [
    { label: "In", tone: "blue", value: totalGrowth(stretch, "llm_model_prompt_tokens_total") },
    { label: "Out", tone: "teal", value: totalGrowth(stretch, "llm_model_completion_tokens_total") },
  ];
}

function latencyParts(stretch) {
  return [
    { label: "Median, about", tone: "blue", value: latencyQuantile(stretch, 0.5) },
    { label: "95th percentile, about", tone: "pale", value: latencyQuantile(stretch, 0.95) },
  ];
}

// Gives the parts for a Map of values by name. A name keeps its colour, and the rarest share one if there are too many.
function namedParts(period, label, nameless) {
  const counts = growth({ from: {}, to: period.to }, REQUESTS, (series) => series[label] || undefined);
  const commonest = [...counts.keys()].sort((one, other) => counts.get(other) - counts.get(one)).slice(0, NAME_TONES.length);
  const names = [...counts.keys()].filter((name) => commonest.includes(name));
  return (values) => {
    const parts = names.map((name, index) => ({ label: name, tone: NAME_TONES[index], value: values.get(name) }));
    const rare = [...values].filter(([name]) => name && !names.includes(name));
    parts.push({ label: `${rare.length} more`, tone: "pale", value: rare.length ? sumOf(rare.map(([, value]) => value)) : undefined });
    parts.push({ label: nameless, tone: "grey", value: values.get("") });
    return parts.filter(({ value }) => value !== undefined);
  };
}

function chartsOf(period, isRouter) {
  const requestsBy = (label, partsFor) => ({ partsOf: (stretch) => partsFor(withZeros(stretch, label)) });
  // An early reading lacks the series that came later, and a legend should not change its length as bars are picked.
  const withZeros = (stretch, label) => {
    const values = growth(stretch, REQUESTS, (series) => series[label]);
    return new Map((period.to[REQUESTS] ?? []).map((series) => [series[label], values.get(series[label]) ?? 0]));
  };
  const outcomeParts = (values) => [...OUTCOMES].filter(([name]) => values.has(name)).map(([name, part]) => ({ ...part, value: values.get(name) }));
  const modelParts = namedParts(period, "model", "No model");
  const byOutcome = { "Requests by outcome": requestsBy("outcome", outcomeParts) };
  const byModel = { "Requests by model": requestsBy("model", modelParts) };
  const latency = { Latency: { partsOf: latencyParts, format: asDuration, overlap: true } };
  if (!isRouter) return { ...byOutcome, ...byModel, ...latency };

  const byDecision = { "Requests by decision": requestsBy("decision_name", namedParts(period, "decision_name", "No decision")) };
  const charts = { ...byOutcome, ...byDecision, ...byModel, ...latency, Tokens: { partsOf: tokenParts } };
  for (const currency of currenciesOf(period)) {
    const partsOf = (stretch) => {
      const { costs, saved } = moneyOf(stretch, currency);
      return [...modelParts(costs), { label: "Saved", tone: "saved", value: saved }];
    };
    charts[`Cost and saving, ${currency}`] = { partsOf, format: (amount) => asMoney(amount, currency) };
  }
  return charts;
}
