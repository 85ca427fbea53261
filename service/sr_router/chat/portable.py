"""A request in no format's spelling. A translation reads the caller's format into this, and writes the back end's."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from sr_packs.chat.conversation import Role
from sr_router.chat.losses import Losses

ToolKind = Literal["function", "custom"]  # A custom tool takes free text.
Schema = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")
# Fields that OpenAI's two formats spell alike, and that do not shape the answer.
OPENAI_HINTS = ("user", "safety_identifier", "service_tier", "prompt_cache_key", "prompt_cache_retention")


@dataclass(frozen=True, slots=True)
class Media:
    """It has a URL, which may be a data URL, or the id of a file that OpenAI keeps."""

    kind: Literal["image", "file"]
    url: str | None = None
    file_id: str | None = None
    filename: str | None = None
    detail: str | None = None

    @property
    def is_inline(self) -> bool:
        return self.url is not None and self.url.startswith("data:")

    def name_for_openai(self, losses: Losses) -> str:
        """Both of its formats want a name with a file's data."""
        if not self.filename:
            losses.generated("filename")
        return self.filename or "document.pdf"


Content = str | Media


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: str
    kind: ToolKind = "function"


@dataclass(slots=True)
class Turn:
    role: Role
    content: list[Content] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    call_id: str | None = None  # The call that a tool's turn answers.


@dataclass(frozen=True)
class Tool:
    name: str
    description: str | None = None
    parameters: Schema | None = None
    is_strict: bool = False
    kind: ToolKind = "function"
    grammar: dict[str, Any] | None = None  # The `syntax` and `definition` of a custom tool's text.

    @classmethod
    def of_openai(cls, function: dict[str, Any]) -> Self | None:
        """Both of its formats describe a function so. `None` if it is malformed."""
        name, parameters = function.get("name"), function.get("parameters")
        if not (isinstance(name, str) and isinstance(parameters, dict | None)):
            return None
        return cls(name, function.get("description"), parameters, bool(function.get("strict")))


@dataclass(frozen=True)
class ToolChoice:
    mode: Literal["auto", "none", "required"]
    name: str | None = None  # The one tool that is required.


@dataclass(frozen=True)
class JsonOutput:
    schema: Schema | None = None  # `None` is any object.
    name: str | None = None
    description: str | None = None
    is_strict: bool = False

    @classmethod
    def of_openai(cls, wire: dict[str, Any]) -> Self:
        return cls(wire["schema"], wire.get("name"), wire.get("description"), bool(wire.get("strict")))

    def for_openai(self, losses: Losses) -> dict[str, Any]:
        """Both of its formats describe a schema so, and want a name for it."""
        if not self.name:
            losses.generated("json_schema.name")
        described = {"description": self.description} if self.description else {}
        return {"name": self.name or "response", **described, "schema": self.schema, "strict": self.is_strict}


@dataclass
class PortableRequest:
    """What formats spell differently. The model, the sampling and the route's orders stay in the `ChatRequest`."""

    turns: list[Turn]
    tools: list[Tool] = field(default_factory=list)
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    output: JsonOutput | None = None
    effort: str | None = None  # In OpenAI's words, where `none` turns reasoning off.
    verbosity: str | None = None
    hints: dict[str, Any] = field(default_factory=dict)  # Those of `OPENAI_HINTS`.

    def kind_of(self, tool_name: str) -> ToolKind:
        return next((tool.kind for tool in self.tools if tool.name == tool_name), "function")

    def split_system(self) -> tuple[list[Content], list[Turn]]:
        """What the opening system and developer turns say, and the turns after them."""
        count = next((at for at, turn in enumerate(self.turns) if turn.role not in SYSTEM_ROLES), len(self.turns))
        return [part for turn in self.turns[:count] for part in turn.content], self.turns[count:]


def with_whole_replies(turns: Iterable[Turn]) -> list[Turn]:
    """Neighbouring turns of the assistant become one, since a tool's result must follow the turn that called it."""
    merged: list[Turn] = []
    for turn in turns:
        if merged and turn.role == merged[-1].role == "assistant":
            merged[-1].content += turn.content
            merged[-1].reasoning += turn.reasoning
            merged[-1].calls += turn.calls
        else:
            merged.append(turn)
    return merged
