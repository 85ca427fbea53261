"""A conversation, whichever wire format it came in. The worker and the router both read this."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

Role = Literal["system", "developer", "user", "assistant", "tool", "function"]


@dataclass(slots=True)
class Extras:
    """The fields of a wire object that have no typed home, kept so that the same format can write them back."""

    fields: dict[str, Any] = field(default_factory=dict)
    order: tuple[str, ...] = ()  # Of all the object's keys.

    @classmethod
    def of(cls, wire: dict[str, Any]) -> Self:
        """At first it holds every field. A decoder takes out those that it knows."""
        return cls(dict(wire), tuple(wire))

    def take_text(self, key: str) -> str | None:
        """A value of another type is left for the back end to judge."""
        if isinstance(self.fields.get(key), str):
            return str(self.fields.pop(key))
        return None

    def around(self, known: dict[str, Any]) -> dict[str, Any]:
        """The wire object again, with its keys in the order in which they came. `None` adds nothing."""
        merged = self.fields | {key: value for key, value in known.items() if value is not None}
        if not self.order:
            return merged
        return {key: merged[key] for key in self.order if key in merged} | merged


@dataclass(slots=True)
class Text:
    text: str
    kind: Literal["text", "refusal", "thinking"] = "text"
    extras: Extras | None = None  # `None` for a bare string.


@dataclass
class Attachment:
    """A part that is not text, such as an image. Its content is in `extras`."""

    type: str
    extras: Extras

    @property
    def modalities(self) -> set[str]:
        return {modality for modality in ("image", "audio", "video", "file") if modality in self.type}


class Block(Attachment):
    """A structured part, such as a document or the result of a search. A model reads the strings in it as text."""

    @property
    def modalities(self) -> set[str]:
        match self.type, self.extras.fields.get("source"):
            case "document", {"type": "base64" | "url" | "file"}:
                return {"file"}
        return set()


Part = Text | Attachment


@dataclass
class ToolCall:
    id: str | None
    name: str | None
    arguments: str | None  # JSON for a function, and free text for a custom tool.
    kind: Literal["function", "custom"] = "function"
    arguments_are_inline: bool = False  # They came as a JSON value, and not in a string.
    extras: Extras = field(default_factory=Extras)
    inner_extras: Extras = field(default_factory=Extras)  # Of the object that holds the name and arguments.


@dataclass(slots=True)
class Message:
    role: Role
    content: list[Part] = field(default_factory=list)
    content_is_list: bool = False  # Otherwise it is one bare string, or nothing.
    name: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_call_id: str | None = None  # The call that a tool's message answers.
    joins_previous: bool = False  # On the wire, it is part of the message before it.
    extras: Extras = field(default_factory=Extras)

    def prepend_text(self, text: str, separator: str) -> None:
        if self.content_is_list:
            self.content.insert(0, Text(text + separator, extras=Extras()))
            return
        texts = [part.text for part in self.content if isinstance(part, Text) and part.text]
        self.content = [Text(separator.join([text, *texts]))]
