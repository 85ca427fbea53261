"""The bodies of `/v1/classify`, `/v1/embeddings` and `/v1/rerank`. The Python API builds the same ones."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from sr_packs.encoders.settings import Window

MAX_INPUTS = 2048
MAX_DOCUMENTS = 1024

Count = Annotated[int, Meta(ge=1)]
Overflow = Literal["reject", "truncate"]


class _Strict(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class _Options(_Strict):
    deadline_ms: Annotated[float, Meta(gt=0)] | None = None
    return_meta: bool = False
    max_tokens: Count | None = None


class TextOptions(_Options):
    overflow: Overflow | None = None


class RerankOptions(TextOptions):
    """With either of these, a long document is read in chunks, and scores as its best one."""

    max_tokens_per_doc: Count | None = None
    max_chunks_per_doc: Count | None = None


class ClassifyOptions(_Options):
    overflow: Literal["reject", "truncate", "window"] | None = None
    window: Window | None = None
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    return_tokens: bool = False


class ClassifyInput(_Strict):
    text: str | None = None
    text_pair: str | None = None
    context: str | None = None
    question: str | None = None
    answer: str | None = None


class ClassifyRequest(_Strict):
    input: str | ClassifyInput | Annotated[list[str | ClassifyInput], Meta(min_length=1, max_length=MAX_INPUTS)]
    model: str | None = None
    head: str | None = None
    options: ClassifyOptions = field(default_factory=ClassifyOptions)


class TextPart(_Strict, tag="text"):
    text: str


class ImagePart(_Strict, tag="image_url"):
    image_url: dict[str, Any]


class AudioPart(_Strict, tag="input_audio"):
    input_audio: dict[str, Any]


EmbeddingInput = str | list[int] | TextPart | ImagePart | AudioPart


class EmbeddingsRequest(_Strict):
    input: str | Annotated[list[int | EmbeddingInput], Meta(min_length=1)]
    model: str | None = None
    dimensions: int | None = None
    layer: int | None = None
    input_type: Literal["query", "document"] | None = None
    encoding_format: Literal["float", "base64"] | None = None
    user: str | None = None  # OpenAI's clients send it; it names the caller and changes no vector.
    options: TextOptions = field(default_factory=TextOptions)


class RerankRequest(_Strict):
    query: Annotated[str, Meta(pattern=r"\S")]
    documents: Annotated[list[str], Meta(min_length=1, max_length=MAX_DOCUMENTS)]
    model: str | None = None
    top_n: Count | None = None
    return_documents: bool = False
    layer: int | None = None
    dimensions: int | None = None
    options: RerankOptions = field(default_factory=RerankOptions)


EncoderRequest = ClassifyRequest | EmbeddingsRequest | RerankRequest
