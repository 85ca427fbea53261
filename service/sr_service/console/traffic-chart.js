// One chart of bars over time. Its legend gives the period's figures, or those of the bar that is pointed at.

import { element, update } from "./dom.js";
import { sumOf } from "./traffic-counters.js";
import { asClock } from "./traffic-formats.js";

function svgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// The top of the scale: the least round number that holds `value`.
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 5, 6, 8, 10].find((multiple) => multiple * unit >= value);
}

// The drawing is stretched to the chart's width, so all text is HTML beside it and keeps its size.
export class TrafficChart {
  #picked = null; // The index of a bar.
  #data;
  #caption = element("span", { className: "quiet" });
  #top = element("span", { className: "chart-top" });
  #start = element("span", {});
  #legend = element("ul", { className: "chart-legend" });
  #drawing = svgElement("svg", { preserveAspectRatio: "none", "aria-hidden": true });
  #plot = element("div", { className: "chart-plot", tabIndex: 0, role: "slider", ariaValueMin: 0 }, this.#top, this.#drawing);

  constructor(title) {
    const axis = element("div", { className: "chart-axis" }, this.#start, element("span", {}, "now"));
    const heading = element("figcaption", {}, element("b", {}, title), this.#caption);
    this.node = element("figure", { className: "chart" }, heading, this.#plot, axis, this.#legend);
    this.#plot.ariaLabel = `${title}, over time`;
    this.#plot.onpointermove = this.#plot.onpointerdown = (event) => {
      const { left, width } = this.#plot.getBoundingClientRect();
      this.#pick(Math.floor(((event.clientX - left) / width) * this.#data.bars.length));
    };
    this.#plot.onpointerleave = (event) => event.pointerType === "mouse" && this.#pick(null);
    this.#plot.onblur = () => this.#pick(null);
    this.#plot.onkeydown = (event) => this.#moveByKey(event);
  }

  // `partsOf(stretch)` gives a list of `{ label, tone, value }`. They are stacked, unless they `overlap`.
  show(data) {
    this.#data = data;
    this.#draw();
  }

  #moveByKey(event) {
    const count = this.#data.bars.length;
    const here = this.#picked ?? count;
    const moves = { ArrowLeft: here - 1, ArrowRight: here + 1, Home: 0, End: count - 1, Escape: null };
    if (!(event.key in moves)) return;
    event.preventDefault();
    this.#pick(moves[event.key]);
  }

  #pick(index) {
    const picked = index === null ? null : Math.max(0, Math.min(index, this.#data.bars.length - 1));
    if (picked === this.#picked) return;
    this.#picked = picked;
    this.#draw();
  }

  #draw() {
    const { period, bars, partsOf, format, overlap, span } = this.#data;
    const columns = bars.map(partsOf);
    const heightOf = (parts) => (overlap ? Math.max(0, ...parts.map(sizeOf)) : sumOf(parts.map(sizeOf)));
    const highest = Math.max(...columns.map(heightOf));
    const top = highest ? roundedUp(highest) : 1;
    const shapes = columns.flatMap((parts, index) => shapesOf(parts, index, top, overlap));
    if (this.#picked !== null) shapes.unshift(svgElement("rect", { class: "picked", x: this.#picked, width: 1, height: 1 }));
    this.#drawing.setAttribute("viewBox", `0 0 ${bars.length} 1`);
    update(this.#drawing, shapes);
    this.#top.textContent = highest ? format(top) : "";
    this.#start.textContent = `${span} ago`;

    const bar = bars[this.#picked];
    const parts = partsOf(bar ?? period);
    const length = bars[0].seconds < 60 ? `${bars[0].seconds} s` : `${bars[0].seconds / 60} min`;
    this.#caption.textContent = bar ? `${length} from ${asClock(Date.now() - bar.secondsAgo * 1000)}` : `${length} a bar`;
    const entry = ({ label, tone, value }) => element("li", { className: `swatch ${tone}` }, label, " ", element("b", {}, format(value)));
    update(this.#legend, parts.map(entry));
    this.#plot.ariaValueMax = bars.length - 1;
    this.#plot.ariaValueNow = this.#picked ?? bars.length - 1;
    const figures = parts.map(({ label, value }) => `${label} ${format(value)}`).join(", ");
    this.#plot.ariaValueText = bar ? `${this.#caption.textContent}: ${figures}` : "Use the arrow keys to read each bar";
  }
}

// A saving can be below zero. The legend says so, and nothing is drawn.
function sizeOf({ value }) {
  return Math.max(value ?? 0, 0);
}

function shapesOf(parts, index, top, overlap) {
  let floor = 0;
  const shapes = parts.filter(sizeOf).map((part) => {
    const height = sizeOf(part) / top;
    const shape = svgElement("rect", { class: part.tone, x: index + 0.1, width: 0.8, y: 1 - floor - height, height });
    if (!overlap) floor += height;
    return shape;
  });
  return shapes.reverse(); // Of parts that overlap, the first is the lowest, and must be in front.
}
