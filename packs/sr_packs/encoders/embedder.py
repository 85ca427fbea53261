"""Embedders: a vector for each text."""

import base64
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, cast

import numpy as np

from sr_packs.encoders.job import Fields, Item, ItemError, Job, read_items
from sr_packs.encoders.model import EncoderModel, choose
from sr_packs.encoders.requests import MAX_INPUTS, AudioPart, EmbeddingsRequest, ImagePart, Overflow, TextPart
from sr_packs.encoders.settings import Vectors
from sr_packs.encoders.truncation import EncoderRow, Fitter
from sr_packs.errors import RequestError
from sr_packs.model import check_characters
from sr_packs.tokenizer import Reading
from sr_providers import Array


class Embedder(EncoderModel):
    """A model that turns text into vectors. Get one from `sr_packs.load`; `embed` is its public method."""

    request_type = EmbeddingsRequest
    modalities: ClassVar[tuple[str, ...]] = ("text",)

    def embed(
        self,
        input: str | Sequence[str | Mapping[str, Any]] | Sequence[int] | Sequence[Sequence[int]],
        *,
        input_type: Literal["query", "document"] | None = None,
        dimensions: int | None = None,
        layer: int | None = None,
        overflow: Overflow | None = None,
        max_tokens: int | None = None,
    ) -> dict[str, Any]:
        """Arguments and result are those of `POST /v1/embeddings`. Raises `RequestError` if any input fails."""
        body = {"input": input, "input_type": input_type, "dimensions": dimensions, "layer": layer}
        return self.answer(body | {"options": {"overflow": overflow, "max_tokens": max_tokens}})

    @property
    def head(self) -> Vectors:
        return cast(Vectors, self.settings.head)

    @property
    def _layers(self) -> list[int]:
        return self.settings.exits if len(self.settings.exits) > 1 else []

    def describe(self) -> Fields:
        embedding = {
            "dimensions": self.head.dimensions,
            "layers": self._layers,
            "modalities": list(self.modalities),
            "normalized": self.head.normalized,
            "pooling": "last_token" if self.settings.pooling == "last" else self.settings.pooling,
            "input_types": list(self.head.prompts),
        }
        return super().describe() | {"modalities": embedding["modalities"], "embedding": embedding}

    def job(self, request: EmbeddingsRequest) -> Job:
        head = self.head
        inputs = self._inputs(request)
        dimension = choose("dimensions", request.dimensions, head.dimensions) or head.dimensions[0]
        layer = choose("layer", request.layer, self._layers)
        fitter = self.fitter(request.options.max_tokens, request.options.overflow, layer=layer)
        if request.input_type and request.input_type not in head.prompts:
            raise RequestError(
                f"this model has no prompt for the input_type {request.input_type!r}; leave it out", param="input_type"
            )
        prompt = head.prompts[request.input_type] if request.input_type else head.default_prompt
        check_characters((len(value) for value in inputs if isinstance(value, str | list)), fitter.limit)
        read = partial(self._vector, dimension, request.encoding_format == "base64")

        def item(value: str | list[int] | ImagePart | AudioPart) -> Item:
            if isinstance(value, ImagePart | AudioPart):
                return self.media_item(value, read)
            if isinstance(value, str):
                # An empty text gets no prompt, so that it is refused as empty.
                text = self.prompted(prompt, value) if value else ""
                row, report = fitter.fit(fitter.read(text))
            else:
                row, report = _fit_token_ids(fitter, value)
            return Item([row], report, read)

        representation = {
            "model_sha256": self.manifest.model_sha256,
            "layer": fitter.exit if self._layers else 0,
            "dimension": dimension,
            "normalized": head.normalized,
        }
        return Job(read_items(inputs, item), _reply, {"representation": representation})

    def prompted(self, prompt: str, text: str) -> str:
        return prompt + text

    def media_item(self, part: ImagePart | AudioPart, read: Callable[[list[Array]], Fields]) -> Item:
        kind = "image" if isinstance(part, ImagePart) else "audio"
        raise RequestError(f"this model embeds no {kind}; send text", reason=f"{kind}_unsupported", param="input")

    def _inputs(self, request: EmbeddingsRequest) -> list[str | list[int] | ImagePart | AudioPart]:
        listed: Any = request.input
        if isinstance(listed, str) or all(isinstance(value, int) for value in listed):
            listed = [listed]
        refuse = partial(RequestError, param="input")
        if len(listed) > MAX_INPUTS:
            raise refuse(f"there are {len(listed)} inputs; send at most {MAX_INPUTS} at once")
        for value in listed:
            if isinstance(value, int):
                raise refuse(f"the token id {value} stands among other inputs; put each input's ids in a list")
            if isinstance(value, list) and value:
                if request.input_type:
                    raise refuse("token ids get no prompt; leave out input_type, or send text")
                self._check_ids(value)
        return [value.text if isinstance(value, TextPart) else value for value in listed]

    def _check_ids(self, ids: list[int]) -> None:
        last_id = self.settings.vocabulary - 1
        extreme = min(ids) if min(ids) < 0 else max(ids)
        if not 0 <= extreme <= last_id:
            raise RequestError(
                f"the token id {extreme} is outside 0 to {last_id}; send text, or ids from this model's own tokenizer",
                param="input",
            )

    def _vector(self, dimension: int, encoded: bool, outputs: list[Array]) -> Fields:
        vector = outputs[0][:dimension]
        if self.head.normalized:
            vector = vector / max(np.sqrt(vector @ vector), 1e-12)
        return {"embedding": base64.b64encode(vector.astype("<f4").data).decode() if encoded else vector.tolist()}


def _fit_token_ids(fitter: Fitter, ids: list[int]) -> tuple[EncoderRow, Fields]:
    """Token ids run as they are, as in vLLM. A cut keeps the special tokens that close them."""
    if not ids:
        raise ItemError("there are no token ids; send some")
    frame = fitter.frame([ids])
    kept = ids
    if len(ids) > fitter.limit:
        if fitter.overflow != "truncate":
            raise fitter.too_long([Reading(ids[frame.size :])])
        closing = frame.closing if ids[len(ids) - len(frame.closing) :] == frame.closing else []
        kept = ids[: fitter.limit - len(closing)] + closing
    report = {"tokens": len(ids), "processed_tokens": len(kept), "truncated": len(kept) < len(ids)}
    return EncoderRow(kept, [0] * len(kept), fitter.exit), report


def _reply(outcomes: list[Fields | ItemError], tokens: int) -> Fields:
    data = []
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, ItemError):
            data.append({"object": "embedding", "index": index, "error": outcome.code, "message": str(outcome)})
        else:
            data.append({"object": "embedding", **outcome})
    return {"object": "list", "data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}
