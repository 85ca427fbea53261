"""What the store holds, whether or not it can be served."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sr_packs import store
from sr_packs.errors import PackError
from sr_packs.manifest import FORMAT_VERSION, Manifest, is_pack, manifest_path
from sr_packs.suggestions import did_you_mean

State = Literal["ok", "damaged", "newer", "half-made", "no pack"]

_HALF_MADE = re.compile(r"\.(.+)\.(partial|old)")  # The folders of `store.Staging`.


@dataclass(frozen=True)
class Entry:
    """One folder of the store. `ok` says that its manifest reads and its files are there; no digest is checked."""

    folder: Path
    state: State
    problem: str | None = None
    manifest: Manifest | None = None

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def pack(self) -> Path:
        """The folder itself, or the pack that a half-made one was to become."""
        half_made = _HALF_MADE.fullmatch(self.name)
        return self.folder.with_name(half_made[1]) if half_made else self.folder


def entries() -> list[Entry]:
    return [_examine(folder) for folder in _folders()]


def named(name: str) -> Entry:
    """Only a name that the store lists is taken, so no path can lead out of it."""
    folders = {folder.name: folder for folder in _folders()}
    if name in folders:
        return _examine(folders[name])
    for entry in entries():
        if entry.manifest and entry.manifest.source.repo == name:
            raise PackError(f"{name} is a source; give the name of its pack, {entry.name}")
    raise PackError(
        f"the store ({store.root()}) has no pack named {name!r}{did_you_mean(name, folders)}; "
        "give a name that sr-packs lists, and not a path"
    )


def size(folder: Path) -> int:
    """In bytes. Files may vanish meanwhile, under an export."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).stat().st_size
    return total


def stated(pack: Path, field: str) -> object:
    """One field of a manifest of any format version, or `None` if it cannot be read."""
    try:
        return json.loads(manifest_path(pack).read_bytes())[field]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _folders() -> list[Path]:
    if not store.root().exists():
        return []
    paths = [path for path in store.root().iterdir() if not path.name.startswith(".") or _is_half_made(path)]
    return sorted(path for path in paths if path.is_symlink() or path.is_dir())


def _is_half_made(folder: Path) -> bool:
    found = _HALF_MADE.fullmatch(folder.name)
    return bool(found and not found[1].startswith("."))


def _examine(folder: Path) -> Entry:
    if _is_half_made(folder):
        return Entry(folder, "half-made", "an export is writing it, or a command was killed and left it")
    try:
        if not is_pack(folder):
            return Entry(folder, "no pack", "it has no pack.json")
        manifest = store.read_manifest(folder)
        missing = [name for name in manifest.files if not (folder / name).is_file()]
    except (PackError, OSError, RecursionError) as error:
        version = stated(folder, "format_version")
        is_newer = isinstance(version, int) and version > FORMAT_VERSION
        return Entry(folder, "newer" if is_newer else "damaged", str(error))
    if missing:
        return Entry(folder, "damaged", f"it lacks {', '.join(missing)}; export the model again", manifest)
    return Entry(folder, "ok", None, manifest)
