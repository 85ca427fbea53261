"""What a model said, as a server of each format would send it. It shares no code with the product's writers."""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict
    id: str = "call_1"

    @property
    def json(self):
        return json.dumps(self.arguments, ensure_ascii=False)


@dataclass
class Said:
    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    refusal: str = ""  # Messages has it as text, with its own stop reason.
    is_cut: bool = False  # By the length limit.
    stop_sequence: str | None = None  # Responses has none.
    prompt_tokens: int = 1000  # With the cached ones.
    cached_tokens: int = 0
    reply_tokens: int = 500
    # These two shape only a stream.
    piece: int = field(default=3, compare=False)  # The characters in a delta.
    error: str | None = field(default=None, compare=False)  # It is sent in place of the ending.

    def pieces(self, text):
        return [text[start : start + self.piece] for start in range(0, len(text), self.piece)]


def _event(fields, named=True):
    name = f"event: {fields['type']}\n" if named else ""
    return f"{name}data: {json.dumps(fields, ensure_ascii=False)}\n\n".encode()


class Chat:
    """As vLLM speaks it."""

    def whole(self, said, model):
        message = {"role": "assistant", "content": said.text or None, "refusal": said.refusal or None}
        message |= {"reasoning": said.reasoning or None, "tool_calls": [self._call(c, c.json) for c in said.calls]}
        choice = {"index": 0, "message": message, **self._ending(said)}
        return self._head("chat.completion", model) | {"choices": [choice], "usage": self._usage(said)}

    def stream(self, said, model):
        head = self._head("chat.completion.chunk", model)
        deltas = [{"role": "assistant", "content": ""}]
        for name, text in (("reasoning", said.reasoning), ("content", said.text), ("refusal", said.refusal)):
            deltas += [{name: piece} for piece in said.pieces(text)]
        for index, call in enumerate(said.calls):
            deltas.append({"tool_calls": [{"index": index, **self._call(call, "")}]})
            deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in said.pieces(call.json)]
        chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        if said.error:
            chunks.append(self.error(said.error))
        else:
            chunks.append(head | {"choices": [{"index": 0, "delta": {}, **self._ending(said)}]})
            chunks.append(head | {"choices": [], "usage": self._usage(said)})
        return [*(_event(chunk, named=False) for chunk in chunks), b"data: [DONE]\n\n"]

    def error(self, message):
        return {"error": {"message": message, "type": "server_error"}}

    def _head(self, kind, model):
        return {"id": "chatcmpl-1", "object": kind, "created": 0, "model": model}

    def _call(self, call, arguments):
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

    def _ending(self, said):
        reason = "length" if said.is_cut else "tool_calls" if said.calls else "stop"
        return {"finish_reason": reason, "stop_reason": said.stop_sequence}

    def _usage(self, said):
        return {
            "prompt_tokens": said.prompt_tokens,
            "completion_tokens": said.reply_tokens,
            "total_tokens": said.prompt_tokens + said.reply_tokens,
            "prompt_tokens_details": {"cached_tokens": said.cached_tokens},
        }


