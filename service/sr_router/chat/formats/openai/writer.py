"""Writing a reply of OpenAI's chat completions or plain completions."""

from sr_packs.chat import envelope
from sr_router.chat.reply_writer import Fields, Part, ReplyWriter
from sr_router.chat.request import ChatRequest
from sr_service.http import sse

# Clients know reasoning by one name or the other.
_FIELDS_BY_KIND = {"text": ("content",), "refusal": ("refusal",), "reasoning": ("reasoning", "reasoning_content")}


class OpenAiWriter(ReplyWriter):
    def __init__(self, request: ChatRequest, model: str, is_chat: bool) -> None:
        super().__init__(request, model)
        self._is_chat = is_chat
        self._envelope = envelope.Envelope(is_chat)
        self._role: Fields = {}
        self._call_index = -1

    def whole(self) -> Fields:
        calls = [_call(part, part.text) for part in self.parts if part.is_call]
        message: Fields = {"role": "assistant", "content": None if calls else ""}
        for kind, names in _FIELDS_BY_KIND.items():
            if text := "".join(part.text for part in self.parts if part.kind == kind):
                message |= dict.fromkeys(names, text)
        if calls:
            message["tool_calls"] = calls
        choice = self._choice("message", message) | self._ending()
        return self._envelope.whole(self.model, [choice]) | self._usage()

    def begin_stream(self) -> bytes:
        self._role = {"role": "assistant"}  # It goes out with the first delta.
        return b""

    def open_part(self, part: Part) -> bytes:
        if not part.is_call:
            return b""
        self._call_index += 1
        return self._chunk({"tool_calls": [{"index": self._call_index, **_call(part, "")}]})

    def extend_part(self, part: Part, text: str) -> bytes:
        if not part.is_call:
            return self._chunk(dict.fromkeys(_FIELDS_BY_KIND[part.kind], text))
        more = {"function": {"arguments": text}} if part.kind == "call" else {"custom": {"input": text}}
        return self._chunk({"tool_calls": [{"index": self._call_index, **more}]})

    def close_part(self, part: Part) -> bytes:
        return b""

    def end_stream(self) -> bytes:
        chunks = [self._envelope.chunk(self.model, [self._choice("delta", self._role) | self._ending()])]
        if self.request.streams_usage:
            chunks.append(self._envelope.chunk(self.model, []) | self._usage())
        return b"".join(map(sse.event, chunks)) + sse.DONE

    def _chunk(self, delta: Fields) -> bytes:
        if self._role:
            delta = self._role | delta
            self._role = {}
        return sse.event(self._envelope.chunk(self.model, [self._choice("delta", delta)]))

    def _choice(self, name: str, said: Fields) -> Fields:
        if not self._is_chat:
            return {"index": 0, "text": said.get("content") or "", "logprobs": None, "finish_reason": None}
        return {"index": 0, name: said, "logprobs": None, "finish_reason": None}

    def _ending(self) -> Fields:
        matched = {"stop_reason": self.finish.stop_sequence} if self.finish.stop_sequence else {}
        return {"finish_reason": self.finish.reason, **matched}

    def _usage(self) -> Fields:
        usage = self.usage
        fields = envelope.usage(usage.prompt_tokens, usage.completion_tokens)
        if usage.cached_tokens or usage.cache_write_tokens:
            fields["prompt_tokens_details"] = usage.prompt_details
        if usage.reasoning_tokens:
            fields["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
        return {"usage": fields}


def _call(part: Part, arguments: str) -> Fields:
    if part.kind == "custom_call":
        return {"id": part.call_id, "type": "custom", "custom": {"name": part.name, "input": arguments}}
    return {"id": part.call_id, "type": "function", "function": {"name": part.name, "arguments": arguments}}
