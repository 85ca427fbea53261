// A streamed conversation with a chat model, or with whichever model the router picks.

import { duration } from "./bars.js";
import { element, quiet, trouble, ui } from "./dom.js";
import { eventsOf } from "./events.js";

const DRAW_MS = 50;
const LEADING_THOUGHTS = /^\s*<think>(.*?)(?:<\/think>\s*|$)/s;
const ROUTE_HEADERS = { "selected-model": "Model", "selected-decision": "Decision", "response-path": "Path" };

const conversations = new Map(); // By the target's value in the menu.
let conversation;

function open({ value }) {
  if (!conversations.has(value)) conversations.set(value, { messages: [], log: element("div", { className: "conversation", tabIndex: 0 }) });
  conversation = conversations.get(value);
}

// A back end with no reasoning parser leaves the thoughts at the start of the text.
function apart({ content, reasoning }) {
  const found = content.match(LEADING_THOUGHTS);
  return found ? { reasoning: reasoning + found[1], content: content.slice(found[0].length) } : { content, reasoning };
}

function factsOf(response, { firstMs, totalMs, tokens, finish }) {
  const route = Object.entries(ROUTE_HEADERS).map(([name, label]) => [label, response.headers.get(`x-vsr-${name}`)]);
  return [
    ...route.filter(([, value]) => value && value !== "upstream").map(([label, value]) => `${label}: ${value}`),
    firstMs && `First token after ${duration(firstMs)}`,
    tokens && `${tokens} tokens in ${duration(totalMs)}`,
    finish === "length" && "Cut off at the limit of tokens",
  ].filter(Boolean);
}

// Text that is there already stays, so that it can be selected while more comes.
function grow(node, text) {
  const shown = node.textContent;
  if (!text.startsWith(shown)) node.textContent = text;
  else if (text !== shown) node.append(text.slice(shown.length));
}

// One reply on the page, which grows as it comes.
function replyView(log) {
  const thoughts = element("p", { dir: "auto" });
  const folder = element("details", { className: "reasoning", open: true, hidden: true }, element("summary", {}, "Reasoning"), thoughts);
  const words = element("p", { className: "said", dir: "auto" });
  const node = element("div", { className: "turn assistant" }, folder, words);
  const following = (change) => {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    change();
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  };
  const show = ({ content, reasoning }) => following(() => {
    folder.hidden = !reasoning.trim();
    grow(thoughts, reasoning.trim());
    grow(words, content);
  });
  return { node, show, note: (child) => following(() => node.append(child)) };
}

async function readReply(response, reply, started) {
  for await (const { choices, usage } of eventsOf(response)) {
    const { delta, text, finish_reason: finish } = choices?.[0] ?? {};
    reply.content += delta?.content ?? text ?? "";
    reply.reasoning += delta?.reasoning ?? delta?.reasoning_content ?? "";
    reply.finish ??= finish;
    reply.tokens = usage?.completion_tokens ?? reply.tokens;
    if (reply.content || reply.reasoning) reply.firstMs ??= performance.now() - started;
  }
  reply.totalMs = performance.now() - started;
  if (!reply.finish) throw new Error("The reply broke off before its end.");
}

async function converse({ messages, log }, text, response, { started, signal }) {
  const reply = { content: "", reasoning: "" };
  const view = replyView(log);
  log.append(element("p", { className: "turn user", dir: "auto" }, text), view.node);
  ui.answers.replaceChildren(log);
  log.scrollTop = log.scrollHeight;
  log.scrollIntoView({ block: "nearest" });
  if (ui.text.value === text) ui.text.value = "";
  // Drawing every token of a fast model would freeze the page, and Stop with it.
  const drawing = setInterval(() => view.show(apart(reply)), DRAW_MS);
  try {
    await readReply(response, reply, started);
  } catch (error) {
    view.note(signal.aborted ? quiet("Stopped.") : trouble(error instanceof TypeError ? "The connection was lost." : error.message));
  }
  clearInterval(drawing);
  view.show(apart(reply));
  view.note(element("small", {}, factsOf(response, reply).join(" · ")));
  const { content, reasoning } = apart(reply);
  // Many back ends refuse an empty turn, so a question with no answer is left out too.
  if (content) messages.push({ role: "user", content: text }, { role: "assistant", content });
  return { content, reasoning, finish_reason: reply.finish ?? null };
}

export const chat = {
  label: "Message",
  example: "Why is the sky blue?",
  action: "Send",
  parts: () => ["chatting"],
  fit: open,
  earlier: () => (conversation.log.children.length ? [conversation.log] : []),
  request({ name, card }, text) {
    const ongoing = conversation;
    const messages = [...ongoing.messages, { role: "user", content: text }];
    const common = { max_tokens: ui["max-tokens"].valueAsNumber || undefined, stream: true, stream_options: { include_usage: true } };
    const stream = (response, call) => converse(ongoing, text, response, call);
    if (!card) return { route: "routed/chat/completions", body: { model: name, messages, ...common }, stream };
    if (card.chat_template === false) return { route: "completions", body: { model: name, prompt: text, ...common }, stream };
    return { route: "chat/completions", body: { model: name, messages, include_reasoning: true, ...common }, stream };
  },
};

ui["new-chat"].onclick = () => {
  ui.stop.click();
  conversation.messages = [];
  conversation.log.replaceChildren();
  ui.answers.replaceChildren(quiet("This is a new conversation."));
  ui.text.focus();
};
