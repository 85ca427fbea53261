"""The files of one directory or one commit on the Hub. Each is fetched when first needed and checked by digest."""

import json
import re
from pathlib import Path
from typing import TypeVar

import msgspec

from sr_export.checkpoint import hub
from sr_export.errors import ExportError
from sr_packs import catalog, store
from sr_packs.manifest import Source, is_pack, sha256
from sr_packs.suggestions import nearest_source

T = TypeVar("T")

_PUBLISHER_MANIFEST = "MODEL_MANIFEST.json"
# Offline, an export continues without these, with a warning. Other files nearly always have the same settings.
_OPTIONAL_OFFLINE = (
    _PUBLISHER_MANIFEST,
    "config_sentence_transformers.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
)
# A few old hub ids have no owner, such as t5-base. Their similarity to any known name is below this.
_TYPO_SIMILARITY = 0.85
_MODEL_FILE_SUFFIXES = (".jinja", ".json", ".safetensors", ".txt")


class _Licence(msgspec.Struct):
    spdx: str | None = None


class _Identity(msgspec.Struct):
    model_sha256: str | None = None


class _PublisherManifest(msgspec.Struct):
    files_sha256: dict[str, str] = {}
    licence: _Licence = msgspec.field(default_factory=_Licence)
    identity: _Identity = msgspec.field(default_factory=_Identity)


