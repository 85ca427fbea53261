"""Reading the bodies of `/v1/completions` and `/v1/chat/completions`. What cannot be honoured is refused."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from sr_packs.chat.limits import MAX_LOGPROBS
from sr_packs.chat.params import SamplingParams, check_ranges, refusal
from sr_packs.errors import RequestError, brief

_COMMON = {"model", "user", "stream", "stream_options", "cache_salt", *SamplingParams.__struct_fields__}
_OF_COMPLETIONS = {*_COMMON, "prompt", "echo"}
_OF_CHAT = {*_COMMON, "messages", "max_completion_tokens", "top_logprobs", "chat_template_kwargs"}
_OF_CHAT |= {"tools", "tool_choice", "parallel_tool_calls", "reasoning_effort", "include_reasoning"}
# Clients send these to ask for nothing.
_NO_OPS: dict[str, list[Any]] = {
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "parallel_tool_calls": [True, False],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "store": [False],
    "suffix": [""],
}
_Ids = Annotated[list[int], msgspec.Meta(min_length=1)]


def drop_no_op_fields(body: Mapping[str, Any], chat: bool) -> dict[str, Any]:
    """The fields that ask for something, each checked."""
    fields = {name: value for name, value in body.items() if value is not None and value not in _NO_OPS.get(name, ())}
    if chat and "tools" in fields:  # Beside tools, these do ask for something.
        fields |= {name: body[name] for name in ("tool_choice", "parallel_tool_calls") if body.get(name) is not None}
    if unknown := fields.keys() - (_OF_CHAT if chat else _OF_COMPLETIONS):
        raise cannot_honour(min(unknown))
    check_ranges(fields.get, chat)
    if options := fields.get("stream_options"):
        _check_stream_options(options, streams=bool(fields.get("stream")))
    return fields


def _check_stream_options(options: dict[str, Any], streams: bool) -> None:
    if not streams:
        raise refusal("stream_options", options, "stream: true with it")
    if any(value and (name, value) != ("include_usage", True) for name, value in options.items()):
        raise refusal("stream_options", options, "only include_usage, as true or false")


def sampling(fields: Mapping[str, Any], chat: bool) -> SamplingParams:
    values = {name: fields[name] for name in SamplingParams.__struct_fields__ if name in fields}
    if "max_completion_tokens" in fields:
        values["max_tokens"] = fields["max_completion_tokens"]
    if chat:
        values["logprobs"] = _chat_logprobs(fields)
    try:
        values["logit_bias"] = {int(token): float(bias) for token, bias in fields.get("logit_bias", {}).items()}
    except ValueError as error:
        raise refusal("logit_bias", fields["logit_bias"], "an object of token id to number") from error
    return SamplingParams(**values)


def _chat_logprobs(fields: Mapping[str, Any]) -> int | None:
    """Chat asks with a switch and a count, where a completion gives the count alone."""
    count: int = fields.get("top_logprobs", 0)
    if count and not fields.get("logprobs"):
        raise refusal("top_logprobs", count, "logprobs: true with it")
    if count > MAX_LOGPROBS:
        raise refusal("top_logprobs", count, f"at most {MAX_LOGPROBS}")
    return count if fields.get("logprobs") else None


def prompts(prompt: object) -> list[str] | list[list[int]]:
    is_batch = isinstance(prompt, list | tuple) and len(prompt) > 0 and not isinstance(prompt[0], int)
    batch: Any = prompt if is_batch else [prompt]
    try:
        if isinstance(batch[0], str):
            return msgspec.convert(batch, list[str])
        return msgspec.convert(batch, list[_Ids])
    except msgspec.ValidationError as error:
        raise refusal("prompt", prompt, "a string, a list of token ids, or a list of either") from error


def cannot_honour(key: str, within: str = "") -> RequestError:
    return RequestError(f"this model cannot honour {brief(key)}; leave it out", param=within + key[:80])
