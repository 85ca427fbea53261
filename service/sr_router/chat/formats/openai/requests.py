"""The requests of OpenAI's chat completions and plain completions. They differ only in where the text stands."""

from abc import abstractmethod

import msgspec

from sr_packs.chat import openai_messages
from sr_packs.chat.conversation import Attachment, Extras, Message, Text
from sr_router.chat.formats import request_fields
from sr_router.chat.formats.openai import from_portable, to_portable
from sr_router.chat.formats.request_fields import Fields, peek, take, within_limit
from sr_router.chat.losses import Losses
from sr_router.chat.passages import TOKEN_IDS
from sr_router.chat.portable import PortableRequest
from sr_router.chat.request import ChatRequest, Sampling
from sr_router.chat.request_codec import RequestCodec
from sr_service.http import bodies

_SAMPLING_FIELDS = frozenset(Sampling.__dataclass_fields__)


class _OpenAiRequests(RequestCodec):
    @abstractmethod
    def _decode_input(self, extras: Extras) -> ChatRequest:
        """A request with only its text decoded."""

    @abstractmethod
    def _encode_input(self, request: ChatRequest) -> Fields: ...

    def decode(self, body: bytes) -> ChatRequest:
        extras = request_fields.parse(body)
        openai_messages.refuse_lookalikes(extras.order, "the request")
        request = self._decode_input(extras)
        request_fields.read_common(request)
        request.sampling = Sampling(**{name: take(extras, name) for name in extras.order if name in _SAMPLING_FIELDS})
        request.streams_usage = bool((peek(extras, "stream_options") or {}).get("include_usage"))
        return request

    def encode(self, request: ChatRequest) -> bytes:
        known = {**self._encode_input(request), **vars(request.sampling), **request.reasoning_fields}
        return request_fields.encode(request, known)

    def to_portable(self, request: ChatRequest, losses: Losses) -> PortableRequest:
        if not request.has_roles:
            raise losses.unsupported("a plain completion", "prompt", "send messages to /v1/chat/completions")
        return to_portable.read(request, losses)

    def from_portable(self, portable: PortableRequest, original: ChatRequest, losses: Losses) -> ChatRequest:
        return from_portable.write(portable, original, losses)


class ChatCompletionsRequests(_OpenAiRequests):
    def _decode_input(self, extras: Extras) -> ChatRequest:
        request = ChatRequest(None, openai_messages.decode(within_limit(take(extras, "messages"))), extras=extras)
        match peek(extras, "prediction"):
            case {"content": str() | list()}:
                within_limit([peek(extras, "prediction")])
                request.prediction = openai_messages.decode_content(
                    "assistant", take(extras, "prediction"), "prediction"
                )
        return request

    def _encode_input(self, request: ChatRequest) -> Fields:
        fields: Fields = {"messages": openai_messages.encode(request.messages)}
        if prediction := request.prediction:
            fields["prediction"] = prediction.extras.around({"content": openai_messages.encode_content(prediction)})
        return fields

    def cache_identity(self, request: ChatRequest) -> tuple[str, Fields]:
        rest = bodies.parse(self.encode(request), Fields)
        match rest["messages"][-1]:
            case {"role": "user", "content": str()} as message:
                return message.pop("content"), rest
            case {"role": "user", "content": [{"type": "text"} as part]}:
                return part.pop("text"), rest
        return "", rest


class CompletionsRequests(_OpenAiRequests):
    """The prompts are the first message, and a suffix is a second."""

    def _decode_input(self, extras: Extras) -> ChatRequest:
        messages = [_decode_prompt(take(extras, "prompt"))]
        if isinstance(peek(extras, "suffix"), str):
            messages.append(Message("user", [Text(take(extras, "suffix"))]))
        return ChatRequest(None, messages, has_roles=False, extras=extras)

    def _encode_input(self, request: ChatRequest) -> Fields:
        prompt, *suffix = request.messages
        fields = {"suffix": openai_messages.encode_content(suffix[0])} if suffix else {}
        match prompt.content:
            case [Attachment(extras=ids)]:
                return fields | ids.fields
        return fields | {"prompt": openai_messages.encode_content(prompt)}

    def cache_identity(self, request: ChatRequest) -> tuple[str, Fields]:
        rest = bodies.parse(self.encode(request), Fields)
        query = rest.pop("prompt") if isinstance(rest["prompt"], str) else ""
        return query, rest


def _decode_prompt(prompt: object) -> Message:
    if isinstance(prompt, str):
        return Message("user", [Text(prompt)])
    try:
        texts_or_ids = msgspec.convert(prompt, list[str | int | list[int]])
    except msgspec.ValidationError:
        texts_or_ids = []
    texts = [item for item in texts_or_ids if isinstance(item, str)]
    within_limit(texts)
    if texts and len(texts) == len(texts_or_ids):
        return Message("user", [Text(text) for text in texts], content_is_list=True)
    if texts_or_ids and not texts:
        return Message("user", [Attachment(TOKEN_IDS, Extras.of({"prompt": prompt}))])
    raise openai_messages.invalid("prompt", prompt, "send a string, a list of strings, or token ids")
