"""Loading of the embedder, with the same tokenization and pooling that the trained pack uses."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

import sr_packs
from sr_learn.errors import LearnError
from sr_learn.examples import format_lines
from sr_packs import store
from sr_packs.encoders.embedder import Embedder
from sr_packs.encoders.job import ItemError
from sr_packs.errors import PackError
from sr_packs.learned.heads import unit
from sr_packs.learned.model import frame_with_prompt
from sr_packs.model import BATCH_ROWS
from sr_providers import Array
from sr_service.config import model_sources
from sr_service.config.settings import ProcessSettings
from sr_service.engine.export_process import export
from sr_service.errors import StartError

log = logging.getLogger(__name__)

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


class TextEncoder:
    """Converts texts to token ids, and token ids to unit vectors."""

    def __init__(self, name: str = DEFAULT_EMBEDDER, threads: int | None = None) -> None:
        """`name` is a pack path or store name, or a hub id or checkpoint directory, which is exported first."""
        pack_directory = resolve_pack(name, "--embedder")
        manifest = store.read_manifest(pack_directory)
        if (manifest.family, manifest.surfaces) != ("task_heads", ["embeddings"]):
            raise LearnError(f"{name} is not a text-only embedder; set --embedder to one such as {DEFAULT_EMBEDDER}")
        self.model: Embedder = sr_packs.load(pack_directory, threads=threads)
        self.prompt = self.model.head.default_prompt
        frame_with_prompt(self.model.tokenizer, self.prompt)
        self._truncator = self.model.fitter(None, "truncate")

    def tokenize(self, texts: Sequence[str], lines: Sequence[int], *, truncate: bool = False) -> list[list[int]]:
        """Return each text's token ids, without special tokens. `lines` holds their line numbers, for errors."""
        truncator = self._truncator
        max_tokens = truncator.limit - truncator.tokenizer.frames[0].size
        token_ids = []
        overlong_lines = []
        for text, line in zip(texts, lines, strict=True):
            try:
                encoding = truncator.read(text)
            except ItemError as error:
                raise LearnError(f"line {line}: {error}") from error
            if not encoding.ids:
                raise LearnError(f"line {line}: {text[:40]!a} has no tokens; remove the row")
            if len(encoding.ids) > max_tokens or not encoding.whole:
                overlong_lines.append(line)
            token_ids.append(encoding.ids[:max_tokens])
        if overlong_lines:
            message = f"the embedder's limit of {truncator.limit} tokens is exceeded on {format_lines(overlong_lines)}"
            if not truncate:
                raise LearnError(f"{message}; shorten those texts, or add --truncate to truncate them")
            log.warning("%s; --truncate truncates those texts", message)
        return token_ids

    def embed(self, token_ids: Sequence[list[int]]) -> Array:
        """Return a unit vector for each sequence of token ids."""
        batches = []
        with tqdm(total=len(token_ids), desc="Embedding", unit=" texts", disable=None, leave=False) as progress:
            for start in range(0, len(token_ids), BATCH_ROWS):
                rows = [self._truncator.row(ids) for ids in token_ids[start : start + BATCH_ROWS]]
                batches.append(unit(np.stack(self.model.run(rows))))
                progress.update(len(rows))
        return np.concatenate(batches)


def resolve_pack(name: str, flag: str) -> Path:
    """Return the pack directory of the model `name`, exporting it if necessary. `flag` prefixes errors."""
    try:
        source = model_sources.find(name, None)
        # Exporting in a child process frees the exporter's memory before training starts.
        return source.pack or asyncio.run(export(source, ProcessSettings(), portable=False))
    except (StartError, PackError) as error:
        raise LearnError(f"{flag}: {error}") from error
