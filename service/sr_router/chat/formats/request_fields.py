"""A request's top-level fields. They stay raw until they are read, so those we do not know go on byte for byte."""

from collections.abc import Collection
from typing import Any

import msgspec

from sr_packs.chat.conversation import Extras
from sr_packs.chat.openai_messages import invalid, refuse_lookalikes
from sr_packs.errors import RequestError, brief
from sr_router.chat.losses import Losses
from sr_router.chat.request import ChatRequest, Sampling
from sr_service.http import bodies

Fields = dict[str, Any]

# Where Messages and Responses hold text, or name text that is kept elsewhere.
TEXT_KEYS = frozenset(
    {"model", "messages", "system", "input", "instructions", "prompt", "conversation", "previous_response_id"}
    | {"type", "role", "content", "text", "thinking", "summary", "arguments", "output", "source"}
)

_MAX_PARTS = 10_000
_MAX_VALUES = 2**19  # Parsing so many holds the event loop for some tens of milliseconds.
_LISTS_OF_PARTS = ("content", "tool_calls", "output", "summary")
# Only Chat has these. Clients often send the value that changes nothing.
_NEUTRAL_SAMPLING = {"n": 1, "best_of": 1, "min_tokens": 0, "presence_penalty": 0, "frequency_penalty": 0, "seed": None}


def _typed(kind: Any, wanted: str) -> tuple[msgspec.json.Decoder[Any], str]:
    return msgspec.json.Decoder(kind | None), wanted


# The fields that the router reads must have these types. Their ranges are for the back end to judge.
_ANY = msgspec.json.Decoder(), "valid JSON"
_WHOLE_NUMBER = _typed(int, "a whole number")
_FIELD_TYPES = {
    "model": _typed(str, "a model's name"),
    "stop": _typed(str | list[str], "a string or a list of strings"),
    "stop_sequences": _typed(list[str], "a list of strings"),
    "tools": _typed(list[Fields], "a list of objects"),
    **dict.fromkeys(("stream", "parallel_tool_calls"), _typed(bool, "true or false")),
    **dict.fromkeys(("instructions", "reasoning_effort", "verbosity", "cache_salt"), _typed(str, "a string")),
    **dict.fromkeys(("stream_options", "chat_template_kwargs", "metadata"), _typed(Fields, "an object")),
    **dict.fromkeys(("thinking", "output_config", "reasoning", "text"), _typed(Fields, "an object")),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens", "min_tokens"), _WHOLE_NUMBER),
    **dict.fromkeys(("n", "best_of", "top_k", "seed"), _WHOLE_NUMBER),
    **dict.fromkeys(("temperature", "top_p", "presence_penalty", "frequency_penalty"), _typed(int | float, "a number")),
}


def parse(body: bytes) -> Extras:
    return Extras.of(bodies.parse(body, dict[str, msgspec.Raw], _MAX_VALUES))


def peek(extras: Extras, name: str) -> Any:
    raw = extras.fields.get(name)
    if not isinstance(raw, msgspec.Raw):
        return raw
    decoder, wanted = _FIELD_TYPES.get(name, _ANY)
    try:
        return decoder.decode(raw)
    except ValueError as error:
        # If the JSON itself is at fault, parsing it again raises the error that says so.
        raise invalid(name, bodies.parse(bytes(raw), Any), f"give {wanted}") from error


def take(extras: Extras, name: str) -> Any:
    """A null stays among the extras, and so is written back."""
    value = peek(extras, name)
    if value is not None:
        del extras.fields[name]
    return value


def read_common(request: ChatRequest) -> None:
    """The fields that every format spells alike."""
    extras = request.extras
    request.model = take(extras, "model")
    request.template_arguments = take(extras, "chat_template_kwargs")
    peek(extras, "cache_salt")  # Validates its type, because a backend may get only a digest of it.
    request.streams = bool(peek(extras, "stream"))
    request.tools_bytes = len(extras.fields.get("tools", b""))


def encode(request: ChatRequest, known: Fields) -> bytes:
    fields = {"model": request.model, **known, "chat_template_kwargs": request.template_arguments}
    return msgspec.json.encode(request.extras.around(fields))


def within_limit(messages: Any) -> Any:
    """Counted before they are decoded, which takes far longer."""
    count = 0
    lists = [messages] if isinstance(messages, list) else []
    while lists:
        items = lists.pop()
        count += len(items)
        if count > _MAX_PARTS:
            raise RequestError(
                f"the request has over {_MAX_PARTS} messages, parts and tool calls; send fewer",
                code="request_too_large",
            )
        for item in items:
            if isinstance(item, dict):
                lists += [item[key] for key in _LISTS_OF_PARTS if isinstance(item.get(key), list)]
    return messages


def extras_of(wire: Fields, place: str) -> Extras:
    """Of a message, item or part of Messages or Responses."""
    refuse_lookalikes(wire, place, TEXT_KEYS)
    return Extras.of(wire)


def required_text(extras: Extras, key: str, place: str) -> str:
    text = extras.take_text(key)
    if text is None:
        raise invalid(f"{place}.{key}", extras.fields.get(key), "give a string")
    return text


def present(**fields: Any) -> Fields:
    return {key: value for key, value in fields.items() if value is not None}


def leave_behind(extras: Extras, losses: Losses, carried: Collection[str], harmless: Collection[str]) -> None:
    """Of the fields that a translation does not carry, warn of the `harmless` ones and refuse the rest."""
    for name in extras.fields:
        if name in carried or name in ("stream", "stream_options", "cache_salt"):
            continue
        value = peek(extras, name)
        if value is None or value is False or value in ([], {}) or (name, value) == ("top_logprobs", 0):
            continue
        if name not in harmless:
            remedy = "remove it, list it in the route's request_params.blocked_params"
            raise losses.unsupported(f"the field {brief(name)}", name, remedy)
        losses.dropped(name)


def refuse_chat_sampling(sampling: Sampling, losses: Losses) -> None:
    for name, neutral in _NEUTRAL_SAMPLING.items():
        if getattr(sampling, name) not in (None, neutral):
            raise losses.unsupported(name, name)
