"""A model as Transformers would load it: one repository's files, or an adapter's overlaid on its base model's."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sr_export.checkpoint import lora, tensors
from sr_export.checkpoint.repository import Repository
from sr_export.checkpoint.tensors import StoredTensor
from sr_export.errors import ExportError
from sr_packs.decisions.questions import canonical

log = logging.getLogger(__name__)

T = TypeVar("T")

_IDENTITY_SUFFIXES = (".json", ".safetensors", ".txt")
_VOCAB_FILES = ("tokenizer.json", "vocab.txt", "vocab.json")
_TOKENIZER_FILES = (
    *_VOCAB_FILES,
    "merges.txt",
    "tokenizer_config.json",
    "added_tokens.json",
    "special_tokens_map.json",
)
_EMBEDDER_FILES = ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")


class Checkpoint:
    """Resolves each file to the repository that supplies it, and identifies the model by the files that were read."""

    def __init__(self, location: str, revision: str | None = None) -> None:
        self._primary = Repository(location, revision)
        self.adapter = lora.Adapter(self._primary) if self._primary.find_file(lora.CONFIG_FILE) else None
        self._base = self._open_base()
        self.directory = self._primary.directory
        self.source = self._primary.source

    def _open_base(self) -> Repository:
        if not self.adapter or tensors.has_model(self._primary):
            return self._primary
        name = self.adapter.config.base_model_name_or_path
        hint = f"set base_model_name_or_path in its {lora.CONFIG_FILE} to the base model's hub id or directory"
        if not name:
            raise ExportError(f"{self._primary} is an adapter that names no base model; {hint}")
        log.info("%s is an adapter, which will be merged into %s", self._primary, name)
        try:
            revision = None if Path(name).is_dir() else self.adapter.config.revision
            base = Repository(name, revision)
        except ExportError as error:
            raise ExportError(f"the base model of {self._primary} cannot be read: {error}; or {hint}") from error
        if base.find_file(lora.CONFIG_FILE):
            raise ExportError(f"{self._primary} is an adapter of {name}, which is an adapter too; merge that one first")
        return base

    def __str__(self) -> str:
        return self.source.location

    @property
    def is_built_in(self) -> bool:
        return self._base.pinned is not None

    @property
    def licence(self) -> str | None:
        return self._primary.licence or self._base.licence

    @property
    def assumed_absent(self) -> list[str]:
        return sorted({*self._primary.assumed_absent, *self._base.assumed_absent} - self.files_read.keys())

    @property
    def files_read(self) -> dict[str, Path]:
        return {name: repo.directory / name for repo in (self._base, self._primary) for name in repo.digests}

    def compute_model_sha256(self, identity_format: str | None) -> str:
        """The publisher's digest of these weights, or else a digest of the files read so far."""
        if self._primary.published_sha256 and not self.adapter:
            return self._primary.published_sha256
        digests = self._base.digests | self._primary.digests
        files = {name: digest for name, digest in digests.items() if name.endswith(_IDENTITY_SUFFIXES)}
        return hashlib.sha256(canonical({"format": identity_format, "files": files}).encode()).hexdigest()

    def verify_checksums(self, name: str) -> None:
        self._base.verify_checksums(name)

    def has_file(self, name: str) -> bool:
        """Check that the file exists, without downloading it."""
        return self._select_repository(name).has_file(name)

    def find_file(self, name: str) -> Path | None:
        return self._select_repository(name).find_file(name)

    def require_file(self, name: str) -> Path:
        return self._select_repository(name).require_file(name)

    def read_json(self, name: str, schema: type[T], *, optional: bool = False) -> T:
        """A JSON file, checked against a schema. An optional one that is missing reads as an empty object."""
        repository = self._select_repository(name)
        fields: Any = {} if optional and not repository.find_file(name) else repository.read_json(name, object)
        try:
            if self.adapter and name == "config.json":
                fields = self.adapter.adapt_config(msgspec.convert(fields, dict[str, Any]))
            return msgspec.convert(fields, schema)
        except ValueError as error:
            raise ExportError(f"{name} of {repository} is invalid: {error}; check the file") from error

    def list_model_tensors(self) -> dict[str, StoredTensor]:
        """List the tensors of the model's file or shards, with any adapter merged."""
        stored: dict[str, StoredTensor] = {}
        for name in tensors.list_model_files(self._base):
            stored |= tensors.list_tensors(self._base, name)
        return self.adapter.merge_into(stored) if self.adapter else stored

    def list_tensors(self, files: Sequence[str]) -> dict[str, StoredTensor]:
        stored: dict[str, StoredTensor] = {}
        for name in files:
            stored |= tensors.list_tensors(self._select_repository(name), name)
        return stored

    def _select_repository(self, name: str) -> Repository:
        """The adapter's repository if it has the file, and otherwise the base model's."""
        if self._base is self._primary or self._primary.has_file(name):
            return self._primary
        # Tokenizer files must match each other, so an adapter with its own vocabulary inherits none of them.
        if name in _TOKENIZER_FILES and any(map(self._primary.has_file, _VOCAB_FILES)):
            return self._primary
        # An adapter that adds a head makes a classifier, even of an embedder.
        if name in _EMBEDDER_FILES and self.adapter and self.adapter.head:
            return self._primary
        return self._base
