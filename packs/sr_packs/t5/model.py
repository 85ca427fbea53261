"""Running T5: the encoder reads each prompt once, and the decoder scores all of its options in one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from sr_packs import packing
from sr_packs.decisions.prompted import PromptedModel
from sr_packs.decisions.questions import Question
from sr_packs.embedding_table import EmbeddingTable
from sr_packs.errors import QuestionError, brief
from sr_packs.manifest import Manifest
from sr_packs.media import Media
from sr_packs.model import LoadOptions, key_of
from sr_packs.t5 import prompt
from sr_providers import Array, Runtime


class T5Settings(msgspec.Struct, frozen=True):
    start_id: int
    end_id: int


@dataclass(frozen=True)
class T5Row:
    prompt: list[int]
    replies: list[tuple[int, ...]]

    @property
    def tokens(self) -> int:
        return len(self.prompt)

    @property
    def key(self) -> bytes:
        return key_of(self.prompt, *self.replies)


class T5Model(PromptedModel):
    """Answers a question by how likely the decoder finds each option as the reply to its prompt."""

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        super().__init__(folder, manifest, runtime, options)
        self._settings = msgspec.convert(manifest.settings, T5Settings)
        self._embeddings = EmbeddingTable(folder)

    def row_maker(self, state: str, media: Media) -> Callable[[Question], list[T5Row]]:
        return lambda question: [self._make_row(state, question)]

    def _make_row(self, state: str, question: Question) -> T5Row:
        end = self._settings.end_id
        ids = self.tokenizer.text_within(prompt.render(state, question), self.max_input_tokens - 1)
        if ids is None:
            raise self.too_long(question)
        replies: dict[tuple[int, ...], str] = {}
        for text in prompt.replies(question):
            # Scoring the end token keeps "refund" from always beating "refund denied".
            reply = (*self.tokenizer.text(text), end)
            if reply in replies:
                raise QuestionError(
                    f"this model cannot tell the options {brief(replies[reply])} and {brief(text)} apart; "
                    "name them in English words, or serve a multilingual model such as d3-edge"
                )
            replies[reply] = text
        return T5Row([*ids, end], list(replies))

    def forward(self, rows: Sequence[T5Row]) -> list[Array]:
        prompts = [row.prompt for row in rows]
        encoded = self.graph("encoder").run_on_device(self._packed(prompts))["encoded"]

        replies = [reply for row in rows for reply in row.replies]
        inputs = self._packed([(self._settings.start_id, *reply[:-1]) for reply in replies])
        readers = packing.spans([sum(map(len, row.replies)) for row in rows])
        inputs["prompt_blocks"] = packing.whole_blocks(readers, packing.spans(list(map(len, prompts))))
        inputs["targets"] = np.fromiter(chain(*replies), np.int64)[:, None]
        by_token = self.graph("decoder").run({"encoded": encoded, **inputs})["log_probabilities"]

        by_reply = np.add.reduceat(by_token[:, 0].astype(np.float64), inputs["blocks"][:, 0])
        return [by_reply[start:end] for start, end in packing.spans([len(row.replies) for row in rows])]

    def _packed(self, sequences: Sequence[Sequence[int]]) -> dict[str, Array]:
        lengths = list(map(len, sequences))
        spans = packing.spans(lengths)
        return {
            "embeddings": self._embeddings[list(chain(*sequences))],
            "blocks": packing.whole_blocks(spans, spans),
            "longest": np.array(max(lengths), np.int64),
        }
