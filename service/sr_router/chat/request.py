"""A chat request, whichever wire format it came in, and the views of its text that signals read."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import msgspec
from multidict import CIMultiDict

from sr_packs.chat.conversation import Attachment, Extras, Message
from sr_router.chat.field_texts import FieldTexts, iter_header_texts, iter_identifiers
from sr_router.chat.passages import TOKEN_IDS, TextRef, get_plain_text, other_texts, prompt_texts

_BYTES_A_TOKEN = 4
_CHAT_NAMES = {"max_output_tokens": "max_tokens", "stop_sequences": "stop"}


@dataclass
class Sampling:
    """`None` leaves a field to the back end."""

    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    min_tokens: int | None = None
    n: int | None = None
    best_of: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop: str | list[str] | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None

    @property
    def length(self) -> int | None:
        """The limit on the reply, under either of its names."""
        return self.max_completion_tokens or self.max_tokens


@dataclass(frozen=True)
class ReasoningOrder:
    """What the route wants, whatever the caller asked for."""

    on: bool
    effort: str | None

    def effort_over(self, callers: str | None) -> str | None:
        """The caller's effort holds where the route only says to reason."""
        return self.effort or (callers if self.on and callers != "none" else None)


@dataclass
class ChatRequest:
    """Plugins change it in place. `passages` and the views that follow it show the text as it was sent."""

    model: str | None
    messages: list[Message]
    has_roles: bool = True  # False for a plain completion, whose prompts stand in one user's message.
    prediction: Message | None = None  # What the caller expects the reply to be.
    sampling: Sampling = field(default_factory=Sampling)
    streams: bool = False
    streams_usage: bool = False
    template_arguments: dict[str, Any] | None = None
    tools_bytes: int = 0
    # The route's orders, which each kind of back end must be given in its own way.
    is_capped: bool = False
    reasoning: ReasoningOrder | None = None
    reasoning_fields: dict[str, Any] = field(default_factory=dict)  # That order, as top-level fields of Chat.
    blocked_fields: tuple[str, ...] = ()  # No translation may bring these back.
    extras: Extras = field(default_factory=Extras)
    headers: CIMultiDict[str] = field(default_factory=CIMultiDict)  # The caller's, as a backend would get them.
    _field_texts: FieldTexts | None = field(default=None, init=False, repr=False, compare=False)

    def copy(self) -> Self:
        """One whose top-level fields can be changed. It shares its messages with this one."""
        extras = replace(self.extras, fields=dict(self.extras.fields))
        return replace(self, sampling=replace(self.sampling), extras=extras)

    def respelled(self, messages: list[Message], fields: dict[str, Any]) -> Self:
        """The same request, with the messages and top-level fields of another format."""
        extras = Extras(fields | {"stream": True} if self.streams else fields)
        request = replace(self, messages=messages, prediction=None, sampling=replace(self.sampling), extras=extras)
        request.streams_usage = self.streams
        if "cache_salt" in self.extras.fields:  # It has the same name in every format.
            extras.fields["cache_salt"] = self.extras.fields["cache_salt"]
        for name in self.blocked_fields:
            extras.fields.pop(name, None)
        return request

    def drop(self, name: str) -> None:
        """Remove a top-level field by its name on the wire."""
        is_decoded = name in self.extras.order and name not in self.extras.fields
        self.extras.fields.pop(name, None)
        self.extras.order = tuple(key for key in self.extras.order if key != name)
        self.reasoning_fields = {key: value for key, value in self.reasoning_fields.items() if key != name}
        if (setting := _CHAT_NAMES.get(name, name)) in Sampling.__dataclass_fields__:
            setattr(self.sampling, setting, None)
        elif name == "chat_template_kwargs":
            self.template_arguments = None
        elif name == "prediction":
            self.prediction = None
        elif name == "suffix" and not self.has_roles:
            del self.messages[1:]
        elif name in ("system", "instructions") and is_decoded:
            self.messages = self.messages[1:]  # Where Messages and Responses put that field.

    @property
    def passages(self) -> list[TextRef]:
        """The text that a back end puts into its prompt."""
        return self._passage_index[0]

    @cached_property
    def all_texts(self) -> list[TextRef]:
        """Everything that would be forwarded, except binary data. Raises `RequestError` for a malformed field.

        Top-level fields come first, so that their placeholders keep their numbers as a conversation grows.
        """
        texts = self.index_fields().texts + self.passages
        for turn, message, passages in self._passage_index[1]:
            others = list(other_texts(message, turn))
            texts += [*others, *iter_identifiers(message, turn, passages + others)]
        return [*texts, *iter_header_texts(self.headers)]

    def commit_rewrites(self) -> None:
        """Apply to the top-level fields what `TextRef.rewrite` has changed in them."""
        field_texts = self.index_fields()
        field_texts.write_back()
        self.sampling.stop = field_texts.typed_fields["stop"]

    def index_fields(self) -> FieldTexts:
        """Not a `cached_property`, whose lock in Python 3.11 would block other requests while a thread runs this."""
        if self._field_texts is None:
            typed_fields = {"chat_template_kwargs": self.template_arguments, "stop": self.sampling.stop}
            self._field_texts = FieldTexts(self.extras.fields, typed_fields)
        return self._field_texts

    @cached_property
    def _passage_index(self) -> tuple[list[TextRef], list[tuple[int, Message, list[TextRef]]]]:
        """All passages, and the turn, message and passages of each message that is more than one plain string."""
        passages, structured_messages = [], []
        messages = [*self.messages, self.prediction] if self.prediction else self.messages
        for index, message in enumerate(messages):
            turn = index if self.has_roles else 0
            if text := get_plain_text(message, turn):
                passages.append(text)
            else:
                texts = list(prompt_texts(message, turn))
                passages += texts
                structured_messages.append((turn, message, texts))
        return passages, structured_messages

    def turns(self, *roles: str) -> list[str]:
        """The text of each message of these roles, oldest first."""
        by_turn: dict[int, list[str]] = {}
        for passage in self.passages:
            if passage.role in roles:
                by_turn.setdefault(passage.turn, []).append(passage.text)
        return ["\n".join(texts) for texts in by_turn.values()]

    @property
    def latest_turn(self) -> int:
        """The index of the user's latest message, or -1."""
        return _last_index(self.messages, "user")

    @cached_property
    def latest(self) -> str:
        """The user's latest message."""
        if not self.has_roles:
            return "\n".join(passage.text for passage in self.passages)
        turn = self.latest_turn
        passages = prompt_texts(self.messages[turn], turn) if turn >= 0 else ()
        return "\n".join(passage.text for passage in passages)

    @cached_property
    def last_reply(self) -> int:
        """The index of the assistant's last finished turn. One that ends the request is a start for the reply."""
        # Outside Chat, one turn may be several messages: its reasoning, its text and each call.
        end = max((index for index, message in enumerate(self.messages) if message.role != "assistant"), default=0)
        return _last_index(self.messages[:end], "assistant")

    @cached_property
    def tokens(self) -> int:
        """An estimate."""
        size = self.tools_bytes + sum(len(passage.text.encode()) for passage in self.passages)
        return -(-size // _BYTES_A_TOKEN)

    @property
    def extra_bytes(self) -> int:
        """The size of the top-level fields that are still raw JSON."""
        return sum(len(value) for value in self.extras.fields.values() if isinstance(value, msgspec.Raw))

    @cached_property
    def modalities(self) -> set[str]:
        return {"text"}.union(*(attachment.modalities for attachment in self._attachments()))

    @cached_property
    def has_token_ids(self) -> bool:
        """No signal can read those."""
        return not self.has_roles and any(attachment.type == TOKEN_IDS for attachment in self._attachments())

    def _attachments(self) -> Iterator[Attachment]:
        return (part for message in self.messages for part in message.content if isinstance(part, Attachment))


def _last_index(messages: list[Message], role: str) -> int:
    return max((index for index, message in enumerate(messages) if message.role == role), default=-1)
