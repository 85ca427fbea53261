"""The requests of Anthropic's Messages API."""

from dataclasses import replace

from sr_packs.chat.conversation import Message, Text
from sr_packs.chat.openai_messages import refuse_lookalikes
from sr_router.chat.formats import request_fields
from sr_router.chat.formats.messages import conversation, from_portable, to_portable
from sr_router.chat.formats.request_fields import TEXT_KEYS, Fields, peek, take, within_limit
from sr_router.chat.losses import Losses
from sr_router.chat.portable import PortableRequest
from sr_router.chat.request import ChatRequest, ReasoningOrder, Sampling
from sr_router.chat.request_codec import RequestCodec
from sr_service.http import bodies

_DEFAULT_MAX_TOKENS = 4096
_LEAST_BUDGET = 1024  # Of thinking, in tokens.


class MessagesRequests(RequestCodec):
    def decode(self, body: bytes) -> ChatRequest:
        extras = request_fields.parse(body)
        refuse_lookalikes(extras.order, "the request", TEXT_KEYS)
        messages = conversation.decode(within_limit(take(extras, "system")), within_limit(take(extras, "messages")))
        sampling = Sampling(**{name: take(extras, name) for name in ("max_tokens", "temperature", "top_p", "top_k")})
        sampling.stop = take(extras, "stop_sequences")
        request = ChatRequest(None, messages, sampling=sampling, extras=extras)
        request_fields.read_common(request)
        request.streams_usage = request.streams
        return request

    def encode(self, request: ChatRequest) -> bytes:
        sampling = request.sampling
        known = {
            "max_tokens": sampling.length,
            **conversation.encode(request.messages),
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k,
            "stop_sequences": [sampling.stop] if isinstance(sampling.stop, str) else sampling.stop,
        }
        return request_fields.encode(request, known)

    def cache_identity(self, request: ChatRequest) -> tuple[str, Fields]:
        rest = bodies.parse(self.encode(request), Fields)
        rest.pop("metadata", None)
        if request.reasoning:
            rest["reasoning order"] = vars(request.reasoning)
        match rest["messages"][-1:]:
            case [{"role": "user", "content": str()} as message]:
                return message.pop("content"), rest
            case [{"role": "user", "content": [{"type": "text"} as block]}]:
                return block.pop("text"), rest
        return "", rest

    def to_portable(self, request: ChatRequest, losses: Losses) -> PortableRequest:
        return to_portable.read(request, losses)

    def from_portable(self, portable: PortableRequest, original: ChatRequest, losses: Losses) -> ChatRequest:
        return from_portable.write(portable, original, losses)

    def for_backend(self, request: ChatRequest, losses: Losses, is_hosted: bool) -> ChatRequest:
        request = request.copy()
        request.messages = [kept for message in request.messages if (kept := _acceptable(message, losses))]
        if request.sampling.length is None:
            request.sampling.max_tokens = _DEFAULT_MAX_TOKENS
            losses.generated("max_tokens")
        if request.reasoning:
            _obey(request, request.reasoning, losses)
        if request.is_capped:
            _fit_thinking_budget(request, losses)
        return request


def _acceptable(message: Message, losses: Losses) -> Message | None:
    """Without what Anthropic refuses: blank text, thinking that it did not sign, and then a message left empty."""
    if message.role == "tool" and not message.content_is_list:
        return message
    content = []
    for part in message.content:
        if isinstance(part, Text) and part.kind == "thinking":
            if not (part.extras and part.extras.fields.get("signature")):
                losses.dropped("messages[].reasoning")
                continue
        elif isinstance(part, Text) and not part.text.strip():
            continue
        content.append(part)
    if not (content or message.tool_calls or message.role == "tool" or message.extras.fields):
        return None
    return message if len(content) == len(message.content) else replace(message, content=content)


def _obey(request: ChatRequest, order: ReasoningOrder, losses: Losses) -> None:
    fields = request.extras.fields
    if not order.on:
        _turn_thinking_off(request)
        return
    if (peek(request.extras, "thinking") or {}).get("type") in (None, "disabled"):
        fields["thinking"] = {"type": "adaptive"}
    if order.effort:
        effort = from_portable.effort_level(order.effort, losses)
        fields["output_config"] = (peek(request.extras, "output_config") or {}) | {"effort": effort}


def _fit_thinking_budget(request: ChatRequest, losses: Losses) -> None:
    """The budget must stay under `max_tokens`, which the route may have lowered."""
    room = (request.sampling.length or 0) - 1
    match peek(request.extras, "thinking"):
        case {"budget_tokens": int(budget)} as thinking if budget > room:
            losses.approximated("thinking.budget_tokens")
            if room >= _LEAST_BUDGET:
                request.extras.fields["thinking"] = {**thinking, "budget_tokens": room}
            else:
                _turn_thinking_off(request)


def _turn_thinking_off(request: ChatRequest) -> None:
    fields = request.extras.fields
    fields["thinking"] = {"type": "disabled"}
    match peek(request.extras, "context_management"):
        # An edit that clears thinking is refused when there is none.
        case {"edits": list(edits)} as management:
            kept = [edit for edit in edits if not _clears_thinking(edit)]
            fields["context_management"] = {**management, "edits": kept}


def _clears_thinking(edit: object) -> bool:
    return isinstance(edit, dict) and str(edit.get("type")).startswith("clear_thinking")
