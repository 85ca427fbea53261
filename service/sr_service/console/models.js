// The table of models, and the notice of what is down.

import { element, ui, update } from "./dom.js";
import { offer, surfaceName } from "./playground.js";
import { onStatus } from "./status.js";

const COMING_UP = ["starting", "loading", "warming", "unknown"];

function ofWorker({ data }) {
  const rows = data.map((card) => ({ name: card.id, state: card.status, reason: card.reason, card, replicas: [] }));
  return { title: "Worker", rows, playground: {} };
}

function ofFrontEnd(status) {
  const remote = status.remote_models.map(({ backends, ...model }) => ({ ...model, replicas: backends, isRemote: true }));
  return {
    title: `${status.mode === "router" ? "Router" : "Engine"} mode, ${status.phase}`,
    rows: [...status.model_deployments, ...remote],
    reloadError: status.reload_error,
    playground: { routes: status.mode === "router", chatNames: status.playground_chat, off: status.playground_off },
  };
}

function stateOf(state) {
  const tone = state === "ready" ? "ready" : COMING_UP.includes(state) ? "quiet" : "trouble";
  return element("span", { className: `state ${tone}` }, state);
}

function modelRow({ name, state, reason, card, artifact, replicas, isRemote }) {
  const ready = replicas.filter((replica) => replica.state === "ready").length;
  const notes = [reason, replicas.length > 1 && `${ready} of ${replicas.length} ${isRemote ? "back ends" : "replicas"}`];
  const source = isRemote ? replicas.map((backend) => backend.name).join(", ") : (card?.repo ?? artifact);
  const cells = [
    [name, element("small", {}, source), card?.student && element("small", {}, `with the student ${card.student.name}`)],
    [stateOf(state), element("small", {}, notes.filter(Boolean).join("; "))],
    isRemote ? "chat" : card?.surfaces.map(surfaceName).join(", "),
    isRemote ? "remote" : [card?.device, card?.dtype].filter(Boolean).join(", "),
    card?.threads,
  ];
  return element("tr", {}, cells.map((cell) => element("td", {}, cell)));
}

function problemsOf({ name, state, reason, replicas }) {
  const isDown = (part) => part.state !== "ready" && !COMING_UP.includes(part.state);
  const sentence = (subject, part) => `${subject} is ${part.state}${part.reason ? `: ${part.reason}` : ""}`;
  if (isDown({ state })) return [sentence(name, { state, reason })];
  return replicas.filter(isDown).map((replica) => sentence(`${replica.name}, of ${name},`, replica));
}

function notify(problems) {
  update(ui.notice, problems.map((problem) => element("p", {}, problem)));
}

onStatus((status) => {
  document.body.classList.toggle("offline", !status);
  if (!status) {
    ui.mode.textContent = "Not connected";
    notify(["The server does not answer. This page keeps trying, and shows what it last knew."]);
    return;
  }
  const { title, rows, reloadError, playground } = status.model_deployments ? ofFrontEnd(status) : ofWorker(status);
  if (ui.mode.textContent !== title) ui.mode.textContent = title;
  update(ui.models, rows.map(modelRow));
  notify([...rows.flatMap(problemsOf), ...(reloadError ? [`The last reload failed: ${reloadError}`] : [])]);
  offer(rows, playground);
});
