// Arithmetic on the counters of /metrics. A stretch is `{ from, to }`: two readings of them.

// How much a counter grew in a stretch, as a Map by `groupOf(labels)`. A series whose group is undefined is left out.
export function growth({ from, to }, name, groupOf) {
  const sums = (counters) => {
    const byGroup = new Map();
    for (const series of counters[name] ?? []) {
      const group = groupOf(series);
      if (group !== undefined) byGroup.set(group, (byGroup.get(group) ?? 0) + series.value);
    }
    return byGroup;
  };
  const before = sums(from);
  return new Map([...sums(to)].map(([group, value]) => [group, value - (before.get(group) ?? 0)]));
}

export const sumOf = (values) => [...values].reduce((sum, value) => sum + value, 0);
export const totalGrowth = (stretch, name) => sumOf(growth(stretch, name, () => "all").values());

// Estimated within its bucket, as Prometheus's histogram_quantile does.
export function latencyQuantile(stretch, share) {
  const buckets = growth(stretch, "llm_request_duration_seconds_bucket", ({ le }) => le);
  const rank = share * buckets.get("+Inf");
  if (!rank) return null;
  let lowerBound = 0;
  let countBelow = 0;
  for (const [label, count] of buckets) {
    if (label === "+Inf") return lowerBound;
    const bound = Number(label);
    if (count >= rank) return lowerBound + ((bound - lowerBound) * (rank - countBelow)) / (count - countBelow);
    lowerBound = bound;
    countBelow = count;
  }
}

// A cache that outlives a restart can save money before any is spent.
export function currenciesOf({ to }) {
  const priced = [...(to.llm_model_cost_total ?? []), ...(to.llm_baseline_cost_total ?? [])];
  return [...new Set(priced.map(currencyOf))].sort();
}

// Both sides cover the same replies: those with a price in this currency, and with usage.
export function moneyOf(stretch, currency) {
  const by = (label) => (series) => (currencyOf(series) === currency ? series[label] : undefined);
  const costs = growth(stretch, "llm_model_cost_total", by("model"));
  const baselines = growth(stretch, "llm_baseline_cost_total", by("source"));
  const cost = sumOf(costs.values());
  const baseline = sumOf(baselines.values());
  // Sums of floats that are equal on paper may differ in their last digits.
  const saved = Math.abs(baseline - cost) > baseline * 1e-9 ? baseline - cost : 0;
  return { costs, cost, baseline, saved, savedByCache: baselines.get("cache") ?? 0 };
}

function currencyOf({ currency }) {
  return currency.toUpperCase();
}

// The last `count` stretches of `seconds` each. The last one is still under way.
export function stretchesOf({ readings, now, step_seconds }, count, seconds) {
  // A step in which nothing changed has no reading, and a reading is taken a moment after it is due.
  const countersAt = (time) => readings.findLast(({ at }) => at < time + step_seconds / 2)?.counters ?? {};
  const first = Math.floor(now.at / seconds) - count + 1;
  return Array.from({ length: count }, (_, index) => {
    const start = (first + index) * seconds;
    const to = index === count - 1 ? now.counters : countersAt(start + seconds);
    return { from: countersAt(start), to, secondsAgo: now.at - start, seconds };
  });
}
