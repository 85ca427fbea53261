"""Writing a reply of Anthropic's Messages API."""

import msgspec

from sr_router.chat.reply_codec import sent_field
from sr_router.chat.reply_writer import Fields, Part, ReplyWriter, UntranslatableReplyError, fresh_id
from sr_router.chat.request import ChatRequest
from sr_service.http.sse import typed_event

_STOP_REASONS = {"length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
# The type of a part's deltas, and the field that holds their text.
_DELTAS = {
    "text": ("text_delta", "text"),
    "refusal": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
    "custom_call": ("input_json_delta", "partial_json"),
}


class MessagesWriter(ReplyWriter):
    def __init__(self, request: ChatRequest, model: str) -> None:
        super().__init__(request, model)
        self._id = fresh_id("msg")
        match sent_field(request, "thinking"):
            case {"display": "omitted"}:
                self.shows_reasoning = False

    def whole(self) -> Fields:
        parts = filter(self.can_represent, self.parts)
        return self._message([_block(part, is_whole=True) for part in parts]) | self._ending()

    def begin_stream(self) -> bytes:
        return typed_event({"type": "message_start", "message": self._message([])})

    def open_part(self, part: Part) -> bytes:
        block = _block(part, is_whole=False)
        return typed_event({"type": "content_block_start", "index": self.part_index, "content_block": block})

    def extend_part(self, part: Part, text: str) -> bytes:
        if part.is_call and part.data.isspace():
            return b""  # Anthropic's client parses the arguments as they grow, and fails on white space alone.
        kind, name = _DELTAS[part.kind]
        return typed_event(
            {"type": "content_block_delta", "index": self.part_index, "delta": {"type": kind, name: text}}
        )

    def close_part(self, part: Part) -> bytes:
        return typed_event({"type": "content_block_stop", "index": self.part_index})

    def end_stream(self) -> bytes:
        ending = {"type": "message_delta", "delta": self._ending(), "usage": self._usage()}
        return typed_event(ending) + typed_event({"type": "message_stop"})

    def can_represent(self, part: Part) -> bool:
        """`input` cannot hold truncated arguments, and an empty object in their place would be runnable."""
        return not (self.was_cut and part.is_call) or part.holds_object

    def check_call(self, call: Part) -> None:
        if not (call.holds_object or self.was_cut):
            raise UntranslatableReplyError("a tool call's arguments are not a JSON object; try again")

    def _message(self, content: list[Fields]) -> Fields:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._usage(),
        }

    def _ending(self) -> Fields:
        if reason := _STOP_REASONS.get(self.finish.reason):
            return {"stop_reason": reason, "stop_sequence": None}
        if any(part.kind == "refusal" for part in self.parts):
            return {"stop_reason": "refusal", "stop_sequence": None}
        matched = self.finish.stop_sequence
        return {"stop_reason": "stop_sequence" if matched else "end_turn", "stop_sequence": matched}

    def _usage(self) -> Fields:
        """Here the input's count leaves out what was read from the prompt cache or written to it."""
        usage = self.usage
        fields: Fields = {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.completion_tokens,
        }
        if usage.reasoning_tokens:
            fields["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
        return fields


def _block(part: Part, is_whole: bool) -> Fields:
    """A stream's block starts empty."""
    if part.is_call:
        arguments = msgspec.Raw(bytes(part.data)) if is_whole else {}
        return {"type": "tool_use", "id": part.call_id, "name": part.name, "input": arguments}
    text = part.text if is_whole else ""
    if part.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": ""}  # Only Anthropic can sign one.
    return {"type": "text", "text": text}