class Responses:
    """As OpenAI speaks it, with reasoning as a summary."""

    def __init__(self):
        self._count = 0

    def whole(self, said, model):
        self._count += 1
        return {
            "id": f"resp_backend{self._count}",
            "object": "response",
            "created_at": 0,
            "model": model,
            "status": "incomplete" if said.is_cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if said.is_cut else None,
            "error": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "output": [{"id": f"item_{index}", **item} for index, item in enumerate(self._items(said))],
            "usage": {
                "input_tokens": said.prompt_tokens,
                "input_tokens_details": {"cached_tokens": said.cached_tokens},
                "output_tokens": said.reply_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": said.prompt_tokens + said.reply_tokens,
            },
        }

    def stream(self, said, model):
        response = self.whole(said, model)
        begun = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        events = [("created", {"response": begun}), ("in_progress", {"response": begun})]
        for index, item in enumerate(response["output"]):
            place = {"item_id": item["id"], "output_index": index}
            empty = {name: type(item[name])() for name in ("arguments", "summary", "content") if name in item}
            events.append(("output_item.added", {"output_index": index, "item": item | empty}))
            events += [(kind, place | fields) for kind, fields in self._item_events(item, said)]
            events.append(("output_item.done", {"output_index": index, "item": item}))
        if said.error:
            response = begun | {"status": "failed", "error": {"code": "server_error", "message": said.error}}
        events.append((response["status"], {"response": response}))
        return [
            _event({"type": f"response.{kind}", "sequence_number": number, **fields})
            for number, (kind, fields) in enumerate(events)
        ]

    def error(self, message):
        return {"error": {"message": message, "type": "server_error", "param": None, "code": None}}

    def _items(self, said):
        if said.reasoning:
            yield {"type": "reasoning", "summary": [{"type": "summary_text", "text": said.reasoning}]}
        parts = [{"type": "output_text", "text": said.text, "annotations": []}] if said.text else []
        parts += [{"type": "refusal", "refusal": said.refusal}] if said.refusal else []
        if parts:
            yield {"type": "message", "role": "assistant", "status": "completed", "content": parts}
        for call in said.calls:
            yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.json}

    def _item_events(self, item, said):
        if item["type"] == "function_call":
            yield from (("function_call_arguments.delta", {"delta": piece}) for piece in said.pieces(item["arguments"]))
            yield "function_call_arguments.done", {"arguments": item["arguments"]}
            return
        listed, of_part = ("summary", "reasoning_summary_part") if "summary" in item else ("content", "content_part")
        for index, part in enumerate(item[listed]):
            place = {f"{listed}_index": index}
            of_text = "reasoning_summary_text" if listed == "summary" else part["type"]
            name = "refusal" if "refusal" in part else "text"
            more = {"logprobs": []} if of_text == "output_text" else {}
            yield f"{of_part}.added", place | {"part": part | {name: ""}}
            yield from ((f"{of_text}.delta", place | more | {"delta": piece}) for piece in said.pieces(part[name]))
            yield f"{of_text}.done", place | more | {name: part[name]}
            yield f"{of_part}.done", place | {"part": part}


class Messages:
    """As Anthropic speaks it."""

    def whole(self, said, model):
        content = [{"type": "thinking", "thinking": said.reasoning, "signature": "c2lnbmVk"}] if said.reasoning else []
        content += [{"type": "text", "text": text} for text in (said.text, said.refusal) if text]
        content += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in said.calls]
        reasons = {
            "max_tokens": said.is_cut,
            "tool_use": said.calls,
            "refusal": said.refusal,
            "stop_sequence": said.stop_sequence,
        }
        return {
            "id": "msg_backend",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": next((reason for reason, holds in reasons.items() if holds), "end_turn"),
            "stop_sequence": said.stop_sequence,
            "usage": {
                "input_tokens": said.prompt_tokens - said.cached_tokens,
                "cache_read_input_tokens": said.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": said.reply_tokens,
            },
        }

    def stream(self, said, model):
        message = self.whole(said, model)
        ending = {name: message[name] for name in ("stop_reason", "stop_sequence")}
        begun = message | dict.fromkeys(ending) | {"content": [], "usage": message["usage"] | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
        for index, block in enumerate(message["content"]):
            empty = {name: type(block[name])() for name in ("text", "thinking", "signature", "input") if name in block}
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in self._deltas(block, said)]
            events.append({"type": "content_block_stop", "index": index})
        if said.error:
            events.append(self.error(said.error))
        else:
            events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": said.reply_tokens}})
            events.append({"type": "message_stop"})
        return [_event(event) for event in events]

    def error(self, message):
        return {"type": "error", "error": {"type": "api_error", "message": message}}

    def _deltas(self, block, said):
        kind = block["type"]
        if kind == "tool_use":
            arguments = json.dumps(block["input"], ensure_ascii=False) if block["input"] else ""
            return [{"type": "input_json_delta", "partial_json": piece} for piece in ("", *said.pieces(arguments))]
        signed = [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
        return [{"type": f"{kind}_delta", kind: piece} for piece in said.pieces(block[kind])] + signed


# By `api_format`.
SPELLINGS = {"chat_completions": Chat(), "responses": Responses(), "messages": Messages()}


def spelling_at(path):
    return SPELLINGS.get(path.partition("?")[0].rpartition("/")[2], SPELLINGS["chat_completions"])
