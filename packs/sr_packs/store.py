"""The folder where packs are kept by name."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from sr_packs.errors import PackError
from sr_packs.manifest import BUNDLE_FILE, Manifest, is_pack, manifest_path
from sr_packs.omni import bundle

CONFIG_FILES = ("config.json", "adapter_config.json")  # A checkpoint has one of these.
FILE_MANAGERS_OWN = {".DS_Store", "desktop.ini", "Thumbs.db"}  # Left in a folder that was only looked at.


class Staging(NamedTuple):
    """The hidden paths beside a pack that is being written or removed."""

    partial: Path
    previous: Path
    lock: Path

    @classmethod
    def of(cls, pack: Path) -> "Staging":
        return cls(*(pack.with_name(f".{pack.name}.{suffix}") for suffix in ("partial", "old", "lock")))


def root() -> Path:
    if chosen := os.environ.get("SR_PACKS"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sr-onnx" / "packs"


def compiled_programs() -> Path:
    """Where the compile cache is, unless the operator has chosen a folder."""
    return root() / ".compiled"


def packs() -> list[Path]:
    """Every pack in the store, by name. Hidden folders are exports under way."""
    return sorted(path for path in root().glob("[!.]*") if is_pack(path))


def place_for(location: str) -> Path:
    """Where the pack of a hub id or an absolute checkpoint path belongs.

    That is the last part of the location, with a suffix if another model already has the name.
    """
    plain = root() / Path(location).name.lstrip(".")
    suffixed = plain.with_name(f"{plain.name}-{hashlib.sha256(os.fsencode(location)).hexdigest()[:8]}")
    return suffixed if is_pack(suffixed) or _holds_another(plain, location) else plain


def find(model: str | os.PathLike[str]) -> Path | None:
    """The pack that a folder, a name in the store, a hub id or an unchanged checkpoint folder stands for."""
    path = Path(model).expanduser()
    if is_pack(path):
        return path
    if is_checkpoint(path):
        pack = place_for(str(path.resolve()))
        return pack if is_pack(pack) and read_manifest(pack).source.stamp == stamp(path) else None
    pack = place_for(str(model)) if "/" in str(model) else root() / model
    return pack if is_pack(pack) else None


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a pack, or of an Omni bundle that is served as one."""
    if manifest_path(folder).name == BUNDLE_FILE:
        return bundle.read(folder)
    return Manifest.read(folder)


def is_checkpoint(folder: Path) -> bool:
    return any((folder / name).is_file() for name in CONFIG_FILES)


def stamp(checkpoint: Path) -> str:
    paths = sorted([*checkpoint.iterdir(), *checkpoint.glob("[0-9]_*/*")])  # With sentence-transformers' modules.
    files = [(path.name, path.stat()) for path in paths if path.is_file()]
    return hashlib.sha256(ascii([(name, s.st_size, s.st_mtime_ns) for name, s in files]).encode()).hexdigest()


def _holds_another(folder: Path, location: str) -> bool:
    try:
        return read_manifest(folder).source.location != location
    except PackError:
        return False
