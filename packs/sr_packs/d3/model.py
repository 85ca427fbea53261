"""Running d3: embeddings, the stem for each prompt, then the trunk for the whole batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import msgspec
import numpy as np

from sr_packs import packing
from sr_packs.d3 import prompt, vision
from sr_packs.d3.stem import TOKENS_A_RUN, Prefix, Stem
from sr_packs.d3.vision import FEATURE, NO_LAYOUT, Layout, VisionSettings
from sr_packs.d3.visuals import Visual, Visuals
from sr_packs.decisions.prompted import PromptedModel
from sr_packs.decisions.questions import Question
from sr_packs.embedding_table import EmbeddingTable
from sr_packs.manifest import Manifest
from sr_packs.media import Media
from sr_packs.model import LoadOptions, key_of
from sr_providers import Array, Graph, Runtime, Tensor


class D3Settings(msgspec.Struct, frozen=True):
    codes: list[str]
    temperature: float
    row_gap: int  # Blank places between packed rows: as far as the convolution looks back.
    vision: VisionSettings | None = None


class Opening:
    """The media and ids with which all of a request's turns begin. The first row to run computes them for the rest."""

    def __init__(self, visuals: Sequence[Visual] = (), layout: Layout = NO_LAYOUT) -> None:
        self.visuals = visuals
        self.layout = layout
        self.ids: Array | None = None
        self.prefix: Prefix | None = None
        self.rows_to_run = 0

    def share_with(self, turn: Array) -> None:
        self.rows_to_run += 1
        # On ids, not text: the state's last characters can merge with what follows them.
        shared = turn if self.ids is None else self.ids[: len(turn)]
        differences = np.flatnonzero(shared != turn[: len(shared)])
        self.ids = shared[: differences[0]] if len(differences) else shared


@dataclass(frozen=True)
class D3Row:
    opening: Opening
    turn: Array  # The ids after the head.
    tokens: int
    options: int

    @property
    def key(self) -> bytes:
        return key_of(self.turn, self.options, *(visual.key for visual in self.opening.visuals))


class D3Model(PromptedModel):
    """Answers each question from one prompt. The prompts of a request share the stem's work on their common start."""

    graphs_on_demand = ("vision",)
    longest_runs: ClassVar = {"stem": TOKENS_A_RUN}

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        super().__init__(folder, manifest, runtime, options)
        self._settings = msgspec.convert(manifest.settings, D3Settings)
        self._embeddings = EmbeddingTable(folder)
        self._stem = Stem(self.graph("stem"))
        self._head_ids = self.tokenizer.markup(prompt.HEAD)
        self._tail_ids = self.tokenizer.markup(prompt.TAIL)
        self._head = self._stem.extend(self._stem.empty, self._embeddings[self._head_ids])
        self._visuals = Visuals(self._settings.vision.token_side, options) if self._settings.vision else None

    @property
    def media_limits(self) -> dict[str, dict[str, int]]:
        return self._visuals.limits if self._visuals else {}

    def row_maker(self, state: str, media: Media) -> Callable[[Question], list[D3Row]]:
        opening = self._opening_with(media)

        def make_rows(question: Question) -> list[D3Row]:
            if opening is None:
                raise self.too_long(question)
            text = prompt.user_turn(state, question, self._settings.codes)
            fixed = len(self._head_ids) + len(opening.layout.ids) + len(self._tail_ids)
            ids = self.tokenizer.text_within(text, self.max_input_tokens - fixed)
            if ids is None:
                raise self.too_long(question)
            turn = np.array(opening.layout.ids + ids + self._tail_ids, np.int32)
            opening.share_with(turn)
            return [D3Row(opening, turn, fixed + len(ids), len(question.options))]

        return make_rows

    def forward(self, rows: Sequence[D3Row]) -> list[Array]:
        spans = packing.spans([row.tokens for row in rows], self._settings.row_gap)
        total = spans[-1][1]
        positions = np.zeros((total, 3), np.float32)
        in_row = np.zeros((total, 1), np.float32)
        for row, (start, end) in zip(rows, spans, strict=True):
            positions[start:end] = row.opening.layout.within(len(self._head_ids), row.tokens)
            in_row[start:end] = 1
        inputs: dict[str, Array | Tensor] = {
            "hidden": self._run_stem(rows, spans),
            "positions": positions,
            "in_row": in_row,
            "blocks": packing.bounded_blocks(spans),
            "last_tokens": np.array([end - 1 for _, end in spans], np.int64),
            "last_blocks": packing.whole_blocks(packing.spans([1] * len(rows)), spans),
        }
        logits = self.graph("trunk").run(inputs)["logits"].astype(np.float64) / self._settings.temperature
        return [row_logits[: row.options] for row, row_logits in zip(rows, logits, strict=True)]

    def probe_graph(self, name: str, graph: Graph) -> list[float]:
        assert self._settings.vision
        side = 2 * self._settings.vision.token_side
        stripes = (np.arange(2 * side * side * 3) % 251).astype(np.uint8).reshape(2, side, side, 3)
        sample = vision.encode(graph, self._settings.vision, stripes)[:, :8].ravel()
        return list(map(float, sample / np.linalg.norm(sample)))

    def _opening_with(self, media: Media) -> Opening | None:
        """`None` if the media alone are too long."""
        if not (media.images or media.videos):
            return Opening()
        assert self._visuals and self._settings.vision
        visuals = self._visuals.read(media, self.max_input_tokens)
        if visuals is None:
            return None
        self.graph("vision")  # Opened here, where a failure costs no other request its answer.
        return Opening(visuals, Layout.of(visuals, self._settings.vision, self.tokenizer))

    def _features(self, visual: Visual) -> Array:
        assert self._visuals and self._settings.vision
        visual = self._visuals.cached(visual.key) or visual  # A request ahead of this one may have had it too.
        if visual.features is None:
            encoded = [vision.encode(self.graph("vision"), self._settings.vision, pair) for pair in visual.pairs]
            visual.features = np.concatenate(encoded)
            visual.pairs = []
            self._visuals.keep(visual)
        return visual.features

    def _run_stem(self, rows: Sequence[D3Row], spans: Sequence[packing.Span]) -> Tensor:
        hidden = self.runtime.executor.create_zeros((spans[-1][1], self._embeddings.width))
        for row, (offset, _) in zip(rows, spans, strict=True):
            for part in self._extend_head(row).hidden:
                hidden[offset:].copy_from(part, part.shape[0])
                offset += part.shape[0]
        return hidden

    def _extend_head(self, row: D3Row) -> Prefix:
        opening = row.opening
        assert opening.ids is not None
        if opening.prefix is None:
            embeddings = self._embeddings[opening.ids.clip(0)]
            if opening.visuals:
                embeddings[opening.ids == FEATURE] = np.concatenate(list(map(self._features, opening.visuals)))
            opening.prefix = self._stem.extend(self._head, embeddings)
        whole = self._stem.extend(opening.prefix, self._embeddings[row.turn[len(opening.ids) :]])
        opening.rows_to_run -= 1
        if opening.rows_to_run <= 0:
            opening.prefix = None  # Megabytes each, which a large batch would otherwise hold until its end.
        return whole