class Repository:
    """Locates files and verifies their digests, without interpreting them."""

    def __init__(self, location: str, revision: str | None = None) -> None:
        self.digests: dict[str, str] = {}  # Of the files found so far.
        self.pinned: catalog.BuiltIn | None = None
        self.assumed_absent: list[str] = []  # Files that were not in the cache while offline.
        self._paths: dict[str, Path | None] = {}
        self._expected: dict[str, str] = {}
        self._licence: str | None = None
        directory = Path(location).expanduser()
        if directory.is_dir():
            self._open_directory(directory.resolve(), revision)
        else:
            self._open_repo(location, revision)
        self._published = _PublisherManifest()
        if self.find_file(_PUBLISHER_MANIFEST):
            self._published = self.read_json(_PUBLISHER_MANIFEST, _PublisherManifest)
        self._expected = self._published.files_sha256 | self._expected

    def _open_directory(self, directory: Path, revision: str | None) -> None:
        if revision:
            raise ExportError(f"--revision {revision} is for a hub id, and {directory} is a directory; leave it out")
        if is_pack(directory):
            raise ExportError(f"{directory} is already a pack; serve it with sr-serve")
        if not store.is_checkpoint(directory):
            raise ExportError(f"{directory} has no config.json; give the checkpoint's directory")
        self.directory = directory
        self.source = Source(folder=str(directory), stamp=store.stamp(directory))

    def _open_repo(self, repo: str, revision: str | None) -> None:
        for model in catalog.BUILT_IN:
            if Path(model.repo).name == repo:
                raise ExportError(f"{repo!r} is not a directory; for the built-in model, give {model.repo}")
        if "/" not in repo and (suggestion := nearest_source(repo, _TYPO_SIMILARITY)):
            raise ExportError(f"{repo!r} is not a directory{suggestion}; give a directory, or a hub id with its owner")
        if built_in := catalog.built_in(repo):
            if repo != built_in.repo:
                raise ExportError(f"{repo!r} would be stored under another name; write it as {built_in.repo}")
            self._licence = built_in.licence
            if revision in (None, built_in.revision):
                revision = built_in.revision
                self.pinned = built_in
                self._expected = built_in.digests
        # The cache names a snapshot after its commit. Every later file comes from that same commit.
        try:
            self.directory = hub.find_snapshot(repo, store.CONFIG_FILES, revision)
        except ExportError as error:
            # Only the Hub can tell a typo from another model, such as a larger one of the same family.
            if suggestion := nearest_source(repo):
                raise ExportError(f"{repo} cannot be fetched{suggestion}: {error}") from error
            raise
        self.source = Source(repo=repo, revision=self.directory.name, ref=revision)

    def __str__(self) -> str:
        return self.source.location

    @property
    def licence(self) -> str | None:
        if licence := self._licence or self._published.licence.spdx:
            return licence
        card = self._fetch_file("README.md")
        if card is None:
            return None
        match = re.search(r"^license: *['\"]?([\w.+-]+)", card.read_text("utf-8", "replace"), re.MULTILINE)
        return match[1] if match else None

    @property
    def published_sha256(self) -> str | None:
        """The publisher's digest of these weights."""
        if self.pinned and self.pinned.model_sha256:
            return self.pinned.model_sha256
        return self._published.identity.model_sha256

    def verify_checksums(self, name: str) -> None:
        """Verify files against the list `name`, in `sha256sum`'s format, if it exists."""
        listing = self._fetch_file(name)
        if not listing:
            return
        lines = re.findall(r"^([0-9a-f]{64}) +\*?(.+?)\r?$", listing.read_text("utf-8", "replace"), re.MULTILINE)
        self._expected = {file: digest for digest, file in lines} | self._expected
        for filename in self.digests:
            self._verify_digest(filename)

    def has_file(self, name: str) -> bool:
        """Check that the file exists, without downloading it."""
        if self._is_hidden(name):
            return False
        if (self.directory / name).is_file():
            return True
        return bool(self.source.repo and hub.has_file(self.source.repo, name, self.source.revision))

    def find_file(self, name: str) -> Path | None:
        if name not in self._paths:
            if Path(name).anchor or ".." in Path(name).parts:
                raise ExportError(f"{self} names the file {name!r}, which is outside the checkpoint")
            path = self._fetch_file(name)
            self._paths[name] = path
            if path:
                self.digests[name] = sha256(path)
                self._verify_digest(name)
        return self._paths[name]

    def require_file(self, name: str) -> Path:
        if path := self.find_file(name):
            return path
        if self.source.repo and name in self.assumed_absent:
            raise hub.make_not_cached_error(self.source.repo, name, self.source.revision)
        raise ExportError(f"{self} has no {name}; check that the checkpoint is complete")

    def read_json(self, name: str, schema: type[T]) -> T:
        """A JSON file, checked against a schema."""
        try:
            return msgspec.convert(json.loads(self.require_file(name).read_bytes()), schema)
        except ValueError as error:
            raise ExportError(f"{name} of {self} is invalid: {error}; check the file") from error

    def _is_hidden(self, name: str) -> bool:
        """Where a checkpoint is fully pinned, other files are ignored, even if the cache has them."""
        if self.pinned is None:
            return False
        is_fully_pinned = {"config.json", "model.safetensors"} <= self.pinned.digests.keys()
        return is_fully_pinned and name not in self._expected

    def _fetch_file(self, name: str) -> Path | None:
        if self._is_hidden(name):
            return None
        if (self.directory / name).is_file():
            return self.directory / name
        repo = self.source.repo
        if repo is None:
            return None
        try:
            return hub.download_file(repo, name, self.source.revision)
        except hub.NotCachedError:
            if not name.endswith(_MODEL_FILE_SUFFIXES):
                return None
            is_listed = name not in _OPTIONAL_OFFLINE and hub.has_file(repo, name, self.source.revision)
            if is_listed or name in self._expected:
                raise
            self.assumed_absent.append(name)
            return None

    def _verify_digest(self, name: str) -> None:
        digest = self.digests[name]
        if digest == self._expected.get(name, digest):
            return
        hint = f"copy it again, or remove {_PUBLISHER_MANIFEST} or SHA256SUMS if you changed it on purpose"
        if self.source.repo:
            hint = f"delete {(self.directory / name).resolve()} and export again"
        raise ExportError(
            f"{name} of {self} is truncated or modified: its SHA-256 is {digest}, not {self._expected[name]}; {hint}"
        )
