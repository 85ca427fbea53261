// How the traffic's numbers and outcomes are written.

const numberFormat = (options) => new Intl.NumberFormat("en", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 4 });
const threeDigits = numberFormat({ maximumSignificantDigits: 3 });

export const asCount = (count) => (count < 1e6 ? whole(count) : compact(count));
export const asShare = numberFormat({ style: "percent", maximumFractionDigits: 1 });
export const asClock = (milliseconds) => new Date(milliseconds).toLocaleTimeString([], { hourCycle: "h23" });

export function asDuration(seconds) {
  if (seconds === null) return "–";
  return seconds < 1 ? `${threeDigits(seconds * 1000)} ms` : `${threeDigits(seconds)} s`;
}

// A reply may cost a thousandth of a cent, so small amounts keep their digits.
export function asMoney(amount, currency) {
  const leadingPlace = amount ? -Math.floor(Math.log10(Math.abs(amount))) : 0;
  const maximumFractionDigits = Math.min(Math.max(leadingPlace + 2, 2), 12);
  return amount.toLocaleString("en", { style: "currency", currency, minimumFractionDigits: 2, maximumFractionDigits });
}

export const OUTCOMES = new Map([
  ["answered", { label: "Answered", tone: "blue" }],
  ["cache", { label: "Cache hit", tone: "green" }],
  ["fallback", { label: "Fallback", tone: "amber" }],
  ["fixed_reply", { label: "Fixed reply", tone: "teal" }],
  ["blocked", { label: "Blocked", tone: "purple" }],
  ["rate_limited", { label: "Rate limited", tone: "pink" }],
  ["error", { label: "Error", tone: "red" }],
  ["abandoned", { label: "Abandoned", tone: "grey" }],
]);
