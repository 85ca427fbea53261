"""Writing a reply of OpenAI's Responses API."""

import time

from sr_router.chat.formats.responses import namespaces
from sr_router.chat.reply_codec import sent_field
from sr_router.chat.reply_writer import Fields, Part, ReplyWriter, fresh_id
from sr_router.chat.request import ChatRequest
from sr_router.errors import RouterError
from sr_service.http.sse import typed_event

# The request's fields that a response repeats, each with its value if the request has none.
_ECHOED: Fields = {
    "parallel_tool_calls": True,
    "reasoning": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "truncation": "disabled",
}
# Likewise. These do not shape the answer, so they may differ between two requests that the cache takes for one.
_STORAGE_LABELS: Fields = {"previous_response_id": None, "store": True}
_ECHOED_LABELS: Fields = {"metadata": {}, **_STORAGE_LABELS}
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ID_PREFIXES = {"text": "msg", "refusal": "msg", "reasoning": "rs", "call": "fc", "custom_call": "ctc"}
# What a part's events are called, and the field in which the last of them has the whole text.
_EVENTS = {
    "text": ("response.output_text", "text"),
    "refusal": ("response.refusal", "refusal"),
    "reasoning": ("response.reasoning_text", "text"),
    "call": ("response.function_call_arguments", "arguments"),
    "custom_call": ("response.custom_tool_call_input", "input"),
}


def identity(request: ChatRequest) -> Fields:
    """The fields that are a new response's own, even if its output comes from the cache."""
    return {"id": fresh_id("resp"), "created_at": int(time.time()), **_echo(request, _ECHOED_LABELS)}


def storage_labels(request: ChatRequest) -> Fields:
    return _echo(request, _STORAGE_LABELS)


def build_error(error: RouterError) -> Fields:
    """Build the `error` field of a failed response."""
    code = "rate_limit_exceeded" if error.status == 429 else "server_error"
    if error.code == "context_length_exceeded":
        code = error.code  # Codex retries a server_error, which cannot succeed here.
    return {"code": code, "message": error.message}


class ResponsesWriter(ReplyWriter):
    """Each part is an item of the output."""

    def __init__(self, request: ChatRequest, model: str) -> None:
        super().__init__(request, model)
        self._head = {
            **identity(request),
            "object": "response",
            "model": model,
            **_echo(request, _ECHOED),
            "max_output_tokens": request.sampling.max_tokens or request.sampling.max_completion_tokens,
            "temperature": request.sampling.temperature,
            "top_p": request.sampling.top_p,
            "instructions": None,  # By now they may hold the route's system prompt, which is not the caller's to see.
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }
        self._members = namespaces.members(request)
        self._item_ids: dict[Part, str] = {}
        self._place: Fields = {}  # Where the open part stands, as each of its events says.
        self._sequence_number = -1

    def whole(self) -> Fields:
        response = self._response("incomplete" if self.was_cut else "completed") | {"usage": self._usage()}
        if self.was_cut:
            response["incomplete_details"] = {"reason": _INCOMPLETE_REASONS[self.finish.reason]}
        return response

    def begin_stream(self) -> bytes:
        response = self._head | {"status": "in_progress", "output": []}
        return self._event("response.created", response=response) + self._event(
            "response.in_progress", response=response
        )

    def open_part(self, part: Part) -> bytes:
        item = self._item(part, "") | {"status": "in_progress"}
        self._place = {"item_id": item["id"], "output_index": self.part_index}
        if part.is_call:
            return self._event("response.output_item.added", output_index=self.part_index, item=item)
        self._place["content_index"] = 0
        added = self._event("response.output_item.added", output_index=self.part_index, item=item | {"content": []})
        return added + self._event("response.content_part.added", **self._place, part=_content(part, ""))

    def extend_part(self, part: Part, text: str) -> bytes:
        return self._text_event(part, "delta", {"delta": text})

    def close_part(self, part: Part) -> bytes:
        text = part.text
        events = self._text_event(part, "done", {_EVENTS[part.kind][1]: text})
        if not part.is_call:
            events += self._event("response.content_part.done", **self._place, part=_content(part, text))
        return events + self._event(
            "response.output_item.done", output_index=self.part_index, item=self._item(part, text)
        )

    def end_stream(self) -> bytes:
        response = self.whole()
        return self._event(f"response.{response['status']}", response=response)

    def fail_stream(self, error: RouterError) -> bytes:
        return self._event("response.failed", response=self._response("failed") | {"error": build_error(error)})

    def _response(self, status: str) -> Fields:
        return self._head | {"status": status, "output": [self._item(part, part.text) for part in self.parts]}

    def _item(self, part: Part, text: str) -> Fields:
        if part not in self._item_ids:
            self._item_ids[part] = fresh_id(_ID_PREFIXES[part.kind])
        is_truncated = self.was_cut and (part is self.parts[-1] or (part.kind == "call" and not part.holds_object))
        is_complete = part.is_closed and not is_truncated
        item = {"id": self._item_ids[part], "status": "completed" if is_complete else "incomplete"}
        match part.kind:
            case "call":
                return {"type": "function_call", **item, **self._called(part), "arguments": text}
            case "custom_call":
                return {"type": "custom_tool_call", **item, **self._called(part), "input": text}
            case "reasoning":
                return {"type": "reasoning", **item, "summary": [], "content": [_content(part, text)]}
        return {"type": "message", **item, "role": "assistant", "content": [_content(part, text)]}

    def _called(self, call: Part) -> Fields:
        if member := self._members.get(call.name):
            return {"call_id": call.call_id, "namespace": member.namespace, "name": member.name}
        return {"call_id": call.call_id, "name": call.name}

    def _text_event(self, part: Part, stage: str, fields: Fields) -> bytes:
        if part.kind == "text":
            fields["logprobs"] = []
        return self._event(f"{_EVENTS[part.kind][0]}.{stage}", **self._place, **fields)

    def _event(self, kind: str, **fields: object) -> bytes:
        self._sequence_number += 1
        return typed_event({"type": kind, "sequence_number": self._sequence_number, **fields})

    def _usage(self) -> Fields:
        usage = self.usage
        return {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": usage.prompt_details,
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        }


def _echo(request: ChatRequest, defaults: Fields) -> Fields:
    sent = {name: sent_field(request, name) for name in defaults}
    return {name: defaults[name] if value is None else value for name, value in sent.items()}


def _content(part: Part, text: str) -> Fields:
    match part.kind:
        case "refusal":
            return {"type": "refusal", "refusal": text}
        case "reasoning":
            return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
