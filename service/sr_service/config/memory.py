"""An estimate of a worker's memory, from its packs' files and manifests."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sr_packs.embedding_table import STAYS_MAPPED_BYTES, TABLE_FILE
from sr_packs.errors import PackError
from sr_packs.loading import class_of
from sr_packs.manifest import Manifest

GIB = 2**30
INTERPRETER_BYTES = 110 * 2**20  # Python, ONNX Runtime and the server, before any model.

_TOKENIZER_GROWTH = 12  # From its JSON to its tables.
_GRAMMAR_BYTES_PER_TOKEN = 500  # The index of a chat model's vocabulary, through which grammars are matched.


@dataclass(frozen=True)
class Estimate:
    """One model's bytes: those that it holds all the time, and those that its longest pass adds."""

    held: int = 0
    working: int = 0


@dataclass(frozen=True)
class MemoryLimit:
    """The bytes that a worker may use, and how a message names that limit."""

    size: float
    description: str


def held_by(pack: Path, manifest: Manifest, on_host: bool) -> int:
    """The bytes held from the start. A graph that is opened on first use is left out, since it may never be."""
    try:
        later_graphs = class_of(manifest).later_graphs(manifest)
        later_files = {name for graph in later_graphs for name in manifest.files_of(graph)}
    except PackError:  # This is reported when the pack loads.
        return 0
    first_files = manifest.files.keys() - later_files
    sizes = {name: (pack / name).stat().st_size for name in first_files if (pack / name).is_file()}
    table_bytes = sizes.pop(TABLE_FILE, 0)
    tokenizer_bytes = sizes.pop(manifest.tokenizer, 0)

    held = tokenizer_bytes * _TOKENIZER_GROWTH
    if manifest.family == "causal_lm":
        held += manifest.settings.get("vocabulary", 0) * _GRAMMAR_BYTES_PER_TOKEN
    if table_bytes <= STAYS_MAPPED_BYTES:
        held += table_bytes
    if on_host:
        held += sum(sizes.values())
    return held


def total(estimates: Sequence[Estimate]) -> int:
    """Passes take turns in one arena, so only the largest counts."""
    held = sum(estimate.held for estimate in estimates)
    working = max((estimate.working for estimate in estimates), default=0)
    return INTERPRETER_BYTES + held + working


def gib(size: float) -> str:
    return f"{size / GIB:.2f} GiB"
