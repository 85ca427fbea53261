// Marks spans in their text. Offsets count code points and a string's indices UTF-16 units, so the text is an array here.

import { bar } from "./bars.js";
import { element, quiet } from "./dom.js";

// In a script without spaces a word has no visible end, and a mark must not grow to the whole sentence.
const UNSPACED = /[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}]/u;
const OF_A_WORD = /(?!\p{Variation_Selector})[\p{L}\p{N}\p{M}]/u;
const INSIDE_A_NAME = /^[-‐‑'’.]?$/u;

const spellsAWord = (point = "") => OF_A_WORD.test(point) && !UNSPACED.test(point);

function toWholeWords(points, span) {
  let { start, end } = span;
  while (spellsAWord(points[start]) && spellsAWord(points[start - 1])) start--;
  while (spellsAWord(points[end - 1]) && spellsAWord(points[end])) end++;
  return { ...span, start, end };
}

// A tagger labels each piece by itself, and often starts anew inside a name: "Jean" and "Luc Picard", or "J" and ". Tolkien".
function joined(points, spans) {
  const names = [];
  for (const span of spans.map((span) => toWholeWords(points, span))) {
    const last = names.at(-1);
    const overlaps = last && span.start < last.end;
    const goesOn = last?.label === span.label && INSIDE_A_NAME.test(points.slice(last.end, span.start).join(""));
    if (overlaps || goesOn) {
      const likelier = span.probability > last.probability ? span : last;
      Object.assign(last, { end: Math.max(last.end, span.end), label: likelier.label, probability: likelier.probability });
    } else {
      names.push(span);
    }
  }
  return names;
}

// `marks` are in `text`. The `others` are in one part of a JSON state, and their offsets count from that part's start.
function placed(text, spans) {
  const points = [...text];
  const textOf = ({ start, end }) => points.slice(start, end).join("");
  const isInText = (span) => !span.text || span.text === textOf(span);
  const inOrder = spans.filter(isInText).toSorted((a, b) => a.start - b.start);
  const marks = joined(points, inOrder).map((name) => ({ ...name, text: textOf(name) }));
  return { marks, others: spans.filter((span) => !isInText(span)) };
}

export function markedText(text, spans) {
  const points = [...text];
  const pieces = [];
  let done = 0;
  for (const { label, start, end, text: found } of placed(text, spans).marks) {
    const mark = element("mark", {}, found);
    mark.dataset.label = label;
    pieces.push(points.slice(done, start).join(""), mark);
    done = end;
  }
  return element("p", { className: "marked", dir: "auto" }, pieces, points.slice(done).join(""));
}

export function drawSpans(text, spans) {
  if (!spans.length) return [quiet("No spans.")];
  const { marks, others } = placed(text, spans);
  return [markedText(text, spans), ...[...marks, ...others].map((span) => bar(`${span.label}: ${span.text}`, span.probability))];
}
