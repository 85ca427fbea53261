// Reads a streamed reply.

import { messageOf } from "./server.js";

// Gives each server-sent event's JSON. Throws if the stream reports an error.
export async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    for (const data of lines.filter((line) => line.startsWith("data:")).map((line) => line.slice("data:".length).trim())) {
      if (!data || data === "[DONE]") continue;
      const event = JSON.parse(data);
      if (event.error) throw new Error(messageOf(event) ?? data);
      yield event;
    }
  }
}
