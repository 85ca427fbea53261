// Questions about a state, for a decision model and its student.

import { bars } from "./bars.js";
import { element } from "./dom.js";
import { chosenImages, drawImages, takesImages } from "./images.js";
import { fitQuestions, optionsOf, readQuestions, titleOf } from "./questions.js";
import { drawSpans } from "./spans.js";

// JSON goes in as it was typed: parsing it would round long numbers and reorder numeric keys.
function stateAsJson(text) {
  try {
    if (JSON.parse(text) instanceof Object) return text.trim();
  } catch {}
  return JSON.stringify(text);
}

function drawAnswer(question, { noul, probabilities, score }, spans, text) {
  const keys = optionsOf(question).map(({ key }) => key);
  const drawn = {
    noul: () => bars([["yes", noul], ["no", 1 - noul]]),
    choice: () => bars(keys.map((key) => [key, probabilities[key]])),
    score: () => [...bars(keys.map((level, index) => [level, probabilities[index]])), element("small", {}, `Score ${score.toFixed(2)}`)],
    span: () => drawSpans(text, spans),
  };
  return drawn[question.type]();
}

function author({ answered_by: student }, teacher) {
  return element("small", { className: "author" }, student ? `Answered by the student, ${student}` : `Answered by the teacher, ${teacher}`);
}

export const decisions = {
  label: "State, as text or JSON",
  example: "I was charged twice for my order and I want my money back.",
  parts: ({ card }) => ["asking", takesImages(card) && "imaging"],
  fit: ({ card }) => fitQuestions(card),
  request({ name, card }, text) {
    const questions = readQuestions();
    const images = takesImages(card) ? chosenImages() : [];
    const fields = { model: name, questions, images: images.length ? images.map(({ url }) => url) : undefined };
    const body = `{\n  "state": ${stateAsJson(text)},${JSON.stringify(fields, null, 2).slice(1)}`;
    const draw = ({ answers, spans }) => [
      ...drawImages(images),
      ...Object.entries(questions).flatMap(([id, question]) => [
        element("h3", {}, titleOf(question)),
        ...(card.student ? [author(answers[id], name)] : []),
        ...drawAnswer(question, answers[id], spans?.[id], text),
      ]),
    ];
    return { route: "systemone", body, draw };
  },
};
