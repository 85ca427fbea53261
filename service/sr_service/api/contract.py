"""The request bodies of contract 5.0.0. Questions stay plain data here, so that each can fail by itself."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
GENERATING = (CHAT, COMPLETIONS)

Milliseconds = Annotated[float, Meta(gt=0)]
Name = Annotated[str, Meta(pattern=r"\S")]


class Strict(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Options(Strict):
    deadline_ms: Milliseconds | None = None
    return_meta: bool = False
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    long_context: bool = False  # Lifts the limit to `max_input_tokens`, where it always stands here.


class Asset(Strict):
    type: Literal["image", "video"] = "image"
    format: str | None = None
    data_base64: str | None = None
    part: str | None = None


class Entry(Strict):
    """One state and its questions."""

    state: Any = UNSET
    questions: Any = UNSET
    roles: dict[str, Literal["user", "context", "answer"]] | UnsetType | None = UNSET
    images: list[str] | None = None
    videos: list[str] | None = None
    assets: dict[str, Asset] | None = None


class SystemOneRequest(Entry):
    model: str | None = None
    options: Options | None = None


class DecisionsRequest(SystemOneRequest):
    states: Annotated[dict[Name, Entry], Meta(min_length=1)] | None = None


class BatchEntry(Entry):
    model: str | None = None


class BatchRequest(Strict):
    requests: Annotated[dict[Name, BatchEntry], Meta(min_length=1)]
    model: str | None = None
    options: Options | None = None


TAKING_MEDIA = (SystemOneRequest, DecisionsRequest, BatchRequest)


class Task(Strict):
    """Its body stays plain data, so that each task can be refused by itself."""

    id: Name
    decisions: dict[str, Any] | None = None
    classify: dict[str, Any] | None = None
    embeddings: dict[str, Any] | None = None
    rerank: dict[str, Any] | None = None


class BundleOptions(Strict):
    deadline_ms: Milliseconds | None = None


class BundleRequest(Strict):
    tasks: Annotated[list[Task], Meta(min_length=1)]
    options: BundleOptions | None = None
