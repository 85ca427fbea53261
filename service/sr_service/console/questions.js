// The form's list of questions for a decision model.

import { ui } from "./dom.js";

const TYPE_NAMES = { choice: "choice", noul: "yes/no", score: "score", span: "span" };
const OPTION_HINTS = {
  choice: "One option a line, as name or name: description",
  score: "One level a line, lowest first",
  span: "One label a line, as name or name: description",
};
const EXAMPLES = [
  {
    type: "choice",
    instructions: "Which team should handle this?",
    criteria: { billing: "charges and refunds", shipping: "late or lost parcels", support: "the product does not work" },
  },
  { type: "noul", instructions: "Does the customer ask for a refund?" },
];

// A student answers only the very wording that it learned, which a row cannot always spell. So a row keeps it until it is edited.
const unedited = new WeakMap();
let card;
let isEdited = false;

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

// The options or levels of a question in any of its spellings, as {key, description}.
export function optionsOf({ type, criteria, choices, levels }) {
  if (type === "noul") return [];
  if (type === "score") return (levels ?? criteria ?? []).map((level) => ({ key: asText(level) }));
  return choices ?? Object.entries(criteria ?? {}).map(([key, description]) => ({ key, description }));
}

function fitRow({ children: [menu, , , lines] }) {
  for (const option of menu.options) option.disabled = !card.question_types.includes(option.value);
  lines.hidden = lines.disabled = menu.value === "noul";
  lines.placeholder = OPTION_HINTS[menu.value] ?? "";
}

function addRow(question) {
  const row = ui.question.content.firstElementChild.cloneNode(true);
  const [menu, instructions, remove, lines] = row.children;
  menu.append(...Object.entries(TYPE_NAMES).map(([type, name]) => new Option(name, type)));
  menu.value = question.type;
  instructions.value = asText(question.instructions ?? "");
  lines.value = optionsOf(question).map(({ key, description }) => (description ? `${key}: ${asText(description)}` : key)).join("\n");
  unedited.set(row, question);
  row.oninput = () => {
    isEdited = true;
    unedited.delete(row);
    fitRow(row);
  };
  remove.onclick = () => {
    isEdited = true;
    row.remove();
    ui.add.focus();
  };
  fitRow(row);
  ui.questions.append(row);
  return row;
}

function startOver() {
  ui.questions.replaceChildren();
  Object.values(card.student?.questions ?? EXAMPLES).forEach(addRow);
  isEdited = false;
}

// What the user has typed is kept for the next model.
export function fitQuestions(chosenCard) {
  card = chosenCard;
  ui.learned.hidden = !card.student;
  if (isEdited) [...ui.questions.children].forEach(fitRow);
  else startOver();
}

// An object would put names such as "10" and "2" in numeric order, and the order is part of the prompt.
function readRow({ children: [menu, instructions, , box] }) {
  const lines = box.value.split("\n").map((line) => line.trim()).filter(Boolean);
  const options = lines.map((line) => line.match(/^(.+?)(?::\s+(.*))?$/s)).map(([, key, description]) => ({ key, description }));
  const own = {
    choice: { choices: options },
    score: { criteria: lines },
    span: { criteria: Object.fromEntries(options.map(({ key, description }) => [key, description ?? null])) },
  };
  return { type: menu.value, instructions: instructions.value, ...own[menu.value] };
}

export function readQuestions() {
  return Object.fromEntries([...ui.questions.children].map((row, index) => [`q${index + 1}`, unedited.get(row) ?? readRow(row)]));
}

export function titleOf({ instructions }) {
  return asText(instructions ?? "");
}

ui.learned.onclick = startOver;
ui.add.onclick = () => {
  isEdited = true;
  addRow({ type: "noul" }).querySelector("input").focus();
};
