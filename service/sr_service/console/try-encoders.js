// Classifying, embedding and reranking.

import { bar, bars, percent } from "./bars.js";
import { element, trouble, ui } from "./dom.js";
import { chosenImages, drawImages, takesImages } from "./images.js";
import { drawSpans } from "./spans.js";

const MOST_COMPARED = 32; // Every pair is drawn.
const TIERS = { ngrams: "its n-grams alone, with no pass of the encoder", encoder: "its encoder" };
const FAILURES = { max_length_exceeded: "it is too long for this model; shorten it" };

const linesOf = (text) => text.split("\n").filter((line) => line.trim());
const failureOf = ({ error, message }) => message ?? FAILURES[error] ?? error;
const isGrounded = (card) => Boolean(card.heads?.[0]?.inputs.includes("grounded"));

function drawLearned({ familiarity, unfamiliar, answered_by: tier }) {
  const warning = "Unfamiliar: this text is unlike what the model learned, so do not trust these probabilities.";
  return [
    ...(unfamiliar ? [element("p", { className: "warning" }, warning)] : []),
    element("small", { className: "author" }, `Answered by ${TIERS[tier] ?? tier}. Familiarity ${percent(familiarity)}.`),
  ];
}

function drawClasses({ labels, results: [result] }, text) {
  if (result.error) return [trouble(`The text failed: ${failureOf(result)}`)];
  if (result.spans) return drawSpans(text, result.spans);
  const values = result.probabilities ?? result.scores;
  const pairs = labels.map((label, index) => [label, values[index]]).toSorted((a, b) => b[1] - a[1]);
  return [...("unfamiliar" in result ? drawLearned(result) : []), ...bars(pairs)];
}

export const classify = {
  label: "Text",
  example: "I was charged twice, says Jean-Luc Picard of Paris, and I want my money back.",
  parts: ({ card }) => [isGrounded(card) && "grounding"],
  request({ name, card }, text) {
    const input = isGrounded(card) ? { context: ui.context.value, question: ui["context-question"].value, answer: text } : text;
    return { route: "classify", body: { model: name, input }, draw: (reply) => drawClasses(reply, text) };
  },
};

function cosine(a, b) {
  const dot = (x, y) => x.reduce((sum, value, index) => sum + value * y[index], 0);
  return dot(a, b) / (Math.sqrt(dot(a, a) * dot(b, b)) || 1);
}

function drawLikeness({ data }, names) {
  const items = data.map((item) => ({ ...item, name: names[item.index] }));
  const embedded = items.filter((item) => !item.error);
  const pairs = embedded.flatMap((a, index) => embedded.slice(index + 1).map((b) => ({ a, b, alike: cosine(a.embedding, b.embedding) })));
  const drawPair = ({ a, b, alike }, place) => bar(`${a.name}\n${b.name}`, alike, { top: place === 0, shown: alike.toFixed(3) });
  return [
    ...items.filter((item) => item.error).map((item) => trouble(`Input ${item.index + 1} failed: ${failureOf(item)}`)),
    element("h3", {}, "The most alike first"),
    element("small", {}, `The cosine of each pair's vectors, which have ${embedded[0]?.embedding.length ?? "no"} numbers`),
    element("div", { className: "ranked" }, pairs.toSorted((x, y) => y.alike - x.alike).map(drawPair)),
  ];
}

export const embeddings = {
  label: "Texts, one a line",
  example: "How do I reset my password?\nI forgot my login details.\nThe parcel has not arrived.\nWhere is my delivery?",
  parts: ({ card }) => [takesImages(card) && "imaging"],
  request({ name, card }, text) {
    const texts = linesOf(text);
    const images = takesImages(card) ? chosenImages() : [];
    const input = [...texts, ...images.map(({ url }) => ({ type: "image_url", image_url: { url } }))];
    if (input.length < 2 || input.length > MOST_COMPARED) {
      throw new Error(`The page compares 2 to ${MOST_COMPARED} inputs, and this is ${input.length}; write one text a line.`);
    }
    const names = [...texts, ...images.map((image) => image.name)];
    return { route: "embeddings", body: { model: name, input }, draw: (reply) => [...drawImages(images), ...drawLikeness(reply, names)] };
  },
};

function drawRanking({ results }, documents) {
  const drawResult = (result, place) => {
    if (result.error) return trouble(`Document ${result.index + 1} failed: ${failureOf(result)}`);
    return bar(documents[result.index], result.relevance_score, { top: place === 0, shown: result.relevance_score.toFixed(3) });
  };
  return [element("h3", {}, "The most relevant first"), element("div", { className: "ranked numbered" }, results.map(drawResult))];
}

export const rerank = {
  label: "Query",
  example: "How do I reset my password?",
  parts: () => ["ranking"],
  request({ name }, query) {
    const documents = linesOf(ui.documents.value);
    return { route: "rerank", body: { model: name, query, documents }, draw: (reply) => drawRanking(reply, documents) };
  },
};
