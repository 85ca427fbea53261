"""The requests of OpenAI's Responses API."""

from dataclasses import replace

from sr_packs.chat.conversation import Extras, Message
from sr_packs.chat.openai_messages import invalid, refuse_lookalikes
from sr_router.chat.formats import request_fields
from sr_router.chat.formats.request_fields import TEXT_KEYS, Fields, peek, present, take, within_limit
from sr_router.chat.formats.responses import conversation, from_portable, to_portable
from sr_router.chat.losses import Losses
from sr_router.chat.portable import PortableRequest
from sr_router.chat.request import ChatRequest, Sampling
from sr_router.chat.request_codec import RequestCodec
from sr_service.http import bodies

# Each gives the model text that no guard reads, or needs state on a back end that would not belong to the caller's key.
_REMEDIES = {
    "prompt": "send its text as instructions and input",
    "conversation": "use previous_response_id",
    "previous_input_messages": "send them as input",  # vLLM's.
    "background": "wait for the response, or stream it",
}
_NOT_IN_IDENTITY = ("previous_response_id", "store", "metadata", "client_metadata")


class ResponsesRequests(RequestCodec):
    def decode(self, body: bytes) -> ChatRequest:
        extras = request_fields.parse(body)
        refuse_lookalikes(extras.order, "the request", TEXT_KEYS)
        for name, remedy in _REMEDIES.items():
            if value := peek(extras, name):
                raise invalid(name, value, f"that is not supported, so {remedy}")
        peek(extras, "metadata")  # The reply echoes it, so one that cannot be read is refused before a model is called.
        messages = conversation.decode(take(extras, "instructions"), within_limit(take(extras, "input")))
        sampling = Sampling(**{name: take(extras, name) for name in ("temperature", "top_p")})
        sampling.max_tokens = take(extras, "max_output_tokens")
        request = ChatRequest(None, messages, sampling=sampling, extras=extras)
        request_fields.read_common(request)
        request.streams_usage = request.streams
        return request

    def encode(self, request: ChatRequest) -> bytes:
        sampling = request.sampling
        known = {
            **conversation.encode(request.messages),
            "max_output_tokens": sampling.length,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
        }
        return request_fields.encode(request, known)

    def cache_identity(self, request: ChatRequest) -> tuple[str, Fields]:
        rest = bodies.parse(self.encode(request), Fields)
        for name in _NOT_IN_IDENTITY:
            rest.pop(name, None)
        if request.reasoning:
            rest["reasoning order"] = vars(request.reasoning)
        match rest["input"]:
            case str():
                return rest.pop("input"), rest
            case [*_, {"role": "user", "content": str()} as message]:
                return message.pop("content"), rest
            case [*_, {"role": "user", "content": [{"type": "input_text", "text": str()} as part]}]:
                return part.pop("text"), rest
        return "", rest

    def to_portable(self, request: ChatRequest, losses: Losses) -> PortableRequest:
        return to_portable.read(request, losses)

    def from_portable(self, portable: PortableRequest, original: ChatRequest, losses: Losses) -> ChatRequest:
        return from_portable.write(portable, original, losses)

    def for_backend(self, request: ChatRequest, losses: Losses, is_hosted: bool) -> ChatRequest:
        request = request.copy()
        fields = request.extras.fields
        # The router keeps the responses, and has put the earlier ones into the input.
        fields.pop("previous_response_id", None)
        fields["store"] = False
        if order := request.reasoning:
            reasoning = peek(request.extras, "reasoning") or {}
            fields["reasoning"] = present(**reasoning | {"effort": order.effort_over(reasoning.get("effort"))})
        if is_hosted and any(map(_is_foreign_reasoning, request.messages)):
            losses.dropped("input[].reasoning")
            request.messages = [_without_ids(item) for item in request.messages if not _is_foreign_reasoning(item)]
        return request


def _is_foreign_reasoning(message: Message) -> bool:
    """OpenAI takes back only the reasoning that it encrypted. It looks any other up by its id, and fails."""
    return conversation.item_type(message) == "reasoning" and not message.extras.fields.get("encrypted_content")


def _without_ids(message: Message) -> Message:
    """OpenAI refuses an item whose id ties it to reasoning that is not there."""

    def stripped(extras: Extras) -> Extras:
        return replace(extras, fields={key: value for key, value in extras.fields.items() if key != "id"})

    if conversation.item_type(message) == "reasoning":
        return message
    calls = [replace(call, extras=stripped(call.extras)) for call in message.tool_calls]
    return replace(message, tool_calls=calls, extras=stripped(message.extras))
