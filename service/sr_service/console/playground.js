// The form that asks a model, and the running of its request.
//
// Each way to try a model is an object in a try-*.js file, with:
//   label, example   of the main text box
//   parts(target)    the ids of the form's other parts that it uses
//   fit(target)      optional: called when the target is chosen
//   earlier()        optional: what stays in the result from earlier requests
//   request(target, text)  a `route` or a whole `path`, a `body`, and `draw(reply)` or `stream(response, call)`

import { duration } from "./bars.js";
import { element, quiet, trouble, ui } from "./dom.js";
import { asCurl, call, messageOf, paths } from "./server.js";
import { chat } from "./try-chat.js";
import { decisions } from "./try-decisions.js";
import { classify, embeddings, rerank } from "./try-encoders.js";
import { routing } from "./try-route.js";

const TRIALS = { decisions, classify, embeddings, rerank, generate: chat };

const targets = new Map(); // What can be asked, by its value in the menu.
const drafts = new Map(); // The text box's content, by trial.
let shownTrial;
let running; // The AbortController of the request under way.

export const surfaceName = (surface) => (surface === "generate" ? "chat" : surface);
const chosen = () => targets.get(ui.target.value);

function targetsOf(rows, { routes, chatNames }) {
  const served = rows.filter(({ state, card }) => state === "ready" && card).flatMap(({ name, card }) =>
    Object.entries(TRIALS)
      .filter(([surface]) => card.surfaces.includes(surface))
      .map(([surface, trial]) => ({ value: `${name}/${surface}`, label: `${name}: ${surfaceName(surface)}`, trial, name, card })),
  );
  return [
    ...(routes ? [{ value: "routing", label: "Router: explain a route", trial: routing }] : []),
    ...chatNames.map((name) => ({ value: `${name}/routed`, label: `Router: chat with ${name}`, trial: chat, name })),
    ...served,
  ];
}

// `off` is why the server allows no playground, if that is so.
export function offer(rows, { routes = false, chatNames = [], off = null }) {
  const before = JSON.stringify(chosen());
  const found = targetsOf(rows, { routes, chatNames });
  // A model that is down keeps its place, so that the form does not change under its user.
  ui.target.append(...found.filter(({ value }) => !targets.has(value)).map(({ label, value }) => new Option(label, value)));
  for (const target of found) targets.set(target.value, target);
  for (const option of ui.target.options) {
    const { label } = targets.get(option.value);
    const text = found.some(({ value }) => value === option.value) ? label : `${label} (not available)`;
    if (option.text !== text) option.text = text;
  }
  ui.idle.textContent = off ?? "No model is ready yet.";
  ui.fields.hidden = Boolean(off) || !targets.size;
  ui.idle.hidden = !ui.fields.hidden;
  if (JSON.stringify(chosen()) !== before) fitForm();
}

function fitForm() {
  const target = chosen();
  const { trial } = target;
  if (shownTrial) drafts.set(shownTrial, ui.text.value);
  shownTrial = trial;
  ui.text.value = drafts.get(trial) ?? trial.example;
  ui["text-label"].textContent = trial.label;
  ui.run.textContent = trial.action ?? "Run";
  // A part that is only hidden would still hold up the form with its required fields.
  for (const part of ui.fields.querySelectorAll(".part")) part.hidden = part.disabled = !trial.parts(target).includes(part.id);
  trial.fit?.(target);
}

function changeTarget() {
  running?.abort();
  fitForm();
  const earlier = shownTrial.earlier?.() ?? [];
  ui.answers.replaceChildren(...(earlier.length ? earlier : [quiet("Nothing has been asked yet.")]));
  ui.exchange.hidden = true;
}

// On a phone the result is below the form.
const reveal = () => ui.result.scrollIntoView({ block: "nearest" });

function timing(response, started) {
  const inWorker = response.headers.get("server-timing")?.match(/total;dur=([\d.]+)/)?.[1];
  const parts = [`Answered in ${duration(performance.now() - started)}`, inWorker && `${duration(Number(inWorker))} of it in the worker`];
  return element("small", { id: "timing" }, parts.filter(Boolean).join(", "));
}

async function jsonOf(response) {
  const text = await response.text();
  ui.reply.textContent = text;
  try {
    return JSON.parse(text);
  } catch {
    throw new Error(`The server answered ${response.status}, and not in JSON.`);
  }
}

async function ask(target, signal) {
  const { route, path = `${paths.asking}/${route}`, body, draw, stream } = target.trial.request(target, ui.text.value);
  const json = typeof body === "string" ? body : JSON.stringify(body, null, 2);
  ui.curl.textContent = asCurl(path, json);
  ui.reply.textContent = "";
  ui.exchange.hidden = false;
  const started = performance.now();
  const response = await call(path, { body: json, signal }).catch(() => {
    throw new Error("The server does not answer; run this again when it is back.");
  });
  const reply = response.ok && stream ? await stream(response, { started, signal }) : await jsonOf(response);
  const time = timing(response, started);
  ui.reply.textContent = JSON.stringify(reply, null, 2);
  if (!response.ok) throw new Error(messageOf(reply) ?? `The server answered ${response.status}.`);
  if (draw) ui.answers.replaceChildren(...draw(reply), time);
  reveal();
}

// Run is never really disabled, since it would lose the keyboard's focus.
function showRunning() {
  if (!running && document.activeElement === ui.stop) ui.run.focus();
  ui.run.ariaDisabled = ui.answers.ariaBusy = String(Boolean(running));
  ui.stop.hidden = !running;
}

async function run(event) {
  event.preventDefault();
  if (running) return;
  const target = chosen();
  const earlier = target.trial.earlier?.() ?? [];
  running = new AbortController();
  showRunning();
  ui.answers.replaceChildren(...earlier, quiet("Running…"));
  reveal();
  try {
    await ask(target, running.signal);
  } catch (error) {
    const outcome = running.signal.aborted ? quiet("Stopped.") : trouble(error.message);
    if (chosen().value === target.value) ui.answers.replaceChildren(...earlier, outcome);
  }
  running = null;
  showRunning();
}

ui.target.onchange = changeTarget;
ui.playground.onsubmit = run;
ui.stop.onclick = () => running?.abort(); // Closing the connection is what makes the server stop.
ui.playground.onkeydown = ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) ui.playground.requestSubmit();
};
document.addEventListener("keydown", ({ key }) => key === "Escape" && running?.abort());
