"""Running an encoder, whatever its head."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from sr_packs import packing
from sr_packs.embedding_table import TABLE_FILE, EmbeddingTable
from sr_packs.encoders.job import Fields, Job, raise_first
from sr_packs.encoders.requests import MAX_INPUTS, EncoderRequest
from sr_packs.encoders.settings import EncoderSettings
from sr_packs.encoders.truncation import EncoderRow, Fitter
from sr_packs.errors import RequestError
from sr_packs.manifest import Manifest
from sr_packs.model import LoadOptions, Model, in_groups
from sr_providers import Array, Graph, Runtime, Tensor

TRACED = "traced"  # The graph that Optimum wrote, in a pack of an architecture that has no builder.


class EncoderModel(Model):
    """Packs rows and runs them through an encoder's graphs. A subclass turns its kind of request into a `Job`."""

    request_type: ClassVar[type[EncoderRequest]]
    settings_type: ClassVar[type[EncoderSettings]] = EncoderSettings
    known_request: ClassVar[dict[str, Any]] = {"text": "Ada tossed a coin in Paris."}

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        super().__init__(folder, manifest, runtime, options)
        self.settings = msgspec.convert(manifest.settings, self.settings_type)
        self._embeddings = EmbeddingTable(folder) if TABLE_FILE in manifest.files else None

    @abstractmethod
    def job(self, request: Any) -> Job:
        """Check and tokenize a request of `request_type`."""

    def answer(self, body: Mapping[str, Any]) -> Fields:
        """As over HTTP, but the first input that fails is raised."""
        try:
            job = self.job(msgspec.convert(body, self.request_type))
        except msgspec.ValidationError as error:
            raise RequestError(f"{str(error)[:300]}; docs/encoders.md describes the arguments") from error
        raise_first(job.items)
        results = job.results(self.run(job.rows))
        raise_first(results)
        return {"model": self.manifest.name, **job.assemble(results, job.tokens)}

    def describe(self) -> Fields:
        return {"modalities": ["text"], "limits": {"max_inputs": MAX_INPUTS}}

    def fitter(
        self, max_tokens: int | None, overflow: str | None, *, layer: int | None = None, most: int | None = None
    ) -> Fitter:
        most = most or self.max_input_tokens
        least = self.tokenizer.frames[0].size + 1
        if max_tokens is not None and not least <= max_tokens <= most:
            raise RequestError(f"max_tokens is {max_tokens}; choose {least} to {most}", param="options.max_tokens")
        return Fitter(self.tokenizer, max_tokens or most, overflow or "reject", layer or self.settings.exits[-1])

    def probe(self, request: Mapping[str, Any]) -> list[float]:
        ids = self.tokenizer.text(request["text"])
        rows = [self.fitter(None, None, layer=layer).row(ids) for layer in self.settings.exits]
        return [number for output in self.forward(rows) for number in output.ravel()[:64].tolist()]

    def forward(self, rows: Sequence[EncoderRow]) -> list[Array]:
        def run(group: list[EncoderRow]) -> list[Array]:
            graphs = [self.graph(name) for name in self._chain(group[0].exit)]
            return self._run(group, graphs)

        if self._embeddings:
            return in_groups(rows, attrgetter("exit"), run)
        # A traced graph takes a rectangle. With rows of one length, that needs no padding either.
        return in_groups(rows, attrgetter("tokens"), run)

    def _chain(self, last: int) -> list[str]:
        """The graphs that lead to an exit, in order."""
        if TRACED in self.manifest.graphs:
            return sorted(self.manifest.graphs, key=lambda name: name != TRACED)
        return [f"layers_{layer}" for layer in self.settings.exits if layer <= last]

    def _run(self, rows: Sequence[EncoderRow], graphs: Sequence[Graph]) -> list[Array]:
        spans = packing.spans([row.tokens for row in rows])
        ids = np.fromiter(chain.from_iterable(row.ids for row in rows), np.int64)
        tensors: dict[str, Array | Tensor] = (
            {"hidden": self._embeddings[ids]} if self._embeddings else {"input_ids": ids.reshape(len(rows), -1)}
        )

        def add_inputs(graph: Graph) -> dict[str, Array | Tensor]:
            tensors.update({key: self._input(key, rows, spans) for key in graph.input_shapes if key not in tensors})
            return tensors

        *earlier_graphs, last_graph = graphs
        for graph in earlier_graphs:
            tensors |= {key.removeprefix("next."): x for key, x in graph.run_on_device(add_inputs(graph)).items()}
        outputs = last_graph.run(add_inputs(last_graph))
        output = outputs["output" if "output" in outputs else "embedding"]  # The second is an Omni bundle's name.
        output = output.reshape(-1, output.shape[-1])
        return list(output) if self.settings.pooling else [output[start:end] for start, end in spans]

    def _input(self, name: str, rows: Sequence[EncoderRow], spans: list[packing.Span]) -> Array:
        """Each graph declares only the inputs that its layers and its pooling use."""
        match name:
            case "positions":
                return np.concatenate([np.arange(row.tokens) for row in rows])
            case "types":
                return np.fromiter(chain.from_iterable(row.types for row in rows), np.int64)
            case "blocks":
                return packing.bounded_blocks(spans, causal=self.settings.causal)
            case "near_blocks" if self.settings.reach is not None:
                return packing.near_blocks(spans, self.settings.reach)
            case "picked":
                return np.array([end - 1 if self.settings.pooling == "last" else start for start, end in spans])
            case "picked_blocks":
                # Under causal attention the first token sees only itself.
                first_only = self.settings.causal and self.settings.pooling == "cls"
                seen = [(start, start + 1) for start, _ in spans] if first_only else spans
                return packing.whole_blocks(packing.spans([1] * len(rows)), seen)
            case "means":
                return packing.means(spans)
            case "attention_mask":
                return np.ones((len(rows), rows[0].tokens), np.int64)
            case "token_type_ids":
                return np.array([row.types for row in rows], np.int64)
        raise KeyError(name)


def choose(name: str, wanted: int | None, offered: Sequence[int]) -> int | None:
    """A request's `layer` or `dimensions`, which must be on the model's card."""
    if wanted is not None and wanted not in offered:
        remedy = "this model has no exits, so leave it out"
        if offered:
            remedy = f"choose one of {', '.join(map(str, offered))}"
        raise RequestError(f"{name} is {wanted}; {remedy}", param=name)
    return wanted
