"""`pack.json`: what a pack holds and where it came from."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec

from sr_packs.errors import PackError

# The format includes what the families feed the graphs: prompts, probes and input names. tests/stored holds them to it.
FORMAT_VERSION = 2  # The newest. Version 2 adds int4.
MANIFEST_FILE = "pack.json"
BUNDLE_FILE = "vela_omni_manifest.json"  # Of an Omni bundle that upstream's tool made.

# A token's working memory for each channel of the hidden state, as measured on d3-edge.
BYTES_A_CHANNEL = 72

Precision = Literal["float32", "int8", "int4"]
Target = Literal["cpu", "portable"]


class Source(msgspec.Struct, frozen=True, kw_only=True):
    repo: str | None = None
    revision: str | None = None  # A commit.
    ref: str | None = None  # What it was asked for by, such as a branch or a tag.
    folder: str | None = None
    # Of a folder's file sizes and times: tells whether the checkpoint changed after the export.
    stamp: str | None = None

    @property
    def location(self) -> str:
        return self.repo or self.folder or ""


class Limits(msgspec.Struct, frozen=True):
    default_input_tokens: int
    max_input_tokens: int
    max_options: int = 0  # Of a question.


class WorkingMemory(msgspec.Struct, frozen=True):
    """An estimate of a pass's bytes, besides the weights."""

    per_token: int
    per_token_pair: int  # Not 0 where attention holds all of its scores at once.
    per_cached_token: int = 0  # Of a chat model's keys and values, which stay between passes.

    def at(self, tokens: int) -> int:
        return tokens * (self.per_token + tokens * self.per_token_pair)


class KnownAnswer(msgspec.Struct, frozen=True):
    """The numbers that a request gave at export, or those of a graph that is opened on first use."""

    values: list[float]
    tolerance: float
    request: dict[str, Any] = {}
    graph: str | None = None


class Drift(msgspec.Struct, frozen=True):
    """How far a quantized pack is from float32. docs/export.md defines each measure."""

    panel: str
    measure: str
    samples: int
    agreement: float
    mean_shift: float
    max_shift: float


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 1
    name: str
    family: str
    surfaces: list[str]
    source: Source
    model_sha256: str
    licence: str | None
    parameters: int
    precision: Precision
    target: Target
    operators: list[str]  # Those that the portable target does without.
    limits: Limits
    working_memory: WorkingMemory
    graphs: dict[str, str]
    tokenizer: str = "tokenizer.json"
    settings: dict[str, Any]  # The family's own.
    files: dict[str, str]  # Name to SHA-256.
    known_answers: list[KnownAnswer] = []
    drift: Drift | None = None

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Read a folder's `pack.json`. `store.read_manifest` also reads an Omni bundle."""
        path = folder / MANIFEST_FILE
        try:
            fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
            version = fields.get("format_version")
            if version not in range(1, FORMAT_VERSION + 1):
                raise PackError(
                    f"{path} has format_version {version}, and this sr-onnx reads 1 to {FORMAT_VERSION}; "
                    "upgrade sr-onnx or export the model again"
                )
            manifest = msgspec.convert(fields, cls)
        except (OSError, ValueError) as error:
            raise PackError(f"{path} cannot be read ({error}); remove the pack and export the model again") from error
        for name in (*manifest.files, *manifest.graphs.values(), manifest.tokenizer):
            if Path(name).name != name:
                raise PackError(f"{path} names {name!r}, which is outside the pack; export the model again")
        return manifest

    def write(self, folder: Path) -> None:
        (folder / MANIFEST_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    @property
    def files_digest(self) -> str:
        """The same for every copy of a pack."""
        return hashlib.sha256(msgspec.json.encode(self.files, order="sorted")).hexdigest()

    def files_of(self, graph: str) -> list[str]:
        stem = self.graphs[graph].rpartition(".")[0]
        return [name for name in self.files if name.startswith(f"{stem}.")]

    def verify_files(self, folder: Path, names: Iterable[str]) -> None:
        for name in names:
            try:
                fault = None if sha256(folder / name) == self.files[name] else "is damaged (its SHA-256 differs)"
            except OSError as error:
                fault = f"cannot be read ({error.strerror})"
            if fault:
                raise PackError(f"{folder / name} {fault}; copy the pack again or export the model again")


def format_version_for(precision: Precision) -> int:
    """The lowest version that holds the pack, so that older releases open all that they can run."""
    return 2 if precision == "int4" else 1


def manifest_path(folder: Path) -> Path:
    return folder / (BUNDLE_FILE if (folder / BUNDLE_FILE).is_file() else MANIFEST_FILE)


def is_pack(folder: Path) -> bool:
    return manifest_path(folder).is_file()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
